//! The file that says that a store is being imported. It is synced before the first log is made, and removed
//! after the last is checked, so no crash leaves a part that looks like a whole.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::file::store_of;
use crate::root::{files_in, read_header};
use crate::{Root, RootError, StoreError, StoreId};

const MARKER: &str = "importing";
/// The marker is this line, which has its format version, and the new store's id.
const MARKER_TITLE: &str = "rmq-shard importing 1\n";
const REPORT: &str = "import-report.txt";
const REPORT_TITLE: &str = "rmq-shard import report 1\n";

pub(crate) fn refuse_half_imported(folder: &Path) -> Result<(), RootError> {
    if folder.join(MARKER).exists() { Err(RootError::HalfImported(folder.into())) } else { Ok(()) }
}

impl Root {
    /// Refuses a folder that holds a finished store.
    pub fn check_for_import(folder: &Path) -> Result<(), RootError> {
        let catalog = folder.join("catalog");
        if files_in(&catalog).is_empty() || folder.join(MARKER).exists() {
            return Ok(());
        }
        Err(RootError::NotEmpty(catalog))
    }

    /// Claims the folders for a new store, which no broker opens before [`Root::finish_import`].
    /// It deletes the logs that an unfinished import has left there, and never any others.
    pub fn claim_for_import(
        folder: &Path,
        shard_parents: &[PathBuf],
        id: StoreId,
    ) -> Result<Self, RootError> {
        let mut root = Self::lock_all(folder, shard_parents, id)?;
        let unfinished = marked_id(&folder.join(MARKER));
        let shards = std::mem::take(&mut root.shard_folders).into_values();
        let logs = Vec::from_iter(shards.chain([root.catalog_folder.clone()]));
        let files = Vec::from_iter(logs.iter().flat_map(|log| files_in(log)));
        let is_left_over = |path: &&PathBuf| {
            unfinished.is_some() && read_header(path).ok().and_then(|header| store_of(&header)) == unfinished
        };
        if let Some(other) = files.iter().find(|path| !is_left_over(path)) {
            return Err(RootError::NotEmpty(other.clone()));
        }
        for path in &files {
            fs::remove_file(path).map_err(failed("remove", path))?;
        }
        // Or a power loss could bring back files that the next marker does not name.
        for log in logs.iter().filter(|log| log.exists()) {
            sync_folder(log)?;
        }
        publish(folder, MARKER, &format!("{MARKER_TITLE}{:016x}\n", id.0))?;
        Ok(root)
    }

    /// Makes the store one that a broker opens, and gives the file that keeps `report`.
    pub fn finish_import(&self, report: &str) -> Result<PathBuf, StoreError> {
        let folder = self.catalog_folder.parent().expect("the catalog lies in the store's folder");
        publish(folder, REPORT, &format!("{REPORT_TITLE}{report}"))?;
        let marker = folder.join(MARKER);
        fs::remove_file(&marker).map_err(failed("remove", &marker))?;
        sync_folder(folder).map(|()| folder.join(REPORT))
    }
}

fn marked_id(marker: &Path) -> Option<StoreId> {
    let mut text = String::new();
    File::open(marker).ok()?.take(256).read_to_string(&mut text).ok()?;
    u64::from_str_radix(text.strip_prefix(MARKER_TITLE)?.trim_end(), 16).ok().map(StoreId)
}

fn publish(folder: &Path, name: &str, text: &str) -> Result<(), StoreError> {
    let (path, temporary) = (folder.join(name), folder.join(format!("{name}.tmp")));
    let write = || {
        let mut file = File::create(&temporary)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&temporary, &path)
    };
    write().map_err(failed("write", &path))?;
    sync_folder(folder)
}

fn sync_folder(folder: &Path) -> Result<(), StoreError> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed("sync", folder))
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |cause| StoreError::Io { action, path: path.into(), cause }
}
