//! A run of POP receives and acks over a backlog, in the manner of the Java push consumer.

use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::admin::Admin;
use super::census::{Census, Sighting};
use super::net::{Clock, Connection, PATIENCE, Poller, Ready};
use super::receipt::{Receipts, write_receive};
use super::reply::{Record, Reply};
use super::run::{Meter, Run};
use super::send::fill;
use super::waiting::POLL;
use super::{SendPlan, Target};
use crate::interrupt;
use crate::latency::Latency;
use crate::progress::Progress;

const FOUND: i32 = 0;
const NOT_FOUND: i32 = 19;
const POLLING_TIMEOUT: i32 = 210;
const INPUT_BYTES: usize = 256 << 10;
/// A consumer has one receive in flight, so its acks take all the other numbers.
const RECEIVE_OPAQUE: i32 = 0;
/// The Java push consumer's `popThresholdForQueue`: with more acks outstanding, it receives nothing.
pub(super) const UNACKNOWLEDGED_MAX: u64 = 96;

pub struct PopPlan {
    /// The sends that store the backlog, which are not timed.
    pub backlog: SendPlan,
    /// Each has a connection of its own.
    pub consumers: usize,
}

/// The group must have consumed all that the topic held before.
pub fn pop(target: &Target, plan: &PopPlan, label: &str) -> Result<Run> {
    let backlog = fill(target, &plan.backlog)?;
    let count = backlog.census.outcome.missing;
    let (mut poller, mut ready) = (Poller::new()?, Ready::new());
    let connect = |token| Member::connect(target, &poller, token);
    let mut members: Vec<Member> = (0..plan.consumers).map(connect).collect::<Result<_>>()?;
    let mut group = Group {
        topic: &target.topic,
        census: backlog.census,
        latency: Latency::new(),
        redelivered: 0,
        acks_owed: 0,
    };
    let mut progress = Progress::new(label, None, Some(count));

    let (meter, clock) = (Meter::start(target.pid)?, Clock::start());
    members.iter_mut().try_for_each(|member| member.proceed(&group, &poller, clock))?;
    let (mut seen, mut last_news) = (0, Instant::now());
    while group.acks_owed > 0 || (seen < count && last_news.elapsed() < PATIENCE) {
        poller.wait(&mut ready, u64::MAX)?;
        for token in ready.tokens() {
            members[token].serve(&mut group, clock)?;
            members[token].proceed(&group, &poller, clock)?;
        }
        if group.census.outcome.intact > seen {
            (seen, last_news) = (group.census.outcome.intact, Instant::now());
        }
        progress.update(clock.now_ns(), seen);
    }
    let times = meter.stop()?;
    drop(members);
    if seen == count {
        await_offsets(target)?;
    }
    Ok(Run {
        messages: count,
        body_bytes: count * plan.backlog.body_bytes as u64,
        read_back: Some(group.census.outcome),
        redelivered: Some(group.redelivered),
        latency: group.latency,
        ..times
    })
}

/// The acks have had their effect if the group's offsets reach the ends of the queues.
pub(super) fn await_offsets(target: &Target) -> Result<()> {
    let (mut admin, started) = (Admin::of(target)?, Instant::now());
    for queue in 0..target.queues {
        let end = admin.max_offset(target, queue)?;
        while let offset = admin.group_offset(target, queue)?
            && offset < end
        {
            ensure!(
                started.elapsed() < PATIENCE,
                "every ack succeeded, but the group's offset in queue {queue} stays at {offset} of {end}"
            );
            interrupt::check()?;
            std::thread::sleep(POLL);
        }
    }
    Ok(())
}

/// What the consumers share.
struct Group<'a> {
    topic: &'a str,
    census: Census,
    /// Of the receives that brought messages.
    latency: Latency,
    redelivered: u64,
    acks_owed: u64,
}

struct Member {
    connection: Connection,
    /// Acks that are written while the connection is being read.
    acks: Vec<u8>,
    acks_sent: u64,
    acks_answered: u64,
    /// When the receive in flight was written.
    asked_ns: Option<u64>,
}

impl Member {
    fn connect(target: &Target, poller: &Poller, token: usize) -> Result<Self> {
        let connection = Connection::to(target, poller, token, INPUT_BYTES)?;
        Ok(Self { connection, acks: Vec::new(), acks_sent: 0, acks_answered: 0, asked_ns: None })
    }

    fn serve(&mut self, group: &mut Group, clock: Clock) -> Result<()> {
        self.connection.receive(clock, |reply, now_ns| {
            if reply.opaque != RECEIVE_OPAQUE {
                ensure!(
                    self.acks_answered < self.acks_sent,
                    "the broker answered an ack that is not in flight"
                );
                ensure!(reply.code == 0, "the broker refused an ack: {}", reply.refusal());
                self.acks_answered += 1;
                group.acks_owed -= 1;
                return Ok(());
            }
            let asked_ns =
                self.asked_ns.take().context("the broker answered a receive that is not in flight")?;
            match reply.code {
                FOUND => {
                    group.latency.record(now_ns.saturating_sub(asked_ns));
                    group.acknowledge(&reply, &mut self.acks, &mut self.acks_sent)
                }
                NOT_FOUND | POLLING_TIMEOUT => Ok(()),
                _ => bail!("the broker refused a receive: {}", reply.refusal()),
            }
        })
    }

    /// Writes the acks that are due, and the next receive if there is room for it.
    fn proceed(&mut self, group: &Group, poller: &Poller, clock: Clock) -> Result<()> {
        let has_room = self.acks_sent - self.acks_answered <= UNACKNOWLEDGED_MAX;
        if self.asked_ns.is_none() && has_room && group.census.outcome.missing > 0 {
            let born_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
            write_receive(&mut self.connection.output, group.topic, RECEIVE_OPAQUE, born_ms);
            self.asked_ns = Some(clock.now_ns());
        }
        self.connection.output.append(&mut self.acks);
        self.connection.flush(poller)
    }
}

impl Group<'_> {
    /// Checks each message of a receive, and writes its ack to `out`.
    fn acknowledge(&mut self, reply: &Reply, out: &mut Vec<u8>, acks_sent: &mut u64) -> Result<()> {
        let (mut receipts, mut records) = (Receipts::of(reply, self.topic)?, reply.body);
        while !records.is_empty() {
            let record = Record::take(&mut records).context("a receive returned a malformed message")?;
            match self.census.identify(record.body) {
                Sighting::First => {}
                // A retry may be of an earlier run's backlog.
                Sighting::Stranger if record.reconsumed == 0 => self.census.outcome.altered += 1,
                Sighting::Stranger | Sighting::Again => self.redelivered += 1,
            }
            receipts.write_ack(out, &record, 1 + (*acks_sent % i32::MAX as u64) as i32)?;
            *acks_sent += 1;
            self.acks_owed += 1;
        }
        Ok(())
    }
}
