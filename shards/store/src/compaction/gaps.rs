//! What compaction has decided, as the log records it. A **gap** hides messages from the moment it is logged, on every
//! replica alike. Each replica forgets it once its own files no longer have them.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashSet;
use zerocopy::little_endian::{I64, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::ids::SEGMENT_BYTES_MAX;
use crate::queue::index::Entry;
use crate::{Position, QueueKey};

/// The actions of removal records that are compaction's own.
const THIN: u8 = 5;
const PROGRESS: u8 = 6;
const MALFORMED: &str = "a malformed record of compaction";

/// A reader is shown no more entries at a time, since each is looked up.
const SHOWN_ENTRIES_MAX: usize = 256;

/// Offsets of one queue, all in one segment.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(crate) struct Gap {
    queue: U64,
    start: U64,
    end: U64,
}

impl Gap {
    pub fn new(queue: QueueKey, offsets: Range<u64>) -> Self {
        Self { queue: queue.to_bits().into(), start: offsets.start.into(), end: offsets.end.into() }
    }

    fn order(&self) -> (u64, u64) {
        (self.queue.get(), self.start.get())
    }
}

/// Gaps follow.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct ThinHeader {
    action: u8,
    segment: U64,
    bytes: U64,
    due_ms: I64,
}

/// A stretch of the log whose tombstones may go at `due_ms`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(crate) struct Tombstones {
    pub start: U64,
    pub end: U64,
    pub due_ms: I64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    /// No message before this has an older one with its key left.
    pub swept_end: Position,
    /// Oldest first.
    pub tombstones: Vec<Tombstones>,
}

impl Progress {
    pub fn record(&self) -> Vec<u8> {
        [&[PROGRESS], &self.swept_end.to_le_bytes()[..], self.tombstones.as_bytes()].concat()
    }
}

/// A segment that has, or once had, gaps.
#[derive(Debug)]
pub(crate) struct Thinned {
    /// In order, and apart.
    gaps: Vec<Gap>,
    /// Of the records in them.
    pub bytes: u64,
    /// When the segment is to be rewritten.
    pub due_ms: i64,
}

impl Default for Thinned {
    fn default() -> Self {
        Self { gaps: Vec::new(), bytes: 0, due_ms: i64::MAX }
    }
}

#[derive(Default)]
pub(crate) struct Gaps {
    segments: BTreeMap<Position, Thinned>,
    /// Those that have had a gap since the start.
    topics: FxHashSet<u32>,
    pub count: usize,
    /// Grows with every change.
    pub version: u64,
    pub progress: Progress,
}

/// The payload of a removal record that adds gaps to a segment.
pub(crate) fn thin_record(segment: Position, bytes: u64, due_ms: i64, gaps: &[Gap]) -> Vec<u8> {
    let header =
        ThinHeader { action: THIN, segment: segment.into(), bytes: bytes.into(), due_ms: due_ms.into() };
    [header.as_bytes(), gaps.as_bytes()].concat()
}

impl Gaps {
    pub fn takes(removal: &[u8]) -> bool {
        matches!(removal.first(), Some(&(THIN | PROGRESS)))
    }

    pub fn apply(&mut self, record: &[u8]) -> Result<(), &'static str> {
        if let [PROGRESS, rest @ ..] = record {
            let (swept_end, rest) = U64::read_from_prefix(rest).map_err(|_| MALFORMED)?;
            let tombstones = <[Tombstones]>::ref_from_bytes(rest).map_err(|_| MALFORMED)?.to_vec();
            self.progress = Progress { swept_end: swept_end.get(), tombstones };
            return Ok(());
        }
        let (header, added) = ThinHeader::ref_from_prefix(record).map_err(|_| MALFORMED)?;
        let added = <[Gap]>::ref_from_bytes(added).map_err(|_| MALFORMED)?;
        let Thinned { gaps, bytes, due_ms } = self.segments.entry(header.segment.get()).or_default();
        (*bytes, *due_ms) = (
            bytes.saturating_add(header.bytes.get()).min(SEGMENT_BYTES_MAX),
            header.due_ms.get().min(*due_ms),
        );
        self.topics.extend(added.iter().map(|gap| QueueKey::from_bits(gap.queue.get()).topic));
        self.count -= gaps.len();
        gaps.extend_from_slice(added);
        gaps.sort_by_key(Gap::order);
        gaps.dedup_by(|next, last| {
            let touches = next.queue == last.queue && next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        self.count += gaps.len();
        self.version += 1;
        Ok(())
    }

    /// A snapshot's section: the records that rebuild this, each after its length.
    pub fn encode(&self) -> Vec<u8> {
        let thinned =
            self.segments.iter().map(|(&segment, it)| thin_record(segment, it.bytes, it.due_ms, &it.gaps));
        #[cfg(test)]
        let thinned = thinned.filter(|_| !crate::sim::Bug::ForgetGaps.is_planted());
        let mut section = Vec::new();
        for record in thinned.chain([self.progress.record()]) {
            section.extend_from_slice(&(record.len() as u32).to_le_bytes());
            section.extend_from_slice(&record);
        }
        section
    }

    /// A snapshot may be taken while a segment that `is_dropped` still needs its gaps.
    pub fn decode(mut section: &[u8], is_dropped: impl Fn(Position) -> bool) -> Result<Self, &'static str> {
        let mut all = Self::default();
        while let Some((length, after)) = section.split_first_chunk() {
            let record;
            (record, section) =
                after.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(MALFORMED)?;
            all.apply(record)?;
        }
        let dropped = Vec::from_iter(all.segments.keys().copied().filter(|&segment| is_dropped(segment)));
        dropped.into_iter().for_each(|segment| all.forget(segment));
        Ok(all)
    }

    /// `None` unless the segment has gaps now.
    pub fn of(&self, segment: Position) -> Option<&Thinned> {
        self.segments.get(&segment).filter(|thinned| !thinned.gaps.is_empty())
    }

    /// Whether an earlier copy of the segment may hold messages that nothing hides any more.
    pub fn has_thinned(&self, segment: Position) -> bool {
        self.segments.contains_key(&segment)
    }

    /// For a segment whose files no longer have what its gaps hide.
    pub fn close(&mut self, segment: Position) {
        if let Some(thinned) = self.segments.get_mut(&segment) {
            self.count -= std::mem::take(thinned).gaps.len();
            self.version += 1;
        }
    }

    pub fn forget(&mut self, segment: Position) {
        self.close(segment);
        self.segments.remove(&segment);
    }

    /// Entries of the queue that were chosen under another version may name messages that have left the disk.
    #[inline]
    pub fn version_for(&self, queue: QueueKey) -> u64 {
        if self.version > 0 && self.topics.contains(&queue.topic) { self.version } else { 0 }
    }

    #[inline]
    fn may_hide(&self, queue: QueueKey) -> bool {
        self.count > 0 && self.topics.contains(&queue.topic)
    }

    /// Where the gap ends that hides this message, if one does.
    fn end_of(&self, queue: QueueKey, offset: u64, position: Position) -> Option<u64> {
        let (_, Thinned { gaps, .. }) = self.segments.range(..=position).next_back()?;
        let gap = gaps[..gaps.partition_point(|gap| gap.order() <= (queue.to_bits(), offset))].last()?;
        (gap.queue == queue.to_bits() && offset < gap.end.get()).then_some(gap.end.get())
    }

    pub fn hides(&self, queue: QueueKey, offset: u64, position: Position) -> bool {
        self.may_hide(queue) && self.end_of(queue, offset, position).is_some()
    }

    /// The first of the entries that are not hidden, as far as they lie together. If there are entries and all are
    /// hidden, it gives the offset at which to look next.
    #[inline]
    pub fn shown<'a>(&self, queue: QueueKey, mut entries: &'a [Entry]) -> Result<&'a [Entry], u64> {
        if !self.may_hide(queue) {
            return Ok(entries);
        }
        let end_of = |entry: &Entry| self.end_of(queue, entry.offset.get(), entry.start());
        while let Some(end) = entries.first().and_then(end_of) {
            entries = &entries[entries.partition_point(|entry| entry.offset < end)..];
            if entries.is_empty() {
                return Err(end);
            }
        }
        Ok(&entries
            [..entries.iter().take(SHOWN_ENTRIES_MAX).take_while(|entry| end_of(entry).is_none()).count()])
    }
}
