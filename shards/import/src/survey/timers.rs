//! Finds the delayed messages and timers that still wait.
//!
//! RocketMQ saves how far it has delivered only now and then. But each delivery is a copy in the log, so a wait is
//! over if either says so, and not even a crash makes one come twice.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rmq_wire::message::{Message, property};

use super::{Wait, Waiting, destination, number};
use crate::digest::Identity;
use crate::source::config::Config;
use crate::source::listing::Entry;

pub(crate) const ROLL_TIMES: &str = "TIMER_ROLL_TIMES";
pub(crate) const ENQUEUE_MS: &str = "TIMER_ENQUEUE_MS";
pub(crate) const DEQUEUE_MS: &str = "TIMER_DEQUEUE_MS";
/// With `timerRocksDBEnable`, a timer that is stored again has this, and no count.
pub(crate) const ROLL_LABEL: &str = "TIMER_ROLL_LABEL";
/// Such copies are made in rounds, at least an hour apart.
const ROLL_ROUND_MS: i64 = 600_000;
const RECALLED_KEY: &str = "TIMER_DEL_UNIQKEY";
/// RocketMQ rounds a due time down to a slot, of at most this long, and fires at the slot's end.
const SLOT_MS_MAX: i64 = 1000;

struct Timer {
    waiting: Waiting,
    /// It is not delivered before this.
    earliest_ms: i64,
    /// By what RocketMQ has saved.
    is_over: bool,
    /// It grows each time that a distant timer is stored again.
    generation: i64,
    /// A recall names it by its unique key, or since 5.3 by its topic too.
    names: [Identity; 2],
}

#[derive(Default)]
pub(super) struct Timers {
    open: HashMap<Identity, Vec<Timer>>,
    recalled: HashSet<Identity>,
}

impl Timers {
    /// The entry has the due time by RocketMQ's own levels. Without it, `levels` must do.
    pub fn add_level(
        &mut self,
        message: &Message,
        entry: Option<Entry>,
        levels: &[Duration],
        config: &Config,
    ) {
        let by_level = || {
            let delay = levels[(message.queue_id as usize).min(levels.len() - 1)];
            message.stored_at_ms.saturating_add(delay.as_millis() as i64)
        };
        let due_ms = entry.map(|entry| entry.tag).filter(|&due_ms| due_ms >= message.stored_at_ms);
        let next = config.level_offsets.get(&(message.queue_id + 1));
        let timer = Timer {
            waiting: Waiting {
                position: message.position,
                wait: Wait::Level { due_ms: due_ms.unwrap_or_else(by_level) },
            },
            earliest_ms: due_ms.unwrap_or(message.stored_at_ms),
            is_over: next.is_some_and(|&next| (message.queue_offset as i64) < next),
            generation: i64::MAX,
            names: [Identity::of_text(""); 2],
        };
        self.open.entry(identity(message)).or_default().push(timer);
    }

    pub fn add_timer(&mut self, message: &Message, config: &Config) {
        let slot_ms = number(message, property::TIMER_OUT_MS).unwrap_or(0);
        let is_over =
            message.queue_offset < config.timers_filed_before && slot_ms < config.timers_fired_before_ms;
        let name = |key: &str| Identity::of_text(key).and(slot_ms.to_le_bytes());
        if let Some(key) = message.property(RECALLED_KEY) {
            self.recalled.insert(name(key));
            return;
        }
        let (generation, replaces_before) = match message.property(ROLL_LABEL) {
            Some(_) => (message.stored_at_ms, message.stored_at_ms.saturating_sub(ROLL_ROUND_MS)),
            None => number(message, ROLL_TIMES).map_or((0, 0), |count| (count, count)),
        };
        let identity = identity(message);
        self.close(identity, |timer| {
            (timer.generation < replaces_before).then_some((false, timer.generation))
        });

        let slot_end_ms = slot_ms.saturating_add(SLOT_MS_MAX);
        let asked_ms = number(message, property::TIMER_DELIVER_MS);
        let due_ms = asked_ms.filter(|asked| (slot_ms..slot_end_ms).contains(asked)).unwrap_or(slot_end_ms);
        let key = message.property(property::UNIQ_KEY).unwrap_or_default();
        let topic = destination(message).map_or("", |(topic, _)| topic);
        self.open.entry(identity).or_default().push(Timer {
            waiting: Waiting { position: message.position, wait: Wait::Timer { due_ms } },
            // Its identity has its due time, and a timer in RocksDB may fire before that.
            earliest_ms: i64::MIN,
            is_over,
            generation,
            names: [name(key), name(&format!("{topic}+{key}"))],
        });
    }

    /// Takes in a message of any other topic, which may be the delivery of one that waited.
    pub fn note_message(&mut self, message: &Message) {
        let has_waited = |(name, _)| name == property::REAL_TOPIC || name == property::TIMER_OUT_MS;
        if !self.open.is_empty() && property::pairs(message.properties).any(has_waited) {
            let could_be = |timer: &Timer| timer.is_over || timer.earliest_ms <= message.stored_at_ms;
            self.close(identity(message), |timer| {
                could_be(timer).then_some((!timer.is_over, timer.earliest_ms))
            });
        }
    }

    /// Ends the one wait to which `rank` gives the least, if it ranks any.
    fn close(&mut self, identity: Identity, rank: impl Fn(&Timer) -> Option<(bool, i64)>) {
        let Some(alike) = self.open.get_mut(&identity) else { return };
        let ranked = alike.iter().enumerate().filter_map(|(index, timer)| Some((rank(timer)?, index)));
        if let Some((_, index)) = ranked.min() {
            alike.remove(index);
        }
        if alike.is_empty() {
            self.open.remove(&identity);
        }
    }

    pub fn into_waiting(self) -> impl Iterator<Item = Waiting> {
        let Self { open, recalled } = self;
        let waits =
            move |timer: &Timer| !timer.is_over && !timer.names.iter().any(|name| recalled.contains(name));
        open.into_values().flatten().filter(waits).map(|timer| timer.waiting)
    }
}

fn identity(message: &Message) -> Identity {
    Identity::in_queue(message, destination(message).unwrap_or_default())
        .and(message.reconsume_times.to_le_bytes())
        .and(message.property(property::TIMER_OUT_MS).unwrap_or_default())
}
