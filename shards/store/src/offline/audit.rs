//! Reads every segment of a surveyed log, and holds it against its index and the log's state.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use rmq_wire::message::Message;

use super::ledger::Ledger;
use super::repair::Fix;
use super::walk::{Ending, Step, Trail, walk};
use super::{Finding, Log, Observer, OfflineError, Result, tell};
use crate::file::Kind;
use crate::log::format::Record;
use crate::queue::index::{Entry, Run};
use crate::queue::{Queues, keys};
use crate::{Machine, Position, QueueKey};

/// What was found in one segment.
#[derive(Default)]
struct Found {
    queues: Queues,
    holes: Vec<Position>,
}

impl Found {
    fn entries(&self, queue: QueueKey) -> &[Entry] {
        self.queues.by_key.get(&queue).map_or(&[], |queue| &queue.recent)
    }
}

impl<M: Machine> Log<M> {
    /// Reports all that is wrong, shows every whole message, and says whether the log needs a repair.
    /// `placed` are the queues that may have had a message here. Call it once.
    pub fn audit(&mut self, placed: &[QueueKey], observer: &mut dyn Observer) -> Result<bool> {
        for finding in std::mem::take(&mut self.findings) {
            self.is_damaged |= matches!(finding, Finding::Damage { .. });
            tell(observer, finding)?;
        }
        let (segments, present) = (self.segments(), self.positions(Kind::Segment));
        let is_unexplained = |gap: &Position| present.contains(gap) || !segments.contains(gap);
        if let Some(gap) = self.first_gap.filter(is_unexplained) {
            let what =
                "the log from here on is missing or rewritten in part, and no snapshot stands in for it";
            self.damage(Kind::Segment, gap, None, what, observer)?;
        }

        let (mut ledger, mut trail, mut expected) = (Ledger::default(), Trail::default(), 0);
        let mut resume = Some(self.resume);
        for &start in &segments {
            if start != expected {
                trail = Trail::default();
            }
            if let Some(resume) = resume.take_if(|resume| resume.segment <= start) {
                let offsets = std::mem::take(&mut self.resume_offsets);
                self.settle(&mut ledger, offsets, resume.segment.saturating_sub(1), observer)?;
                trail =
                    Trail { chain: (resume.segment == start).then_some(resume.chain), epoch: resume.epoch };
            }
            while let Some(gap) = self.gap_ends.pop_front_if(|gap| *gap < start) {
                ledger.add_hole(gap);
            }
            let mut found = Found::default();
            if present.binary_search(&start).is_ok() {
                expected = self.read_segment(start, &mut trail, &ledger, &mut found, observer)?;
            } else {
                self.damage(Kind::Segment, start, None, "the file is missing", observer)?;
                found.holes.push(start);
            }
            self.account(start, found, &mut ledger, observer)?;
        }
        self.gap_ends.drain(..).for_each(|gap| ledger.add_hole(gap));
        let ends = self.queues().into_iter().map(|(queue, offsets)| (queue, offsets.end)).collect();
        self.settle(&mut ledger, ends, Position::MAX, observer)?;

        self.check_other_segments(&present, &segments, observer)?;
        if self.is_damaged {
            self.skip_doubtful_offsets(placed, observer)?;
        }
        Ok(self.is_damaged)
    }

    /// The names that the messages of `topics` carry, as far as any is left.
    pub fn topic_names(&self, topics: &[u32]) -> Result<BTreeMap<u32, String>> {
        let mut names = BTreeMap::new();
        for start in self.positions(Kind::Segment).into_iter().rev() {
            if topics.iter().all(|topic| names.contains_key(topic)) {
                break;
            }
            walk(&mut self.source(start)?, &mut Trail::default(), Position::MAX, &mut |step| {
                if let Step::Record { record: Record::Message { queue, mut message }, .. } = step
                    && topics.binary_search(&queue.topic).is_ok()
                    && let Some(message) = Message::decode(&mut message)
                {
                    names.entry(queue.topic).or_insert_with(|| message.topic.to_owned());
                }
                Ok(())
            })?;
        }
        Ok(names)
    }

    fn segments(&self) -> Vec<Position> {
        self.derived.sealed.segments.borrow().iter().map(|info| info.start).collect()
    }

    fn offsets(&self, queue: QueueKey) -> Range<u64> {
        let queues = self.derived.queues.borrow();
        let floor = queues.floor(queue);
        floor..queues.get(queue).map_or(floor, |queue| queue.next_offset)
    }

    /// Gives where the next segment starts.
    fn read_segment(
        &mut self,
        start: Position,
        trail: &mut Trail,
        ledger: &Ledger,
        found: &mut Found,
        observer: &mut dyn Observer,
    ) -> Result<Position> {
        let mut source = self.source(start)?;
        let mut synced = Position::MAX;
        if Some(start) == self.open {
            (*trail, synced) = (self.open_trail, self.synced);
        }
        let walked = walk(&mut source, trail, synced, &mut |step| match step {
            Step::Record { record: Record::Message { queue, message: bytes }, positions, byte, .. } => {
                let (offsets, position) = (self.offsets(queue), positions.start);
                let message = Message::decode(&mut &*bytes).filter(|message| {
                    (ledger.next_offset(queue)..offsets.end).contains(&message.queue_offset)
                        && found.queues.replay(queue, start, positions, bytes).is_ok()
                });
                if message.is_some() && queue == QueueKey::POINTERS {
                    return Ok(());
                } else if let Some(message) = message {
                    let removed = message.queue_offset < offsets.start
                        || queue.is_held()
                        || self.derived.gaps.borrow().hides(queue, message.queue_offset, position);
                    return observer.message(queue, &message, removed).map_err(OfflineError::Output);
                }
                self.rejected.insert(position);
                found.holes.push(position);
                self.damage(
                    Kind::Segment,
                    start,
                    Some(byte),
                    "a message that has no place in its queue",
                    observer,
                )
            }
            Step::Record { .. } => Ok(()),
            Step::Hole(hole) => {
                found.holes.push(hole.positions.start);
                self.damage(Kind::Segment, start, Some(hole.byte), &hole.describe(), observer)
            }
        })?;
        if let Ending::Open { torn: Some(torn) } = walked.ending {
            let (byte, count) = (torn.start, torn.end - torn.start);
            let what = format!(
                "a crash tore {count} bytes at byte {byte}, past all that is known to be synced; the broker trims them"
            );
            tell(observer, Finding::Harmless { path: source.path.clone(), what })?;
            // It counts only if there is damage too, which may be what tore them.
            self.doubt.add(count);
        }
        Ok(source.end())
    }

    /// Names the messages that the segment has lost, and decides what a repair does with it.
    fn account(
        &mut self,
        start: Position,
        found: Found,
        ledger: &mut Ledger,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let (is_open, has_holes) = (Some(start) == self.open, !found.holes.is_empty());
        let mut index = if is_open { None } else { self.index(start)? };
        if index.is_none() && !is_open && !has_holes {
            let what = "missing or damaged; the broker rebuilds it".into();
            tell(observer, Finding::Harmless { path: self.path(Kind::Index, start), what })?;
        }
        if index.take_if(|index| !covers(index, &found)).is_some() {
            self.damage(Kind::Index, start, None, "it does not match its segment", observer)?;
        }

        let mut lists_too_much = false;
        if let Some([runs, entries, _]) = &index {
            for run in Run::all(runs) {
                let (queue, mut rest) = (run.queue(), found.entries(run.queue()));
                let floor = self.offsets(queue).start;
                for entry in run.entries(entries) {
                    let is_lost = rest.first() != Some(entry);
                    rest = &rest[usize::from(!is_lost)..];
                    // A crash in a rewrite leaves an index that still lists what is below the floors, or hidden.
                    let is_lost = is_lost
                        && !self.derived.gaps.borrow().hides(queue, entry.offset.get(), entry.start());
                    lists_too_much |= is_lost && entry.offset >= floor;
                    ledger.add(queue, entry, is_lost, floor, observer)?;
                }
            }
        } else {
            found.holes.iter().for_each(|&hole| ledger.add_hole(hole));
            let mut queues = found.queues.contents.queues.clone();
            queues.sort_unstable();
            for queue in queues {
                let floor = self.offsets(queue).start;
                found
                    .entries(queue)
                    .iter()
                    .try_for_each(|entry| ledger.add(queue, entry, false, floor, observer))?;
            }
        }
        ledger.end_segment(observer)?;
        if lists_too_much && !has_holes {
            self.damage(
                Kind::Index,
                start,
                None,
                "it lists messages that its segment does not hold",
                observer,
            )?;
        }

        let fix = match found.queues.contents.entry_count {
            0 if has_holes || is_open => Fix::Remove,
            _ if has_holes || is_open => Fix::Pack,
            _ if lists_too_much || index.is_none() => Fix::Index,
            _ => return Ok(()),
        };
        self.fixes.insert(start, fix);
        Ok(())
    }

    /// Takes in each queue's next offset at `position`, which shows the losses at its end.
    fn settle(
        &self,
        ledger: &mut Ledger,
        next_offsets: Vec<(QueueKey, u64)>,
        position: Position,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        for (queue, offset) in next_offsets {
            ledger.advance(queue, offset, position, self.offsets(queue).start, observer)?;
        }
        ledger.end_segment(observer)
    }

    /// Those past the log's end, and those that retention was about to remove.
    fn check_other_segments(
        &mut self,
        present: &[Position],
        segments: &[Position],
        observer: &mut dyn Observer,
    ) -> Result<()> {
        for &start in present.iter().filter(|start| segments.binary_search(start).is_err()) {
            self.fixes.insert(start, Fix::Remove);
            if self.open.is_none_or(|open| start < open) {
                let what = "no longer part of the log; the broker removes it".into();
                tell(observer, Finding::Harmless { path: self.path(Kind::Segment, start), what })?;
                continue;
            }
            let mut source = self.source(start)?;
            if source.capacity.is_none() {
                self.damage(Kind::Segment, start, Some(0), "a bad file header", observer)?;
            }
            if let Some(end) = source.data_end(crate::disk::BLOCK_BYTES)? {
                let what = "written after a tear; the broker removes it".into();
                tell(observer, Finding::Harmless { path: source.path, what })?;
                self.doubt.add(end);
            }
        }
        Ok(())
    }

    fn skip_doubtful_offsets(&mut self, placed: &[QueueKey], observer: &mut dyn Observer) -> Result<()> {
        let mut queues =
            Vec::from_iter(self.queues().into_iter().map(|(key, _)| key).chain(placed.iter().copied()));
        queues.sort_unstable();
        queues.dedup();
        for queue in queues.into_iter().filter(|&queue| !queue.is_held() && self.doubt.of(queue) > 0) {
            let next = self.offsets(queue).end;
            let offsets = next..next + self.doubt.of(queue);
            self.raise_next_offset(queue, offsets.end);
            tell(observer, Finding::Doubtful { queue, offsets })?;
        }
        if let count @ 1.. = self.doubt.total() {
            self.derived.queues.borrow_mut().skip_light_offsets(count);
        }
        if self.doubt.bytes > 0 {
            tell(observer, Finding::StateInDoubt { path: self.folder_path() })?;
        }
        Ok(())
    }

    fn damage(
        &mut self,
        kind: Kind,
        position: Position,
        byte: Option<u64>,
        what: &str,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        self.is_damaged = true;
        tell(observer, Finding::Damage { path: self.path(kind, position), byte, what: what.into() })
    }
}

/// Whether the index leads to every message that was found. It may list more.
fn covers([runs, entries, tree]: &[Bytes; 3], found: &Found) -> bool {
    let contents = &found.queues.contents;
    let lists_queue = |&queue: &QueueKey| {
        let mut listed = Run::find(runs, queue).map_or(&[][..], |run| run.entries(entries)).iter();
        found.entries(queue).iter().all(|entry| listed.any(|other| other == entry))
    };
    let lists_more = entries.len() > contents.entry_count * size_of::<Entry>();
    contents.queues.iter().all(lists_queue) && (lists_more || *tree == keys::build_tree(&contents.keys))
}
