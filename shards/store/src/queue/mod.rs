//! ConsumeQueues. There is no file per queue: the entries of unsealed segments are in memory,
//! and each sealed segment has one index, with a run of entries for every queue in it.

pub(crate) mod check;
pub(crate) mod directory;
pub(crate) mod index;
pub(crate) mod keys;
pub(crate) mod sealed;

use std::collections::BTreeSet;
use std::hint::black_box;
use std::ops::Range;

use directory::Directory;
use event_listener::Event;
use index::{Entry, IndexBuilder};
use rmq_wire::message::{Message, Stamp, sys_flag};
use rustc_hash::FxHashMap;

use crate::drafts::Terms;
use crate::ids::NUMBER_END;
use crate::light::Light;
use crate::{Place, Position, QueueKey};

/// Among more queues than this, one that is in most segments gets one span for them all. Its searches take
/// a few steps more, and snapshots stay small.
const EXACT_DIRECTORIES_MAX: usize = if cfg!(test) { 4 } else { 4096 };

/// Up to this many queues stay in the CPU's cache by themselves.
const CACHED_QUEUES_MAX: usize = if cfg!(test) { 4 } else { 4096 };
/// How many queues to [warm](Queues::warm) at a time, when there are any number.
pub(crate) const WARMED_QUEUES: usize = 64;

/// What a search through a queue looks for: the first message that reaches it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    Offset(u64),
    StoredAt(i64),
}

impl Target {
    pub fn reached_by(self, offset: u64, stored_at_ms: i64) -> bool {
        match self {
            Self::Offset(wanted) => offset >= wanted,
            Self::StoredAt(wanted) => stored_at_ms >= wanted,
        }
    }

    /// The entries from the first that reaches the target.
    pub fn skip_to(self, entries: &[Entry]) -> &[Entry] {
        let reached = |entry: &Entry| self.reached_by(entry.last_offset(), entry.stored_at_ms.get());
        // Offsets have no gaps but for batches and removals, so the place can usually be counted.
        if let (Self::Offset(wanted), Some(first)) = (self, entries.first())
            && let Some(rest) = entries.get(wanted.saturating_sub(first.offset.get()) as usize..)
            && rest.first().is_some_and(|entry| entry.offset == wanted)
        {
            return rest;
        }
        &entries[entries.partition_point(|entry| !reached(entry))..]
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    /// The **floor**: messages before it are gone, or about to be.
    pub min_offset: u64,
    pub next_offset: u64,
    /// The entries that are in no index yet, committed or not.
    pub recent: Vec<Entry>,
    pub directory: Directory,
    /// The segment where the last search ended, since the next one usually starts there.
    pub last_found: Position,
    /// Present while somebody waits for the next append.
    pub appended: Option<Event>,
}

impl Queue {
    /// Whether a snapshot at `end` can have it.
    pub fn fits_snapshot(&self, key: QueueKey, end: Position) -> bool {
        let offset_end = if key.is_held() { end } else { NUMBER_END };
        self.min_offset <= self.next_offset
            && self.next_offset <= offset_end
            && self.directory.lies_before(end)
    }

    /// The recent entries that readers may see.
    pub fn committed(&self, commit: Position) -> &[Entry] {
        #[cfg(test)]
        if crate::sim::Bug::ShowUncommitted.is_planted() {
            return &self.recent;
        }
        match self.recent.last() {
            Some(last) if last.end() > commit => {
                &self.recent[..self.recent.partition_point(|entry| entry.end() <= commit)]
            }
            _ => &self.recent,
        }
    }

    /// The offset after the last committed message.
    pub fn max_offset(&self, commit: Position) -> u64 {
        self.recent.get(self.committed(commit).len()).map_or(self.next_offset, |entry| entry.offset.get())
    }

    /// It never goes down.
    pub fn raise_floor(&mut self, offset: u64) {
        self.min_offset = self.min_offset.max(offset.min(self.next_offset));
        self.directory.drop_before(self.min_offset);
        if self.is_spent() {
            self.directory = Directory::default();
        }
    }

    /// Whether the message is still one of its own. A queue that is forgotten starts again from offset 0.
    pub fn keeps(&self, offset: u64, position: Position) -> bool {
        let first_span = self.directory.candidates(Target::Offset(0)).next();
        offset >= self.min_offset && first_span.is_some_and(|span| *span.start() <= position)
    }

    /// Whether all its messages are in indexes, and below its floor.
    pub fn is_spent(&self) -> bool {
        self.min_offset == self.next_offset && self.recent.is_empty()
    }

    fn drop_before(&mut self, end: Position) {
        let count_before = self.recent.len();
        self.recent.drain(..self.recent.partition_point(|entry| entry.position < end));
        // One that is still in use will need the room again, and new pages cost their faults.
        self.recent.shrink_to(if self.recent.is_empty() { 0 } else { 2 * count_before });
    }
}

/// What the queues put in one segment, until it is sealed.
#[derive(Default)]
pub(crate) struct Contents {
    pub queues: Vec<QueueKey>,
    /// The items of its key tree, in log order.
    pub keys: Vec<u64>,
    pub entry_count: usize,
    /// How many light queues it has woken.
    pub woken_count: usize,
    pub newest_ms: i64,
}

#[derive(Default)]
pub(crate) struct Queues {
    /// Without the light queues that are idle; see [`Queues::get`].
    pub by_key: FxHashMap<QueueKey, Queue>,
    pub light: Light,
    /// Those that have had a message here.
    pub topics: BTreeSet<u32>,
    /// Those of them that have had a held message. They may be in segments and yet have no queue left.
    pub held_topics: BTreeSet<u32>,
    /// The held queues that have messages above their floors, by number and then topic.
    pub held: BTreeSet<(u32, u32)>,
    /// Of the open segment.
    pub contents: Contents,
    /// See [`Directory::push`].
    near_from: Option<Position>,
}

impl Queues {
    /// Ends the open segment's contents. The next is likely to be as large. `near` is a segment a few before it.
    pub fn take_contents(&mut self, near: Position) -> Contents {
        self.near_from = (self.by_key.len() > EXACT_DIRECTORIES_MAX).then_some(near);
        let next =
            Contents { keys: Vec::with_capacity(self.contents.keys.len() * 9 / 8), ..Contents::default() };
        std::mem::replace(&mut self.contents, next)
    }

    pub fn floor(&self, key: QueueKey) -> u64 {
        let when_forgotten = if key.is_held() || key.is_light() { u64::MAX } else { 0 };
        self.get(key).filter(|queue| queue.next_offset > 0).map_or(when_forgotten, |queue| queue.min_offset)
    }

    /// Brings these queues into the CPU's cache. The loads overlap here, whereas in the work on each they would take turns.
    #[inline]
    pub fn warm(&self, keys: impl Iterator<Item = QueueKey> + Clone) {
        if self.by_key.len() > CACHED_QUEUES_MAX {
            let queues = keys.filter_map(|key| self.by_key.get(&key));
            queues.clone().for_each(|queue| {
                _ = black_box((queue.next_offset, queue.recent.len(), queue.directory.0.len()))
            });
            for queue in queues {
                black_box((
                    queue.recent.last().map(|entry| entry.position),
                    queue.directory.0.last().copied(),
                ));
            }
        }
    }

    /// Forgets a held queue that has nothing left. If it is used again, its new offsets lie past all the old.
    pub fn note_released(&mut self, key: QueueKey) {
        if key.is_held() {
            self.held.remove(&(key.queue, key.topic));
            if self.by_key.get(&key).is_some_and(Queue::is_spent) {
                self.by_key.remove(&key);
            }
        }
    }

    /// Forgets the queue's entries before `end`, which an index now holds.
    pub fn drop_before(&mut self, key: QueueKey, end: Position) {
        let Some(queue) = self.by_key.get_mut(&key) else { return };
        queue.drop_before(end);
        if key.is_light() {
            self.rest(key);
        } else if queue.is_spent() {
            self.note_released(key);
        }
    }

    /// Adds the entry that `make` builds from the queue's next offset. `segment` is the open one.
    #[inline]
    pub fn push(&mut self, key: QueueKey, segment: Position, make: impl FnOnce(u64) -> Entry) {
        let queue = self.by_key.entry(key).or_default();
        let entry = make(queue.next_offset);
        assert!(entry.offset >= queue.next_offset, "one offset names one message");
        if key.is_held() && queue.min_offset == queue.next_offset {
            self.topics.insert(key.topic);
            self.held_topics.insert(key.topic);
            self.held.insert((key.queue, key.topic));
            queue.min_offset = entry.offset.get();
        }
        if queue.recent.last().is_none_or(|last| last.position < segment) {
            self.contents.queues.push(key);
            if queue.next_offset == 0 && !key.is_light() {
                self.topics.insert(key.topic);
            }
            queue.directory.push(segment, &entry, self.near_from);
        }
        queue.next_offset = entry.last_offset() + 1;
        queue.recent.push(entry);
        if let Some(appended) = queue.appended.take() {
            appended.notify(usize::MAX);
        }
        self.contents.entry_count += 1;
        self.contents.newest_ms = self.contents.newest_ms.max(entry.stored_at_ms.get());
    }

    /// Adds the entry of a message that is read back from the log, where it occupies `record`.
    pub fn replay(
        &mut self,
        key: QueueKey,
        segment: Position,
        record: Range<Position>,
        mut message: &[u8],
    ) -> Result<(), &'static str> {
        let message = Message::decode(&mut message).ok_or("a malformed message")?;
        let has_its_offset = match key.is_held() {
            true => message.queue_offset == record.start,
            false => message.queue_offset < NUMBER_END && !key.is_light(),
        };
        if message.position != record.start || !has_its_offset {
            return Err("a message that belongs elsewhere");
        }
        if key == QueueKey::POINTERS {
            return self.replay_pointer(segment, record, &message);
        } else if self.by_key.get(&key).is_some_and(|queue| message.queue_offset < queue.next_offset) {
            return Err("a queue offset that is used twice");
        }
        let stamp = Stamp {
            queue_offset: message.queue_offset,
            position: record.start,
            stored_at_ms: message.stored_at_ms,
        };
        if message.is_batch() {
            return self.replay_batch(key, segment, record, &message);
        }
        let terms = if key.is_held() { Terms::default() } else { Terms::of(message.properties) };
        let (tag_hash, terms) = terms.for_queue(key, &message);
        let length = (record.end - record.start) as usize;
        self.push(key, segment, |_| Entry::new(stamp, length, tag_hash));
        if message.sys_flag & sys_flag::DISPATCHED != 0 && !key.is_held() {
            self.light.owed.push_back(Place::new(key, stamp, length));
        }
        self.contents.keys.extend(
            terms.keys().map(|text| keys::item(keys::key_hash(key.topic, text), record.start - segment)),
        );
        Ok(())
    }

    /// Copies one queue's entries in `segment` into the index that is being built, and counts them.
    pub fn add_run(&self, key: QueueKey, segment: &Range<Position>, index: &mut IndexBuilder) -> usize {
        let recent = self.by_key.get(&key).map_or(&[][..], |queue| &queue.recent);
        let place = |position| recent.partition_point(|entry| entry.position < position);
        let run = &recent[place(segment.start)..place(segment.end)];
        index.add_run(key, run);
        run.len()
    }
}
