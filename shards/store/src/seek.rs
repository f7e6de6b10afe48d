//! What a queue's index answers by itself: its bounds, and where an offset or a time lies. It sees only committed messages.

use rmq_wire::message::Stamp;

use crate::light::RestOnDrop;
use crate::queue::Target;
use crate::queue::index::{Entry, Section};
use crate::{Disk, Machine, QueueKey, Store, StoreError};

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
}
