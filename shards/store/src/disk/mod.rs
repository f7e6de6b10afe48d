//! All that the store asks of the machine, so that the same code runs on io_uring and in a simulation.

mod buffer;
mod device;
mod host;
mod memory;
pub(crate) mod plain;
mod staging;
mod uring;

use std::io;
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
pub use device::Device;
pub(crate) use device::IN_FLIGHT_BYTES_BESIDE_APPENDS;
pub use host::HostDisk;
pub use memory::MemoryDisk;
pub use staging::HUGE_PAGE_BYTES_PER_CORE;
pub use uring::UringDisk;

/// Every read and write starts and ends on a multiple of this. Power loss may tear a write
/// between any two 512-byte sectors.
pub const BLOCK_BYTES: u64 = 4096;

pub(crate) fn block_start(position: u64) -> u64 {
    position - position % BLOCK_BYTES
}

pub(crate) fn block_end(position: u64) -> u64 {
    position.next_multiple_of(BLOCK_BYTES)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Makes the file, or empties it. Writes are durable after [`DiskFile::sync`].
    Create,
    /// A finished write is durable.
    WriteSynced,
    /// A finished write outlives the process, and is durable after [`DiskFile::sync`].
    WriteBuffered,
    /// Only to truncate a file, which may be open for writing elsewhere.
    Trim,
}

/// One folder. A new, renamed or removed name is durable only after [`Disk::sync_folder`].
#[expect(async_fn_in_trait, reason = "a store never leaves its core, so its futures need not be Send")]
pub trait Disk: 'static {
    type File: DiskFile;

    /// For messages to the operator.
    fn path(&self, name: &str) -> PathBuf;
    async fn list(&self) -> io::Result<Vec<String>>;
    async fn open(&self, name: &str, access: Access) -> io::Result<Self::File>;
    async fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    async fn remove(&self, name: &str) -> io::Result<()>;
    async fn sync_folder(&self) -> io::Result<()>;

    /// Closes a file whose name is durably gone. Where freeing its space all at once would hold up appends, that is spread out.
    async fn dispose(&self, _file: Self::File) {}
    /// Whether any log on the device is taking appends, which background work should leave room for.
    fn is_appending(&self) -> bool {
        false
    }

    /// How long a small synced write had better wait.
    fn next_sync_in(&self) -> Duration {
        Duration::ZERO
    }

    /// Maps part of a file that is never written again, with its pages already in memory.
    async fn map(&self, name: &str, range: Range<u64>) -> io::Result<Bytes>;

    async fn sleep(&self, duration: Duration);
    /// Lets the core's other work run.
    async fn yield_now(&self);
    /// Runs long work where it does not hold up the core.
    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T;
}

#[expect(async_fn_in_trait, reason = "a store never leaves its core, so its futures need not be Send")]
pub trait DiskFile: 'static {
    type Data: Deref<Target = [u8]>;

    /// Gives fewer bytes only at the end of the file.
    async fn read(&self, offset: u64, length: usize) -> io::Result<Self::Data>;
    /// `fill` sets every byte of the buffer. The future must not be dropped before it ends.
    async fn write(&self, offset: u64, length: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<()>;
    async fn sync(&self) -> io::Result<()>;
    /// Reserves space and grows the file to `length`. Unwritten bytes read as zeros.
    async fn allocate(&self, length: u64) -> io::Result<()>;
    async fn truncate(&self, length: u64) -> io::Result<()>;
}
