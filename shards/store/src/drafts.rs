//! Messages on their way to one shard. The connection's core builds them; the owner only stamps
//! and appends them, then hands them back with their receipts.

use std::ops::Range;

use rmq_wire::message::{Message, property};

use crate::log::format::begin_message;
use crate::queue::keys::key_hash;
use crate::{Position, QueueKey};

/// The properties by which a message is filtered and found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms<'a> {
    tag: &'a str,
    pub unique_key: &'a str,
    /// Separated by spaces.
    keys: &'a str,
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

    pub(crate) fn tag_hash(&self) -> i32 {
        rmq_wire::tag::hash(self.tag)
    }

    /// The message's own keys and its unique key.
    #[inline]
    pub(crate) fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        property::keys(self.keys).chain([self.unique_key.as_bytes()]).filter(|key| !key.is_empty())
    }
}

pub(crate) struct Draft {
    pub bytes: Range<usize>,
    pub tag_hash: i32,
    /// Its part of [`Drafts::key_hashes`].
    pub keys: Range<u32>,
}

/// Messages that go to one queue together: all at consecutive offsets, or none.
pub(crate) struct Group {
    pub queue: QueueKey,
    pub drafts: Range<usize>,
    pub bytes: usize,
    pub first_offset: u64,
}

#[derive(Default)]
pub struct Drafts {
    pub(crate) bytes: Vec<u8>,
    pub(crate) drafts: Vec<Draft>,
    pub(crate) groups: Vec<Group>,
    pub(crate) key_hashes: Vec<u32>,
    /// One for each draft, once appended.
    pub(crate) positions: Vec<Position>,
}

/// Where one group of messages was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt<'a> {
    pub queue: QueueKey,
    pub first_offset: u64,
    pub positions: &'a [Position],
}

impl Drafts {
    pub fn with_capacity(bytes: usize) -> Self {
        let count = (bytes / 512).min(64) + 1;
        Self {
            bytes: Vec::with_capacity(bytes),
            drafts: Vec::with_capacity(count),
            groups: Vec::with_capacity(count),
            key_hashes: Vec::with_capacity(2 * count),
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
            drafts: self.drafts.len()..self.drafts.len(),
            bytes: 0,
            first_offset: 0,
        });
    }

    /// Adds a message to the last group, and gives that group's size in the log so far.
    #[inline]
    pub fn push(&mut self, message: &Message, terms: &Terms) -> usize {
        let group = self.groups.last_mut().expect("begin_group comes first");
        let start = self.bytes.len();
        begin_message(&mut self.bytes, group.queue);
        message.encode(&mut self.bytes);
        let first_key = self.key_hashes.len() as u32;
        terms.keys().for_each(|key| self.key_hashes.push(key_hash(group.queue.topic, key)));
        let keys = first_key..self.key_hashes.len() as u32;
        self.drafts.push(Draft { bytes: start..self.bytes.len(), tag_hash: terms.tag_hash(), keys });
        group.drafts.end += 1;
        group.bytes += self.bytes.len() - start;
        group.bytes
    }

    pub fn cancel_group(&mut self) {
        let group = self.groups.pop().expect("begin_group comes first");
        self.drafts.truncate(group.drafts.start);
        self.bytes.truncate(self.bytes.len() - group.bytes);
    }

    /// One for each group, in order. Call only after a successful append.
    pub fn receipts(&self) -> impl Iterator<Item = Receipt<'_>> {
        self.groups.iter().map(|group| Receipt {
            queue: group.queue,
            first_offset: group.first_offset,
            positions: &self.positions[group.drafts.clone()],
        })
    }
}
