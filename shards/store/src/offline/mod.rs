//! Checking, reading and repairing a stopped store. All of it blocks, and none of it needs io_uring.
//!
//! A [`Site`] finds and locks the logs. [`Log::survey`] replays one as a start would, but past any damage;
//! [`Log::audit`] then reads all its files and says what is wrong; [`Log::repair`] mends it.
//! Memory follows the count of queues and the size of one segment's index, as the broker's does.

mod audit;
mod ledger;
mod loose;
mod repair;
mod replay;
mod site;
mod source;
mod survey;
#[cfg(test)]
mod tests;
mod walk;

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

pub use loose::{loose_files, read_loose_file};
use rmq_wire::message::Message;
pub use site::Site;
pub use survey::Log;

use crate::{QueueKey, RootError, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum OfflineError {
    #[error("there is no store in {}; name its folder, or pass the broker's own -c and --set", .0.display())]
    NoStore(PathBuf),
    #[error("a broker or another tool is using the store in {}; stop it first", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} is missing, and nothing was changed. Mount it, or pass the broker's storePathCommitLog. To give up all \
         that it held, make it as an empty folder and repair again",
        .0.display()
    )]
    NoFolder(PathBuf),
    #[error("{}: {what}; use the release that wrote this store, or a newer one", path.display())]
    NotUnderstood { path: PathBuf, what: String },
    /// The [`Observer`] gave it.
    #[error(transparent)]
    Output(io::Error),
    #[error(transparent)]
    Root(RootError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

type Result<T> = std::result::Result<T, OfflineError>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The broker would refuse to start, fail a read, or lose something.
    Damage { path: PathBuf, byte: Option<u64>, what: String },
    /// The broker deals with it by itself.
    Harmless { path: PathBuf, what: String },
    /// These messages cannot be read any more.
    Lost { queue: QueueKey, offsets: Range<u64> },
    /// These offsets may have named messages of which no trace is left. A repair skips them.
    Doubtful { queue: QueueKey, offsets: Range<u64> },
    /// Bytes are gone that may have held state records.
    StateInDoubt { path: PathBuf },
    /// What a repair does.
    Step { path: PathBuf, what: String },
}

/// An error ends the work.
pub trait Observer {
    fn finding(&mut self, finding: Finding) -> io::Result<()>;

    /// Each whole message, in the order of its log. Retention has `removed` it if it is below its queue's floor.
    fn message(&mut self, _queue: QueueKey, _message: &Message, _removed: bool) -> io::Result<()> {
        Ok(())
    }
}

fn tell(observer: &mut dyn Observer, finding: Finding) -> Result<()> {
    observer.finding(finding).map_err(OfflineError::Output)
}

/// Stands in for a counter of which no trace is left. It stays well under 32 bits.
fn clock_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs().min(3 << 30))
}

/// `None` for a file that is lost or damaged.
fn if_whole<T>(outcome: std::result::Result<T, StoreError>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_lost_or_damaged() => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}
