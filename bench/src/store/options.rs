//! What a measurement of the store is asked to do.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::cli::{between, scale};
use crate::harness::broker::Recipe;
use crate::harness::rig::{Ours, Rig, RigOptions};
use crate::harness::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Row {
    Restart,
    Queues,
    Backlog,
    Interference,
    Memory,
    Pacing,
}

impl Row {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A part of a row that can be left out.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    Peer,
    Drain,
    Retention,
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only these rows [default: all, but `pacing` only with an --against option]
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    only: Vec<Row>,
    /// Multiplies the amounts of data and the lengths of timed runs, from 0.01 to 1
    #[arg(long, default_value = "1", value_parser = scale)]
    scale: f64,
    /// Rounds of each row, or kills of rmq-shard in `restart` [default: the row's own]
    #[arg(long, value_parser = between(1, 100))]
    runs: Option<usize>,
    /// Leave out the peer in `restart`, or the drain or retention in `interference`
    #[arg(long, value_delimiter = ',', value_name = "PARTS")]
    without: Vec<Part>,
    #[command(flatten)]
    rig: RigOptions,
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

/// The options, checked and with every default filled in.
pub struct Settings {
    pub rows: Vec<Row>,
    pub scale: f64,
    runs: Option<usize>,
    without: Vec<Part>,
    pub rig: Rig,
    pub against: Ours,
    pub workloads: Vec<Workload>,
    pub shards: Vec<usize>,
}

impl Options {
    pub fn resolve(&self) -> Result<Settings> {
        let has_rival = self.against_binary.is_some() || !self.against_set.is_empty();
        let is_wanted = |row: &Row| match self.only[..] {
            [] => has_rival || *row != Row::Pacing,
            _ => self.only.contains(row),
        };
        let rows: Vec<Row> = Row::value_variants().iter().copied().filter(is_wanted).collect();
        ensure!(!has_rival || rows.contains(&Row::Pacing), "only `pacing` has a side B; add it to --only");
        let is_send =
            |workload: &Workload| !matches!(workload, Workload::Disk | Workload::Launch | Workload::Drain);
        ensure!(
            self.workloads.iter().all(is_send),
            "--workloads takes sends only: not disk, launch or drain"
        );

        let rig = self.rig.resolve(true)?;
        let binary = std::path::absolute(self.against_binary.as_ref().unwrap_or(&rig.ours.binary))?;
        ensure!(binary.is_file(), "{binary:?} is missing; name an rmq-shard with --against-binary");
        Ok(Settings {
            rows,
            scale: self.scale,
            runs: self.runs,
            without: self.without.clone(),
            against: Ours { binary, settings: [&rig.ours.settings[..], &self.against_set].concat() },
            rig,
            workloads: self.workloads.clone(),
            shards: self.shards.clone(),
        })
    }
}

impl Settings {
    pub fn runs_or(&self, default: usize) -> usize {
        self.runs.unwrap_or(default)
    }

    pub fn includes(&self, part: Part) -> bool {
        !self.without.contains(&part)
    }

    /// Our broker on one core. `fixed` are the settings that define a row.
    pub fn recipe(&self, fixed: &[String]) -> Result<Recipe<'static>> {
        Recipe::ours(&self.rig, fixed)
    }

    /// Set if the run departs from the documented method.
    pub fn caveat(&self) -> Option<String> {
        let departures = [
            (self.scale < 1.0, "the sizes are scaled down"),
            (self.runs.is_some(), "--runs sets the number of rounds"),
            (!self.without.is_empty(), "--without leaves parts out"),
        ];
        let reasons: Vec<&str> = departures.iter().filter(|reason| reason.0).map(|reason| reason.1).collect();
        (!reasons.is_empty()).then(|| format!("Not comparable: {}.", reasons.join("; ")))
    }
}
