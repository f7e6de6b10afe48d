//! A store's read path. Only committed messages are ever seen here.

use rmq_wire::message::Stamp;

use crate::light::RestOnDrop;
use crate::log::format::MESSAGE_PREFIX_BYTES;
use crate::queue::Target;
use crate::queue::index::{Entry, Section, message_count};
use crate::{Disk, Machine, Position, QueueKey, Store, StoreError};

/// One read looks at no more entries than this, however few of them match.
const EXAMINED_ENTRIES_MAX: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub min_offset: u64,
    /// The offset after the last committed message.
    pub max_offset: u64,
}

/// What a queue's index says of one message.
#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub stamp: Stamp,
    /// In the layout of a pull.
    pub bytes: usize,
    pub tag_hash: i32,
}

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
    pub fn bounds(&self, queue: QueueKey) -> Bounds {
        let queues = self.derived.queues.borrow();
        let (min_offset, max_offset) = queues
            .get(queue)
            .map_or((0, 0), |queue| (queue.min_offset, queue.max_offset(self.log.committed.get())));
        // On a follower a floor may rise before the commit point is known to have passed it.
        Bounds { min_offset, max_offset: max_offset.max(min_offset) }
    }

    /// About how far the log has grown since the queue's first message; 0 if it has none.
    pub fn bytes_since_first_message(&self, queue: QueueKey) -> u64 {
        let (queues, sealed) = (self.derived.queues.borrow(), &self.derived.sealed);
        let first = queues.get(queue).and_then(|queue| queue.directory.candidates(Target::Offset(0)).next());
        let end = self.log.appender.borrow().end().clone();
        first.map_or(0, |span| {
            let rolled =
                sealed.info_from(*span.start()).map_or(0, |info| sealed.logged.get() - info.logged_before);
            rolled + (end.position - end.segment.start)
        })
    }

    /// Raises the queue's floor past the messages stored before `stored_from_ms`, if the first at or after `offset`
    /// is one of them. So a reader that is ahead of them pays for no search. [`Store::clean`] erases them later.
    pub async fn hide_expired(
        &self,
        key: QueueKey,
        offset: u64,
        stored_from_ms: i64,
    ) -> Result<(), StoreError> {
        let Bounds { min_offset, max_offset } = self.bounds(key);
        let first = self.first_reaching(key, Target::Offset(offset.max(min_offset))).await?;
        if first.is_some_and(|(_, stored_at_ms)| stored_at_ms < stored_from_ms) {
            let kept = self.first_stored_from(key, stored_from_ms).await?;
            if let Some(queue) = self.derived.queues.borrow_mut().by_key.get_mut(&key) {
                let floor = kept.map_or(max_offset, |(offset, _)| offset);
                queue.raise_floor(floor.min(queue.max_offset(self.log.committed.get())));
            }
        }
        Ok(())
    }

    /// Waits until the queue has a committed message at or after `offset`.
    pub async fn message_committed(&self, queue: QueueKey, offset: u64) {
        let _rests = queue.is_light().then(|| RestOnDrop(&self.derived.queues, queue));
        loop {
            let appended = {
                let mut queues = self.derived.queues.borrow_mut();
                let queue = queues.wake(queue);
                if queue.next_offset > offset {
                    break;
                }
                queue.appended.get_or_insert_default().listen()
            };
            appended.await;
        }
        let end = Target::Offset(offset)
            .skip_to(&self.derived.queues.borrow().by_key[&queue].recent)
            .first()
            .map(Entry::end);
        if self.bounds(queue).max_offset <= offset {
            self.committed(end.expect("an uncommitted message is recent")).await;
        }
    }

    /// The offset and store time of the queue's first message that was stored at or after `time_ms`.
    pub async fn first_stored_from(
        &self,
        queue: QueueKey,
        time_ms: i64,
    ) -> Result<Option<(u64, i64)>, StoreError> {
        let mut target = Target::StoredAt(time_ms);
        loop {
            let (found, floor) = (self.first_reaching(queue, target).await?, self.bounds(queue).min_offset);
            if found.is_none_or(|(offset, _)| offset >= floor) {
                return Ok(found);
            }
            target = Target::Offset(floor);
        }
    }

    /// Up to `count_max` of the queue's messages, from `offset` on. It reads only the index.
    pub async fn list(
        &self,
        queue: QueueKey,
        offset: u64,
        count_max: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        let mut listed = Vec::<Listed>::new();
        loop {
            let next = listed.last().map_or(offset, |last| last.stamp.queue_offset + 1);
            let add = |entries: &[Entry]| {
                listed.extend(
                    entries.iter().flat_map(|entry| entry.listed(next)).take(count_max - listed.len()),
                );
                !entries.is_empty() && listed.len() < count_max
            };
            if !self.with_entries(queue, Target::Offset(next), add).await? {
                return Ok(listed);
            }
        }
    }

    async fn first_reaching(
        &self,
        queue: QueueKey,
        target: Target,
    ) -> Result<Option<(u64, i64)>, StoreError> {
        let first =
            |entries: &[Entry]| entries.first().map(|entry| (entry.offset.get(), entry.stored_at_ms.get()));
        self.with_entries(queue, target, first).await
    }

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
            let segment =
                self.segment_of(first.position.get()).expect("the segment of a message above the floor");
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

    /// Shows `visit` committed entries of the queue, from the first that reaches `target`, as far as
    /// they lie together. They are empty only if no message reaches the target.
    pub(crate) async fn with_entries<T>(
        &self,
        key: QueueKey,
        mut target: Target,
        visit: impl FnOnce(&[Entry]) -> T,
    ) -> Result<T, StoreError> {
        let (queues, sealed, gaps) = (&self.derived.queues, &self.derived.sealed, &self.derived.gaps);
        let mut searched_end = 0;
        'search: loop {
            let (indexed_end, revision) = (sealed.indexed_end.get(), sealed.revision.get());
            let (spans, hint): (Vec<_>, _) = {
                let queues = queues.borrow();
                let Some(queue) = queues.get(key) else { return Ok(visit(&[])) };
                let is_recent = match target {
                    Target::Offset(wanted) => {
                        wanted >= queue.recent.first().map_or(queue.next_offset, |first| first.offset.get())
                    }
                    Target::StoredAt(wanted) => {
                        queue.recent.first().is_some_and(|first| first.stored_at_ms < wanted)
                    }
                };
                // A segment that was sealed during the search took its entries out of memory, so it is searched too.
                if is_recent || searched_end == indexed_end {
                    let entries = target.skip_to(queue.committed(self.log.committed.get()));
                    let shown = gaps.borrow().shown(key, entries);
                    return Ok(visit(shown.unwrap_or_default()));
                }
                (queue.directory.candidates(target).collect(), queue.last_found)
            };
            for span in spans {
                if let Some((segment, run)) = sealed.find_run(key, target, span, indexed_end, hint).await? {
                    let entries = sealed.section(segment, Section::Entries).await?;
                    let Some(entries) = entries.filter(|_| sealed.revision.get() == revision) else {
                        continue 'search;
                    };
                    queues.borrow_mut().by_key.entry(key).and_modify(|queue| queue.last_found = segment);
                    let shown = gaps.borrow().shown(key, target.skip_to(run.entries(&entries)));
                    match shown {
                        Ok(entries) => return Ok(visit(entries)),
                        Err(next_offset) => target = Target::Offset(next_offset),
                    }
                    continue 'search;
                }
            }
            searched_end = indexed_end;
        }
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
