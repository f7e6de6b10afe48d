//! What the store's owner asks of retention, and what it hears back.

use std::ops::AddAssign;
use std::time::Duration;

use crate::{Position, QueueKey};

/// How long one topic's messages stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Until their segment has [aged](Policy::aged_before_ms).
    Default,
    /// For this long, whatever their segment's age. Then they are erased, and never archived.
    Own(Duration),
    /// The same, and not archived even when their segment is forced out before their time.
    Sensitive(Duration),
    /// Until [compaction](crate::Store::compact) removes them. Neither age nor force does, and they are never archived.
    Compacted,
    /// They are erased at once. No topic ever comes back from this.
    Deleted,
}

impl Rule {
    /// The first moment at which this rule has a message gone.
    pub(crate) fn expiry_ms(self, stored_at_ms: i64) -> i64 {
        match self {
            Self::Default | Self::Compacted => i64::MAX,
            Self::Own(time) | Self::Sensitive(time) => stored_at_ms.saturating_add(milliseconds(time)),
            Self::Deleted => i64::MIN,
        }
    }

    /// The store time of the oldest message that this rule leaves.
    pub fn stored_from_ms(self, now_ms: i64) -> i64 {
        match self {
            Self::Default | Self::Compacted => i64::MIN,
            Self::Own(time) | Self::Sensitive(time) => {
                now_ms.saturating_sub(milliseconds(time)).saturating_add(1)
            }
            Self::Deleted => i64::MAX,
        }
    }
}

fn milliseconds(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

/// The orders for one round of retention.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub now_ms: i64,
    /// By topic id.
    pub rule: &'a dyn Fn(u32) -> Rule,
    /// Changes whenever `rule` does for a topic that has messages.
    pub rules_version: u64,
    /// The oldest segments have aged, as far as all their messages were stored before this.
    pub aged_before_ms: i64,
    /// Segments that start before this go whole, whatever their rules.
    pub forced_before: Position,
    /// How long an expired message may stay on the disk, so that one rewrite takes many.
    pub erase_delay: Duration,
}

impl Policy<'_> {
    /// Removes only segments that hold no message.
    pub fn keeping_all() -> Self {
        Self {
            now_ms: 0,
            rule: &|_| Rule::Default,
            rules_version: 0,
            aged_before_ms: i64::MIN,
            forced_before: 0,
            erase_delay: Duration::ZERO,
        }
    }

    /// What a compacted topic's held queues have released goes as any topic's does.
    pub(super) fn rule_of(&self, queue: QueueKey) -> Rule {
        let rule = (self.rule)(queue.topic);
        #[cfg(test)]
        if rule == Rule::Compacted && crate::sim::Bug::SweepLiveValues.is_planted() {
            return Rule::Default;
        }
        if rule == Rule::Compacted && queue.is_held() { Rule::Default } else { rule }
    }

    /// When a message that expires at `expiry_ms` must be erased.
    pub(super) fn erasure_ms(&self, expiry_ms: i64) -> i64 {
        if expiry_ms == i64::MIN {
            expiry_ms
        } else {
            expiry_ms.saturating_add(milliseconds(self.erase_delay))
        }
    }
}

/// What has left the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cleaned {
    /// Messages that had expired, or whose topic was deleted.
    pub expired: u64,
    /// Messages that had not.
    pub forced: u64,
    pub segments_dropped: u64,
    pub segments_rewritten: u64,
}

impl AddAssign for Cleaned {
    fn add_assign(&mut self, other: Self) {
        self.expired += other.expired;
        self.forced += other.forced;
        self.segments_dropped += other.segments_dropped;
        self.segments_rewritten += other.segments_rewritten;
    }
}
