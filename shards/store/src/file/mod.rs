//! What all of a log's files share: their names, their header, and how they come into being.

pub(crate) mod sections;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::disk::{Access, BLOCK_BYTES, DiskFile, block_end};
use crate::error::IoContext;
use crate::ids::{NUMBER_END, SEGMENT_BYTES_MAX};
use crate::{Disk, Position, StoreError, StoreId};

const MAGIC: [u8; 8] = *b"RMQSHARD";
const FORMAT_VERSION: u32 = 3;
const TEMPORARY_SUFFIX: &str = ".tmp";
/// Housekeeping writes this much at a time, so that an append never queues behind more.
pub(crate) const SLICE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Segment = 1,
    Index = 2,
    Snapshot = 3,
    Mark = 4,
    /// A segment that has been rewritten, under the segment's own name.
    Packed = 5,
    /// Space that is held back for retention. Its "position" is its size.
    Reserve = 6,
    /// The snapshot that stands in for what retention has removed. Only its name sets it apart.
    Base,
    /// The order to cut the log back to the position in its name.
    Cut = 8,
    /// The log is being copied from a master, and is not whole.
    Intake = 9,
}

impl Kind {
    fn extension(self) -> &'static str {
        match self {
            Self::Segment | Self::Packed => "log",
            Self::Index => "index",
            Self::Snapshot => "snapshot",
            Self::Mark => "mark",
            Self::Reserve => "reserve",
            Self::Base => "base",
            Self::Cut => "cut",
            Self::Intake => "intake",
        }
    }

    fn code(self) -> u32 {
        (if self == Self::Base { Self::Snapshot } else { self }) as u32
    }

    /// As its header's value.
    pub fn allows(self, value: u64) -> bool {
        match self {
            Self::Segment => {
                value.is_multiple_of(BLOCK_BYTES) && (2 * BLOCK_BYTES..=SEGMENT_BYTES_MAX).contains(&value)
            }
            Self::Packed => value < NUMBER_END,
            _ => true,
        }
    }

    /// Whether `block` starts with a whole header of this kind.
    pub fn starts(self, block: &[u8]) -> bool {
        Header::decode(block).is_some_and(|header| header.kind == self.code())
    }

    pub fn name(self, position: Position) -> String {
        format!("{position:016x}.{}", self.extension())
    }

    /// The positions of the files of this kind among `names`, in order.
    pub fn positions(self, names: &[String]) -> Vec<Position> {
        let position = |name: &String| {
            let position = u64::from_str_radix(name.split_once('.')?.0, 16).ok()?;
            (*name == self.name(position)).then_some(position)
        };
        let mut positions: Vec<_> = names.iter().filter_map(position).collect();
        positions.sort_unstable();
        positions
    }
}

/// Starts every file, in every format version.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U32,
    kind: U32,
    store: U64,
    position: U64,
    value: U64,
    checksum: U32,
}

pub(crate) const HEADER_BYTES: usize = size_of::<Header>();

impl Header {
    fn decode(bytes: &[u8]) -> Option<&Self> {
        let (header, _) = Self::ref_from_prefix(bytes).ok()?;
        (header.magic == MAGIC && header.checksum == header.expected_checksum()).then_some(header)
    }

    fn expected_checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..HEADER_BYTES - 4])
    }
}

/// The store that a file belongs to, from its first bytes.
pub(crate) fn store_of(bytes: &[u8]) -> Option<StoreId> {
    Header::decode(bytes).map(|header| StoreId(header.store.get()))
}

/// The store and position that a header names, whether or not it is whole.
pub(crate) fn claims_of(bytes: &[u8]) -> Option<(StoreId, Position)> {
    let (header, _) = Header::ref_from_prefix(bytes).ok()?;
    Some((StoreId(header.store.get()), header.position.get()))
}

pub(crate) fn temporary_name(name: &str) -> String {
    format!("{name}{TEMPORARY_SUFFIX}")
}

pub(crate) fn is_temporary(name: &str) -> bool {
    name.ends_with(TEMPORARY_SUFFIX)
}

/// One log's folder.
pub(crate) struct Folder<D> {
    pub disk: D,
    pub store: StoreId,
}

impl<D: Disk> Folder<D> {
    pub fn new(disk: D, store: StoreId) -> Self {
        Self { disk, store }
    }

    /// Fills `block` with a header and zeros. What `value` means depends on the kind.
    pub fn write_header(&self, block: &mut [u8], kind: Kind, position: Position, value: u64) {
        let mut header = Header {
            magic: MAGIC,
            version: FORMAT_VERSION.into(),
            kind: kind.code().into(),
            store: self.store.0.into(),
            position: position.into(),
            value: value.into(),
            checksum: 0.into(),
        };
        header.checksum = header.expected_checksum().into();
        block.fill(0);
        block[..HEADER_BYTES].copy_from_slice(header.as_bytes());
    }

    /// Checks that `block` starts the file that its name promises, and gives the header's value.
    pub fn read_header(&self, block: &[u8], kind: Kind, position: Position) -> Result<u64, StoreError> {
        let name = kind.name(position);
        let header = Header::decode(block).ok_or_else(|| self.damaged(&name, 0, "bad file header"))?;
        if header.version > FORMAT_VERSION {
            Err(StoreError::NewerFormat { path: self.disk.path(&name), version: header.version.get() })
        } else if header.store != self.store.0 {
            Err(StoreError::Foreign { path: self.disk.path(&name) })
        } else if header.kind != kind.code() || header.position != position {
            Err(self.damaged(&name, 0, "another file's header"))
        } else if !kind.allows(header.value.get()) {
            Err(self.damaged(&name, 0, "an impossible file header"))
        } else {
            Ok(header.value.get())
        }
    }

    pub fn damaged(&self, name: &str, byte: u64, what: impl Into<String>) -> StoreError {
        StoreError::Damaged { path: self.disk.path(name), byte, what: what.into() }
    }

    pub fn damaged_log(&self, segment: Position, position: Position, what: impl Into<String>) -> StoreError {
        self.damaged(&Kind::Segment.name(segment), position - segment, what)
    }

    pub async fn open(&self, name: &str, access: Access) -> Result<D::File, StoreError> {
        self.disk.open(name, access).await.context("open", &self.disk, name)
    }

    /// Makes a file that is whole and durable under `name`, or not there at all.
    pub async fn publish(
        &self,
        name: &str,
        write: impl AsyncFnOnce(&D::File) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let temporary = temporary_name(name);
        let written = async {
            let file = self.disk.open(&temporary, Access::Create).await.context("write", &self.disk, name)?;
            write(&file).await?;
            file.sync().await.context("write", &self.disk, name)?;
            self.disk.rename(&temporary, name).await.context("write", &self.disk, name)
        };
        if let Err(error) = written.await {
            // If this fails too, the next start removes it.
            let _ = self.disk.remove(&temporary).await;
            return Err(error);
        }
        self.sync().await
    }

    /// Makes a file of `length` reserved bytes that holds only its header.
    pub async fn publish_empty(
        &self,
        kind: Kind,
        position: Position,
        value: u64,
        length: u64,
    ) -> Result<(), StoreError> {
        let name = kind.name(position);
        let write = async |file: &D::File| {
            file.allocate(length).await?;
            file.write(0, BLOCK_BYTES as usize, |block| self.write_header(block, kind, position, value)).await
        };
        self.publish(&name, async |file| write(file).await.context("write", &self.disk, &name)).await
    }

    /// Writes `bytes`, and zeros up to the next block, one slice at a time.
    pub async fn write_slices(&self, file: &D::File, offset: u64, bytes: &[u8]) -> std::io::Result<()> {
        for (slice, offset) in bytes.chunks(SLICE_BYTES).zip((offset..).step_by(SLICE_BYTES)) {
            file.write(offset, block_end(slice.len() as u64) as usize, |buffer| {
                buffer[..slice.len()].copy_from_slice(slice);
                buffer[slice.len()..].fill(0);
            })
            .await?;
        }
        Ok(())
    }

    pub async fn list(&self) -> Result<Vec<String>, StoreError> {
        self.disk.list().await.context("list", &self.disk, "")
    }

    /// Does `work`, which durably removes or replaces `name`, and then [disposes](Disk::dispose) of the old file.
    pub async fn disposing(
        &self,
        name: &str,
        work: impl Future<Output = Result<(), StoreError>>,
    ) -> Result<(), StoreError> {
        let old = self.disk.open(name, Access::Trim).await;
        work.await?;
        if let Ok(old) = old {
            self.disk.dispose(old).await;
        }
        Ok(())
    }

    /// A file that is already gone counts as removed.
    pub async fn remove(&self, name: &str) -> Result<(), StoreError> {
        match self.disk.remove(name).await {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.context("remove", &self.disk, name),
        }
    }

    pub async fn sync(&self) -> Result<(), StoreError> {
        #[cfg(test)]
        if crate::sim::Bug::SkipFolderSync.is_planted() {
            return Ok(());
        }
        self.disk.sync_folder().await.context("sync", &self.disk, "")
    }

    /// Lists the folder at start: removes what a crash left half made, and makes the rest durable,
    /// since a killed process may have renamed a file without syncing its name.
    pub async fn settle(&self) -> Result<Vec<String>, StoreError> {
        let mut names = self.list().await?;
        for name in names.extract_if(.., |name| is_temporary(name)).collect::<Vec<_>>() {
            self.remove(&name).await?;
        }
        self.sync().await?;
        Ok(names)
    }
}
