//! A run of sends, flat out or on a fixed schedule.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::admin::Admin;
use super::body::Bodies;
use super::consumer::read_ranges;
use super::follower::Follower;
use super::ledger::Ledger;
use super::net::{Clock, PATIENCE, Poller, Ready};
use super::producer::{Accounts, Lane, Producer};
use super::run::{Meter, Run};
use super::schedule::Schedule;
use super::waiting::Waiting;
use super::{Fan, Kind, LightQueues, Target};
use crate::progress::Progress;

/// How long after its end a schedule may still be catching up.
pub(super) const CATCH_UP_NS: u64 = 5_000_000_000;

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
    /// Flat out, a run outlasts `seconds` until it has sent this many.
    #[serde(skip)]
    pub count_min: u64,
    /// Messages a second; flat out if absent.
    pub rate: Option<u64>,
    pub end_to_end: bool,
    /// With transactions or timers that no consumer follows, the clock then runs until all are readable.
    pub read_back: bool,
    #[serde(skip)]
    pub kind: Kind,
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
    bodies: Bodies,
    accounts: Accounts,
}

impl Sent {
    /// For transactions or timers that were cut short: waits until they are in their queues.
    pub fn await_readable(&self, target: &Target) -> Result<()> {
        match &self.accounts {
            Accounts::Waiting(waiting) => waiting.await_readable(target),
            _ => Ok(()),
        }
    }

    /// For a run of [`Kind::Light`] with this `fan`.
    pub fn light_queues(&self, fan: Fan) -> LightQueues {
        LightQueues { fan, bodies: self.bodies, messages: self.run.messages }
    }

    pub fn read_back(self, target: &Target) -> Result<Run> {
        match self.accounts {
            Accounts::None => Ok(self.run),
            Accounts::Offsets(ledger) => {
                let mut check = ledger.into_check(self.bodies);
                read_ranges(target, check.ranges(), |queue, record| check.see(queue, record))?;
                Ok(Run { read_back: Some(check.outcome), ..self.run })
            }
            Accounts::Waiting(waiting) => waiting.read_back(target, self.run),
        }
    }
}

pub fn send(target: &Target, plan: &SendPlan, label: &str) -> Result<Run> {
    send_until(target, plan, label, End::AsPlanned)?.read_back(target)
}

pub fn send_until(target: &Target, plan: &SendPlan, label: &str, end: End) -> Result<Sent> {
    let waits = matches!(plan.kind, Kind::Transaction | Kind::Timer(_));
    send_counting(target, plan, label, end, plan.read_back && waits, Vec::new())
}

/// For plain messages. The first connections are the `lanes`, which are already open.
pub fn send_on(target: &Target, plan: &SendPlan, label: &str, lanes: Vec<Lane>) -> Result<Sent> {
    send_counting(target, plan, label, End::AsPlanned, false, lanes)
}

/// Stores messages for a consumer, who gets the means to check them.
pub(super) fn fill(target: &Target, plan: &SendPlan) -> Result<Waiting> {
    let Sent { run, accounts, .. } =
        send_counting(target, plan, "filling", End::AsPlanned, true, Vec::new())?;
    run.sound()?;
    let Accounts::Waiting(waiting) = accounts else { unreachable!("a census was asked for") };
    Ok(waiting)
}

fn send_counting(
    target: &Target,
    plan: &SendPlan,
    label: &str,
    mut end: End,
    takes_census: bool,
    lanes: Vec<Lane>,
) -> Result<Sent> {
    let bodies = Bodies { seed: fastrand::u64(..), size: plan.body_bytes };
    let mut admin = Admin::of(target)?;
    admin.ensure_topics(target)?;
    let poller = Poller::new()?;
    let follower = plan.end_to_end.then(|| Follower::connect(&mut admin, target, plan, bodies, &poller));
    let follower = follower.transpose()?;
    let accounts = match (takes_census, plan.read_back) {
        (true, _) => Accounts::Waiting(Waiting::begin(&mut admin, target, plan.kind, bodies)?),
        (false, true) => Accounts::Offsets(Ledger::new(target)),
        (false, false) => Accounts::None,
    };
    let producer = Producer::connect(target, plan, bodies, accounts, lanes, &poller)?;

    let meter = Meter::start(target.pid)?;
    let mut sender = Sender::new(plan, poller, producer, follower);
    sender.send_all(label, &end)?;
    if let (Accounts::Waiting(waiting), End::AsPlanned, false) =
        (&sender.producer.tally.accounts, &end, plan.end_to_end)
    {
        waiting.await_readable(target)?;
    }
    let times = meter.stop()?;
    if let End::Cut { cut, .. } = &mut end {
        cut();
    }
    sender.await_delivery()?;

    let Sender { producer: Producer { tally, sent, .. }, follower, count, schedule, .. } = sender;
    let mut run = Run {
        messages: tally.acknowledged,
        body_bytes: tally.acknowledged * plan.body_bytes as u64,
        offered_per_second: plan.rate,
        unsent: if schedule.is_some() { count.saturating_sub(sent) } else { 0 },
        refusals: tally.refusals,
        latency: tally.latency,
        ..times
    };
    if let Some(follower) = follower {
        follower.report(&mut run);
    }
    Ok(Sent { run, bodies, accounts: tally.accounts })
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
        self.producer.sent < self.count && (now_ns < self.stop_ns || self.producer.sent < self.plan.count_min)
    }

    fn send_all(&mut self, label: &str, end: &End) -> Result<()> {
        let mut progress = Progress::new(label, self.plan.seconds, self.plan.count);
        if let Some(follower) = &mut self.follower {
            follower.start(&self.poller)?;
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
            if self.producer.is_idle() {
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
        let give_up_ns = self.clock.now_ns() + PATIENCE.as_nanos() as u64;
        let acknowledged = self.producer.tally.acknowledged;
        while self.follower.as_ref().is_some_and(|follower| follower.seen() < acknowledged)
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
            } else if let Some(follower) = &mut self.follower {
                follower.serve(token, &self.poller, self.clock, self.producer.sent)?;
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
