//! The disk of a running broker: a real one, or memory. One type serves both, so that the store is compiled once.

use std::io;
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;

use super::buffer::Buffer;
use super::memory::{MemoryDisk, MemoryFile};
use super::uring::{UringDisk, UringFile};
use super::{Access, Disk, DiskFile};

#[derive(Clone)]
pub enum HostDisk {
    Real(UringDisk),
    Memory(MemoryDisk),
}

pub enum HostFile {
    Real(UringFile),
    Memory(MemoryFile),
}

pub enum HostData {
    Real(Buffer),
    Memory(Vec<u8>),
}

macro_rules! either {
    ($this:expr, $inner:ident => $call:expr) => {
        match $this {
            Self::Real($inner) => $call,
            Self::Memory($inner) => $call,
        }
    };
}

impl HostDisk {
    /// Each file's name and length.
    pub async fn sizes(&self) -> io::Result<Vec<(String, u64)>> {
        match self {
            Self::Real(disk) => disk.sizes().await,
            Self::Memory(disk) => Ok(disk.sizes()),
        }
    }
}

impl Disk for HostDisk {
    type File = HostFile;

    fn path(&self, name: &str) -> PathBuf {
        either!(self, disk => disk.path(name))
    }

    async fn list(&self) -> io::Result<Vec<String>> {
        either!(self, disk => disk.list().await)
    }

    async fn open(&self, name: &str, access: Access) -> io::Result<HostFile> {
        match self {
            Self::Real(disk) => disk.open(name, access).await.map(HostFile::Real),
            Self::Memory(disk) => disk.open(name, access).await.map(HostFile::Memory),
        }
    }

    async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        either!(self, disk => disk.rename(from, to).await)
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        either!(self, disk => disk.remove(name).await)
    }

    async fn sync_folder(&self) -> io::Result<()> {
        either!(self, disk => disk.sync_folder().await)
    }

    async fn dispose(&self, file: HostFile) {
        if let (Self::Real(disk), HostFile::Real(file)) = (self, file) {
            disk.dispose(file).await;
        }
    }

    fn is_appending(&self) -> bool {
        either!(self, disk => disk.is_appending())
    }

    async fn map(&self, name: &str, range: Range<u64>) -> io::Result<Bytes> {
        either!(self, disk => disk.map(name, range).await)
    }

    fn next_sync_in(&self) -> Duration {
        either!(self, disk => disk.next_sync_in())
    }

    async fn sleep(&self, duration: Duration) {
        either!(self, disk => disk.sleep(duration).await)
    }

    async fn yield_now(&self) {
        either!(self, disk => disk.yield_now().await)
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        rmq_runtime::offload(work).await
    }
}

impl DiskFile for HostFile {
    type Data = HostData;

    async fn read(&self, offset: u64, length: usize) -> io::Result<HostData> {
        match self {
            Self::Real(file) => file.read(offset, length).await.map(HostData::Real),
            Self::Memory(file) => file.read(offset, length).await.map(HostData::Memory),
        }
    }

    async fn write(&self, offset: u64, length: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        either!(self, file => file.write(offset, length, fill).await)
    }

    async fn sync(&self) -> io::Result<()> {
        either!(self, file => file.sync().await)
    }

    async fn allocate(&self, length: u64) -> io::Result<()> {
        either!(self, file => file.allocate(length).await)
    }

    async fn truncate(&self, length: u64) -> io::Result<()> {
        either!(self, file => file.truncate(length).await)
    }
}

impl Deref for HostData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        either!(self, data => data)
    }
}
