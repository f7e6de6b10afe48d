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
use crate::harness::rig::Ours;
use crate::report::Report;

const BODY_BYTES: usize = 1024;
/// A run ends early rather than store more: about 1 GiB on each member.
const RUN_MESSAGES_MAX: u64 = 900_000;

pub fn run(options: &Options) -> Result<Report> {
    let rows = options.rows()?;
    let earlier = options.against_binary.as_deref().map(Ours::earlier).transpose()?;
    let terms = options.terms.resolve(rows.iter().any(|row| row.has_peer()))?;
    let fetch = || Peer::fetch(&terms.rig.peer_cache, "--without peer, and leave out the `java` row");
    let libraries = (terms.runs_peer || rows.contains(&Row::Java)).then(fetch).transpose()?;
    let peer = libraries.as_ref().filter(|_| terms.runs_peer);
    let mut report = terms.begin("A group of three replicas", peer)?;

    report.add_rows(rows, |row| match row {
        Row::Sends => sends::measure(&terms, peer),
        Row::Kill => failover::measure(&terms, peer, Fault::Kill),
        Row::Freeze => failover::measure(&terms, peer, Fault::Freeze),
        Row::Java => java::measure(&terms, libraries.as_ref().context("the client was not fetched")?),
        Row::Link => link::measure(&terms),
        Row::Lone => lone::measure(&terms, earlier.as_ref().context("no earlier build")?),
    })?;
    let note = "A group's three members share one core and one disk. rmq-shard acknowledges once all three have \
                synced (SYNC_FLUSH), and RocketMQ once two have the message in memory (DLedger's defaults).";
    Ok(report.settle_targets(["rmq-shard", "Against"], note))
}
