//! Finding messages by id and by key, on whichever shards they are.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use futures_util::future::join_all;
use rmq_store::{Found, KeyQuery, LogId};
use rmq_wire::message::{Stamp, hollow};

use super::find_topic;
use crate::{BrokerError, Core};

impl Core {
    /// The message at the position in an offset id, in RocketMQ's layout.
    pub async fn message_at(self: &Rc<Self>, position: u64) -> Result<Option<Vec<u8>>, BrokerError> {
        match self.find_message(position).await?.map(|found| found.message) {
            Some(copy) if hollow::any(&copy) => {
                Ok(Some(self.fill(&copy).await?).filter(|filled| !filled.is_empty()))
            }
            whole => Ok(whole),
        }
    }

    pub(crate) fn shard_of(&self, position: u64) -> Option<LogId> {
        LogId::of(position).filter(|log| usize::from(log.0) < self.catalog().shard_count())
    }

    /// Of the held messages, it finds only those that still wait.
    pub(crate) async fn find_message(self: &Rc<Self>, position: u64) -> Result<Option<Found>, BrokerError> {
        let Some(LogId(shard)) = self.shard_of(position) else { return Ok(None) };
        self.call_shard(shard, move |shard| async move {
            let found = shard.store.message_at(position).await.map_err(|error| shard.read_fault(error))?;
            let is_live = |found: &Found| match found.queue.is_held() {
                true => shard.still_waits(found),
                false => Stamp::read(&found.message)
                    .is_some_and(|stamp| stamp.stored_at_ms >= shard.stored_from_ms(found.queue.topic)),
            };
            Ok(found.filter(is_live))
        })
        .await
    }

    /// The newest `count_max` messages of the topic that have `key` among their keys or as their unique key, newest first.
    pub async fn find_by_key(
        self: &Rc<Self>,
        topic: &str,
        key: &str,
        stored_ms: RangeInclusive<i64>,
        count_max: usize,
    ) -> Result<Vec<Stamp>, BrokerError> {
        let (topic, shards) = find_topic(&self.catalog(), topic)
            .map(|topic| (topic.id, BTreeSet::from_iter(topic.placement.iter().copied())))?;
        let searches = shards.into_iter().map(|shard| {
            let mut query = KeyQuery { topic, key: key.to_owned(), stored_ms: stored_ms.clone(), count_max };
            self.call_shard(shard, move |shard| async move {
                let (from, to) = query.stored_ms.into_inner();
                query.stored_ms = from.max(shard.stored_from_ms(topic))..=to;
                shard.store.find_by_key(&query).await.map_err(|error| shard.read_fault(error))
            })
        });
        let mut stamps = join_all(searches).await.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        stamps.sort_by_key(|stamp| std::cmp::Reverse(stamp.stored_at_ms));
        stamps.truncate(count_max);
        Ok(stamps)
    }
}
