//! What a store tells its operator. Nothing here changes what the store does.

use std::cell::{Cell, RefCell};

use rmq_runtime::Latencies;

use crate::queue::Target;
use crate::queue::index::{Run, Section};
use crate::wait::Slices;
use crate::{Disk, Machine, Position, QueueKey, Store, StoreError};

/// Since the store was opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// A follower's copies are not among these two.
    pub messages_appended: u64,
    pub message_bytes_appended: u64,
    pub messages_read_from_memory: u64,
    /// They had left the log's tail. Some came from the blocks that consumers of a backlog share.
    pub messages_read_from_disk: u64,
    pub bytes_read: u64,
    /// On a master.
    pub messages_compacted: u64,
    /// Of the log, whether or not they are synced.
    pub writes: u64,
    pub bytes_written: u64,
    /// Each synced write or, under [`Flush::Async`](crate::Flush::Async), each sync.
    pub sync_latency: Latencies,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CacheGauges {
    pub bytes: u64,
    pub bytes_max: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct StoreGauges {
    pub counts: Counts,
    /// Appended, and not yet synced.
    pub unsynced_bytes: u64,
    /// Written, and waiting for followers.
    pub uncommitted_bytes: u64,
    pub tail_cache: CacheGauges,
    pub index_cache: CacheGauges,
    pub backlog_cache: CacheGauges,
    pub segment_count: u64,
    /// Those that have had a message or a waiting consumer.
    pub queue_count: u64,
}

#[derive(Default)]
pub(crate) struct Meter {
    pub counts: RefCell<Counts>,
    /// The last answer of [`Store::oldest_stored_ms`] from an index, with the revision for which it holds.
    oldest: Cell<Option<(u64, i64)>>,
}

impl<D: Disk, M: Machine> Store<D, M> {
    pub fn gauges(&self) -> StoreGauges {
        let (log, sealed) = (&self.log, &self.derived.sealed);
        StoreGauges {
            counts: *log.meter.counts.borrow(),
            unsynced_bytes: self.bytes_between(log.synced.get(), self.appended()),
            uncommitted_bytes: self.bytes_between(log.committed.get(), log.written.get()),
            tail_cache: log.appender.borrow().tail.gauges(),
            index_cache: sealed.cache_gauges(),
            backlog_cache: self.backlog.cache_gauges(),
            segment_count: sealed.segments.borrow().len() as u64 + 1,
            queue_count: self.derived.queues.borrow().by_key.len() as u64,
        }
    }

    /// Without the positions that a segment skips when it ends early.
    fn bytes_between(&self, start: Position, end: Position) -> u64 {
        let sealed = &self.derived.sealed;
        let logged_to = |position| {
            let Some(segment) = self.segment_of(position) else { return 0 };
            sealed.info(segment).map_or(sealed.logged.get(), |info| info.logged_before) + (position - segment)
        };
        logged_to(end).saturating_sub(logged_to(start))
    }

    /// The store time of the queue's first message at or after `offset`, if it is known without an index.
    pub fn recent_stored_ms(&self, queue: QueueKey, offset: u64) -> Option<i64> {
        let queues = self.derived.queues.borrow();
        let recent = &queues.by_key.get(&queue)?.recent;
        recent.first().filter(|first| first.offset <= offset)?;
        Target::Offset(offset).skip_to(recent).first().map(|entry| entry.stored_at_ms.get())
    }

    /// The store time of the oldest message in the log. `None` if it has none, or its index is still being written.
    pub async fn oldest_stored_ms(&self) -> Result<Option<i64>, StoreError> {
        let (sealed, known) = (&self.derived.sealed, &self.log.meter.oldest);
        let revision = sealed.revision.get();
        if let Some((_, time_ms)) = known.get().filter(|&(at, _)| at == revision) {
            return Ok(Some(time_ms));
        }
        let (mut next, mut slices) = (0, Slices::default());
        while let Some(info) = sealed.info_from(next) {
            next = info.start + 1;
            if info.newest_ms == 0 {
                continue;
            } else if info.start >= sealed.indexed_end.get() {
                return Ok(None);
            }
            let runs = sealed.section(info.start, Section::Runs).await?;
            let sections = runs.zip(sealed.section(info.start, Section::Entries).await?);
            let Some((runs, entries)) = sections.filter(|_| sealed.revision.get() == revision) else {
                return Ok(known.get().map(|(_, time_ms)| time_ms));
            };
            let mut oldest_ms = i64::MAX;
            for run in Run::all(&runs) {
                let first = run.entries(&entries).first();
                oldest_ms = first.map_or(oldest_ms, |first| oldest_ms.min(first.stored_at_ms.get()));
                slices.spend(Slices::QUEUE_STEPS, &self.derived.folder.disk).await;
            }
            if oldest_ms < i64::MAX {
                known.set(Some((revision, oldest_ms)));
                return Ok(Some(oldest_ms));
            }
        }
        let queues = self.derived.queues.borrow();
        let first = queues.contents.queues.iter().find_map(|key| queues.by_key.get(key)?.recent.first());
        Ok(first.map(|entry| entry.stored_at_ms.get()))
    }
}
