//! What the broker acknowledged, and the check that it is all there.

use std::ops::Range;

use super::Target;
use super::body::Bodies;
use super::reply::Record;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ack {
    offset: u64,
    sequence: u64,
}

/// Takes 16 bytes a message.
pub struct Ledger {
    /// By queue.
    acks: Vec<Vec<Ack>>,
    topics: usize,
}

impl Ledger {
    pub fn new(target: &Target) -> Self {
        Self { acks: vec![Vec::new(); target.all_queues()], topics: target.topic_count() }
    }

    pub fn record(&mut self, topic: usize, id: usize, offset: u64, sequence: u64) {
        self.acks[id * self.topics + topic].push(Ack { offset, sequence });
    }

    pub fn into_check(mut self, bodies: Bodies) -> Check {
        self.acks.iter_mut().for_each(|acks| acks.sort_unstable());
        let acknowledged = self.acks.iter().map(|acks| acks.len() as u64).sum();
        let outcome = ReadBack { intact: 0, altered: 0, missing: acknowledged };
        Check {
            next: vec![0; self.acks.len()],
            acks: self.acks,
            topics: self.topics,
            bodies,
            scratch: Vec::new(),
            outcome,
        }
    }
}

/// The fate of every acknowledged message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct ReadBack {
    pub intact: u64,
    /// The acknowledged offset holds something else.
    pub altered: u64,
    /// The acknowledged offset holds nothing.
    pub missing: u64,
}

pub struct Check {
    acks: Vec<Vec<Ack>>,
    topics: usize,
    next: Vec<usize>,
    bodies: Bodies,
    scratch: Vec<u8>,
    pub outcome: ReadBack,
}

impl Check {
    /// The offsets to read in each queue.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let range = |acks: &Vec<Ack>| Some(acks.first()?.offset..acks.last()?.offset + 1);
        self.acks.iter().map(|acks| range(acks).unwrap_or(0..0)).collect()
    }

    /// Takes a queue's records in order. Those of other producers are passed over.
    pub fn see(&mut self, queue: usize, record: &Record) {
        let next = &mut self.next[queue];
        while let Some(ack) = self.acks[queue].get(*next).filter(|ack| ack.offset <= record.offset) {
            *next += 1;
            if ack.offset < record.offset {
                continue;
            }
            self.outcome.missing -= 1;
            if record.queue == queue / self.topics
                && self.bodies.matches(record.body, ack.sequence, &mut self.scratch)
            {
                self.outcome.intact += 1;
            } else {
                self.outcome.altered += 1;
            }
        }
    }
}
