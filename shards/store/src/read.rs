//! Reads a queue's committed messages: it chooses entries, and copies their records from the tail or from the disk.

use crate::log::format::MESSAGE_PREFIX_BYTES;
use crate::queue::Target;
use crate::queue::index::{Entry, message_count};
use crate::{Disk, Machine, Position, QueueKey, Store, StoreError};

/// One read looks at no more entries than this, however few of them match.
const EXAMINED_ENTRIES_MAX: usize = 16 << 10;

/// A read gives at least one message, whatever its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub count: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct ReadRequest {
    pub queue: QueueKey,
    pub offset: u64,
    pub from_memory: Limit,
    pub from_disk: Limit,
    /// The memory that the caller has set aside. Unlike the limits, it binds the first message too.
    pub bytes_granted: usize,
}

#[derive(Debug, Default)]
pub struct Read {
    /// Messages end to end, in the layout of a pull.
    pub messages: Vec<u8>,
    /// After the last entry that was examined.
    pub next_offset: u64,
    /// Nothing was read, because the next message needs a grant of this size.
    pub bytes_needed: Option<usize>,
}

/// The entries that one read has chosen so far.
#[derive(Default)]
struct Selection {
    entries: Vec<Entry>,
    /// Of messages.
    count: u64,
    bytes: usize,
    examined: usize,
    next_offset: u64,
    bytes_needed: Option<usize>,
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// Reads messages from `request.offset` on, keeping those whose tag hash is `wanted`. A batch comes whole,
    /// whatever its tags, even if it begins before the offset or ends past the limit's count.
    /// It gives nothing, and stays at the offset, if that is or falls below the queue's floor.
    pub async fn read(&self, request: ReadRequest, wanted: impl Fn(i32) -> bool) -> Result<Read, StoreError> {
        loop {
            let version = self.gaps_version(request.queue);
            let read = self.read_under(version, request, &wanted).await;
            if self.gaps_version(request.queue) == version {
                return read;
            }
        }
    }

    /// What it gives is void if the queue's gaps have changed from `version`.
    async fn read_under(
        &self,
        version: u64,
        request: ReadRequest,
        wanted: impl Fn(i32) -> bool,
    ) -> Result<Read, StoreError> {
        let mut selection = Selection { next_offset: request.offset, ..Selection::default() };
        let nothing = || Ok(Read { next_offset: request.offset, ..Read::default() });
        loop {
            let target = Target::Offset(selection.next_offset);
            let select = |entries: &[Entry]| self.select(&mut selection, entries, &request, &wanted);
            if !self.with_entries(request.queue, target, select).await? {
                break;
            }
        }

        let first_position = selection.entries.first().map(Entry::start);
        let is_gone = || {
            let queues = self.derived.queues.borrow();
            self.gaps_version(request.queue) != version
                || queues.get(request.queue).is_none_or(|queue| match first_position {
                    Some(position) => !queue.keeps(request.offset, position),
                    // After a repair a queue may be nothing but a gap, with no span.
                    None => request.offset < queue.min_offset,
                })
        };
        let mut read = Read {
            messages: Vec::with_capacity(selection.bytes),
            next_offset: selection.next_offset,
            bytes_needed: selection.bytes_needed,
        };
        let mut rest = &selection.entries[..];
        // The log's tail moves on while we wait for the disk, so look again each time.
        while let Some(first) = rest.first().filter(|first| !self.in_memory(first)) {
            if is_gone() {
                return nothing();
            }
            let Some(segment) = self.segment_of(first.start()) else {
                return Err(self.derived.folder.damaged("", 0, "a message whose segment was dropped"));
            };
            let cold = rest.partition_point(|entry| {
                !self.in_memory(entry) && self.segment_of(entry.position.get()) == Some(segment)
            });
            let cold = rest.split_off(..cold).expect("within the slice");
            if let Err((offset, error)) =
                self.read_backlog(request.queue, segment, cold, &mut read.messages).await
            {
                // What precedes the fault is served, and the next read meets the fault itself.
                return if is_gone() {
                    nothing()
                } else if read.messages.is_empty() {
                    Err(error)
                } else {
                    Ok(Read { next_offset: offset, ..read })
                };
            }
        }
        if is_gone() {
            return nothing();
        }
        let counts = &mut *self.log.meter.counts.borrow_mut();
        let from_memory = message_count(rest).min(selection.count);
        counts.messages_read_from_memory += from_memory;
        counts.messages_read_from_disk += selection.count - from_memory;
        counts.bytes_read += selection.bytes as u64;
        let tail = &self.log.appender.borrow().tail;
        rest.iter().for_each(|entry| tail.warm(entry.position.get(), entry.length.get() as usize));
        for entry in rest {
            let (start, length) =
                (entry.position.get() + MESSAGE_PREFIX_BYTES as u64, entry.length.get() as usize);
            tail.visit(start, length - MESSAGE_PREFIX_BYTES, |piece| read.messages.extend_from_slice(piece));
        }
        Ok(read)
    }

    /// Takes from `entries`, and says whether the read can take more than they had.
    fn select(
        &self,
        selection: &mut Selection,
        entries: &[Entry],
        request: &ReadRequest,
        wanted: impl Fn(i32) -> bool,
    ) -> bool {
        let Some(next) = entries.first() else {
            // Compaction or a repair can leave a gap at the queue's end, which the reader must pass.
            selection.next_offset = selection.next_offset.max(self.bounds(request.queue).max_offset);
            return false;
        };
        let first = selection.entries.first().unwrap_or(next);
        let limit = if self.in_memory(first) { request.from_memory } else { request.from_disk };
        selection.entries.reserve(entries.len().min(limit.count));
        for entry in entries {
            if entry.is_batch() || wanted(entry.tag_hash.get()) {
                let bytes = selection.bytes + entry.length.get() as usize - MESSAGE_PREFIX_BYTES;
                if bytes > request.bytes_granted || (bytes > limit.bytes && !selection.entries.is_empty()) {
                    selection.bytes_needed = selection.entries.is_empty().then_some(bytes);
                    return false;
                }
                selection.entries.push(*entry);
                selection.bytes = bytes;
                selection.count += entry.last_offset() + 1 - entry.offset.get().max(request.offset);
            }
            selection.next_offset = entry.last_offset() + 1;
            selection.examined += 1;
            if selection.count >= limit.count as u64 || selection.examined == EXAMINED_ENTRIES_MAX {
                return false;
            }
        }
        true
    }

    #[inline]
    pub(crate) fn gaps_version(&self, queue: QueueKey) -> u64 {
        self.derived.gaps.borrow().version_for(queue)
    }

    pub(crate) fn in_memory(&self, entry: &Entry) -> bool {
        self.log.appender.borrow().tail.holds(entry.position.get())
    }

    /// `None` before the first segment.
    pub(crate) fn segment_of(&self, position: Position) -> Option<Position> {
        let open = self.log.appender.borrow().end().segment.start;
        if position >= open { Some(open) } else { self.derived.sealed.segment_before(position + 1) }
    }
}
