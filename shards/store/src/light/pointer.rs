//! Pointer records. One has the layout of a message, so that all that walks a log takes it as it is. Its body is a
//! [`Pointer`], and then the key and offset of each entry.

use std::ops::Range;

use rmq_wire::message::{Message, Stamp};
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zerocopy::little_endian::{I32, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Place, WOKEN_WEIGHT};
use crate::ids::NUMBER_END;
use crate::log::format::{MESSAGE_PREFIX_BYTES, begin_message};
use crate::queue::Queues;
use crate::queue::index::Entry;
use crate::{Disk, LogId, Machine, NoSpace, Position, QueueKey, Store};

/// The message's flag, if further records for the same message follow.
const CONTINUED: i32 = 1;
/// All of a record but its entries.
const FIXED_BYTES: usize = MESSAGE_PREFIX_BYTES + 91 + size_of::<Pointer>();

/// Names a message, on any shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Pointer {
    pub place: Place,
    /// Under `ASYNC_FLUSH` a power loss can take a message and leave its pointer, and another message takes its place.
    fingerprint: U32,
    tag_hash: I32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Item {
    queue: U64,
    offset: U64,
}

fn fingerprint(message: &Message) -> u32 {
    let times = message.stored_at_ms ^ message.born_at_ms.rotate_left(32);
    xxh3_64_with_seed(message.properties.as_bytes(), times as u64) as u32
}

fn parse(body: &[u8]) -> Option<(Pointer, &[Item])> {
    let (pointer, items) = Pointer::read_from_prefix(body).ok()?;
    Some((pointer, <[Item]>::ref_from_bytes(items).ok()?))
}

impl Pointer {
    pub fn new(place: Place, message: &Message, tag: &str) -> Self {
        Self { place, fingerprint: fingerprint(message).into(), tag_hash: rmq_wire::tag::hash(tag).into() }
    }

    pub fn names(&self, message: &Message) -> bool {
        message.position == self.place.position() && self.fingerprint == fingerprint(message)
    }

    /// The pointers that a read of the light queue `queue` gave, each with its offset there.
    pub fn all_in(queue: QueueKey, mut records: &[u8]) -> impl Iterator<Item = (u64, Self)> {
        std::iter::from_fn(move || {
            let (pointer, items) = parse(Message::decode(&mut records)?.body)?;
            let index = items.binary_search_by_key(&queue.to_bits(), |item| item.queue.get()).ok()?;
            Some((items[index].offset.get(), pointer))
        })
    }
}

/// Pointers from one shard for one shard, in the order of their messages.
#[derive(Default)]
pub struct Pointers {
    /// Each with its part of `queues`.
    pointers: Vec<(Pointer, Range<usize>)>,
    queues: Vec<QueueKey>,
}

impl Pointers {
    /// `queues` ascend, without repeats.
    pub fn push(&mut self, pointer: Pointer, queues: impl IntoIterator<Item = QueueKey>) {
        let start = self.queues.len();
        self.queues.extend(queues);
        self.pointers.push((pointer, start..self.queues.len()));
    }

    pub fn is_empty(&self) -> bool {
        self.pointers.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Pointer, &[QueueKey])> {
        self.pointers.iter().map(|(pointer, queues)| (pointer, &self.queues[queues.clone()]))
    }
}

impl Queues {
    fn next_light_offset(&mut self, key: QueueKey) -> u64 {
        match self.wake(key).next_offset {
            0 => self.light.idle.first_offset(key),
            next_offset => next_offset,
        }
    }

    /// Adds the entries of a pointer record, which occupies `record`.
    pub fn replay_pointer(
        &mut self,
        segment: Position,
        record: Range<Position>,
        message: &Message,
    ) -> Result<(), &'static str> {
        let (pointer, items) = parse(message.body).ok_or("a malformed pointer")?;
        let source = usize::from(LogId::of(pointer.place.position()).ok_or("a malformed pointer")?.0);
        for item in items {
            let (key, offset) = (QueueKey::from_bits(item.queue.get()), item.offset.get());
            if !key.is_light() || offset >= NUMBER_END {
                return Err("a malformed pointer");
            }
            let queue = self.wake(key);
            if offset < queue.next_offset {
                return Err("a queue offset that is used twice");
            } else if queue.next_offset == 0 {
                queue.min_offset = offset;
            }
            if queue.recent.is_empty() {
                queue.recent.reserve_exact(1);
                self.contents.woken_count += 1;
            }
            let stamp =
                Stamp { queue_offset: offset, position: record.start, stored_at_ms: message.stored_at_ms };
            let length = (record.end - record.start) as usize;
            self.push(key, segment, |_| Entry::new(stamp, length, pointer.tag_hash.get()));
        }
        if message.flag != CONTINUED {
            let accepted = &mut self.light.accepted;
            accepted.resize(accepted.len().max(source + 1), 0);
            accepted[source] = pointer.place.position() + 1;
        }
        Ok(())
    }
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// The messages of `source` before this have all the pointers that they need here. 0 if it never sent one.
    pub fn accepted_from(&self, source: LogId) -> Position {
        self.derived.queues.borrow().light.accepted.get(usize::from(source.0)).copied().unwrap_or(0)
    }

    /// How many light queues have messages, or a reader that waits for one.
    pub fn light_queue_count(&self) -> usize {
        let light = &self.derived.queues.borrow().light;
        light.idle.row_count() + light.awake_count
    }

    /// Waits while more than a segment's worth of light queues is awake only for want of an index.
    pub async fn make_room_for_pointers(&self) {
        while self.derived.woken_backlog() * WOKEN_WEIGHT > self.options.segment_entries_max {
            self.derived.checkpoint_saved.listen().await;
        }
    }

    /// Gives each of `queues`, which ascend, an entry for the message. `scratch` is for the record.
    pub fn append_pointer(
        &self,
        pointer: &Pointer,
        mut queues: &[QueueKey],
        now_ms: i64,
        scratch: &mut [Vec<u8>; 2],
    ) -> Result<(), NoSpace> {
        let per_record = (self.append_bytes_max() - FIXED_BYTES) / size_of::<Item>();
        self.check_room_for_state(FIXED_BYTES + queues.len() * size_of::<Item>())?;
        let stored_at_ms = self.tick(now_ms);
        loop {
            let these = queues.split_off(..queues.len().min(per_record)).expect("within the slice");
            self.append_pointer_record(pointer, these, !queues.is_empty(), stored_at_ms, scratch);
            if queues.is_empty() {
                return Ok(());
            }
        }
    }

    /// A power loss has cut `source` back to `end`, and its next messages will have positions that were accepted.
    /// On a full disk that is only remembered, until the next pointer says it too.
    pub fn rewind_accepted(&self, source: LogId, end: Position, now_ms: i64) {
        let pointer = Pointer { place: Place::before(end), fingerprint: 0.into(), tag_hash: 0.into() };
        if self.append_pointer(&pointer, &[], now_ms, &mut Default::default()).is_err() {
            self.derived.queues.borrow_mut().light.accepted[usize::from(source.0)] = end;
        }
    }

    fn append_pointer_record(
        &self,
        pointer: &Pointer,
        keys: &[QueueKey],
        is_continued: bool,
        stored_at_ms: i64,
        [body, record]: &mut [Vec<u8>; 2],
    ) {
        self.make_room(FIXED_BYTES + keys.len() * size_of::<Item>());
        let (mut appender, mut queues) = (self.log.appender.borrow_mut(), self.derived.queues.borrow_mut());
        body.clear();
        body.extend_from_slice(pointer.as_bytes());
        for &key in keys {
            let item = Item { queue: key.to_bits().into(), offset: queues.next_light_offset(key).into() };
            body.extend_from_slice(item.as_bytes());
        }
        appender.begin_append();
        let (segment, position) = (appender.end().segment.start, appender.end().position);
        let message = Message {
            flag: if is_continued { CONTINUED } else { 0 },
            queue_offset: position,
            position,
            stored_at_ms,
            body,
            ..Message::default()
        };
        record.clear();
        begin_message(record, QueueKey::POINTERS);
        message.encode(record);
        queues
            .replay_pointer(segment, position..position + record.len() as u64, &message)
            .expect("its own record");
        appender.push(record);
        self.log.wake_writer();
    }
}
