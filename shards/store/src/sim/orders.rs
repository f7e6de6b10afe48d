//! What retention was told, and what that means for one message. It shares no logic with the store's planning.

use std::collections::BTreeMap;
use std::time::Duration;

use super::model::Stored;
use crate::{Position, QueueKey, Rule};

#[derive(Clone, Debug)]
pub struct Orders {
    pub now_ms: i64,
    /// By topic. The others have the default.
    pub rules: BTreeMap<u32, Rule>,
    pub aged_before_ms: i64,
    pub forced_before: Position,
    pub erase_delay: Duration,
    /// They had ended before this append, so they allow nothing for it or later ones.
    pub appends_end: usize,
}

impl Orders {
    /// With no broker-wide rules.
    pub fn new(now_ms: i64, rules: BTreeMap<u32, Rule>) -> Self {
        Self {
            now_ms,
            rules,
            aged_before_ms: i64::MIN,
            forced_before: 0,
            erase_delay: Duration::ZERO,
            appends_end: usize::MAX,
        }
    }

    pub fn rule(&self, topic: u32) -> Rule {
        self.rules.get(&topic).copied().unwrap_or(Rule::Default)
    }

    /// Whether its topic's rule lets the message go.
    pub fn erases(&self, queue: QueueKey, message: &Stored) -> bool {
        self.has_expired_for(Duration::ZERO, queue, message)
    }

    pub fn must_erase(&self, queue: QueueKey, message: &Stored) -> bool {
        self.has_expired_for(self.erase_delay, queue, message)
    }

    /// Whether age or force lets the message go, and so to the archive.
    pub fn sweeps(&self, queue: QueueKey, message: &Stored) -> bool {
        let is_aged = self.rule(queue.topic) == Rule::Default && message.stored_at_ms < self.aged_before_ms;
        (is_aged || message.segment < self.forced_before) && !self.erases(queue, message)
    }

    fn has_expired_for(&self, delay: Duration, queue: QueueKey, message: &Stored) -> bool {
        match self.rule(queue.topic) {
            Rule::Default | Rule::Compacted => false,
            Rule::Own(time) | Rule::Sensitive(time) => {
                self.now_ms - message.stored_at_ms >= (time + delay).as_millis() as i64
            }
            Rule::Deleted => true,
        }
    }
}
