//! A shard's reads for consumers. Whatever is not stored as they must see it is put right here: pointers in light queues,
//! batches and hollow copies.

use rmq_store::{Bounds, QueueKey, Read, ReadRequest, Rule, StoreError};
use rmq_wire::message::{sys_flag, sys_flags_among};

use crate::BrokerError;
use crate::batches::{self, Packing};
use crate::shard::{Shard, now_ms, rule_of};

impl Shard {
    /// It may pass offsets without giving their messages, as one with a filter does.
    pub async fn read(&self, request: ReadRequest, wants: impl Fn(i32) -> bool) -> Result<Read, BrokerError> {
        self.read_as(Packing::Messages, request, wants).await
    }

    pub async fn read_as(
        &self,
        packing: Packing,
        request: ReadRequest,
        wants: impl Fn(i32) -> bool,
    ) -> Result<Read, BrokerError> {
        if request.queue.is_light() {
            return Box::pin(self.read_light(request, wants)).await;
        }
        let mut read = self.store.read(request, &wants).await.map_err(|error| self.read_fault(error))?;
        let flags = sys_flags_among(&read.messages);
        if flags & sys_flag::INNER_BATCH != 0 {
            batches::unpack(&mut read, &request, packing, wants);
        }
        if flags & sys_flag::HOLLOW != 0 {
            read.messages = Box::pin(self.running_core().fill(&read.messages)).await?;
        }
        Ok(read)
    }

    /// The store time of the topic's oldest message that may be served now.
    pub fn stored_from_ms(&self, topic: u32) -> i64 {
        match rule_of(&self.shared.catalog.load(), topic) {
            Rule::Default | Rule::Compacted => i64::MIN,
            rule => rule.stored_from_ms(now_ms()),
        }
    }

    /// The queue's bounds, such that nothing between them, from `offset` on, is past its topic's own retention.
    pub async fn bounds(&self, queue: QueueKey, offset: u64) -> Result<Bounds, BrokerError> {
        let stored_from_ms = self.stored_from_ms(queue.topic);
        if stored_from_ms > i64::MIN {
            // Boxed, since every pull's future would otherwise carry it.
            let hidden = Box::pin(self.store.hide_expired(queue, offset, stored_from_ms)).await;
            hidden.map_err(|error| self.read_fault(error))?;
        }
        Ok(self.store.bounds(queue))
    }

    /// Tells the operator where the fault is, and the client only that there is one.
    pub fn read_fault(&self, error: StoreError) -> BrokerError {
        self.damaged_segment.update(|known| error.damaged_segment().or(known));
        if self.read_faults.allows() {
            tracing::error!("{error}");
        }
        BrokerError::Unreadable
    }
}
