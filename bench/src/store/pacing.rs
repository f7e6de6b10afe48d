//! Two builds of rmq-shard, or two sets of settings, in turn under the same sends.

use anyhow::Result;

use super::options::Settings;
use crate::harness::broker::{Broker, Program, Recipe};
use crate::harness::rig::Ours;
use crate::harness::rounds::alternating;
use crate::harness::workload::Workload;
use crate::load::{self, Run, SendPlan};
use crate::report::figure::{self, or_absent};
use crate::report::{Findings, Measurement, Table};

const ROUNDS: usize = 4;
const RUN_SECONDS: f64 = 2.0;
/// By the number of shards, then by side.
const LABELS: [[(&str, &str); 2]; 2] = [
    [("a-one-shard", "A, 1 shard"), ("b-one-shard", "B, 1 shard")],
    [("a-two-shards", "A, 2 shards"), ("b-two-shards", "B, 2 shards")],
];

pub fn measure(settings: &Settings) -> Result<Findings> {
    let sides = [&settings.rig.ours, &settings.against];
    let (mut measurements, mut rows) = (Vec::new(), Vec::new());
    for &workload in &settings.workloads {
        for &shards in &settings.shards {
            let mut runs: [Vec<Run>; 2] = Default::default();
            for side in alternating(settings.runs_or(ROUNDS)) {
                runs[side].push(run(settings, sides[side], shards, workload)?);
            }
            let labels = LABELS[shards - 1];
            let pair = [0, 1].map(|side| {
                Measurement::new(workload.label(), labels[side], std::mem::take(&mut runs[side]))
            });
            rows.push(ratios(shards, &pair));
            measurements.extend(pair);
        }
    }
    let describe = |ours: &Ours| {
        format!("{}, {}", ours.binary.file_name().unwrap_or_default().display(), ours.describe())
    };
    Ok(Findings {
        table: Some(Table {
            title: "B over A".into(),
            note: "The last column counts the rounds in which B's p99 was below A's.".into(),
            columns: vec!["Workload", "Shards", "Messages/s", "p50", "p99", "p99.9", "B's p99 lower"],
            text_columns: 1,
            rows,
        }),
        measurements,
        setup: vec![("A".into(), describe(sides[0])), ("B".into(), describe(sides[1]))],
        ..Findings::default()
    })
}

fn run(settings: &Settings, ours: &Ours, shards: usize, workload: Workload) -> Result<Run> {
    let cores = vec![settings.rig.broker_core; shards];
    let recipe = Recipe { program: Program::Ours(ours.clone()), cores, ..settings.recipe(&[])? };
    let mut broker = Broker::launch(&settings.rig, &recipe)?;
    let plan = SendPlan { end_to_end: false, ..workload.sends(RUN_SECONDS * settings.scale) };
    let run = load::send(&broker.target, &plan, workload.label().1).and_then(Run::sound);
    broker.explain(run)
}

fn ratios(shards: usize, [a, b]: &[Measurement; 2]) -> Vec<String> {
    let times = |ratio| or_absent(ratio, |ratio| format!("{}x", figure::number(ratio)));
    let at = |quantile| {
        times(b.latency.micros_at(quantile).zip(a.latency.micros_at(quantile)).map(|(b, a)| b / a))
    };
    let p99 = |run: &Run| run.latency.micros_at(0.99);
    let wins = a.runs.iter().zip(&b.runs).filter(|(a, b)| p99(b) < p99(a)).count();
    vec![
        a.workload_title.clone(),
        shards.to_string(),
        times(Some(b.per_second / a.per_second)),
        at(0.5),
        at(0.99),
        at(0.999),
        format!("{wins} of {}", a.runs.len()),
    ]
}
