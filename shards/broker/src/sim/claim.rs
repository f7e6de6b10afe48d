//! What callers know of one change that they have asked for, perhaps several times.

use std::time::Duration;

/// A point in virtual time, which never steps.
pub type Moment = Duration;

#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    /// The requests that were not refused.
    open_count: u32,
    /// When one was first answered with success.
    pub confirmed: Option<Moment>,
}

impl Claim {
    pub fn ask(&mut self) {
        self.open_count += 1;
    }

    pub fn refuse(&mut self) {
        self.open_count -= 1;
    }

    pub fn confirm(&mut self, now: Moment) {
        self.confirmed.get_or_insert(now);
    }

    /// What was answered from this moment on may have been lost.
    pub fn doubt(&mut self, from: Moment) {
        self.confirmed.take_if(|at| *at >= from);
    }

    pub fn is_possible(&self) -> bool {
        self.open_count > 0
    }

    pub fn is_certain(&self) -> bool {
        self.confirmed.is_some()
    }
}
