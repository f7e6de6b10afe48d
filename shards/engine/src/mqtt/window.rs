//! The messages that a client has been sent at QoS 1 or 2, and has not finished acknowledging.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// However many a client says it can take.
pub const FLIGHTS_MAX: usize = 1024;
/// What is kept of a burst's memory.
const IDLE_CAPACITY: usize = 32;

/// Stored as postcard, by position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flight {
    /// Its packet id.
    pub id: u16,
    pub awaits: Ack,
    pub subscription: u32,
    pub source: Source,
}

/// PUBACK, PUBREC and PUBCOMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ack {
    Taken,
    Received,
    Completed,
}

/// Where to find the message again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Queued(u64),
    /// It is never stored: when the connection ends, it goes back to its share.
    Shared(u64),
    /// By its [label](super::state::Retained::label).
    Retained(Box<str>),
}

/// Ids are given in turn, so only the oldest flight's can be in the way of the next.
#[derive(Debug)]
pub struct Window {
    flights: VecDeque<Flight>,
    last_id: u16,
    count_max: usize,
}

impl Window {
    /// `flights` are from an earlier connection, and may be more than `count_max`.
    pub fn new(flights: Vec<Flight>, count_max: usize) -> Self {
        let last_id = flights.last().map_or(0, |flight| flight.id);
        Self { flights: flights.into(), last_id, count_max: count_max.min(FLIGHTS_MAX) }
    }

    pub fn flights(&self) -> impl ExactSizeIterator<Item = &Flight> {
        self.flights.iter()
    }

    /// What the subscription has in flight of its share's messages.
    pub fn shared_offsets(&self, subscription: u32) -> Vec<u64> {
        let offset = |flight: &Flight| match flight.source {
            Source::Shared(offset) if flight.subscription == subscription => Some(offset),
            _ => None,
        };
        self.flights.iter().filter_map(offset).collect()
    }

    /// How many more may be sent.
    pub fn room(&self) -> usize {
        let ids = usize::from(u16::MAX);
        let free_ids = self
            .flights
            .front()
            .map_or(ids, |oldest| (usize::from(oldest.id) + ids - 1 - usize::from(self.last_id)) % ids);
        self.count_max.saturating_sub(self.flights.len()).min(free_ids)
    }

    /// Gives its packet id. There must be room.
    pub fn send(&mut self, awaits: Ack, subscription: u32, source: Source) -> u16 {
        self.last_id = self.last_id % u16::MAX + 1;
        self.flights.push_back(Flight { id: self.last_id, awaits, subscription, source });
        self.last_id
    }

    pub fn get(&self, id: u16) -> Option<&Flight> {
        self.flights.get(self.place(id)?)
    }

    /// Whether sending it again would keep to the client's limit.
    pub fn may_resend(&self, id: u16) -> bool {
        self.place(id).is_none_or(|place| place < self.count_max)
    }

    /// Says whether the flight now awaits [`Ack::Completed`].
    pub fn release(&mut self, id: u16) -> bool {
        let flight = self.place(id).map(|place| &mut self.flights[place]);
        flight
            .filter(|flight| flight.awaits != Ack::Taken)
            .map(|flight| flight.awaits = Ack::Completed)
            .is_some()
    }

    /// Ends the flight, if it awaits just this.
    pub fn end(&mut self, id: u16, ack: Ack) -> Option<Flight> {
        let place = self.place(id).filter(|&place| self.flights[place].awaits == ack)?;
        let flight = self.flights.remove(place);
        if self.flights.is_empty() {
            self.flights.shrink_to(IDLE_CAPACITY);
        }
        flight
    }

    fn place(&self, id: u16) -> Option<usize> {
        // It is there unless a flight between it and the oldest has ended.
        let guess = usize::from(id.wrapping_sub(self.flights.front()?.id));
        match self.flights.get(guess) {
            Some(flight) if flight.id == id => Some(guess),
            _ => self.flights.iter().position(|flight| flight.id == id),
        }
    }
}
