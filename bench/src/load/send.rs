//! A run of sends, flat out or on a fixed schedule.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::Target;
use super::admin::Admin;
use super::body::Bodies;
use super::consumer::{Consumer, Reading};
use super::ledger::{Check, ReadBack};
use super::net::{Clock, Poller, Ready};
use super::producer::Producer;
use super::run::{Meter, Run};
use super::schedule::Schedule;
use crate::latency::Latency;
use crate::progress::Progress;

const CONSUMER_CONNECTIONS: usize = 4;
const MESSAGES_PER_PULL: u64 = 32;
/// Outlasts a long poll, in case the broker missed a wake-up.
const DELIVERY_WAIT_NS: u64 = 21_000_000_000;
/// How long after its end a schedule may still be catching up.
const CATCH_UP_NS: u64 = 5_000_000_000;

/// The run ends at `seconds` or at `count`, whichever comes first.
#[derive(Clone, Debug, serde::Serialize)]
pub struct SendPlan {
    pub body_bytes: usize,
    pub connections: usize,
    /// Requests, on each connection.
    pub in_flight: usize,
    /// Messages in a request.
    pub batch: usize,
    pub seconds: Option<f64>,
    pub count: Option<u64>,
    /// Messages a second; flat out if absent.
    pub rate: Option<u64>,
    pub end_to_end: bool,
    pub read_back: bool,
}

/// What else ends a run.
pub enum End<'a> {
    AsPlanned,
    /// Once this is set, only what is already due is still sent.
    Signal(&'a AtomicBool),
    /// Once so many messages are answered, `cut` is called with sends in flight, and those are abandoned.
    Cut {
        answered: u64,
        cut: &'a mut dyn FnMut(),
    },
}

/// A run whose messages have not been read back yet.
pub struct Sent {
    run: Run,
    check: Option<Check>,
}

impl Sent {
    pub fn read_back(self, target: &Target) -> Result<Run> {
        Ok(Run { read_back: self.check.map(|check| read_back(target, check)).transpose()?, ..self.run })
    }
}

pub fn send(target: &Target, plan: &SendPlan, label: &str) -> Result<Run> {
    send_until(target, plan, label, End::AsPlanned)?.read_back(target)
}

pub fn send_until(target: &Target, plan: &SendPlan, label: &str, mut end: End) -> Result<Sent> {
    let bodies = Bodies { seed: fastrand::u64(..), size: plan.body_bytes };
    let mut admin = Admin::connect(target.address)?;
    admin.ensure_topics(target)?;
    let poller = Poller::new()?;
    let follower = if plan.end_to_end {
        let ranges = admin.stored_ranges(target)?.iter().map(|stored| stored.end..u64::MAX).collect();
        let consumer = Consumer::connect(target, reading(ranges), &poller, plan.connections)?;
        Some(Follower { consumer, bodies, latency: Latency::new() })
    } else {
        None
    };
    let producer = Producer::connect(target, plan, bodies, &poller)?;

    let meter = Meter::start(target.pid)?;
    let mut sender = Sender::new(plan, poller, producer, follower);
    sender.send_all(label, &end)?;
    let times = meter.stop()?;
    if let End::Cut { cut, .. } = &mut end {
        cut();
    }
    sender.await_delivery()?;

    let Sender { producer: Producer { tally, sent, .. }, follower, count, schedule, .. } = sender;
    let end_to_end = follower.map(|follower| follower.latency);
    let run = Run {
        messages: tally.acknowledged,
        body_bytes: tally.acknowledged * plan.body_bytes as u64,
        offered_per_second: plan.rate,
        unsent: if schedule.is_some() { count.saturating_sub(sent) } else { 0 },
        refusals: tally.refusals,
        latency: tally.latency,
        undelivered: end_to_end.as_ref().map_or(0, |seen| tally.acknowledged.saturating_sub(seen.count())),
        end_to_end,
        ..times
    };
    Ok(Sent { run, check: tally.ledger.map(|ledger| ledger.into_check(bodies)) })
}

fn reading(ranges: Vec<std::ops::Range<u64>>) -> Reading {
    Reading { ranges, passes: 1, connections: CONSUMER_CONNECTIONS, messages_per_pull: MESSAGES_PER_PULL }
}

fn read_back(target: &Target, mut check: Check) -> Result<ReadBack> {
    let (mut poller, mut ready, clock) = (Poller::new()?, Ready::new(), Clock::start());
    let mut consumer = Consumer::connect(target, reading(check.ranges()), &poller, 0)?;
    let mut progress = Progress::new("reading back", None, Some(check.outcome.missing));
    consumer.start(&poller)?;
    while consumer.in_flight > 0 {
        poller.wait(&mut ready, u64::MAX)?;
        for token in ready.tokens() {
            consumer.serve(token, &poller, clock, |queue, record, _| check.see(queue, record))?;
        }
        progress.update(clock.now_ns(), check.outcome.intact);
    }
    Ok(check.outcome)
}

/// Long-polling consumers that time each message of this run.
struct Follower {
    consumer: Consumer,
    bodies: Bodies,
    latency: Latency,
}

struct Sender<'a> {
    plan: &'a SendPlan,
    poller: Poller,
    ready: Ready,
    producer: Producer,
    follower: Option<Follower>,
    schedule: Option<Schedule>,
    /// Sending ends at this many messages or at `stop_ns`.
    count: u64,
    stop_ns: u64,
    next_connection: usize,
    clock: Clock,
}

impl<'a> Sender<'a> {
    fn new(plan: &'a SendPlan, poller: Poller, producer: Producer, follower: Option<Follower>) -> Self {
        let schedule = plan.rate.map(|messages_per_second| Schedule { messages_per_second });
        let mut count = plan.count.unwrap_or(u64::MAX);
        let mut stop_ns = plan.seconds.map_or(u64::MAX, |seconds| (seconds * 1e9) as u64);
        if let Some(schedule) = schedule.filter(|_| plan.seconds.is_some()) {
            count = count.min(schedule.count_before(stop_ns));
            stop_ns = stop_ns.saturating_add(CATCH_UP_NS);
        }
        let (ready, clock) = (Ready::new(), Clock::start());
        Self { plan, poller, ready, producer, follower, schedule, count, stop_ns, next_connection: 0, clock }
    }

    fn has_more(&self, now_ns: u64) -> bool {
        self.producer.sent < self.count && now_ns < self.stop_ns
    }

    fn send_all(&mut self, label: &str, end: &End) -> Result<()> {
        let mut progress = Progress::new(label, self.plan.seconds, self.plan.count);
        if let Some(follower) = &mut self.follower {
            follower.consumer.start(&self.poller)?;
        }
        (0..self.plan.connections).try_for_each(|connection| self.refill(connection))?;
        loop {
            let sleep_ns = self.send_due()?;
            let now_ns = self.clock.now_ns();
            match end {
                End::Signal(stop) if stop.load(Ordering::Relaxed) => {
                    let due = self.schedule.map_or(0, |schedule| schedule.count_before(now_ns));
                    self.count = self.count.min(due);
                }
                End::Cut { answered, .. } if self.producer.sent - self.producer.unanswered() >= *answered => {
                    return Ok(());
                }
                _ => {}
            }
            if self.producer.unanswered() == 0 {
                if !self.has_more(now_ns) {
                    return Ok(());
                }
                self.poller.excuse_silence();
            }
            progress.update(now_ns, self.producer.tally.acknowledged);
            self.turn(sleep_ns)?;
        }
    }

    fn await_delivery(&mut self) -> Result<()> {
        let give_up_ns = self.clock.now_ns() + DELIVERY_WAIT_NS;
        let acknowledged = self.producer.tally.acknowledged;
        while self.follower.as_ref().is_some_and(|follower| follower.latency.count() < acknowledged)
            && self.clock.now_ns() < give_up_ns
        {
            self.turn(u64::MAX)?;
        }
        Ok(())
    }

    /// Sleeps, then serves each connection that is ready.
    fn turn(&mut self, sleep_ns: u64) -> Result<()> {
        let mut ready = std::mem::take(&mut self.ready);
        self.poller.wait(&mut ready, sleep_ns)?;
        for token in ready.tokens() {
            if token < self.plan.connections {
                self.producer.receive(token, self.clock)?;
                self.refill(token)?;
            } else if let Some(Follower { consumer, bodies, latency }) = &mut self.follower {
                consumer.serve(token, &self.poller, self.clock, |_, record, now_ns| {
                    let ours = bodies.stamp(record.body).filter(|stamp| stamp.0 < self.producer.sent);
                    if let Some((_, start_ns)) = ours {
                        latency.record(now_ns.saturating_sub(start_ns));
                    }
                })?;
            }
        }
        self.ready = ready;
        Ok(())
    }

    /// Flat out, fills the connection's window. Either way, writes what is waiting.
    fn refill(&mut self, connection: usize) -> Result<()> {
        if self.schedule.is_none() {
            let now_ns = self.clock.now_ns();
            while self.has_more(now_ns) && self.producer.try_send(connection, now_ns) {}
        }
        self.producer.flush(connection, &self.poller)
    }

    /// Sends what is due, on the connections in turn. Returns how long there is nothing to send.
    /// A request that has to wait for room keeps its scheduled time, so the wait counts as latency.
    fn send_due(&mut self) -> Result<u64> {
        let Some(schedule) = self.schedule else { return Ok(u64::MAX) };
        let (connections, first, now_ns) = (self.plan.connections, self.next_connection, self.clock.now_ns());
        let capacity = (connections * self.plan.in_flight * self.plan.batch) as u64;
        let can_send = |this: &Self| this.has_more(now_ns) && this.producer.unanswered() < capacity;
        let mut tried = 0;
        while can_send(self) && schedule.due_ns(self.producer.sent) <= now_ns {
            self.producer.try_send((first + tried) % connections, schedule.due_ns(self.producer.sent));
            tried += 1;
        }
        self.next_connection = (first + tried) % connections;
        for step in 0..tried.min(connections) {
            self.producer.flush((first + step) % connections, &self.poller)?;
        }
        if !can_send(self) {
            return Ok(u64::MAX);
        }
        Ok(schedule.due_ns(self.producer.sent).saturating_sub(self.clock.now_ns()))
    }
}
