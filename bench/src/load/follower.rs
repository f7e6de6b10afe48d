//! Long-polling consumers that time each message of a run of sends.

use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::admin::Admin;
use super::body::Bodies;
use super::consumer::{Consumer, Reading};
use super::net::{Clock, Poller};
use super::{Kind, Run, SendPlan, Target};
use crate::latency::Latency;

pub struct Follower {
    consumer: Consumer,
    bodies: Bodies,
    /// From the send, or for timers from the due time, in either direction.
    latency: Latency,
    /// Present for timers.
    early: Option<u64>,
}

impl Follower {
    /// Its tokens follow the producer's.
    pub fn connect(
        admin: &mut Admin,
        target: &Target,
        plan: &SendPlan,
        bodies: Bodies,
        poller: &Poller,
    ) -> Result<Self> {
        let ranges = admin.stored_ranges(target)?.iter().map(|stored| stored.end..u64::MAX).collect();
        let consumer = Consumer::connect(target, Reading::once(ranges), poller, plan.connections)?;
        let early = matches!(plan.kind, Kind::Timer(_)).then_some(0);
        Ok(Self { consumer, bodies, latency: Latency::new(), early })
    }

    pub fn start(&mut self, poller: &Poller) -> Result<()> {
        self.consumer.start(poller)
    }

    pub fn seen(&self) -> u64 {
        self.latency.count()
    }

    /// Messages that are not among the `sent` of this run are passed over.
    pub fn serve(&mut self, token: usize, poller: &Poller, clock: Clock, sent: u64) -> Result<()> {
        self.consumer.serve(token, poller, clock, |_, record, now_ns| {
            let Some((_, stamp)) = self.bodies.stamp(record.body).filter(|stamp| stamp.0 < sent) else {
                return;
            };
            let Some(early) = &mut self.early else {
                return self.latency.record(now_ns.saturating_sub(stamp));
            };
            let (now, due) =
                (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Duration::from_millis(stamp));
            *early += u64::from(now < due);
            self.latency.record(now.abs_diff(due).as_nanos() as u64);
        })
    }

    pub fn report(self, run: &mut Run) {
        run.undelivered = run.messages.saturating_sub(self.seen());
        run.early = self.early;
        let figure = if self.early.is_some() { &mut run.timer_error } else { &mut run.end_to_end };
        *figure = Some(self.latency);
    }
}
