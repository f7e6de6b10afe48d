//! The few readings that `mqadmin brokerStatus` wants, for a caller on a core.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::ready;
use std::rc::Rc;

use rmq_runtime::Latencies;

use super::DiskGauges;
use crate::Core;
use crate::core::HOME;
use crate::shard::{Shard, now_ms};

const RECENT_MS: i64 = 60_000;

#[derive(Default)]
pub struct Status {
    /// Since the broker took its role.
    pub send_latency: Latencies,
    /// Since a reading that is at least a minute old.
    pub recent_send_latency: Latencies,
    pub unsynced_bytes: u64,
    pub oldest_stored_ms: Option<i64>,
    /// By device.
    pub disks: BTreeMap<u64, DiskGauges>,
    /// A follower counts none.
    pub timers: u64,
    pub timers_overdue_ms: u64,
}

/// Earlier readings of the sends' latency: the one that is subtracted, and the one that will be next.
#[derive(Default)]
pub(crate) struct Marks(Cell<(Latencies, Option<(i64, Latencies)>)>);

impl Marks {
    fn recent(&self, total: Latencies, now_ms: i64) -> Latencies {
        let (base, next) = match self.0.get() {
            (_, Some((at_ms, next))) if now_ms >= at_ms + RECENT_MS => (next, (now_ms, total)),
            (base, next) => (base, next.unwrap_or((now_ms, total))),
        };
        self.0.set((base, Some(next)));
        let counts = std::array::from_fn(|index| total.counts[index].saturating_sub(base.counts[index]));
        Latencies { counts, sum: total.sum.wrapping_sub(base.sum) }
    }
}

impl Core {
    pub async fn status(self: &Rc<Self>) -> Status {
        let mut status = Status::default();
        for core in 0..self.settings().cores.len() {
            status.send_latency += &self.call(core, |there| ready(*there.meter.send_latency.borrow())).await;
        }
        let total = status.send_latency;
        status.recent_send_latency =
            self.call(HOME, move |home| ready(home.meter.marks.recent(total, now_ms()))).await;
        let shard_count = self.catalog().shard_count() as u8;
        for index in 0..shard_count {
            let shard = self.call_shard(index, Shard::gauges).await;
            status.unsynced_bytes += shard.store.unsynced_bytes;
            status.oldest_stored_ms = status.oldest_stored_ms.into_iter().chain(shard.oldest_stored_ms).min();
            status.disks.extend(shard.disk.map(|disk| (disk.device, disk)));
            if !self.is_follower() {
                let waits = self.call_shard(index, Shard::wait_gauges).await;
                status.timers += waits.timers.values().sum::<u64>();
                status.timers_overdue_ms = status.timers_overdue_ms.max(waits.overdue_ms);
            }
        }
        status
    }
}

#[test]
fn the_recent_sends_span_at_least_a_minute() {
    let (marks, mut total) = (Marks::default(), Latencies::default());
    let counts = [0, 30, 60, 90, 120].map(|second| {
        total.note(std::time::Duration::from_millis(1), 1);
        marks.recent(total, second * 1000).count()
    });
    assert_eq!(counts, [1, 2, 2, 3, 2]);
}
