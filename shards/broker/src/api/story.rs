//! What has become of one message, and what holds a group up in a queue.

use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;

use rmq_engine::conflicts::Disputes;
use rmq_engine::membership::Membership;
use rmq_engine::pop::Lease;
use rmq_engine::shard_state::GroupQueue;
use rmq_store::LogId;
use rmq_wire::message::hollow;

use crate::shard::Shard;
use crate::waits::{HALVES, decode};
use crate::{Broker, BrokerError, Core, Queue, host};

/// Between yields.
const SLICE_GROUPS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// In its queue, where consumers get it.
    Queued,
    Timer {
        due_ms: i64,
    },
    Half {
        check_at_ms: i64,
        check_count: u32,
    },
}

pub struct Examined {
    /// In the layout of a pull.
    pub message: Vec<u8>,
    pub shard: u8,
    pub standing: Standing,
}

/// How far a group has come with one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reception {
    /// The group has this many messages to get through first.
    Awaited {
        ahead: u64,
    },
    /// A consumer has pulled it, and has not committed past it.
    Pulled,
    Leased(Lease),
    /// It was consumed, filtered out, sent back, or skipped by a reset.
    Passed,
}

impl Core {
    /// Like [`Core::message_at`], with whether the message waits.
    pub async fn examine(self: &Rc<Self>, position: u64) -> Result<Option<Examined>, BrokerError> {
        let (Some(found), Some(LogId(shard))) = (self.find_message(position).await?, self.shard_of(position))
        else {
            return Ok(None);
        };
        let standing = match found.queue.held_number() {
            None => Standing::Queued,
            Some(HALVES) => {
                let half = move |shard: Rc<Shard>| ready(shard.store.machine().0.waits.open_half(position));
                let Some(half) = self.call_shard(shard, half).await else { return Ok(None) };
                Standing::Half { check_at_ms: half.check_at_ms, check_count: half.check_count }
            }
            Some(_) => Standing::Timer { due_ms: decode(&found.message).prepared_position as i64 },
        };
        let message =
            if hollow::any(&found.message) { self.fill(&found.message).await? } else { found.message };
        Ok((!message.is_empty()).then_some(Examined { message, shard, standing }))
    }

    /// For each group that has an offset in the queue or has pulled from it, in the order of their creation.
    pub async fn receptions(self: &Rc<Self>, queue: Queue, offset: u64) -> Vec<(String, Reception)> {
        let catalog = self.shared.catalog.load_full();
        self.call_shard(queue.shard, move |shard| async move {
            let mut receptions = Vec::new();
            for (count, group) in (1..).zip(catalog.groups()) {
                let reception = shard.reception(queue, queue.for_group(group.id), offset);
                receptions.extend(reception.map(|it| (group.config.group_name.clone(), it)));
                if count % SLICE_GROUPS == 0 {
                    host::yield_now().await;
                }
            }
            receptions
        })
        .await
    }

    /// The client that has locked the queue, to consume it in order.
    pub async fn lock_owner(self: &Rc<Self>, group: &str, queue: Queue) -> Option<String> {
        let key = queue.for_group(self.catalog().group_id(group)?);
        let owner = move |shard: Rc<Shard>| ready(shard.progress_in(key).locks.owner(key).map(String::from));
        self.call_shard(queue.shard, owner).await
    }
}

impl Broker {
    /// The consumer groups that have members.
    pub fn membership(&self) -> Arc<Membership> {
        self.shared.membership.load_full()
    }

    pub fn disputes(&self) -> Arc<Disputes> {
        self.shared.disputes.load_full()
    }
}

impl Shard {
    fn reception(&self, queue: Queue, key: GroupQueue, offset: u64) -> Option<Reception> {
        let (state, pulled_to) = (self.progress_in(key), self.steering.pulled_to(key));
        let consumed = state.offset(key).or(pulled_to.map(|_| 0))?;
        Some(match state.leases.get(key, offset) {
            Some(lease) => Reception::Leased(lease),
            None if offset < state.leases.cursor(key).unwrap_or(consumed) => Reception::Passed,
            None if pulled_to.is_some_and(|end| offset < end) => Reception::Pulled,
            None => {
                let first = self.store.bounds(queue.key).min_offset;
                Reception::Awaited { ahead: offset.saturating_sub(consumed.max(first)) }
            }
        })
    }
}
