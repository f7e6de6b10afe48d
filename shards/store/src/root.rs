//! The folder that holds a broker's logs: claiming it, and finding each log in it. These calls block.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::file::{HEADER_BYTES, is_temporary, store_of};
use crate::import::refuse_half_imported;
use crate::{LogId, StoreError, StoreId};

#[derive(Debug, thiserror::Error)]
pub enum RootError {
    #[error("another process is using the store in {}; stop it, or set storePathRootDir to another folder", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} holds Apache RocketMQ's store (found {}), which rmq-shard cannot serve and has not touched; \
         set storePathRootDir and storePathCommitLog to other folders. To bring its messages and offsets along, \
         stop RocketMQ and first run `rmq-shard import --from STORE` with those settings",
        folder.display(), evidence.display()
    )]
    ApacheStore { folder: PathBuf, evidence: PathBuf },
    #[error(
        "the import into {} has not finished, so the store lacks messages; run `rmq-shard import` again",
        .0.display()
    )]
    HalfImported(PathBuf),
    #[error(
        "{} is part of an rmq-shard store already, and an import only makes a new one; delete that store, or \
         set storePathRootDir and storePathCommitLog to other folders",
        .0.display()
    )]
    NotEmpty(PathBuf),
    #[error("{} and {} are the same shard; move the one that is not in use out of storePathCommitLog", .0.display(), .1.display())]
    TwoCopies(PathBuf, PathBuf),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A store that this process has to itself for as long as the value lives.
pub struct Root {
    pub id: StoreId,
    pub(crate) catalog_folder: PathBuf,
    /// At least one.
    shard_parents: Vec<PathBuf>,
    /// The shards that had files when the store was claimed.
    pub(crate) shard_folders: BTreeMap<LogId, PathBuf>,
    _locks: Vec<File>,
}

impl Root {
    /// Makes the folders if need be. The shards live in `shards_parent` if it is given. A new store takes `new_id`.
    pub fn claim(folder: &Path, shards_parent: Option<&Path>, new_id: StoreId) -> Result<Self, RootError> {
        Self::claim_spread(folder, &Vec::from_iter(shards_parent.map(PathBuf::from)), new_id)
    }

    /// The same for several disks. A shard is found on whichever has it, and new shards are dealt to them in turn.
    pub fn claim_spread(
        folder: &Path,
        shard_parents: &[PathBuf],
        new_id: StoreId,
    ) -> Result<Self, RootError> {
        let mut root = Self::lock_all(folder, shard_parents, new_id)?;
        refuse_half_imported(folder)?;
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

    /// Takes the folders, without a look at what the logs hold.
    pub(crate) fn lock_all(folder: &Path, shard_parents: &[PathBuf], id: StoreId) -> Result<Self, RootError> {
        let shard_parents = if shard_parents.is_empty() { &[folder.into()] } else { shard_parents };
        let all = || shard_parents.iter().map(PathBuf::as_path).chain([folder]);
        if let Some((folder, evidence)) = all().find_map(|folder| Some((folder, apache_store_file(folder)?)))
        {
            return Err(RootError::ApacheStore { folder: folder.into(), evidence });
        }
        let distinct = all().map(make_folder).collect::<Result<BTreeSet<_>, _>>()?;
        let locks = distinct.iter().map(|folder| lock(folder)).collect::<Result<_, _>>()?;
        Ok(Self {
            id,
            catalog_folder: folder.join("catalog"),
            shard_parents: shard_parents.into(),
            shard_folders: find_shards(shard_parents)?,
            _locks: locks,
        })
    }

    /// Shards are made after the catalog, so where there is one, the catalog is not new.
    pub fn has_shards(&self) -> bool {
        !self.shard_folders.is_empty()
    }

    pub fn log_folder(&self, log: LogId) -> PathBuf {
        if log == LogId::CATALOG {
            self.catalog_folder.clone()
        } else {
            let parent = &self.shard_parents[usize::from(log.0) % self.shard_parents.len()];
            self.shard_folders.get(&log).cloned().unwrap_or_else(|| parent.join(shard_name(log)))
        }
    }

    /// The log's folder, which is made only if `create` says that the log may be new.
    pub fn prepare_log_folder(&self, log: LogId, create: bool) -> Result<PathBuf, StoreError> {
        let path = self.log_folder(log);
        if create {
            make_folder(&path)?;
        }
        if log == LogId::CATALOG {
            // It holds users' passwords. This fails only where the folder is missing, or is another user's to see to.
            let _ = std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o700));
        }
        if path.is_dir() { Ok(path) } else { Err(StoreError::Missing { path }) }
    }
}

/// Makes the folder in `archive` that takes one log's expired messages. Several stores can share an archive.
pub fn prepare_archive_folder(archive: &Path, store: StoreId, log: LogId) -> Result<PathBuf, StoreError> {
    make_folder(&archive.join(format!("{:016x}", store.0)).join(shard_name(log)))
}

pub(crate) fn shard_name(log: LogId) -> String {
    format!("shard-{:03}", log.0)
}

pub(crate) fn find_shards(parents: &[PathBuf]) -> Result<BTreeMap<LogId, PathBuf>, RootError> {
    let mut shards = BTreeMap::new();
    for path in parents.iter().flat_map(|parent| files_in(parent)) {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let log = name.strip_prefix("shard-").and_then(|number| number.parse().ok()).map(LogId);
        if let Some(log) = log.filter(|&log| shard_name(log) == name && !files_in(&path).is_empty())
            && let Some(other) = shards.insert(log, path.clone())
            && other.canonicalize().ok() != path.canonicalize().ok()
        {
            return Err(RootError::TwoCopies(other, path));
        }
    }
    Ok(shards)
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
pub(crate) fn lock(folder: &Path) -> Result<File, RootError> {
    let failed = |cause| StoreError::Io { action: "lock", path: folder.into(), cause }.into();
    let file = File::open(folder).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(RootError::InUse(folder.into())),
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

/// Empty folders do not count: guides to RocketMQ tell people to make them by hand.
pub fn apache_store_file(folder: &Path) -> Option<PathBuf> {
    let known = ["checkpoint", "abort", "config/topics.json", "config/consumerOffset.json"];
    let is_segment = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.len() == 20 && name.as_encoded_bytes().iter().all(u8::is_ascii_digit))
    };
    let segment = || files_in(folder).into_iter().chain(files_in(&folder.join("commitlog"))).find(is_segment);
    known.iter().map(|name| folder.join(name)).find(|path| path.is_file()).or_else(segment)
}

pub(crate) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| !is_temporary(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect()
}

pub(crate) fn read_header(path: &Path) -> io::Result<[u8; HEADER_BYTES]> {
    let mut header = [0; HEADER_BYTES];
    File::open(path)?.read_exact(&mut header)?;
    Ok(header)
}
