//! Keeps one pull in flight for each queue.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::Target;
use super::net::{Clock, Connection, Poller, Ready};
use super::reply::{NEXT_BEGIN_OFFSET, Record, Reply};
use super::request::{GROUP, Pull};
use crate::latency::Latency;
use crate::progress::Progress;

pub const FOUND: i32 = 0;
pub const NOT_FOUND: i32 = 19;
pub const RETRY_IMMEDIATELY: i32 = 20;
pub const OFFSET_MOVED: i32 = 21;
const INPUT_BYTES: usize = 256 << 10;
/// The Java push consumer's long poll.
pub const FOLLOW_HOLD_MS: u32 = 15_000;
/// Apache RocketMQ indexes a message after it acknowledges it, so even a stored range may need a wait.
const RANGE_HOLD_MS: u32 = 3_000;

/// What to read.
pub struct Reading {
    /// By queue. One that ends at `u64::MAX` follows the queue for ever.
    pub ranges: Vec<Range<u64>>,
    pub passes: u64,
    pub connections: usize,
    pub messages_per_pull: u64,
}

impl Reading {
    /// One pass, as an ordinary consumer would make it.
    pub fn once(ranges: Vec<Range<u64>>) -> Self {
        Self { ranges, passes: 1, connections: 4, messages_per_pull: 32 }
    }
}

/// Hands every message of `ranges` to `visit`, with its queue.
pub fn read_ranges(
    target: &Target,
    ranges: Vec<Range<u64>>,
    mut visit: impl FnMut(usize, &Record),
) -> Result<()> {
    let count = ranges.iter().map(|range| range.end.saturating_sub(range.start)).sum();
    let (mut poller, mut ready, clock) = (Poller::new()?, Ready::new(), Clock::start());
    let mut consumer = Consumer::connect(target, Reading::once(ranges), &poller, 0)?;
    let (mut progress, mut read) = (Progress::new("reading back", None, Some(count)), 0);
    consumer.start(&poller)?;
    while consumer.in_flight > 0 {
        poller.wait(&mut ready, u64::MAX)?;
        for token in ready.tokens() {
            consumer.serve(token, &poller, clock, |queue, record, _| {
                read += 1;
                visit(queue, record);
            })?;
        }
        progress.update(clock.now_ns(), read);
    }
    Ok(())
}

struct Cursor {
    range: Range<u64>,
    next: u64,
    passes_left: u64,
    pulled_ns: u64,
}

impl Cursor {
    fn follows(&self) -> bool {
        self.range.end == u64::MAX
    }

    fn advance(&mut self, reply: &Reply) -> Result<()> {
        match reply.code {
            FOUND | RETRY_IMMEDIATELY | OFFSET_MOVED => {
                let next = reply.field(&NEXT_BEGIN_OFFSET)?;
                let has_shrunk = reply.code == OFFSET_MOVED && !self.follows();
                ensure!(next > self.next || has_shrunk, "a pull at {} was sent back to {next}", self.next);
                self.next = if next > self.next { next } else { self.range.end };
            }
            NOT_FOUND if self.follows() => {}
            NOT_FOUND => self.next = self.range.end,
            _ => bail!("the broker refused a pull: {}", reply.refusal()),
        }
        if self.next >= self.range.end {
            self.next = self.range.start;
            self.passes_left = self.passes_left.saturating_sub(1);
        }
        Ok(())
    }
}

pub struct Consumer {
    target: Target,
    topic_names: Vec<String>,
    connections: Vec<Connection>,
    first_token: usize,
    cursors: Vec<Cursor>,
    messages_per_pull: u64,
    /// The queues whose pull was just answered.
    answered: Vec<usize>,
    pub in_flight: usize,
    pub latency: Latency,
}

impl Consumer {
    pub fn connect(target: &Target, reading: Reading, poller: &Poller, first_token: usize) -> Result<Self> {
        let tokens = first_token..first_token + reading.connections.min(target.all_queues());
        let open = |token| Connection::to(target, poller, token, INPUT_BYTES);
        let cursor = |range: Range<u64>| {
            let passes_left = if range.is_empty() { 0 } else { reading.passes };
            Cursor { next: range.start, range, passes_left, pulled_ns: 0 }
        };
        Ok(Self {
            target: target.clone(),
            topic_names: target.topic_names(),
            connections: tokens.map(open).collect::<Result<_>>()?,
            first_token,
            cursors: reading.ranges.into_iter().map(cursor).collect(),
            messages_per_pull: reading.messages_per_pull,
            answered: Vec::new(),
            in_flight: 0,
            latency: Latency::new(),
        })
    }

    pub fn start(&mut self, poller: &Poller) -> Result<()> {
        (0..self.cursors.len()).for_each(|queue| self.pull(queue, 0));
        self.connections.iter_mut().try_for_each(|connection| connection.flush(poller))
    }

    /// Lets the pulls in flight finish, and starts no more.
    pub fn stop(&mut self) {
        self.cursors.iter_mut().for_each(|cursor| cursor.passes_left = 0);
    }

    /// Serves a ready connection. `visit` gets each message with its queue and its time of arrival.
    pub fn serve(
        &mut self,
        token: usize,
        poller: &Poller,
        clock: Clock,
        mut visit: impl FnMut(usize, &Record, u64),
    ) -> Result<()> {
        let connection = token - self.first_token;
        self.connections[connection].receive(clock, |reply, now_ns| {
            let queue = reply.opaque as usize;
            let cursor = self.cursors.get_mut(queue).filter(|_| self.in_flight > 0);
            let cursor = cursor.context("the broker answered a pull that is not in flight")?;
            self.in_flight -= 1;
            self.latency.record(now_ns.saturating_sub(cursor.pulled_ns));
            cursor.advance(&reply).with_context(|| format!("cannot read queue {queue}"))?;
            let mut records = reply.body;
            while !records.is_empty() {
                Record::take(&mut records)
                    .and_then(|record| record.unpack(|message| visit(queue, message, now_ns)))
                    .context("a pull returned a malformed message")?;
            }
            self.answered.push(queue);
            Ok(())
        })?;
        let now_ns = clock.now_ns();
        for index in 0..self.answered.len() {
            self.pull(self.answered[index], now_ns);
        }
        self.answered.clear();
        self.connections[connection].flush(poller)
    }

    fn pull(&mut self, queue: usize, now_ns: u64) {
        let cursor = &mut self.cursors[queue];
        if cursor.passes_left == 0 {
            return;
        }
        cursor.pulled_ns = now_ns;
        let (topic, id) = self.target.locate(queue);
        let pull = Pull {
            group: GROUP,
            topic: &self.topic_names[topic],
            queue: id,
            opaque: queue as i32,
            offset: cursor.next,
            messages_max: self.messages_per_pull.min(cursor.range.end - cursor.next),
            hold_ms: if cursor.follows() { FOLLOW_HOLD_MS } else { RANGE_HOLD_MS },
        };
        let connection = queue % self.connections.len();
        pull.write(&mut self.connections[connection].output);
        self.in_flight += 1;
    }
}
