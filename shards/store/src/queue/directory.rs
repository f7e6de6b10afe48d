//! Finds the segments that hold a queue's messages, in bounded memory.

use std::ops::RangeInclusive;

use zerocopy::little_endian::{I64, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Target;
use super::index::Entry;
use crate::Position;

/// Up to this many segments are listed exactly. Beyond it the closest neighbours share a span,
/// which a search narrows by looking at their indexes.
const SPAN_COUNT_MAX: usize = 32;

/// Segments of which at least the first and the last hold, or once held, messages of the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(crate) struct Span {
    first_segment: U64,
    last_segment: U64,
    first_offset: U64,
    first_stored_at_ms: I64,
}

#[derive(Default)]
pub(crate) struct Directory(pub Vec<Span>);

impl Directory {
    /// One span for all of `segments`.
    pub fn of(segments: RangeInclusive<Position>) -> Self {
        let span = Span {
            first_segment: (*segments.start()).into(),
            last_segment: (*segments.end()).into(),
            first_offset: 0.into(),
            first_stored_at_ms: 0.into(),
        };
        Self(if segments.is_empty() { Vec::new() } else { vec![span] })
    }

    /// Whether its spans are in order, and all before `end`.
    pub fn lies_before(&self, end: Position) -> bool {
        let segments = self.0.iter().flat_map(|span| [span.first_segment.get(), span.last_segment.get()]);
        segments.chain([end.saturating_sub(1)]).is_sorted()
    }

    /// Its first segment and its last.
    pub fn extent(&self) -> Option<(Position, Position)> {
        Some((self.0.first()?.first_segment.get(), self.0.last()?.last_segment.get()))
    }

    /// Notes the queue's first entry in a segment. A span that ends at or after `near_from` is extended to it.
    pub fn push(&mut self, segment: Position, entry: &Entry, near_from: Option<Position>) {
        let spans = &mut self.0;
        if let Some(last) =
            spans.last_mut().filter(|last| near_from.is_some_and(|near| last.last_segment >= near))
        {
            last.last_segment = segment.into();
            return;
        }
        if spans.len() == SPAN_COUNT_MAX {
            let merged_width =
                |&left: &usize| spans[left + 1].last_segment.get() - spans[left].first_segment.get();
            let left = (0..spans.len() - 1).min_by_key(merged_width).expect("more than one span");
            spans[left].last_segment = spans.remove(left + 1).last_segment;
        }
        if spans.is_empty() {
            // Most queues of a broker that has very many are in few segments.
            spans.reserve_exact(1);
        }
        spans.push(Span {
            first_segment: segment.into(),
            last_segment: segment.into(),
            first_offset: entry.offset,
            first_stored_at_ms: entry.stored_at_ms,
        });
    }

    /// Forgets the spans that end before `offset`, but never the last.
    pub fn drop_before(&mut self, offset: u64) {
        self.0.drain(..self.0.partition_point(|span| span.first_offset <= offset).saturating_sub(1));
    }

    /// The spans, from the first that may hold a message that reaches `target`.
    pub fn candidates(&self, target: Target) -> impl Iterator<Item = RangeInclusive<Position>> {
        let starts_before = |span: &Span| match target {
            Target::Offset(wanted) => span.first_offset <= wanted,
            Target::StoredAt(wanted) => span.first_stored_at_ms < wanted,
        };
        let first = self.0.partition_point(starts_before).saturating_sub(1);
        self.0[first..].iter().map(|span| span.first_segment.get()..=span.last_segment.get())
    }
}

#[test]
fn a_full_directory_still_covers_every_segment() {
    use zerocopy::FromZeros;

    let mut directory = Directory::default();
    for segment in 0..1000 {
        directory.push(
            segment * segment,
            &Entry { offset: (segment * 10).into(), ..Entry::new_zeroed() },
            None,
        );
    }
    assert_eq!(directory.0.len(), SPAN_COUNT_MAX);
    for segment in 0..1000 {
        let span = directory.candidates(Target::Offset(segment * 10 + 5)).next().unwrap();
        assert!(span.contains(&(segment * segment)));
    }
}

#[test]
fn near_segments_share_a_span_and_distant_ones_do_not() {
    use zerocopy::FromZeros;

    let mut directory = Directory::default();
    for segment in [10, 11, 14, 30, 31] {
        directory.push(segment, &Entry { offset: segment.into(), ..Entry::new_zeroed() }, Some(segment - 4));
    }
    assert_eq!(Vec::from_iter(directory.candidates(Target::Offset(0))), [10..=14, 30..=31]);
}
