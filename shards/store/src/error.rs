use std::io;
use std::path::PathBuf;

use crate::disk::BLOCK_BYTES;
use crate::file::Kind;
use crate::{Disk, Position};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{}: {what} at byte {byte}, inside synced data; nothing was truncated. Check the disk, \
         and restore this file from a backup, or stop the broker and run `rmq-shard store repair`",
        path.display()
    )]
    Damaged { path: PathBuf, byte: u64, what: String },
    #[error(
        "{} is missing, and held synced data. Mount or restore it, or give it up with `rmq-shard store repair`, \
         then start again",
        path.display()
    )]
    Missing { path: PathBuf },
    #[error("{} was written by a later release (format {version}); run that release or a newer one", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
    #[error("{} belongs to another store; move it away, or restore this store's own file", path.display())]
    Foreign { path: PathBuf },
    #[error("{} is older than the shards beside it; restore all of the store from the same backup", path.display())]
    Stale { path: PathBuf },
    #[error(
        "{} holds an unfinished copy of its master's log; start this broker as a follower, and it finishes the copy",
        path.display()
    )]
    Incomplete { path: PathBuf },
}

impl StoreError {
    /// Whether data is lost here, which another replica may still have.
    pub fn is_damage(&self) -> bool {
        self.is_lost_or_damaged() || matches!(self, Self::Missing { .. } | Self::Incomplete { .. })
    }

    /// The start of the segment in whose batches or records the damage lies.
    pub fn damaged_segment(&self) -> Option<Position> {
        let Self::Damaged { path, byte: BLOCK_BYTES.., .. } = self else { return None };
        Kind::Segment.positions(&[path.file_name()?.to_str()?.into()]).pop()
    }
    pub(crate) fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { cause, .. } => Some(cause.kind()),
            _ => None,
        }
    }

    /// Whether a file that can be made again must be.
    pub(crate) fn is_lost_or_damaged(&self) -> bool {
        matches!(self, Self::Damaged { .. }) || self.io_kind() == Some(io::ErrorKind::NotFound)
    }

    pub(crate) fn is_no_space(&self) -> bool {
        matches!(self.io_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }
}

/// The append was refused, and nothing of it is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the broker's disk is full; free some space, and writes resume by themselves")]
pub struct NoSpace;

pub(crate) trait IoContext<T> {
    fn context(self, action: &'static str, disk: &impl Disk, name: &str) -> Result<T, StoreError>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn context(self, action: &'static str, disk: &impl Disk, name: &str) -> Result<T, StoreError> {
        self.map_err(|cause| StoreError::Io { action, path: disk.path(name), cause })
    }
}
