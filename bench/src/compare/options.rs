//! What a comparison is asked to do.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::matrix::Subject;
use crate::cli::{between, seconds};
use crate::harness::peer::WARM_UP_SECONDS;
use crate::harness::rig::{Rig, RigOptions};
use crate::harness::terms::not_comparable;
use crate::harness::workload::{TOPIC, Workload};
use crate::load::{SendPlan, record_bytes};

const RUNS: usize = 3;
const RUN_SECONDS: f64 = 3.0;
/// rmq-shard's default, and a tenth more.
const SEGMENT_BYTES: u64 = (64 << 20) * 11 / 10;

#[derive(clap::Args)]
pub struct Options {
    /// A smoke test: a 10 s warm-up, cold caches and one run of 1 s. Its figures are not comparable
    #[arg(long)]
    quick: bool,
    /// Run only these servers; `ours` and `peer` name their variants. `--only ours,limit` needs no Java
    #[arg(long, value_delimiter = ',', value_name = "BROKERS", value_parser = Subject::selectors())]
    only: Vec<String>,
    /// Run only these workloads
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Runs of each workload [default: 3]
    #[arg(long, value_parser = between(1, 100))]
    runs: Option<usize>,
    /// Length of every run [default: 3, or longer to roll a segment]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<f64>,
    /// Load on the peer before it is measured [default: 170]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    warm_up: Option<f64>,
    #[command(flatten)]
    rig: RigOptions,
}

/// The options, checked and with every default filled in.
pub struct Settings {
    /// In the order in which they run.
    pub matrix: Vec<(Workload, Vec<Subject>)>,
    pub measures_disk: bool,
    pub runs: usize,
    duration: Option<f64>,
    pub warm_up_seconds: f64,
    pub is_quick: bool,
    pub rig: Rig,
}

impl Options {
    pub fn resolve(&self) -> Result<Settings> {
        let is_wanted = |workload: &Workload| self.workloads.is_empty() || self.workloads.contains(workload);
        let subjects = |workload: &Workload| {
            let runs_it =
                |subject: &Subject| subject.is_chosen(&self.only) && subject.workloads().contains(workload);
            (*workload, Vec::from_iter(Subject::ALL.into_iter().filter(runs_it)))
        };
        let mut matrix = Vec::from_iter(Workload::value_variants().iter().map(subjects));
        matrix.retain(|(workload, subjects)| is_wanted(workload) && !subjects.is_empty());
        let measures_disk = is_wanted(&Workload::Disk);
        ensure!(measures_disk || !matrix.is_empty(), "no server of --only runs any of these --workloads");

        let rig = self
            .rig
            .resolve(matrix.iter().any(|(_, subjects)| subjects.iter().any(|subject| subject.is_ours())))?;
        Ok(Settings {
            matrix,
            measures_disk,
            runs: self.runs.unwrap_or(if self.quick { 1 } else { RUNS }),
            duration: self.duration.or(self.quick.then_some(1.0)),
            warm_up_seconds: self.warm_up.unwrap_or(if self.quick { 10.0 } else { WARM_UP_SECONDS }),
            is_quick: self.quick,
            rig,
        })
    }
}

impl Settings {
    pub fn runs_peer(&self) -> bool {
        self.matrix.iter().flat_map(|(_, subjects)| subjects).any(|subject| subject.is_peer())
    }

    pub fn drain_messages(&self) -> u64 {
        if self.is_quick { 16_000 } else { 400_000 }
    }

    pub fn run_seconds(&self) -> f64 {
        self.duration.unwrap_or(RUN_SECONDS)
    }

    /// Without --duration, rmq-shard's run goes on until each shard has rolled a segment. The limit has nothing to read.
    pub fn sends(&self, subject: Subject, workload: Workload) -> SendPlan {
        let mut plan = workload.sends(self.run_seconds());
        let messages = subject.shards() as u64 * SEGMENT_BYTES / record_bytes(TOPIC, plan.body_bytes) as u64;
        match (self.duration, plan.rate) {
            (None, Some(rate)) => plan.seconds = Some(messages as f64 / rate as f64),
            (None, None) if subject.is_ours() => plan.count_min = messages,
            _ => {}
        }
        if subject == Subject::Limit {
            (plan.read_back, plan.end_to_end) = (false, false);
        }
        plan
    }

    pub fn caveat(&self) -> Option<String> {
        not_comparable(&[
            (self.runs_peer() && self.warm_up_seconds < WARM_UP_SECONDS, "the peer is not fully warmed up"),
            (self.runs < RUNS, "the runs are too few"),
            (self.duration.is_some(), "runs of a set length may not roll a segment"),
            (self.is_quick, "this is a --quick run"),
        ])
    }
}
