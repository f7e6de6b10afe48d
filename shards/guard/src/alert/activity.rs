//! The rules on what clients do. Each counts the trail's records in a sliding window.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::Duration;

use super::{Finding, Limits, Rule, reaches};
use crate::audit::{Kind, MANY, Outcome, Record};

/// A window moves in this many steps.
const SLOTS: usize = 6;
/// In each table. Further keys are counted together.
pub(super) const KEYS_MAX: usize = 16 << 10;
/// What is usual is known after this many slots, and follows a change about this slowly.
pub(super) const LEARNING_SLOTS: u64 = 10 * SLOTS as u64;
/// A reader that keeps up reads what is sent, give or take the window's edges. It may read this many times that.
const READ_ALLOWANCE: u64 = 2;

#[derive(Clone, Copy, Default, PartialEq)]
struct Amount {
    count: u64,
    bytes: u64,
}

/// The slot that is filling, and then the whole ones, newest first.
#[derive(Default)]
struct Series {
    slots: [Amount; SLOTS + 1],
    /// The usual count in a slot, from those that have left the window. Only sends keep it.
    usual: f64,
}

impl Series {
    fn total(&self) -> Amount {
        let (count, bytes) = (self.slots.iter().map(|it| it.count), self.slots.iter().map(|it| it.bytes));
        Amount { count: count.sum(), bytes: bytes.sum() }
    }
}

#[derive(Default)]
struct Counts<K>(HashMap<K, Series>);

impl<K: Hash + Eq + Default> Counts<K> {
    fn add(&mut self, key: K, record: &Record) {
        let key = if self.0.len() < KEYS_MAX || self.0.contains_key(&key) { key } else { K::default() };
        let slot = &mut self.0.entry(key).or_default().slots[0];
        (slot.count, slot.bytes) = (slot.count + record.count, slot.bytes + record.bytes);
    }

    /// The slot that leaves has this `weight` in what is usual.
    fn step(&mut self, weight: f64) {
        self.0.retain(|_, series| {
            series.slots.rotate_right(1);
            series.usual += weight * (std::mem::take(&mut series.slots[0]).count as f64 - series.usual);
            series.usual >= 1.0 || series.total() != Amount::default()
        });
    }
}

#[derive(Default, PartialEq, Eq, Hash)]
struct Reader {
    caller: String,
    topic: String,
    group: String,
}

pub(super) struct Activity {
    limits: Limits,
    slot_end: Duration,
    /// Since learning began.
    step_count: u64,
    /// By topic.
    sends: Counts<String>,
    reads: Counts<Reader>,
    /// By address, since a caller may claim any name.
    denials: Counts<String>,
    /// By caller.
    deletions: Counts<String>,
}

impl Activity {
    pub fn new(limits: Limits, now: Duration) -> Self {
        let (sends, reads, denials, deletions) = Default::default();
        let slot_end = now + limits.window / SLOTS as u32;
        Self { limits, slot_end, step_count: 0, sends, reads, denials, deletions }
    }

    pub fn slot(&self) -> Duration {
        self.limits.window / SLOTS as u32
    }

    pub fn observe(&mut self, record: &Record) {
        let address = || record.address.map(|address| address.to_string()).unwrap_or_default();
        let caller = || match &*record.user {
            "" => address(),
            user => format!("{user}@{}", address()),
        };
        match (record.kind, record.outcome) {
            (Kind::Send, Outcome::Ok) => self.sends.add(record.resource.clone(), record),
            (Kind::Consume, Outcome::Ok) => {
                let (topic, group) = (record.resource.clone(), record.group.clone());
                self.reads.add(Reader { caller: caller(), topic, group }, record);
            }
            (Kind::Denial, _) => self.denials.add(address(), record),
            (Kind::Delete, Outcome::Ok) => self.deletions.add(caller(), record),
            _ => {}
        }
    }

    pub fn forget_usual(&mut self) {
        (self.step_count, self.sends) = Default::default();
    }

    pub fn findings(&mut self, now: Duration) -> Vec<Finding> {
        self.advance(now);
        let (mut findings, limits, seconds) = (Vec::new(), self.limits, self.limits.window.as_secs());
        let mut find = |rule, subject: &str, deed: String| {
            let subject = if subject.is_empty() { MANY } else { subject };
            findings.push(Finding { rule, subject: subject.into(), text: format!("{subject} {deed}") });
        };
        for (caller, (Amount { count, bytes }, most)) in self.exports() {
            if reaches(count, limits.export_messages) || reaches(bytes, limits.export_bytes) {
                let (topic, what) = (most.1, format!("{count} messages and {bytes} bytes"));
                find(
                    Rule::BulkExport,
                    caller,
                    format!("read a backlog of {what} in {seconds} s, most from {topic}"),
                );
            }
        }
        for (rule, counts, limit, (verb, noun)) in [
            (Rule::UnauthorizedAccess, &self.denials, limits.denials, ("was denied", "times")),
            (Rule::FrequentDeletions, &self.deletions, limits.deletions, ("made", "deletions")),
        ] {
            for (caller, count) in counts.0.iter().map(|(caller, series)| (caller, series.total().count)) {
                if reaches(count, limit) {
                    find(rule, caller, format!("{verb} {count} {noun} in {seconds} s"));
                }
            }
        }
        for (topic, rate, usual) in self.abnormal_rates() {
            find(
                Rule::AbnormalTraffic,
                topic,
                format!("takes {rate:.0} messages a second, and usually {usual:.0}"),
            );
        }
        findings
    }

    fn advance(&mut self, now: Duration) {
        // After so long a pause, the process was stopped, and the silence says nothing of its traffic.
        if now > self.slot_end + self.limits.window {
            *self = Self::new(self.limits, now);
        }
        while now >= self.slot_end {
            (self.slot_end, self.step_count) = (self.slot_end + self.slot(), self.step_count + 1);
            // A mean at first, and then a moving one. The first slots to leave are from before learning began.
            let learned = self.step_count.saturating_sub(SLOTS as u64).clamp(1, LEARNING_SLOTS);
            self.sends.step(1.0 / learned as f64);
            self.reads.step(0.0);
            self.denials.step(0.0);
            self.deletions.step(0.0);
        }
    }

    /// By caller, what it read beyond what new messages explain, and the bytes and name of the topic that gave most.
    fn exports(&self) -> BTreeMap<&str, (Amount, (u64, &str))> {
        let mut exports = BTreeMap::<_, (Amount, (u64, &str))>::new();
        for (Reader { caller, topic, .. }, series) in &self.reads.0 {
            let (read, sent) =
                (series.total(), self.sends.0.get(topic).map(Series::total).unwrap_or_default());
            let count = read.count.saturating_sub(READ_ALLOWANCE * sent.count);
            let bytes = read.bytes.saturating_sub(READ_ALLOWANCE * sent.bytes);
            let (sum, most) = exports.entry(caller.as_str()).or_default();
            *sum = Amount { count: sum.count + count, bytes: sum.bytes + bytes };
            *most = (*most).max((bytes, topic));
        }
        exports
    }

    /// Each topic whose sends have surged or collapsed, with their rate and the usual one.
    fn abnormal_rates(&self) -> impl Iterator<Item = (&str, f64, f64)> {
        let Limits { window, traffic_factor, traffic_rate_min, .. } = self.limits;
        let is_on = traffic_factor > 0 && self.step_count >= LEARNING_SLOTS;
        self.sends.0.iter().filter(move |_| is_on).filter_map(move |(topic, series)| {
            let count: u64 = series.slots[1..].iter().map(|slot| slot.count).sum();
            let (rate, usual) =
                (count as f64 / window.as_secs_f64(), series.usual / self.slot().as_secs_f64());
            let (low, high) = (rate.min(usual), rate.max(usual));
            (high >= traffic_rate_min as f64 && high > low * traffic_factor as f64)
                .then_some((&**topic, rate, usual))
        })
    }

    #[cfg(test)]
    pub fn key_count(&self) -> usize {
        self.sends.0.len() + self.reads.0.len() + self.denials.0.len() + self.deletions.0.len()
    }
}
