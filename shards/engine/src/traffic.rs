//! How much has been sent and consumed: since the start, and in the last minute, hour and day. None of it is stored.

use std::ops::AddAssign;

use rustc_hash::FxHashMap;

use crate::catalog::Catalog;

/// Traffic of further topics and groups counts only for the broker as a whole.
const SERIES_MAX: usize = 32 << 10;
const DAY_MS: i64 = 24 * 3_600_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub messages: u64,
    pub bytes: u64,
    pub requests: u64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.requests += other.requests;
    }
}

/// By catalog ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    AllSent,
    AllConsumed,
    Sent {
        topic: u32,
    },
    Consumed {
        topic: u32,
        group: u32,
    },
    /// By a consumer that has failed on them.
    SentBack {
        topic: u32,
        group: u32,
    },
    /// Pulls that found nothing.
    Missed,
    TimersSet,
    TimersFired,
}

impl Flow {
    /// `None` unless both exist.
    pub fn consumed(catalog: &Catalog, topic: &str, group: &str) -> Option<Self> {
        Some(Self::Consumed { topic: catalog.topic(topic)?.id, group: catalog.group_id(group)? })
    }
}

/// What passed in the time up to now.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Window {
    pub amount: Amount,
    /// At least 1. It is the window's length and part of a slot, or the time since the start if that is less.
    pub seconds: f64,
}

impl Window {
    pub fn messages_per_second(&self) -> f64 {
        self.amount.messages as f64 / self.seconds
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub total: Amount,
    pub ten_seconds: Window,
    pub minute: Window,
    pub ten_minutes: Window,
    pub hour: Window,
    pub day: Window,
}

/// The slot that is filling, and then whole ones, newest first.
#[derive(Clone, Copy)]
struct Ring<const SLOTS: usize, const SLOT_MS: i64> {
    newest: i64,
    slots: [Amount; SLOTS],
}

impl<const SLOTS: usize, const SLOT_MS: i64> Default for Ring<SLOTS, SLOT_MS> {
    fn default() -> Self {
        Self { newest: 0, slots: [Amount::default(); SLOTS] }
    }
}

impl<const SLOTS: usize, const SLOT_MS: i64> Ring<SLOTS, SLOT_MS> {
    fn filling(&mut self, age_ms: i64) -> &mut Amount {
        let steps = (age_ms / SLOT_MS - self.newest).clamp(0, SLOTS as i64) as usize;
        self.newest = self.newest.max(age_ms / SLOT_MS);
        self.slots.rotate_right(steps);
        self.slots[..steps].fill(Amount::default());
        &mut self.slots[0]
    }

    fn window(mut self, whole_slots: usize, age_ms: i64) -> Window {
        let mut amount = *self.filling(age_ms);
        self.slots[1..=whole_slots].iter().for_each(|&slot| amount += slot);
        let length_ms = (whole_slots as i64 * SLOT_MS + age_ms % SLOT_MS).min(age_ms);
        Window { amount, seconds: (length_ms as f64 / 1000.0).max(1.0) }
    }
}

#[derive(Clone, Copy, Default)]
struct Series {
    total: Amount,
    minute: Ring<7, 10_000>,
    hour: Ring<7, 600_000>,
    day: Ring<25, 3_600_000>,
}

/// Times are milliseconds of the wall clock.
pub struct Traffic {
    started_ms: i64,
    series: FxHashMap<Flow, Box<Series>>,
    today: i64,
    /// The messages that had been sent and consumed when today began, and when yesterday did, in UTC.
    mornings: [[u64; 2]; 2],
}

impl Traffic {
    pub fn new(now_ms: i64) -> Self {
        let series = [Flow::AllSent, Flow::AllConsumed, Flow::Missed, Flow::TimersSet, Flow::TimersFired]
            .map(|flow| (flow, Box::default()));
        Self {
            started_ms: now_ms,
            series: series.into_iter().collect(),
            today: now_ms / DAY_MS,
            mornings: [[0; 2]; 2],
        }
    }

    pub fn started_ms(&self) -> i64 {
        self.started_ms
    }

    /// What a topic is sent or gives out counts for the whole broker too.
    pub fn add(&mut self, flow: Flow, amount: Amount, now_ms: i64) {
        self.mornings(now_ms);
        let all = match flow {
            Flow::Sent { .. } => Some(Flow::AllSent),
            Flow::Consumed { .. } => Some(Flow::AllConsumed),
            _ => None,
        };
        let age_ms = self.age_ms(now_ms);
        for flow in all.into_iter().chain([flow]) {
            if self.series.len() < SERIES_MAX || self.series.contains_key(&flow) {
                let Series { total, minute, hour, day } = &mut **self.series.entry(flow).or_default();
                for sum in [total, minute.filling(age_ms), hour.filling(age_ms), day.filling(age_ms)] {
                    *sum += amount;
                }
            }
        }
    }

    /// All zeros for a flow that has had nothing.
    pub fn figures(&self, flow: Flow, now_ms: i64) -> Figures {
        let Series { total, minute, hour, day } = self.series.get(&flow).map(|it| **it).unwrap_or_default();
        let age_ms = self.age_ms(now_ms);
        Figures {
            total,
            ten_seconds: minute.window(1, age_ms),
            minute: minute.window(6, age_ms),
            ten_minutes: hour.window(1, age_ms),
            hour: hour.window(6, age_ms),
            day: day.window(24, age_ms),
        }
    }

    /// Today's and then yesterday's, each with what had been sent and consumed.
    pub fn mornings(&mut self, now_ms: i64) -> [[u64; 2]; 2] {
        let days = now_ms / DAY_MS - self.today;
        if days > 0 {
            let now = [Flow::AllSent, Flow::AllConsumed].map(|flow| self.series[&flow].total.messages);
            (self.today, self.mornings) =
                (self.today + days, [now, if days == 1 { self.mornings[0] } else { now }]);
        }
        self.mornings
    }

    pub fn retain(&mut self, keep: impl Fn(Flow) -> bool) {
        self.series.retain(|&flow, _| matches!(flow, Flow::AllSent | Flow::AllConsumed) || keep(flow));
    }

    fn age_ms(&self, now_ms: i64) -> i64 {
        (now_ms - self.started_ms).max(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLOW: Flow = Flow::Sent { topic: 1 };
    const START: i64 = 100 * DAY_MS + 5;

    fn messages(messages: u64) -> Amount {
        Amount { messages, ..Amount::default() }
    }

    #[test]
    fn a_steady_rate_shows_in_every_window_and_then_leaves_each_in_turn() {
        let mut traffic = Traffic::new(START);
        let end = START + 2 * DAY_MS;
        (START..end).step_by(1000).for_each(|now_ms| traffic.add(FLOW, messages(7), now_ms));
        let rates = |now_ms| {
            let Figures { ten_seconds, minute, ten_minutes, hour, day, .. } = traffic.figures(FLOW, now_ms);
            [ten_seconds, minute, ten_minutes, hour, day]
                .map(|window| window.messages_per_second().round() as u64)
        };
        assert_eq!(rates(end), [7; 5]);
        assert_eq!(rates(end + 70_000), [0, 0, 6, 7, 7]);
        assert_eq!(rates(end + 2 * DAY_MS), [0; 5]);
        assert_eq!(traffic.figures(Flow::AllSent, end).total, messages(7 * 2 * 86_400));
    }

    #[test]
    fn mornings_follow_the_days_and_a_clock_that_steps_back_loses_nothing() {
        let mut traffic = Traffic::new(START);
        traffic.add(FLOW, messages(3), START + 20_000);
        traffic.add(FLOW, messages(1), START - DAY_MS);
        assert_eq!(
            traffic.figures(FLOW, START + 20_000).minute,
            Window { amount: messages(4), seconds: 20.0 }
        );
        traffic.add(FLOW, messages(5), START + DAY_MS);
        assert_eq!(traffic.mornings(START + DAY_MS), [[4, 0], [0, 0]]);
        assert_eq!(traffic.mornings(START + 2 * DAY_MS), [[9, 0], [4, 0]]);
        assert_eq!(traffic.mornings(START + 9 * DAY_MS), [[9, 0]; 2]);
    }
}
