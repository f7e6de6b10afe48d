//! POP: receiving messages on lease, from one queue or from all of a topic's. The rules are the engine's.

mod ack;
mod assignment;
mod inspect;
pub(crate) mod lite;
mod priority;
mod read;
mod take;
mod wait;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use ack::Handle;
pub use assignment::{AssignmentRequest, RouteQueries, RouteQuery};
use futures_util::future::join_all;
use rmq_clock::Throttle;
use rmq_engine::catalog::Topic;
use rmq_engine::filter::Filter;
use rmq_engine::lite::Subscriber;
use rmq_engine::shard_state::GroupQueue;
use take::{Haul, Terms};

use super::find_topic;
use crate::shard::{now_ms, queue_of};
use crate::{BrokerError, Core, Queue};

/// As in RocketMQ.
const COUNT_MAX: usize = 32;
const INVISIBLE_MAX: Duration = Duration::from_secs(365 * 24 * 3600);
const ATTEMPT_BYTES_MAX: usize = 128;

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

/// A group's leave to pop from some queues of a topic.
#[derive(Clone, Debug)]
pub struct Source {
    scope: Scope,
    /// Empty if there is none.
    attempt: Box<str>,
    /// Each shard and its queues, in the order in which a receive visits them.
    shards: Visits,
    /// The way to take instead, for a receive that goes by priority.
    ranking: Option<Visits>,
    /// For lite topics. Each shard then knows the queues itself.
    subscriber: Option<Subscriber>,
}

type Visits = Vec<(u8, Arc<[u32]>)>;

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

impl Source {
    /// A subscriber's lite topics on one shard count as one.
    pub fn is_light(&self) -> bool {
        queue_of(self.scope.key(0)).is_light()
    }

    pub fn queue_count(&self) -> usize {
        self.shards.iter().map(|(_, queues)| queues.len().max(1)).sum()
    }

    /// Only the queues of the shard that has ended a wait, so that its message need not wait for the others' answers.
    /// A receive that goes by priority still looks at all.
    pub fn narrowed_to(mut self, Woken(shard): Woken) -> Self {
        self.shards.retain(|&(other, _)| other == shard);
        self
    }
}

/// Where a wait found something.
#[derive(Clone, Copy, Debug)]
pub struct Woken(u8);

#[derive(Clone, Copy, Debug)]
pub enum Order<'a> {
    Any,
    /// A queue gives nothing while an earlier message of it is out. A receive that repeats the `attempt` of the
    /// one that took those messages gets them again, unless that is empty.
    Queue {
        attempt: &'a str,
    },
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
    /// Checks that `group` may read the queue, or all of them, creating the group if need be.
    pub async fn source(
        self: &Rc<Self>,
        group: &str,
        topic: &str,
        queue_id: Option<i32>,
        order: Order<'_>,
    ) -> Result<Source, BrokerError> {
        self.check_leases_kept()?;
        let first = self.consumer(group, topic, queue_id.unwrap_or(0)).await?.queue;
        let (ordered, attempt) = match order {
            Order::Any => (false, ""),
            Order::Queue { attempt } => (true, attempt),
        };
        check_attempt(attempt)?;
        let catalog = self.catalog();
        let found_group = catalog.group(group).ok_or_else(|| BrokerError::NoGroup(group.to_owned()))?;
        if let Queue { shard, key } = first
            && key.is_light()
        {
            let scope = Scope { group: found_group.id, topic: key.topic, queue: Some(key.queue), ordered };
            return Ok(Source {
                scope,
                attempt: attempt.into(),
                shards: vec![(shard, [key.queue].into())],
                ranking: None,
                subscriber: None,
            });
        }
        let found = find_topic(&catalog, topic)?;
        let count = found.config.read_queue_nums;
        let Queue { shard, key } = Queue::of(found, queue_id.unwrap_or(0), count)?;
        if !ordered && is_fifo(found) && self.pop.warnings.allows() {
            tracing::warn!(
                "the group {group} pops from the FIFO topic {topic} without asking for order, so it may get \
                 messages out of order; use an orderly consumer or, for gRPC, set the group's consumeMessageOrderly"
            );
        }
        let shards = match queue_id {
            Some(_) => vec![(shard, [key.queue].into())],
            // A repeated attempt takes the same way, so that it meets its own messages before any others.
            None if attempt.is_empty() => tour(found, fastrand::u32(..count)),
            None => tour(found, rmq_wire::tag::hash(attempt).unsigned_abs() % count),
        };
        let scope =
            Scope { group: found_group.id, topic: found.id, queue: queue_id.map(|_| key.queue), ordered };
        let ranking = match (queue_id, ordered) {
            (None, false) => priority::ranking(found, found_group, self.tunables().priority_ascending),
            _ => None,
        };
        Ok(Source { scope, attempt: attempt.into(), shards, ranking, subscriber: None })
    }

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

fn check_attempt(attempt: &str) -> Result<(), BrokerError> {
    if attempt.len() > ATTEMPT_BYTES_MAX {
        return Err(BrokerError::OutOfRange(format!("an attempt id may have {ATTEMPT_BYTES_MAX} bytes")));
    }
    Ok(())
}

fn is_fifo(topic: &Topic) -> bool {
    topic.message_type() == "FIFO"
}

/// The topic's readable queues by shard, going round from `first`.
fn tour(topic: &Topic, first: u32) -> Visits {
    let mut shards: Vec<(u8, Vec<u32>)> = Vec::new();
    let mut places = [None; 256];
    for queue in (first..topic.config.read_queue_nums).chain(0..first) {
        let shard = topic.placement[queue as usize];
        let place = *places[usize::from(shard)].get_or_insert_with(|| {
            shards.push((shard, Vec::new()));
            (shards.len() - 1) as u8
        });
        shards[usize::from(place)].1.push(queue);
    }
    shards.into_iter().map(|(shard, queues)| (shard, queues.into())).collect()
}

fn invisible_ms(invisible: Duration) -> Result<i64, BrokerError> {
    if invisible > INVISIBLE_MAX {
        return Err(BrokerError::OutOfRange("a message may be invisible for 365 days at most".into()));
    }
    Ok(invisible.as_millis() as i64)
}
