//! Messages on their way to one shard. The connection's core builds them; the owner only stamps
//! and appends them, then hands them back with their receipts.

use std::ops::Range;

use rmq_wire::message::{Message, property};

use crate::log::format::begin_message;
use crate::{Position, QueueKey};

/// What a queue's index keeps of a message's properties.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Labels {
    pub tag_hash: i32,
}

impl Labels {
    pub fn of(message: &Message) -> Self {
        Self { tag_hash: message.property(property::TAGS).map_or(0, rmq_wire::tag::hash) }
    }
}

pub(crate) struct Draft {
    pub bytes: Range<usize>,
    pub labels: Labels,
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
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// The memory that the messages take.
    pub fn byte_count(&self) -> usize {
        self.bytes.capacity()
    }

    /// Starts a group. It must get at least one message, or be [cancelled](Self::cancel_group).
    pub fn begin_group(&mut self, queue: QueueKey) {
        self.groups.push(Group {
            queue,
            drafts: self.drafts.len()..self.drafts.len(),
            bytes: 0,
            first_offset: 0,
        });
    }

    /// Adds a message to the last group, and gives that group's size in the log so far.
    pub fn push(&mut self, message: &Message) -> usize {
        let group = self.groups.last_mut().expect("begin_group comes first");
        let start = self.bytes.len();
        begin_message(&mut self.bytes, group.queue);
        message.encode(&mut self.bytes);
        self.drafts.push(Draft { bytes: start..self.bytes.len(), labels: Labels::of(message) });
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
