//! POP: receiving messages on lease, from one queue or from all of a topic's. The rules are the engine's.

mod ack;
mod assignment;
mod inspect;
pub(crate) mod lite;
mod priority;
mod read;
mod source;
mod take;
mod wait;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use ack::Handle;
pub use assignment::{AssignmentRequest, RouteQueries, RouteQuery};
use futures_util::future::join_all;
use rmq_engine::filter::Filter;
use rmq_engine::shard_state::GroupQueue;
use rmq_runtime::Throttle;
pub use source::{Order, Source, Woken};
use take::{Haul, Terms};

use crate::shard::now_ms;
use crate::{BrokerError, Core};

/// As in RocketMQ.
const COUNT_MAX: usize = 32;
const INVISIBLE_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

/// What POP keeps on a core.
#[derive(Default)]
pub(crate) struct CorePop {
    acks: ack::Gathering,
    warnings: Throttle,
    registrar: lite::Registrar,
}

/// What POP keeps on a shard beside its leases. None of it is stored.
#[derive(Default)]
pub(crate) struct ShardPop {
    readers: take::Readers,
    lobbies: wait::Lobbies,
    inboxes: lite::Inboxes,
}

impl ShardPop {
    /// The group's offset or a deadline has moved.
    #[inline]
    pub fn changed(&self, key: GroupQueue) {
        self.lobbies.changed(key);
        self.inboxes.changed(key);
    }

    fn acked(&self, key: GroupQueue) {
        self.lobbies.acked(key);
        self.inboxes.changed(key);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Scope {
    group: u32,
    topic: u32,
    /// `None` for all.
    queue: Option<u32>,
    ordered: bool,
}

impl Scope {
    fn key(self, queue: u32) -> GroupQueue {
        GroupQueue { group: self.group, topic: self.topic, queue }
    }
}

/// Where a group starts in a queue in which it has no offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    First,
    /// At the last message or, in a young queue, at the first.
    Last,
}

#[derive(Clone, Debug)]
pub struct Receive {
    pub count_max: usize,
    pub invisible: Duration,
    pub start: Start,
    /// The group passes over new messages that it does not want.
    pub filter: Filter,
}

/// Messages from one queue.
#[derive(Debug)]
pub struct Batch {
    pub queue_id: u32,
    /// In ascending order, as the messages are.
    pub offsets: Vec<u64>,
    /// End to end, in RocketMQ's layout.
    pub messages: Vec<u8>,
    /// Of a lite topic. It stands for the topic in the messages' [`Handle`]s.
    pub light_queue: Option<Arc<str>>,
}

#[derive(Debug)]
pub struct Received {
    /// At most one for each queue.
    pub batches: Vec<Batch>,
    /// For the messages' [`Handle`]s. They are hidden from this time on.
    pub popped_at_ms: i64,
    /// How many messages are still new to the group, in the queues that were looked at.
    pub backlog: u64,
    /// Nothing was taken: receive again with a grant of this many bytes.
    pub bytes_needed: Option<usize>,
}

impl Core {
    /// Leases what there is now, and about `bytes_granted` at most. If the future is dropped, or its
    /// messages never reach the consumer, they come again after their invisible time.
    pub async fn receive(
        self: &Rc<Self>,
        source: &Source,
        receive: &Receive,
        bytes_granted: usize,
    ) -> Result<Received, BrokerError> {
        let Receive { count_max, invisible, start, ref filter } = *receive;
        if !(1..=COUNT_MAX).contains(&count_max) {
            return Err(BrokerError::OutOfRange(format!("ask for 1 to {COUNT_MAX} messages at a time")));
        }
        let terms = Terms {
            scope: source.scope,
            attempt: source.attempt.clone(),
            filter: filter.clone(),
            now_ms: now_ms(),
            invisible_ms: Some(invisible_ms(invisible)?),
            start,
        };
        self.gather(source, terms, count_max, bytes_granted).await
    }

    /// Shows what a receive could be given, and leases nothing.
    pub async fn peek(
        self: &Rc<Self>,
        source: &Source,
        count_max: usize,
        bytes_granted: usize,
    ) -> Result<Received, BrokerError> {
        let terms = Terms {
            scope: source.scope,
            attempt: source.attempt.clone(),
            filter: Filter::All,
            now_ms: now_ms(),
            invisible_ms: None,
            start: Start::First,
        };
        self.gather(source, terms, count_max.clamp(1, COUNT_MAX), bytes_granted).await
    }

    /// Visits one shard after another, since each must know how much the others have left it to give.
    async fn gather(
        self: &Rc<Self>,
        source: &Source,
        terms: Terms,
        count_max: usize,
        bytes_granted: usize,
    ) -> Result<Received, BrokerError> {
        let terms = Arc::new(terms);
        let mut haul = Haul::new(count_max, bytes_granted);
        haul.is_ranked = source.ranking.is_some() && terms.invisible_ms.is_some();
        for (shard, queues) in source.ranking.as_ref().unwrap_or(&source.shards) {
            if haul.is_complete() {
                break;
            }
            let (terms, queues, subscriber) = (terms.clone(), queues.clone(), source.subscriber.clone());
            let visit = self.call_shard(*shard, move |shard| async move {
                match &subscriber {
                    Some(subscriber) => Box::pin(shard.take_lite(subscriber, &terms, &mut haul)).await,
                    None => shard.take(&terms, &queues, &mut haul).await,
                }
                haul
            });
            haul = visit.await;
        }
        #[cfg(test)]
        if crate::sim::Bug::AnswerOrderedEarly.is_planted() {
            haul.commits.clear();
        }
        let commit =
            |&(shard, end)| self.call_shard(shard, move |shard| async move { shard.settled_to(end).await });
        join_all(haul.commits.iter().map(commit)).await;
        let Haul { batches, backlog, bytes_needed, fault, .. } = haul;
        match fault {
            Some(fault) if batches.is_empty() && bytes_needed.is_none() => Err(fault),
            _ => Ok(Received { batches, popped_at_ms: terms.now_ms, backlog, bytes_needed }),
        }
    }
}

fn invisible_ms(invisible: Duration) -> Result<i64, BrokerError> {
    if invisible > INVISIBLE_MAX {
        return Err(BrokerError::OutOfRange("a message may be invisible for 365 days at most".into()));
    }
    Ok(invisible.as_millis() as i64)
}
