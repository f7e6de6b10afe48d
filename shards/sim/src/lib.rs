//! What the simulations run on: an executor with virtual time, and disks that crash, fail and fill up.
//! Only tests depend on it. See `docs/simulation.md`.

mod disk;
mod executor;
mod media;
pub mod seeds;

pub use disk::{Device, STALL_LATENCIES_MAX, SimDisk, SimFile, fill_and_free};
pub use executor::{Executor, Tally, World};
pub use media::{Change, Contents, Inode, Media, NameChange, Ticket};
/// The traits as this crate sees them, for the store's unit tests, which compile a copy of their own.
pub use rmq_store::disk as contract;
