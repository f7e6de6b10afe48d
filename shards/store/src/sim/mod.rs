//! A deterministic simulation: the real store on a disk that crashes, fails, fills up and decays, watched
//! by a model of what it has promised. One seed decides everything. See `docs/testing.md`.

mod audit;
mod cleaner;
mod damage;
mod disk;
mod full_disk;
mod held;
mod life;
mod lookups;
mod model;
mod orders;
mod process;
mod readers;
mod regressions;
mod releasers;
mod scenario;
mod spans;
mod tears;
mod tests;
mod writers;

use std::cell::Cell;

/// A mistake that a test can switch on in the store, to show that the simulation notices it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bug {
    /// `Flush::Sync` commits what is only written.
    AnswerBeforeSync,
    /// A new file's name is not synced.
    SkipFolderSync,
    /// Recovery leaves a trimmed tail on the disk, and accepts a batch whatever it chains from.
    TrustStaleTail,
    /// Recovery takes every bad batch for a torn write.
    TrimDamage,
    /// Readers see messages as soon as they are appended.
    ShowUncommitted,
    /// Retention touches a segment before the record of it is synced.
    RemoveBeforeSync,
    /// Retention touches a segment that the base does not cover.
    OutrunBase,
    /// Retention goes on when the archive could not be written.
    IgnoreArchiveFailure,
    /// A rewrite leaves out a record that is damaged.
    SkipDamagedRecord,
    /// The files of a dropped segment stay if a crash interrupts their removal.
    LeaveOrphans,
    /// The reserve is never spent.
    HoardReserve,
    /// A held message's copy and the record that ends its wait go into separate batches.
    SplitDelivery,
    /// Retention treats a held queue like any other.
    IgnoreHold,
    /// A replay gives a batch one offset.
    ReplayBatchAsOne,
    /// Compaction logs how far it has come before it logs the gaps.
    NoteProgressEarly,
    /// A tombstone goes in the same pass as the values that it deletes.
    HurryTombstones,
    /// Age and force treat a compacted topic like any other.
    SweepLiveValues,
    /// A snapshot lacks the gaps.
    ForgetGaps,
}

thread_local! {
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

impl Bug {
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }
}
