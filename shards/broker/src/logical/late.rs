//! Timers that fire, and transactions that commit, after their queue has moved.
//!
//! Consumers may have passed the end of the fenced queue, so such a message is released into a side queue that no
//! client sees, and sent from there to the leader. The offset moves after the send, so a crash in between repeats it.

use std::time::Duration;

use futures_util::future::join_all;
use rmq_engine::shard_state::GroupQueue;
use rmq_runtime::Throttle;
use rmq_store::{QueueKey, ReadRequest};
use rmq_wire::body::MappingInfo;
use rmq_wire::message::{Message, property, sys_flag};

use super::{Peers, unanswered};
use crate::shard::Shard;
use crate::standby::WAIT_PROPERTIES;
use crate::{BrokerError, host};

/// A side queue's number is this much above its physical queue's. No topic has so many.
const SIDE: u32 = 1 << 16;
/// The group under which the forwarding's progress is kept. The catalog never gives out this id.
const FORWARDER: u32 = u32::MAX;
const BATCH_COUNT: usize = 32;
const RETRY: Duration = Duration::from_secs(1);

pub(crate) fn is_late(queue: QueueKey) -> bool {
    !queue.is_light() && (SIDE..2 * SIDE).contains(&queue.queue)
}

impl Shard {
    /// Where a wait for `queue` is released. The append must follow in the same step.
    #[inline]
    pub(crate) fn release_into(&self, queue: QueueKey) -> QueueKey {
        let catalog = self.shared.catalog.load();
        let topic = catalog.has_static_topics().then(|| catalog.topic_by_id(queue.topic)).flatten();
        #[cfg(test)]
        let topic = topic.filter(|_| !crate::sim::Bug::ReleasePastFence.is_planted());
        if !topic.and_then(|it| it.mapping.as_ref()).is_some_and(|it| it.is_fenced(queue.queue)) {
            return queue;
        }
        self.waiting.released_late.notify(1);
        QueueKey { queue: queue.queue + SIDE, ..queue }
    }

    pub(super) async fn forward_late(&self, peers: &impl Peers) {
        let faults = Throttle::default();
        loop {
            let (released, mut has_failed) = (self.waiting.released_late.listen(), false);
            self.settled().await;
            for (topic, mapping) in self.shared.catalog.load_full().static_topics() {
                let (name, is_here) =
                    (&topic.config.topic_name, |id: u32| topic.placement[id as usize] == self.log.0);
                for (queue_id, id) in mapping.fenced_queues().filter(|it| is_here(it.0)) {
                    let side = QueueKey { topic: topic.id, queue: queue_id + SIDE };
                    if let Err(error) = self.forward(peers, side, (name, id)).await {
                        has_failed = true;
                        if faults.allows() {
                            tracing::warn!(
                                "messages that are due in queue {id} of {name} must wait: {error}"
                            );
                        }
                    }
                }
                host::yield_now().await;
            }
            if has_failed { host::sleep(RETRY).await } else { released.await }
        }
    }

    /// Up to the side queue's end as it is now, so that no other is kept waiting.
    async fn forward(
        &self,
        peers: &impl Peers,
        side: QueueKey,
        (topic, id): (&str, u32),
    ) -> Result<(), BrokerError> {
        let key = GroupQueue { group: FORWARDER, topic: side.topic, queue: side.queue };
        let (stored, end) =
            (self.progress_in(key).offset(key).unwrap_or(0), self.store.bounds(side).max_offset);
        if stored >= end {
            return Ok(());
        }
        let route = peers.route(topic).await.map_err(unanswered("the name server"))?;
        let leader = MappingInfo::leaders(&route).get(&id).map(|info| &info.bname);
        let leader = leader.ok_or_else(|| unanswered("the name server")("it knows no leader".into()))?;
        let (from_memory, from_disk) = self.shared.settings.tuning.get().pull_limits(BATCH_COUNT);
        let mut offset = stored;
        while offset < end {
            offset = offset.max(self.bounds(side, offset).await?.min_offset);
            // If no progress could be kept, every try would send the same again.
            self.check_writable().and_then(|()| self.move_offset(key, offset))?;
            let request = ReadRequest { queue: side, offset, from_memory, from_disk, bytes_granted: 1 << 30 };
            let read = self.read(request, |_| true).await?;
            let mut rest = &read.messages[..];
            let sends = std::iter::from_fn(|| Message::decode(&mut rest)).map(async |message| {
                // Its light queues have had it here.
                let dropped = [&WAIT_PROPERTIES[..], &[property::INNER_MULTI_DISPATCH]].concat();
                let properties = &property::edited(message.properties, &dropped, &[]);
                let sys_flag = message.sys_flag & !sys_flag::TRANSACTION_MASK;
                let sent =
                    peers.send(leader, Message { queue_id: id as i32, properties, sys_flag, ..message });
                sent.await.map_err(|cause| (message.queue_offset, cause))
            });
            let failure = join_all(sends).await.into_iter().find_map(Result::err);
            offset = failure.as_ref().map_or(read.next_offset, |&(unsent, _)| unsent);
            self.move_offset(key, offset)?;
            failure.map_or(Ok(()), |(_, cause)| Err(unanswered(leader)(cause)))?;
        }
        Ok(())
    }
}
