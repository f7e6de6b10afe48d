//! Compacted topics: what a send to one must have, and each shard's passes.

use std::rc::Rc;
use std::time::Duration;

use rmq_store::{Compacted, Compaction, Rule, Terms};

use crate::shard::{Shard, now_ms, rule_of};
use crate::{BrokerError, host};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompactionSettings {
    /// From the end of one pass to the start of the next.
    pub interval: Duration,
    pub tombstone_time: Duration,
}

pub(crate) fn check_key(terms: &Terms) -> Result<(), BrokerError> {
    if terms.keys.trim().is_empty() {
        let fault = "the topic is compacted, and the message has no key; set its KEYS";
        return Err(BrokerError::IllegalMessage(fault.into()));
    }
    Ok(())
}

impl Shard {
    pub(super) async fn keep_compacting(self: Rc<Self>, settings: CompactionSettings) {
        loop {
            host::sleep(settings.interval).await;
            while self.compact(settings).await.has_more {}
        }
    }

    async fn compact(&self, CompactionSettings { tombstone_time, .. }: CompactionSettings) -> Compacted {
        let (catalog, shard) = (self.shared.catalog.load_full(), self.log.0);
        let is_compacted = &|topic| rule_of(&catalog, topic) == Rule::Compacted;
        let orders = Compaction { now_ms: &now_ms, is_compacted, tombstone_time };
        match self.store.compact(&orders, async || while self.clean(0).await {}).await {
            Ok(done) => {
                if done.messages > 0 {
                    tracing::info!("shard {shard}: compaction removed {} messages", done.messages);
                }
                if done.is_held_up && self.cleanup.faults.allows() {
                    tracing::warn!("shard {shard}: compaction waits until the clean-up can rewrite segments");
                }
                done
            }
            Err(error) => {
                if self.cleanup.faults.allows() {
                    tracing::error!("compaction will try again: {error}");
                }
                Compacted::default()
            }
        }
    }
}
