//! What a store must hold, worked out from what its clients asked for and were told.
//! It is a list of appends, and knows nothing of batches or indexes.

use std::collections::BTreeMap;

use super::held::Waiter;
use super::orders::Orders;
use crate::{Bounds, Epoch, Machine, Position, QueueKey};

/// A small [`Machine`] whose state shows any record that is lost, repeated or out of order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    /// For each key, how many records it has had, and their running checksum.
    accounts: BTreeMap<u8, (u32, u32)>,
}

impl Ledger {
    const POST: u8 = 0;
    const RESTORE: u8 = 1;

    pub fn record(key: u8, payload: &[u8]) -> Vec<u8> {
        [&[Self::POST, key], payload].concat()
    }

    fn record_count(&self) -> usize {
        self.accounts.values().map(|account| account.0 as usize).sum()
    }
}

impl Machine for Ledger {
    fn apply(&mut self, record: &[u8]) -> Result<(), String> {
        match *record {
            [Self::POST, key, ref payload @ ..] => {
                let (count, checksum) = self.accounts.entry(key).or_default();
                *count += 1;
                *checksum = checksum.wrapping_mul(31) ^ crc32fast::hash(payload);
            }
            [Self::RESTORE, key, a, b, c, d, e, f, g, h] => {
                self.accounts
                    .insert(key, (u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, g, h])));
            }
            _ => return Err("a record that was never appended".into()),
        }
        Ok(())
    }

    fn dump(&self, emit: &mut dyn FnMut(&[u8])) {
        for (&key, (count, checksum)) in &self.accounts {
            emit(&[&[Self::RESTORE, key][..], &count.to_le_bytes(), &checksum.to_le_bytes()].concat());
        }
    }
}

pub struct Stored {
    /// As a pull must give it.
    pub bytes: Vec<u8>,
    /// No other message of the run has it.
    pub number: u32,
    pub position: Position,
    pub segment: Position,
    pub stored_at_ms: i64,
    pub tag_hash: i32,
    pub keys: [String; 2],
    /// Its group's index in [`Model::log`].
    pub append: usize,
}

pub enum Content {
    Group {
        queue: QueueKey,
        first_offset: u64,
    },
    State {
        record: Vec<u8>,
        number: usize,
    },
    Epoch(Epoch),
    /// A message in a held queue. [`Model::held`] has it, and what each release did.
    Hold,
    Release,
    /// Queues of deleted topics start again from nothing. It holds what they had.
    Forget(BTreeMap<QueueKey, Vec<Stored>>),
}

pub struct Append {
    content: Content,
    /// It is acknowledged when the store commits this position.
    pub end: Position,
    /// [`Model::durable`] when this was appended.
    durable_before: usize,
}

/// What a store says it holds after a start.
pub struct Recovered {
    pub bounds: BTreeMap<QueueKey, Bounds>,
    /// Their offsets may have started again, so only positions tell which of their appends came back.
    pub deleted_topics: Vec<u32>,
    pub ledger: Ledger,
    pub epoch: Epoch,
    pub end: Position,
}

/// The three counts are lengths of prefixes of `log`.
#[derive(Default)]
pub struct Model {
    pub log: Vec<Append>,
    pub queues: BTreeMap<QueueKey, Vec<Stored>>,
    /// Every message that was held, by its position.
    pub held: BTreeMap<Position, Waiter>,
    /// Acknowledged or shown to a client: it must survive the process.
    pub promised: usize,
    /// It must survive power loss too.
    pub durable: usize,
    /// The mark file is known to record it as synced.
    pub marked: usize,
    state_count: usize,
    /// All that retention has been told.
    pub orders: Vec<Orders>,
    /// The highest floors that this life has shown.
    floors: BTreeMap<QueueKey, u64>,
    /// An answer about a deleted topic may belong to either side of a change in this.
    pub forget_count: usize,
}

impl Model {
    /// Gives the append's index.
    pub fn append(&mut self, content: Content, end: Position) -> usize {
        assert!(self.log.last().is_none_or(|last| last.end < end), "order: the log's end went back");
        self.log.push(Append { content, end, durable_before: self.durable });
        self.log.len() - 1
    }

    pub fn append_state(&mut self, record: Vec<u8>, end: Position) -> usize {
        self.state_count += 1;
        self.append(Content::State { record, number: self.state_count - 1 }, end)
    }

    pub fn promise(&mut self, append: usize, durably: bool) {
        self.promised = self.promised.max(append + 1);
        if durably {
            self.durable = self.durable.max(append + 1);
        }
    }

    /// The offset after the queue's last promised message.
    pub fn promised_offset(&self, queue: QueueKey) -> u64 {
        self.queues[&queue].partition_point(|message| message.append < self.promised) as u64
    }

    /// The messages of the queues, and those that were forgotten.
    pub fn all_messages(&self) -> impl Iterator<Item = (QueueKey, &Stored)> {
        let forgotten = self.log.iter().filter_map(|append| match &append.content {
            Content::Forget(queues) => Some(queues),
            _ => None,
        });
        let queues = forgotten.flatten().chain(&self.queues);
        queues.flat_map(|(&queue, messages)| messages.iter().map(move |message| (queue, message)))
    }

    /// Whether any orders that were given while the message existed pass `test`.
    pub fn was_ordered(&self, message: &Stored, test: impl Fn(&Orders) -> bool) -> bool {
        self.orders.iter().rev().any(|orders| message.append < orders.appends_end && test(orders))
    }

    /// Checks a floor that the store shows.
    pub fn note_floor(&mut self, queue: QueueKey, floor: u64) {
        let before = self.floors.insert(queue, floor).unwrap_or(0);
        assert!(floor >= before, "floor: that of {queue:?} fell from {before} to {floor}");
        for offset in before..floor {
            let is_allowed = self.queues[&queue].get(offset as usize).is_some_and(|message| {
                self.was_ordered(message, |orders| {
                    orders.erases(queue, message) || orders.sweeps(queue, message)
                })
            });
            assert!(is_allowed, "lost: no policy let the floor of {queue:?} pass offset {offset}");
        }
    }

    pub fn forget(&mut self, queues: &[QueueKey], end: Position) {
        self.floors.retain(|queue, _| !queues.contains(queue));
        self.forget_count += 1;
        let emptied =
            queues.iter().filter_map(|&queue| Some((queue, self.queues.insert(queue, Vec::new())?)));
        let content = Content::Forget(emptied.collect());
        self.append(content, end);
    }

    /// How many appends the disk itself records as synced, by the mark or by a later batch.
    /// Damage to these cannot be taken for a torn write.
    pub fn recorded_as_synced(&self) -> usize {
        self.log[..self.durable].last().map_or(0, |last| last.durable_before).max(self.marked)
    }

    /// Checks that a store came back with a prefix of the log that is long enough, and forgets the rest.
    /// Gives the count of appends that were dropped.
    pub fn recover(&mut self, found: &Recovered, may_have_lost_unsynced: bool) -> usize {
        let record_count = found.ledger.record_count();
        let survived = |append: &&Append| match &append.content {
            Content::Group { queue, first_offset } if !found.deleted_topics.contains(&queue.topic) => {
                found.bounds[queue].max_offset > *first_offset
            }
            Content::Group { .. } | Content::Forget(_) | Content::Hold | Content::Release => {
                append.end <= found.end
            }
            Content::State { number, .. } => record_count > *number,
            Content::Epoch(epoch) => found.epoch.counter >= epoch.counter,
        };
        let kept = self.log.iter().take_while(survived).count();
        let owed = if may_have_lost_unsynced { self.durable } else { self.promised };
        assert!(kept >= owed, "lost: {owed} appends were promised, and only {kept} came back");

        self.recover_held(kept);
        let dropped = self.log.len() - kept;
        for append in self.log.drain(kept..).rev() {
            if let Content::Forget(queues) = append.content {
                self.queues.extend(queues);
                self.floors.clear();
            }
        }
        for (key, messages) in &mut self.queues {
            messages.truncate(messages.partition_point(|message| message.append < kept));
            assert_eq!(
                found.bounds[key].max_offset,
                messages.len() as u64,
                "not a prefix: the end of {key:?}"
            );
        }
        self.orders.iter_mut().for_each(|orders| orders.appends_end = orders.appends_end.min(kept));
        for (&queue, bounds) in &found.bounds {
            // A floor may fall back, as long as the messages are there.
            self.floors.entry(queue).and_modify(|floor| *floor = bounds.min_offset.min(*floor));
            self.note_floor(queue, bounds.min_offset);
        }
        let (mut ledger, mut epoch) = (Ledger::default(), Epoch::default());
        for append in &self.log {
            match &append.content {
                Content::Group { .. } | Content::Forget(_) | Content::Hold | Content::Release => {}
                Content::State { record, .. } => ledger.apply(record).unwrap(),
                Content::Epoch(begun) => epoch = *begun,
            }
        }
        assert_eq!(found.ledger, ledger, "not a prefix: the machine");
        assert_eq!(found.epoch, epoch, "not a prefix: the epoch");

        // An epoch that begins with a roll is on the disk one batch before it is acknowledged.
        if let Some(Append { content: Content::Epoch(_), end, .. }) = self.log.last_mut() {
            *end = found.end.min(*end);
        }

        // A store serves all that it recovers, and builds on it.
        (self.promised, self.durable, self.state_count) = (kept, kept, record_count);
        dropped
    }
}
