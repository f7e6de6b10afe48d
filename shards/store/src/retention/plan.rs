//! Decides, from a segment's index, which of its messages go and when. It does no I/O.

use std::ops::Range;

use super::removal::Floor;
use super::{Cleaned, Policy, Rule};
use crate::QueueKey;
use crate::queue::index::{Entry, Run, message_count};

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
    has_compacted: bool,
    /// If it has held messages, when they were seen to be so.
    held_at_ms: Option<i64>,
}

impl Outlook {
    /// That of a segment in which no topic has a rule of its own.
    pub const PLAIN: Self = Self { has_default: true, ..Self::EMPTY };
    pub const EMPTY: Self = Self {
        first_expiry_ms: i64::MAX,
        last_expiry_ms: i64::MIN,
        has_default: false,
        has_compacted: false,
        held_at_ms: None,
    };

    /// Takes in one run. `oldest_ms` is not after its first message.
    pub fn add(&mut self, run: &Run, oldest_ms: i64, floor: u64, policy: &Policy) {
        let (rule, newest_ms) = (policy.rule_of(run.queue()), run.last_stored_at_ms.get());
        let held_from = held_from(run.queue(), rule, floor);
        if run.last_offset >= held_from {
            self.held_at_ms = Some(policy.now_ms);
        }
        if run.first_offset >= held_from {
            return;
        }
        if rule == Rule::Default {
            self.has_default = true;
        } else if rule == Rule::Compacted {
            self.has_compacted = true;
        } else {
            self.first_expiry_ms = self.first_expiry_ms.min(rule.expiry_ms(oldest_ms.min(newest_ms)));
            self.last_expiry_ms = self.last_expiry_ms.max(rule.expiry_ms(newest_ms));
        }
    }

    /// Held messages may have been released since. They are looked at again after the erase delay, or at once under force.
    pub fn is_current(&self, policy: &Policy, sweep: Sweep) -> bool {
        self.held_at_ms
            .is_none_or(|held_at_ms| !sweep.forced && policy.now_ms < policy.erasure_ms(held_at_ms))
    }

    /// Whether it has a message that force would take.
    fn has_any(&self) -> bool {
        self.has_default || self.first_expiry_ms < i64::MAX || self.last_expiry_ms > i64::MIN
    }

    pub fn has_only_compacted(&self) -> bool {
        self.has_compacted && !self.has_any()
    }

    pub fn is_due(&self, policy: &Policy, sweep: Sweep) -> bool {
        let has_any = self.has_any();
        let is_empty = !has_any && !self.has_compacted && self.held_at_ms.is_none();
        // Once all have expired, waiting would spare no rewrite.
        let erasure_ms =
            policy.erasure_ms(self.first_expiry_ms).min(self.last_expiry_ms.max(self.first_expiry_ms));
        is_empty
            || (sweep.forced && has_any)
            || (sweep.aged && self.has_default)
            || erasure_ms <= policy.now_ms
    }
}

/// The offset from which the run's messages must stay.
pub(super) fn held_from(queue: QueueKey, rule: Rule, floor: u64) -> u64 {
    #[cfg(test)]
    if crate::sim::Bug::IgnoreHold.is_planted() {
        return u64::MAX;
    }
    if queue.is_held() && rule != Rule::Deleted { floor } else { u64::MAX }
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
    /// The first `absent` entries have left the segment already. An ordinary queue's floor plays no part: it does not
    /// say why it passed a message, so not whether that message is owed to the archive or barred from it.
    pub fn add(
        &mut self,
        run: Run,
        entries: &[Entry],
        absent: usize,
        floor: u64,
        policy: &Policy,
        sweep: Sweep,
    ) {
        let rule = policy.rule_of(run.queue());
        let erased =
            entries.partition_point(|entry| rule.expiry_ms(entry.stored_at_ms.get()) <= policy.now_ms);
        let mut erased = erased.max(absent);
        let mut expired = if sweep.aged && rule == Rule::Default { entries.len() } else { erased };
        let mut gone = if sweep.forced && rule != Rule::Compacted { entries.len() } else { expired };

        if run.queue().is_held() {
            // What was released lives on in its own queue, so this copy is neither archived nor a loss.
            gone =
                gone.min(entries.partition_point(|entry| entry.offset < held_from(run.queue(), rule, floor)));
            (erased, expired) = (gone, gone);
        } else if run.queue().is_light() {
            // A pointer is no message.
            (erased, expired) = (gone, gone);
        } else {
            self.cleaned.expired += message_count(&entries[absent..expired]);
        }
        self.cleaned.forced += message_count(&entries[expired..gone]);
        self.floors
            .extend(entries[..gone].last().map(|last| Floor::new(run.queue(), last.last_offset() + 1)));
        let archived = if matches!(rule, Rule::Sensitive(_)) { gone..gone } else { erased..gone };
        self.cuts.push(Cut { run, archived, kept: gone..entries.len() });
    }

    pub fn keeps_any(&self) -> bool {
        self.cuts.iter().any(|cut| !cut.kept.is_empty())
    }
}
