//! The latency of steady sends on a quiet broker, and beside a cold drain and retention.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::expiry::{self, Expiry, LOOK_PERIOD, OldData};
use super::{Part, backlog, budget_setting};
use crate::harness::broker::{Broker, Recipe};
use crate::harness::terms::Terms;
use crate::harness::workload::flat_out;
use crate::load::admin::Admin;
use crate::load::{self, DrainPlan, End, Run, SendPlan, Target};
use crate::machine::{self, Traffic};
use crate::report::figure::{self, or_absent};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Measurement, Table};

const ROUNDS: usize = 4;
const RATE: u64 = 2_000;
const WINDOW_SECONDS: f64 = 5.0;
/// Of all rounds together.
const OLD_BYTES: f64 = 2.7e9;
/// A busy window lasts as long as its retention does, up to this.
const BUSY_SECONDS_MAX: f64 = 10.0;
/// Keeps the file system's work after the last deletion inside the busy window.
const AFTERMATH: Duration = Duration::from_millis(300);
const DRAIN_HEAD_START: Duration = Duration::from_millis(100);
/// A drain with a pull that took longer did not last through the window.
const PULL_US_MAX: f64 = 2e6;

#[derive(Serialize)]
struct Window {
    #[serde(skip)]
    sends: Run,
    drain: Option<Run>,
    freed_bytes: Option<u64>,
    traffic: Traffic,
}

/// The broker, and the work that makes it busy.
struct Stage<'a> {
    broker: &'a Broker,
    live: Target,
    old: Option<OldData>,
    drains: bool,
    window_seconds: f64,
}

pub(super) fn measure(terms: &Terms, without: &[Part]) -> Result<Findings> {
    let fixed: Vec<String> =
        expiry::SETTINGS.map(String::from).into_iter().chain([budget_setting()]).collect();
    let recipe = Recipe::ours(&terms.rig, &fixed)?;
    let [quiet, busy] = Broker::on_fresh(&terms.rig, &recipe, |broker| alternate(terms, without, broker))?;
    let rounds = quiet.iter().zip(&busy).enumerate();
    let rows = rounds
        .flat_map(|(round, (quiet, busy))| [quiet.row(round, "quiet"), busy.row(round, "busy")])
        .collect();
    let details = json!({ "quiet": quiet, "busy": busy });
    let pooled = |label, windows: Vec<Window>| {
        let runs = windows.into_iter().map(|window| window.sends).collect();
        Measurement::new(("interference", "1 KiB at 2,000/s"), label, runs)
    };
    let (quiet, busy) = (pooled(("quiet", "Quiet"), quiet), pooled(("busy", "Busy"), busy));
    let label = ("interference-us", "Send p99 beside a drain and retention, against quiet");
    let p99s = [&busy, &quiet].map(|measured| measured.latency.micros_at(0.99));
    Ok(Findings {
        verdicts: vec![Verdict::new(label, p99s, Goal::AtMostTimes(3.0), figure::time)],
        table: Some(Table {
            title: "Sends beside a drain and retention".into(),
            note:
                "The last four columns are MB/s: messages drained, space that retention freed, and all that \
                   the broker read from the disk and wrote to it."
                    .into(),
            columns: vec![
                "Window", "Seconds", "p50", "p99", "p99.9", "Maximum", "Drained", "Freed", "Read", "Written",
            ],
            text_columns: 1,
            rows,
        }),
        measurements: vec![quiet, busy],
        details,
        ..Findings::default()
    })
}

/// The quiet windows and the busy ones.
fn alternate(terms: &Terms, without: &[Part], broker: &Broker) -> Result<[Vec<Window>; 2]> {
    let rounds = terms.runs_or(ROUNDS);
    let portion_bytes = OLD_BYTES * (terms.scale / ROUNDS as f64).min(1.0 / rounds as f64);
    let old = (!without.contains(&Part::Retention))
        .then(|| OldData::store(broker, rounds, portion_bytes))
        .transpose()?;
    // Also without a drain, as retention leaves the newest segments alone.
    backlog::fill(terms, &broker.target)?;
    let stage = Stage {
        broker,
        live: Target { topic: "Live".into(), ..broker.target.clone() },
        old,
        drains: !without.contains(&Part::Drain),
        window_seconds: WINDOW_SECONDS * terms.scale,
    };
    Admin::connect(stage.live.address)?.ensure_topics(&stage.live)?;
    // The first sends after the filling meet its last checkpoint.
    stage.send(1.0, End::AsPlanned)?;
    let (mut quiet, mut busy) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        broker.home.settle();
        quiet.push(stage.send(stage.window_seconds, End::AsPlanned)?);
        busy.push(stage.busy(round)?);
    }
    Ok([quiet, busy])
}

impl Stage<'_> {
    fn send(&self, seconds: f64, end: End) -> Result<Window> {
        let plan = SendPlan { seconds: Some(seconds), count: None, rate: Some(RATE), ..flat_out(1024, 0) };
        let before = Traffic::of(self.broker.server.pid())?;
        let sends = load::send_until(&self.live, &plan, "sending", end)?.read_back(&self.live)?.sound()?;
        let traffic = Traffic::of(self.broker.server.pid())?.since(before);
        Ok(Window { sends, drain: None, freed_bytes: None, traffic })
    }

    fn busy(&self, round: usize) -> Result<Window> {
        let over = AtomicBool::new(false);
        let (window, expiry) = thread::scope(|scope| {
            let drain = self.drains.then(|| scope.spawn(|| self.drain(&over)));
            thread::sleep(DRAIN_HEAD_START);
            let outcome = self.send_beside_retention(round);
            let has_lasted = !drain.as_ref().is_some_and(ScopedJoinHandle::is_finished);
            over.store(true, Ordering::Relaxed);
            let drain = drain.map(join).transpose().context("the drain failed")?;
            let (window, expiry) = outcome?;
            ensure!(has_lasted, "the drain ended before the window did");
            Ok((Window { drain, ..window }, expiry))
        })?;
        window.ensure_busy()?;
        expiry.map(Expiry::finish).transpose()?;
        Ok(window)
    }

    /// Goes round the backlog until `over`. It shares the core of the timed sends, and must not delay them.
    fn drain(&self, over: &AtomicBool) -> Result<Run> {
        machine::give_way()?;
        let plan = DrainPlan { seconds: Some(f64::INFINITY), ..backlog::ONE_PASS };
        load::drain_until(&self.broker.target, &plan, "", over)
    }

    fn send_beside_retention(&self, round: usize) -> Result<(Window, Option<Expiry<'_>>)> {
        let Some(old) = &self.old else { return Ok((self.send(self.window_seconds, End::AsPlanned)?, None)) };
        let (expiry, over) = (old.expire(self.broker, round)?, AtomicBool::new(false));
        let window = thread::scope(|scope| {
            let watcher = scope.spawn(|| watch(&expiry, &over));
            let window = self.send(BUSY_SECONDS_MAX, End::Signal(&over));
            over.store(true, Ordering::Relaxed);
            anyhow::Ok(Window { freed_bytes: Some(join(watcher)?), ..window? })
        })?;
        Ok((window, Some(expiry)))
    }
}

/// Sets `over` once retention is done. Returns the most that was seen freed before `over` was set.
fn watch(expiry: &Expiry, over: &AtomicBool) -> Result<u64> {
    machine::give_way()?;
    let (mut freed_bytes, mut done) = (0, None);
    loop {
        thread::sleep(LOOK_PERIOD);
        let seen_bytes = expiry.freed_bytes();
        if over.load(Ordering::Relaxed) {
            return Ok(freed_bytes);
        }
        freed_bytes = freed_bytes.max(seen_bytes);
        if expiry.is_done_at(seen_bytes) && done.get_or_insert_with(Instant::now).elapsed() >= AFTERMATH {
            over.store(true, Ordering::Relaxed);
        }
    }
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Window {
    /// A window in which the broker did not do the work would flatter it.
    fn ensure_busy(&self) -> Result<()> {
        ensure!(
            self.freed_bytes.is_none_or(|bytes| bytes >= 1 << 20),
            "retention did not run: the store's files did not shrink in {:.1} s",
            self.sends.seconds
        );
        let Some(drain) = &self.drain else { return Ok(()) };
        let longest_us = drain.latency.micros_at(1.0).context("the drain got no answer")?;
        ensure!(longest_us <= PULL_US_MAX, "the drain stood still: a pull took {}", figure::time(longest_us));
        Ok(())
    }

    fn row(&self, round: usize, kind: &str) -> Vec<String> {
        let times =
            [0.5, 0.99, 0.999, 1.0].map(|at| or_absent(self.sends.latency.micros_at(at), figure::time));
        let drained = self.drain.as_ref().and_then(|drain| Some(drain.record_bytes? as f64 / drain.seconds));
        let others = [self.freed_bytes, Some(self.traffic.read_bytes), Some(self.traffic.written_bytes)];
        let others = others.map(|bytes| bytes.map(|bytes| bytes as f64 / self.sends.seconds));
        let rates = [drained]
            .into_iter()
            .chain(others)
            .map(|rate| or_absent(rate, |rate| figure::number(rate / 1e6)));
        [format!("{}, {kind}", round + 1), figure::number(self.sends.seconds)]
            .into_iter()
            .chain(times)
            .chain(rates)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(freed_bytes: u64, pull_ms: Option<u64>) -> Result<()> {
        let mut drain = Run::default();
        pull_ms.into_iter().for_each(|ms| drain.latency.record(ms * 1_000_000));
        let (sends, traffic) = Default::default();
        Window { sends, drain: Some(drain), freed_bytes: Some(freed_bytes), traffic }.ensure_busy()
    }

    #[test]
    fn a_window_is_busy_only_if_files_shrank_and_the_drain_kept_moving() {
        assert!(judge(64 << 20, Some(20)).is_ok());
        assert!(judge(4096, Some(20)).is_err());
        assert!(judge(64 << 20, Some(3_000)).is_err());
        assert!(judge(64 << 20, None).is_err());
    }
}
