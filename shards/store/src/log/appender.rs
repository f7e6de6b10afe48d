//! Gives records their positions and groups them into batches. It does no I/O.

use std::collections::VecDeque;
use std::ops::Range;

use zerocopy::IntoBytes;

use super::format::{BATCH_HEADER_BYTES, BatchHeader, LAST, PADDED, fold_digest, seal_record};
use super::tail::Tail;
use crate::disk::{BLOCK_BYTES, block_end, block_start};
use crate::{Epoch, Position, StoreId};

/// A batch that ends inside a block makes the next write wait for it, since that one writes the
/// block again. A batch this large is padded instead: the next can overlap it, for little waste.
const PAD_FROM_BYTES: u64 = 16 << 10;
/// Less than this is not worth a sync of its own while another is under way.
const OVERLAP_FROM_BYTES: u64 = 32 << 10;
/// A batch takes no more appends once it is this large, so that a backlog becomes overlapping writes.
const BATCH_BYTES_FULL: u64 = 256 << 10;
/// Room that every append leaves: for its own batch's header, and for the empty batch that may end the segment.
const SLACK_BYTES: u64 = 2 * (BLOCK_BYTES + BATCH_HEADER_BYTES);

/// Where a log ends, and what the next batch needs to continue it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogEnd {
    pub segment: Range<Position>,
    pub position: Position,
    pub chain: u32,
    pub epoch: Epoch,
}

/// A closed batch, ready for the disk.
#[derive(Clone, Debug)]
pub(crate) struct Batch {
    pub segment: Position,
    pub range: Range<Position>,
    /// If it is the last of its segment.
    pub next_segment: Option<Position>,
}

struct OpenBatch {
    start: Position,
    digest: u32,
}

pub(crate) struct Appender {
    store: StoreId,
    end: LogEnd,
    /// Copied into each batch's header.
    pub synced: Position,
    open: Option<OpenBatch>,
    closed: VecDeque<Batch>,
    pub tail: Tail,
}

impl Appender {
    /// `last_block` is the log from the start of its last block to its end. All of the log is synced.
    pub fn new(store: StoreId, end: LogEnd, last_block: &[u8], cache_bytes: usize) -> Self {
        let start = block_start(end.position);
        assert_eq!(start + last_block.len() as u64, end.position);
        let mut tail = Tail::new(start, cache_bytes);
        tail.put(start, last_block);
        Self { store, synced: end.position, end, open: None, closed: VecDeque::new(), tail }
    }

    pub fn end(&self) -> &LogEnd {
        &self.end
    }

    /// The bytes that can still be appended before the segment must roll.
    pub fn room(&self) -> u64 {
        (self.end.segment.end - self.end.position).saturating_sub(SLACK_BYTES)
    }

    /// The bytes after which the open batch takes no further append.
    pub fn batch_room(&self) -> u64 {
        BATCH_BYTES_FULL.saturating_sub(self.end.position - self.closed_end())
    }

    /// The most that one append can add to a segment of this size.
    pub fn room_when_empty(segment_bytes: u64) -> u64 {
        segment_bytes - BLOCK_BYTES - SLACK_BYTES
    }

    /// Starts a group of records that a crash must not split.
    pub fn begin_append(&mut self) {
        if self.batch_room() == 0 {
            self.close(0);
        }
        self.open();
    }

    #[cfg(test)]
    pub fn split_batch(&mut self) {
        self.close(0);
        self.open();
    }

    /// Adds a record at `self.end().position`, sealing it first. The caller has checked for room.
    #[inline]
    pub fn push(&mut self, record: &mut [u8]) {
        let length = record.len();
        self.push_all(record, [length]);
    }

    /// The same for records of these lengths, end to end.
    #[inline]
    pub fn push_all(&mut self, records: &mut [u8], lengths: impl IntoIterator<Item = usize>) {
        let (open, start) = (self.open.as_mut().expect("begin_append comes first"), self.end.position);
        let mut rest = &mut *records;
        for length in lengths {
            let record = rest.split_off_mut(..length).expect("as many bytes as the lengths say");
            open.digest = fold_digest(open.digest, seal_record(self.store, self.end.position, record));
            self.end.position += length as u64;
        }
        assert!(rest.is_empty(), "every record is sealed");
        self.tail.put(start, records);
    }

    /// Ends the segment and moves to the next, of `segment_bytes`. Gives the part of the old one that was used.
    pub fn roll(&mut self, segment_bytes: u64, flags: u32) -> Range<Position> {
        self.open();
        self.close(LAST | PADDED | flags);
        self.enter_next_segment(segment_bytes)
    }

    /// Adds a master's batch, which has been checked. Those that wait for the disk together become one write.
    pub fn push_copy(&mut self, header: &BatchHeader, bytes: &[u8], next_segment_bytes: u64) {
        let (segment, start) = (self.end.segment.start, self.end.position);
        self.tail.put(start, bytes);
        (self.end.position, self.end.chain, self.end.epoch) =
            (header.end(), header.checksum.get(), header.epoch());
        let joined = self.closed.pop_back_if(|last| {
            last.segment == segment && last.range.end - last.range.start < BATCH_BYTES_FULL
        });
        self.closed.push_back(Batch {
            segment,
            range: joined.map_or(start, |last| last.range.start)..header.end(),
            next_segment: header.is_last().then_some(self.end.segment.end),
        });
        if header.is_last() {
            self.enter_next_segment(next_segment_bytes);
        }
    }

    /// Every batch before this has its header.
    pub fn closed_end(&self) -> Position {
        self.open.as_ref().map_or(self.end.position, |open| open.start)
    }

    fn enter_next_segment(&mut self, segment_bytes: u64) -> Range<Position> {
        let used = self.end.segment.start..self.end.position;
        let start = self.end.segment.end;
        self.end.segment = start..start + segment_bytes;
        self.end.position = start + BLOCK_BYTES;
        used
    }

    pub fn set_epoch(&mut self, epoch: Epoch) {
        assert!(self.open.is_none(), "an epoch begins before its first append");
        assert!(epoch.counter > self.end.epoch.counter, "epochs only grow");
        self.end.epoch = epoch;
    }

    /// The next batch to write, closing the open one if no other waits. While earlier writes are
    /// `in_flight`, a batch that is small, or shares a block with them, is held back, and goes on growing.
    pub fn take_batch(&mut self, in_flight: bool) -> Option<Batch> {
        let start = self
            .closed
            .front()
            .map(|batch| batch.range.start)
            .or(self.open.as_ref().map(|open| open.start))?;
        if in_flight && (start != block_start(start) || self.end.position - start < OVERLAP_FROM_BYTES) {
            return None;
        }
        if self.closed.is_empty() {
            self.close(0);
        }
        self.closed.pop_front()
    }

    fn open(&mut self) {
        if self.open.is_none() {
            self.open = Some(OpenBatch { start: self.end.position, digest: 0 });
            self.put_zeros(BATCH_HEADER_BYTES);
        }
    }

    fn close(&mut self, mut flags: u32) {
        let OpenBatch { start, digest } = self.open.take().expect("an open batch");
        let length = self.end.position - start;
        if length >= PAD_FROM_BYTES {
            flags |= PADDED;
        }
        if flags & PADDED != 0 {
            self.put_zeros(block_end(self.end.position) - self.end.position);
        }
        assert!(self.end.position <= self.end.segment.end, "a batch stays inside its segment");

        let mut header = BatchHeader {
            checksum: 0.into(),
            length: (length as u32).into(),
            position: start.into(),
            synced: self.synced.into(),
            epoch_id: self.end.epoch.id.into(),
            epoch_counter: self.end.epoch.counter.into(),
            chain: self.end.chain.into(),
            digest: digest.into(),
            flags: flags.into(),
        };
        self.end.chain = header.expected_checksum(self.store);
        header.checksum = self.end.chain.into();
        self.tail.put(start, header.as_bytes());
        let next_segment = (flags & LAST != 0).then_some(self.end.segment.end);
        self.closed.push_back(Batch {
            segment: self.end.segment.start,
            range: start..self.end.position,
            next_segment,
        });
    }

    fn put_zeros(&mut self, count: u64) {
        self.tail.put(self.end.position, &[0; BLOCK_BYTES as usize][..count as usize]);
        self.end.position += count;
    }
}
