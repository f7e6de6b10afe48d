//! Measures what it costs to watch a broker: scrapes, and the console.

mod crowd;
mod sends;
mod watcher;

use std::path::PathBuf;

use anyhow::Result;

use crate::harness::rig::Ours;
use crate::harness::terms::{DuelOptions, chosen};
use crate::report::Report;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Row {
    Sends,
    Crowd,
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only these rows [default: all]
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    only: Vec<Row>,
    /// An earlier rmq-shard, for `sends` to measure too
    #[arg(long, value_name = "FILE")]
    against_binary: Option<PathBuf>,
    #[command(flatten)]
    terms: DuelOptions,
}

pub fn run(options: &Options) -> Result<Report> {
    let terms = options.terms.resolve(false)?;
    let earlier = options.against_binary.as_deref().map(Ours::earlier).transpose()?;
    let mut report = terms.begin("Operations", None)?;
    report.add_rows(chosen(&options.only), |row| match row {
        Row::Sends => sends::measure(&terms, earlier.as_ref()),
        Row::Crowd => crowd::measure(&terms),
    })?;
    let note = "The broker has one CPU for all its threads, so what a page costs is taken from the sends.";
    Ok(report.settle_targets(["Watched", "Against"], note))
}
