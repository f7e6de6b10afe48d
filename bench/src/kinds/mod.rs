//! Measures transactions, POP and timers: their rates beside Apache RocketMQ's, and what waiting timers cost.

mod loads;
mod options;
mod pending;

use anyhow::Result;
use loads::Load;
pub use options::Options;
use options::Row;

use crate::harness::duel::{Duels, strays_table};
use crate::harness::peer::Peer;
use crate::harness::terms::chosen;
use crate::report::{Report, verdict};

const BODY_BYTES: usize = 128;

/// A row that fails is noted in the report and settles no target, and the others still run.
pub fn run(options: &Options) -> Result<Report> {
    let rows = chosen(&options.only);
    let terms = options.terms.resolve(rows != [Row::Pending])?;
    let peer = terms.runs_peer.then(|| Peer::fetch(&terms.rig.peer_cache, "--without peer")).transpose()?;
    terms.rig.move_to_load_core()?;
    let mut report = terms.begin_report("Transactions, POP and timers", peer.as_ref());

    let (mut duels, mut verdicts) = (Duels::new(&terms, peer.as_ref()), Vec::new());
    for row in rows {
        let measure = || match row {
            Row::Transactions => duels.measure(Load::Transactions),
            Row::Pop => duels.measure(Load::Pop),
            Row::Timers => duels.measure(Load::Timers),
            Row::TimerError => duels.measure(Load::TimerError),
            Row::Pending => {
                duels.stop_peer();
                pending::measure(&terms)
            }
        };
        verdicts.extend(report.add_row(row.name(), measure)?);
    }
    let note = "Each broker has one core. rmq-shard syncs before it acknowledges (SYNC_FLUSH), and RocketMQ does \
                not (ASYNC_FLUSH). Unless a row says otherwise, it is set against RocketMQ.";
    report.summary.insert(0, verdict::table(&verdicts, ["rmq-shard", "Against"], note));
    report.summary.push(strays_table(&report.measurements));
    report.details.insert("targets".into(), verdict::to_json(&verdicts, "against"));
    Ok(report)
}
