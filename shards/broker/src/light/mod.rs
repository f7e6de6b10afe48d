//! Light queues. A message that names some is stored once, in its topic's queue. Its shard then [dispatches](dispatch)
//! pointers to the shards of those queues, which [accept] them; a [read] follows them back.

mod accept;
mod dispatch;
mod read;

use std::rc::Rc;

pub(crate) use dispatch::ShardLight;
use futures_util::future::join_all;
use rmq_engine::catalog::{LightQueues, Topic};
use rmq_store::{LogId, QueueKey};
use rmq_wire::name;
use siphasher::sip128::SipHasher13;

use crate::shard::{Shard, now_ms};
use crate::{BrokerError, Core, Queue};

/// The hash is keyed, so that no client can aim a name at another's queue.
fn locate(LightQueues { shard_count, seed }: LightQueues, name: &str) -> Queue {
    let hash = SipHasher13::new_with_keys(seed, 0).hash(name.as_bytes());
    Queue { shard: (hash.h2 % u64::from(shard_count.max(1))) as u8, key: QueueKey::light(hash.h1) }
}

impl Core {
    /// Every legal name has a queue, which is empty until a message names it.
    pub fn light_queue(&self, name: &str) -> Result<Queue, BrokerError> {
        name::check_light(name)?;
        Ok(locate(self.catalog().light_queues(), name))
    }

    /// What a request for a topic that does not exist means, if its name is a light queue's.
    #[cold]
    pub(crate) fn light_instead(
        &self,
        name: &str,
        queue_id: i32,
        error: BrokerError,
    ) -> Result<Queue, BrokerError> {
        match queue_id {
            _ if !name::is_light(name) => Err(error),
            0 => self.light_queue(name),
            _ => name::check_light(name).map_err(BrokerError::from).and(Err(BrokerError::NoQueue {
                topic: name.to_owned(),
                queue: queue_id,
                count: 1,
            })),
        }
    }

    /// How many light queues each shard has that hold messages or are waited on.
    pub async fn light_queue_counts(self: &Rc<Self>) -> Vec<usize> {
        self.on_shards(|shard| std::future::ready(shard.store.light_queue_count())).await
    }
}

/// Says whether a message of `topic` goes to the light queues that it `names`. A group's copy of one does not.
#[cold]
pub(crate) fn is_dispatched(topic: &Topic, names: &str) -> Result<bool, BrokerError> {
    let parent = &*topic.config.topic_name;
    if [name::RETRY_PREFIX, name::DEAD_LETTER_PREFIX].iter().any(|prefix| parent.starts_with(prefix))
        || name::is_internal_topic(parent)
    {
        return Ok(false);
    }
    let refuse = |why| Err(BrokerError::IllegalMessage(why));
    if topic.is_guarded() {
        return refuse(format!(
            "{parent} is sensitive or masked, and feeds no light queues; use another topic"
        ));
    }
    if topic.is_compacted() {
        return refuse("a compacted topic cannot feed light queues; send through another topic".into());
    }
    for light in names.split(',') {
        if let Err(error) = name::check_light(light) {
            return refuse(format!("in INNER_MULTI_DISPATCH, {error}"));
        }
        let lite_parent =
            light[name::LIGHT_PREFIX.len()..].strip_prefix('$').and_then(|it| it.split_once('$'));
        if lite_parent.is_some_and(|(other, _)| other != parent) {
            return refuse(format!("{light:?} is a lite topic of another topic; send to that one"));
        }
    }
    Ok(true)
}

/// On a master's home core, once every shard has its epoch and before any takes a message. Says how light queues are to be placed.
pub(crate) async fn prepare(home: &Rc<Core>, shard_count: u8) -> LightQueues {
    let shards = 0..shard_count;
    let ends =
        shards.clone().map(|shard| home.call_shard(shard, |it| std::future::ready(it.store.appended())));
    let ends = join_all(ends).await;
    let rewind = |shard| {
        let ends = ends.clone();
        home.call_shard(shard, move |shard| async move { shard.rewind(&ends).await })
    };
    let is_used = join_all(shards.map(rewind)).await.contains(&true);
    let placed = home.catalog_writer().store.machine().0.light_queues();
    match is_used && placed.shard_count > 0 {
        true => placed,
        false => LightQueues { shard_count, seed: home.shared.storage.id().0 },
    }
}

/// On a master's home core, once the catalog is published.
pub(crate) async fn start(home: &Rc<Core>) {
    home.on_shards(|shard| async move { shard.start_dispatching() }).await;
}

impl Shard {
    /// Takes in where each shard's log ends now. Says whether this shard has ever had a pointer, or has MQTT's
    /// state, which is placed in the same way.
    async fn rewind(&self, ends: &[u64]) -> bool {
        let (mut is_used, before) = (self.store.machine().0.mqtt.is_in_use(), self.store.appended());
        for (source, &end) in (0..=u8::MAX).map(LogId).zip(ends) {
            let accepted = self.store.accepted_from(source);
            is_used |= accepted > 0;
            #[cfg(test)]
            let end = if crate::sim::Bug::TrustLostPositions.is_planted() { u64::MAX } else { end };
            if accepted > end {
                self.store.rewind_accepted(source, end, now_ms());
            }
        }
        if self.store.appended() > before {
            self.made_durable().await;
        }
        is_used
    }

    /// Ends when all that has been appended is synced and committed, in either flush mode.
    async fn made_durable(&self) {
        let end = self.store.appended();
        self.store.sync_to(end).await;
        self.store.committed(end).await;
    }
}

#[test]
fn a_name_keeps_its_queue_and_its_shard() {
    let Queue { shard, key } = locate(LightQueues { shard_count: 16, seed: 7 }, "%LMQ%a");
    assert_eq!((shard, key.topic, key.queue), (0, 3192742246, 1371978747));
}
