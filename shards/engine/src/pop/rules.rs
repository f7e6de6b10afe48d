//! What a receive is given, and what a receipt is worth.

use std::ops::Range;

use super::leases::{InFlight, QUEUE_WEIGHT};
use super::{Lease, OFFSET_SPAN_MAX, PopChange, Receipt};
use crate::shard_state::{GroupQueue, ShardRecord, ShardState};

/// A queue may hold one lease for every so many that its shard has room for. So groups that
/// acknowledge nothing slow down long before they crowd out the others.
const FREE_PER_LEASE: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Ask<'a> {
    pub now_ms: i64,
    pub count_max: usize,
    /// Nothing is given while an earlier message is hidden, except to the same attempt.
    pub ordered: bool,
    /// Empty if there is none.
    pub attempt: &'a str,
    /// Of the whole shard.
    pub leases_max: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Offer {
    /// Leased messages, in ascending order.
    Again(Vec<u64>),
    New {
        from: u64,
        count_max: usize,
    },
    Nothing(Prospect),
}

/// What could give a queue something to offer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prospect {
    /// A message at or after this offset.
    pub message: Option<u64>,
    pub time_ms: Option<i64>,
    /// An acknowledgement: in this queue or, if it is not ordered, any other.
    pub ack: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckVerdict {
    /// Log the offset as [`PopChange::Done`].
    Accepted,
    DoneAlready,
    /// The message may be delivered again.
    Stale,
}

/// What the new receipt says: the message is hidden until the sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Renewal {
    pub popped_at_ms: i64,
    pub invisible_ms: i64,
}

impl ShardState {
    /// The offset from which the group has been given nothing; `None` if it is new to the queue.
    pub fn pop_cursor(&self, key: GroupQueue) -> Option<u64> {
        self.leases.queues.get(&key).map(|queue| queue.cursor).or_else(|| self.offset(key))
    }

    /// What a queue that holds the offsets `stored` has for a receive. Messages that are due again and new
    /// ones take turns, so that neither kind starves the other.
    pub fn offer(&self, key: GroupQueue, stored: Range<u64>, ask: Ask) -> Offer {
        let queue = self.leases.queues.get(&key);
        if let Some(queue) = queue.filter(|_| ask.ordered) {
            return offer_in_order(queue, ask);
        }
        let from = self.pop_cursor(key).unwrap_or(stored.start);
        let count_max = ask.count_max.min(self.room(queue, ask.leases_max));
        let has_new = from < stored.end;
        let can_give_new = has_new && count_max > 0;
        let time_ms = queue.and_then(|queue| queue.by_deadline.first()).map(|&(until_ms, _)| until_ms);
        let is_due = time_ms.is_some_and(|time_ms| time_ms <= ask.now_ms);
        match queue {
            Some(queue) if is_due && !(can_give_new && queue.redelivered_last) => {
                Offer::Again(longest_due(queue, ask))
            }
            _ if can_give_new => Offer::New { from, count_max },
            _ => Offer::Nothing(Prospect { message: (!has_new).then_some(from), time_ms, ack: has_new }),
        }
    }

    /// How many more leases the queue may take.
    fn room(&self, queue: Option<&InFlight>, leases_max: usize) -> usize {
        let weight = self.leases.weight() + if queue.is_none() { QUEUE_WEIGHT } else { 0 };
        let share = leases_max.saturating_sub(weight).div_ceil(FREE_PER_LEASE);
        share.saturating_sub(queue.map_or(0, |queue| queue.by_offset.len()))
    }

    /// The record that hands out `offsets` of an offer, and moves the cursor to `cursor`.
    pub fn lease<'a>(
        key: GroupQueue,
        ask: Ask<'a>,
        invisible_ms: i64,
        offsets: Vec<u64>,
        cursor: u64,
    ) -> ShardRecord<'a> {
        let change = PopChange::Leased {
            cursor,
            offsets,
            popped_at_ms: ask.now_ms,
            hidden_until_ms: deadline(ask.now_ms, invisible_ms),
            attempt: if ask.ordered { ask.attempt } else { "" },
        };
        ShardRecord::Pop { key, change }
    }

    /// A consumer that is late has still done the work, so any delivery's receipt will do. In an ordered queue
    /// only the latest one's does: the next messages must wait for the consumer that holds this one now.
    pub fn judge_ack(&self, key: GroupQueue, receipt: Receipt) -> AckVerdict {
        let valid_from_ms =
            |lease: Lease| if receipt.ordered { lease.popped_at_ms } else { lease.first_popped_at_ms };
        match self.leases.get(key, receipt.offset) {
            Some(lease) if receipt.popped_at_ms >= valid_from_ms(lease) => AckVerdict::Accepted,
            None if self.pop_cursor(key).is_some_and(|cursor| receipt.offset < cursor) => {
                AckVerdict::DoneAlready
            }
            _ => AckVerdict::Stale,
        }
    }

    /// Hides a message for `invisible_ms` from now, unless it is done with or has been delivered again.
    /// The earlier receipts of this delivery stay valid.
    pub fn renew(
        &self,
        key: GroupQueue,
        receipt: Receipt,
        now_ms: i64,
        invisible_ms: i64,
        excused: bool,
    ) -> Option<(ShardRecord<'static>, Renewal)> {
        let lease = self.leases.get(key, receipt.offset)?;
        if receipt.popped_at_ms < lease.popped_at_ms {
            return None;
        }
        let now_ms = now_ms.max(lease.popped_at_ms);
        let until_ms = deadline(now_ms, invisible_ms);
        let popped_at_ms = if receipt.ordered { lease.popped_at_ms } else { now_ms };
        let change = PopChange::Hidden { offset: receipt.offset, until_ms, excused };
        let renewal = Renewal { popped_at_ms, invisible_ms: until_ms.saturating_sub(popped_at_ms) };
        Some((ShardRecord::Pop { key, change }, renewal))
    }
}

/// Never the same millisecond, so that a receipt's time tells its delivery from the next.
fn deadline(now_ms: i64, invisible_ms: i64) -> i64 {
    now_ms.saturating_add(invisible_ms.max(1))
}

fn offer_in_order(queue: &InFlight, ask: Ask) -> Offer {
    let time_ms = queue.by_deadline.last().map(|&(until_ms, _)| until_ms);
    let mut offsets: Vec<u64> = queue.held_by(ask.attempt).take(ask.count_max).collect();
    if offsets.is_empty() {
        if time_ms > Some(ask.now_ms) {
            return Offer::Nothing(Prospect { message: None, time_ms, ack: true });
        }
        offsets.extend(queue.by_offset.keys().take(ask.count_max));
    }
    let first = offsets.first().copied().unwrap_or_default();
    offsets.retain(|offset| offset - first < OFFSET_SPAN_MAX);
    Offer::Again(offsets)
}

fn longest_due(queue: &InFlight, ask: Ask) -> Vec<u64> {
    let due = queue.by_deadline.range(..=(ask.now_ms, u64::MAX));
    let mut offsets: Vec<u64> = due.map(|&(_, offset)| offset).take(ask.count_max).collect();
    let first = offsets.first().copied().unwrap_or_default();
    offsets.retain(|offset| offset.abs_diff(first) < OFFSET_SPAN_MAX / 2);
    offsets.sort_unstable();
    offsets
}
