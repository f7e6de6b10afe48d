//! Pulling.

use std::rc::Rc;

use futures_lite::FutureExt;
use rmq_engine::catalog::Topic;
use rmq_engine::filter::Filter;
use rmq_engine::shard_state::GroupQueue;
use rmq_store::{Bounds, QueueKey, Read, ReadRequest};
use rmq_wire::body::PERM_READ;

use super::find_topic;
use crate::batches::Packing;
use crate::filters::sift;
use crate::shard::Shard;
use crate::{BrokerError, Core, host};

/// How many reads one pull may make in search of a message that its SQL filter wants.
const SEARCH_READS_MAX: usize = 32;

/// A queue that exists, and where it lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Queue {
    pub(crate) shard: u8,
    pub(crate) key: QueueKey,
}

impl Queue {
    /// The queue `queue_id` among the topic's first `count`.
    pub(crate) fn of(topic: &Topic, queue_id: i32, count: u32) -> Result<Self, BrokerError> {
        match u32::try_from(queue_id) {
            Ok(queue) if queue < count => {
                Ok(Self { shard: topic.placement[queue as usize], key: QueueKey { topic: topic.id, queue } })
            }
            _ => Err(BrokerError::NoQueue { topic: topic.config.topic_name.clone(), queue: queue_id, count }),
        }
    }

    pub fn is_light(self) -> bool {
        self.key.is_light()
    }

    pub(crate) fn for_group(self, group: u32) -> GroupQueue {
        GroupQueue { group, topic: self.key.topic, queue: self.key.queue }
    }
}

/// A group's leave to read one queue.
#[derive(Clone, Copy, Debug)]
pub struct Consumer {
    pub(crate) queue: Queue,
    group: u32,
    packing: Packing,
}

impl Consumer {
    /// For a client that takes batches apart by itself. It is given them only if it has no filter.
    pub fn taking_batches(self) -> Self {
        Self { packing: Packing::Batches, ..self }
    }

    pub fn queue(self) -> Queue {
        self.queue
    }
}

#[derive(Clone, Debug)]
pub struct Pull {
    pub consumer: Consumer,
    /// May be out of the queue's range, even negative.
    pub offset: i64,
    pub count_max: usize,
    pub filter: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    Found,
    /// The offset is the queue's end.
    NothingNew,
    /// Messages were examined, and the filter wanted none.
    NoMatch,
    /// The offset is outside the queue; `next_offset` is the nearest one inside.
    OffsetMoved,
    /// Pull again with a grant of this many bytes.
    NeedsGrant(usize),
}

#[derive(Debug)]
pub struct Pulled {
    pub status: PullStatus,
    /// End to end, in RocketMQ's layout.
    pub messages: Vec<u8>,
    pub next_offset: u64,
    pub min_offset: u64,
    pub max_offset: u64,
}

impl Core {
    /// Any queue that the topic has ever had, or a light queue.
    pub fn queue(&self, topic: &str, queue_id: i32) -> Result<Queue, BrokerError> {
        match find_topic(&self.catalog(), topic) {
            Ok(topic) => Queue::of(topic, queue_id, topic.placement.len() as u32),
            Err(error) => self.light_instead(topic, queue_id, error),
        }
    }

    /// Checks that `group` may read the queue, creating the group if need be.
    pub async fn consumer(
        self: &Rc<Self>,
        group: &str,
        topic: &str,
        queue_id: i32,
    ) -> Result<Consumer, BrokerError> {
        if self.tunables().permission & PERM_READ == 0 {
            return Err(BrokerError::Forbidden(
                "this broker serves no pulls (brokerPermission); use another".into(),
            ));
        }
        self.online().await;
        self.ensure_group(group).await?;
        let catalog = self.catalog();
        let found = catalog.group(group).ok_or_else(|| BrokerError::NoGroup(group.to_owned()))?;
        if !found.config.consume_enable {
            return Err(BrokerError::Forbidden(format!(
                "the group {group} may not consume; set its consumeEnable"
            )));
        }
        if !found.config.consume_broadcast_enable
            && self.shared.membership.load().get(group).is_some_and(|group| group.broadcasting)
        {
            return Err(BrokerError::Forbidden(format!(
                "the group {group} may not broadcast; set its consumeBroadcastEnable"
            )));
        }
        let found_topic = match find_topic(&catalog, topic) {
            Ok(found) => found,
            Err(error) => {
                return Ok(Consumer {
                    queue: self.light_instead(topic, queue_id, error)?,
                    group: found.id,
                    packing: Packing::Messages,
                });
            }
        };
        if found_topic.config.perm & PERM_READ == 0 {
            return Err(BrokerError::Forbidden(format!("the topic {topic} is not readable; give it perm 6")));
        }
        Ok(Consumer {
            queue: Queue::of(found_topic, queue_id, found_topic.config.read_queue_nums)?,
            group: found.id,
            packing: Packing::Messages,
        })
    }

    /// The filter from the group's heartbeats, which must be at least as new as `version`.
    pub fn subscribed_filter(&self, group: &str, topic: &str, version: i64) -> Result<Filter, BrokerError> {
        let membership = self.shared.membership.load();
        match membership.get(group).and_then(|group| group.subscriptions.get(topic)) {
            None => Err(BrokerError::NoSubscription { group: group.to_owned(), topic: topic.to_owned() }),
            Some(subscription) if subscription.version < version => Err(BrokerError::StaleSubscription),
            Some(subscription) => {
                Ok(self.filters.own_copy(subscription.filter.as_ref().map_err(|&error| error)?))
            }
        }
    }

    /// Logs the group's progress without waiting, since losing it only delivers some messages again.
    ///
    /// A pull can be overtaken by a later commit on another connection. So it moves the offset back only if it also reads
    /// from before that, at `read_from`.
    pub fn note_progress(
        self: &Rc<Self>,
        Consumer { queue, group, .. }: Consumer,
        offset: u64,
        read_from: i64,
    ) {
        self.post(self.core_of(queue.shard), move |there| {
            let (shard, key) = (there.shard(queue.shard), queue.for_group(group));
            let stored = shard.progress_in(key).offset(key);
            if !stored.is_some_and(|stored| offset < stored && stored as i64 <= read_from) {
                _ = shard.accept_offset(key, offset);
            }
        });
    }

    /// Reads at once, and no more than `bytes_granted`.
    pub async fn pull(self: &Rc<Self>, pull: &Pull, bytes_granted: usize) -> Result<Pulled, BrokerError> {
        let pulled = self.read_from(pull, pull.offset, bytes_granted).await?;
        // Clients compare tags again, but leave SQL to the broker.
        Ok(match pull.filter {
            Filter::Sql(_) if pulled.status == PullStatus::Found => {
                Box::pin(self.search(pull, pulled, bytes_granted)).await
            }
            _ => pulled,
        })
    }

    /// Keeps what the filter wants of `pulled`, and reads on while that is nothing.
    async fn search(self: &Rc<Self>, pull: &Pull, mut pulled: Pulled, bytes_granted: usize) -> Pulled {
        for read_count in 1.. {
            sift(&pull.filter, &mut pulled.messages).await;
            if !pulled.messages.is_empty() {
                break;
            }
            pulled.status = PullStatus::NoMatch;
            if pulled.next_offset >= pulled.max_offset || read_count == SEARCH_READS_MAX {
                break;
            }
            host::yield_now().await;
            match self.read_from(pull, pulled.next_offset as i64, bytes_granted).await {
                Ok(more) if more.status == PullStatus::Found => pulled = more,
                // The client's next pull meets whatever stopped this read.
                _ => break,
            }
        }
        pulled
    }

    async fn read_from(
        self: &Rc<Self>,
        pull: &Pull,
        offset: i64,
        bytes_granted: usize,
    ) -> Result<Pulled, BrokerError> {
        let (from_memory, from_disk) = self.tunables().pull_limits(pull.count_max);
        let request = ReadRequest {
            queue: pull.consumer.queue.key,
            offset: offset.max(0) as u64,
            from_memory,
            from_disk,
            bytes_granted,
        };
        let (negative, filter) = (offset < 0, pull.filter.clone());
        let key = pull.consumer.queue.for_group(pull.consumer.group);
        let packing = if filter == Filter::All { pull.consumer.packing } else { Packing::Messages };
        self.call_shard(pull.consumer.queue.shard, move |shard| {
            read(shard, key, request, negative, (filter, packing))
        })
        .await
    }

    /// Waits until the queue has a committed message at the pull's offset, wanted or not, or the group is reset.
    pub async fn await_message(self: &Rc<Self>, pull: &Pull) {
        let (queue, offset) = (pull.consumer.queue, pull.offset.max(0) as u64);
        let key = queue.for_group(pull.consumer.group);
        self.wait_on_shard(queue.shard, move |shard| async move {
            let reset = async {
                while shard.pending_reset(key).is_none() {
                    shard.steering.was_reset.listen().await;
                }
            };
            shard.store.message_committed(queue.key, offset).or(reset).await
        })
        .await;
    }
}

async fn read(
    shard: Rc<Shard>,
    key: GroupQueue,
    mut request: ReadRequest,
    negative: bool,
    (filter, packing): (Filter, Packing),
) -> Result<Pulled, BrokerError> {
    let Bounds { min_offset, max_offset } = shard.bounds(request.queue, request.offset).await?;
    let empty =
        |status, next_offset| Pulled { status, messages: Vec::new(), next_offset, min_offset, max_offset };
    if let Some(target) = shard.redirect(key, request.offset) {
        return Ok(empty(PullStatus::OffsetMoved, target));
    }
    // A light queue shows offset 0 while it is empty, and may start at any.
    if !negative
        && request.offset < min_offset
        && (request.queue.is_light()
            || shard.laggards.borrow_mut().may_skip(key, request.offset, min_offset, host::now()))
    {
        if min_offset == max_offset {
            return Ok(empty(PullStatus::NoMatch, min_offset));
        }
        request.offset = min_offset;
    }
    // The consumer has read further on the master.
    if request.offset > max_offset && shard.is_follower() {
        return Ok(empty(PullStatus::NothingNew, request.offset));
    }
    if negative || !(min_offset..=max_offset).contains(&request.offset) {
        return Ok(empty(PullStatus::OffsetMoved, request.offset.clamp(min_offset, max_offset)));
    }
    if request.offset == max_offset {
        return Ok(empty(PullStatus::NothingNew, max_offset));
    }
    let Read { messages, next_offset, bytes_needed } =
        shard.read_as(packing, request, |tag_hash| filter.matches(tag_hash)).await?;
    let status = match bytes_needed {
        Some(bytes) => PullStatus::NeedsGrant(bytes),
        None if messages.is_empty() => PullStatus::NoMatch,
        None => PullStatus::Found,
    };
    shard.note_pulled(key, next_offset);
    // More may have been committed while the disk was read.
    Ok(Pulled { status, messages, next_offset, min_offset, max_offset: max_offset.max(next_offset) })
}
