//! A segment that is open for reading, whether it is as it was written or packed.

use std::ops::Range;

use super::format::{RECORD_HEADER_BYTES, Record};
use super::packed::PositionMap;
use super::scan::Scanner;
use super::window::Window;
use crate::disk::{Access, BLOCK_BYTES, DiskFile};
use crate::error::IoContext;
use crate::file::{Folder, Kind, SLICE_BYTES};
use crate::{Disk, Position, QueueKey, StoreError};

/// It stays whole, and as it was, when retention replaces or removes the file.
pub(crate) struct SegmentFile<F> {
    pub file: F,
    pub start: Position,
    /// How often it has been rewritten.
    pub revision: u64,
    /// Present if it is packed.
    pub map: Option<PositionMap>,
}

impl<F: DiskFile> SegmentFile<F> {
    pub async fn open<D: Disk<File = F>>(folder: &Folder<D>, start: Position) -> Result<Self, StoreError> {
        Self::open_named(folder, &Kind::Segment.name(start), start).await
    }

    pub async fn open_named<D: Disk<File = F>>(
        folder: &Folder<D>,
        name: &str,
        start: Position,
    ) -> Result<Self, StoreError> {
        let file = folder.open(name, Access::Read).await?;
        let block = file.read(0, BLOCK_BYTES as usize).await.context("read", &folder.disk, name)?.to_vec();
        if !Kind::Packed.starts(&block) {
            folder.read_header(&block, Kind::Segment, start)?;
            return Ok(Self { file, start, revision: 0, map: None });
        }
        let revision = folder.read_header(&block, Kind::Packed, start)?;
        let map = PositionMap::read(folder, &file, start, &block).await?;
        Ok(Self { file, start, revision, map: Some(map) })
    }

    /// The **place** of the byte at `position`: the segment's start plus its offset in the file. `None` if it was not kept.
    pub fn place_of(&self, position: Position) -> Option<Position> {
        self.map.as_ref().map_or(Some(position), |map| Some(self.start + map.locate(position)?))
    }

    /// Shows `visit` each message of a sealed segment, in order, with the positions that its record occupies.
    /// It stops at damage, or at what `visit` finds wrong.
    pub async fn visit_messages<D: Disk<File = F>>(
        &self,
        folder: &Folder<D>,
        mut visit: impl FnMut(QueueKey, Range<Position>, &[u8]) -> Result<(), &'static str>,
    ) -> Result<(), StoreError> {
        let damaged = |place, what| folder.damaged_log(self.start, place, what);
        let Some(map) = &self.map else {
            let mut scanner = Scanner::new(folder, &self.file, self.start).await?;
            loop {
                let position = scanner.position;
                let batch = scanner.next().await?.ok_or_else(|| damaged(position, "bad checksum"))?;
                for (range, record) in batch.records {
                    if let Record::Message { queue, message } = record {
                        visit(queue, range.clone(), message).map_err(|what| damaged(range.start, what))?;
                    }
                }
                if batch.header.is_last() {
                    return Ok(());
                }
            }
        };
        let mut window = Window::new(folder, &self.file, self.start, SLICE_BYTES as u64);
        for (mut positions, offset) in map.extents() {
            let mut place = self.start + offset;
            while !positions.is_empty() {
                window.load(place..place + RECORD_HEADER_BYTES as u64).await?;
                let claimed = Record::length(window.get(place..place + RECORD_HEADER_BYTES as u64));
                let length = (claimed.unwrap_or(0) as u64).min(positions.end - positions.start);
                window.load(place..place + length).await?;
                let checked =
                    Record::decode(folder.store, positions.start, window.get(place..place + length));
                let Some(Record::Message { queue, message }) = checked.map(|checked| checked.record) else {
                    return Err(damaged(place, "bad checksum"));
                };
                visit(queue, positions.start..positions.start + length, message)
                    .map_err(|what| damaged(place, what))?;
                positions.start += length;
                place += length;
            }
        }
        Ok(())
    }
}
