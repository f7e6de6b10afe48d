//! Measures a group of three replicas beside Apache RocketMQ's: its sends, its failovers, and what they cost.

mod failover;
mod java;
mod link;
mod lone;
mod options;
mod sends;

use anyhow::{Context, Result};
use failover::Fault;
pub use options::Options;
use options::Row;

use crate::harness::peer::Peer;
use crate::load::Run;
use crate::report::{Measurement, Report, figure, verdict};

const BODY_BYTES: usize = 1024;
/// A run ends early rather than store more: about 1 GiB on each member.
const RUN_MESSAGES_MAX: u64 = 900_000;

/// A row that fails is noted in the report and settles no target, and the others still run.
pub fn run(options: &Options) -> Result<Report> {
    let rows = options.rows()?;
    let terms = options.terms.resolve(rows.iter().any(|row| row.has_peer()))?;
    let fetch = || Peer::fetch(&terms.rig.peer_cache, "--without peer, and leave out the `java` row");
    let libraries = (terms.runs_peer || rows.contains(&Row::Java)).then(fetch).transpose()?;
    let peer = libraries.as_ref().filter(|_| terms.runs_peer);
    terms.rig.move_to_load_core()?;
    let mut report = terms.begin_report("A group of three replicas", peer);

    let mut verdicts = Vec::new();
    for row in rows {
        let measure = || match row {
            Row::Sends => sends::measure(&terms, peer),
            Row::Kill => failover::measure(&terms, peer, Fault::Kill),
            Row::Freeze => failover::measure(&terms, peer, Fault::Freeze),
            Row::Java => java::measure(&terms, libraries.as_ref().context("the client was not fetched")?),
            Row::Link => link::measure(&terms),
            Row::Lone => lone::measure(&terms, options.against_binary.as_ref().context("no earlier build")?),
        };
        verdicts.extend(report.add_row(&row.name(), measure)?);
    }
    let note = "A group's three members share one core and one disk. rmq-shard acknowledges once all three have \
                synced (SYNC_FLUSH), and RocketMQ once two have the message in memory (DLedger's defaults).";
    report.summary.insert(0, verdict::table(&verdicts, ["rmq-shard", "Against"], note));
    report.details.insert("targets".into(), verdict::to_json(&verdicts, "against"));
    Ok(report)
}

/// A measurement with a fault settles no target.
fn sound_rate(measured: &Measurement) -> Option<f64> {
    measured.faults().next().is_none().then_some(measured.per_second)
}

fn announce(title: &str, run: Run) -> Run {
    eprintln!("  {title}: {} a second", figure::number(run.per_second()));
    run
}
