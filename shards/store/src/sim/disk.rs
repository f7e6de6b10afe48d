//! The simulated disk implements the traits of this crate as it ships. Unit tests are a second copy of the crate.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use rmq_sim::{SimDisk, SimFile, contract};

use crate::disk::{Access, Disk, DiskFile};

impl Disk for SimDisk {
    type File = SimFile;

    fn path(&self, name: &str) -> PathBuf {
        contract::Disk::path(self, name)
    }

    async fn list(&self) -> io::Result<Vec<String>> {
        contract::Disk::list(self).await
    }

    async fn open(&self, name: &str, access: Access) -> io::Result<SimFile> {
        let access = match access {
            Access::Read => contract::Access::Read,
            Access::Create => contract::Access::Create,
            Access::WriteSynced => contract::Access::WriteSynced,
            Access::WriteBuffered => contract::Access::WriteBuffered,
            Access::Trim => contract::Access::Trim,
        };
        contract::Disk::open(self, name, access).await
    }

    async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        contract::Disk::rename(self, from, to).await
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        contract::Disk::remove(self, name).await
    }

    async fn sync_folder(&self) -> io::Result<()> {
        contract::Disk::sync_folder(self).await
    }

    async fn map(&self, name: &str, range: Range<u64>) -> io::Result<Bytes> {
        contract::Disk::map(self, name, range).await
    }

    async fn sleep(&self, duration: Duration) {
        contract::Disk::sleep(self, duration).await;
    }

    async fn yield_now(&self) {
        contract::Disk::yield_now(self).await;
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        contract::Disk::offload(self, work).await
    }
}

impl DiskFile for SimFile {
    type Data = Vec<u8>;

    async fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        contract::DiskFile::read(self, offset, length).await
    }

    async fn write(&self, offset: u64, length: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        contract::DiskFile::write(self, offset, length, fill).await
    }

    async fn sync(&self) -> io::Result<()> {
        contract::DiskFile::sync(self).await
    }

    async fn allocate(&self, length: u64) -> io::Result<()> {
        contract::DiskFile::allocate(self, length).await
    }

    async fn truncate(&self, length: u64) -> io::Result<()> {
        contract::DiskFile::truncate(self, length).await
    }
}
