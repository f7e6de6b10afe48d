//! A deterministic simulation: the real store on a disk that crashes, fails, fills up and decays, watched
//! by a model of what it has promised. One seed decides everything. See `docs/simulation.md`.

mod damage;
mod disk;
mod executor;
mod life;
mod lookups;
mod media;
mod model;
mod process;
mod readers;
mod regressions;
mod scenario;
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
}

thread_local! {
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

impl Bug {
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }
}
