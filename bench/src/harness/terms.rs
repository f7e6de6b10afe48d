//! The terms of a command's rows: how long, how often, and against whom.

use anyhow::Result;
use clap::ValueEnum;

use super::peer::{Peer, WARM_UP_SECONDS};
use super::rig::{Rig, RigOptions};
use crate::cli::{between, scale, seconds};
use crate::report::Report;

/// A part that can be left out.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Peer,
}

#[derive(clap::Args)]
pub struct TermsOptions {
    /// Multiplies the lengths of timed runs and the amounts of data, from 0.01 to 1
    #[arg(long, default_value = "1", value_parser = scale)]
    scale: f64,
    /// Runs of each row, or kills in one that restarts [default: the row's own]
    #[arg(long, value_parser = between(1, 100))]
    runs: Option<usize>,
    #[command(flatten)]
    rig: RigOptions,
}

/// For a command that runs the peer.
#[derive(clap::Args)]
pub struct DuelOptions {
    /// Load on each fresh peer before it is measured
    #[arg(long, value_name = "SECONDS", default_value_t = WARM_UP_SECONDS, value_parser = seconds)]
    warm_up: f64,
    /// Leave out the peer
    #[arg(long, value_delimiter = ',', value_name = "PARTS")]
    without: Vec<Part>,
    #[command(flatten)]
    terms: TermsOptions,
}

/// The options, checked and with every default filled in.
pub struct Terms {
    pub scale: f64,
    runs: Option<usize>,
    pub warm_up_seconds: f64,
    pub runs_peer: bool,
    pub rig: Rig,
}

impl TermsOptions {
    pub fn resolve(&self) -> Result<Terms> {
        let (scale, runs, rig) = (self.scale, self.runs, self.rig.resolve(true)?);
        Ok(Terms { scale, runs, warm_up_seconds: WARM_UP_SECONDS, runs_peer: false, rig })
    }
}

impl DuelOptions {
    pub fn allows_peer(&self) -> bool {
        !self.without.contains(&Part::Peer)
    }

    pub fn resolve(&self, needs_peer: bool) -> Result<Terms> {
        Ok(Terms {
            runs_peer: needs_peer && self.allows_peer(),
            warm_up_seconds: self.warm_up,
            ..self.terms.resolve()?
        })
    }
}

/// The rows that `--only` names, or else all, in their own order.
pub fn chosen<Row: ValueEnum + PartialEq>(only: &[Row]) -> Vec<Row> {
    Row::value_variants().iter().filter(|row| only.is_empty() || only.contains(row)).cloned().collect()
}

impl Terms {
    pub fn runs_or(&self, default: usize) -> usize {
        self.runs.unwrap_or(default)
    }

    pub fn fetch_peer(&self) -> Result<Option<Peer>> {
        self.runs_peer.then(|| Peer::fetch(&self.rig.peer_cache, "--without peer")).transpose()
    }

    /// Moves to the load's core, and gives a report that has only the setup.
    pub fn begin(&self, title: &str, peer: Option<&Peer>) -> Result<Report> {
        let rig = &self.rig;
        rig.move_to_load_core()?;
        let mut report = Report { title: title.into(), setup: rig.describe(), ..Report::default() };
        report.caveats.extend(not_comparable(&[
            (self.runs_peer && self.warm_up_seconds < WARM_UP_SECONDS, "the peer is not fully warmed up"),
            (self.scale < 1.0, "the sizes are scaled down"),
            (self.runs.is_some(), "--runs sets the number of rounds"),
        ]));
        report.setup.extend([
            ("Cores".into(), format!("broker on {}, load on {}", rig.broker_core, rig.load_core)),
            ("rmq-shard".into(), format!("{}; SYNC_FLUSH", rig.ours.describe())),
        ]);
        report.setup.extend(peer.into_iter().flat_map(Peer::describe));
        report.details.insert("scale".into(), self.scale.into());
        Ok(report)
    }
}

/// A caveat that names the ways in which a run departs from the documented method, if there are any.
pub fn not_comparable(departures: &[(bool, &str)]) -> Option<String> {
    let reasons = Vec::from_iter(departures.iter().filter(|reason| reason.0).map(|reason| reason.1));
    (!reasons.is_empty()).then(|| format!("Not comparable: {}.", reasons.join("; ")))
}
