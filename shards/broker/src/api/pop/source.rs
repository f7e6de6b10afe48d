//! Which queues a receive may take from, and the order in which it visits them.

use std::rc::Rc;
use std::sync::Arc;

use rmq_engine::catalog::Topic;
use rmq_engine::lite::Subscriber;

use super::{Scope, priority};
use crate::api::find_topic;
use crate::shard::queue_of;
use crate::{BrokerError, Core, Queue};

const ATTEMPT_BYTES_MAX: usize = 128;

/// A group's leave to pop from some queues of a topic.
#[derive(Clone, Debug)]
pub struct Source {
    pub(super) scope: Scope,
    /// Empty if there is none.
    pub(super) attempt: Box<str>,
    /// Each shard and its queues, in the order in which a receive visits them.
    pub(super) shards: Visits,
    /// The way to take instead, for a receive that goes by priority.
    pub(super) ranking: Option<Visits>,
    /// For lite topics. Each shard then knows the queues itself.
    pub(super) subscriber: Option<Subscriber>,
}

pub(super) type Visits = Vec<(u8, Arc<[u32]>)>;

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
pub struct Woken(pub(super) u8);

#[derive(Clone, Copy, Debug)]
pub enum Order<'a> {
    Any,
    /// A queue gives nothing while an earlier message of it is out. A receive that repeats the `attempt` of the
    /// one that took those messages gets them again, unless that is empty.
    Queue {
        attempt: &'a str,
    },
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
}

pub(super) fn check_attempt(attempt: &str) -> Result<(), BrokerError> {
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
