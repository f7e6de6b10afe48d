//! What a comparison is asked to do.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::matrix::{Subject, Workload};
use crate::cli::{between, seconds};

const WARM_UP_SECONDS: f64 = 170.0;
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
    /// The brokers' core [default: the last one available]
    #[arg(long, value_name = "CORE")]
    broker_core: Option<usize>,
    /// The load generator's core [default: the first other one]
    #[arg(long, value_name = "CORE")]
    load_core: Option<usize>,
    /// A folder on the disk to measure; a subfolder is made and deleted [default: Cargo's target folder]
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// The rmq-shard to run [default: the one beside rmq-bench]
    #[arg(long, value_name = "FILE")]
    broker_binary: Option<PathBuf>,
    /// A further setting for rmq-shard; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

/// The options, checked and with every default filled in.
pub struct Settings {
    pub matrix: Vec<(Subject, Vec<Workload>)>,
    pub measures_disk: bool,
    pub runs: usize,
    pub run_seconds: f64,
    pub warm_up_seconds: f64,
    pub drain_messages: u64,
    pub broker_core: usize,
    pub load_core: usize,
    pub data: PathBuf,
    pub peer_cache: PathBuf,
    pub broker_binary: PathBuf,
    pub overrides: Vec<String>,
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

        let own_binary = std::env::current_exe()?;
        let target = own_binary.ancestors().nth(2).context("rmq-bench is not in a build folder")?;
        let broker_binary =
            self.broker_binary.clone().unwrap_or_else(|| own_binary.with_file_name("rmq-shard"));
        ensure!(
            broker_binary.is_file() || matrix.iter().all(|(subject, _)| subject.is_peer()),
            "{broker_binary:?} is missing; run `cargo build --release`, or name it with --broker-binary"
        );
        let (broker_core, load_core) = self.cores()?;
        Ok(Settings {
            matrix,
            measures_disk,
            runs: self.runs.unwrap_or(if self.quick { 1 } else { RUNS }),
            run_seconds: self.duration.unwrap_or(if self.quick { 1.0 } else { RUN_SECONDS }),
            warm_up_seconds: self.warm_up.unwrap_or(if self.quick { 10.0 } else { WARM_UP_SECONDS }),
            drain_messages: if self.quick { 16_000 } else { 400_000 },
            broker_core,
            load_core,
            data: std::path::absolute(self.data.as_deref().unwrap_or(target))?,
            peer_cache: target.join("bench-peer"),
            broker_binary: std::path::absolute(broker_binary)?,
            overrides: self.set.clone(),
        })
    }

    fn cores(&self) -> Result<(usize, usize)> {
        let allowed = sched_getaffinity(None)?;
        let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let broker = self.broker_core.or(cores.iter().copied().rfind(|&core| Some(core) != self.load_core));
        let load = self.load_core.or(cores.iter().copied().find(|&core| Some(core) != broker));
        (broker.zip(load))
            .filter(|(broker, load)| broker != load && cores.contains(broker) && cores.contains(load))
            .with_context(|| format!("the broker and the load need two different cores out of {cores:?}"))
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
