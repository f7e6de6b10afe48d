//! Keeps sends in flight on many connections and accounts for each reply.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};

use super::admin::Admin;
use super::body::Bodies;
use super::ledger::Ledger;
use super::net::{Clock, Connection, Poller, connect};
use super::reply::{QUEUE_ID, QUEUE_OFFSET, Reply};
use super::request::{SEND_OPAQUE_MIN, Send, SendEncoder};
use super::run::Refusals;
use super::send::SendPlan;
use super::waiting::Waiting;
use super::{Kind, Target};
use crate::latency::Latency;

/// An `opaque` holds its slot in the low bits and a counter above, so a stray reply is noticed.
const SLOT_BITS: u32 = 16;
const COUNTER_LIMIT: u64 = 1 << 14;

#[derive(Clone, Copy)]
struct InFlight {
    opaque: i32,
    topic: usize,
    /// Among those of all topics.
    queue: usize,
    sequence: u64,
    start_ns: u64,
}

/// A connection that is opened ahead of a run, so that the caller can see which core took it.
pub struct Lane {
    admin: Admin,
    queues: Vec<usize>,
}

impl Lane {
    /// Returns once the broker has answered on it.
    pub fn open(target: &Target) -> Result<Self> {
        let mut admin = Admin::of(target)?;
        admin.ping()?;
        Ok(Self { admin, queues: Vec::new() })
    }

    pub fn only_to(self, queues: Vec<usize>) -> Self {
        Self { queues, ..self }
    }
}

/// A connection's sends in flight.
struct Window {
    /// If there are none, it sends to all.
    queues: Vec<usize>,
    slots: Vec<Option<InFlight>>,
    free: Vec<usize>,
}

impl Window {
    fn finish(&mut self, opaque: i32) -> Result<InFlight> {
        let slot = opaque.wrapping_sub(SEND_OPAQUE_MIN) as usize % (1 << SLOT_BITS);
        let sent = self.slots.get_mut(slot).and_then(|slot| slot.take_if(|sent| sent.opaque == opaque));
        let Some(sent) = sent else { bail!("the broker answered a send that is not in flight") };
        self.free.push(slot);
        Ok(sent)
    }
}

/// What is kept of the acknowledged messages, to check them later.
pub enum Accounts {
    None,
    /// By the offsets that the replies give.
    Offsets(Ledger),
    Waiting(Waiting),
}

/// What the replies add up to.
pub struct Tally {
    pub acknowledged: u64,
    pub refused: u64,
    pub refusals: BTreeMap<i32, Refusals>,
    pub latency: Latency,
    pub accounts: Accounts,
    queues: usize,
    batch: u64,
}

impl Tally {
    fn add(&mut self, reply: &Reply, sent: InFlight, now_ns: u64) -> Result<()> {
        if reply.code != 0 {
            self.refused += self.batch;
            let first = || Refusals { messages: 0, first: reply.refusal() };
            self.refusals.entry(reply.code).or_insert_with(first).messages += self.batch;
            return Ok(());
        }
        self.acknowledged += self.batch;
        self.latency.record(now_ns.saturating_sub(sent.start_ns));
        match &mut self.accounts {
            Accounts::None => {}
            Accounts::Offsets(ledger) => {
                let (queue, offset) = (reply.field(&QUEUE_ID)? as usize, reply.field(&QUEUE_OFFSET)?);
                ensure!(
                    queue < self.queues,
                    "the broker stored a message in queue {queue}, which was not named"
                );
                (0..self.batch).for_each(|index| {
                    ledger.record(sent.topic, queue, offset + index, sent.sequence + index)
                });
            }
            Accounts::Waiting(waiting) => {
                (0..self.batch).for_each(|index| waiting.census.accept(sent.queue, sent.sequence + index));
            }
        }
        Ok(())
    }
}

pub struct Producer {
    connections: Vec<Connection>,
    windows: Vec<Window>,
    target: Target,
    topic_names: Vec<String>,
    encoder: SendEncoder,
    /// For transactions: the commits that are written while a connection is being read.
    commits: Option<Vec<u8>>,
    born_base_ms: u64,
    requests: u64,
    /// Messages sent so far, which is also the next sequence number.
    pub sent: u64,
    pub tally: Tally,
}

impl Producer {
    /// Connection `n` gets the token `n`. The first ones are the `lanes`.
    pub fn connect(
        target: &Target,
        plan: &SendPlan,
        bodies: Bodies,
        accounts: Accounts,
        lanes: Vec<Lane>,
        poller: &Poller,
    ) -> Result<Self> {
        assert!(plan.in_flight <= 1 << SLOT_BITS);
        let input_bytes = (plan.in_flight * 512).clamp(4096, 1 << 20);
        let (mut lanes, mut connections, mut windows) = (lanes.into_iter(), Vec::new(), Vec::new());
        for token in 0..plan.connections {
            let (link, queues) = match lanes.next() {
                Some(Lane { admin, queues }) => (admin.into_link(), queues),
                None => (connect(target.address, &target.security)?, Vec::new()),
            };
            connections.push(Connection::watch(link, poller, token, input_bytes)?);
            windows.push(Window {
                queues,
                slots: vec![None; plan.in_flight],
                free: (0..plan.in_flight).collect(),
            });
        }
        Ok(Self {
            connections,
            windows,
            target: target.clone(),
            topic_names: target.topic_names(),
            encoder: SendEncoder::new(target, bodies, plan.batch, plan.kind),
            commits: (plan.kind == Kind::Transaction).then(Vec::new),
            born_base_ms: SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64,
            requests: 0,
            sent: 0,
            tally: Tally {
                acknowledged: 0,
                refused: 0,
                refusals: BTreeMap::new(),
                latency: Latency::new(),
                accounts,
                queues: target.queues,
                batch: plan.batch as u64,
            },
        })
    }

    pub fn unanswered(&self) -> u64 {
        self.sent - self.tally.acknowledged - self.tally.refused
    }

    /// Whether all that was sent has been answered, and all that needs no answer has been written.
    pub fn is_idle(&self) -> bool {
        self.unanswered() == 0 && self.connections.iter().all(|connection| connection.output.is_empty())
    }

    /// Queues the next request, whose latency counts from `start_ns`; false if the window is full.
    pub fn try_send(&mut self, connection: usize, start_ns: u64) -> bool {
        let window = &mut self.windows[connection];
        let Some(slot) = window.free.pop() else { return false };
        let opaque = SEND_OPAQUE_MIN + ((self.requests % COUNTER_LIMIT) << SLOT_BITS) as i32 + slot as i32;
        let queue = match window.queues.len() {
            0 => self.requests as usize % self.target.all_queues(),
            count => window.queues[self.requests as usize % count],
        };
        let (topic, id) = self.target.locate(queue);
        window.slots[slot] = Some(InFlight { opaque, topic, queue, sequence: self.sent, start_ns });
        let born_ms = self.born_base_ms + start_ns / 1_000_000;
        let send = Send { topic, queue: id, opaque, sequence: self.sent, start_ns, born_ms };
        self.encoder.write(&mut self.connections[connection].output, &send);
        self.requests += 1;
        self.sent += self.tally.batch;
        true
    }

    pub fn flush(&mut self, connection: usize, poller: &Poller) -> Result<()> {
        self.connections[connection].flush(poller)
    }

    pub fn receive(&mut self, connection: usize, clock: Clock) -> Result<()> {
        let (window, connection) = (&mut self.windows[connection], &mut self.connections[connection]);
        connection.receive(clock, |reply, now_ns| {
            let sent = window.finish(reply.opaque)?;
            if let Some(commits) = self.commits.as_mut().filter(|_| reply.code == 0) {
                self.encoder.write_commit(commits, &self.topic_names[sent.topic], sent.sequence, &reply)?;
            }
            self.tally.add(&reply, sent, now_ns)
        })?;
        if let Some(commits) = &mut self.commits {
            connection.output.append(commits);
        }
        Ok(())
    }
}
