//! Where a broker's logs live: in folders, or only in memory.

use std::path::PathBuf;

use rmq_store::disk::{HostDisk, MemoryDisk, UringDisk};
use rmq_store::{LogId, Options, Root, RootError, StoreError, StoreId};

use crate::Settings;

pub(crate) enum Storage {
    Folders(Root),
    Memory(StoreId),
}

impl Storage {
    /// A new store takes `new_id`.
    pub fn claim(settings: &Settings, new_id: StoreId) -> Result<Self, RootError> {
        if settings.in_memory {
            return Ok(Self::Memory(new_id));
        }
        Root::claim_spread(&settings.store_root, &settings.commit_log_roots, new_id).map(Self::Folders)
    }

    pub fn id(&self) -> StoreId {
        match self {
            Self::Folders(root) => root.id,
            Self::Memory(id) => *id,
        }
    }

    pub fn has_shards(&self) -> bool {
        matches!(self, Self::Folders(root) if root.has_shards())
    }

    pub fn log_folder(&self, log: LogId) -> PathBuf {
        match self {
            Self::Folders(root) => root.log_folder(log),
            Self::Memory(_) => format!("memory/{}", log.0).into(),
        }
    }

    /// In memory, the log's files may take `memory_bytes`. This blocks, which is harmless before the broker serves.
    pub fn open(&self, options: &Options, memory_bytes: u64) -> Result<HostDisk, StoreError> {
        Ok(match self {
            Self::Folders(root) => {
                HostDisk::Real(UringDisk::new(root.prepare_log_folder(options.log, options.create)?))
            }
            // The spare segment and the reserve are empty.
            Self::Memory(_) => HostDisk::Memory(MemoryDisk::new(
                self.log_folder(options.log),
                memory_bytes + 2 * options.segment_bytes,
            )),
        })
    }
}
