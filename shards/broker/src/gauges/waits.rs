//! How many messages wait for a time or a verdict.
//!
//! Timers are on the disk, so a reading counts those that have come since the last, and the shard takes each off as
//! it ends. A broker that nobody looks at counts none.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rmq_engine::waits::{TimerId, Waits, bucket_of, due_in};
use rmq_store::{Held, Position, QueueKey};
use rustc_hash::FxHashMap;

use crate::shard::{Shard, now_ms};
use crate::waits::HALVES;
use crate::{Broker, host};

/// Between yields.
const SLICE_HALVES: usize = 2048;
const SLICE_QUEUES: usize = 128;
/// A shard counts no more overdue timers than this.
const OVERDUE_MAX: usize = 16 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WaitGauges {
    /// These two are by topic id.
    pub halves: BTreeMap<u32, u64>,
    pub timers: BTreeMap<u32, u64>,
    pub overdue_timers: u64,
    /// Of the earliest of them.
    pub overdue_ms: u64,
}

#[derive(Default)]
pub(super) struct Census(RefCell<FxHashMap<QueueKey, Bucket>>);

#[derive(Clone, Copy, Default)]
struct Bucket {
    counted_before: Position,
    waiting: u64,
}

/// Postponed timers are not, and are counted from their own list.
fn is_in_bucket(waits: &Waits, timer: TimerId) -> bool {
    !waits.has_passed(timer) && !waits.is_recalled(timer)
}

impl Broker {
    /// `None` on a follower, whose timers end without its doing.
    pub async fn waits(&self) -> Option<WaitGauges> {
        if self.is_follower() {
            return None;
        }
        let mut all = WaitGauges::default();
        for shard in self.on_every_shard(Shard::wait_gauges).await {
            for (sums, counts) in [(&mut all.halves, shard.halves), (&mut all.timers, shard.timers)] {
                counts.into_iter().for_each(|(topic, count)| *sums.entry(topic).or_default() += count);
            }
            all.overdue_timers += shard.overdue_timers;
            all.overdue_ms = all.overdue_ms.max(shard.overdue_ms);
        }
        Some(all)
    }
}

impl Shard {
    /// Those of `timers` that the census has. Give them to [`Self::uncount`] once the record that ends them is logged.
    pub(crate) fn counted(&self, timers: &[TimerId]) -> Vec<QueueKey> {
        let (census, machine) = (self.meter.census.0.borrow(), self.store.machine());
        let queue_of = |timer: &TimerId| {
            let queue = QueueKey::held(timer.topic, bucket_of(timer.due_ms));
            let is_counted = timer.position < census.get(&queue)?.counted_before;
            (is_counted && is_in_bucket(&machine.0.waits, *timer)).then_some(queue)
        };
        timers.iter().filter_map(queue_of).collect()
    }

    pub(crate) fn uncount(&self, counted: Vec<QueueKey>) {
        for queue in counted {
            self.meter
                .census
                .0
                .borrow_mut()
                .entry(queue)
                .and_modify(|bucket| bucket.waiting = bucket.waiting.saturating_sub(1));
        }
    }

    pub(super) async fn wait_gauges(self: Rc<Self>) -> WaitGauges {
        let mut gauges = WaitGauges::default();
        let mut next = Some(0);
        while let Some(from) = next.take() {
            for (&position, half) in self.store.machine().0.waits.halves().range(from..).take(SLICE_HALVES) {
                *gauges.halves.entry(half.topic).or_default() += u64::from(!half.is_abandoned);
                next = Some(position + 1);
            }
            host::yield_now().await;
        }

        self.meter.census.0.borrow_mut().retain(|&queue, _| self.store.is_holding(queue));
        let (mut from, mut visited) = (0, 0);
        while let queues @ [first, ..] = &self.store.first_holding(from..HALVES)[..] {
            let number = first.held_number().expect("a held queue");
            for &queue in queues {
                *gauges.timers.entry(queue.topic).or_default() += self.count_timers(queue, number).await;
                visited += 1;
                if visited % SLICE_QUEUES == 0 {
                    host::yield_now().await;
                }
            }
            from = number + 1;
        }

        let (now_ms, machine, window) = (now_ms(), self.store.machine(), self.waiting.window.borrow());
        let postponed = machine.0.waits.postponed().keys().copied();
        postponed.clone().for_each(|timer| *gauges.timers.entry(timer.topic).or_default() += 1);
        let due = window.next().map(|(timer, _)| timer).take_while(|timer| timer.due_ms < now_ms);
        for timer in postponed.chain(due.take(OVERDUE_MAX)) {
            gauges.overdue_timers += 1;
            gauges.overdue_ms = gauges.overdue_ms.max((now_ms - timer.due_ms).max(0) as u64);
        }
        gauges
    }

    async fn count_timers(&self, queue: QueueKey, number: u32) -> u64 {
        let count = |Held { position, .. }, low_bits| {
            let census = &mut *self.meter.census.0.borrow_mut();
            let bucket = census.entry(queue).or_default();
            // Another reading may be passing too.
            if position >= bucket.counted_before {
                let timer = TimerId { due_ms: due_in(number, low_bits), position, topic: queue.topic };
                bucket.waiting += u64::from(is_in_bucket(&self.store.machine().0.waits, timer));
                bucket.counted_before = position + 1;
            }
        };
        let bucket = || self.meter.census.0.borrow().get(&queue).copied().unwrap_or_default();
        let unseen = bucket().counted_before..self.store.appended();
        if let Err(error) = self.store.visit_held_in(queue, unseen, count).await {
            self.read_fault(error);
        }
        bucket().waiting
    }
}
