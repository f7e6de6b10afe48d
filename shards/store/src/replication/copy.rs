//! A follower's write path: it appends its master's batches as they are, and applies them as a replay does.

use crate::checkpoint::Resume;
use crate::file::Kind;
use crate::log::format::BatchHeader;
use crate::log::scan::ScannedBatch;
use crate::{Disk, Machine, Position, Store, StoreError};

/// With this much not yet written, or more checkpoints not yet saved, the next batch waits.
const UNWRITTEN_BYTES_MAX: u64 = 4 << 20;
const PENDING_CHECKPOINTS_MAX: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    /// Nothing of it was appended.
    #[error("the master sent bytes that do not continue this log at position {0}")]
    Mismatch(Position),
    /// It is half applied, so the store must be dropped.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// Call once, before the first [`Store::append_copy`]. Nothing else may be appended after it.
    pub async fn begin_copying(&self) -> Result<(), StoreError> {
        self.log.is_copy.set(true);
        self.log.mark_now().await
    }

    /// Takes the master's [commit point](Store::commit_point) and [durable point](Store::durable_point).
    pub fn follow_commit(&self, committed: Position, durable: Position) {
        self.log.durable_limit.set(durable);
        self.log.limit_commit(committed);
    }

    /// Appends the batch that starts `bytes`, and gives its length. One that ends its segment needs the next one's capacity.
    pub async fn append_copy(&self, bytes: &[u8], next_capacity: Option<u64>) -> Result<usize, CopyError> {
        assert!(self.log.is_copy.get(), "begin_copying comes first");
        self.make_room_for_copy().await;
        let (store, end) = (self.options.store, self.log.appender.borrow().end().clone());
        let mismatch = || CopyError::Mismatch(end.position);
        let header = BatchHeader::decode(store, end.position, bytes)
            .filter(|header| header.chain == end.chain && header.fits_before(end.segment.end))
            .ok_or_else(mismatch)?;
        let bytes = bytes.get(..(header.end() - end.position) as usize).ok_or_else(mismatch)?;
        let batch = ScannedBatch::check(store, header, bytes).ok_or_else(mismatch)?;
        if header.is_last() {
            let is_valid = |&bytes: &u64| Kind::Segment.allows(bytes);
            self.log.resize_spare(next_capacity.filter(is_valid).ok_or_else(mismatch)?).await;
        }

        self.derived.replay(end.segment.start, &batch)?;
        self.log.push_copy(&header, bytes);
        if header.is_last() {
            let next =
                Resume { segment: end.segment.end, chain: header.checksum.get(), epoch: header.epoch() };
            self.derived.end_segment(end.segment.start..header.end(), next);
        }
        Ok(bytes.len())
    }

    async fn make_room_for_copy(&self) {
        self.log.written.reached(self.appended().saturating_sub(UNWRITTEN_BYTES_MAX)).await;
        // A checkpoint that is not committed waits for word that comes behind this batch.
        let is_behind = || {
            let pending = self.derived.pending.borrow();
            pending.len() > PENDING_CHECKPOINTS_MAX && self.is_committed(pending[0].segment.end)
        };
        while is_behind() {
            self.derived.checkpoint_saved.listen().await;
        }
    }
}
