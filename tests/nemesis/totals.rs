//! How much a history holds. One in which little happened proves nothing.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use crate::history::{Entry, Event, Outcome};

/// A deposed master passes sends on, so one failover can bring several.
const FAILOVERS: &str = "changes of the acknowledging server";

/// The least that each failover must bring with it.
const MINIMUM: [(&str, usize); 8] = [
    (FAILOVERS, 1),
    ("sends acknowledged", 10),
    ("messages pulled", 10),
    ("messages in final reads", 10),
    ("acks", 10),
    ("redeliveries", 1),
    ("commits", 1),
    ("queries", 1),
];

#[derive(Default)]
pub struct Totals(BTreeMap<&'static str, usize>);

impl Totals {
    pub fn of(history: &[Entry]) -> Self {
        let mut totals = Self(BTreeMap::from([(FAILOVERS, count_failovers(history))]));
        let mut popped = HashSet::new();
        for entry in history {
            let name = match (entry.event, entry.outcome) {
                (Event::Send { .. }, Outcome::Ok) => "sends acknowledged",
                (Event::Send { .. }, Outcome::Failed) => "sends failed",
                (Event::Send { .. }, Outcome::Unknown) => "sends unknown",
                (_, Outcome::Failed) => "other writes failed",
                (_, Outcome::Unknown) => "other writes unknown",
                (Event::Pull { is_final: false, .. }, _) => "messages pulled",
                (Event::Pull { .. }, _) => "messages in final reads",
                (Event::Pop { place, .. }, _) if popped.insert(place) => "first deliveries",
                (Event::Pop { .. }, _) => "redeliveries",
                (Event::Ack(_), _) => "acks",
                (Event::Commit(_), _) => "commits",
                (Event::Query(_), _) => "queries",
                (Event::Create(_), _) => "topics created",
                (Event::Set { .. }, _) => "compacted values set",
                (Event::Floor(_), _) => "floors raised by retention",
                (Event::Listed(_) | Event::Put { .. } | Event::Got { .. } | Event::Kept { .. }, _) => {
                    continue;
                }
            };
            *totals.0.entry(name).or_default() += 1;
        }
        totals
    }

    pub fn add(&mut self, other: &Self) {
        for (name, count) in &other.0 {
            *self.0.entry(name).or_default() += count;
        }
    }

    /// What there is too little of, for a run of so many failovers.
    pub fn lacking(&self, failovers: usize) -> Vec<&'static str> {
        let is_short = |(name, least): &(&str, usize)| self.0.get(name).unwrap_or(&0) < &(least * failovers);
        MINIMUM.into_iter().filter(is_short).map(|(name, _)| name).collect()
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let counts = Vec::from_iter(self.0.iter().map(|(name, count)| format!("{count} {name}")));
        formatter.write_str(&counts.join(", "))
    }
}

/// Changes of the acknowledging server along a queue. By time, a late answer would count as two more.
fn count_failovers(history: &[Entry]) -> usize {
    let mut queues: BTreeMap<u32, BTreeMap<u64, &str>> = BTreeMap::new();
    for entry in history {
        if let Event::Send { queue, offset: Some(offset), .. } = entry.event {
            queues.entry(queue).or_default().insert(offset, entry.server);
        }
    }
    let changes = |queue: &BTreeMap<u64, &str>| {
        queue.values().zip(queue.values().skip(1)).filter(|(server, next)| server != next).count()
    };
    queues.values().map(changes).max().unwrap_or(0)
}

#[test]
fn a_late_answer_is_no_failover() {
    let history =
        "1 2 a ok send 0 0 m0\n4 5 b ok send 0 2 m2\n3 6 a ok send 0 1 m1\n7 8 c unknown send 0 - m3";
    assert_eq!(count_failovers(&crate::history::parse(history)), 1);
}

#[test]
fn a_history_in_which_little_happened_is_lacking() {
    assert_eq!(Totals::of(&[]).lacking(1).len(), MINIMUM.len());
    let history = "1 2 a ok send 0 0 m0\n3 4 b ok send 0 1 m1\n5 6 b ok commit 0 1\n7 8 b ok query 0 1";
    let totals = Totals::of(&crate::history::parse(history));
    assert_eq!(
        totals.lacking(1),
        ["sends acknowledged", "messages pulled", "messages in final reads", "acks", "redeliveries"]
    );
    assert!(totals.lacking(2).contains(&FAILOVERS));
}
