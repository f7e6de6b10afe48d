//! Replays a log from its best snapshot, as a start does, but past any damage and without writing.

use std::cell::{Ref, RefMut};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use futures_lite::future::block_on;
use rustc_hash::FxHashSet;

use super::ledger::{Doubt, identify};
use super::repair::Fix;
use super::source::Source;
use super::walk::{Ending, Hole, Step, Trail, look_ahead, walk};
use super::{Finding, OfflineError, Result, Site, clock_seconds, if_whole};
use crate::checkpoint::{Derived, Resume};
use crate::disk::plain::PlainDisk;
use crate::disk::{Access, BLOCK_BYTES, DiskFile};
use crate::error::IoContext;
use crate::file::{Folder, Kind};
use crate::log::format::Record;
use crate::queue::index::{Run, Section};
use crate::queue::sealed::SegmentInfo;
use crate::retention::removal::raised_floors;
use crate::{Disk, Epoch, LogId, Machine, Position, QueueKey, StoreId};

/// More than a log grows in the second by which its mark trails it.
const UNMARKED_BYTES_MAX: u64 = 16 << 30;

/// One log of a stopped store, and the state that what is left of it adds up to.
pub struct Log<M> {
    pub(super) id: LogId,
    pub(super) derived: Derived<PlainDisk, M>,
    pub(super) names: Vec<String>,
    /// About the mark and the snapshots, until the audit reports them.
    pub(super) findings: Vec<Finding>,
    /// Where the replay began, and each queue's next offset there.
    pub(super) resume: Resume,
    pub(super) resume_offsets: Vec<(QueueKey, u64)>,
    pub(super) synced: Position,
    pub(super) epoch: Epoch,
    /// The segment in which the log ends, unless that is lost. Here it counts among the sealed ones.
    pub(super) open: Option<Position>,
    /// What its first batch must continue.
    pub(super) open_trail: Trail,
    /// No position that has been used is past this.
    pub(super) reach: Position,
    pub(super) doubt: Doubt,
    /// The first position that the replay needed, and found missing or packed.
    pub(super) first_gap: Option<Position>,

    /// The audit's verdicts.
    pub(super) is_damaged: bool,
    pub(super) fixes: BTreeMap<Position, Fix>,
    /// Of whole messages that cannot belong to the log.
    pub(super) rejected: FxHashSet<Position>,
}

impl<M: Machine> Log<M> {
    /// `machine` must be new. `topic_name` helps to tell which message a damaged record was.
    pub fn survey(
        site: &Site,
        id: LogId,
        machine: M,
        topic_name: &dyn Fn(u32) -> Option<String>,
    ) -> Result<Self> {
        let mut log = Self::new(site.folder(id).into(), site.id, id, machine)?;
        let mark = log.read_mark()?;
        log.load_snapshot()?;
        log.find_synced(mark)?;
        log.replay(mark.is_some(), topic_name)?;
        Ok(log)
    }

    pub fn machine(&self) -> Ref<'_, M> {
        self.derived.machine.borrow()
    }

    /// A repair saves what is changed here.
    pub fn machine_mut(&mut self) -> RefMut<'_, M> {
        self.derived.machine.borrow_mut()
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn set_epoch(&mut self, epoch: Epoch) {
        self.epoch = epoch;
    }

    /// How many bytes are gone that may have held state records.
    pub fn unexplained_bytes(&self) -> u64 {
        self.doubt.bytes
    }

    /// The queues that have had a message, in order, each with its floor and its next offset.
    pub fn queues(&self) -> Vec<(QueueKey, Range<u64>)> {
        let queues = &self.derived.queues.borrow().by_key;
        let mut all =
            Vec::from_iter(queues.iter().map(|(&key, queue)| (key, queue.min_offset..queue.next_offset)));
        all.sort_unstable_by_key(|&(key, _)| key);
        all
    }

    fn new(path: PathBuf, store: StoreId, id: LogId, machine: M) -> Result<Self> {
        let folder = Rc::new(Folder::new(PlainDisk::new(path), store));
        let first = id.first_position();
        Ok(Self {
            id,
            names: if_whole(block_on(folder.list()))?.unwrap_or_default(),
            derived: Derived::new(folder, machine, 0),
            findings: Vec::new(),
            resume: Resume { segment: first, chain: 0, epoch: Epoch::default() },
            resume_offsets: Vec::new(),
            synced: first,
            epoch: Epoch::default(),
            open: None,
            open_trail: Trail::default(),
            reach: first,
            doubt: Doubt::default(),
            first_gap: None,
            is_damaged: false,
            fixes: BTreeMap::new(),
            rejected: FxHashSet::default(),
        })
    }

    pub(super) fn folder_path(&self) -> PathBuf {
        self.derived.folder.disk.path("").components().collect()
    }

    pub(super) fn path(&self, kind: Kind, position: Position) -> PathBuf {
        self.derived.folder.disk.path(&kind.name(position))
    }

    /// Of this log's files of that kind, in order.
    pub(super) fn positions(&self, kind: Kind) -> Vec<Position> {
        Vec::from_iter(kind.positions(&self.names).into_iter().filter(|&at| LogId::of(at) == Some(self.id)))
    }

    pub(super) fn source(&self, segment: Position) -> Result<Source> {
        Source::open(&self.derived.folder, &Kind::Segment.name(segment), segment)
    }

    /// `None` unless it is there and whole.
    pub(super) fn index(&self, segment: Position) -> Result<Option<[Bytes; Section::ALL.len()]>> {
        let sections = if_whole(block_on(self.derived.folder.map_sections(Kind::Index, segment)))?;
        Ok(sections.and_then(|sections| sections.try_into().ok()))
    }

    fn read_mark(&mut self) -> Result<Option<Position>> {
        let (folder, first) = (&self.derived.folder, self.id.first_position());
        let name = Kind::Mark.name(first);
        let mut slots = Vec::new();
        if let Some(file) = if_whole(block_on(folder.open(&name, Access::Read)))? {
            let bytes =
                block_on(file.read(0, 2 * BLOCK_BYTES as usize)).context("read", &folder.disk, &name)?;
            for block in bytes.chunks(BLOCK_BYTES as usize) {
                slots.extend(if_whole(folder.read_header(block, Kind::Mark, first))?);
            }
        }
        // The second slot is empty until the first mark is written.
        if slots.len() < 2 && slots != [first] {
            let what = "missing or damaged; the broker writes it again. Without it, damage to the log's last \
                        batches cannot be told from a crash";
            self.findings.push(Finding::Harmless { path: folder.disk.path(&name), what: what.into() });
        }
        Ok(slots.into_iter().max())
    }

    /// Checks them all, and loads the newest that is whole.
    fn load_snapshot(&mut self) -> Result<()> {
        let of_kind = |kind| self.positions(kind).into_iter().map(move |position| (position, kind));
        let mut saved = Vec::from_iter(of_kind(Kind::Base).chain(of_kind(Kind::Snapshot)));
        saved.sort_by_key(|&(position, _)| position);
        let (base, mut is_loaded) = (self.positions(Kind::Base).last().copied(), false);
        for (position, kind) in saved.into_iter().rev() {
            // It was published only once the log was synced that far.
            self.synced = self.synced.max(position);
            let path = self.path(kind, position);
            match if_whole(block_on(self.derived.folder.map_sections(kind, position)))? {
                Some(_) if is_loaded => {}
                Some(sections) => {
                    let loaded = self.derived.load(position, &sections);
                    self.resume = loaded.map_err(|what| OfflineError::NotUnderstood { path, what })?;
                    is_loaded = true;
                }
                None if !is_loaded && kind == Kind::Base && Some(position) == base => {
                    let what = "the base is damaged, and no snapshot can take its place".into();
                    self.findings.push(Finding::Damage { path, byte: None, what });
                }
                None => self
                    .findings
                    .push(Finding::Harmless { path, what: "damaged; the broker does without it".into() }),
            }
        }
        self.resume_offsets = self.queues().into_iter().map(|(key, offsets)| (key, offsets.end)).collect();
        Ok(())
    }

    fn find_synced(&mut self, mark: Option<Position>) -> Result<()> {
        self.synced = self.synced.max(mark.unwrap_or(0));
        let first = self.resume.segment;
        for segment in self.positions(Kind::Segment).into_iter().rev().take_while(|&start| start >= first) {
            let mut source = self.source(segment)?;
            self.reach = self.reach.max(source.end());
            if source.is_packed {
                self.synced = self.synced.max(source.end());
            }
            if let Some(header) = look_ahead(&mut source)?.last_header {
                self.synced = self.synced.max(header.synced.get());
                break;
            }
        }
        Ok(())
    }

    fn replay(&mut self, has_mark: bool, topic_name: &dyn Fn(u32) -> Option<String>) -> Result<()> {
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
                    found_bytes += positions.end - positions.start;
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
                listed_bytes +=
                    run.entries(entries).iter().map(|entry| entry.end() - entry.start()).sum::<u64>();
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

    pub(super) fn raise_next_offset(&self, key: QueueKey, offset: u64) {
        let queues = &mut *self.derived.queues.borrow_mut();
        queues.topics.insert(key.topic);
        let queue = queues.by_key.entry(key).or_default();
        queue.next_offset = queue.next_offset.max(offset);
    }

    fn end_segment(&self, start: Position, used_bytes: u64) {
        let (queues, sealed) = (&mut *self.derived.queues.borrow_mut(), &self.derived.sealed);
        let contents = std::mem::take(&mut queues.contents);
        for key in contents.queues {
            queues.by_key.entry(key).and_modify(|queue| queue.recent = Vec::new());
        }
        let logged_before = sealed.logged.replace(sealed.logged.get() + used_bytes);
        sealed.segments.borrow_mut().push_back(SegmentInfo {
            start,
            newest_ms: contents.newest_ms,
            logged_before,
        });
    }
}
