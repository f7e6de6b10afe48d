//! The check for messages whose offset no reply names: each one that was accepted must turn up exactly once.

use super::body::Bodies;
use super::ledger::ReadBack;
use super::reply::Record;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    NotAccepted,
    Awaited,
    Seen,
}

#[derive(Debug, PartialEq)]
pub enum Sighting {
    First,
    Again,
    /// Not one of the accepted messages, as they were sent.
    Stranger,
}

/// Takes one byte a message.
pub struct Census {
    /// By sequence number.
    fates: Vec<Fate>,
    /// By queue.
    accepted: Vec<u64>,
    bodies: Bodies,
    scratch: Vec<u8>,
    pub outcome: ReadBack,
    pub doubled: u64,
}

impl Census {
    pub fn new(bodies: Bodies, queues: usize) -> Self {
        Self {
            fates: Vec::new(),
            accepted: vec![0; queues],
            bodies,
            scratch: Vec::new(),
            outcome: ReadBack { intact: 0, altered: 0, missing: 0 },
            doubled: 0,
        }
    }

    pub fn accept(&mut self, queue: usize, sequence: u64) {
        let index = sequence as usize;
        self.fates.resize(self.fates.len().max(index + 1), Fate::NotAccepted);
        self.fates[index] = Fate::Awaited;
        self.accepted[queue] += 1;
        self.outcome.missing += 1;
    }

    /// For a message that was counted as accepted when it was sent, and then refused.
    pub fn withdraw(&mut self, queue: usize, sequence: u64) {
        match std::mem::replace(&mut self.fates[sequence as usize], Fate::NotAccepted) {
            Fate::NotAccepted => return,
            Fate::Awaited => self.outcome.missing -= 1,
            Fate::Seen => self.outcome.intact -= 1,
        }
        self.accepted[queue] -= 1;
    }

    /// How many messages each queue has accepted.
    pub fn accepted(&self) -> &[u64] {
        &self.accepted
    }

    /// Counts a first sighting. What the others mean is for the caller to say.
    pub fn identify(&mut self, body: &[u8]) -> Sighting {
        let Some((sequence, _)) = self.bodies.stamp(body) else { return Sighting::Stranger };
        match self.fates.get_mut(sequence as usize) {
            None | Some(Fate::NotAccepted) => Sighting::Stranger,
            _ if !self.bodies.matches(body, sequence, &mut self.scratch) => Sighting::Stranger,
            Some(Fate::Seen) => Sighting::Again,
            Some(fate) => {
                *fate = Fate::Seen;
                self.outcome.missing -= 1;
                self.outcome.intact += 1;
                Sighting::First
            }
        }
    }

    /// For a queue that should hold the accepted messages and nothing else.
    pub fn see(&mut self, record: &Record) {
        match self.identify(record.body) {
            Sighting::First => {}
            Sighting::Again => self.doubled += 1,
            Sighting::Stranger => self.outcome.altered += 1,
        }
    }
}
