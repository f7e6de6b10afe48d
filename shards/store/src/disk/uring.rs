//! A folder on a real disk, through the io_uring of the core that uses it.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use bytes::Bytes;
use rmq_runtime::{File, offload};
use rustix::fs::{FlockOperation, OFlags, flock};

use super::buffer::Buffer;
use super::device::{Device, Lane};
use super::staging::{self, Work};
use super::{Access, Disk, DiskFile};

const SHRINK_STEP_BYTES: u64 = 512 << 10;
/// A read that began before its file was replaced soon ends. A backup that has the file open need not.
const READER_WAIT: Duration = Duration::from_millis(5);
const READER_WAITS_MAX: usize = 20;

/// Whether the file has no name left, not even a backup's hard link, and no process has it open or mapped elsewhere.
fn is_abandoned(file: &impl AsFd) -> bool {
    let descriptor = file.as_fd();
    // SAFETY: this command takes only integers.
    let lease =
        |kind: libc::c_int| unsafe { libc::fcntl(descriptor.as_raw_fd(), libc::F_SETLEASE, kind) } == 0;
    // The kernel grants a write lease only to a file's one opener.
    rustix::fs::fstat(descriptor).is_ok_and(|status| status.st_nlink == 0)
        && lease(libc::F_WRLCK)
        && lease(libc::F_UNLCK)
}

fn open(path: &Path, access: Access) -> io::Result<fs::File> {
    let mut options = fs::File::options();
    options.read(true).write(access != Access::Read).mode(0o640);
    options.create(access == Access::Create).truncate(access == Access::Create);
    let file =
        options.custom_flags(if access == Access::WriteSynced { libc::O_DSYNC } else { 0 }).open(path)?;
    // A tmpfs has no device, and before Linux 6.6 refuses the flag.
    if access != Access::WriteBuffered && rustix::fs::fstatfs(&file)?.f_type != libc::TMPFS_MAGIC {
        rustix::fs::fcntl_setfl(&file, rustix::fs::fcntl_getfl(&file)? | OFlags::DIRECT)?;
    }
    Ok(file)
}

#[derive(Clone)]
pub struct UringDisk {
    folder: PathBuf,
    lane: Rc<Lane>,
}

impl UringDisk {
    /// The folder must exist.
    pub fn new(folder: PathBuf) -> Self {
        Self::on(folder, Arc::new(Device::new(Duration::ZERO)))
    }

    /// For a folder that shares its device with other logs.
    pub fn on(folder: PathBuf, device: Arc<Device>) -> Self {
        Self { folder, lane: Rc::new(Lane::new(device)) }
    }

    pub(super) async fn sizes(&self) -> io::Result<Vec<(String, u64)>> {
        let folder = self.folder.clone();
        // A file may go between the listing and the look at it.
        let size =
            |entry: fs::DirEntry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.len()));
        offload(move || Ok(fs::read_dir(folder)?.flatten().filter_map(size).collect())).await
    }

    /// A killed process's direct writes can land after it is gone. They keep its file open, and so its
    /// lock held, until they have: waiting for that lock keeps them from landing on top of ours.
    async fn wait_for_earlier_writers(&self, file: &File) -> io::Result<()> {
        loop {
            match flock(file, FlockOperation::NonBlockingLockExclusive) {
                Err(rustix::io::Errno::WOULDBLOCK) => self.sleep(Duration::from_millis(1)).await,
                outcome => return Ok(outcome?),
            }
        }
    }
}

impl Disk for UringDisk {
    type File = UringFile;

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    async fn list(&self) -> io::Result<Vec<String>> {
        let folder = self.folder.clone();
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        self.offload(move || fs::read_dir(folder)?.map(name).collect()).await
    }

    async fn open(&self, name: &str, access: Access) -> io::Result<UringFile> {
        let path = self.path(name);
        let file = File::from(offload(move || open(&path, access)).await?);
        let is_log = matches!(access, Access::WriteSynced | Access::WriteBuffered);
        if is_log {
            self.wait_for_earlier_writers(&file).await?;
        }
        Ok(UringFile { file, lane: self.lane.clone(), is_direct: access != Access::WriteBuffered, is_log })
    }

    async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let (from, to) = (self.path(from), self.path(to));
        self.offload(move || fs::rename(from, to)).await
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        let path = self.path(name);
        self.offload(move || fs::remove_file(path)).await
    }

    async fn sync_folder(&self) -> io::Result<()> {
        let folder = self.folder.clone();
        self.offload(move || fs::File::open(folder)?.sync_all()).await
    }

    /// On a volume mounted with `discard`, freeing a whole segment stops every write, and the thread that
    /// closes it, for tens of milliseconds. So the file is cut down first, in steps and off the core.
    async fn dispose(&self, file: UringFile) {
        let Ok(mut length) = file.file.offload(fs::File::metadata).await.map(|it| it.len()) else { return };
        let mut waits = 0..READER_WAITS_MAX;
        while !is_abandoned(&file.file) {
            if length <= SHRINK_STEP_BYTES || waits.next().is_none() {
                return;
            }
            self.sleep(READER_WAIT).await;
        }
        while length > 0 {
            length =
                if self.lane.device.is_appending() { length.saturating_sub(SHRINK_STEP_BYTES) } else { 0 };
            // Whatever this fails to free, closing the file does.
            let _ = self.lane.background(SHRINK_STEP_BYTES as usize, file.truncate(length)).await;
        }
    }

    fn is_appending(&self) -> bool {
        self.lane.device.is_appending()
    }

    async fn map(&self, name: &str, range: Range<u64>) -> io::Result<Bytes> {
        let path = self.path(name);
        self.offload(move || {
            let file = fs::File::open(path)?;
            // Touching a mapped page past the end of the file would kill the process.
            if file.metadata()?.len() < range.end {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut options = memmap2::MmapOptions::new();
            options.offset(range.start).len((range.end - range.start) as usize).populate();
            // SAFETY: mapped files are only ever replaced by a rename, never written or truncated,
            // and the store's lock keeps other brokers out.
            Ok(Bytes::from_owner(unsafe { options.map(&file) }?))
        })
        .await
    }

    fn next_sync_in(&self) -> Duration {
        self.lane.device.next_sync_in()
    }

    async fn sleep(&self, duration: Duration) {
        rmq_runtime::sleep(duration).await;
    }

    async fn yield_now(&self) {
        rmq_runtime::yield_now().await;
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        offload(work).await
    }
}

pub struct UringFile {
    file: File,
    lane: Rc<Lane>,
    is_direct: bool,
    /// It takes appends, which wait for nothing. All other reads and writes are background work.
    is_log: bool,
}

impl UringFile {
    fn buffer(&self, work: Work, length: usize) -> Buffer {
        let may_stage = self.is_direct && self.lane.device.uses_huge_pages;
        Buffer::new(may_stage.then(|| staging::reserve(work, length)).flatten(), length)
    }
}

impl DiskFile for UringFile {
    type Data = Buffer;

    async fn read(&self, offset: u64, length: usize) -> io::Result<Buffer> {
        let read = async { self.file.read_at(self.buffer(Work::Background, length), offset).await };
        self.lane.background(length, read).await.map(|(count, buffer)| buffer.cut_to(count))
    }

    async fn write(&self, offset: u64, length: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        let write = async {
            let mut buffer = self.buffer(if self.is_log { Work::Appends } else { Work::Background }, length);
            fill(&mut buffer);
            self.file.write_all_at(buffer, offset).await
        };
        if self.is_log {
            self.lane.note_append(length);
            write.await
        } else {
            Box::pin(self.lane.background(length, write)).await
        }
    }

    async fn sync(&self) -> io::Result<()> {
        self.file.sync_data().await
    }

    async fn allocate(&self, length: u64) -> io::Result<()> {
        self.file.allocate(length).await
    }

    async fn truncate(&self, length: u64) -> io::Result<()> {
        self.file.offload(move |file| file.set_len(length)).await
    }
}

#[test]
fn a_file_is_abandoned_only_without_links_readers_and_mappings() {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("file"), folder.path().join("link"));
    fs::write(&path, "bytes").unwrap();
    fs::hard_link(&path, &link).unwrap();
    let ours = fs::File::options().read(true).write(true).open(&path).unwrap();
    fs::remove_file(&path).unwrap();
    assert!(!is_abandoned(&ours));

    let reader = fs::File::open(&link).unwrap();
    fs::remove_file(&link).unwrap();
    assert!(!is_abandoned(&ours));
    // SAFETY: nothing changes the file.
    let mapping = unsafe { memmap2::Mmap::map(&reader) }.unwrap();
    drop(reader);
    assert!(!is_abandoned(&ours));
    drop(mapping);
    assert!(is_abandoned(&ours));
}
