//! Replays a log from its snapshot, as a start does, but past any damage and without writing.

use std::ops::Range;

use super::ledger::identify;
use super::source::Source;
use super::walk::{Ending, Hole, Step, Trail, walk};
use super::{Log, OfflineError, Result, clock_seconds};
use crate::disk::BLOCK_BYTES;
use crate::file::Kind;
use crate::log::format::Record;
use crate::queue::index::Run;
use crate::queue::sealed::SegmentInfo;
use crate::retention::removal::raised_floors;
use crate::{Machine, Position, QueueKey};

/// More than a log grows in the second by which its mark trails it.
const UNMARKED_BYTES_MAX: u64 = 16 << 30;

impl<M: Machine> Log<M> {
    pub(super) fn replay(
        &mut self,
        has_mark: bool,
        topic_name: &dyn Fn(u32) -> Option<String>,
    ) -> Result<()> {
        let mut trail = Trail { chain: Some(self.resume.chain), epoch: self.resume.epoch };
        let (first, mut is_exact) = (self.resume.segment, true);
        let mut expected = first;
        for start in self.positions(Kind::Segment).into_iter().filter(|&start| start >= first) {
            let mut source = self.source(start)?;
            let chain = source.header_at(BLOCK_BYTES)?.map(|header| header.chain.get());
            if start > expected && (chain.is_none() || chain != trail.chain) {
                self.pass_gap(expected..start, is_exact);
                trail.chain = None;
            }
            self.open_trail = trail;
            let ending = self.replay_segment(&mut source, &mut trail, topic_name)?;
            (expected, is_exact) = (source.end(), source.capacity.is_some());
            if source.is_packed {
                self.first_gap.get_or_insert(start);
                self.doubt.add(expected - start);
            }
            if let Ending::Open { .. } = ending {
                self.open = Some(start);
                break;
            }
        }
        self.epoch = trail.epoch;
        self.reach = self.reach.max(self.synced).max(expected);
        if self.open.is_none() {
            // With no mark either, only the clock gives a number that no earlier repair has taken.
            let by_clock = self.id.first_position() + if has_mark { 0 } else { clock_seconds() << 23 };
            self.reach = by_clock.max(self.reach + UNMARKED_BYTES_MAX);
            self.pass_gap(expected..self.reach, true);
        }
        Ok(())
    }

    /// If the gap's start `is_exact`, a segment began there.
    fn pass_gap(&mut self, gap: Range<Position>, is_exact: bool) {
        let mut starts =
            Vec::from_iter(self.positions(Kind::Index).into_iter().filter(|at| gap.contains(at)));
        if is_exact && starts.first() != Some(&gap.start) {
            starts.insert(0, gap.start);
        }
        starts.into_iter().for_each(|start| self.end_segment(start, 0));
        self.first_gap.get_or_insert(gap.start);
        self.gap_ends.push_back(gap.end - 1);
        self.doubt.add(gap.end - gap.start);
    }

    fn replay_segment(
        &mut self,
        source: &mut Source,
        trail: &mut Trail,
        topic_name: &dyn Fn(u32) -> Option<String>,
    ) -> Result<Ending> {
        let (start, path, is_packed) = (source.start, source.path.clone(), source.is_packed);
        let index = if source.end() <= self.synced { self.index(start)? } else { None };
        let (mut hole_bytes, mut found_bytes) = (0, 0);
        let walked = walk(source, trail, self.synced, &mut |step| {
            let applied = match step {
                Step::Record { record: Record::Message { queue, message }, positions, .. } => {
                    found_bytes +=
                        if queue == QueueKey::POINTERS { 0 } else { positions.end - positions.start };
                    // The audit reports one that does not fit.
                    if self.derived.queues.borrow_mut().replay(queue, start, positions, message).is_ok() {
                        self.doubt.note_message(queue);
                    }
                    Ok(())
                }
                Step::Record { record: Record::State(record), .. } => self.machine_mut().apply(record),
                Step::Record { record: Record::Removal(record), .. } => {
                    raised_floors(record).for_each(|(queue, floor)| self.raise_next_offset(queue, floor));
                    self.derived.apply_removal(record)
                }
                Step::Record { record: Record::Unknown(kind), .. } => Err(format!("a record of kind {kind}")),
                Step::Hole(hole) if index.is_some() || is_packed => {
                    hole_bytes += hole.positions.end - hole.positions.start;
                    Ok(())
                }
                Step::Hole(hole) => {
                    self.explain(hole, topic_name);
                    Ok(())
                }
            };
            applied.map_err(|what| OfflineError::NotUnderstood { path: path.clone(), what })
        })?;
        if let Some([runs, entries, _]) = &index {
            let mut listed_bytes = 0;
            for run in Run::all(runs) {
                // Light queues share their records.
                let own = run.entries(entries).iter().filter(|_| !run.queue().is_light());
                listed_bytes += own.map(|entry| entry.end() - entry.start()).sum::<u64>();
                self.raise_next_offset(run.queue(), run.last_offset.get() + 1);
            }
            self.doubt.bytes += hole_bytes.saturating_sub(listed_bytes.saturating_sub(found_bytes));
        }
        self.end_segment(start, walked.used_bytes);
        Ok(walked.ending)
    }

    /// Takes note of the messages that can be told from a hole's remains, and doubts the rest.
    fn explain(
        &mut self,
        Hole { mut positions, mut remains, .. }: Hole,
        topic_name: &dyn Fn(u32) -> Option<String>,
    ) {
        loop {
            let found = identify(remains, &positions, &self.derived.queues.borrow(), topic_name);
            let Some((queue, offset, length)) = found else { break };
            self.raise_next_offset(queue, offset + 1);
            self.doubt.note_message(queue);
            positions.start += length as u64;
            remains = remains.get(length..).unwrap_or_default();
        }
        self.doubt.add(positions.end - positions.start);
    }

    /// The offsets of a held queue are positions, which never come again.
    pub(super) fn raise_next_offset(&self, key: QueueKey, offset: u64) {
        if key.is_held() {
            return;
        }
        let queues = &mut *self.derived.queues.borrow_mut();
        queues.topics.extend((!key.is_light()).then_some(key.topic));
        let queue = queues.wake(key);
        queue.next_offset = queue.next_offset.max(offset);
    }

    fn end_segment(&self, start: Position, used_bytes: u64) {
        let (queues, sealed) = (&mut *self.derived.queues.borrow_mut(), &self.derived.sealed);
        let contents = std::mem::take(&mut queues.contents);
        for key in contents.queues {
            queues.by_key.entry(key).and_modify(|queue| queue.recent = Vec::new());
            if key.is_light() {
                queues.rest(key);
            }
        }
        let logged_before = sealed.logged.replace(sealed.logged.get() + used_bytes);
        sealed.segments.borrow_mut().push_back(SegmentInfo {
            start,
            newest_ms: contents.newest_ms,
            logged_before,
        });
    }
}
