//! Measures the store at size: restarts, many queues, backlogs, retention and memory.

mod backlog;
mod expiry;
mod interference;
mod memory;
mod pacing;
mod queues;
mod restart;

use anyhow::{Result, ensure};

use crate::harness::terms::{TermsOptions, chosen, not_comparable};
use crate::harness::workload::flat_out;
use crate::load::{self, SendPlan, Target};
use crate::report::Report;

const BUDGET_MIB: u64 = 256;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Row {
    Restart,
    Queues,
    Backlog,
    Interference,
    Memory,
    Pacing,
}

/// A part of a row that can be left out.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Peer,
    Drain,
    Retention,
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only these rows [default: all, but `pacing` only with an --against option]
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    only: Vec<Row>,
    /// Leave out the peer in `restart`, or the drain or retention in `interference`
    #[arg(long, value_delimiter = ',', value_name = "PARTS")]
    without: Vec<Part>,
    #[command(flatten)]
    terms: TermsOptions,
    #[command(flatten)]
    pacing: pacing::PacingOptions,
}

pub fn run(options: &Options) -> Result<Report> {
    let (has_rival, without) = (options.pacing.has_rival(), &options.without[..]);
    let mut rows = chosen(&options.only);
    rows.retain(|&row| row != Row::Pacing || has_rival || !options.only.is_empty());
    ensure!(!has_rival || rows.contains(&Row::Pacing), "only `pacing` has a side B; add it to --only");
    let terms = options.terms.resolve()?;
    let rival = options.pacing.rival(&terms.rig.ours)?;

    let mut report = terms.begin("rmq-shard's store", None)?;
    report.caveats.extend(not_comparable(&[(!without.is_empty(), "--without leaves parts out")]));
    report.add_rows(rows, |row| match row {
        Row::Restart => restart::measure(&terms, without),
        Row::Queues => queues::measure(&terms),
        Row::Backlog => backlog::measure(&terms),
        Row::Interference => interference::measure(&terms, without),
        Row::Memory => memory::measure(&terms),
        Row::Pacing => pacing::measure(&terms, &options.pacing, &rival),
    })?;
    let note = "The broker has one core, and rmq-shard syncs before it acknowledges.";
    Ok(report.settle_targets(["Measured", "Against"], note))
}

fn budget_setting() -> String {
    format!("memoryBudget={BUDGET_MIB}MiB")
}

/// More in flight than the standard load has, which stores the same messages sooner.
fn filling(count: u64) -> SendPlan {
    SendPlan { in_flight: 1024, ..flat_out(1024, count) }
}

/// How many messages take up `bytes` of a log.
fn messages_in(bytes: f64, target: &Target, body_bytes: usize) -> u64 {
    (bytes / load::record_bytes(&target.topic, body_bytes) as f64).ceil() as u64
}
