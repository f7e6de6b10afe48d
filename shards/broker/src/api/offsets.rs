//! A queue's offsets, and each group's place among them.

use std::rc::Rc;

use rmq_store::{Bounds, QueueKey};
use rmq_wire::name;

use crate::shard::Shard;
use crate::{BrokerError, Core, Queue};

/// A queue is young while its first message is within this much of its log's end. RocketMQ asks
/// whether that message is still in memory; this rule gives the same answer whatever is cached.
const YOUNG_QUEUE_LOG_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The first message stored at or after the time, or the queue's end.
    Lower,
    /// The last message stored at or before the time, or the queue's start.
    Upper,
}

impl Shard {
    pub(crate) fn is_young(&self, queue: QueueKey) -> bool {
        self.store.bytes_since_first_message(queue) < YOUNG_QUEUE_LOG_BYTES
    }
}

impl Core {
    pub async fn bounds(self: &Rc<Self>, queue: Queue) -> Bounds {
        // If the index cannot be read, the first offset may be too low, and a pull there meets the fault.
        self.call_shard(queue.shard, move |shard| async move {
            shard.bounds(queue.key, 0).await.unwrap_or_else(|_| shard.store.bounds(queue.key))
        })
        .await
    }

    pub async fn offset_at_time(
        self: &Rc<Self>,
        queue: Queue,
        time_ms: i64,
        boundary: Boundary,
    ) -> Result<u64, BrokerError> {
        self.call_shard(queue.shard, move |shard| async move {
            // Taken first: a message that arrives during the search must not be skipped.
            let Bounds { min_offset, max_offset } = shard.bounds(queue.key, 0).await?;
            let step_back = boundary == Boundary::Upper;
            let first =
                shard.store.first_stored_from(queue.key, time_ms.saturating_add(step_back.into())).await;
            let first =
                first.map_err(|error| shard.read_fault(error))?.map_or(max_offset, |(offset, _)| offset);
            Ok(first.saturating_sub(step_back.into()).max(min_offset))
        })
        .await
    }

    /// When the queue's oldest message was stored, if it has one.
    pub async fn earliest_store_time(self: &Rc<Self>, queue: Queue) -> Result<Option<i64>, BrokerError> {
        self.call_shard(queue.shard, move |shard| async move {
            let first = shard.store.first_stored_from(queue.key, shard.stored_from_ms(queue.key.topic)).await;
            Ok(first.map_err(|error| shard.read_fault(error))?.map(|(_, stored_at_ms)| stored_at_ms))
        })
        .await
    }

    /// Where the group stands in the queue. With `young_from_start`, a group that is new to a young queue
    /// stands at 0, so that it cannot miss what is sent while it starts or while queues are added.
    pub async fn group_offset(
        self: &Rc<Self>,
        group: &str,
        queue: Queue,
        young_from_start: bool,
    ) -> Option<u64> {
        self.online().await;
        let group = self.catalog().group_id(group);
        self.call_shard(queue.shard, move |shard| async move {
            let key = group.map(|group| queue.for_group(group));
            let stored = key.and_then(|key| shard.progress_in(key).offset(key));
            if stored.is_some() || !young_from_start {
                return stored;
            }
            if queue.is_light() {
                return Some(0);
            }
            let is_whole = shard.bounds(queue.key, 0).await.ok().is_none_or(|bounds| bounds.min_offset == 0);
            (is_whole && shard.is_young(queue.key)).then_some(0)
        })
        .await
    }

    /// Ends when the offset is committed.
    pub async fn commit_offset(
        self: &Rc<Self>,
        group: &str,
        queue: Queue,
        offset: u64,
    ) -> Result<(), BrokerError> {
        name::check_group(group)?;
        if name::is_light(group) {
            self.ensure_group(group).await?;
        }
        // Whoever is elected next would not know of it.
        if self.is_follower() && self.settings().standby.is_elected {
            return Err(BrokerError::NotMaster);
        }
        let group = self.catalog().group(group).ok_or_else(|| BrokerError::NoGroup(group.to_owned()))?.id;
        self.call_shard(queue.shard, move |shard| {
            let moved = shard.accept_offset(queue.for_group(group), offset);
            async move {
                moved?;
                shard.settled().await;
                Ok(())
            }
        })
        .await
    }
}
