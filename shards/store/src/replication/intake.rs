//! Taking in a master's files: a whole [image](super::Image) of a closed log, or one segment in place of a damaged one.

use std::rc::Rc;

use super::Part;
use crate::disk::{Access, BLOCK_BYTES, DiskFile, block_start};
use crate::error::IoContext;
use crate::file::{Folder, Kind, temporary_name};
use crate::log::segment::SegmentFile;
use crate::{Disk, LogId, Machine, Position, Round, Store, StoreError, StoreId};

/// A log that is being copied. Until it is finished, a file says so, and the log does not open.
pub struct Intake<D: Disk> {
    folder: Rc<Folder<D>>,
    log: LogId,
    /// The sealed segments that need not be sent, in order.
    pub kept: Vec<Position>,
}

impl<D: Disk> Intake<D> {
    /// Removes all but those of the master's `segments` that end by `shared_end`. `source` is the master's epoch id:
    /// what an unfinished intake has from the same one stays too.
    pub async fn begin(
        disk: D,
        store: StoreId,
        log: LogId,
        source: u64,
        shared_end: Position,
        segments: &[Position],
    ) -> Result<Self, StoreError> {
        let (folder, first) = (Folder::new(disk, store), log.first_position());
        let names = folder.settle().await?;
        let marker = Kind::Intake.name(first);
        let mut shared_end = shared_end;
        if names.contains(&marker) {
            let file = folder.open(&marker, Access::Read).await?;
            let block = file.read(0, BLOCK_BYTES as usize).await.context("read", &folder.disk, &marker)?;
            let is_resumed = folder.read_header(&block, Kind::Intake, first).is_ok_and(|last| last == source);
            shared_end = if is_resumed { Position::MAX } else { 0 };
        } else {
            // It names no source while files of another may be left.
            let mark = || folder.publish_empty(Kind::Intake, first, !source, BLOCK_BYTES);
            match mark().await {
                // The copy is what frees a full disk. The log is whole without these.
                Err(error) if error.is_no_space() => {
                    for kind in [Kind::Reserve, Kind::Index] {
                        for position in kind.positions(&names) {
                            folder.remove(&kind.name(position)).await?;
                        }
                    }
                    folder.sync().await?;
                    mark().await?;
                }
                marked => marked?,
            }
        }
        let mut kept = Kind::Segment.positions(&names);
        kept.retain(|&start| start < shared_end);
        kept.pop();
        kept.retain(|start| segments.binary_search(start).is_ok());
        for kind in [Kind::Cut, Kind::Mark, Kind::Snapshot, Kind::Base, Kind::Index, Kind::Segment] {
            let may_stay = matches!(kind, Kind::Index | Kind::Segment);
            for position in kind.positions(&names) {
                if !may_stay || kept.binary_search(&position).is_err() {
                    folder.remove(&kind.name(position)).await?;
                }
            }
        }
        folder.sync().await?;
        folder.publish_empty(Kind::Intake, first, source, BLOCK_BYTES).await?;
        Ok(Self { folder: folder.into(), log, kept })
    }

    pub async fn arrival(&self, part: Part) -> Result<Arrival<D>, StoreError> {
        Arrival::begin(&self.folder, part, part.name()).await
    }

    pub async fn keep(&self, arrival: Arrival<D>) -> Result<(), StoreError> {
        let name = arrival.part.name();
        let temporary = arrival.finish().await?;
        self.folder.disk.rename(&temporary, &name).await.context("write", &self.folder.disk, &name)?;
        self.folder.sync().await
    }

    pub async fn finish(self) -> Result<(), StoreError> {
        self.folder.remove(&Kind::Intake.name(self.log.first_position())).await?;
        self.folder.sync().await
    }
}

/// Empties the folder of an unfinished copy, whose files are `names`.
pub(crate) async fn abandon<D: Disk>(
    folder: &Folder<D>,
    log: LogId,
    names: &[String],
) -> Result<(), StoreError> {
    let marker = Kind::Intake.name(log.first_position());
    for name in names.iter().filter(|name| **name != marker) {
        folder.remove(name).await?;
    }
    folder.sync().await?;
    folder.remove(&marker).await?;
    folder.sync().await
}

/// A file that is being received, under a name that a start removes.
pub struct Arrival<D: Disk> {
    folder: Rc<Folder<D>>,
    part: Part,
    temporary: String,
    file: D::File,
    offset: u64,
    /// Less than a block, between calls.
    unwritten: Vec<u8>,
}

impl<D: Disk> Arrival<D> {
    async fn begin(folder: &Rc<Folder<D>>, part: Part, name: String) -> Result<Self, StoreError> {
        let temporary = temporary_name(&name);
        let file = folder.open(&temporary, Access::Create).await?;
        if let Part::OpenSegment { capacity, .. } = part {
            file.allocate(capacity).await.context("write", &folder.disk, &temporary)?;
        }
        Ok(Self { folder: folder.clone(), part, temporary, file, offset: 0, unwritten: Vec::new() })
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), StoreError> {
        self.unwritten.extend_from_slice(bytes);
        self.write_out(block_start(self.unwritten.len() as u64) as usize).await
    }

    async fn write_out(&mut self, count: usize) -> Result<(), StoreError> {
        let written = self.folder.write_slices(&self.file, self.offset, &self.unwritten[..count]).await;
        self.unwritten.drain(..count);
        self.offset += count as u64;
        written.context("write", &self.folder.disk, &self.temporary)
    }

    /// Gives the name under which it is synced.
    async fn finish(mut self) -> Result<String, StoreError> {
        self.write_out(self.unwritten.len()).await?;
        self.file.sync().await.context("write", &self.folder.disk, &self.temporary)?;
        Ok(self.temporary)
    }
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// The first sealed segment that starts at or after `position`.
    pub fn sealed_from(&self, position: Position) -> Option<Position> {
        let sealed = &self.derived.sealed;
        sealed.info_from(position).map(|info| info.start).filter(|&start| start < sealed.indexed_end.get())
    }

    /// Reads all of a sealed segment, and checks it. One that retention has dropped is in order.
    pub async fn check_segment(&self, start: Position) -> Result<(), StoreError> {
        let _round = self.retention.lock().await;
        let checked = self.check_file(&Kind::Segment.name(start), start).await;
        if self.derived.sealed.info(start).is_some() { checked.map(drop) } else { Ok(()) }
    }

    /// Says whether it is packed.
    async fn check_file(&self, name: &str, start: Position) -> Result<bool, StoreError> {
        let file = SegmentFile::open_named(&self.derived.folder, name, start).await?;
        file.visit_messages(&self.derived.folder, |_, _, _| Ok(())).await?;
        Ok(file.map.is_some())
    }

    pub async fn replacement(&self, start: Position) -> Result<Arrival<D>, StoreError> {
        let part = Part::Segment(start);
        Arrival::begin(&self.derived.folder, part, format!("{}.copy", part.name())).await
    }

    /// Checks the master's segment, and puts it in place of ours. All that the master had logged when it was read must be
    /// committed here, since it may have been rewritten. False if it must wait for a snapshot, or is no longer needed.
    pub async fn replace_segment(&self, arrival: Arrival<D>) -> Result<bool, StoreError> {
        let Part::Segment(start) = arrival.part else { return Ok(false) };
        let (folder, name) = (&self.derived.folder, Kind::Segment.name(start));
        let temporary = arrival.finish().await?;
        self.log.sync_to(self.commit_point()).await;
        let _round = self.retention.lock().await;
        let replace = async {
            let is_packed = self.check_file(&temporary, start).await?;
            if self.derived.sealed.info(start).is_none()
                || (is_packed && !self.derived.cover(start + 1).await?)
            {
                return Ok(false);
            }
            folder.disk.rename(&temporary, &name).await.context("write", &folder.disk, &name)?;
            self.backlog.forget(start);
            folder.sync().await?;
            // The master's may still have what compaction has taken from ours.
            if !self.is_unthinned(start) {
                self.trim_to_floors(start, true, &mut Round::default()).await?;
            }
            Ok(true)
        };
        let replaced = replace.await;
        folder.remove(&temporary).await?;
        replaced
    }
}
