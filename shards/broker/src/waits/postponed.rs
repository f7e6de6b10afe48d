//! Timers that could not be read when they were due, or were too large. The others fire past them, and they are tried again.

use std::rc::Rc;
use std::time::Duration;

use rmq_engine::waits::{TimerId, WaitRecord};
use rmq_runtime::Throttle;
use rmq_store::{Drafts, Held};
use rmq_wire::message::Message;

use super::decode;
use super::timers::held;
use crate::shard::Shard;
use crate::{BrokerError, Counted, host};

/// With more than this the disk is failing as a whole, and the shard's timers wait for it.
pub(super) const POSTPONED_MAX: usize = if cfg!(test) { 4 } else { 1024 };
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

impl Shard {
    /// The messages that can be read, end to end.
    pub(super) async fn read_readable(&self, held: &[Held]) -> Vec<u8> {
        if let Ok(bytes) = self.store.read_held(held).await {
            return bytes;
        }
        let mut bytes = Vec::new();
        for &one in held {
            match self.store.read_held(&[one]).await {
                Ok(message) => bytes.extend(message),
                Err(error) => drop(self.read_fault(error)),
            }
        }
        bytes
    }

    pub(super) async fn retry_postponed(self: Rc<Self>) {
        let notices = Throttle::default();
        loop {
            let postponed = self.store.machine().0.waits.postponed().clone();
            if postponed.is_empty() {
                self.waiting.timer_postponed.listen().await;
                continue;
            }
            for (timer, length) in postponed {
                if let Err(error) = self.retry(timer, length).await
                    && notices.allows()
                {
                    let (shard, position) = (self.log.0, timer.position);
                    tracing::error!(
                        "shard {shard}: the timer at position {position} is due, and must wait: {error}"
                    );
                }
                host::yield_now().await;
            }
            host::sleep(RETRY_INTERVAL).await;
        }
    }

    async fn retry(&self, timer: TimerId, length: u32) -> Result<(), BrokerError> {
        let (held, resolved) = (held(timer, length), WaitRecord::Resolved(timer));
        // It may be recalled at any time, and then leaves the disk.
        let is_postponed = || self.store.machine().0.waits.postponed().contains_key(&timer);
        if self.is_deleted(timer.topic) {
            return self.log_wait(resolved);
        }
        self.store.committed(timer.position + 1).await;
        let is_listed = self.store.is_listed(held).await.map_err(|error| self.read_fault(error))?;
        if !is_postponed() {
            return Ok(());
        }
        if !is_listed {
            tracing::warn!(
                "shard {}: a repair has given up the timer at position {}",
                self.log.0,
                timer.position
            );
            return self.log_wait(resolved);
        }
        let bytes = self.store.read_held(&[held]).await;
        if !is_postponed() {
            return Ok(());
        }
        let (bytes, mut drafts) = (bytes.map_err(|error| self.read_fault(error))?, Drafts::default());
        self.draft_release(&mut drafts, timer.topic, Message { prepared_position: 0, ..decode(&bytes) });
        self.append_releases(&mut drafts, [resolved])?;
        self.count(Counted::TimerFired { topic: timer.topic }, 0, 1);
        Ok(())
    }
}
