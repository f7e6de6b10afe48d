//! The CommitLog. A record is appended, then written, then synced and committed; replies and readers
//! wait for the commit point and for nothing else.

pub(crate) mod appender;
pub(crate) mod format;
pub(crate) mod mark;
mod pacing;
pub(crate) mod packed;
pub(crate) mod scan;
pub(crate) mod segment;
pub(crate) mod space;
mod tail;
pub(crate) mod window;
mod writer;
mod zeroing;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use appender::Appender;
use format::BatchHeader;
use mark::{Mark, Marked};
use space::Space;
use zeroing::Zeroing;

use crate::file::Folder;
use crate::gauges::Meter;
use crate::wait::{Bell, Watermark};
use crate::{Disk, Flush, Position};

struct WritableSegment<F> {
    start: Position,
    file: Rc<F>,
}

pub(crate) struct CommitLog<D: Disk> {
    folder: Rc<Folder<D>>,
    flush: Flush,
    /// Of the next segment.
    segment_bytes: Cell<u64>,
    pub appender: RefCell<Appender>,
    /// Those with bytes that are not synced yet, then the spare that the next roll moves to.
    writable: RefCell<VecDeque<WritableSegment<D::File>>>,
    mark: Mark<D>,
    space: Space,
    zeroing: Zeroing,
    pub meter: Meter,

    /// Followers may have every byte before this.
    pub closed: Watermark,
    /// The kernel holds every byte before this.
    pub written: Watermark,
    pub synced: Watermark,
    pub committed: Watermark,
    /// On a master, what all its in-sync followers hold. On a follower, its master's commit point.
    commit_limit: Cell<Position>,
    /// On a follower, how far its master has synced and committed.
    pub durable_limit: Cell<Position>,
    /// The batches come from a master.
    pub is_copy: Cell<bool>,
    /// Appended since the writer last took a batch.
    pub sends_waiting: Cell<usize>,
    /// Somebody waits for a sync, and should not wait out the flush interval.
    sync_wanted: Cell<bool>,

    writer_bell: Bell,
    syncer_bell: Bell,
    memory_bell: Bell,
}

impl<D: Disk> CommitLog<D> {
    /// `file` is the segment that `appender` continues.
    pub fn new(
        folder: Rc<Folder<D>>,
        flush: Flush,
        segment_bytes: u64,
        appender: Appender,
        file: D::File,
        mark: Mark<D>,
        space: Space,
    ) -> Self {
        let (start, end) = (appender.end().segment.start, appender.end().position);
        Self {
            folder,
            flush,
            segment_bytes: segment_bytes.into(),
            appender: RefCell::new(appender),
            writable: RefCell::new([WritableSegment { start, file: Rc::new(file) }].into()),
            mark,
            space,
            zeroing: Zeroing::default(),
            meter: Meter::default(),
            written: Watermark::new(end),
            synced: Watermark::new(end),
            committed: Watermark::new(end),
            closed: Watermark::new(end),
            commit_limit: Cell::new(Position::MAX),
            durable_limit: Cell::new(Position::MAX),
            is_copy: Cell::new(false),

            sends_waiting: Cell::new(0),
            sync_wanted: Cell::new(false),
            writer_bell: Bell::default(),

            syncer_bell: Bell::default(),
            memory_bell: Bell::default(),
        }
    }

    /// Call after appending. The writer runs once the core's other ready tasks have appended too.
    pub fn wake_writer(&self) {
        self.writer_bell.ring();
    }

    /// Before the log runs: all after `committed` is in doubt until the limit is raised.
    pub fn doubt_after(&mut self, committed: Position) {
        self.committed = Watermark::new(committed.min(self.written.get()));
        self.commit_limit.set(0);
        self.durable_limit.set(self.mark.get().committed);
    }

    /// The one place where records commit.
    pub fn limit_commit(&self, limit: Position) {
        self.commit_limit.set(limit);
        self.committed.advance(limit.clamp(self.committed.get(), self.written.get()));
    }

    pub fn durable(&self) -> Position {
        self.committed.get().min(self.synced.get()).min(self.durable_limit.get())
    }

    pub fn marked(&self) -> Marked {
        self.mark.get()
    }

    pub fn push_copy(&self, header: &BatchHeader, bytes: &[u8]) {
        self.appender.borrow_mut().push_copy(header, bytes, self.segment_bytes.get());
        if header.is_last() {
            self.space.bell.ring();
        }
        self.wake_writer();
    }

    /// Ends the open segment with a batch that has `flags`, and gives the part of it that was used.
    pub fn roll(&self, flags: u32) -> std::ops::Range<Position> {
        let used = self.appender.borrow_mut().roll(self.segment_bytes.get(), flags);
        self.space.bell.ring();
        self.wake_writer();
        used
    }

    /// Waits until all before `position` is durable, whatever the flush mode.
    pub async fn sync_to(&self, position: Position) {
        self.written.reached(position).await;
        if self.synced.get() < position {
            self.sync_wanted.set(true);
            self.syncer_bell.ring();
            self.synced.reached(position).await;
        }
    }
}
