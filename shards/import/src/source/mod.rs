//! The files of an Apache RocketMQ store.

pub(crate) mod commit_log;
mod compacted;
pub(crate) mod config;
pub(crate) mod listing;
mod unsupported;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use commit_log::CommitLog;
use rmq_broker::Settings;
use rmq_broker::import::Target;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use crate::{ImportError, Result, unreadable};

/// A broker writes one of these as it starts or stops, and the last every few seconds in between.
const SIGNS_OF_LIFE: [&str; 3] = ["lock", "abort", "config/consumerOffset.json"];

/// A stopped store, on which RocketMQ cannot start for as long as the value lives.
pub struct Source {
    pub(crate) root: PathBuf,
    pub(crate) log: CommitLog,
    /// The root, and those of the CommitLog.
    folders: Vec<PathBuf>,
    last_written: [Option<SystemTime>; SIGNS_OF_LIFE.len()],
    _lock: Option<File>,
}

impl Source {
    /// `log_folders` are those of `storePathCommitLog`, if that was set.
    pub fn open(root: &Path, log_folders: &[PathBuf]) -> Result<Self> {
        let resolve = |folder: &Path| folder.canonicalize().map_err(unreadable(folder));
        let root = resolve(root)?;
        let lock = share_lock(&root)?;
        let mut folders = log_folders.iter().map(|folder| resolve(folder)).collect::<Result<Vec<_>>>()?;
        if folders.is_empty() {
            let of_dledger = entries(&root)?.into_iter().filter(|(name, _)| name.starts_with("dledger-"));
            let usual = of_dledger.map(|(_, path)| path.join("data")).chain([root.join("commitlog")]);
            folders.extend(usual.filter_map(|folder| folder.canonicalize().ok()));
        }
        folders.sort();
        folders.dedup();
        let log = CommitLog::open(&folders)?;
        folders.push(root.clone());
        Ok(Self { last_written: last_written(&root), root, log, folders, _lock: lock })
    }

    /// Refuses a new store that would lie in this one, or is plainly in the way. It changes nothing.
    pub fn check_target(&self, settings: &Settings) -> Result<()> {
        settings
            .commit_log_roots
            .iter()
            .chain([&settings.store_root])
            .try_for_each(|folder| self.check_apart(folder))?;
        Ok(Target::check(settings)?)
    }

    /// The folder need not exist yet.
    fn check_apart(&self, target: &Path) -> Result<()> {
        let absolute = std::path::absolute(target).map_err(unreadable(target))?;
        // Making the folder also makes what comes before any `..` in it.
        let mut reached = PathBuf::new();
        let mut made = Vec::new();
        for part in absolute.components() {
            match reached.join(part).canonicalize() {
                Ok(resolved) => reached = resolved,
                Err(_) if part.as_os_str() == ".." => _ = reached.pop(),
                Err(_) => {
                    reached.push(part);
                    made.push(reached.clone());
                }
            }
        }
        let is_inside = |path: &PathBuf| self.folders.iter().any(|folder| path.starts_with(folder));
        if made.iter().chain([&reached]).any(is_inside) {
            return Err(ImportError::TargetInSource(target.into()));
        }
        Ok(())
    }

    /// The lock does not reach every file system, and a broker recovers its store before it takes the lock.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        if last_written(&self.root) == self.last_written {
            return Ok(());
        }
        Err(ImportError::Changed(self.root.clone()))
    }

    pub(crate) fn has_queues_in_rocksdb(&self) -> bool {
        ["consumequeue/CURRENT", "consumequeue_rocksdb/CURRENT"]
            .iter()
            .any(|name| self.root.join(name).is_file())
    }

    pub(crate) fn has_crashed(&self) -> bool {
        self.root.join("abort").exists()
    }
}

fn last_written(root: &Path) -> [Option<SystemTime>; SIGNS_OF_LIFE.len()] {
    SIGNS_OF_LIFE.map(|name| fs::metadata(root.join(name)).and_then(|metadata| metadata.modified()).ok())
}

/// A running broker holds a POSIX write lock on the first byte of `lock`. A read lock needs no right to write.
fn share_lock(root: &Path) -> Result<Option<File>> {
    let path = root.join("lock");
    if !path.is_file() {
        return Ok(None);
    }
    let file = File::open(&path).map_err(unreadable(&path))?;
    match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
        Ok(()) => Ok(Some(file)),
        Err(Errno::AGAIN | Errno::ACCESS) => Err(ImportError::Running(root.into())),
        Err(cause) => Err(unreadable(&path)(cause.into())),
    }
}

/// The names and paths in a folder, sorted. One that does not exist is empty.
pub(crate) fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let listed = match listed {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Vec::new()
        }
        listed => listed.map_err(unreadable(folder))?,
    };
    let named = |entry: &fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
    let mut entries = Vec::from_iter(listed.iter().map(named));
    entries.sort();
    Ok(entries)
}

/// One of the files that together make a long one. Its name is the place of its first byte, in twenty digits.
pub(crate) struct Piece {
    pub start: u64,
    pub length: u64,
    pub path: PathBuf,
}

impl Piece {
    /// Far more than any store has, and far from overflow.
    const END_MAX: u64 = 1 << 62;

    /// In order, and without overlap.
    pub fn all_in(folders: &[PathBuf]) -> Result<Vec<Self>> {
        let mut pieces = Vec::new();
        for folder in folders {
            for (name, path) in entries(folder)? {
                if name.len() != 20 || !name.bytes().all(|byte| byte.is_ascii_digit()) {
                    continue;
                }
                let metadata = fs::metadata(&path).map_err(unreadable(&path))?;
                let (start, length) = (name.parse().unwrap_or(u64::MAX), metadata.len());
                if !metadata.is_file() || start.saturating_add(length) > Self::END_MAX {
                    return Err(ImportError::Unreadable { path, what: "RocketMQ made no such file".into() });
                }
                pieces.push(Self { start, length, path });
            }
        }
        pieces.sort_by_key(|piece| (piece.start, piece.length));
        if let Some([before, piece]) =
            pieces.array_windows().find(|[before, piece]| before.end() > piece.start)
        {
            let what = format!("it overlaps {}", before.path.display());
            return Err(ImportError::Unreadable { path: piece.path.clone(), what });
        }
        Ok(pieces)
    }

    /// The last of `pieces` that starts at or before `place`.
    pub fn around(pieces: &[Self], place: u64) -> Option<&Self> {
        pieces[..pieces.partition_point(|piece| piece.start <= place)].last()
    }

    pub fn end(&self) -> u64 {
        self.start + self.length
    }
}
