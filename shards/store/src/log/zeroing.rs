//! Writes zeros a little ahead of the appends.
//!
//! The first synced write to reserved space must also sync the file system's record that the space is now
//! in use, which about doubles its cost. Zeros pay that once for many small writes. Large writes spread
//! the cost themselves and want the disk's bandwidth, so while they last nothing is zeroed.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;

use super::CommitLog;
use crate::disk::{DiskFile, block_end};
use crate::error::IoContext;
use crate::file::Kind;
use crate::wait::Bell;
use crate::{Disk, Flush, Position, StoreError};

const SLICE_BYTES: u64 = 512 << 10;
/// Batches that average this size are large.
const BATCH_BYTES_MAX: u64 = 64 << 10;
/// Zeroing starts only once a log has had this many batches, so that an idle broker writes nothing.
const BATCHES_BEFORE_START: u64 = 16;
/// How many slices are kept zeroed.
const SLICES_AHEAD: u64 = 4;

#[derive(Default)]
pub(super) struct Zeroing {
    /// No batch may be written here until the zeros have landed.
    in_flight: RefCell<Range<Position>>,
    end: Cell<Position>,
    /// A moving average.
    batch_bytes: Cell<u64>,
    batch_count: Cell<u64>,
    bell: Bell,
}

struct Slice<F> {
    file: Rc<F>,
    segment: Position,
    range: Range<Position>,
}

impl<D: Disk> CommitLog<D> {
    pub(super) fn is_zeroing(&self, batch: &Range<Position>) -> bool {
        let zeros = self.zeroing.in_flight.borrow();
        batch.end > zeros.start && batch.start < zeros.end
    }

    pub(super) fn note_batch_for_zeroing(&self, bytes: u64) {
        // The step to a new segment may be of any size.
        let bytes = bytes.min(4 * BATCH_BYTES_MAX);
        self.zeroing.batch_bytes.update(|average| (average * 15 + bytes) / 16);
        self.zeroing.batch_count.update(|count| count + 1);
        if self.next_slice().is_some() {
            self.zeroing.bell.ring();
        }
    }

    pub async fn zero_ahead(&self) -> Result<Infallible, StoreError> {
        loop {
            let Slice { file, segment, range } = self.zeroing.bell.until(|| self.next_slice()).await;
            self.zeroing.in_flight.replace(range.clone());
            let written = file
                .write(range.start - segment, (range.end - range.start) as usize, |buffer| buffer.fill(0));
            written.await.context("write", &self.folder.disk, &Kind::Segment.name(segment))?;
            self.zeroing.in_flight.take();
            self.zeroing.end.set(range.end);
            self.wake_writer();
        }
    }

    /// Always past every byte that has been appended.
    fn next_slice(&self) -> Option<Slice<D::File>> {
        let zeroing = &self.zeroing;
        if self.flush != Flush::Sync
            || zeroing.batch_count.get() < BATCHES_BEFORE_START
            || zeroing.batch_bytes.get() >= BATCH_BYTES_MAX
        {
            return None;
        }
        let end = self.appender.borrow().end().clone();
        let slice_bytes = block_end(SLICE_BYTES.min(self.segment_bytes.get() / 16));
        let appended = block_end(end.position);
        let start = if zeroing.end.get() > appended { zeroing.end.get() } else { appended + slice_bytes };
        if start >= appended + SLICES_AHEAD * slice_bytes {
            return None;
        }
        let segment = if start < end.segment.end {
            end.segment
        } else {
            end.segment.end..end.segment.end + self.segment_bytes.get()
        };
        // A segment's first block is its header.
        let start = start.max(block_end(segment.start + 1));
        Some(Slice {
            file: self.writable_file(segment.start)?,
            segment: segment.start,
            range: start..(start + slice_bytes).min(segment.end),
        })
    }
}
