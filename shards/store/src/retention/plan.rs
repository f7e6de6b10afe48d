//! Decides, from a segment's index, which of its messages go and when. It does no I/O.

use std::ops::Range;

use super::removal::Floor;
use super::{Cleaned, Policy, Rule};
use crate::queue::index::{Entry, Run};

/// Which broker-wide rules have reached a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Sweep {
    pub aged: bool,
    pub forced: bool,
}

/// When a segment next needs work, for as long as the topics' rules stay the same.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outlook {
    /// When the first and the last of the messages under a topic's own rule expire.
    first_expiry_ms: i64,
    last_expiry_ms: i64,
    has_default: bool,
}

impl Outlook {
    /// That of a segment in which no topic has a rule of its own.
    pub const PLAIN: Self = Self { has_default: true, ..Self::EMPTY };
    pub const EMPTY: Self = Self { first_expiry_ms: i64::MAX, last_expiry_ms: i64::MIN, has_default: false };

    /// Takes in one run. `oldest_ms` is not after its first message.
    pub fn add(&mut self, rule: Rule, oldest_ms: i64, newest_ms: i64) {
        if rule == Rule::Default {
            self.has_default = true;
        } else {
            self.first_expiry_ms = self.first_expiry_ms.min(rule.expiry_ms(oldest_ms.min(newest_ms)));
            self.last_expiry_ms = self.last_expiry_ms.max(rule.expiry_ms(newest_ms));
        }
    }

    pub fn is_due(&self, policy: &Policy, sweep: Sweep) -> bool {
        let is_empty =
            !self.has_default && self.first_expiry_ms == i64::MAX && self.last_expiry_ms == i64::MIN;
        // Once all have expired, waiting would spare no rewrite.
        let erasure_ms =
            policy.erasure_ms(self.first_expiry_ms).min(self.last_expiry_ms.max(self.first_expiry_ms));
        is_empty || sweep.forced || (sweep.aged && self.has_default) || erasure_ms <= policy.now_ms
    }
}

/// What becomes of one run. Messages leave a queue oldest first, so both parts are ranges of its entries.
pub(super) struct Cut {
    pub run: Run,
    pub archived: Range<usize>,
    pub kept: Range<usize>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub cuts: Vec<Cut>,
    pub floors: Vec<Floor>,
    pub cleaned: Cleaned,
}

impl Plan {
    /// The first `absent` entries have left the segment already. The queue's floor plays no part: it does not
    /// say why it passed a message, so not whether that message is owed to the archive or barred from it.
    pub fn add(&mut self, run: Run, entries: &[Entry], absent: usize, policy: &Policy, sweep: Sweep) {
        let rule = (policy.rule)(run.queue().topic);
        let erased =
            entries.partition_point(|entry| rule.expiry_ms(entry.stored_at_ms.get()) <= policy.now_ms);
        let erased = erased.max(absent);
        let expired = if sweep.aged && rule == Rule::Default { entries.len() } else { erased };
        let gone = if sweep.forced { entries.len() } else { expired };

        self.cleaned.expired += (expired - absent) as u64;
        self.cleaned.forced += (gone - expired) as u64;
        self.floors.extend(entries[..gone].last().map(|last| Floor::new(run.queue(), last.offset.get() + 1)));
        self.cuts.push(Cut { run, archived: erased..gone, kept: gone..entries.len() });
    }

    pub fn keeps_any(&self) -> bool {
        self.cuts.iter().any(|cut| !cut.kept.is_empty())
    }
}
