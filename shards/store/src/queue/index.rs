//! A sealed segment's index: a table of runs sorted by queue, and the entries of those runs.

use std::ops::Range;

use bytes::Bytes;
use rmq_wire::message::Stamp;
use zerocopy::little_endian::{I32, I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Position, QueueKey};

/// The sections of an index file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Section {
    Runs = 0,
    Entries = 1,
    /// See [`keys`](super::keys).
    Keys = 2,
}

impl Section {
    pub const ALL: [Self; 3] = [Self::Runs, Self::Entries, Self::Keys];
}

/// A record's length, and in the top bit whether it is a [batch](crate::batch).
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(crate) struct Length(U32);

impl Length {
    const BATCH: u32 = 1 << 31;

    #[inline]
    pub fn get(self) -> u32 {
        self.0.get() & !Self::BATCH
    }
}

impl From<u32> for Length {
    fn from(bytes: u32) -> Self {
        Self(bytes.into())
    }
}

/// One record of a queue. It names its offset, so a queue may have gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(crate) struct Entry {
    pub offset: U64,
    pub position: U64,
    pub stored_at_ms: I64,
    /// Of the whole record.
    pub length: Length,
    /// Of a batch, the count of its messages.
    pub tag_hash: I32,
}

impl Entry {
    pub fn new(stamp: Stamp, length: usize, tag_hash: i32) -> Self {
        Self {
            offset: stamp.queue_offset.into(),
            position: stamp.position.into(),
            stored_at_ms: stamp.stored_at_ms.into(),
            length: (length as u32).into(),
            tag_hash: tag_hash.into(),
        }
    }

    /// The entry of a batch of `count` messages; or, with 0, this one.
    #[inline]
    pub fn of_batch(self, count: u32) -> Self {
        match count {
            0 => self,
            _ => Self {
                length: (self.length.get() | Length::BATCH).into(),
                tag_hash: (count as i32).into(),
                ..self
            },
        }
    }

    #[inline]
    pub fn is_batch(&self) -> bool {
        self.length.0.get() & Length::BATCH != 0
    }

    /// How many offsets it spans.
    #[inline]
    pub fn count(&self) -> u64 {
        if self.is_batch() { self.tag_hash.get() as u64 } else { 1 }
    }

    #[inline]
    pub fn last_offset(&self) -> u64 {
        self.offset.get() + self.count() - 1
    }

    pub fn start(&self) -> Position {
        self.position.get()
    }

    pub fn end(&self) -> Position {
        self.position.get() + u64::from(self.length.get())
    }
}

pub(crate) fn message_count(entries: &[Entry]) -> u64 {
    entries.iter().map(Entry::count).sum()
}

/// One queue's entries in one segment.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(crate) struct Run {
    queue: U64,
    first_entry: U32,
    entry_count: U32,
    pub first_offset: U64,
    pub last_offset: U64,
    pub last_stored_at_ms: I64,
}

impl Run {
    pub fn all(runs: &[u8]) -> &[Self] {
        <[Self]>::ref_from_bytes(runs).expect("a checked section of runs")
    }

    pub fn queue(&self) -> QueueKey {
        QueueKey::from_bits(self.queue.get())
    }

    pub fn find(runs: &[u8], queue: QueueKey) -> Option<Self> {
        let runs = Self::all(runs);
        runs.binary_search_by_key(&queue.to_bits(), |run| run.queue.get()).ok().map(|index| runs[index])
    }

    /// Of its entries, among those of the index.
    pub fn places(&self) -> Range<usize> {
        let first = self.first_entry.get() as usize;
        first..first + self.entry_count.get() as usize
    }

    pub fn entries<'a>(&self, entries: &'a [u8]) -> &'a [Entry] {
        let entries = <[Entry]>::ref_from_bytes(entries).expect("a checked section of entries");
        &entries[self.places()]
    }
}

pub(crate) struct IndexBuilder {
    runs: Vec<u8>,
    entries: Vec<u8>,
}

impl IndexBuilder {
    pub fn new(run_count: usize, entry_count: usize) -> Self {
        Self {
            runs: Vec::with_capacity(run_count * size_of::<Run>()),
            entries: Vec::with_capacity(entry_count * size_of::<Entry>()),
        }
    }

    /// Runs are added in the order of their queues.
    pub fn add_run(&mut self, queue: QueueKey, entries: &[Entry]) {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        let run = Run {
            queue: queue.to_bits().into(),
            first_entry: ((self.entries.len() / size_of::<Entry>()) as u32).into(),
            entry_count: (entries.len() as u32).into(),
            first_offset: first.offset,
            last_offset: last.last_offset().into(),
            last_stored_at_ms: last.stored_at_ms,
        };
        self.runs.extend_from_slice(run.as_bytes());
        self.entries.extend_from_slice(entries.as_bytes());
    }

    /// In the order of [`Section::ALL`].
    pub fn finish(self, keys: Bytes) -> [Bytes; Section::ALL.len()] {
        [self.runs.into(), self.entries.into(), keys]
    }
}
