//! Two builds of rmq-shard, or two sets of settings, in turn under the same sends.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cli::between;
use crate::harness::broker::{Broker, Recipe};
use crate::harness::rig::Ours;
use crate::harness::rounds::measure_in_turns;
use crate::harness::terms::Terms;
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

#[derive(clap::Args)]
pub struct PacingOptions {
    /// For `pacing`: side B's rmq-shard [default: side A's]
    #[arg(long, value_name = "FILE")]
    against_binary: Option<PathBuf>,
    /// For `pacing`: a setting that side B has on top of --set; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    against_set: Vec<String>,
    /// For `pacing`: the workloads, which must be sends
    #[arg(long, value_delimiter = ',', default_value = "fixed-rate,one-in-flight,send-1k")]
    workloads: Vec<Workload>,
    /// For `pacing`: the numbers of shards on the broker's core
    #[arg(long, value_delimiter = ',', default_value = "1,2", value_parser = between(1, 2))]
    shards: Vec<usize>,
}

impl PacingOptions {
    pub fn has_rival(&self) -> bool {
        self.against_binary.is_some() || !self.against_set.is_empty()
    }

    /// Checks the options, and gives side B.
    pub fn rival(&self, ours: &Ours) -> Result<Ours> {
        use Workload::*;
        ensure!(
            self.workloads
                .iter()
                .all(|it| matches!(it, Send128 | Send1k | Connections | OneInFlight | FixedRate)),
            "--workloads takes send-128, send-1k, connections, one-in-flight and fixed-rate"
        );
        let build = Ours::earlier(self.against_binary.as_ref().unwrap_or(&ours.binary))?;
        Ok(Ours { settings: [&ours.settings[..], &self.against_set].concat(), ..build })
    }
}

pub fn measure(terms: &Terms, options: &PacingOptions, rival: &Ours) -> Result<Findings> {
    let sides = [&terms.rig.ours, rival];
    let (mut measurements, mut rows) = (Vec::new(), Vec::new());
    for &workload in &options.workloads {
        for &shards in &options.shards {
            let run = |side: usize| run(terms, sides[side], shards, workload);
            let pair = measure_in_turns(workload.label(), &LABELS[shards - 1], terms.runs_or(ROUNDS), run)?;
            rows.push(ratios(shards, &pair[0], &pair[1]));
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

fn run(terms: &Terms, ours: &Ours, shards: usize, workload: Workload) -> Result<Run> {
    let recipe = Recipe { cores: vec![terms.rig.broker_core; shards], ..Recipe::of(&terms.rig, ours) };
    let plan = SendPlan { end_to_end: false, ..workload.sends(RUN_SECONDS * terms.scale) };
    Broker::on_fresh(&terms.rig, &recipe, |broker| {
        load::send(&broker.target, &plan, workload.label().1)?.sound()
    })
}

fn ratios(shards: usize, a: &Measurement, b: &Measurement) -> Vec<String> {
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
