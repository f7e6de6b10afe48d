//! The newest bytes of a log, in memory. Appends land here, the writer copies from here,
//! and consumers that keep up read from here.

use std::collections::VecDeque;

use memmap2::{Advice, MmapMut};

use crate::disk::BLOCK_BYTES;
use crate::{CacheGauges, Position};

const CACHE_LINE_BYTES: usize = 64;
/// A spare is faulted in by pieces, since its thread shares the CPU of a core that may have woken.
const FAULT_BYTES: usize = 64 << 10;
const CHUNK_BYTES_MAX: usize = 2 << 20;

struct Chunk {
    /// A multiple of the chunk size. Chunks may be far apart when a segment rolled early.
    start: Position,
    bytes: MmapMut,
}

pub(crate) struct Tail {
    chunks: VecDeque<Chunk>,
    chunk_bytes: usize,
    chunk_count_max: usize,
    /// Every byte that was put at or after this is still here.
    start: Position,
    /// Bytes from here on are needed by the writer, and stay even beyond the bound.
    pinned: Position,
    /// Memory for the next chunk, with its pages already there.
    spare: Option<MmapMut>,
}

impl Tail {
    pub fn new(start: Position, bytes_max: usize) -> Self {
        let chunk_bytes = (bytes_max / 16).next_power_of_two().clamp(BLOCK_BYTES as usize, CHUNK_BYTES_MAX);
        let chunk_count_max = (bytes_max / chunk_bytes).max(2);
        Self { chunks: VecDeque::new(), chunk_bytes, chunk_count_max, start, pinned: start, spare: None }
    }

    /// What exceeds the new bound leaves when the tail next grows.
    pub fn limit(&mut self, bytes_max: usize) {
        self.chunk_count_max = (bytes_max / self.chunk_bytes).max(2);
    }

    pub fn gauges(&self) -> CacheGauges {
        let [bytes, bytes_max] =
            [self.chunks.len(), self.chunk_count_max].map(|it| (it * self.chunk_bytes) as u64);
        CacheGauges { bytes, bytes_max }
    }

    pub fn holds(&self, position: Position) -> bool {
        position >= self.start
    }

    /// Whether the range can be visited. One that it holds may still lie in the gap after an early roll.
    pub fn covers(&self, range: std::ops::Range<Position>) -> bool {
        let first = range.start & !(self.chunk_bytes as u64 - 1);
        let is_there = |start| self.chunks.binary_search_by_key(&start, |chunk| chunk.start).is_ok();
        self.holds(range.start) && (first..range.end).step_by(self.chunk_bytes).all(is_there)
    }

    pub fn unpin_before(&mut self, position: Position) {
        self.pinned = position;
    }

    /// The size of a spare, if the tail will soon grow and has none.
    pub fn spare_wanted(&self, end: Position) -> Option<usize> {
        // A log that is hardly used never gets one.
        let filling = self.chunks.len() > 1 || end as usize & (self.chunk_bytes - 1) >= self.chunk_bytes / 4;
        (self.spare.is_none() && filling && self.chunks.len() < self.chunk_count_max)
            .then_some(self.chunk_bytes)
    }

    pub fn give_spare(&mut self, spare: MmapMut) {
        self.spare = Some(spare);
    }

    /// Puts bytes past all earlier ones, or over bytes that are still pinned.
    #[inline]
    pub fn put(&mut self, mut position: Position, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let within = position as usize & (self.chunk_bytes - 1);
            let start = position - within as u64;
            if self.chunks.back().is_none_or(|last| last.start < start) {
                self.grow(start);
            }
            let piece =
                bytes.split_off(..bytes.len().min(self.chunk_bytes - within)).expect("within the slice");
            let index = self.index_of(start);
            self.chunks[index].bytes[within..][..piece.len()].copy_from_slice(piece);
            position += piece.len() as u64;
        }
    }

    /// Shows the `length` bytes at `position` to `visit`, in order, in one or more pieces.
    #[inline]
    pub fn visit(&self, mut position: Position, mut length: usize, mut visit: impl FnMut(&[u8])) {
        assert!(self.holds(position));
        while length > 0 {
            let within = position as usize & (self.chunk_bytes - 1);
            let count = length.min(self.chunk_bytes - within);
            visit(&self.chunks[self.index_of(position - within as u64)].bytes[within..][..count]);
            position += count as u64;
            length -= count;
        }
    }

    /// Starts to bring a short range into the CPU's cache. These loads do not wait for each other, as those of
    /// many short copies would.
    #[inline]
    pub fn warm(&self, position: Position, length: usize) {
        self.visit(position, length.min(BLOCK_BYTES as usize), |piece| {
            std::hint::black_box(piece.iter().step_by(CACHE_LINE_BYTES).fold(0, |all, byte| all | byte));
        });
    }

    #[inline]
    fn index_of(&self, start: Position) -> usize {
        let last = self.chunks.len() - 1;
        let behind = ((self.chunks[last].start - start) >> self.chunk_bytes.trailing_zeros()) as usize;
        match last.checked_sub(behind) {
            Some(index) if self.chunks[index].start == start => index,
            _ => self.chunks.binary_search_by_key(&start, |chunk| chunk.start).expect("a chunk that was put"),
        }
    }

    #[cold]
    fn grow(&mut self, start: Position) {
        let mut recycled = None;
        while self.chunks.len() >= self.chunk_count_max
            && let Some(oldest) =
                self.chunks.pop_front_if(|oldest| oldest.start + self.chunk_bytes as u64 <= self.pinned)
        {
            self.start = oldest.start + self.chunk_bytes as u64;
            recycled = Some(oldest.bytes);
        }
        let bytes = recycled.or_else(|| self.spare.take()).unwrap_or_else(|| map_chunk(self.chunk_bytes));
        self.chunks.push_back(Chunk { start, bytes });
    }
}

/// Ordinary pages, not huge ones: in a virtual machine a free huge page has usually gone back to the host,
/// and takes milliseconds to fault in.
fn map_chunk(bytes: usize) -> MmapMut {
    MmapMut::map_anon(bytes).expect("memory for the log's tail")
}

/// Takes a chunk's page faults ahead of its use. Call it off the core.
pub(crate) fn make_spare(bytes: usize) -> MmapMut {
    let chunk = map_chunk(bytes);
    for start in (0..bytes).step_by(FAULT_BYTES) {
        if start > 0 {
            std::thread::yield_now();
        }
        // Kernels before 5.14 refuse this, and fault the pages in as they are used.
        let _ = chunk.advise_range(Advice::PopulateWrite, start, FAULT_BYTES.min(bytes - start));
    }
    chunk
}

#[test]
fn old_bytes_leave_only_once_they_are_unpinned() {
    let read = |tail: &Tail, position, length| {
        let mut bytes = Vec::new();
        tail.visit(position, length, |piece| bytes.extend_from_slice(piece));
        bytes
    };
    let bytes: Vec<u8> = (0..20_000_u32).map(|index| (index % 251) as u8).collect();
    let mut tail = Tail::new(0, 8192);
    tail.put(100, &bytes);
    assert_eq!(read(&tail, 100, bytes.len()), bytes);

    tail.unpin_before(16_384);
    tail.put(1 << 30, b"after a gap");
    assert!(!tail.holds(16_383));
    assert!(tail.covers(16_384..20_000) && !tail.covers(20_000..21_000) && !tail.covers(1 << 29..1 << 30));
    assert_eq!(read(&tail, 16_384, 100), bytes[16_284..16_384]);
    assert_eq!(read(&tail, 1 << 30, 11), b"after a gap");
}
