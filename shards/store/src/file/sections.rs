//! An immutable file of checksummed sections, each of which can be mapped alone.
//!
//! The first block holds the header, whose value is the section count, and a table of the sections.

use bytes::Bytes;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Folder, HEADER_BYTES, Kind};
use crate::disk::{BLOCK_BYTES, DiskFile, block_end};
use crate::error::IoContext;
use crate::{Disk, Position, StoreError};

/// Written one slice at a time, so that an append never queues behind more than this.
const SLICE_BYTES: usize = 256 << 10;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Section {
    offset: U64,
    length: U64,
    checksum: U32,
}

impl<D: Disk> Folder<D> {
    pub async fn write_sections(
        &self,
        kind: Kind,
        position: Position,
        sections: &[Bytes],
    ) -> Result<(), StoreError> {
        let mut table = Vec::new();
        let mut offset = BLOCK_BYTES;
        for bytes in sections {
            let checksum = self.section_checksum(position + offset, bytes).await;
            let length = bytes.len() as u64;
            table.push(Section { offset: offset.into(), length: length.into(), checksum: checksum.into() });
            offset += block_end(length);
        }
        self.publish(&kind.name(position), async |file| {
            file.allocate(offset).await?;
            file.write(0, BLOCK_BYTES as usize, |block| {
                self.write_header(block, kind, position, table.len() as u64);
                block[HEADER_BYTES..][..table.as_bytes().len()].copy_from_slice(table.as_bytes());
            })
            .await?;
            for (section, bytes) in table.iter().zip(sections) {
                for (slice, offset) in
                    bytes.chunks(SLICE_BYTES).zip((section.offset.get()..).step_by(SLICE_BYTES))
                {
                    file.write(offset, block_end(slice.len() as u64) as usize, |buffer| {
                        buffer[..slice.len()].copy_from_slice(slice);
                        buffer[slice.len()..].fill(0);
                    })
                    .await?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Maps section `number` and checks it.
    pub async fn map_section(
        &self,
        kind: Kind,
        position: Position,
        number: usize,
    ) -> Result<Bytes, StoreError> {
        let name = kind.name(position);
        let map = async |range: std::ops::Range<u64>| match self.disk.map(&name, range.clone()).await {
            Err(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
                Err(self.damaged(&name, range.start, "a file that ends early"))
            }
            outcome => outcome.context("map", &self.disk, &name),
        };
        let block = map(0..BLOCK_BYTES).await?;
        let count = self.read_header(&block, kind, position)?;
        let table = <[Section]>::ref_from_prefix_with_elems(&block[HEADER_BYTES..], count as usize).ok();
        let section = table
            .and_then(|(table, _)| table.get(number))
            .ok_or_else(|| self.damaged(&name, HEADER_BYTES as u64, "a missing section"))?;

        let offset = section.offset.get();
        let bytes = match section.length.get() {
            0 => Bytes::new(),
            length => map(offset..offset.saturating_add(length)).await?,
        };
        if section.checksum != self.section_checksum(position.wrapping_add(offset), &bytes).await {
            return Err(self.damaged(&name, offset, "bad checksum"));
        }
        Ok(bytes)
    }

    async fn section_checksum(&self, position: Position, bytes: &Bytes) -> u32 {
        let (store, bytes) = (self.store, bytes.clone());
        self.disk.offload(move || store.checksum(position, &bytes)).await
    }
}
