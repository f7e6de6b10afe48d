//! A log's files, for a follower that batches cannot bring up to date. Together they are what a crash could have left.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::ShipError;
use crate::disk::{Access, DiskFile, block_end};
use crate::error::IoContext;
use crate::file::{Folder, Kind, SLICE_BYTES};
use crate::{Disk, Machine, Position, Store, StoreError};

/// One of a log's files. It never carries a name, so a peer cannot choose one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Base(Position),
    Snapshot(Position),
    Index(Position),
    Segment(Position),
    /// The start of the segment that is being written.
    OpenSegment {
        start: Position,
        capacity: u64,
    },
}

impl Part {
    pub(super) fn name(self) -> String {
        match self {
            Self::Base(position) => Kind::Base.name(position),
            Self::Snapshot(position) => Kind::Snapshot.name(position),
            Self::Index(position) => Kind::Index.name(position),
            Self::Segment(start) | Self::OpenSegment { start, .. } => Kind::Segment.name(start),
        }
    }
}

/// A file that is being read out.
pub struct Source<D: Disk> {
    pub part: Part,
    folder: Rc<Folder<D>>,
    file: D::File,
    offset: u64,
    length_max: u64,
}

impl<D: Disk> Source<D> {
    /// `None` if there is no such file.
    async fn open(folder: &Rc<Folder<D>>, part: Part) -> Result<Option<Self>, StoreError> {
        match folder.open(&part.name(), Access::Read).await {
            Ok(file) => {
                Ok(Some(Self { part, folder: folder.clone(), file, offset: 0, length_max: u64::MAX }))
            }
            Err(error) if error.is_lost_or_damaged() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Adds the next bytes to `out`. False once there are none.
    pub async fn read(&mut self, out: &mut Vec<u8>) -> Result<bool, StoreError> {
        let wanted = (self.length_max - self.offset).min(SLICE_BYTES as u64);
        if wanted == 0 {
            return Ok(false);
        }
        let read = self.file.read(self.offset, block_end(wanted) as usize).await;
        let read = read.context("read", &self.folder.disk, &self.part.name())?;
        let count = read.len().min(wanted as usize);
        out.extend_from_slice(&read[..count]);
        self.offset += count as u64;
        if count < wanted as usize {
            self.length_max = self.offset;
        }
        Ok(count > 0)
    }
}

/// Retention leaves the log alone while this lives.
pub struct Image<D: Disk> {
    /// They are opened first, since a roll may remove them.
    snapshots: Vec<Source<D>>,
    parts: VecDeque<Part>,
    end: Position,
    removal_count: u64,
    _pin: Rc<Cell<Position>>,
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// `kept` are the sealed segments that the follower has, in order.
    pub async fn image(&self, kept: &[Position]) -> Result<Image<D>, ShipError> {
        let (folder, sealed) = (&self.derived.folder, &self.derived.sealed);
        // The pin comes first. It ends a round that waits for a commit, which may in turn be waiting for this follower.
        let pin = self.pins.add(0);
        let round = self.retention.lock().await;
        let removal_count = sealed.removal_count.get();
        let names = folder.list().await?;
        let bases = Kind::Base.positions(&names).into_iter().map(Part::Base);
        let mut snapshots = Vec::new();
        for part in bases.chain(Kind::Snapshot.positions(&names).into_iter().map(Part::Snapshot)) {
            snapshots.extend(Source::open(folder, part).await?);
        }
        drop(round);

        // The records of all that retention has done are then part of it.
        self.log.written.reached(self.appended()).await;
        let (end, open) = (self.written(), self.log.appender.borrow().end().segment.start);
        let mut starts = Vec::from_iter(sealed.segments.borrow().iter().map(|info| info.start).chain([open]));
        starts.retain(|&start| start < end);
        let last = self.whole_segment(starts.pop().ok_or(ShipError::Gone)?).await?;
        starts.retain(|start| kept.binary_search(start).is_err() || !self.is_unthinned(*start));
        let parts = starts.into_iter().flat_map(|start| [Part::Index(start), Part::Segment(start)]);
        let parts = parts.chain([Part::OpenSegment { start: last.start, capacity: last.end - last.start }]);
        Ok(Image { snapshots, parts: parts.collect(), end, removal_count, _pin: pin })
    }

    /// Call it until it gives `None`: only that says that the files before belong together.
    pub async fn next_source(&self, image: &mut Image<D>) -> Result<Option<Source<D>>, ShipError> {
        let folder = &self.derived.folder;
        loop {
            if self.derived.sealed.removal_count.get() != image.removal_count {
                return Err(ShipError::Gone);
            } else if let Some(snapshot) = image.snapshots.pop() {
                return Ok(Some(snapshot));
            }
            let Some(part) = image.parts.pop_front() else { return Ok(None) };
            match (Source::open(folder, part).await?, part) {
                (Some(source), Part::OpenSegment { start, .. }) => {
                    return Ok(Some(Source { length_max: image.end - start, ..source }));
                }
                (Some(source), _) => return Ok(Some(source)),
                // The follower makes its own.
                (None, Part::Index(_)) => {}
                (None, _) => return Err(StoreError::Missing { path: folder.disk.path(&part.name()) }.into()),
            }
        }
    }

    /// One sealed segment as it is now, for a follower whose own is damaged.
    pub async fn sealed_source(&self, start: Position) -> Result<Source<D>, ShipError> {
        let sealed = &self.derived.sealed;
        if sealed.info(start).is_none() || start >= sealed.indexed_end.get() {
            return Err(ShipError::Gone);
        }
        Source::open(&self.derived.folder, Part::Segment(start)).await?.ok_or(ShipError::Gone)
    }
}
