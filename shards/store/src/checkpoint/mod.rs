//! What is derived from the log, and how it is saved when a segment ends: the segment's index,
//! and a snapshot, so that a restart replays only what came after.

mod base;
mod roll;
mod snapshot;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use base::Saved;
use event_listener::Event;
pub(crate) use roll::CHECKPOINT_RETRY;
use snapshot::Capture;
pub(crate) use snapshot::Resume;

use crate::compaction::gaps::Gaps;
use crate::disk::{Access, DiskFile};
use crate::error::IoContext;
use crate::file::{Folder, Kind};
use crate::log::format::{Record, SNAPSHOT};
use crate::log::scan::ScannedBatch;
use crate::queue::sealed::{Sealed, SegmentInfo};
use crate::queue::{Contents, Queues, WARMED_QUEUES};
use crate::replication::history::History;
use crate::wait::{Bell, Slices};
use crate::{Disk, Machine, Position, StoreError};

/// The older one stands in if the newer is damaged.
const SNAPSHOTS_KEPT: usize = 2;
/// A snapshot is skipped until the log has grown by this many times the last one's size.
const LOG_BYTES_PER_SNAPSHOT_BYTE: u64 = 16;
/// What waking a light queue counts for. A replay then wakes no more than a sixteenth of those that are idle.
const LOG_BYTES_PER_WOKEN_QUEUE: u64 = 16 * 40 * LOG_BYTES_PER_SNAPSHOT_BYTE;

/// A search within a span steps through at most this many segments that lack its queue.
const NEAR_SEGMENTS: usize = 3;

/// The work that one roll leaves, to be done once the segment is synced.
pub(crate) struct Checkpoint {
    /// The part of the segment that was used.
    pub segment: Range<Position>,
    /// A helper thread sorts them.
    pub contents: Arc<Contents>,
    snapshot: Option<(Position, Capture)>,
}

/// The state that the records appended so far add up to.
pub(crate) struct Derived<D, M> {
    pub folder: Rc<Folder<D>>,
    pub queues: RefCell<Queues>,
    pub machine: RefCell<M>,
    pub sealed: Sealed<D>,
    pub history: RefCell<History>,
    pub gaps: RefCell<Gaps>,
    /// No file is removed or rewritten until the log is committed this far.
    pub removals_end: Cell<Position>,
    pub pending: RefCell<VecDeque<Rc<Checkpoint>>>,
    pub pending_bell: Bell,
    /// Notified after each attempt.
    pub checkpoint_saved: Event,
    /// The oldest pending checkpoint could not be saved for lack of space.
    pub is_starved: Cell<bool>,
    saved: async_lock::Mutex<Saved>,
    /// The bytes that the log must still grow by before the next snapshot.
    snapshot_debt: Cell<u64>,
    woken_since_snapshot: Cell<usize>,
}

impl<D: Disk, M: Machine> Derived<D, M> {
    pub fn new(folder: Rc<Folder<D>>, machine: M, index_cache_bytes: usize) -> Self {
        Self {
            sealed: Sealed::new(folder.clone(), index_cache_bytes),
            folder,
            queues: RefCell::default(),
            history: RefCell::default(),
            gaps: RefCell::default(),
            removals_end: Cell::new(0),
            machine: RefCell::new(machine),
            pending: RefCell::default(),
            pending_bell: Bell::default(),
            checkpoint_saved: Event::new(),
            is_starved: Cell::new(false),
            saved: Saved::default().into(),
            snapshot_debt: Cell::new(0),
            woken_since_snapshot: Cell::new(0),
        }
    }

    /// The store time of the newest message, which need not be in the open segment; 0 if there is none.
    pub fn newest_ms(&self) -> i64 {
        let sealed = self.sealed.segments.borrow();
        let times = sealed.iter().map(|segment| segment.newest_ms);
        times.chain([self.queues.borrow().contents.newest_ms]).rfind(|&time| time != 0).unwrap_or(0)
    }

    /// Applies a batch that was read back, or came from a master.
    pub fn replay(&self, segment: Position, batch: &ScannedBatch) -> Result<(), StoreError> {
        self.history.borrow_mut().note(batch.header.epoch(), batch.header.position.get());
        for (range, record) in &batch.records {
            let applied = match *record {
                Record::Message { queue, message } => self
                    .queues
                    .borrow_mut()
                    .replay(queue, segment, range.clone(), message)
                    .map_err(String::from),
                Record::State(record) => self.machine.borrow_mut().apply(record),
                Record::Removal(record) => {
                    self.removals_end.set(range.end);
                    self.apply_removal(record)
                }
                Record::Unknown(kind) => Err(format!("a record of kind {kind}, from a later release")),
            };
            applied.map_err(|what| self.folder.damaged_log(segment, range.start, what))?;
        }
        if batch.header.flags.get() & SNAPSHOT != 0 {
            self.hasten_snapshot();
        }
        Ok(())
    }

    /// Whether the roll of a segment of this capacity will take a snapshot.
    pub fn is_snapshot_due(&self, segment_bytes: u64) -> bool {
        let woken_count = self.woken_since_snapshot.get() + self.queues.borrow().contents.woken_count;
        // A second copy of the idle queues would only wait in memory behind the first.
        let is_saving = self.pending.borrow().iter().any(|pending| pending.snapshot.is_some());
        let woken_bytes = if is_saving { 0 } else { woken_count as u64 * LOG_BYTES_PER_WOKEN_QUEUE };
        self.snapshot_debt.get() <= segment_bytes + woken_bytes
    }

    /// How many light queues are kept awake by segments that have rolled, and have no index yet.
    pub fn woken_backlog(&self) -> usize {
        let is_unsealed = |pending: &&Rc<Checkpoint>| pending.segment.end > self.sealed.indexed_end.get();
        self.pending.borrow().iter().filter(is_unsealed).map(|pending| pending.contents.woken_count).sum()
    }

    /// Makes the next roll take a snapshot.
    pub fn hasten_snapshot(&self) {
        self.snapshot_debt.set(0);
    }

    /// The same schedule goes on after a restart, and on a follower. That can follow its master's retention only as far as it has snapshots too.
    fn note_snapshot(&self, bytes: usize) {
        self.snapshot_debt.set(bytes as u64 * LOG_BYTES_PER_SNAPSHOT_BYTE);
    }

    /// Call between the last record of `segment` and the first of the next, which `next` describes.
    pub fn end_segment(&self, segment: Range<Position>, next: Resume) {
        let is_due = self.snapshot_debt.get() <= next.segment - segment.start;
        let near =
            self.sealed.segments.borrow().iter().rev().take(NEAR_SEGMENTS).next_back().map(|info| info.start);
        let contents = self.queues.borrow_mut().take_contents(near.unwrap_or(segment.start));
        let logged_before =
            self.sealed.logged.replace(self.sealed.logged.get() + (segment.end - segment.start));
        let info = SegmentInfo { start: segment.start, newest_ms: contents.newest_ms, logged_before };
        self.sealed.segments.borrow_mut().push_back(info);

        self.snapshot_debt.update(|debt| debt.saturating_sub(next.segment - segment.start));
        self.woken_since_snapshot.update(|count| if is_due { 0 } else { count + contents.woken_count });
        let snapshot = is_due.then(|| {
            let capture = self.capture(next);
            self.note_snapshot(capture.byte_count());
            (next.segment, capture)
        });
        self.pending.borrow_mut().push_back(Rc::new(Checkpoint {
            segment,
            contents: contents.into(),
            snapshot,
        }));
        self.pending_bell.ring();
    }

    /// Saves the oldest pending checkpoint, whose segment must be synced and committed. It may be repeated after a failure.
    pub async fn save_checkpoint(&self) -> Result<(), StoreError> {
        let checkpoint = self.pending.borrow().front().cloned().expect("a pending checkpoint");
        let Checkpoint { segment, contents, snapshot } = &*checkpoint;
        // Before the seal, which puts many light queues to rest.
        let snapshot = match snapshot {
            Some((position, capture)) => Some((*position, self.finish(capture).await)),
            None => None,
        };
        if self.sealed.indexed_end.get() < segment.end {
            self.release_unused(segment).await?;
            // Readers turn to the index before the entries leave memory.
            self.sealed.seal(segment, contents, &self.queues).await?;
            let mut slices = Slices::default();
            for keys in contents.queues.chunks(WARMED_QUEUES) {
                self.queues.borrow().warm(keys.iter().copied());
                keys.iter().for_each(|&key| self.queues.borrow_mut().drop_before(key, segment.end));
                slices.spend(Slices::QUEUE_STEPS * keys.len(), &self.folder.disk).await;
            }
            let awake = &mut self.queues.borrow_mut().by_key;
            if awake.len() < awake.capacity() / 8 {
                awake.shrink_to(2 * awake.len());
            }
        }
        if let Some((position, sections)) = snapshot {
            let snapshots = &mut self.saved.lock().await.snapshots;
            self.folder.write_sections(Kind::Snapshot, position, &sections).await?;
            snapshots.push(position);
            let outdated: Vec<_> =
                snapshots.drain(..snapshots.len().saturating_sub(SNAPSHOTS_KEPT)).collect();
            for position in outdated {
                self.folder.remove(&Kind::Snapshot.name(position)).await?;
            }
        }
        self.pending.borrow_mut().pop_front();
        if self.sealed.info(segment.start).is_none() {
            self.gaps.borrow_mut().forget(segment.start);
        }
        Ok(())
    }

    /// Gives back the space that was reserved past the segment's last batch.
    async fn release_unused(&self, segment: &Range<Position>) -> Result<(), StoreError> {
        let name = Kind::Segment.name(segment.start);
        let file = self.folder.open(&name, Access::Trim).await?;
        file.truncate(segment.end - segment.start).await.context("trim", &self.folder.disk, &name)
    }
}
