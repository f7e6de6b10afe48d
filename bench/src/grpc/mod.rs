//! Measures the gRPC API beside Apache RocketMQ's broker and proxy.

mod loads;

use anyhow::Result;
use loads::Load;

use crate::harness::duel::{Contest, Duels, strays_table};
use crate::harness::peer::Peer;
use crate::harness::terms::{DuelOptions, chosen};
use crate::load::grpc::CLIENT_VERSION;
use crate::report::Report;

#[derive(clap::Args)]
pub struct Options {
    /// Run only these rows [default: all]
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    only: Vec<Load>,
    #[command(flatten)]
    terms: DuelOptions,
}

pub fn run(options: &Options) -> Result<Report> {
    let loads = chosen(&options.only);
    let terms = options.terms.resolve(loads.iter().any(|load| load.needs_peer()))?;
    let fetch = || Peer::fetch_with_proxy(&terms.rig.peer_cache, "--without peer");
    let peer = terms.runs_peer.then(fetch).transpose()?;
    let mut report = terms.begin("gRPC", peer.as_ref())?;
    report.setup.push(("Requests".into(), format!("the Java client {CLIENT_VERSION}'s, in cleartext")));

    let mut duels = Duels::new(&terms, peer.as_ref());
    report.add_rows(loads, |load| duels.measure(load))?;
    report.summary.push(strays_table(&report.measurements));
    let note = "Each broker has one core, which RocketMQ's proxy shares. rmq-shard syncs before it acknowledges \
                (SYNC_FLUSH), and RocketMQ does not (ASYNC_FLUSH). Unless a row says otherwise, it is set \
                against RocketMQ.";
    Ok(report.settle_targets(["rmq-shard", "Against"], note))
}
