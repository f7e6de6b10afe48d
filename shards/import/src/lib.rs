//! Reads a stopped Apache RocketMQ store into a new store of ours. `docs/migrating.md` says what is carried.
//!
//! [`Plan::survey`] reads the whole source and decides everything, before a byte is written. [`Plan::carry_out`] reads
//! it again to copy it, and then holds the new store's files against what the survey saw. The source is only ever
//! opened for reading, and none of its bytes is trusted.

mod catalog;
mod copy;
mod digest;
mod findings;
mod plan;
mod source;
mod survey;
mod verify;

use std::io;
use std::path::{Path, PathBuf};

pub use findings::Findings;
pub use plan::{Imported, Plan, Totals};
use rmq_broker::import::TargetError;
use rmq_engine::catalog::CatalogError;
pub use source::Source;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} has no config/topics.json; name the folder that is RocketMQ's storePathRootDir", .0.display())]
    NoStore(PathBuf),
    #[error(
        "{} keeps its topics in RocksDB, which cannot be read. Export topics, groups and offsets to JSON files in its \
         config folder with `mqadmin rocksDBConfigToJson`, and import again",
        .0.display()
    )]
    ConfigInRocksDb(PathBuf),
    #[error("RocketMQ is running on {}; stop it with `mqshutdown broker`, and import again", .0.display())]
    Running(PathBuf),
    #[error("{} has changed during the import; keep RocketMQ stopped, and import again", .0.display())]
    Changed(PathBuf),
    #[error("{}: {what}; restore the file from a backup, or mend it", path.display())]
    Unreadable { path: PathBuf, what: String },
    #[error(
        "{} has no CommitLog files, though its queues list messages; name each folder of RocketMQ's storePathCommitLog \
         with --commit-log",
        .0.display()
    )]
    NoCommitLog(PathBuf),
    #[error(
        "{} is part of RocketMQ's store, which is never written to; set storePathRootDir and storePathCommitLog to \
         folders outside it",
        .0.display()
    )]
    TargetInSource(PathBuf),
    #[error("the store has a message of {0} bytes; set maxMessageSize to at least that, and import again")]
    MessageTooLarge(usize),
    #[error("the store names more than {0} queues, which is more than one broker can have")]
    TooManyQueues(usize),
    #[error("cannot set up the catalog: {0}")]
    Catalog(#[from] CatalogError),
    #[error(transparent)]
    Target(#[from] TargetError),
}

type Result<T> = std::result::Result<T, ImportError>;

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> ImportError {
    move |cause| ImportError::Io { path: path.into(), cause }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Survey,
    Copy,
    Verify,
}

/// Is told, about once a mebibyte, how many of a phase's bytes are done, and how many it has.
pub type Progress<'a> = &'a mut dyn FnMut(Phase, u64, u64);

struct Meter<'a> {
    progress: Progress<'a>,
    phase: Phase,
    total: u64,
    told: u64,
}

impl<'a> Meter<'a> {
    const STEP_BYTES: u64 = 1 << 20;

    fn start(progress: Progress<'a>, phase: Phase, total: u64) -> Self {
        progress(phase, 0, total);
        Self { progress, phase, total, told: 0 }
    }

    fn reach(&mut self, done: u64) {
        if done >= self.told + Self::STEP_BYTES && done < self.total {
            self.told = done;
            (self.progress)(self.phase, done, self.total);
        }
    }

    fn finish(self) {
        (self.progress)(self.phase, self.total, self.total);
    }
}
