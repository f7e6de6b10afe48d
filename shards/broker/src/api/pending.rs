//! Lists of the messages that wait: open transactions, and timers.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;

use rmq_engine::waits::{Fate, TimerId, bucket_of, due_in};

use super::find_topic;
use crate::shard::Shard;
use crate::waits::HALVES;
use crate::{Bookmark, BrokerError, Core, host};

/// Between yields.
const SLICE_HALVES: usize = 4096;
const SLICE_TIMERS: usize = 1024;
/// Finding a queue's index costs about as much as this many of its timers.
const QUEUE_WEIGHT: usize = 8;

impl Core {
    /// The positions of up to `count_max` half messages after a position, of one topic or of all, in order.
    pub async fn open_transactions(
        self: &Rc<Self>,
        topic: Option<&str>,
        after: u64,
        count_max: usize,
    ) -> Result<Vec<u64>, BrokerError> {
        let (topic, mut positions) = (self.topic_id(topic)?, Vec::new());
        for shard in 0..self.catalog().shard_count() as u8 {
            if let room @ 1.. = count_max - positions.len() {
                positions.extend(self.call_shard(shard, move |shard| shard.halves(topic, after, room)).await);
            }
        }
        Ok(positions)
    }

    /// The due times and positions of the next `count_max` timers after a bookmark, of one topic or of all, in order.
    pub async fn next_timers(
        self: &Rc<Self>,
        topic: Option<&str>,
        after: Bookmark,
        count_max: usize,
    ) -> Result<Vec<Bookmark>, BrokerError> {
        let (topic, mut timers) = (self.topic_id(topic)?, BTreeSet::new());
        for shard in 0..self.catalog().shard_count() as u8 {
            timers.extend(self.call_shard(shard, move |shard| shard.timers(topic, after, count_max)).await?);
        }
        Ok(timers.into_iter().take(count_max).collect())
    }

    fn topic_id(&self, name: Option<&str>) -> Result<Option<u32>, BrokerError> {
        name.map(|name| find_topic(&self.catalog(), name).map(|topic| topic.id)).transpose()
    }
}

impl Shard {
    fn is_wanted(&self, wanted: Option<u32>, topic: u32) -> bool {
        wanted.is_none_or(|wanted| wanted == topic) && !self.is_deleted(topic)
    }

    async fn halves(self: Rc<Self>, topic: Option<u32>, mut after: u64, count_max: usize) -> Vec<u64> {
        let mut positions = Vec::new();
        loop {
            let from = after;
            for (&position, half) in
                self.store.machine().0.waits.halves().range((Excluded(from), Unbounded)).take(SLICE_HALVES)
            {
                after = position;
                if !half.is_abandoned && self.is_wanted(topic, half.topic) {
                    positions.push(position);
                }
                if positions.len() == count_max {
                    return positions;
                }
            }
            if after == from {
                return positions;
            }
            host::yield_now().await;
        }
    }

    /// A bucket's timers lie in the order of their arrival, so all of its index is read.
    async fn timers(
        self: Rc<Self>,
        topic: Option<u32>,
        after: Bookmark,
        count_max: usize,
    ) -> Result<BTreeSet<Bookmark>, BrokerError> {
        let (mut timers, mut from, mut work) = (BTreeSet::new(), bucket_of(after.0).min(HALVES), 0);
        let end = self.store.appended();
        while timers.len() < count_max
            && let queues @ [first, ..] = &self.store.first_holding(from..HALVES)[..]
        {
            let bucket = first.held_number().expect("a held queue");
            for &queue in queues {
                let mut next =
                    self.is_wanted(topic, queue.topic).then(|| self.store.bounds(queue).min_offset);
                while let Some(offset) = next.filter(|&position| position < end) {
                    let listed = self.store.list(queue, offset, SLICE_TIMERS).await;
                    let listed = listed.map_err(|error| self.read_fault(error))?;
                    // In a held queue, an entry has the low bits of its due time in place of a tag.
                    for entry in &listed {
                        let (due_ms, position) =
                            (due_in(bucket, entry.tag_hash as u32), entry.stamp.position);
                        let (mark, timer) =
                            ((due_ms, position), TimerId { due_ms, position, topic: queue.topic });
                        let has_room = timers.len() < count_max || Some(&mark) < timers.last();
                        if has_room
                            && mark > after
                            && self.store.machine().0.waits.fate(timer) == Fate::Waiting
                        {
                            timers.insert(mark);
                            if timers.len() > count_max {
                                timers.pop_last();
                            }
                        }
                    }
                    next = listed.get(SLICE_TIMERS - 1).map(|last| last.stamp.position + 1);
                    work += listed.len() + QUEUE_WEIGHT;
                    if work >= SLICE_TIMERS {
                        work = 0;
                        host::yield_now().await;
                    }
                }
            }
            host::yield_now().await;
            from = bucket + 1;
        }
        Ok(timers)
    }
}
