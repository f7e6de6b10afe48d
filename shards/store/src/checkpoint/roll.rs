//! A store's part in checkpoints: it ends a segment, and saves what that leaves once the segment is committed.

use std::convert::Infallible;
use std::time::Duration;

use super::Resume;
use crate::log::format::SNAPSHOT;
use crate::{Disk, Machine, Store, StoreError};

pub(crate) const CHECKPOINT_RETRY: Duration = Duration::from_millis(500);

impl<D: Disk, M: Machine> Store<D, M> {
    pub(crate) fn roll(&self) {
        let segment = self.log.appender.borrow().end().segment.clone();
        let is_due = self.derived.is_snapshot_due(segment.end - segment.start);
        if is_due {
            self.derived.hasten_snapshot();
        }
        let used = self.log.roll(if is_due { SNAPSHOT } else { 0 });
        // Idle light queues, and a snapshot's copy of them, take their memory from the tail.
        let light_bytes = 3 * self.derived.queues.borrow().light.idle.byte_count();
        let tail_bytes = self.options.log_cache_bytes;
        self.log.appender.borrow_mut().tail.limit(tail_bytes.saturating_sub(light_bytes).max(tail_bytes / 4));
        let end = self.log.appender.borrow().end().clone();
        self.derived
            .end_segment(used, Resume { segment: end.segment.start, chain: end.chain, epoch: end.epoch });
    }

    pub(crate) async fn save_checkpoints(&self) -> Result<Infallible, StoreError> {
        let derived = &self.derived;
        loop {
            let end = derived
                .pending_bell
                .until(|| derived.pending.borrow().front().map(|next| next.segment.end))
                .await;
            self.log.sync_to(end).await;
            self.committed(end).await;
            let saved = derived.save_checkpoint().await;
            derived.is_starved.set(saved.is_err());
            derived.checkpoint_saved.notify(usize::MAX);
            match saved {
                // Nothing is lost by waiting: the log has it all.
                Err(error) if error.is_no_space() => derived.folder.disk.sleep(CHECKPOINT_RETRY).await,
                saved => saved?,
            }
        }
    }
}
