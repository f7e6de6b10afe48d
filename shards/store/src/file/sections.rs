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

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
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
        let name = kind.name(position);
        let write = async |file: &D::File| {
            file.allocate(offset).await?;
            file.write(0, BLOCK_BYTES as usize, |block| {
                self.write_header(block, kind, position, table.len() as u64);
                block[HEADER_BYTES..][..table.as_bytes().len()].copy_from_slice(table.as_bytes());
            })
            .await?;
            for (section, bytes) in table.iter().zip(sections) {
                self.write_slices(file, section.offset.get(), bytes).await?;
            }
            Ok(())
        };
        self.publish(&name, async |file| write(file).await.context("write", &self.disk, &name)).await
    }

    /// Maps section `number` and checks it.
    pub async fn map_section(
        &self,
        kind: Kind,
        position: Position,
        number: usize,
    ) -> Result<Bytes, StoreError> {
        let table = self.section_table(kind, position).await?;
        let missing = || self.damaged(&kind.name(position), HEADER_BYTES as u64, "a missing section");
        self.map_checked(kind, position, table.get(number).ok_or_else(missing)?).await
    }

    /// Maps every section and checks it.
    pub async fn map_sections(&self, kind: Kind, position: Position) -> Result<Vec<Bytes>, StoreError> {
        let mut sections = Vec::new();
        for section in self.section_table(kind, position).await? {
            sections.push(self.map_checked(kind, position, &section).await?);
        }
        Ok(sections)
    }

    async fn section_table(&self, kind: Kind, position: Position) -> Result<Vec<Section>, StoreError> {
        let name = kind.name(position);
        let block = self.map(&name, 0..BLOCK_BYTES).await?;
        let count = self.read_header(&block, kind, position)?;
        match <[Section]>::ref_from_prefix_with_elems(&block[HEADER_BYTES..], count as usize) {
            Ok((table, _)) => Ok(table.to_vec()),
            Err(_) => Err(self.damaged(&name, HEADER_BYTES as u64, "a missing section")),
        }
    }

    async fn map_checked(
        &self,
        kind: Kind,
        position: Position,
        section: &Section,
    ) -> Result<Bytes, StoreError> {
        let (name, offset) = (kind.name(position), section.offset.get());
        let bytes = match section.length.get() {
            0 => Bytes::new(),
            length => self.map(&name, offset..offset.saturating_add(length)).await?,
        };
        if section.checksum != self.section_checksum(position.wrapping_add(offset), &bytes).await {
            return Err(self.damaged(&name, offset, "bad checksum"));
        }
        Ok(bytes)
    }

    async fn map(&self, name: &str, range: std::ops::Range<u64>) -> Result<Bytes, StoreError> {
        match self.disk.map(name, range.clone()).await {
            Err(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
                Err(self.damaged(name, range.start, "a file that ends early"))
            }
            outcome => outcome.context("map", &self.disk, name),
        }
    }

    async fn section_checksum(&self, position: Position, bytes: &Bytes) -> u32 {
        let (store, bytes) = (self.store, bytes.clone());
        self.disk.offload(move || store.checksum(position, &bytes)).await
    }
}
