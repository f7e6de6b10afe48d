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
use mark::Mark;
use space::Space;
use zeroing::Zeroing;

use crate::file::Folder;
use crate::wait::{Bell, Watermark};
use crate::{Disk, Flush, Position};

struct WritableSegment<F> {
    start: Position,
    file: Rc<F>,
}

pub(crate) struct CommitLog<D: Disk> {
    folder: Rc<Folder<D>>,
    flush: Flush,
    segment_bytes: u64,
    pub appender: RefCell<Appender>,
    /// Those with bytes that are not synced yet, then the spare that the next roll moves to.
    writable: RefCell<VecDeque<WritableSegment<D::File>>>,
    mark: Mark<D>,
    space: Space,
    zeroing: Zeroing,

    /// The kernel holds every byte before this.
    written: Watermark,
    pub synced: Watermark,
    pub committed: Watermark,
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
            segment_bytes,
            appender: RefCell::new(appender),
            writable: RefCell::new([WritableSegment { start, file: Rc::new(file) }].into()),
            mark,
            space,
            zeroing: Zeroing::default(),
            written: Watermark::new(end),
            synced: Watermark::new(end),
            committed: Watermark::new(end),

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

    /// Ends the open segment, and gives the part of it that was used.
    pub fn roll(&self) -> std::ops::Range<Position> {
        let used = self.appender.borrow_mut().roll(self.segment_bytes);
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
