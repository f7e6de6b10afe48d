//! Opens a log of a stopped store: its mark, its best snapshot, and how far it is known to be synced.

use std::cell::{Ref, RefMut};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use futures_lite::future::block_on;
use rustc_hash::FxHashSet;

use super::ledger::Doubt;
use super::repair::Fix;
use super::source::{Source, is_zero};
use super::walk::{Trail, look_ahead};
use super::{Finding, OfflineError, Result, Site, if_whole};
use crate::checkpoint::{Derived, Resume};
use crate::disk::plain::PlainDisk;
use crate::disk::{Access, BLOCK_BYTES, DiskFile};
use crate::error::IoContext;
use crate::file::{Folder, Kind};
use crate::ids::SEGMENT_BYTES_MAX;
use crate::log::mark::Marked;
use crate::queue::check;
use crate::queue::index::Section;
use crate::{Disk, Epoch, LogId, Machine, Position, QueueKey, StoreId};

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
    /// The last position of each stretch that the replay found no file for. Any number of segments may have been there.
    pub(super) gap_ends: VecDeque<Position>,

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

    /// The queues of topics that have had a message, in order, each with its floor and its next offset.
    pub fn queues(&self) -> Vec<(QueueKey, Range<u64>)> {
        let queues = &self.derived.queues.borrow().by_key;
        let mut all =
            Vec::from_iter(queues.iter().map(|(&key, queue)| (key, queue.min_offset..queue.next_offset)));
        all.retain(|(key, _)| !key.is_light());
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
            gap_ends: VecDeque::new(),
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
        let is_sound = |sections: &[Bytes; Section::ALL.len()]| {
            let positions = &(segment..segment + SEGMENT_BYTES_MAX);
            Section::ALL
                .iter()
                .all(|&it| check::is_sound(it, &sections[it as usize], &sections[0], positions))
        };
        Ok(sections.and_then(|sections| sections.try_into().ok()).filter(is_sound))
    }

    fn read_mark(&mut self) -> Result<Option<Marked>> {
        let (folder, first) = (&self.derived.folder, self.id.first_position());
        let name = Kind::Mark.name(first);
        let (mut slots, mut is_new) = (Vec::new(), false);
        if let Some(file) = if_whole(block_on(folder.open(&name, Access::Read)))? {
            let bytes =
                block_on(file.read(0, 2 * BLOCK_BYTES as usize)).context("read", &folder.disk, &name)?;
            for block in bytes.chunks(BLOCK_BYTES as usize) {
                slots.extend(if_whole(Marked::read(folder, block, first))?);
            }
            // The second slot is empty until the first mark is written.
            is_new = matches!(slots[..], [only] if only.synced == first)
                && bytes.get(BLOCK_BYTES as usize..2 * BLOCK_BYTES as usize).is_some_and(is_zero);
        }
        if slots.len() < 2 && !is_new {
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

    fn find_synced(&mut self, mark: Option<Marked>) -> Result<()> {
        self.synced = self.synced.max(mark.map_or(0, |mark| mark.synced));
        let first = self.resume.segment;
        for segment in self.positions(Kind::Segment).into_iter().rev().take_while(|&start| start >= first) {
            let mut source = self.source(segment)?;
            self.reach = self.reach.max(source.end());
            if source.is_packed {
                self.synced = self.synced.max(source.end());
            }
            if let Some(header) = look_ahead(&mut source)?.last_header {
                if !mark.is_some_and(|mark| mark.is_copy) {
                    self.synced = self.synced.max(header.synced.get());
                }
                break;
            }
        }
        Ok(())
    }
}
