//! Measures the gRPC API beside Apache RocketMQ's broker and proxy.

mod loads;

use anyhow::Result;
use loads::Load;

use crate::harness::duel::{Contest, Duels, strays_table};
use crate::harness::peer::Peer;
use crate::harness::terms::{TermsOptions, chosen};
use crate::load::grpc::CLIENT_VERSION;
use crate::report::{Report, verdict};

#[derive(clap::Args)]
pub struct Options {
    /// Run only these rows [default: all]
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    only: Vec<Load>,
    #[command(flatten)]
    terms: TermsOptions,
}

/// A row that fails is noted in the report and settles no target, and the others still run.
pub fn run(options: &Options) -> Result<Report> {
    let loads = chosen(&options.only);
    let terms = options.terms.resolve(loads.iter().any(|load| load.needs_peer()))?;
    let fetch = || Peer::fetch_with_proxy(&terms.rig.peer_cache, "--without peer");
    let peer = terms.runs_peer.then(fetch).transpose()?;
    terms.rig.move_to_load_core()?;
    let mut report = terms.begin_report("gRPC", peer.as_ref());
    report.setup.push(("Requests".into(), format!("the Java client {CLIENT_VERSION}'s, in cleartext")));

    let (mut duels, mut verdicts) = (Duels::new(&terms, peer.as_ref()), Vec::new());
    for load in loads {
        verdicts.extend(report.add_row(load.label().0, || duels.measure(load))?);
    }
    let note = "Each broker has one core, which RocketMQ's proxy shares. rmq-shard syncs before it acknowledges \
                (SYNC_FLUSH), and RocketMQ does not (ASYNC_FLUSH). Unless a row says otherwise, it is set \
                against RocketMQ.";
    report.summary.insert(0, verdict::table(&verdicts, ["rmq-shard", "Against"], note));
    report.summary.push(strays_table(&report.measurements));
    report.details.insert("targets".into(), verdict::to_json(&verdicts, "against"));
    Ok(report)
}
