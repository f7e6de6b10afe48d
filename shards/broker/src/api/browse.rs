//! Looking through what is stored, for people. It consumes nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rmq_store::{Bounds, Limit, QueueKey, ReadRequest};
use rmq_wire::message::Stamp;

use super::find_topic;
use crate::shard::Shard;
use crate::{BrokerError, Core, Filter, Queue, host};

/// Between yields.
const SLICE_QUEUES: usize = 64;
const READ_BYTES: usize = 256 << 10;

/// A message's time and position, which order all the messages of a topic.
pub type Bookmark = (i64, u64);

/// In messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub stored: u64,
    pub unread: u64,
}

impl Backlog {
    fn add(&mut self, other: Self) {
        *self = Self { stored: self.stored + other.stored, unread: self.unread + other.unread };
    }
}

fn bookmark(stamp: &Stamp) -> Bookmark {
    (stamp.stored_at_ms, stamp.position)
}

fn keep_newest(stamps: &mut Vec<Stamp>, count_max: usize) {
    stamps.sort_unstable_by_key(|stamp| Reverse(bookmark(stamp)));
    stamps.truncate(count_max);
}

impl Core {
    /// The last `count_max` messages before a bookmark, of one queue or of all, newest first.
    pub async fn newest(
        self: &Rc<Self>,
        topic: &str,
        queue_id: Option<i32>,
        before: Bookmark,
        count_max: usize,
    ) -> Result<Vec<Stamp>, BrokerError> {
        let count = find_topic(&self.catalog(), topic)?.placement.len() as i32;
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for id in queue_id.map_or(0..=count - 1, |id| id..=id) {
            let Queue { shard, key } = self.queue(topic, id)?;
            by_shard.entry(shard).or_default().push(key);
        }
        let mut stamps = Vec::new();
        for (shard, queues) in by_shard {
            let read = move |shard: Rc<Shard>| async move {
                let mut stamps = Vec::new();
                for slice in queues.chunks(SLICE_QUEUES) {
                    for &queue in slice {
                        stamps.extend(shard.newest(queue, before, count_max).await?);
                    }
                    keep_newest(&mut stamps, count_max);
                    host::yield_now().await;
                }
                Ok::<_, BrokerError>(stamps)
            };
            stamps.extend(self.call_shard(shard, read).await?);
        }
        keep_newest(&mut stamps, count_max);
        Ok(stamps)
    }

    /// For each of the topics, how many messages it has, and how many of them `group` has still to consume.
    pub async fn backlogs(self: &Rc<Self>, group: &str, topics: &[String]) -> Vec<Backlog> {
        let catalog = self.shared.catalog.load_full();
        let (group, mut by_shard) = (catalog.group_id(group), BTreeMap::<_, Vec<_>>::new());
        for (index, name) in topics.iter().enumerate() {
            let (topic, placement) = catalog.topic(name).map_or((0, &[][..]), |it| (it.id, &it.placement));
            for (queue, &shard) in (0..).zip(placement) {
                by_shard
                    .entry(shard)
                    .or_default()
                    .push((index, Queue { shard, key: QueueKey { topic, queue } }));
            }
            if (index + 1) % SLICE_QUEUES == 0 {
                host::yield_now().await;
            }
        }
        let mut backlogs = vec![Backlog::default(); topics.len()];
        for (shard, queues) in by_shard {
            let read = move |shard: Rc<Shard>| async move {
                let mut found = BTreeMap::<_, Backlog>::new();
                for slice in queues.chunks(SLICE_QUEUES) {
                    for &(index, queue) in slice {
                        found.entry(index).or_default().add(shard.backlog(queue, group).await);
                    }
                    host::yield_now().await;
                }
                found
            };
            self.call_shard(shard, read).await.into_iter().for_each(|(index, it)| backlogs[index].add(it));
        }
        backlogs
    }

    /// The messages at these offsets that the filter's tags match, in the layout of a pull. Keep the span short.
    pub async fn read_span(
        self: &Rc<Self>,
        queue: Queue,
        span: Range<u64>,
        filter: Filter,
    ) -> Result<Vec<u8>, BrokerError> {
        let listed = self.index_entries(queue, span.start, (span.end - span.start) as usize).await?;
        let wanted = listed.iter().filter(|entry| filter.matches(entry.tag_hash));
        let offsets =
            Vec::from_iter(wanted.map(|entry| entry.stamp.queue_offset).filter(|it| span.contains(it)));
        self.call_shard(queue.shard, move |shard| async move {
            let (mut messages, mut rest) = (Vec::new(), &offsets[..]);
            while let &[offset, ..] = rest {
                let limit = Limit { count: rest.len(), bytes: READ_BYTES };
                let request = ReadRequest {
                    queue: queue.key,
                    offset,
                    from_memory: limit,
                    from_disk: limit,
                    bytes_granted: usize::MAX,
                };
                let read = shard.read(request, |tag_hash| filter.matches(tag_hash)).await?;
                messages.extend(read.messages);
                rest = &rest[rest.partition_point(|&it| it < read.next_offset).max(1)..];
            }
            Ok(messages)
        })
        .await
    }
}

impl Shard {
    async fn backlog(&self, queue: Queue, group: Option<u32>) -> Backlog {
        let Bounds { min_offset, max_offset } =
            self.bounds(queue.key, 0).await.unwrap_or_else(|_| self.store.bounds(queue.key));
        let offset =
            group.map(|group| queue.for_group(group)).and_then(|key| self.progress_in(key).offset(key));
        Backlog {
            stored: max_offset - min_offset,
            unread: max_offset.saturating_sub(offset.unwrap_or(0).max(min_offset)),
        }
    }

    async fn newest(
        &self,
        queue: QueueKey,
        before: Bookmark,
        count_max: usize,
    ) -> Result<Vec<Stamp>, BrokerError> {
        let Bounds { min_offset, max_offset } = self.bounds(queue, 0).await?;
        let list = async |offset, count| {
            let listed =
                self.store.list(queue, offset, count).await.map_err(|error| self.read_fault(error))?;
            Ok::<_, BrokerError>(Vec::from_iter(listed.iter().map(|entry| entry.stamp)))
        };
        let first_from = async |time_ms| {
            let first = self.store.first_stored_from(queue, time_ms).await;
            Ok::<_, BrokerError>(first.map_err(|error| self.read_fault(error))?.map_or(max_offset, |it| it.0))
        };
        // A great many messages may share the bookmark's millisecond.
        let (mut low, mut high) =
            (first_from(before.0).await?, first_from(before.0.saturating_add(1)).await?);
        while low < high {
            let middle = low.midpoint(high);
            let is_before = list(middle, 1).await?.first().is_some_and(|stamp| bookmark(stamp) < before);
            (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
        }
        // Offsets may have gaps.
        let mut stamps = Vec::new();
        while stamps.len() < count_max && low > min_offset {
            let start = low.saturating_sub(count_max as u64).max(min_offset);
            stamps.extend(list(start, count_max).await?.into_iter().filter(|stamp| stamp.queue_offset < low));
            low = start;
            if stamps.len() < count_max && low > min_offset {
                // Compaction can leave one of any length, whose start is found by halving.
                let (gap_end, mut high) = (low, low);
                low = min_offset;
                while low < high {
                    let middle = low.midpoint(high);
                    let is_before =
                        list(middle, 1).await?.first().is_some_and(|it| it.queue_offset < gap_end);
                    (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
                }
                host::yield_now().await;
            }
        }
        Ok(stamps)
    }
}
