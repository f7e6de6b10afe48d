//! Measures what it costs to watch a broker: scrapes, and the console.

mod crowd;
mod sends;
mod watcher;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::harness::broker::{Broker, Recipe};
use crate::harness::process::{free_port, loopback};
use crate::harness::rig::Rig;
use crate::harness::terms::{TermsOptions, chosen};
use crate::report::{Report, verdict};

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
    terms: TermsOptions,
}

pub fn run(options: &Options) -> Result<Report> {
    let (terms, earlier) = (options.terms.resolve(false)?, options.against_binary.as_deref());
    ensure!(earlier.is_none_or(|path| path.is_file()), "--against-binary names no file");
    terms.rig.move_to_load_core()?;
    let (mut report, mut verdicts) = (terms.begin_report("Operations", None), Vec::new());
    for row in chosen(&options.only) {
        verdicts.extend(match row {
            Row::Sends => report.add_row("sends", || sends::measure(&terms, earlier))?,
            Row::Crowd => report.add_row("crowd", || crowd::measure(&terms))?,
        });
    }
    if !verdicts.is_empty() {
        let note =
            "The broker has one CPU for all its threads, so what a page costs is taken from the sends.";
        report.summary.insert(0, verdict::table(&verdicts, ["Watched", "Against"], note));
    }
    report.details.insert("targets".into(), verdict::to_json(&verdicts, "against"));
    Ok(report)
}

/// With the address of its HTTP port.
fn launch(rig: &Rig) -> Result<(Broker, SocketAddr)> {
    let port = free_port()?;
    let recipe = Recipe::ours(rig, &[format!("metricsPromExporterPort={port}")])?;
    Ok((Broker::launch(rig, &recipe)?, loopback(port)))
}
