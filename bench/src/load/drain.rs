//! A run of pulls over messages that are already stored.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

use super::Target;
use super::admin::Admin;
use super::consumer::{Consumer, Reading};
use super::net::{Clock, Poller, Ready};
use super::run::{Meter, Run};
use crate::progress::Progress;

#[derive(Clone, Debug, serde::Serialize)]
pub struct DrainPlan {
    pub connections: usize,
    pub messages_per_pull: u64,
    /// Only the newest messages, shared equally among the queues.
    pub last: Option<u64>,
    /// Reads the messages over and over for this long; once if absent.
    pub seconds: Option<f64>,
}

pub fn drain(target: &Target, plan: &DrainPlan, label: &str) -> Result<Run> {
    drain_until(target, plan, label, &AtomicBool::new(false))
}

/// Ends early once `stop` is set.
pub fn drain_until(target: &Target, plan: &DrainPlan, label: &str, stop: &AtomicBool) -> Result<Run> {
    let mut ranges = Admin::of(target)?.stored_ranges(target)?;
    let per_queue = plan.last.map_or(u64::MAX, |last| last.div_ceil(target.all_queues() as u64));
    for range in &mut ranges {
        range.start = range.start.max(range.end.saturating_sub(per_queue));
    }
    let stored: u64 = ranges.iter().map(|range| range.end.saturating_sub(range.start)).sum();
    ensure!(stored > 0, "topic {} holds no messages; fill it with `rmq-bench send` first", target.topic);

    let (passes, stop_ns) = plan.seconds.map_or((1, u64::MAX), |seconds| (u64::MAX, (seconds * 1e9) as u64));
    let reading =
        Reading { ranges, passes, connections: plan.connections, messages_per_pull: plan.messages_per_pull };
    let (mut poller, mut ready) = (Poller::new()?, Ready::new());
    let mut consumer = Consumer::connect(target, reading, &poller, 0)?;
    let mut progress = Progress::new(label, plan.seconds, plan.seconds.is_none().then_some(stored));
    let (mut messages, mut body_bytes, mut record_bytes) = (0, 0, 0);

    let (meter, clock) = (Meter::start(target.pid)?, Clock::start());
    consumer.start(&poller)?;
    while consumer.in_flight > 0 {
        poller.wait(&mut ready, u64::MAX)?;
        for token in ready.tokens() {
            consumer.serve(token, &poller, clock, |_, record, _| {
                messages += 1;
                body_bytes += record.body.len() as u64;
                record_bytes += record.size as u64;
            })?;
        }
        let now_ns = clock.now_ns();
        progress.update(now_ns, messages);
        if now_ns >= stop_ns || stop.load(Ordering::Relaxed) {
            consumer.stop();
        }
    }
    Ok(Run {
        messages,
        body_bytes,
        record_bytes: Some(record_bytes),
        latency: consumer.latency,
        ..meter.stop()?
    })
}
