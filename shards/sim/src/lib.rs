//! What the simulations run on: an executor with virtual time, disks that crash, fail and fill up, and a network
//! that splits. Only tests depend on it. See `docs/testing.md`.

mod disk;
mod executor;
mod media;
mod network;
mod party;
pub mod seeds;

pub use disk::{Device, Lie, STALL_LATENCIES_MAX, SimDisk, SimFile, fill_and_free};
pub use executor::{Executor, Tally, World};
pub use media::{Change, Contents, Inode, Media, NameChange, Ticket};
pub use network::{Host, Network, Socket, Stream};
pub use party::Party;
/// The traits as this crate sees them, for the store's unit tests, which compile a copy of their own.
pub use rmq_store::disk as contract;
