//! How far each queue has come, and each group in it, for those who administer them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rmq_store::{Bounds, Listed, QueueKey};

use super::find_topic;
use crate::shard::Shard;
use crate::{BrokerError, Core, Queue, host};

/// Between yields.
const SLICE_QUEUES: usize = 256;

/// A time is missing if its message is not stored.
#[derive(Clone, Copy, Debug)]
pub struct QueueProgress {
    pub bounds: Bounds,
    pub first_stored_ms: Option<i64>,
    pub last_stored_ms: Option<i64>,
    /// The group's offset, or else the queue's first.
    pub consumed: u64,
    /// The end of what the group has been given.
    pub delivered: u64,
    pub last_consumed_ms: Option<i64>,
    pub next_to_consume_ms: Option<i64>,
}

impl Core {
    /// For each of the topic's queues that can be read or written, in order.
    pub async fn progress(
        self: &Rc<Self>,
        topic: &str,
        group: Option<&str>,
    ) -> Result<Vec<QueueProgress>, BrokerError> {
        let catalog = self.shared.catalog.load_full();
        let group = group.and_then(|group| catalog.group_id(group));
        let topic = match find_topic(&catalog, topic) {
            Ok(found) => found,
            Err(error) => {
                let queue = self.light_instead(topic, 0, error)?;
                let read = move |shard: Rc<Shard>| async move { shard.progress(queue, group).await };
                return Ok(vec![self.call_shard(queue.shard, read).await?]);
            }
        };
        let count = topic.config.read_queue_nums.max(topic.config.write_queue_nums);
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for id in 0..count as i32 {
            let queue = Queue::of(topic, id, count)?;
            by_shard.entry(queue.shard).or_default().push(queue);
        }
        let mut found = BTreeMap::new();
        for (shard, queues) in by_shard {
            let read = move |shard: Rc<Shard>| async move {
                let mut found = Vec::new();
                for slice in queues.chunks(SLICE_QUEUES) {
                    for &queue in slice {
                        found.push((queue.key.queue, shard.progress(queue, group).await?));
                    }
                    host::yield_now().await;
                }
                Ok::<_, BrokerError>(found)
            };
            found.extend(self.call_shard(shard, read).await?);
        }
        Ok(found.into_values().collect())
    }

    /// The names of each group and topic in which it has an offset; of one group or one topic, if that is given.
    pub async fn readers(
        self: &Rc<Self>,
        group: Option<&str>,
        topic: Option<&str>,
    ) -> BTreeSet<(String, String)> {
        let catalog = self.shared.catalog.load_full();
        let group = group.map(|name| catalog.group_id(name));
        let topic = topic.map(|name| catalog.topic(name).map(|topic| topic.id));
        let mut ids = BTreeSet::new();
        for shard in 0..catalog.shard_count() as u8 {
            let read = move |shard: Rc<Shard>| {
                let is = |wanted: Option<Option<u32>>, id| wanted.is_none_or(|wanted| wanted == Some(id));
                let machine = shard.store.machine();
                let pairs = machine.0.offsets().map(|(key, _)| (key.group, key.topic));
                std::future::ready(Vec::from_iter(
                    pairs.filter(|pair| is(group, pair.0) && is(topic, pair.1)),
                ))
            };
            ids.extend(self.call_shard(shard, read).await);
            host::yield_now().await;
        }
        let names = |(group, topic)| {
            let (group, topic) = (catalog.group_by_id(group)?, catalog.topic_by_id(topic)?);
            Some((group.config.group_name.clone(), topic.config.topic_name.clone()))
        };
        ids.into_iter().filter_map(names).collect()
    }

    /// Up to `count_max` entries of the queue's index, from `offset` on.
    pub async fn index_entries(
        self: &Rc<Self>,
        queue: Queue,
        offset: u64,
        count_max: usize,
    ) -> Result<Vec<Listed>, BrokerError> {
        self.call_shard(queue.shard, move |shard| async move {
            let offset = offset.max(shard.bounds(queue.key, 0).await?.min_offset);
            shard.store.list(queue.key, offset, count_max).await.map_err(|error| shard.read_fault(error))
        })
        .await
    }
}

impl Shard {
    async fn progress(&self, queue: Queue, group: Option<u32>) -> Result<QueueProgress, BrokerError> {
        let bounds = self.bounds(queue.key, 0).await?;
        let key = group.map(|group| queue.for_group(group));
        let consumed = key.and_then(|key| self.progress_in(key).offset(key)).unwrap_or(bounds.min_offset);
        let given =
            key.and_then(|key| self.progress_in(key).leases.cursor(key).or(self.steering.pulled_to(key)));
        let time = async |offset: Option<u64>| match offset {
            Some(offset) if (bounds.min_offset..bounds.max_offset).contains(&offset) => {
                self.stored_ms(queue.key, offset).await
            }
            _ => Ok(None),
        };
        Ok(QueueProgress {
            bounds,
            first_stored_ms: time(Some(bounds.min_offset)).await?,
            last_stored_ms: time(bounds.max_offset.checked_sub(1)).await?,
            consumed,
            delivered: given.unwrap_or(0).min(bounds.max_offset).max(consumed),
            last_consumed_ms: time(key.and(consumed.checked_sub(1))).await?,
            next_to_consume_ms: time(key.map(|_| consumed.max(bounds.min_offset))).await?,
        })
    }

    pub(crate) async fn stored_ms(&self, queue: QueueKey, offset: u64) -> Result<Option<i64>, BrokerError> {
        let listed = self.store.list(queue, offset, 1).await.map_err(|error| self.read_fault(error))?;
        Ok(listed.first().map(|entry| entry.stamp.stored_at_ms))
    }
}
