//! One shard's storage: a CommitLog, the ConsumeQueues derived from it, and snapshots, over a [`Disk`].
//!
//! The log is the only truth. State is the last snapshot plus the records after it.
//! `docs/store-internals.md` describes the files.

mod backlog;
mod batch;
mod cache;
mod checkpoint;
mod compaction;
pub mod disk;
mod drafts;
mod error;
mod file;
mod gauges;
mod held;
mod ids;
mod import;
mod light;
mod log;
mod lookup;
pub mod offline;
mod queue;
mod read;
mod recovery;
pub mod replication;
mod retention;
mod root;
mod seek;
#[cfg(test)]
mod sim;
mod store;
mod wait;

pub use batch::BatchTerms;
pub use compaction::{Compacted, Compaction};
pub use disk::Disk;
pub use drafts::{Drafts, Receipt, Summary, Terms};
pub use error::{NoSpace, StoreError};
pub use gauges::{CacheGauges, Counts, StoreGauges};
pub use held::Held;
pub use ids::{Epoch, LogId, Position, QueueKey, StoreId};
pub use light::{Place, Pointer, Pointers};
pub use lookup::{Found, KeyQuery};
pub use read::{Limit, Read, ReadRequest};
pub use retention::{Cleaned, Policy, Round, Rule, SegmentSize};
pub use root::{Root, RootError, apache_store_file, prepare_archive_folder};
pub use seek::{Bounds, Listed};
pub use store::{Flush, Machine, Options, Store};
