//! The leases of one shard, and how records change them.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{Lease, PopChange};
use crate::shard_state::{GroupQueue, ShardRecord};

/// Keeps a record under 4 KiB.
pub(super) const LEASES_PER_RECORD_MAX: usize = 64;
/// A queue's first lease takes about as much memory as this many more.
pub(super) const QUEUE_WEIGHT: usize = 8;

/// One group's leases in one queue. It has at least one.
#[derive(Default)]
pub(super) struct InFlight {
    pub cursor: u64,
    pub by_offset: BTreeMap<u64, Lease>,
    pub by_deadline: BTreeSet<(i64, u64)>,
    /// Of the latest receive, if that was ordered and had one.
    attempt: Box<str>,
    attempt_began_ms: i64,
    /// Whether the latest receive took no new message. It only decides whose turn is next, so snapshots leave it out.
    pub redelivered_last: bool,
}

impl InFlight {
    /// The offsets that `attempt` was given and still holds. They come before any that an earlier one left behind.
    pub fn held_by(&self, attempt: &str) -> impl Iterator<Item = u64> {
        let is_latest = !attempt.is_empty() && *self.attempt == *attempt;
        (self.by_offset.iter())
            .take_while(move |(_, lease)| is_latest && lease.popped_at_ms >= self.attempt_began_ms)
            .map(|(&offset, _)| offset)
    }

    fn put(&mut self, offset: u64, lease: Lease) {
        if let Some(old) = self.by_offset.insert(offset, lease) {
            self.by_deadline.remove(&(old.hidden_until_ms, offset));
        }
        self.by_deadline.insert((lease.hidden_until_ms, offset));
    }

    fn remove(&mut self, offset: u64) {
        if let Some(old) = self.by_offset.remove(&offset) {
            self.by_deadline.remove(&(old.hidden_until_ms, offset));
        }
    }

    fn first_offset(&self) -> u64 {
        self.by_offset.first_key_value().map_or(self.cursor, |(&offset, _)| offset)
    }

    fn apply(&mut self, change: PopChange) {
        match change {
            PopChange::Leased { cursor, offsets, popped_at_ms, hidden_until_ms, attempt } => {
                let is_repeat = self.held_by(attempt).next().is_some();
                self.attempt_began_ms =
                    if is_repeat { self.attempt_began_ms.min(popped_at_ms) } else { popped_at_ms };
                for offset in offsets {
                    let old = self.by_offset.get(&offset);
                    let first_popped_at_ms =
                        old.map_or(popped_at_ms, |old| old.first_popped_at_ms.min(popped_at_ms));
                    let failures =
                        old.map_or(0, |old| old.failures.saturating_add((!old.excused && !is_repeat).into()));
                    let excused = false;
                    self.put(
                        offset,
                        Lease { first_popped_at_ms, popped_at_ms, hidden_until_ms, failures, excused },
                    );
                }
                self.redelivered_last = cursor == self.cursor;
                (self.cursor, self.attempt) = (cursor, attempt.into());
            }
            PopChange::Done { offsets } => offsets.into_iter().for_each(|offset| self.remove(offset)),
            PopChange::Hidden { offset, until_ms, excused } => {
                if let Some(&old) = self.by_offset.get(&offset) {
                    self.put(offset, Lease { hidden_until_ms: until_ms, excused, ..old });
                }
            }
            PopChange::Kept { cursor, attempt, attempt_began_ms, leases } => {
                (self.cursor, self.attempt, self.attempt_began_ms) =
                    (cursor, attempt.into(), attempt_began_ms);
                leases.into_iter().for_each(|(offset, lease)| self.put(offset, lease));
            }
        }
    }
}

#[derive(Default)]
pub struct Leases {
    pub(super) queues: FxHashMap<GroupQueue, InFlight>,
    count: usize,
}

impl Leases {
    pub fn get(&self, key: GroupQueue, offset: u64) -> Option<Lease> {
        self.queues.get(&key)?.by_offset.get(&offset).copied()
    }

    /// The end of what has been leased, while any of it is.
    pub fn cursor(&self, key: GroupQueue) -> Option<u64> {
        self.queues.get(&key).map(|queue| queue.cursor)
    }

    /// The queue's [cursor](Self::cursor), and how many leases it has.
    pub fn in_flight(&self, key: GroupQueue) -> Option<(u64, u64)> {
        self.queues.get(&key).map(|queue| (queue.cursor, queue.by_offset.len() as u64))
    }

    /// The first leased offset of each queue that has one.
    pub fn first_offsets(&self) -> impl Iterator<Item = (GroupQueue, u64)> {
        self.queues.iter().map(|(&key, queue)| (key, queue.first_offset()))
    }

    /// The memory in use, in leases.
    pub fn weight(&self) -> usize {
        self.count + QUEUE_WEIGHT * self.queues.len()
    }

    /// Gives the group's offset after the change, unless there was nothing to change.
    pub(crate) fn apply(&mut self, key: GroupQueue, change: PopChange) -> Option<u64> {
        if matches!(change, PopChange::Leased { .. } | PopChange::Kept { .. }) {
            self.queues.entry(key).or_default();
        }
        self.change(key, |queue| queue.apply(change))
    }

    /// The group's offset was set. What lies before it is done with, and a step back starts afresh from there.
    /// Gives the offset to keep, which also passes what was acknowledged right after it.
    pub(crate) fn follow_offset(&mut self, key: GroupQueue, offset: u64) -> u64 {
        let first = self.change(key, |queue| {
            if offset < queue.first_offset() {
                *queue = InFlight::default();
            }
            while let Some((&first, _)) = queue.by_offset.range(..offset).next() {
                queue.remove(first);
            }
        });
        first.map_or(offset, |first| first.max(offset))
    }

    fn change(&mut self, key: GroupQueue, change: impl FnOnce(&mut InFlight)) -> Option<u64> {
        let queue = self.queues.get_mut(&key)?;
        self.count -= queue.by_offset.len();
        change(queue);
        self.count += queue.by_offset.len();
        let offset = queue.first_offset();
        if queue.by_offset.is_empty() {
            self.queues.remove(&key);
        }
        Some(offset)
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&GroupQueue) -> bool) {
        self.queues.retain(|key, _| keep(key));
        self.count = self.queues.values().map(|queue| queue.by_offset.len()).sum();
    }

    /// The records that rebuild these leases. They must follow those of the offsets.
    pub(crate) fn records(&self) -> impl Iterator<Item = ShardRecord<'_>> {
        self.queues.iter().flat_map(|(&key, queue)| {
            let mut rest = queue.by_offset.iter().map(|(&offset, &lease)| (offset, lease));
            std::iter::from_fn(move || {
                let leases: Vec<_> = rest.by_ref().take(LEASES_PER_RECORD_MAX).collect();
                let InFlight { cursor, ref attempt, attempt_began_ms, .. } = *queue;
                (!leases.is_empty()).then_some(ShardRecord::Pop {
                    key,
                    change: PopChange::Kept { cursor, attempt, attempt_began_ms, leases },
                })
            })
        })
    }
}
