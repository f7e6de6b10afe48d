//! Sends to a logical queue, and the fence that stops them when it moves.

use rmq_engine::catalog::{Mapping, Topic};
use rmq_store::{QueueKey, Receipt};

use crate::BrokerError;
use crate::shard::Shard;

/// One logical queue's sends cross to their shard apart from all others, since its fence refuses them together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lane {
    pub queue: QueueKey,
    logical_id: u32,
    start: u64,
}

impl Lane {
    /// A negative id asks for any queue that this broker leads. A new leader takes no send until it knows its start,
    /// since the old one may still be taking some, which must come first.
    #[cold]
    pub fn of(topic: &Topic, mapping: &Mapping, id: i32) -> Result<Self, BrokerError> {
        let led = match u32::try_from(id) {
            Ok(id) => mapping.led(id).and_then(<[_]>::last).map(|item| (id, item)),
            Err(_) => mapping.leads().nth(fastrand::usize(..mapping.leads().count().max(1))),
        };
        let (logical_id, item) = led.ok_or_else(|| not_leader(topic, id))?;
        let start = item.start().ok_or(BrokerError::Moving(logical_id))?;
        Ok(Self { queue: QueueKey { topic: topic.id, queue: item.queue_id }, logical_id, start })
    }

    /// On the shard, in the same step as the append. The sends were checked against an older catalog, perhaps.
    #[cold]
    pub fn check_fence(self, shard: &Shard) -> Result<(), BrokerError> {
        #[cfg(test)]
        if crate::sim::Bug::SkipFence.is_planted() {
            return Ok(());
        }
        let is_fenced =
            |topic: &&Topic| topic.mapping.as_ref().is_some_and(|it| it.is_fenced(self.queue.queue));
        match shard.shared.catalog.load().topic_by_id(self.queue.topic).filter(is_fenced) {
            Some(topic) => Err(not_leader(topic, self.logical_id as i32)),
            None => Ok(()),
        }
    }

    #[cold]
    pub fn translate(self, receipt: Receipt) -> Receipt {
        let first_offset = receipt.first_offset + if receipt.held.is_some() { 0 } else { self.start };
        Receipt { queue_id: self.logical_id, first_offset, ..receipt }
    }
}

fn not_leader(topic: &Topic, queue: i32) -> BrokerError {
    BrokerError::NotLeader { topic: topic.config.topic_name.clone(), queue }
}
