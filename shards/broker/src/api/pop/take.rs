//! A receive's visit to one shard.

use std::cell::RefCell;
use std::collections::hash_map::Entry;

use event_listener::Event;
use rmq_engine::filter::Filter;
use rmq_engine::pop::{Ask, Offer, PopChange};
use rmq_engine::shard_state::{GroupQueue, ShardRecord, ShardState};
use rmq_store::{Bounds, Position};
use rustc_hash::FxHashMap;

use super::read::Picked;
use super::{Batch, Scope, Start};
use crate::shard::{Shard, queue_of};
use crate::{BrokerError, host};

/// A queue that gives nothing in this many reads is left to the next receive, so that no filter can keep the core.
const READS_PER_QUEUE_MAX: usize = 8;
/// Between yields.
pub(super) const QUEUES_PER_SLICE: usize = 1024;

pub(super) struct Terms {
    pub scope: Scope,
    pub attempt: Box<str>,
    pub filter: Filter,
    pub now_ms: i64,
    /// `None` leases nothing.
    pub invisible_ms: Option<i64>,
    pub start: Start,
}

/// What a receive has gathered so far. It travels from shard to shard.
#[derive(Default)]
pub(super) struct Haul {
    count_left: usize,
    bytes_left: usize,
    /// A group that is new to one queue is given its start in all, or it would miss what they get until their turn.
    is_new_group: bool,
    /// It ends at a queue that has more than it could give at once, which no later queue may overtake.
    pub is_ranked: bool,
    pub batches: Vec<Batch>,
    pub backlog: u64,
    pub bytes_needed: Option<usize>,
    /// One queue's trouble does not keep the others from being read.
    pub fault: Option<BrokerError>,
    /// The ends of ordered leases, by shard.
    pub commits: Vec<(u8, Position)>,
}

impl Haul {
    pub fn new(count_left: usize, bytes_left: usize) -> Self {
        Self { count_left, bytes_left, ..Self::default() }
    }

    pub fn has_room(&self) -> bool {
        self.count_left > 0
    }

    pub fn is_complete(&self) -> bool {
        self.count_left == 0 && !self.is_new_group
    }
}

/// The queues that a group is reading. The next receive waits, since it would only read the same messages.
#[derive(Default)]
pub(super) struct Readers(RefCell<FxHashMap<GroupQueue, Event>>);

struct Reading<'a>(&'a Readers, GroupQueue);

impl Readers {
    async fn enter(&self, key: GroupQueue) -> Reading<'_> {
        loop {
            let left = match self.0.borrow_mut().entry(key) {
                Entry::Occupied(reader) => reader.get().listen(),
                Entry::Vacant(free) => {
                    free.insert(Event::new());
                    return Reading(self, key);
                }
            };
            left.await;
        }
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        let left = self.0.0.borrow_mut().remove(&self.1);
        // A notice would allocate, and there is seldom anyone to take it.
        if let Some(left) = left.filter(|left| left.total_listeners() > 0) {
            left.notify(usize::MAX);
        }
    }
}

impl Shard {
    pub(super) async fn take(&self, terms: &Terms, queues: &[u32], haul: &mut Haul) {
        let batches_before = haul.batches.len();
        for (index, &queue) in queues.iter().enumerate() {
            if haul.is_complete() {
                break;
            }
            if index % QUEUES_PER_SLICE == QUEUES_PER_SLICE - 1 {
                host::yield_now().await;
            }
            let key = terms.scope.key(queue);
            if let Err(fault) = self.take_from(key, terms, haul).await {
                haul.fault.get_or_insert(fault);
            } else if haul.is_ranked
                && !matches!(self.offer(key, self.ask(terms.scope, "", terms.now_ms, 1)), Offer::Nothing(_))
            {
                haul.count_left = 0;
            }
            let Bounds { min_offset, max_offset } = self.store.bounds(queue_of(key));
            let cursor = self.progress_in(key).pop_cursor(key).unwrap_or(0);
            haul.backlog += max_offset.saturating_sub(cursor.max(min_offset));
        }
        if terms.invisible_ms.is_some() {
            if terms.scope.ordered && haul.batches.len() > batches_before {
                haul.commits.push((self.log.0, self.store.appended()));
            }
            self.pop.lobbies.visited(terms.scope);
        }
    }

    pub(super) fn offer(&self, key: GroupQueue, ask: Ask) -> Offer {
        let Bounds { min_offset, max_offset } = self.store.bounds(queue_of(key));
        self.progress_in(key).offer(key, min_offset..max_offset, ask)
    }

    pub(super) fn ask<'a>(&self, scope: Scope, attempt: &'a str, now_ms: i64, count_max: usize) -> Ask<'a> {
        let leases_max = self.shared.settings.leases_per_shard();
        Ask { now_ms, count_max, ordered: scope.ordered, attempt, leases_max }
    }

    pub(super) async fn take_from(
        &self,
        key: GroupQueue,
        terms: &Terms,
        haul: &mut Haul,
    ) -> Result<(), BrokerError> {
        if terms.invisible_ms.is_some() {
            haul.is_new_group |= self.settle_offset(key, terms.start).await?;
        }
        let ask = self.ask(terms.scope, &terms.attempt, terms.now_ms, haul.count_left);
        if haul.count_left == 0 || matches!(self.offer(key, ask), Offer::Nothing(_)) {
            return Ok(());
        }
        let _reading = self.pop.readers.enter(key).await;
        for _ in 0..READS_PER_QUEUE_MAX {
            let stored = self.progress_in(key).offset(key);
            let floor = self.bounds(queue_of(key), stored.unwrap_or(0)).await?.min_offset;
            self.pass_expired(key, floor)?;
            let offer = self.offer(key, ask);
            let picked = match &offer {
                Offer::Nothing(_) => break,
                Offer::Again(offsets) => self.read_again(key, offsets, haul.bytes_left).await?,
                &Offer::New { from, count_max } => {
                    self.read_new(key, from, count_max, &terms.filter, haul.bytes_left).await?
                }
            };
            // Acks, renewals and retention went on while the disk was read.
            if self.offer(key, ask) != offer {
                continue;
            }
            let Picked { offsets, messages, cursor, gone, bytes_needed } = picked;
            if !gone.is_empty() {
                self.log(Some(ShardRecord::Pop { key, change: PopChange::Done { offsets: gone } }))?;
            }
            let is_again = cursor.is_none();
            let before = self.progress_in(key).pop_cursor(key);
            if let (Some(invisible_ms), Some(before)) = (terms.invisible_ms, before) {
                let cursor = cursor.unwrap_or(before);
                if !offsets.is_empty() || cursor != before {
                    self.log(Some(ShardState::lease(key, ask, invisible_ms, offsets.clone(), cursor)))?;
                }
            }
            if !offsets.is_empty() {
                let messages = if is_again { self.mark_redelivered(key, &messages) } else { messages };
                haul.count_left -= offsets.len();
                haul.bytes_left = haul.bytes_left.saturating_sub(messages.len());
                haul.batches.push(Batch {
                    queue_id: if queue_of(key).is_light() { 0 } else { key.queue },
                    offsets,
                    messages,
                    light_queue: None,
                });
                break;
            }
            if bytes_needed.is_some() {
                haul.count_left = 0;
                haul.bytes_needed = bytes_needed.filter(|_| haul.batches.is_empty());
                break;
            }
        }
        Ok(())
    }

    /// Gives the group an offset in the queue if it has none, or one past the end. Says whether it had none.
    async fn settle_offset(&self, key: GroupQueue, start: Start) -> Result<bool, BrokerError> {
        self.steering.note_pop(key);
        let (queue, stored) = (queue_of(key), self.progress_in(key).offset(key));
        if let Some(offset) = stored {
            let end = self.store.bounds(queue).max_offset;
            return if offset > end { self.move_offset(key, end).map(|()| false) } else { Ok(false) };
        }
        let Bounds { min_offset, max_offset } = self.bounds(queue, 0).await?;
        let from_first =
            start == Start::First || queue.is_light() || (min_offset == 0 && self.is_young(queue));
        if self.progress_in(key).offset(key).is_none() {
            let last = max_offset.saturating_sub(1).max(min_offset);
            self.move_offset(key, if from_first { min_offset } else { last })?;
        }
        Ok(true)
    }

    /// Moves the group's offset up to the queue's floor, which ends the leases below it.
    fn pass_expired(&self, key: GroupQueue, floor: u64) -> Result<(), BrokerError> {
        let is_below = self.progress_in(key).offset(key).is_some_and(|offset| offset < floor);
        if is_below { self.move_offset(key, floor) } else { Ok(()) }
    }

    /// Frees the leases of messages that have expired, also where no receive comes any more.
    pub(crate) fn drop_expired_leases(&self) {
        let expired = |(key, first)| {
            Some((key, self.store.bounds(queue_of(key)).min_offset)).filter(|&(_, floor)| first < floor)
        };
        let expired: Vec<_> = self.store.machine().0.leases.first_offsets().filter_map(expired).collect();
        // On a full disk they wait for the next round.
        let _ = expired.into_iter().try_for_each(|(key, floor)| self.pass_expired(key, floor));
    }
}
