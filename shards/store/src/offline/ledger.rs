//! Works out which messages the holes in a log have taken.

use std::ops::Range;

use rmq_wire::message::{self, Message, Stamp};
use rustc_hash::FxHashMap;

use super::{Finding, Observer, Result, tell};
use crate::log::format::{KIND_MESSAGE, MESSAGE_PREFIX_BYTES, RECORD_HEADER_BYTES, Record};
use crate::queue::Queues;
use crate::queue::index::Entry;
use crate::{Position, QueueKey};

/// The smallest is one of a batch.
const MESSAGE_BYTES_MIN: u64 = message::inner::ITEM_BYTES_MIN as u64;

/// Bounds how many messages each queue can have lost after the last one that is known.
#[derive(Default)]
pub(super) struct Doubt {
    /// Of holes that nothing explains.
    pub bytes: u64,
    /// How many messages fit in them.
    count: u64,
    count_at_last_message: FxHashMap<QueueKey, u64>,
}

impl Doubt {
    pub fn add(&mut self, bytes: u64) {
        self.bytes += bytes;
        self.count += bytes / MESSAGE_BYTES_MIN;
    }

    pub fn note_message(&mut self, queue: QueueKey) {
        if self.count > 0 {
            self.count_at_last_message.insert(queue, self.count);
        }
    }

    /// For a queue of which nothing is known.
    pub fn total(&self) -> u64 {
        self.count
    }

    pub fn of(&self, queue: QueueKey) -> u64 {
        self.count - self.count_at_last_message.get(&queue).unwrap_or(&0)
    }
}

/// The queue, offset and length of the damaged message that starts `remains`. Each field that is used must agree with
/// a second witness, so one that is damaged itself is never believed.
pub(super) fn identify(
    remains: &[u8],
    positions: &Range<Position>,
    queues: &Queues,
    topic_name: &dyn Fn(u32) -> Option<String>,
) -> Option<(QueueKey, u64, usize)> {
    let (prefix, body) = remains.split_at_checked(MESSAGE_PREFIX_BYTES)?;
    let queue = QueueKey::from_bits(u64::from_le_bytes(*prefix.last_chunk()?));
    let (length, stamp, name) = (Record::length(prefix)?, Stamp::read(body)?, topic_name(queue.topic)?);
    let is_credible = prefix[RECORD_HEADER_BYTES - 1] == KIND_MESSAGE
        && length as u64 <= positions.end - positions.start
        && length == MESSAGE_PREFIX_BYTES + message::size(body)?
        && stamp.position == positions.start
        && stamp.queue_offset == queues.by_key.get(&queue).map_or(0, |queue| queue.next_offset)
        // A batch takes more offsets than one. It has a flag, and no CRC.
        && message::sys_flag_of(body)? & message::sys_flag::INNER_BATCH == 0
        && body.get(8..12) != Some(&[0; 4])
        && body.get(12..16) == Some(&queue.queue.to_be_bytes())
        && Message::decode(&mut &*body).is_none_or(|message| message.topic == name);
    is_credible.then_some((queue, stamp.queue_offset, length))
}

/// Follows each queue through the log. A gap in its offsets is a loss only if a hole lies in it:
/// retention and earlier repairs leave gaps too.
#[derive(Default)]
pub(super) struct Ledger {
    /// The offset after each queue's last message.
    ends: FxHashMap<QueueKey, u64>,
    /// The same or a snapshot's later word, and the position from which it holds.
    seen: FxHashMap<QueueKey, (u64, Position)>,
    /// The last of earlier segments, and those of the current one, in order.
    holes: Vec<Position>,
    /// Held back, since the next loss may continue it.
    pending: Option<(QueueKey, Range<u64>)>,
}

impl Ledger {
    pub fn next_offset(&self, queue: QueueKey) -> u64 {
        self.ends.get(&queue).copied().unwrap_or(0)
    }

    pub(crate) fn add_hole(&mut self, position: Position) {
        self.holes.push(position);
    }

    /// Takes in a queue's next message. `floor` is the queue's.
    pub fn add(
        &mut self,
        queue: QueueKey,
        entry: &Entry,
        is_lost: bool,
        floor: u64,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let (offset, end) = (entry.offset.get(), entry.last_offset() + 1);
        self.advance(queue, offset, entry.start(), floor, observer)?;
        self.ends.insert(queue, end);
        self.seen.insert(queue, (end, entry.start() + 1));
        if is_lost { self.lose(queue, offset.max(floor)..end, observer) } else { Ok(()) }
    }

    /// Takes in that the queue's next offset was `offset` when the log reached `position`.
    pub fn advance(
        &mut self,
        queue: QueueKey,
        offset: u64,
        position: Position,
        floor: u64,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let (expected, since) = self.seen.insert(queue, (offset, position)).unwrap_or_default();
        let first_hole = self.holes.get(self.holes.partition_point(|&hole| hole < since));
        if !queue.is_held() && first_hole.is_some_and(|&hole| hole <= position) {
            self.lose(queue, expected.max(floor)..offset, observer)?;
        }
        Ok(())
    }

    pub(crate) fn end_segment(&mut self, observer: &mut dyn Observer) -> Result<()> {
        self.holes.drain(..self.holes.len().saturating_sub(1));
        self.flush(observer)
    }

    fn lose(&mut self, queue: QueueKey, offsets: Range<u64>, observer: &mut dyn Observer) -> Result<()> {
        match &mut self.pending {
            _ if offsets.is_empty() => {}
            Some((same, lost)) if *same == queue && lost.end == offsets.start => lost.end = offsets.end,
            _ => {
                self.flush(observer)?;
                self.pending = Some((queue, offsets));
            }
        }
        Ok(())
    }

    fn flush(&mut self, observer: &mut dyn Observer) -> Result<()> {
        self.pending
            .take()
            .map_or(Ok(()), |(queue, offsets)| tell(observer, Finding::Lost { queue, offsets }))
    }
}
