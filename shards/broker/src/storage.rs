//! Where a broker's logs live: in folders, or only in memory.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmq_runtime::offload;
use rmq_store::disk::{Device, HUGE_PAGE_BYTES_PER_CORE, HostDisk, MemoryDisk, UringDisk};
use rmq_store::{Flush, LogId, Options, Root, RootError, StoreError, StoreId, prepare_archive_folder};

use crate::Settings;
use crate::cleanup::volume::Volume;

pub(crate) enum Storage {
    /// With the devices that its logs are on, by number. Only a start takes the lock.
    Folders(Root, Mutex<BTreeMap<u64, Arc<Device>>>),
    Memory(StoreId),
}

impl Storage {
    /// A new store takes `new_id`.
    pub fn claim(settings: &Settings, new_id: StoreId) -> Result<Self, RootError> {
        if settings.in_memory {
            return Ok(Self::Memory(new_id));
        }
        Root::claim_spread(&settings.store_root, &settings.commit_log_roots, new_id)
            .map(|root| Self::Folders(root, Mutex::default()))
    }

    pub fn id(&self) -> StoreId {
        match self {
            Self::Folders(root, _) => root.id,
            Self::Memory(id) => *id,
        }
    }

    pub fn has_shards(&self) -> bool {
        matches!(self, Self::Folders(root, _) if root.has_shards())
    }

    pub fn log_folder(&self, log: LogId) -> PathBuf {
        match self {
            Self::Folders(root, _) => root.log_folder(log),
            Self::Memory(_) => format!("memory/{}", log.0).into(),
        }
    }

    /// In memory, the log's files may take `memory_bytes`. This blocks, which is harmless before the broker serves.
    pub fn open(
        &self,
        options: &Options,
        settings: &Settings,
        memory_bytes: u64,
    ) -> Result<HostDisk, StoreError> {
        Ok(match self {
            Self::Folders(root, devices) => {
                let folder = root.prepare_log_folder(options.log, options.create)?;
                let number = folder.metadata().map_or(0, |metadata| metadata.dev());
                let spacing =
                    if settings.flush == Flush::Sync { settings.sync_spacing } else { Duration::ZERO };
                let device = devices
                    .lock()
                    .expect("a panic aborts")
                    .entry(number)
                    .or_insert_with(|| {
                        Device::new(spacing).with_huge_pages(affords_huge_pages(settings)).into()
                    })
                    .clone();
                HostDisk::Real(UringDisk::on(folder, device))
            }
            // The spare segment and the reserve are empty.
            Self::Memory(_) => HostDisk::Memory(MemoryDisk::new(
                self.log_folder(options.log),
                memory_bytes + 2 * options.segment_bytes,
            )),
        })
    }

    /// Makes the log's folder in `archive`, if it is not there.
    pub async fn open_archive(&self, archive: &Path, log: LogId) -> Result<HostDisk, StoreError> {
        let (archive, store) = (archive.to_owned(), self.id());
        let folder = offload(move || prepare_archive_folder(&archive, store, log)).await?;
        Ok(HostDisk::Real(UringDisk::new(folder)))
    }

    pub async fn volume(&self, log: LogId) -> Option<Volume> {
        let Self::Folders(root, _) = self else { return None };
        let folder = root.log_folder(log);
        offload(move || Volume::of(&folder)).await.ok()
    }
}

/// They may take half of the eighth of the budget that is set aside for retention and the program.
fn affords_huge_pages(settings: &Settings) -> bool {
    settings.memory_budget_bytes / settings.cores.len() / 16 >= HUGE_PAGE_BYTES_PER_CORE
}
