//! A packed segment: chosen messages of a segment, end to end and unchanged, and a map of their positions.
//!
//! The header's value counts the rewrites. A [`Table`] follows the header, the records start at the second
//! block, and the map comes last.

use std::io;
use std::ops::Range;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::disk::{BLOCK_BYTES, DiskFile, block_end};
use crate::error::IoContext;
use crate::file::{Folder, HEADER_BYTES, Kind, SLICE_BYTES};
use crate::{Disk, Position, StoreError};

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Table {
    map_offset: U64,
    map_bytes: U32,
    map_checksum: U32,
}

/// Records that were neighbours before too. It ends where the next begins in the file; the last is empty.
#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Extent {
    segment_offset: U32,
    file_offset: U32,
}

/// Whether they lie apart in the segment, and in the file between its header and `end`.
fn are_in_order(extents: &[Extent], end: u64) -> bool {
    let precedes = |one: &Extent, next: &Extent| {
        let length = next.file_offset.get().checked_sub(one.file_offset.get());
        length.is_some_and(|length| {
            Some(length) <= next.segment_offset.get().checked_sub(one.segment_offset.get())
        })
    };
    extents.is_sorted_by(precedes)
        && extents.iter().all(|it| (BLOCK_BYTES..=end).contains(&it.file_offset.get().into()))
}

pub(crate) struct PositionMap {
    segment: Position,
    extents: Vec<Extent>,
}

impl PositionMap {
    /// `first_block` is that of `file`.
    pub async fn read<D: Disk>(
        folder: &Folder<D>,
        file: &D::File,
        segment: Position,
        first_block: &[u8],
    ) -> Result<Self, StoreError> {
        let name = Kind::Packed.name(segment);
        let damaged = || folder.damaged(&name, HEADER_BYTES as u64, "a bad position map");
        let (table, _) = Table::read_from_prefix(&first_block[HEADER_BYTES..]).map_err(|_| damaged())?;
        let (offset, length) = (table.map_offset.get(), table.map_bytes.get() as usize);
        if !offset.is_multiple_of(BLOCK_BYTES) || offset > u32::MAX.into() {
            return Err(damaged());
        }
        // By slices, so that a damaged length claims no more memory than the file has bytes.
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let wanted = block_end((length - bytes.len()).min(SLICE_BYTES) as u64) as usize;
            let slice =
                file.read(offset + bytes.len() as u64, wanted).await.context("read", &folder.disk, &name)?;
            if slice.len() < wanted {
                return Err(damaged());
            }
            bytes.extend_from_slice(&slice);
        }
        match <[Extent]>::ref_from_bytes(&bytes[..length]) {
            Ok(extents)
                if table.map_checksum == folder.store.checksum(segment + offset, extents.as_bytes())
                    && are_in_order(extents, offset) =>
            {
                Ok(Self { segment, extents: extents.to_vec() })
            }
            _ => Err(damaged()),
        }
    }

    pub fn byte_count(&self) -> usize {
        self.extents.as_bytes().len()
    }

    /// Where in the file the byte at `position` is, if it was kept.
    pub fn locate(&self, position: Position) -> Option<u64> {
        let wanted = position.checked_sub(self.segment)?;
        let after = self.extents.partition_point(|extent| u64::from(extent.segment_offset.get()) <= wanted);
        let (extent, next) = (self.extents.get(after.checked_sub(1)?)?, self.extents.get(after)?);
        let offset = u64::from(extent.file_offset.get()) + wanted - u64::from(extent.segment_offset.get());
        (offset < next.file_offset.get().into()).then_some(offset)
    }

    /// The positions of each extent, and where it starts in the file.
    pub fn extents(&self) -> impl Iterator<Item = (Range<Position>, u64)> {
        self.extents.windows(2).map(|pair| {
            let start = self.segment + u64::from(pair[0].segment_offset.get());
            let length = pair[1].file_offset.get() - pair[0].file_offset.get();
            (start..start + u64::from(length), pair[0].file_offset.get().into())
        })
    }
}

/// Writes a packed segment into a new file.
pub(crate) struct Packer<'a, D: Disk> {
    folder: &'a Folder<D>,
    file: &'a D::File,
    map: PositionMap,
    /// The bytes of the file from `written` on.
    buffer: Vec<u8>,
    written: u64,
    /// The end of the last record.
    position: Position,
}

impl<'a, D: Disk> Packer<'a, D> {
    pub fn new(folder: &'a Folder<D>, file: &'a D::File, segment: Position) -> Self {
        let map = PositionMap { segment, extents: Vec::new() };
        Self { folder, file, map, buffer: Vec::new(), written: BLOCK_BYTES, position: segment }
    }

    /// Records come whole, with their headers, in the order of their positions.
    pub async fn push(&mut self, position: Position, record: &[u8]) -> io::Result<()> {
        assert!(position >= self.position, "records are packed in order");
        if position > self.position {
            self.begin_extent((position - self.map.segment) as u32);
        }
        self.position = position + record.len() as u64;
        self.buffer.extend_from_slice(record);
        let whole = self.buffer.len() / SLICE_BYTES * SLICE_BYTES;
        if whole > 0 {
            self.folder.write_slices(self.file, self.written, &self.buffer[..whole]).await?;
            self.buffer.drain(..whole);
            self.written += whole as u64;
        }
        Ok(())
    }

    /// `revision` is one more than that of the source.
    pub async fn finish(mut self, revision: u64) -> io::Result<()> {
        self.begin_extent(u32::MAX);
        let Self { folder, file, map, buffer, written, .. } = self;
        let (map_offset, map_bytes) = (written + block_end(buffer.len() as u64), map.extents.as_bytes());
        let table = Table {
            map_offset: map_offset.into(),
            map_bytes: (map_bytes.len() as u32).into(),
            map_checksum: folder.store.checksum(map.segment + map_offset, map_bytes).into(),
        };
        folder.write_slices(file, written, &buffer).await?;
        folder.write_slices(file, map_offset, map_bytes).await?;
        file.write(0, BLOCK_BYTES as usize, |block| {
            folder.write_header(block, Kind::Packed, map.segment, revision);
            block[HEADER_BYTES..][..size_of::<Table>()].copy_from_slice(table.as_bytes());
        })
        .await
    }

    fn begin_extent(&mut self, segment_offset: u32) {
        let file_offset = (self.written + self.buffer.len() as u64) as u32;
        self.map
            .extents
            .push(Extent { segment_offset: segment_offset.into(), file_offset: file_offset.into() });
    }
}
