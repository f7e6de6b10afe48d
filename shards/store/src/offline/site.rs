//! Finds a store's logs and locks them. Unlike a start it makes nothing, and it does without the catalog.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::{OfflineError, Result};
use crate::file::{Kind, store_of};
use crate::import::refuse_half_imported;
use crate::root::{files_in, find_shards, lock, read_header, shard_name};
use crate::{LogId, Root, RootError, StoreError, StoreId};

/// A stopped store, which no broker can open for as long as the value lives.
pub struct Site {
    pub id: StoreId,
    folders: BTreeMap<LogId, PathBuf>,
    _locks: Vec<File>,
}

impl Site {
    /// The shards live in `shard_parents` if any are given.
    pub fn open(root: &Path, shard_parents: &[PathBuf]) -> Result<Self> {
        let own = [root.to_owned()];
        let parents = if shard_parents.is_empty() { &own } else { shard_parents };
        let mut present =
            Vec::from_iter(own.iter().chain(parents).filter_map(|path| path.canonicalize().ok()));
        present.sort();
        present.dedup();
        let locks = present.iter().map(|folder| lock(folder)).collect::<std::result::Result<_, _>>();
        let locks = locks.map_err(|error| match error {
            RootError::InUse(folder) => OfflineError::InUse(folder),
            other => OfflineError::Root(other),
        })?;

        refuse_half_imported(root).map_err(OfflineError::Root)?;

        let mut folders = find_shards(parents).map_err(OfflineError::Root)?;
        for shard in (0..LogId::CATALOG.0).map(LogId) {
            let place = |parent: &PathBuf| parent.join(shard_name(shard));
            let dealt = place(&parents[usize::from(shard.0) % parents.len()]);
            folders
                .entry(shard)
                .or_insert_with(|| parents.iter().map(place).find(|path| path.is_dir()).unwrap_or(dealt));
        }
        folders.insert(LogId::CATALOG, root.join("catalog"));

        // The catalog's word counts first, as it does at a start.
        let files = || folders.values().rev().flat_map(|folder| log_files(folder));
        let first = files().next().ok_or_else(|| OfflineError::NoStore(root.into()))?;
        let id = files().find_map(|path| store_of(&read_header(&path).ok()?));
        let what = "no whole header in this or any other file".into();
        let id = id.ok_or(StoreError::Damaged { path: first, byte: 0, what })?;
        Ok(Self { id, folders, _locks: locks })
    }

    /// For a store that this process has claimed, and whose logs are closed. `root` holds the locks.
    pub fn of(root: &Root) -> Self {
        let folders = (0..=LogId::CATALOG.0).map(LogId).map(|log| (log, root.log_folder(log)));
        Self { id: root.id, folders: folders.collect(), _locks: Vec::new() }
    }

    /// It need not exist.
    pub fn folder(&self, log: LogId) -> &Path {
        &self.folders[&log]
    }

    /// One more than the highest shard that has a file.
    pub fn shard_count(&self) -> usize {
        (0..LogId::CATALOG.0)
            .rfind(|&shard| self.has_files(LogId(shard)))
            .map_or(0, |last| usize::from(last) + 1)
    }

    pub fn has_files(&self, log: LogId) -> bool {
        !log_files(self.folder(log)).is_empty()
    }
}

/// The files that a log keeps under their own names, which an archive's are not.
fn log_files(folder: &Path) -> Vec<PathBuf> {
    let name = |path: PathBuf| Some(path.file_name()?.to_str()?.to_owned());
    let names = Vec::from_iter(files_in(folder).into_iter().filter_map(name));
    let of_kind = |kind: Kind| kind.positions(&names).into_iter().map(move |at| folder.join(kind.name(at)));
    [Kind::Mark, Kind::Segment, Kind::Base, Kind::Snapshot, Kind::Index]
        .into_iter()
        .flat_map(of_kind)
        .collect()
}
