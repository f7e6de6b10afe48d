//! The members of a broker group, as masters and controllers tell them apart.

use serde::{Deserialize, Serialize};

/// One copy of a group's data. A copy that may have lost something is another copy, so it leaves every in-sync set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CopyId {
    /// Drawn at random for an empty store.
    pub disk: u64,
    /// Grows when damage is found, and at a start after a reboot that may have taken unsynced writes.
    pub generation: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Member {
    /// Its `brokerId` while it is not the master.
    pub id: u64,
    pub copy: CopyId,
}

/// How much a copy holds. It decides an election only where no copy is known to hold everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Progress {
    /// The counter of the last epoch of any shard; 0 only for an empty store.
    pub epoch: u32,
    /// The lengths of all logs, added up.
    pub bytes: u64,
}
