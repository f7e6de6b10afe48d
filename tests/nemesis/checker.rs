//! Judges a history. It knows nothing of the servers or the faults.

mod streams;
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use crate::history::{Entry, Event, Outcome, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    /// A message that was acknowledged or read is not at that offset in a member's final read, or never came.
    Lost,
    RefusedButStored,
    /// Nobody sent these bytes to this queue.
    NeverSent,
    StoredTwice,
    TwoValuesAtOneOffset,
    Gap,
    DeliveredAfterAck,
    /// A message that no ack can have reached stopped coming.
    NotDelivered,
    CommitForgotten,
    TopicLost,
    OutOfOrder,
    Early,
    /// A member's compacted topic lacks a key's newest value.
    StaleValue,
}

pub struct Finding<'a> {
    pub breach: Breach,
    /// The lines that show it.
    evidence: Vec<&'a str>,
}

impl fmt::Display for Finding<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}:", self.breach)?;
        self.evidence.iter().try_for_each(|line| write!(formatter, "\n    {line}"))
    }
}

pub fn check<'a>(history: &[Entry<'a>]) -> Vec<Finding<'a>> {
    let mut checker = Checker { history, findings: Vec::new() };
    checker.offsets_and_messages_pair_up();
    checker.only_what_may_be_stored_is_seen();
    checker.every_member_keeps_what_was_seen();
    checker.pulls_skip_nothing();
    checker.messages_come_until_acked();
    checker.commits_hold();
    checker.topics_stay();
    checker.streams_give_what_was_put();
    checker.lanes_keep_their_order();
    checker.compaction_keeps_the_newest_values();
    checker.findings
}

struct Checker<'h, 'a> {
    history: &'h [Entry<'a>],
    findings: Vec<Finding<'a>>,
}

impl<'h, 'a> Checker<'h, 'a> {
    fn report(&mut self, breach: Breach, evidence: &[&Entry<'a>]) {
        self.findings.push(Finding { breach, evidence: evidence.iter().map(|entry| entry.line).collect() });
    }

    /// The first sighting of each message at each place.
    fn sightings(&self) -> Vec<(Place, &'a str, &'h Entry<'a>)> {
        let mut seen = HashSet::new();
        let all = self.history.iter().filter_map(|entry| Some((entry.sighting()?, entry)));
        all.filter(|(sighting, _)| seen.insert(*sighting))
            .map(|((place, value), entry)| (place, value, entry))
            .collect()
    }

    fn offsets_and_messages_pair_up(&mut self) {
        let (mut by_place, mut by_value) = (HashMap::new(), HashMap::new());
        for (place, value, entry) in self.sightings() {
            if let Some(other) = by_place.insert(place, entry) {
                self.report(Breach::TwoValuesAtOneOffset, &[other, entry]);
            }
            if let Some(other) = by_value.insert(value, entry) {
                self.report(Breach::StoredTwice, &[other, entry]);
            }
        }
    }

    fn only_what_may_be_stored_is_seen(&mut self) {
        let send = |entry: &'h Entry<'a>| match entry.event {
            Event::Send { queue, value, .. } => Some(((queue, value), entry)),
            _ => None,
        };
        let sends: HashMap<_, _> = self.history.iter().filter_map(send).collect();
        for (place, value, entry) in self.sightings() {
            match sends.get(&(place.queue, value)) {
                None => self.report(Breach::NeverSent, &[entry]),
                Some(send) if send.outcome == Outcome::Failed => {
                    self.report(Breach::RefusedButStored, &[send, entry]);
                }
                Some(_) => {}
            }
        }
    }

    /// What retention has since removed, each member must have shown before.
    fn every_member_keeps_what_was_seen(&mut self) {
        let floor = |entry: &Entry<'a>| match entry.event {
            Event::Floor(Place { queue, offset }) => Some(((entry.server, queue), offset)),
            _ => None,
        };
        let floors: BTreeMap<_, _> = self.history.iter().filter_map(floor).collect();
        let mut copies: BTreeMap<&str, HashSet<(Place, &str)>> = BTreeMap::new();
        for entry in self.history {
            // A server that ever showed a message is a member, even if its final read gave nothing.
            if let Some(sighting) = entry.sighting() {
                let (place, _) = sighting;
                let is_removed =
                    floors.get(&(entry.server, place.queue)).is_some_and(|&floor| place.offset < floor);
                let counts = matches!(entry.event, Event::Pull { is_final, .. } if is_final || is_removed);
                copies.entry(entry.server).or_default().extend(counts.then_some(sighting));
            }
        }
        for (place, value, entry) in self.sightings() {
            if copies.values().any(|copy| !copy.contains(&(place, value))) {
                self.report(Breach::Lost, &[entry]);
            }
        }
    }

    fn pulls_skip_nothing(&mut self) {
        for entry in self.history {
            if matches!(entry.event, Event::Pull { place, due, .. } if place.offset != due) {
                self.report(Breach::Gap, &[entry]);
            }
        }
    }

    fn messages_come_until_acked(&mut self) {
        let (mut acked, mut maybe_acked) = (HashMap::<Place, &Entry>::new(), HashSet::new());
        for entry in self.history {
            let Event::Ack(place) = entry.event else { continue };
            maybe_acked.extend((entry.outcome != Outcome::Failed).then_some(place));
            if entry.outcome == Outcome::Ok && acked.get(&place).is_none_or(|ack| entry.ended < ack.ended) {
                acked.insert(place, entry);
            }
        }
        for entry in self.history {
            if let Event::Pop { place, .. } = entry.event
                && let Some(ack) = acked.get(&place).filter(|ack| ack.ended < entry.began)
            {
                self.report(Breach::DeliveredAfterAck, &[ack, entry]);
            }
        }
        // In the end the consumer acks whatever it is given.
        for (place, _, entry) in self.sightings() {
            if !maybe_acked.contains(&place) {
                self.report(Breach::NotDelivered, &[entry]);
            }
        }
    }

    /// One consumer commits and queries, in turn. A commit with an unknown outcome may land at any later time.
    fn commits_hold(&mut self) {
        let (mut last, mut in_doubt) = (HashMap::new(), BTreeSet::new());
        for entry in self.history {
            match (entry.event, entry.outcome) {
                (Event::Commit(place), Outcome::Ok) => drop(last.insert(place.queue, (place.offset, entry))),
                (Event::Commit(place), Outcome::Unknown) => drop(in_doubt.insert(place)),
                (Event::Query(place), _) if !in_doubt.contains(&place) => {
                    let (offset, commit) = last.get(&place.queue).copied().unwrap_or((0, entry));
                    if place.offset != offset {
                        self.report(Breach::CommitForgotten, &[commit, entry]);
                    }
                }
                _ => {}
            }
        }
    }

    fn topics_stay(&mut self) {
        let listed =
            |entry: &Entry<'a>| if let Event::Listed(topic) = entry.event { Some(topic) } else { None };
        let topics: HashSet<&str> = self.history.iter().filter_map(listed).collect();
        for entry in self.history.iter().filter(|entry| entry.outcome == Outcome::Ok) {
            if matches!(entry.event, Event::Create(topic) if !topics.contains(topic)) {
                self.report(Breach::TopicLost, &[entry]);
            }
        }
    }
}
