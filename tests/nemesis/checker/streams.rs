//! The rules for the soak's streams, in which a message is known by its value and not by its offset.

use std::collections::{BTreeSet, HashMap};

use super::{Breach, Checker};
use crate::history::{Entry, Event, Outcome};

/// The broker counts in whole milliseconds, by a clock that may be slewed.
const CLOCK_SLACK_MICROS: u64 = 5000;

/// By stream and value.
type Messages<'h, 'a> = HashMap<(&'a str, &'a str), &'h Entry<'a>>;

impl<'h, 'a> Checker<'h, 'a> {
    fn puts(&self) -> Messages<'h, 'a> {
        let put = |entry: &'h Entry<'a>| match entry.event {
            Event::Put { stream, value, .. } => Some(((stream, value), entry)),
            _ => None,
        };
        self.history.iter().filter_map(put).collect()
    }

    pub(super) fn streams_give_what_was_put(&mut self) {
        let (puts, mut arrivals) = (self.puts(), Messages::new());
        for entry in self.history {
            let Event::Got { stream, value, is_read } = entry.event else { continue };
            if let Some(earlier) = arrivals.insert((stream, value), entry).filter(|_| is_read) {
                self.report(Breach::StoredTwice, &[earlier, entry]);
            }
            match puts.get(&(stream, value)) {
                None => self.report(Breach::NeverSent, &[entry]),
                Some(put) if put.outcome == Outcome::Failed => {
                    self.report(Breach::RefusedButStored, &[put, entry])
                }
                Some(put) if entry.ended + CLOCK_SLACK_MICROS < due(put) => {
                    self.report(Breach::Early, &[put, entry])
                }
                Some(_) => {}
            }
        }
        for (message, put) in puts {
            if put.outcome == Outcome::Ok && !arrivals.contains_key(&message) {
                self.report(Breach::Lost, &[put]);
            }
        }
    }

    /// A lane has one sender, so its acknowledged messages must first arrive in the order of their lines.
    pub(super) fn lanes_keep_their_order(&mut self) {
        let (mut waiting, mut latest) = (HashMap::new(), HashMap::new());
        for (number, entry) in
            self.history.iter().enumerate().filter(|(_, entry)| entry.outcome == Outcome::Ok)
        {
            if let Event::Put { stream, value, lane: Some(lane), .. } = entry.event {
                waiting.insert((stream, value), (lane, number));
            }
        }
        for entry in self.history {
            if let Event::Got { stream, value, .. } = entry.event
                && let Some((lane, number)) = waiting.remove(&(stream, value))
                && let Some((later, overtaker)) = latest.insert((stream, lane), (number, entry))
                && later > number
            {
                self.report(Breach::OutOfOrder, &[overtaker, entry]);
            }
        }
    }

    /// One sender sets the keys. A value whose outcome is unknown may land at any later time.
    pub(super) fn compaction_keeps_the_newest_values(&mut self) {
        let (mut newest, mut in_doubt, mut kept) = (HashMap::new(), BTreeSet::new(), HashMap::new());
        for entry in self.history {
            match (entry.event, entry.outcome) {
                (Event::Set { key, value }, Outcome::Ok) => drop(newest.insert(key, (value, entry))),
                (Event::Set { key, value }, Outcome::Unknown) => drop(in_doubt.insert((key, value))),
                (Event::Kept { key, value }, _) => drop(kept.insert((entry.server, key), value)),
                _ => {}
            }
        }
        let finals =
            self.history.iter().filter(|entry| matches!(entry.event, Event::Pull { is_final: true, .. }));
        for member in BTreeSet::from_iter(finals.map(|entry| entry.server)) {
            for (&key, &(value, set)) in &newest {
                if !kept
                    .get(&(member, key))
                    .is_some_and(|&kept| kept == value || in_doubt.contains(&(key, kept)))
                {
                    self.report(Breach::StaleValue, &[set]);
                }
            }
        }
    }
}

fn due(put: &Entry) -> u64 {
    let Event::Put { delay_ms, .. } = put.event else { return 0 };
    put.began + u64::from(delay_ms) * 1000
}
