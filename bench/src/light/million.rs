//! A million light queues with a message each: the broker's memory, and its restart after `kill -9`.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use super::BODY_BYTES;
use crate::harness::broker::{Broker, Recipe};
use crate::harness::rounds::kill_points;
use crate::harness::terms::Terms;
use crate::harness::workload::flat_out;
use crate::load::admin::Admin;
use crate::load::{self, End, Fan, Kind, LightQueues, Run, SendPlan};
use crate::machine;
use crate::report::figure::{self, or_absent};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Measurement, Table, median};

const QUEUES: f64 = 1e6;
const BUDGET_MIB: u64 = 512;
const SAMPLE: f64 = 10_000.0;
const KILLS: usize = 7;
/// A restart may take so many times an empty store's, and so much more.
const ALLOWED_TIMES: f64 = 3.0;
const ALLOWED_EXTRA_US: f64 = 1e6;

#[derive(Default, Serialize)]
struct Outcome {
    queues: u64,
    files: usize,
    /// Over all of its processes.
    peak_mib: f64,
    restart_us: Vec<f64>,
}

impl Outcome {
    fn note_peak(&mut self, pid: u32) -> Result<()> {
        self.peak_mib = self.peak_mib.max(machine::process_mib(pid, "VmHWM")?);
        Ok(())
    }

    fn median_us(&self) -> Option<f64> {
        median(self.restart_us.iter().copied())
    }

    fn row(&self) -> Vec<String> {
        let times = self.restart_us.iter().copied();
        let times = [self.median_us(), times.clone().reduce(f64::min), times.reduce(f64::max)];
        let first = [figure::count(self.queues), self.files.to_string(), figure::mebibytes(self.peak_mib)];
        first.into_iter().chain(times.map(|time| or_absent(time, figure::time))).collect()
    }
}

pub fn measure(terms: &Terms) -> Result<Findings> {
    let recipe = Recipe::ours(&terms.rig, &[format!("memoryBudget={BUDGET_MIB}MiB")])?;
    let empty = restart_empty(terms, &recipe).context("the empty store")?;
    let (run, full) =
        Broker::on_fresh(&terms.rig, &recipe, |broker| fill_and_restart(terms, &recipe, broker))?;
    let allowed_us = empty.median_us().map(|time| ALLOWED_TIMES * time + ALLOWED_EXTRA_US);
    Ok(Findings {
        verdicts: vec![
            Verdict::new(
                ("million-peak-mib", "Peak memory with a million light queues, against the budget"),
                [Some(full.peak_mib), Some(BUDGET_MIB as f64)],
                Goal::AtMostTimes(1.0),
                figure::mebibytes,
            ),
            Verdict::new(
                ("million-restart-us", "Their restart, against 3x an empty store's plus a second"),
                [full.median_us(), allowed_us],
                Goal::AtMostTimes(1.0),
                figure::time,
            ),
        ],
        table: Some(Table {
            title: "Light queues".into(),
            note: "A restart runs from the launch after kill -9 until a light queue has been read.".into(),
            columns: vec!["Light queues", "Store's files", "Peak memory", "Restart", "Shortest", "Longest"],
            text_columns: 0,
            rows: vec![empty.row(), full.row()],
        }),
        measurements: vec![Measurement::new(
            ("million", "128 B, each to a new light queue"),
            ("ours", "rmq-shard"),
            vec![run],
        )],
        details: json!([empty, full]),
        ..Findings::default()
    })
}

fn restart_empty(terms: &Terms, recipe: &Recipe) -> Result<Outcome> {
    let (mut broker, mut outcome) = (Broker::launch(&terms.rig, recipe)?, Outcome::default());
    // The first pull makes the group, which no restart should pay for.
    LightQueues::probe(&mut Admin::of(&broker.target)?)?;
    for _ in 0..terms.runs_or(KILLS) {
        outcome.restart_us.push(broker.restart(recipe, LightQueues::probe)?.as_secs_f64() * 1e6);
        outcome.note_peak(broker.server.pid())?;
    }
    Ok(Outcome { files: broker.files().len(), ..outcome })
}

fn fill_and_restart(terms: &Terms, recipe: &Recipe, broker: &mut Broker) -> Result<(Run, Outcome)> {
    let (count, sample) = ((QUEUES * terms.scale) as u64, (SAMPLE * terms.scale) as u64);
    let (target, mut outcome) = (broker.target.clone(), Outcome { queues: count, ..Outcome::default() });
    let plan = SendPlan { kind: Kind::Light(Fan::Own), in_flight: 1024, ..flat_out(BODY_BYTES, count) };
    let sent =
        load::send_until(&target, &SendPlan { read_back: true, ..plan.clone() }, "filling", End::AsPlanned)?;
    let queues = sent.light_queues(Fan::Own);
    let run = sent.read_back(&target)?.sound()?;
    queues.check_sample(&mut Admin::of(&target)?, sample)?;
    broker.home.settle();

    // A restart replays the open segment, so the kills are spread over one segment's worth of further sends.
    let files = broker.files();
    let segments = files.iter().filter(|file| file.path.extension().is_some_and(|end| end == "log")).count();
    let (span, mut further) = (count as f64 / segments.max(1) as f64, 0);
    for point in kill_points(span / 2.0, span, terms.runs_or(KILLS), fastrand::f64()) {
        let (answered, mut noted) = ((point as u64).saturating_sub(further).max(1), Ok(()));
        // Each start has another process id.
        let target = broker.target.clone();
        let mut cut = || {
            noted = outcome.note_peak(broker.server.pid());
            broker.server.kill();
        };
        let plan = SendPlan { in_flight: 64, ..plan.clone() };
        let sent = load::send_until(&target, &plan, "", End::Cut { answered, cut: &mut cut })?;
        noted?;
        further += sent.read_back(&target)?.sound()?.messages;
        let took = broker.restart(recipe, |admin| queues.check_sample(admin, 1))?;
        outcome.restart_us.push(took.as_secs_f64() * 1e6);
    }
    queues.check_sample(&mut Admin::of(&target)?, sample).context("after kill -9")?;
    outcome.note_peak(broker.server.pid())?;
    Ok((run, Outcome { files: broker.files().len(), ..outcome }))
}
