//! A folder on a real disk, through the io_uring of the core that uses it.

use std::ops::{Deref, Range};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use bytes::Bytes;
use glommio::io::{BufferedFile, DmaFile, OpenOptions, ReadResult};
use rmq_clock::uninterrupted;
use rustix::fs::{FlockOperation, flock};

use super::device::{Device, Lane};
use super::staging::{self, Room, Work};
use super::{Access, Disk, DiskFile};

/// Still about a quarter of a CPU that the core keeps busy.
const HELPER_NICENESS: i32 = 5;

const SHRINK_STEP_BYTES: u64 = 512 << 10;
/// A read that began before its file was replaced soon ends. A backup that has the file open need not.
const READER_WAIT: Duration = Duration::from_millis(5);
const READER_WAITS_MAX: usize = 20;

/// Whether the file has no name left, not even a backup's hard link, and no process has it open or mapped elsewhere.
fn is_abandoned(file: &impl AsRawFd) -> bool {
    // SAFETY: `file` owns the descriptor, and outlives this borrow.
    let descriptor = unsafe { BorrowedFd::borrow_raw(file.as_raw_fd()) };
    // SAFETY: this command takes only integers.
    let lease = |kind: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) } == 0;
    // The kernel grants a write lease only to a file's one opener.
    rustix::fs::fstat(descriptor).is_ok_and(|status| status.st_nlink == 0)
        && lease(libc::F_WRLCK)
        && lease(libc::F_UNLCK)
}

/// glommio looks at the path again once it has opened the file, and panics if the file or its disk has just gone.
/// So it is given the path of a descriptor, which stays.
async fn open_direct(mut options: OpenOptions, path: &Path) -> glommio::Result<DmaFile, ()> {
    let anchor = options.buffered_open(path).await?;
    options.create(false).truncate(false);
    let file = match options.dma_open(format!("/proc/self/fd/{}", anchor.as_raw_fd())).await {
        // Without /proc, or before Linux 5.12, whose io_uring has no /proc/self.
        Err(_) => options.dma_open(path).await,
        opened => opened,
    };
    let _ = anchor.close().await;
    file
}

/// Runs blocking work on the core's helper thread.
pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let politely = || {
        // The helper shares the core's CPU, and should use the time in which the core waits for I/O.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), HELPER_NICENESS);
        work()
    };
    uninterrupted(glommio::executor().spawn_blocking(politely)).await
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
    async fn wait_for_earlier_writers(&self, file: &impl AsRawFd) -> io::Result<()> {
        // SAFETY: `file` owns the descriptor, and outlives this borrow.
        let descriptor = unsafe { BorrowedFd::borrow_raw(file.as_raw_fd()) };
        loop {
            match flock(descriptor, FlockOperation::NonBlockingLockExclusive) {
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
        let mut options = OpenOptions::new();
        options.read(true).write(access != Access::Read).mode(0o640);
        options.create(access == Access::Create).truncate(access == Access::Create);
        options.custom_flags(if access == Access::WriteSynced { libc::O_DSYNC } else { 0 });
        let open = async move {
            let handle = match access {
                Access::WriteBuffered => options.buffered_open(path).await.map(Handle::Buffered),
                _ => open_direct(options, &path).await.map(Handle::Direct),
            };
            plain(handle).map(|handle| Rc::new(Open(Some(handle))))
        };
        let open = uninterrupted(open).await?;
        let is_log = matches!(access, Access::WriteSynced | Access::WriteBuffered);
        if is_log {
            self.wait_for_earlier_writers(&*open).await?;
        }
        Ok(UringFile { open, lane: self.lane.clone(), is_log })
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
        let Handle::Direct(direct) = file.open.handle() else { return };
        let Ok(mut length) = file.length().await else { return };
        let mut waits = 0..READER_WAITS_MAX;
        while !is_abandoned(direct) {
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
        rmq_clock::sleep(duration).await;
    }

    async fn yield_now(&self) {
        rmq_clock::yield_now().await;
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        offload(work).await
    }
}

pub struct UringFile {
    open: Rc<Open>,
    lane: Rc<Lane>,
    /// It takes appends, which wait for nothing. All other reads and writes are background work.
    is_log: bool,
}

enum Handle {
    Direct(DmaFile),
    Buffered(BufferedFile),
}

/// Each operation holds this until it ends. It is `None` only while it is dropped.
struct Open(Option<Handle>);

impl Open {
    fn handle(&self) -> &Handle {
        self.0.as_ref().expect("an open file")
    }
}

impl AsRawFd for Open {
    fn as_raw_fd(&self) -> RawFd {
        match self.handle() {
            Handle::Direct(file) => file.as_raw_fd(),
            Handle::Buffered(file) => file.as_raw_fd(),
        }
    }
}

impl Drop for Open {
    /// glommio would close it too, but a core that stops could not wait for that, and the file's lock would stay.
    fn drop(&mut self) {
        let handle = self.0.take().expect("an open file");
        drop(uninterrupted(async {
            match handle {
                Handle::Direct(file) => file.close().await,
                Handle::Buffered(file) => file.close().await,
            }
        }));
    }
}

/// Runs an operation of glommio's to its end. The two kinds of file have the same methods, but share no trait.
macro_rules! either {
    ($this:expr, $file:ident => $call:expr) => {{
        let open = $this.open.clone();
        let operation = async move {
            match open.handle() {
                Handle::Direct($file) => $call.await,
                Handle::Buffered($file) => $call.await,
            }
        };
        plain(uninterrupted(operation).await)
    }};
}

impl UringFile {
    async fn length(&self) -> io::Result<u64> {
        either!(self, file => file.file_size())
    }

    fn reserve(&self, work: Work, length: usize) -> Option<Room> {
        self.lane.device.uses_huge_pages.then(|| staging::reserve(work, length)).flatten()
    }
}

pub enum UringData {
    Staged(Room),
    Ordinary(ReadResult),
}

impl Deref for UringData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Staged(room) => room,
            Self::Ordinary(bytes) => bytes,
        }
    }
}

impl DiskFile for UringFile {
    type Data = UringData;

    async fn read(&self, offset: u64, length: usize) -> io::Result<UringData> {
        let read = async {
            match self.open.handle() {
                Handle::Direct(_) if let Some(room) = self.reserve(Work::Background, length) => {
                    let open = self.open.clone();
                    let read = async move { room.read(open.as_raw_fd(), offset).await };
                    uninterrupted(read).await.map(UringData::Staged)
                }
                _ => either!(self, file => file.read_at(offset, length)).map(UringData::Ordinary),
            }
        };
        self.lane.background(length, read).await
    }

    async fn write(&self, offset: u64, length: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        let work = if self.is_log { Work::Appends } else { Work::Background };
        let write = async {
            let open = self.open.clone();
            match self.open.handle() {
                Handle::Direct(_) if let Some(room) = self.reserve(work, length) => {
                    let room = room.filled(fill);
                    uninterrupted(async move { room.write(open.as_raw_fd(), offset).await }).await
                }
                Handle::Direct(file) => {
                    let mut buffer = file.alloc_dma_buffer(length);
                    fill(buffer.as_bytes_mut());
                    let write = async move {
                        let Handle::Direct(file) = open.handle() else { unreachable!("the same file") };
                        file.write_at(buffer, offset).await
                    };
                    plain(uninterrupted(write).await)
                }
                Handle::Buffered(_) => {
                    let mut buffer = vec![0; length];
                    fill(&mut buffer);
                    let write = async move {
                        let Handle::Buffered(file) = open.handle() else { unreachable!("the same file") };
                        file.write_at(buffer, offset).await
                    };
                    plain(uninterrupted(write).await)
                }
            }
        };
        let written = if self.is_log {
            self.lane.device.note_append(length);
            write.await
        } else {
            Box::pin(self.lane.background(length, write)).await
        };
        // A write to a file comes up short only when space runs out.
        if written? == length { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    async fn sync(&self) -> io::Result<()> {
        either!(self, file => file.fdatasync())
    }

    async fn allocate(&self, length: u64) -> io::Result<()> {
        either!(self, file => file.pre_allocate(length, false))
    }

    async fn truncate(&self, length: u64) -> io::Result<()> {
        either!(self, file => file.truncate(length))
    }
}

/// Strips glommio's wrapping, which repeats the path that our own errors give.
fn plain<T>(outcome: glommio::Result<T, ()>) -> io::Result<T> {
    outcome.map_err(|error| match error {
        glommio::GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    })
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

#[test]
fn a_file_that_goes_while_it_is_opened_is_opened_or_missed() {
    let folder = tempfile::tempdir().unwrap();
    let (path, away) = (folder.path().join("file"), folder.path().join("away"));
    fs::write(&path, "bytes").unwrap();
    let disk = UringDisk::new(folder.path().into());
    glommio::LocalExecutor::default().run(rmq_clock::run_and_clear(async {
        let mut opened_count = 0;
        for turns in (0..8).cycle().take(200) {
            // The executor's turns put the move between any two steps of the open.
            let leave = async {
                for _ in 0..turns {
                    disk.offload(|| ()).await;
                }
                fs::rename(&path, &away).unwrap();
            };
            match futures_lite::future::zip(disk.open("file", Access::Read), leave).await.0 {
                Ok(file) => opened_count += file.length().await.unwrap() / 5,
                Err(error) => assert_eq!(error.kind(), io::ErrorKind::NotFound),
            }
            fs::rename(&away, &path).unwrap();
        }
        assert!(opened_count > 0);
    }));
}
