//! Consumers that wait for messages that never come, each on a connection of its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};

use super::Target;
use super::admin::Admin;
use super::consumer::{FOLLOW_HOLD_MS, NOT_FOUND};
use super::net::{Clock, Connection, Poller, Ready};
use super::request::{Pull, write_with_body};

const HEARTBEAT: i32 = 34;
const PULL_OPAQUE: i32 = 0;
const HEARTBEAT_OPAQUE: i32 = 1;
const HOLD_MS_MIN: u32 = 1000;
/// While the consumers gather.
const HEARTBEATS_IN_FLIGHT_MAX: usize = 64;
const INPUT_BYTES: usize = 1024;

/// Runs `work` while `count` consumers wait on the target's topic, in groups that have one for each queue.
/// Like the Java client, each renews its long poll every 15 s and sends a heartbeat every 30 s.
pub fn beside_idle_consumers<T>(
    target: &Target,
    count: usize,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (stop, (gathered, have_gathered)) = (&AtomicBool::new(false), mpsc::channel());
    let keep = move || {
        let mut idlers = Idlers::gather(target, count)?;
        gathered.send(())?;
        while !stop.load(Ordering::Relaxed) {
            idlers.turn()?;
        }
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        let keeper = scope.spawn(keep);
        let outcome = have_gathered.recv().map_err(Into::into).and_then(|()| work());
        stop.store(true, Ordering::Relaxed);
        keeper.join().expect("the thread has printed why it panicked").context("the idle consumers")?;
        outcome
    })
}

struct Idler {
    connection: Connection,
    polls: usize,
    /// An answer before this means that the broker did not hold the poll.
    held_until_ns: u64,
}

struct Idlers<'a> {
    target: &'a Target,
    count: usize,
    all: Vec<Idler>,
    /// Those that have sent their first poll.
    polling: usize,
    poller: Poller,
    ready: Ready,
    clock: Clock,
}

impl<'a> Idlers<'a> {
    fn gather(target: &'a Target, count: usize) -> Result<Self> {
        Admin::of(target)?.ensure_topics(target)?;
        let (poller, ready, clock) = (Poller::new()?, Ready::new(), Clock::start());
        let mut this = Self { target, count, all: Vec::new(), polling: 0, poller, ready, clock };
        while this.polling < count {
            let number = this.all.len();
            if number == count || number - this.polling >= HEARTBEATS_IN_FLIGHT_MAX {
                this.turn()?;
                continue;
            }
            let connection = Connection::to(target, &this.poller, number, INPUT_BYTES)
                .with_context(|| format!("after {number} connections; see `ulimit -Hn`"))?;
            this.all.push(Idler { connection, polls: 0, held_until_ns: 0 });
            this.beat(number);
            this.all[number].connection.flush(&this.poller)?;
        }
        Ok(this)
    }

    fn turn(&mut self) -> Result<()> {
        let mut ready = std::mem::take(&mut self.ready);
        self.poller.wait(&mut ready, u64::MAX)?;
        ready.tokens().try_for_each(|number| self.serve(number))?;
        self.ready = ready;
        Ok(())
    }

    fn serve(&mut self, number: usize) -> Result<()> {
        let (Idler { connection, polls, held_until_ns }, mut is_due) = (&mut self.all[number], false);
        connection.receive(self.clock, |reply, now_ns| {
            let is_pull = reply.opaque == PULL_OPAQUE;
            let is_expected =
                if is_pull { reply.code == NOT_FOUND && now_ns >= *held_until_ns } else { reply.code == 0 };
            ensure!(
                is_expected,
                "the broker refused a heartbeat, or did not hold a poll: {}",
                reply.refusal()
            );
            is_due |= is_pull || *polls == 0;
            Ok(())
        })?;
        if is_due {
            self.poll(number);
        }
        self.all[number].connection.flush(&self.poller)
    }

    /// First polls differ in length, so that they end evenly over time, as those of long-running consumers do.
    fn poll(&mut self, number: usize) {
        let (group, polls) = (self.group(number), self.all[number].polls);
        let hold_ms = match polls {
            0 => HOLD_MS_MIN + (FOLLOW_HOLD_MS as usize * number / self.count) as u32,
            _ => FOLLOW_HOLD_MS,
        };
        if polls == 0 {
            self.polling += 1;
        } else if (polls + number).is_multiple_of(2) {
            self.beat(number);
        }
        let (topic, queue, idler) = (&self.target.topic, number % self.target.queues, &mut self.all[number]);
        let pull = Pull { group: &group, queue, opaque: PULL_OPAQUE, hold_ms, ..Pull::first(topic, 32) };
        pull.write(&mut idler.connection.output);
        idler.polls += 1;
        idler.held_until_ns = self.clock.now_ns() + u64::from(hold_ms) * 900_000;
    }

    fn beat(&mut self, number: usize) {
        let (group, topic) = (self.group(number), &self.target.topic);
        let body = format_args!(
            r#"{{"clientID":"127.0.0.1@idle-{number}","consumerDataSet":[{{"consumeFromWhere":"CONSUME_FROM_LAST_OFFSET","consumeType":"CONSUME_PASSIVELY","groupName":"{group}","messageModel":"CLUSTERING","subscriptionDataSet":[{{"classFilterMode":false,"codeSet":[],"expressionType":"TAG","subString":"*","subVersion":0,"tagsSet":[],"topic":"{topic}"}}],"unitMode":false}}],"producerDataSet":[]}}"#
        );
        let output = &mut self.all[number].connection.output;
        write_with_body(output, HEARTBEAT, HEARTBEAT_OPAQUE, format_args!(""), body);
    }

    fn group(&self, number: usize) -> String {
        format!("idle-{}", number / self.target.queues)
    }
}
