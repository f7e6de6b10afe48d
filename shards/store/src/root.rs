//! The folder that holds a broker's logs: claiming it, and finding each log in it. These calls block.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::file::{HEADER_BYTES, is_temporary, store_of};
use crate::{LogId, StoreError, StoreId};

#[derive(Debug, thiserror::Error)]
pub enum RootError {
    #[error("another process is using the store in {}; stop it, or set storePathRootDir to another folder", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} holds Apache RocketMQ's store (found {}), which rmq-shard cannot read and has not touched; \
         set storePathRootDir and storePathCommitLog to other folders",
        folder.display(), evidence.display()
    )]
    ApacheStore { folder: PathBuf, evidence: PathBuf },
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A store that this process has to itself for as long as the value lives.
pub struct Root {
    pub id: StoreId,
    catalog_folder: PathBuf,
    shards_parent: PathBuf,
    _locks: Vec<File>,
}

impl Root {
    /// Makes the folders if need be. The shards live in `shards_parent` if it is given. A new store takes `new_id`.
    pub fn claim(folder: &Path, shards_parent: Option<&Path>, new_id: StoreId) -> Result<Self, RootError> {
        let shards_parent = shards_parent.unwrap_or(folder);
        for folder in [folder, shards_parent] {
            if let Some(evidence) = apache_store_file(folder) {
                return Err(RootError::ApacheStore { folder: folder.into(), evidence });
            }
        }
        let mut folders = vec![make_folder(folder)?, make_folder(shards_parent)?];
        folders.dedup();
        let locks = folders.iter().map(|folder| lock(folder)).collect::<Result<_, _>>()?;

        let mut root = Self {
            id: new_id,
            catalog_folder: folder.join("catalog"),
            shards_parent: shards_parent.into(),
            _locks: locks,
        };
        let catalog_files = files_in(&root.catalog_folder);
        if let Some(first) = catalog_files.first() {
            let id = catalog_files.iter().find_map(|path| store_of(&read_header(path).ok()?));
            root.id = id.ok_or_else(|| StoreError::Damaged {
                path: first.clone(),
                byte: 0,
                what: "bad file header".into(),
            })?;
        } else if root.has_shards() {
            return Err(StoreError::Missing { path: root.catalog_folder }.into());
        }
        Ok(root)
    }

    /// Shards are made after the catalog, so where there is one, the catalog is not new.
    pub fn has_shards(&self) -> bool {
        !files_in(&self.log_folder(LogId(0))).is_empty()
    }

    pub fn log_folder(&self, log: LogId) -> PathBuf {
        if log == LogId::CATALOG {
            self.catalog_folder.clone()
        } else {
            self.shards_parent.join(format!("shard-{:03}", log.0))
        }
    }

    /// The log's folder, which is made only if `create` says that the log may be new.
    pub fn prepare_log_folder(&self, log: LogId, create: bool) -> Result<PathBuf, StoreError> {
        let path = self.log_folder(log);
        if create {
            make_folder(&path)?;
        }
        if path.is_dir() { Ok(path) } else { Err(StoreError::Missing { path }) }
    }
}

/// Makes the folder and its parents durably, and gives its canonical path.
fn make_folder(folder: &Path) -> Result<PathBuf, StoreError> {
    let make = || {
        let folder = std::path::absolute(folder)?;
        let missing = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&folder)?;
        for parent in folder.ancestors().skip(1).take(missing) {
            File::open(parent)?.sync_all()?;
        }
        folder.canonicalize()
    };
    make().map_err(|cause| StoreError::Io { action: "create", path: folder.into(), cause })
}

/// Locks the folder itself, so that there is no lock file for anybody to delete.
fn lock(folder: &Path) -> Result<File, RootError> {
    let failed = |cause| StoreError::Io { action: "lock", path: folder.into(), cause }.into();
    let file = File::open(folder).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(RootError::InUse(folder.into())),
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

/// Empty folders do not count: guides to RocketMQ tell people to make them by hand.
fn apache_store_file(folder: &Path) -> Option<PathBuf> {
    let known = ["checkpoint", "abort", "config/topics.json", "config/consumerOffset.json"];
    let is_segment = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.len() == 20 && name.as_encoded_bytes().iter().all(u8::is_ascii_digit))
    };
    let segment = || files_in(folder).into_iter().chain(files_in(&folder.join("commitlog"))).find(is_segment);
    known.iter().map(|name| folder.join(name)).find(|path| path.is_file()).or_else(segment)
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| !is_temporary(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect()
}

fn read_header(path: &Path) -> io::Result<[u8; HEADER_BYTES]> {
    let mut header = [0; HEADER_BYTES];
    File::open(path)?.read_exact(&mut header)?;
    Ok(header)
}
