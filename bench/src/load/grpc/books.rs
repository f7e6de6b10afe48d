//! What the responses of one run add up to.

use std::collections::{BTreeMap, BTreeSet};

use super::api::{Message, Refusal};
use super::channel::Note;
use crate::latency::Latency;
use crate::load::Run;
use crate::load::body::Bodies;
use crate::load::census::{Census, Sighting};
use crate::load::run::Refusals;

pub struct Books {
    bodies: Bodies,
    /// A message is awaited from its send on, since a consumer may have it before the producer has its answer.
    pub census: Census,
    /// Also the next sequence number.
    pub sent: u64,
    pub acknowledged: u64,
    refusals: BTreeMap<i32, Refusals>,
    consumer_failures: Option<Refusals>,
    redelivered: u64,
    /// Those that a message was received from.
    pub queues_seen: BTreeSet<u64>,
    /// When a send was last made or answered, or a message first received.
    pub last_news_ns: u64,
    /// Messages that were sent before this have no part in the latencies.
    pub lead_in_ns: u64,
    pub sends: Latency,
    /// Those that brought messages.
    pub receives: Latency,
    pub end_to_end: Latency,
}

impl Books {
    pub fn new(bodies: Bodies) -> Self {
        Self {
            bodies,
            census: Census::new(bodies, 1),
            sent: 0,
            acknowledged: 0,
            refusals: BTreeMap::new(),
            consumer_failures: None,
            redelivered: 0,
            queues_seen: BTreeSet::new(),
            last_news_ns: 0,
            lead_in_ns: 0,
            sends: Latency::new(),
            receives: Latency::new(),
            end_to_end: Latency::new(),
        }
    }

    pub fn awaits_messages(&self) -> bool {
        self.census.outcome.missing > 0
    }

    pub fn begin_send(&mut self, start_ns: u64, now_ns: u64) -> Note {
        let note = Note { sequence: self.sent, start_ns };
        // The broker chooses the queue, and does not say which.
        self.census.accept(0, note.sequence);
        (self.sent, self.last_news_ns) = (self.sent + 1, now_ns);
        note
    }

    pub fn end_send(&mut self, note: Note, status: Result<(), Refusal>, now_ns: u64) {
        self.last_news_ns = now_ns;
        if let Err(Refusal { code, text }) = status {
            self.census.withdraw(0, note.sequence);
            self.refusals.entry(code).or_insert(Refusals { messages: 0, first: text }).messages += 1;
            return;
        }
        self.acknowledged += 1;
        if note.start_ns >= self.lead_in_ns {
            self.sends.record(now_ns.saturating_sub(note.start_ns));
        }
    }

    pub fn see(&mut self, message: &Message, now_ns: u64) {
        match self.census.identify(message.body) {
            Sighting::Stranger => self.census.outcome.altered += 1,
            Sighting::Again => self.redelivered += 1,
            Sighting::First => {
                self.last_news_ns = now_ns;
                self.queues_seen.insert(message.queue);
                let start_ns = self.bodies.stamp(message.body).map(|stamp| stamp.1);
                if let Some(start_ns) = start_ns.filter(|&start_ns| start_ns >= self.lead_in_ns) {
                    self.end_to_end.record(now_ns.saturating_sub(start_ns));
                }
            }
        }
    }

    pub fn consumer_failed(&mut self, refusal: Refusal) {
        self.consumer_failures.get_or_insert(Refusals { messages: 0, first: refusal.text }).messages += 1;
    }

    /// Adds all but the latencies to `run`.
    pub fn report(&mut self, run: Run) -> Run {
        Run {
            messages: self.acknowledged,
            body_bytes: self.acknowledged * self.bodies.size as u64,
            refusals: std::mem::take(&mut self.refusals),
            consumer_failures: self.consumer_failures.take(),
            read_back: Some(self.census.outcome),
            doubled: self.census.doubled,
            redelivered: (!self.queues_seen.is_empty()).then_some(self.redelivered),
            ..run
        }
    }
}
