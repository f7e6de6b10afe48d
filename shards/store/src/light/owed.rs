//! The messages that a shard has still to get into their light queues, and reads of messages by their places.

use rmq_wire::message::{Message, Stamp};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Light;
use crate::log::format::MESSAGE_PREFIX_BYTES;
use crate::queue::Target;
use crate::queue::index::Entry;
use crate::retention::removal::{Action, Floor};
use crate::{Disk, Held, Limit, Machine, NoSpace, Position, QueueKey, Store, StoreError};

/// Where a message lies, in its own queue and in its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Place {
    queue: U64,
    offset: U64,
    position: U64,
    /// Of its record.
    length: U32,
}

impl Place {
    pub(crate) fn new(queue: QueueKey, stamp: Stamp, length: usize) -> Self {
        Self {
            queue: queue.to_bits().into(),
            offset: stamp.queue_offset.into(),
            position: stamp.position.into(),
            length: (length as u32).into(),
        }
    }

    /// It stands for no message, only for the log's bytes up to `end`.
    pub(super) fn before(end: Position) -> Self {
        Self::new(QueueKey::OWED, Stamp { queue_offset: 0, position: end - 1, stored_at_ms: 0 }, 0)
    }

    pub fn queue(&self) -> QueueKey {
        QueueKey::from_bits(self.queue.get())
    }

    pub fn offset(&self) -> u64 {
        self.offset.get()
    }

    pub fn position(&self) -> Position {
        self.position.get()
    }

    /// In the layout of a pull.
    pub fn byte_count(&self) -> usize {
        (self.length.get() as usize).saturating_sub(MESSAGE_PREFIX_BYTES)
    }

    /// Pairs each of `messages`, which a read of `places` gave, with its place.
    pub fn pair<'a>(places: &'a [Self], mut messages: &'a [u8]) -> impl Iterator<Item = (Self, Message<'a>)> {
        let mut places = places.iter();
        std::iter::from_fn(move || {
            let message = Message::decode(&mut messages)?;
            Some((*places.find(|place| place.position() == message.position)?, message))
        })
    }

    pub(super) fn lies_before(&self, end: Position) -> bool {
        self.byte_count() > 0 && self.position().saturating_add(self.length.get().into()) <= end
    }

    fn held(&self) -> Held {
        Held { queue: self.queue(), position: self.position(), length: self.length.get() }
    }
}

impl Light {
    pub fn release(&mut self, end: Position) {
        self.owed.drain(..self.owed.partition_point(|place| place.position() < end));
        if self.owed.len() < self.owed.capacity() / 8 {
            self.owed.shrink_to(self.owed.capacity() / 2);
        }
    }
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// How many messages were flagged for light queues and are not yet [released](Store::release_owed).
    pub fn owed_count(&self) -> usize {
        self.derived.queues.borrow().light.owed.len()
    }

    /// Just past the position of the last of them.
    pub fn owed_end(&self) -> Position {
        self.derived.queues.borrow().light.owed.back().map_or(0, |place| place.position() + 1)
    }

    /// The next of them, committed or not. At least one, if there is any.
    pub fn owed_from(&self, from: Position, limit: Limit) -> Vec<Place> {
        let (owed, mut bytes) = (&self.derived.queues.borrow().light.owed, 0);
        let fits = |place: &Place| {
            bytes += place.byte_count();
            bytes == place.byte_count() || bytes <= limit.bytes
        };
        let first = owed.partition_point(|place| place.position() < from);
        owed.range(first..).take(limit.count).copied().take_while(fits).collect()
    }

    /// What [`Store::owed_from`] gave, end to end, without what retention or a repair has taken.
    /// It does not wait while they are in memory.
    pub async fn read_owed(&self, places: &[Place]) -> Result<Vec<u8>, StoreError> {
        let (Some(first), Some(last)) = (places.first(), places.last()) else { return Ok(Vec::new()) };
        if self.log.appender.borrow().tail.holds(first.position()) {
            return self.read_held(&Vec::from_iter(places.iter().map(Place::held))).await;
        }
        self.committed(last.position() + u64::from(last.length.get())).await;
        self.read_kept(places).await
    }

    /// The committed messages that are still at these places, end to end in the order of their positions.
    /// A place may be that of a message which a power loss has taken.
    pub async fn read_kept(&self, places: &[Place]) -> Result<Vec<u8>, StoreError> {
        let is_above_floor = |place: &Place| {
            let queues = self.derived.queues.borrow();
            queues.get(place.queue()).is_some_and(|queue| queue.keeps(place.offset.get(), place.position()))
        };
        let mut kept = Vec::with_capacity(places.len());
        for place in places.iter().filter(|place| is_above_floor(place)) {
            let is_it = |entries: &[Entry]| {
                entries.first().is_some_and(|entry| {
                    (entry.position, entry.length.get()) == (place.position, place.length.get())
                })
            };
            if self.with_entries(place.queue(), Target::Offset(place.offset.get()), is_it).await? {
                kept.push(*place);
            }
        }
        kept.sort_unstable_by_key(Place::position);
        kept.dedup();
        // Retention goes on while the disk is read.
        loop {
            kept.retain(is_above_floor);
            let read = self.read_held(&Vec::from_iter(kept.iter().map(Place::held))).await;
            if kept.iter().all(is_above_floor) {
                return read;
            }
        }
    }

    /// Says that the messages before `end` are in their light queues, committed.
    pub fn note_dispatched(&self, end: Position) {
        self.dispatched.advance(end);
    }

    pub fn dispatched_end(&self) -> Position {
        self.dispatched.get()
    }

    pub async fn dispatched(&self, end: Position) {
        self.dispatched.reached(end).await;
    }

    /// Logs that nothing before `end` is owed any more. Call it once those pointers are synced.
    pub fn release_owed(&self, end: Position) -> Result<(), NoSpace> {
        self.check_room_for_state(64)?;
        self.append_removal(Action::Release, 0, &[Floor::new(QueueKey::OWED, end)]).map(drop)
    }
}
