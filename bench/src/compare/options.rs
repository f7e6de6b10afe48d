//! What a comparison is asked to do.

use anyhow::{Result, ensure};

use super::matrix::Subject;
use crate::cli::{between, seconds};
use crate::harness::peer::WARM_UP_SECONDS;
use crate::harness::rig::{Rig, RigOptions};
use crate::harness::workload::Workload;

const RUNS: usize = 3;
const RUN_SECONDS: f64 = 3.0;

#[derive(clap::Args)]
pub struct Options {
    /// A smoke test: a 10 s warm-up and one run of 1 s. Its figures are not comparable
    #[arg(long)]
    quick: bool,
    /// Run only these brokers; `ours` and `peer` name all their variants
    #[arg(long, value_delimiter = ',', value_name = "BROKERS", value_parser = Subject::selectors())]
    only: Vec<String>,
    /// Run only these workloads
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Runs of each workload [default: 3]
    #[arg(long, value_parser = between(1, 100))]
    runs: Option<usize>,
    /// Length of a run [default: 3]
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
    pub matrix: Vec<(Subject, Vec<Workload>)>,
    pub measures_disk: bool,
    pub runs: usize,
    pub run_seconds: f64,
    pub warm_up_seconds: f64,
    pub drain_messages: u64,
    pub rig: Rig,
}

impl Options {
    pub fn resolve(&self) -> Result<Settings> {
        let is_wanted = |workload: &Workload| self.workloads.is_empty() || self.workloads.contains(workload);
        let matrix: Vec<(Subject, Vec<Workload>)> = (Subject::ALL.into_iter())
            .filter(|subject| self.only.is_empty() || self.only.iter().any(|name| subject.is_named(name)))
            .map(|subject| {
                (subject, subject.workloads().iter().copied().filter(is_wanted).collect::<Vec<_>>())
            })
            .filter(|(_, workloads)| !workloads.is_empty())
            .collect();
        let measures_disk = is_wanted(&Workload::Disk);
        ensure!(measures_disk || !matrix.is_empty(), "no broker of --only runs any of these --workloads");

        let rig = self.rig.resolve(matrix.iter().any(|(subject, _)| !subject.is_peer()))?;
        Ok(Settings {
            matrix,
            measures_disk,
            runs: self.runs.unwrap_or(if self.quick { 1 } else { RUNS }),
            run_seconds: self.duration.unwrap_or(if self.quick { 1.0 } else { RUN_SECONDS }),
            warm_up_seconds: self.warm_up.unwrap_or(if self.quick { 10.0 } else { WARM_UP_SECONDS }),
            drain_messages: if self.quick { 16_000 } else { 400_000 },
            rig,
        })
    }
}

impl Settings {
    pub fn runs_peer(&self) -> bool {
        self.matrix.iter().any(|(subject, _)| subject.is_peer())
    }

    /// Set if the run falls short of the documented method.
    pub fn caveat(&self) -> Option<String> {
        let shortfalls = [
            (self.runs_peer() && self.warm_up_seconds < WARM_UP_SECONDS, "the peer is not fully warmed up"),
            (self.runs < RUNS || self.run_seconds < RUN_SECONDS, "the runs are too few or too short"),
            (self.drain_messages < 400_000, "this is a --quick run"),
        ];
        let reasons: Vec<&str> = shortfalls.iter().filter(|reason| reason.0).map(|reason| reason.1).collect();
        (!reasons.is_empty()).then(|| format!("Not comparable: {}.", reasons.join("; ")))
    }
}
