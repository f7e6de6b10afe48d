//! Five million timers that are not yet due: the broker's memory, and its restart after `kill -9`.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::BODY_BYTES;
use crate::harness::broker::{Broker, Recipe};
use crate::harness::rounds::{in_turns, kill_points};
use crate::harness::terms::Terms;
use crate::harness::workload::flat_out;
use crate::load::admin::Admin;
use crate::load::{self, Due, End, Kind, SendPlan, Target};
use crate::report::figure::{self, or_absent};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Table, median};
use crate::{interrupt, machine};

const TIMERS: f64 = 5e6;
const BUDGET_MIB: u64 = 256;
const KILLS: usize = 11;
const HOUR_MS: u64 = 3_600_000;
/// The broker groups timers by periods of this length, and reads each this long before it begins.
const PERIOD_MS: u64 = 1 << 20;
const LOOK_AHEAD_MS: u64 = 60_000;
/// No near timer is due for this long, in which its store must be filled and all the kills be over.
const GRACE_MS: u64 = 150_000;
const OVERDUE_DELAY: Duration = Duration::from_millis(500);

/// Due times in a period that the broker is already reading, or else how long to wait for one.
fn near_period(now_ms: u64) -> Result<Due, Duration> {
    let period = (now_ms + LOOK_AHEAD_MS) / PERIOD_MS;
    let (time_ms, end_ms) = ((now_ms + GRACE_MS).max(period * PERIOD_MS), (period + 1) * PERIOD_MS);
    if time_ms >= end_ms {
        return Err(Duration::from_millis(end_ms - LOOK_AHEAD_MS - now_ms));
    }
    Ok(Due::From { time_ms, spread_ms: end_ms - time_ms })
}

fn await_near_period() -> Result<Due> {
    loop {
        match near_period(SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64) {
            Ok(due) => return Ok(due),
            Err(wait) => std::thread::sleep(wait.min(Duration::from_millis(100))),
        }
        interrupt::check()?;
    }
}

#[derive(Default, Serialize)]
struct Outcome {
    store: &'static str,
    messages: u64,
    filled_per_second: Option<f64>,
    /// Over all of its processes.
    peak_mib: f64,
    first_send_us: Vec<f64>,
    /// From each launch until the broker was quiet.
    cpu_us: Vec<f64>,
    /// From a launch until timers that came due while it was down were readable.
    overdue_us: Option<f64>,
}

impl Outcome {
    fn median_us(&self) -> Option<f64> {
        median(self.first_send_us.iter().copied())
    }

    fn row(&self) -> Vec<String> {
        let times = self.first_send_us.iter().copied();
        let times = [
            self.median_us(),
            times.clone().reduce(f64::min),
            times.reduce(f64::max),
            median(self.cpu_us.iter().copied()),
            self.overdue_us,
        ];
        let first = [
            self.store.into(),
            figure::count(self.messages),
            or_absent(self.filled_per_second, figure::number),
            figure::mebibytes(self.peak_mib),
        ];
        first.into_iter().chain(times.map(|time| or_absent(time, figure::time))).collect()
    }
}

/// A broker that is filled with one kind of message, and then killed again and again while it takes more.
struct Victim {
    recipe: Recipe<'static>,
    broker: Broker,
    /// Absent for the store that stays empty.
    kind: Option<Kind>,
    /// The numbers of messages at which it is killed.
    points: Vec<f64>,
    outcome: Outcome,
}

impl Victim {
    fn fill(terms: &Terms, store: &'static str, kind: Option<Kind>) -> Result<Self> {
        let recipe = Recipe::ours(&terms.rig, &[format!("memoryBudget={BUDGET_MIB}MiB")])?;
        let broker = Broker::launch(&terms.rig, &recipe)?;
        let outcome = Outcome { store, ..Outcome::default() };
        let mut victim = Self { recipe, broker, kind, points: Vec::new(), outcome };
        Admin::connect(victim.broker.target.address)?.ensure_topics(&victim.probed())?;
        let Some(kind) = kind else { return Ok(victim) };

        let count = TIMERS * terms.scale;
        let plan = SendPlan { kind, in_flight: 1024, ..flat_out(BODY_BYTES, count as u64) };
        let run = load::send(&victim.broker.target, &plan, store);
        let run = victim.broker.explain(run)?.sound()?;
        (victim.outcome.messages, victim.outcome.filled_per_second) = (run.messages, Some(run.per_second()));
        let files = victim.broker.files();
        let segments =
            files.iter().filter(|file| file.path.extension().is_some_and(|end| end == "log")).count();
        let span = count / segments.max(1) as f64;
        victim.points = kill_points(count + span / 2.0, span, terms.runs_or(KILLS), fastrand::f64());
        victim.broker.home.settle();
        victim.await_quiet()?;
        Ok(victim)
    }

    /// A topic apart, so that the main one holds only what has fired.
    fn probed(&self) -> Target {
        Target { topic: "Probe".into(), ..self.broker.target.clone() }
    }

    /// Keeps its work out of the next broker's restart. Returns the CPU time that it has had since its launch.
    fn await_quiet(&mut self) -> Result<Duration> {
        let spent = self.broker.await_quiet()?;
        self.outcome.peak_mib =
            self.outcome.peak_mib.max(machine::process_mib(self.broker.server.pid(), "VmHWM")?);
        Ok(spent)
    }

    /// Kills the broker once `answered` sends of `plan` are, and notes its peak memory just before.
    fn kill_during(&mut self, target: &Target, plan: &SendPlan, answered: u64) -> Result<load::Sent> {
        let (server, mut peak_mib) = (&mut self.broker.server, Ok(0.0));
        let mut cut = || {
            peak_mib = machine::process_mib(server.pid(), "VmHWM");
            server.kill();
        };
        let sent = load::send_until(target, plan, "", End::Cut { answered, cut: &mut cut });
        let sent = self.broker.explain(sent)?;
        self.outcome.peak_mib = self.outcome.peak_mib.max(peak_mib?);
        Ok(sent)
    }

    fn kill_and_restart(&mut self) -> Result<()> {
        if let Some(kind) = self.kind {
            let point = self.points[self.outcome.first_send_us.len()] as u64;
            let answered = point.saturating_sub(self.outcome.messages).max(1);
            let (target, plan) =
                (self.broker.target.clone(), SendPlan { kind, count: None, ..flat_out(BODY_BYTES, 0) });
            self.outcome.messages +=
                self.kill_during(&target, &plan, answered)?.read_back(&target)?.sound()?.messages;
        }
        let probed = self.probed();
        let took = self.broker.restart(&self.recipe, |admin| admin.send_one(&probed, BODY_BYTES))?;
        self.outcome.first_send_us.push(took.as_secs_f64() * 1e6);
        let cpu = self.await_quiet()?;
        self.outcome.cpu_us.push(cpu.as_secs_f64() * 1e6);
        Ok(())
    }

    /// A quick start must not mean that timers wait: these come due while the broker is down.
    fn time_overdue_timers(&mut self) -> Result<()> {
        let (probed, count) = (self.probed(), self.broker.target.queues as u64);
        let kind = Kind::Timer(Due::After { delay_ms: OVERDUE_DELAY.as_millis() as u64, spread_ms: 0 });
        let plan = SendPlan { kind, read_back: true, ..flat_out(BODY_BYTES, count) };
        let sent = self.kill_during(&probed, &plan, count)?;
        std::thread::sleep(OVERDUE_DELAY);
        let launched = Instant::now();
        self.broker.restart(&self.recipe, Admin::ping)?;
        sent.await_readable(&probed)?;
        self.outcome.overdue_us = Some(launched.elapsed().as_secs_f64() * 1e6);
        sent.read_back(&probed)?.sound().context("after kill -9")?;
        self.await_quiet().map(drop)
    }

    fn finish(mut self) -> Result<Outcome> {
        self.time_overdue_timers()?;
        let target = &self.broker.target;
        if let Some(Kind::Timer(_)) = self.kind {
            let ranges = Admin::connect(target.address)?.stored_ranges(target)?;
            let fired: u64 = ranges.iter().map(|stored| stored.end).sum();
            ensure!(
                fired == 0,
                "{fired} timers have fired, too early or because the row took over {} s; lower --runs or --scale",
                GRACE_MS / 1000
            );
        }
        Ok(self.outcome)
    }
}

pub fn measure(terms: &Terms) -> Result<Findings> {
    let week = Due::After { delay_ms: HOUR_MS, spread_ms: 7 * 24 * HOUR_MS };
    let mut victims = [
        Victim::fill(terms, "Empty", None)?,
        Victim::fill(terms, "Plain messages", Some(Kind::Plain))?,
        Victim::fill(terms, "Timers over a week", Some(Kind::Timer(week)))?,
        Victim::fill(terms, "Timers in one near period", Some(Kind::Timer(await_near_period()?)))?,
    ];
    in_turns(victims.len(), terms.runs_or(KILLS)).try_for_each(|side| victims[side].kill_and_restart())?;
    let [empty, plain, spread, near] = victims;
    let near = near.finish()?;
    let (empty, plain, spread) = (empty.finish()?, plain.finish()?, spread.finish()?);

    let memory = |label, timers: &Outcome| {
        let figures = [Some(timers.peak_mib), Some(BUDGET_MIB as f64)];
        Verdict::new(label, figures, Goal::AtMostTimes(1.0), figure::mebibytes)
    };
    let restart = |label, timers: &Outcome, base: &Outcome| {
        Verdict::new(label, [timers.median_us(), base.median_us()], Goal::AtMostTimes(2.0), figure::time)
    };
    let all = [&empty, &plain, &spread, &near];
    Ok(Findings {
        verdicts: vec![
            memory(("pending-peak-mib", "Peak memory with 5 million timers, against the budget"), &spread),
            restart(("pending-restart-us", "Their restart, against as many plain messages"), &spread, &plain),
            restart(("pending-restart-empty-us", "Their restart, against an empty store"), &spread, &empty),
            memory(("near-peak-mib", "Peak memory with all in one near period, against the budget"), &near),
            restart(("near-restart-us", "That restart, against as many plain messages"), &near, &plain),
        ],
        table: Some(Table {
            title: "Pending timers".into(),
            note: "A restart runs from the launch after kill -9 to the first acknowledged send, and its CPU until the \
                   broker is quiet. The last column is from a launch until overdue timers are readable."
                .into(),
            columns: vec!["Store", "Messages", "Filled/s", "Peak memory", "Restart", "Shortest", "Longest", "CPU", "Overdue"],
            text_columns: 1,
            rows: all.iter().map(|outcome| outcome.row()).collect(),
        }),
        details: json!(all),
        ..Findings::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_timers_share_a_period_that_is_being_read_and_none_is_due_during_the_row() {
        for mut now_ms in (5 * PERIOD_MS..6 * PERIOD_MS).step_by(97) {
            if let Err(wait) = near_period(now_ms) {
                assert!(wait <= Duration::from_millis(GRACE_MS - LOOK_AHEAD_MS));
                now_ms += wait.as_millis() as u64;
            }
            let Ok(Due::From { time_ms, spread_ms }) = near_period(now_ms) else { panic!("{now_ms}") };
            assert!(time_ms >= now_ms + GRACE_MS);
            assert_eq!(time_ms / PERIOD_MS, (time_ms + spread_ms - 1) / PERIOD_MS);
            assert!(time_ms / PERIOD_MS * PERIOD_MS <= now_ms + LOOK_AHEAD_MS);
        }
    }
}
