//! The outcome of one timed run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::Serialize;

use super::ledger::ReadBack;
use crate::latency::Latency;
use crate::machine;

#[derive(Default, Serialize)]
pub struct Run {
    /// Acknowledged, or drained.
    pub messages: u64,
    pub body_bytes: u64,
    /// Of drained messages, with their headers and properties.
    pub record_bytes: Option<u64>,
    pub seconds: f64,
    pub offered_per_second: Option<u64>,
    /// Scheduled messages that the broker left no room to send.
    pub unsent: u64,
    /// By response code.
    pub refusals: BTreeMap<i32, Refusals>,
    /// gRPC receives and acks that failed.
    pub consumer_failures: Option<Refusals>,
    /// Of a send, a pull or a receive.
    pub latency: Latency,
    pub end_to_end: Option<Latency>,
    /// Acknowledged messages that the long-polling consumers did not get.
    pub undelivered: u64,
    /// How far from its due time, early or late, a long-polling consumer had each timer.
    pub timer_error: Option<Latency>,
    pub read_back: Option<ReadBack>,
    /// Further copies of transactions or timers in their queues.
    pub doubled: u64,
    /// Timers that came before their time. Not every broker promises that none will.
    pub early: Option<u64>,
    /// Messages that POP gave again, although they were acknowledged in time. The same holds for these.
    pub redelivered: Option<u64>,
    pub load_cpu_seconds: f64,
    pub broker_cpu_seconds: Option<f64>,
}

#[derive(Serialize)]
pub struct Refusals {
    pub messages: u64,
    pub first: String,
}

impl Run {
    pub fn per_second(&self) -> f64 {
        self.messages as f64 / self.seconds
    }

    /// Adds up two threads' runs of flat-out sends, made at the same time. Of CPU times it keeps the larger.
    pub fn beside(mut self, other: Self) -> Self {
        for (code, Refusals { messages, first }) in other.refusals {
            self.refusals.entry(code).or_insert(Refusals { messages: 0, first }).messages += messages;
        }
        let read_back = self.read_back.zip(other.read_back).map(|(one, other)| ReadBack {
            intact: one.intact + other.intact,
            altered: one.altered + other.altered,
            missing: one.missing + other.missing,
        });
        Self {
            messages: self.messages + other.messages,
            body_bytes: self.body_bytes + other.body_bytes,
            seconds: self.seconds.max(other.seconds),
            latency: Latency::merged([&self.latency, &other.latency]),
            read_back,
            load_cpu_seconds: self.load_cpu_seconds.max(other.load_cpu_seconds),
            broker_cpu_seconds: self.broker_cpu_seconds.zip(other.broker_cpu_seconds).map(|(a, b)| a.max(b)),
            ..self
        }
    }

    /// Turns the first fault into an error.
    pub fn sound(self) -> Result<Self> {
        match self.faults().first() {
            Some(fault) => bail!("{fault}"),
            None => Ok(self),
        }
    }

    /// Everything that went wrong, in words.
    pub fn faults(&self) -> Vec<String> {
        let (missing, altered) = self.read_back.map_or((0, 0), |check| (check.missing, check.altered));
        let counts = [
            (missing, "acknowledged messages are missing"),
            (altered, "acknowledged messages read back wrong"),
            (self.doubled, "messages were delivered more than once"),
            (self.undelivered, "acknowledged messages did not reach the consumers"),
            (self.unsent, "scheduled messages were not sent, as the broker fell behind"),
        ];
        let failed = (self.refusals.values().map(|refusals| (refusals, "sends")))
            .chain(self.consumer_failures.iter().map(|refusals| (refusals, "receives or acks")));
        (counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")))
            .chain(
                failed
                    .map(|(Refusals { messages, first }, what)| format!("{messages} {what} failed: {first}")),
            )
            .collect()
    }
}

/// Measures the wall and CPU time of the timed part.
pub struct Meter {
    broker: Option<(u32, Duration)>,
    load_cpu: Duration,
    started: Instant,
}

impl Meter {
    pub fn start(broker_pid: Option<u32>) -> Result<Self> {
        let broker = broker_pid.map(|pid| machine::process_cpu(pid).map(|cpu| (pid, cpu))).transpose()?;
        Ok(Self { broker, load_cpu: machine::own_cpu(), started: Instant::now() })
    }

    /// A run with only its times filled in.
    pub fn stop(self) -> Result<Run> {
        let seconds = self.started.elapsed().as_secs_f64();
        let load_cpu_seconds = (machine::own_cpu() - self.load_cpu).as_secs_f64();
        let spent = |(pid, before)| machine::process_cpu(pid).map(|now| now.saturating_sub(before));
        let broker_cpu_seconds = self.broker.map(spent).transpose()?.map(|cpu| cpu.as_secs_f64());
        Ok(Run { seconds, load_cpu_seconds, broker_cpu_seconds, ..Run::default() })
    }
}

#[test]
fn runs_beside_each_other_add_their_messages_and_keep_every_fault() {
    let run = |seconds, missing| Run {
        messages: 100,
        seconds,
        refusals: [(2, Refusals { messages: missing, first: "busy".into() })].into(),
        read_back: Some(ReadBack { intact: 100 - missing, altered: 0, missing }),
        ..Run::default()
    };
    let both = run(1.0, 1).beside(run(2.0, 2));
    assert_eq!(both.per_second(), 100.0);
    assert_eq!(both.faults(), ["3 acknowledged messages are missing", "3 sends failed: busy"]);
}
