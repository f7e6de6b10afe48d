//! A folder on a real disk, through calls that block. It is for tools, which must work without io_uring.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use event_listener::Event;
use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate};

use super::{Access, Disk, DiskFile};

pub(crate) struct PlainDisk {
    folder: PathBuf,
}

impl PlainDisk {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }
}

#[cfg(test)]
thread_local! {
    /// How many more names may change before every change fails, as if the process had died.
    pub(crate) static CHANGES_LEFT: std::cell::Cell<u64> = const { std::cell::Cell::new(u64::MAX) };
}

fn change_name(change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    #[cfg(test)]
    CHANGES_LEFT.set(CHANGES_LEFT.get().checked_sub(1).ok_or(io::ErrorKind::Interrupted)?);
    change()
}

impl Disk for PlainDisk {
    type File = PlainFile;

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    async fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.folder)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    async fn open(&self, name: &str, access: Access) -> io::Result<PlainFile> {
        let mut options = OpenOptions::new();
        options.read(true).write(access != Access::Read).mode(0o640);
        options.create(access == Access::Create).truncate(access == Access::Create);
        options.custom_flags(if access == Access::WriteSynced { libc::O_DSYNC } else { 0 });
        let file = options.open(self.path(name))?;
        match access {
            // A check must see what the disk holds, not what the kernel remembers of it.
            Access::Read => _ = fadvise(&file, 0, None, Advice::DontNeed),
            // What root makes must still open for the broker's user. Nobody else may do this, or needs to.
            Access::Create => {
                let folder = fs::metadata(&self.folder)?;
                let _ = fchown(&file, Some(folder.uid()), Some(folder.gid()));
            }
            _ => {}
        }
        Ok(PlainFile(file))
    }

    async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        change_name(|| fs::rename(self.path(from), self.path(to)))
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        change_name(|| fs::remove_file(self.path(name)))
    }

    async fn sync_folder(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }

    /// A copy, so that a bad sector is an error and not a signal.
    async fn map(&self, name: &str, range: Range<u64>) -> io::Result<Bytes> {
        let file = self.open(name, Access::Read).await?;
        if file.length()? < range.end {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(file.read(range.start, (range.end - range.start) as usize).await?.into())
    }

    async fn sleep(&self, duration: Duration) {
        let over = Event::new();
        let listener = over.listen();
        std::thread::spawn(move || {
            std::thread::sleep(duration);
            over.notify(1);
        });
        listener.await;
    }

    async fn yield_now(&self) {
        futures_lite::future::yield_now().await;
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        work()
    }
}

pub(crate) struct PlainFile(File);

impl PlainFile {
    pub fn length(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }
}

impl DiskFile for PlainFile {
    type Data = Vec<u8>;

    async fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length()?.saturating_sub(offset).min(length as u64) as usize];
        self.0.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    async fn write(&self, offset: u64, length: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        let mut buffer = vec![0; length];
        fill(&mut buffer);
        self.0.write_all_at(&buffer, offset)
    }

    async fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    async fn allocate(&self, length: u64) -> io::Result<()> {
        Ok(fallocate(&self.0, FallocateFlags::empty(), 0, length)?)
    }

    async fn truncate(&self, length: u64) -> io::Result<()> {
        self.0.set_len(length)
    }
}
