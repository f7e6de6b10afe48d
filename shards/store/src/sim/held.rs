//! The model's held messages: which of them wait, and what has become of the others.

use std::collections::BTreeSet;

use super::model::{Content, Model, Stored};
use super::orders::Orders;
use crate::log::format::MESSAGE_PREFIX_BYTES;
use crate::{Held, Position, QueueKey, Rule};

/// The numbers of the held queues, with the lowest and the highest that there can be.
pub const NUMBERS: [u32; 4] = [0, 1, 7, (1 << 31) - 1];

/// How a seed uses held queues.
#[derive(Clone, Copy)]
pub struct Holding {
    /// One group in this many is a held message.
    pub odds: u64,
    /// A third of the topics never get an ordinary message: all that is sent to them is held, and then cancelled.
    pub has_barren_topics: bool,
}

/// A message that was held. The options are indexes in [`Model::log`].
pub struct Waiter {
    pub queue: QueueKey,
    pub stored: Stored,
    /// The group that holds its copy.
    pub delivered: Option<usize>,
    /// The state record that ends its wait.
    pub closed: Option<usize>,
    /// The release that lets retention have it.
    pub released: Option<usize>,
}

impl Waiter {
    pub fn held(&self) -> Held {
        let length = (MESSAGE_PREFIX_BYTES + self.stored.bytes.len()) as u32;
        Held { queue: self.queue, position: self.stored.position, length }
    }

    /// Whether nothing but `orders` decides when it leaves the disk.
    pub fn is_left_to(&self, orders: &Orders) -> bool {
        self.released.is_some() || orders.rule(self.queue.topic) == Rule::Deleted
    }
}

/// The mark of the message with this number. It uses all 64 bits.
pub fn mark_of(number: u32) -> u64 {
    u64::from(number + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl Model {
    pub fn held_queues(&self) -> BTreeSet<QueueKey> {
        self.held.values().map(|waiter| waiter.queue).collect()
    }

    /// Those that must be above the queue's floor, oldest first.
    pub fn unreleased(&self, queue: QueueKey) -> impl Iterator<Item = &Waiter> {
        self.held.values().filter(move |waiter| waiter.queue == queue && waiter.released.is_none())
    }

    pub fn hold(&mut self, queue: QueueKey, stored: Stored) {
        let waiter = Waiter { queue, stored, delivered: None, closed: None, released: None };
        let Held { position, length, .. } = waiter.held();
        self.held.insert(position, waiter);
        self.append(Content::Hold, position + u64::from(length));
    }

    /// The release of the messages before `floor`, whose record ends at `end`.
    pub fn release(&mut self, queue: QueueKey, floor: Position, end: Position) {
        let append = self.append(Content::Release, end);
        for (_, waiter) in self.held.range_mut(..floor).filter(|(_, waiter)| waiter.queue == queue) {
            waiter.released.get_or_insert(append);
        }
    }

    /// Undoes all but the first `kept` appends. A copy and the end of its wait must share their fate.
    pub fn recover_held(&mut self, kept: usize) {
        self.held.retain(|_, waiter| waiter.stored.append < kept);
        for (position, waiter) in &mut self.held {
            let was_delivered = waiter.delivered.is_some();
            for append in [&mut waiter.delivered, &mut waiter.closed, &mut waiter.released] {
                append.take_if(|append| *append >= kept);
            }
            assert!(
                !was_delivered || waiter.delivered.is_some() == waiter.closed.is_some(),
                "doubled: the held message at {position} was delivered, and still waits"
            );
        }
    }
}
