//! What a measurement of the kinds of message is asked to do.

use anyhow::Result;
use clap::ValueEnum;

use crate::cli::{between, scale, seconds};
use crate::harness::peer::WARM_UP_SECONDS;
use crate::harness::rig::{Rig, RigOptions};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Row {
    Transactions,
    Pop,
    Timers,
    TimerError,
    Pending,
}

impl Row {
    pub fn name(self) -> &'static str {
        match self {
            Self::Transactions => "transactions",
            Self::Pop => "pop",
            Self::Timers => "timers",
            Self::TimerError => "timer-error",
            Self::Pending => "pending",
        }
    }
}

/// A part that can be left out.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Peer,
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only these rows [default: all]
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    only: Vec<Row>,
    /// Multiplies the lengths of timed runs and the number of pending timers, from 0.01 to 1
    #[arg(long, default_value = "1", value_parser = scale)]
    scale: f64,
    /// Runs of each row, or kills of each store in `pending` [default: the row's own]
    #[arg(long, value_parser = between(1, 100))]
    runs: Option<usize>,
    /// Load on each fresh peer before it is measured
    #[arg(long, value_name = "SECONDS", default_value_t = WARM_UP_SECONDS, value_parser = seconds)]
    warm_up: f64,
    /// Leave out the peer
    #[arg(long, value_delimiter = ',', value_name = "PARTS")]
    without: Vec<Part>,
    #[command(flatten)]
    rig: RigOptions,
}

/// The options, checked and with every default filled in.
pub struct Settings {
    pub rows: Vec<Row>,
    pub scale: f64,
    runs: Option<usize>,
    pub warm_up_seconds: f64,
    pub runs_peer: bool,
    pub rig: Rig,
}

impl Options {
    pub fn resolve(&self) -> Result<Settings> {
        let is_wanted = |row: &Row| self.only.is_empty() || self.only.contains(row);
        let rows: Vec<Row> = Row::value_variants().iter().copied().filter(is_wanted).collect();
        Ok(Settings {
            runs_peer: !self.without.contains(&Part::Peer) && rows != [Row::Pending],
            rows,
            scale: self.scale,
            runs: self.runs,
            warm_up_seconds: self.warm_up,
            rig: self.rig.resolve(true)?,
        })
    }
}

impl Settings {
    pub fn runs_or(&self, default: usize) -> usize {
        self.runs.unwrap_or(default)
    }

    /// Set if the run departs from the documented method.
    pub fn caveat(&self) -> Option<String> {
        let departures = [
            (self.runs_peer && self.warm_up_seconds < WARM_UP_SECONDS, "the peer is not fully warmed up"),
            (self.scale < 1.0, "the sizes are scaled down"),
            (self.runs.is_some(), "--runs sets the number of rounds"),
        ];
        let reasons: Vec<&str> = departures.iter().filter(|reason| reason.0).map(|reason| reason.1).collect();
        (!reasons.is_empty()).then(|| format!("Not comparable: {}.", reasons.join("; ")))
    }
}
