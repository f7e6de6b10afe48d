//! Light queues: further index entries for a message that is stored once, on any shard.
//!
//! The message's shard [owes](owed) it to them until each of their shards has logged a [pointer] record, which has an
//! entry in every light queue that it lists. A queue is an ordinary one while it has entries in memory or a reader
//! waits, and otherwise a row in the table of [idle] ones. Without messages it is forgotten.

mod idle;
mod owed;
pub(crate) mod pointer;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Deref;
use std::rc::Rc;

pub(crate) use idle::Image;
use idle::Table;
pub use owed::Place;
pub use pointer::{Pointer, Pointers};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

use crate::queue::{Queue, Queues};
use crate::{Position, QueueKey};

/// In a key's topic. No topic's id has it.
const LIGHT: u32 = 1 << 31;
/// While it is awake, a light queue takes as much memory as this many entries.
pub(crate) const WOKEN_WEIGHT: usize = 6;

impl QueueKey {
    /// Pointer records are filed under it. It has no entries itself.
    pub(crate) const POINTERS: Self = Self { topic: u32::MAX, queue: u32::MAX };
    /// Its floor is the position before which nothing is owed.
    pub(crate) const OWED: Self = Self { topic: u32::MAX, queue: u32::MAX - 1 };

    /// It keeps 62 bits of the hash.
    pub fn light(name_hash: u64) -> Self {
        Self { topic: (name_hash >> 32) as u32 | LIGHT, queue: name_hash as u32 & !LIGHT }
    }

    #[inline]
    pub fn is_light(self) -> bool {
        self.topic >= LIGHT && !self.is_held()
    }
}

/// What a log's records add up to, beside the light queues that are awake.
#[derive(Default)]
pub(crate) struct Light {
    pub idle: Table,
    /// Of the light queues among [`Queues::by_key`].
    awake_count: usize,
    /// In log order.
    pub owed: VecDeque<Place>,
    /// By the messages' shard: those before this position have their pointers here.
    pub accepted: Vec<Position>,
}

impl Light {
    /// From a snapshot at `end`.
    pub fn decode(bytes: &[u8], end: Position) -> Option<Self> {
        let ([accepted_count, owed_count], rest) = <[U64; 2]>::read_from_prefix(bytes).ok()?;
        let (accepted, rest) =
            <[U64]>::ref_from_prefix_with_elems(rest, accepted_count.get() as usize).ok()?;
        let (owed, rest) = <[Place]>::ref_from_prefix_with_elems(rest, owed_count.get() as usize).ok()?;
        let is_sound =
            owed.iter().map(Place::position).is_sorted() && owed.iter().all(|it| it.lies_before(end));
        is_sound.then_some(Self {
            idle: Table::decode(rest, end)?,
            awake_count: 0,
            owed: owed.iter().copied().collect(),
            accepted: accepted.iter().map(|position| position.get()).collect(),
        })
    }
}

/// A queue for reading, which leaves an idle one idle.
pub(crate) enum Seen<'a> {
    Awake(&'a Queue),
    Idle(Queue),
}

impl Deref for Seen<'_> {
    type Target = Queue;

    #[inline]
    fn deref(&self) -> &Queue {
        match self {
            Self::Awake(queue) => queue,
            Self::Idle(queue) => queue,
        }
    }
}

/// Lets a light queue rest when a reader no longer waits for it.
pub(crate) struct RestOnDrop<'a>(pub &'a RefCell<Queues>, pub QueueKey);

impl Drop for RestOnDrop<'_> {
    fn drop(&mut self) {
        self.0.borrow_mut().rest(self.1);
    }
}

impl Queues {
    /// Two counts, the accepted positions, what is owed, and every light queue that has messages, as an idle one.
    pub fn begin_light_image(&mut self) -> Rc<RefCell<Image>> {
        let (Light { idle, awake_count, owed, accepted }, mut bytes) = (&mut self.light, Vec::new());
        debug_assert_eq!(*awake_count, self.by_key.keys().filter(|key| key.is_light()).count());
        let counts = [accepted.len() as u64, owed.len() as u64];
        counts.iter().chain(&*accepted).for_each(|number| bytes.extend(number.to_le_bytes()));
        owed.iter().for_each(|place| bytes.extend_from_slice(place.as_bytes()));
        let awake =
            self.by_key.iter().filter(|(key, queue)| key.is_light() && queue.min_offset < queue.next_offset);
        idle.begin_image(bytes, &Vec::from_iter(awake.map(|(&key, queue)| (key, queue))))
    }

    #[inline]
    pub fn get(&self, key: QueueKey) -> Option<Seen<'_>> {
        match self.by_key.get(&key) {
            Some(queue) => Some(Seen::Awake(queue)),
            None => self.light.idle.get(key).map(Seen::Idle),
        }
    }

    /// The queue for changing, new if need be. A light one stays awake until [`Queues::rest`] finds it idle.
    pub fn wake(&mut self, key: QueueKey) -> &mut Queue {
        self.by_key.entry(key).or_insert_with(|| {
            self.light.awake_count += usize::from(key.is_light());
            self.light.idle.take(key).unwrap_or_default()
        })
    }

    /// Moves a light queue to the table, or forgets it, unless it has entries in memory or a reader waits.
    pub fn rest(&mut self, key: QueueKey) {
        let Some(queue) = self.by_key.get_mut(&key).filter(|queue| queue.recent.is_empty()) else { return };
        if queue.is_spent() {
            self.light.idle.note_spent(key, queue.next_offset);
            *queue = Queue { appended: queue.appended.take(), ..Queue::default() };
        }
        if queue.appended.as_ref().is_none_or(|appended| appended.total_listeners() == 0) {
            if queue.next_offset > 0 {
                self.light.idle.put(key, queue);
            }
            self.by_key.remove(&key);
            self.light.awake_count -= 1;
        }
    }

    /// Where the next new queue starts follows from the log alone, whenever this one comes to be forgotten.
    pub fn raise_light_floor(&mut self, key: QueueKey, offset: u64) {
        let queue = self.wake(key);
        queue.raise_floor(offset);
        if queue.min_offset == queue.next_offset {
            let end = queue.next_offset;
            self.light.idle.note_spent(key, end);
        }
        self.rest(key);
    }

    /// For a repair: no light queue gives out the next `count` offsets, which lost pointers may have had.
    pub fn skip_light_offsets(&mut self, count: u64) {
        Vec::from_iter(self.by_key.keys().copied().filter(|key| key.is_light()))
            .into_iter()
            .for_each(|key| self.rest(key));
        self.light.idle.skip_offsets(count);
    }
}
