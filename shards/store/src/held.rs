//! Held queues, in which messages wait for something: a time, or a verdict.
//!
//! They are queues like any other, and so cost disk and not memory, but for three things. A message's offset
//! is its position. Its entry carries the low half of its **mark**, which is its `prepared_position`, in place of a
//! tag, and no key finds it. And no age or size removes it before its queue's floor is [released](Store::release) past it.

use std::ops::Range;

use futures_util::future::try_join_all;
use zerocopy::FromZeros;

use crate::log::format::MESSAGE_PREFIX_BYTES;
use crate::queue::Target;
use crate::queue::index::Entry;
use crate::retention::removal::{Action, Floor};
use crate::{Disk, Machine, NoSpace, Position, QueueKey, Store, StoreError};

const HELD: u32 = 1 << 31;
const ENTRIES_PER_STEP: usize = 1024;

impl QueueKey {
    /// `number` is below 2^31.
    pub fn held(topic: u32, number: u32) -> Self {
        Self { topic, queue: HELD | number }
    }

    /// `None` for an ordinary queue.
    pub fn held_number(self) -> Option<u32> {
        self.queue.checked_sub(HELD)
    }

    pub fn is_held(self) -> bool {
        self.queue >= HELD
    }
}

/// A message in a held queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held {
    pub queue: QueueKey,
    pub position: Position,
    /// Of its record.
    pub length: u32,
}

impl Held {
    fn entry(&self) -> Entry {
        Entry {
            offset: self.position.into(),
            position: self.position.into(),
            length: self.length.into(),
            ..Entry::new_zeroed()
        }
    }
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// How many held queues have messages above their floors.
    pub fn held_queue_count(&self) -> usize {
        self.derived.queues.borrow().held.len()
    }

    pub fn is_holding(&self, queue: QueueKey) -> bool {
        self.derived.queues.borrow().held.contains(&(queue.queue, queue.topic))
    }

    /// Of the queues that are holding, those with the lowest of `numbers` that any has.
    pub fn first_holding(&self, numbers: Range<u32>) -> Vec<QueueKey> {
        let queues = self.derived.queues.borrow();
        let keys =
            queues.held.range((HELD | numbers.start, 0)..).map(|&(queue, topic)| QueueKey { topic, queue });
        let mut keys = keys.take_while(|key| key.held_number() < Some(numbers.end)).peekable();
        let first = keys.peek().map(|key| key.queue);
        keys.take_while(|key| Some(key.queue) == first).collect()
    }

    /// Shows `visit` the queue's committed messages before `end`, each with the low half of its mark.
    pub async fn visit_held(
        &self,
        queue: QueueKey,
        end: Position,
        visit: impl FnMut(Held, u32),
    ) -> Result<(), StoreError> {
        self.visit_held_in(queue, 0..end, visit).await
    }

    /// The same for those at these positions.
    pub async fn visit_held_in(
        &self,
        queue: QueueKey,
        Range { start: mut next, end }: Range<Position>,
        mut visit: impl FnMut(Held, u32),
    ) -> Result<(), StoreError> {
        loop {
            let step = |entries: &[Entry]| {
                let entries = entries.iter().take(ENTRIES_PER_STEP).take_while(|entry| entry.start() < end);
                let show = |entry: &Entry| {
                    visit(
                        Held { queue, position: entry.start(), length: entry.length.get() },
                        entry.tag_hash.get() as u32,
                    );
                    entry.start()
                };
                entries.map(show).last()
            };
            let from = Target::Offset(self.bounds(queue).min_offset.max(next));
            let Some(last) = self.with_entries(queue, from, step).await? else { return Ok(()) };
            next = last + 1;
            self.derived.folder.disk.yield_now().await;
        }
    }

    /// False if a repair has given the committed message up.
    pub async fn is_listed(&self, Held { queue, position, .. }: Held) -> Result<bool, StoreError> {
        let is_first = |entries: &[Entry]| entries.first().is_some_and(|entry| entry.start() == position);
        self.with_entries(queue, Target::Offset(position), is_first).await
    }

    /// The messages end to end, committed or not. They must be in the order of their positions, and not yet released.
    pub async fn read_held(&self, held: &[Held]) -> Result<Vec<u8>, StoreError> {
        let (cold, warm) = held.split_at(held.partition_point(|held| !self.in_memory(&held.entry())));
        // Taken first, since the log's tail moves on while the disk is read.
        let mut from_memory = Vec::with_capacity(warm.iter().map(|held| held.length as usize).sum());
        for held in warm {
            let (start, length) =
                (held.position + MESSAGE_PREFIX_BYTES as u64, held.length as usize - MESSAGE_PREFIX_BYTES);
            self.log
                .appender
                .borrow()
                .tail
                .visit(start, length, |piece| from_memory.extend_from_slice(piece));
        }
        if cold.is_empty() {
            return Ok(from_memory);
        }
        let place = |held: &Held| (held.queue, self.segment_of(held.position));
        let read = async |near: &[Held]| {
            let (queue, segment) = place(&near[0]);
            let (entries, mut messages) = (Vec::from_iter(near.iter().map(Held::entry)), Vec::new());
            let read = self.read_backlog(queue, segment.unwrap_or_default(), &entries, &mut messages).await;
            read.map(|()| messages).map_err(|(_, error)| error)
        };
        let mut parts =
            try_join_all(cold.chunk_by(|left, right| place(left) == place(right)).map(read)).await?;
        parts.push(from_memory);
        Ok(parts.concat())
    }

    /// Lets retention have the queue's messages before `end`, once what has been appended so far is durable.
    pub fn release(&self, queue: QueueKey, end: Position) -> Result<(), NoSpace> {
        if self.is_holding(queue) && end > self.bounds(queue).min_offset {
            self.append_removal(Action::Release, 0, &[Floor::new(queue, end)])?;
        }
        Ok(())
    }
}
