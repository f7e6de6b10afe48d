//! Messages on their way to one shard. The connection's core builds them; the owner only stamps
//! and appends them, then hands them back with their receipts.

use std::ops::Range;

use rmq_wire::message::{Message, prepared_position_mut, property, sys_flag};

use crate::log::format::{MESSAGE_PREFIX_BYTES, begin_message};
use crate::queue::keys::key_hash;
use crate::{BatchTerms, Position, QueueKey};

/// The properties by which a message is filtered and found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms<'a> {
    tag: &'a str,
    pub unique_key: &'a str,
    /// Separated by spaces.
    pub keys: &'a str,
}

impl<'a> Terms<'a> {
    pub fn of(properties: &'a str) -> Self {
        let mut terms = Self::default();
        property::pairs(properties).for_each(|(name, value)| _ = terms.note(name, value));
        terms
    }

    /// For a caller that walks the properties anyway. Says whether this one is a term.
    #[inline(always)]
    pub fn note(&mut self, name: &str, value: &'a str) -> bool {
        *match name {
            property::TAGS => &mut self.tag,
            property::UNIQ_KEY => &mut self.unique_key,
            property::KEYS => &mut self.keys,
            _ => return false,
        } = value;
        true
    }

    /// What the index of `queue` keeps of the message: a tag's hash, and the terms whose keys find it.
    #[inline]
    pub(crate) fn for_queue(self, queue: QueueKey, message: &Message) -> (i32, Self) {
        match queue.is_held() {
            true => (message.prepared_position as i32, Self::default()),
            false => (rmq_wire::tag::hash(self.tag), self),
        }
    }

    /// The message's own keys and its unique key.
    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        property::keys(self.keys).chain([self.unique_key.as_bytes()]).filter(|key| !key.is_empty())
    }
}

pub(crate) struct Draft {
    pub bytes: Range<usize>,
    pub tag_hash: i32,
    /// To light queues.
    pub is_owed: bool,
    /// Its part of [`Drafts::key_hashes`].
    pub keys: Range<u32>,
    /// How many messages it holds, if it is a batch; else 0.
    pub batch_count: u32,
}

/// Messages that go to one queue together: all at consecutive offsets, or none.
pub(crate) struct Group {
    pub queue: QueueKey,
    /// That of the queue which the group began with.
    pub queue_id: u32,
    pub drafts: Range<usize>,
    pub bytes: usize,
    pub messages: u64,
    pub first_offset: u64,
    pub is_ordered: bool,
}

#[derive(Default)]
pub struct Drafts {
    pub(crate) bytes: Vec<u8>,
    pub(crate) drafts: Vec<Draft>,
    pub(crate) groups: Vec<Group>,
    pub(crate) key_hashes: Vec<u32>,
    /// Some group may be held.
    holds: bool,
    /// Some message may be for light queues.
    dispatches: bool,
    /// One for each draft, once appended.
    pub(crate) positions: Vec<Position>,
}

/// Where one group of messages was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt<'a> {
    pub queue: QueueKey,
    /// Of the queue that the messages are for, which is not a held one.
    pub queue_id: u32,
    pub first_offset: u64,
    pub messages: u64,
    /// One for each record.
    pub positions: &'a [Position],
    /// If the records are batches, the first.
    pub batch: Option<&'a [u8]>,
    /// If `queue` is a held one: the group's one message, and the length of its record.
    pub held: Option<(&'a [u8], u32)>,
}

/// One group of messages, for those who count them.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub queue: QueueKey,
    pub is_ordered: bool,
    pub messages: u64,
    /// In the layout of a pull.
    pub bytes: u64,
}

impl Drafts {
    pub fn with_capacity(bytes: usize) -> Self {
        let count = (bytes / 512).min(64) + 1;
        Self {
            bytes: Vec::with_capacity(bytes),
            drafts: Vec::with_capacity(count),
            groups: Vec::with_capacity(count),
            key_hashes: Vec::with_capacity(2 * count),
            holds: false,
            dispatches: false,
            positions: Vec::new(),
        }
    }

    /// The memory that the messages take.
    pub fn byte_count(&self) -> usize {
        self.bytes.capacity()
    }

    /// Starts a group. It must get at least one message, or be [cancelled](Self::cancel_group).
    #[inline]
    pub fn begin_group(&mut self, queue: QueueKey) {
        self.groups.push(Group {
            queue,
            queue_id: queue.queue,
            drafts: self.drafts.len()..self.drafts.len(),
            bytes: 0,
            messages: 0,
            first_offset: 0,
            is_ordered: false,
        });
    }

    /// Adds a message to the last group, and gives that group's size in the log so far.
    #[inline]
    pub fn push(&mut self, message: &Message, terms: &Terms) -> usize {
        let queue = self.last_group().queue;
        let (tag_hash, terms) = terms.for_queue(queue, message);
        let is_owed = message.sys_flag & sys_flag::DISPATCHED != 0 && !queue.is_held();
        self.dispatches |= is_owed;
        let (bytes, keys) = self.write(|out| message.encode(out), terms.keys());
        self.add(Draft { bytes, tag_hash, is_owed, keys, batch_count: 0 })
    }

    /// The same for an inner batch. No client checks its body's CRC and its record has a checksum, so it gets none.
    pub fn push_batch(&mut self, batch: &Message, terms: &BatchTerms) -> usize {
        let (bytes, keys) = self.write(|out| batch.encode_with_crc(0, out), terms.keys(batch));
        self.add(Draft { bytes, tag_hash: 0, is_owed: false, keys, batch_count: terms.count() })
    }

    /// Gives the places of the record and of its keys' hashes.
    #[inline(always)]
    fn write<'a>(
        &mut self,
        encode: impl FnOnce(&mut Vec<u8>),
        keys: impl Iterator<Item = &'a [u8]>,
    ) -> (Range<usize>, Range<u32>) {
        let (queue, start, first_key) = (self.last_group().queue, self.bytes.len(), self.key_hashes.len());
        begin_message(&mut self.bytes, queue);
        encode(&mut self.bytes);
        keys.for_each(|key| self.key_hashes.push(key_hash(queue.topic, key)));
        (start..self.bytes.len(), first_key as u32..self.key_hashes.len() as u32)
    }

    #[inline(always)]
    fn add(&mut self, draft: Draft) -> usize {
        let (bytes, messages) = (draft.bytes.len(), draft.batch_count.max(1));
        self.drafts.push(draft);
        let group = self.last_group();
        group.drafts.end += 1;
        group.messages += u64::from(messages);
        group.bytes += bytes;
        group.bytes
    }

    #[inline(always)]
    fn last_group(&mut self) -> &mut Group {
        self.groups.last_mut().expect("begin_group comes first")
    }

    /// Turns the last group, which is still empty and will get one message, to a held queue of its topic.
    pub fn hold_group(&mut self, number: u32) {
        let group = self.last_group();
        group.queue = QueueKey::held(group.queue.topic, number);
        self.holds = true;
    }

    /// Only the last group's [`Summary`] shows it.
    pub fn mark_ordered(&mut self) {
        self.last_group().is_ordered = true;
    }

    #[inline]
    pub fn summaries(&self) -> impl Iterator<Item = Summary> {
        self.groups.iter().map(|group| Summary {
            queue: group.queue,
            is_ordered: group.is_ordered,
            messages: group.messages,
            bytes: (group.bytes - group.drafts.len() * MESSAGE_PREFIX_BYTES) as u64,
        })
    }

    pub fn may_hold(&self) -> bool {
        self.holds
    }

    pub fn may_dispatch(&self) -> bool {
        self.dispatches
    }

    /// Lets `change` set the mark of each held message.
    pub fn remark<E>(&mut self, mut change: impl FnMut(QueueKey, u64) -> Result<u64, E>) -> Result<(), E> {
        for group in self.groups.iter().filter(|group| group.queue.is_held()) {
            let draft = &mut self.drafts[group.drafts.start];
            let field = prepared_position_mut(&mut self.bytes[draft.bytes.clone()][MESSAGE_PREFIX_BYTES..])
                .expect("an encoded message");
            let mark = change(group.queue, u64::from_be_bytes(*field))?;
            (*field, draft.tag_hash) = (mark.to_be_bytes(), mark as i32);
        }
        Ok(())
    }

    /// What the messages will take in the log.
    pub fn record_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn cancel_group(&mut self) {
        let group = self.groups.pop().expect("begin_group comes first");
        if let Some(first) = self.drafts.drain(group.drafts.start..).next() {
            self.key_hashes.truncate(first.keys.start as usize);
        }
        self.bytes.truncate(self.bytes.len() - group.bytes);
    }

    /// One for each group, in order. Call only after a successful append.
    pub fn receipts(&self) -> impl Iterator<Item = Receipt<'_>> {
        self.groups.iter().map(|group| Receipt {
            queue: group.queue,
            queue_id: group.queue_id,
            first_offset: group.first_offset,
            messages: group.messages,
            positions: &self.positions[group.drafts.clone()],
            batch: Some(&self.drafts[group.drafts.start])
                .filter(|first| first.batch_count > 0)
                .map(|first| &self.bytes[first.bytes.clone()][MESSAGE_PREFIX_BYTES..]),
            held: group.queue.is_held().then(|| {
                let record = &self.bytes[self.drafts[group.drafts.start].bytes.clone()];
                (&record[MESSAGE_PREFIX_BYTES..], record.len() as u32)
            }),
        })
    }
}
