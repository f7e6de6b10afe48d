//! The file in which an elected member keeps which copy it is.
//!
//! A controller trusts a copy in the in-sync set to hold every committed record. So whenever that is in doubt, the
//! copy must become another one, durably, before the controller hears from it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rmq_engine::member::CopyId;
use serde::{Deserialize, Serialize};

use super::life::off_this_thread;
use crate::config::{Config, Flush};

const NAME: &str = "member";
const TEMPORARY_NAME: &str = "member.tmp";
/// The file is this with its version, a line of JSON, and the CRC-32 of both lines.
const TITLE: &str = "rmq-shard member ";
const VERSION: u32 = 1;
const BYTES_MAX: u64 = 4096;
const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Record {
    copy: CopyId,
    issued_id: Option<u64>,
    /// The last in which it led or followed. Following an earlier one could cut off what was committed since.
    term: u64,
    /// The boot in which writes were acknowledged that may not be synced yet.
    unsynced_in: Option<String>,
    /// The inode and birth time of the file itself, which differ in a store that was restored from a backup.
    original: (u64, u64),
}

#[derive(Clone)]
pub struct MemberFile {
    root: PathBuf,
    shard_roots: Vec<PathBuf>,
    record: Record,
}

impl MemberFile {
    /// Decides which copy the store is now. That counts only once it is [written](Self::write).
    pub async fn read(config: &Config) -> Result<Self> {
        let (root, shard_roots, flush) =
            (config.store_root.clone(), config.commit_log_roots.clone(), config.flush);
        off_this_thread(move || {
            // If the kernel does not say, every start may follow a reboot.
            let boot = fs::read_to_string(BOOT_ID_PATH).unwrap_or_else(|_| fastrand::u64(..).to_string());
            let record = review(&root, boot.trim(), flush)?;
            Ok(Self { root, shard_roots, record })
        })
        .await
    }

    pub fn copy(&self) -> CopyId {
        self.record.copy
    }

    pub fn issued_id(&self) -> Option<u64> {
        self.record.issued_id
    }

    pub fn term(&self) -> u64 {
        self.record.term
    }

    pub fn may_have_unsynced_writes(&self) -> bool {
        self.record.unsynced_in.is_some()
    }

    pub async fn write(&mut self) -> Result<()> {
        let Self { root, record, .. } = self.clone();
        // A full disk must not keep a member from starting.
        let is_written =
            |root: &Path, record: &Record| load(root).is_ok_and(|it| it == Some((record.clone(), true)));
        off_this_thread(move || if is_written(&root, &record) { Ok(()) } else { store(&root, record) }).await
    }

    pub async fn keep_id(&mut self, id: Option<u64>) -> Result<()> {
        self.record.issued_id = id;
        self.write().await
    }

    pub async fn keep_term(&mut self, term: u64) -> Result<()> {
        self.record.term = self.record.term.max(term);
        self.write().await
    }

    pub async fn raise_generation(&mut self) -> Result<()> {
        self.record.raise_generation();
        self.write().await
    }

    /// Call it when no broker writes any more.
    pub async fn note_clean_stop(&mut self) -> Result<()> {
        if self.record.unsynced_in.take().is_none() {
            return Ok(());
        }
        let Self { root, shard_roots, record } = self.clone();
        off_this_thread(move || {
            // The last life may not have opened every log that an earlier one wrote.
            for folder in shard_roots.iter().chain([&root]) {
                let synced = File::open(folder).and_then(|folder| Ok(rustix::fs::syncfs(folder)?));
                synced.with_context(|| format!("cannot sync {}", folder.display()))?;
            }
            store(&root, record)
        })
        .await
    }
}

/// For a store that is about to change outside its group. It does nothing to one that was never elected.
pub fn distrust(root: &Path) -> Result<()> {
    let Some((mut record, _)) = load(root)? else { return Ok(()) };
    record.raise_generation();
    store(root, record)
}

impl Record {
    /// By a random step, since counting on from a backup's number would repeat one that was used after the backup.
    fn raise_generation(&mut self) {
        self.copy.generation = self.copy.generation.wrapping_add(fastrand::u32(1..1 << 24));
    }
}

fn review(root: &Path, boot: &str, flush: Flush) -> Result<Record> {
    let has_logs = fs::read_dir(root.join("catalog")).is_ok_and(|mut files| files.next().is_some());
    let mut record = match load(root)? {
        Some((mut record, is_original)) if has_logs => {
            let has_rebooted = record.unsynced_in.take_if(|earlier| earlier != boot).is_some();
            if has_rebooted || !is_original {
                let cause =
                    if is_original { "a reboot under ASYNC_FLUSH" } else { "being copied or restored" };
                tracing::warn!(
                    "after {cause} this store may lack messages, so it cannot be elected until it has caught up"
                );
                record.raise_generation();
            }
            record
        }
        other => Record {
            copy: CopyId { disk: fastrand::u64(..), generation: 0 },
            issued_id: other.and_then(|(record, _)| record.issued_id),
            ..Record::default()
        },
    };
    if flush == Flush::Async {
        record.unsynced_in = Some(boot.into());
    }
    Ok(record)
}

/// With whether the file is the very one that was written. A damaged file is no file, which makes a new copy.
fn load(root: &Path) -> Result<Option<(Record, bool)>> {
    let (path, mut bytes) = (root.join(NAME), Vec::new());
    let read =
        File::open(&path).and_then(|file| (&file).take(BYTES_MAX).read_to_end(&mut bytes).and(birth(&file)));
    let original = match read {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let lines = || {
        let (checked, checksum) = str::from_utf8(&bytes).ok()?.trim_end().rsplit_once('\n')?;
        let (title, json) = checked.split_once('\n')?;
        let version: u32 = title.strip_prefix(TITLE)?.parse().ok()?;
        (checksum == checksum_of(checked)).then_some((version, json))
    };
    let record: Option<Record> = match lines() {
        Some((VERSION, json)) => serde_json::from_str(json).ok(),
        Some((version, _)) => bail!(
            "{} has format {version}, and this version reads format {VERSION}; run the version that wrote it",
            path.display()
        ),
        None => None,
    };
    if record.is_none() {
        tracing::warn!("{} is damaged, so this store counts as a new member of its group", path.display());
    }
    Ok(record.map(|record| {
        let is_original = record.original == original;
        (record, is_original)
    }))
}

fn store(root: &Path, record: Record) -> Result<()> {
    let replace = || {
        let mut file = File::create(root.join(TEMPORARY_NAME))?;
        let record = Record { original: birth(&file)?, ..record };
        let checked = format!("{TITLE}{VERSION}\n{}", serde_json::to_string(&record)?);
        file.write_all(format!("{checked}\n{}\n", checksum_of(&checked)).as_bytes())?;
        file.sync_all()?;
        fs::rename(root.join(TEMPORARY_NAME), root.join(NAME))?;
        File::open(root)?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", root.join(NAME).display()))
}

fn checksum_of(text: &str) -> String {
    format!("{:08x}", crc32fast::hash(text.as_bytes()))
}

fn birth(file: &File) -> io::Result<(u64, u64)> {
    let metadata = file.metadata()?;
    let born_at = metadata.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    Ok((metadata.ino(), born_at.unwrap_or_default().as_nanos() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A store with logs that has run in boot "a", and the copy that it was.
    fn store_of(flush: Flush) -> (tempfile::TempDir, CopyId) {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("catalog")).unwrap();
        fs::write(root.path().join("catalog/segment"), "").unwrap();
        let record = Record { issued_id: Some(2), ..review(root.path(), "a", flush).unwrap() };
        store(root.path(), record.clone()).unwrap();
        (root, record.copy)
    }

    fn copy_in(root: &tempfile::TempDir, boot: &str) -> CopyId {
        let record = review(root.path(), boot, Flush::Sync).unwrap();
        store(root.path(), record.clone()).unwrap();
        record.copy
    }

    #[test]
    fn only_a_reboot_over_unsynced_writes_makes_a_copy_suspect() {
        let (root, copy) = store_of(Flush::Sync);
        assert_eq!([copy_in(&root, "a"), copy_in(&root, "b")], [copy, copy]);

        let (root, copy) = store_of(Flush::Async);
        let [same_boot, rebooted, rebooted_again] = ["a", "b", "c"].map(|boot| copy_in(&root, boot));
        assert!(rebooted.generation > copy.generation && rebooted.disk == copy.disk);
        assert_eq!([same_boot, rebooted_again], [copy, rebooted]);
    }

    #[test]
    fn a_restored_or_distrusted_store_is_suspect() {
        let (root, copy) = store_of(Flush::Sync);
        let (file, backup) = (root.path().join(NAME), root.path().join("backup"));
        fs::copy(&file, &backup).unwrap();
        fs::rename(backup, file).unwrap();
        let restored = copy_in(&root, "a");
        assert!(restored != copy && restored.disk == copy.disk);
        distrust(root.path()).unwrap();
        let distrusted = copy_in(&root, "a");
        assert!(![copy, restored].contains(&distrusted) && distrusted.disk == copy.disk);
    }

    #[test]
    fn a_store_without_its_logs_or_with_any_damage_to_the_file_is_a_new_disk() {
        let (root, copy) = store_of(Flush::Sync);
        let (path, whole) = (root.path().join(NAME), fs::read(root.path().join(NAME)).unwrap());
        for index in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[index] ^= 0x41;
            fs::write(&path, damaged).unwrap();
            assert_ne!(review(root.path(), "a", Flush::Sync).unwrap().copy.disk, copy.disk, "byte {index}");
        }
        fs::write(&path, whole).unwrap();
        fs::remove_dir_all(root.path().join("catalog")).unwrap();
        let wiped = review(root.path(), "a", Flush::Sync).unwrap();
        assert!(wiped.copy.disk != copy.disk && wiped.issued_id == Some(2));
    }

    #[test]
    fn a_term_outlives_the_process() {
        let (root, _) = store_of(Flush::Sync);
        store(root.path(), Record { term: 7, ..review(root.path(), "a", Flush::Sync).unwrap() }).unwrap();
        assert_eq!(review(root.path(), "b", Flush::Sync).unwrap().term, 7);
    }

    #[test]
    fn a_later_format_is_refused() {
        let (root, _) = store_of(Flush::Sync);
        let later = format!("{TITLE}2\n{{}}");
        fs::write(root.path().join(NAME), format!("{later}\n{}\n", checksum_of(&later))).unwrap();
        assert!(review(root.path(), "a", Flush::Sync).unwrap_err().to_string().contains("has format 2"));
    }
}
