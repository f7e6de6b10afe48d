//! What a comparison is asked to do.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::matrix::Subject;
use crate::cli::{between, seconds};
use crate::harness::peer::WARM_UP_SECONDS;
use crate::harness::rig::{Rig, RigOptions};
use crate::harness::terms::not_comparable;
use crate::harness::workload::Workload;
use crate::load::SendPlan;

const RUNS: usize = 3;
const RUN_SECONDS: f64 = 4.0;
/// rmq-shard's default.
pub const SEGMENT_BYTES: u64 = 64 << 20;
/// So many messages of 1 KiB fill a segment and a quarter.
const SLOW_RUN_MESSAGES: u64 = 70_000;
const SLOW_RUN_SECONDS_MAX: f64 = 60.0;

#[derive(clap::Args)]
pub struct Options {
    /// A smoke test: a 10 s warm-up and one run of 1 s. Its figures are not comparable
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
    /// Length of every run [default: 4, or longer to roll a segment]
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
    pub drain_messages: u64,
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
            drain_messages: if self.quick { 16_000 } else { 400_000 },
            rig,
        })
    }
}

impl Settings {
    pub fn runs_peer(&self) -> bool {
        self.matrix.iter().flat_map(|(_, subjects)| subjects).any(|subject| subject.is_peer())
    }

    pub fn run_seconds(&self) -> f64 {
        self.duration.unwrap_or(RUN_SECONDS)
    }

    /// A slow load goes on until rmq-shard has rolled a segment. The limit has nothing to read.
    pub fn sends(&self, subject: Subject, workload: Workload) -> SendPlan {
        let mut plan = workload.sends(self.run_seconds());
        let is_slow =
            workload == Workload::FixedRate || workload == Workload::OneInFlight && subject.is_ours();
        if is_slow && self.duration.is_none() {
            (plan.count, plan.seconds) = (Some(SLOW_RUN_MESSAGES), Some(SLOW_RUN_SECONDS_MAX));
        }
        if subject == Subject::Limit {
            (plan.read_back, plan.end_to_end) = (false, false);
        }
        plan
    }

    pub fn caveat(&self, all_rolled: bool) -> Option<String> {
        not_comparable(&[
            (self.runs_peer() && self.warm_up_seconds < WARM_UP_SECONDS, "the peer is not fully warmed up"),
            (self.runs < RUNS || self.run_seconds() < RUN_SECONDS, "the runs are too few or too short"),
            (!all_rolled, "some of rmq-shard's runs did not fill a segment"),
            (self.drain_messages < 400_000, "this is a --quick run"),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::workload::TOPIC;
    use crate::load::record_bytes;

    #[test]
    fn a_slow_run_fills_a_segment() {
        assert!(SLOW_RUN_MESSAGES * record_bytes(TOPIC, 1024) as u64 > SEGMENT_BYTES);
    }
}
