//! Measures transactions, POP and timers: their rates beside Apache RocketMQ's, and what waiting timers cost.

mod duel;
mod loads;
mod options;
mod pending;

use anyhow::Result;
use duel::Duels;
use loads::Load;
pub use options::Options;
use options::Row;
use serde_json::json;

use crate::harness::peer::Peer;
use crate::report::{Report, verdict};

const BODY_BYTES: usize = 128;

/// A row that fails is noted in the report and settles no target, and the others still run.
pub fn run(options: &Options) -> Result<Report> {
    let settings = options.resolve()?;
    let rig = &settings.rig;
    let peer = settings.runs_peer.then(|| Peer::fetch(&rig.peer_cache, "--without peer")).transpose()?;
    rig.move_to_load_core()?;
    let title = "Transactions, POP and timers".into();
    let mut report = Report { title, setup: rig.describe(), ..Report::default() };
    report.caveats.extend(settings.caveat());
    report.setup.extend([
        ("Cores".into(), format!("broker on {}, load on {}", rig.broker_core, rig.load_core)),
        ("rmq-shard".into(), format!("{}; SYNC_FLUSH", rig.ours.describe())),
    ]);
    report.setup.extend(peer.iter().flat_map(Peer::describe));

    let (mut duels, mut verdicts) = (Duels::new(&settings, peer.as_ref()), Vec::new());
    for &row in &settings.rows {
        let measure = || match row {
            Row::Transactions => duels.measure(Load::Transactions),
            Row::Pop => duels.measure(Load::Pop),
            Row::Timers => duels.measure(Load::Timers),
            Row::TimerError => duels.measure(Load::TimerError),
            Row::Pending => {
                duels.stop_peer();
                pending::measure(&settings)
            }
        };
        verdicts.extend(report.add_row(row.name(), measure)?);
    }
    let note = "Each broker has one core. rmq-shard syncs before it acknowledges (SYNC_FLUSH), and RocketMQ does \
                not (ASYNC_FLUSH). Unless a row says otherwise, it is set against RocketMQ.";
    report.summary.insert(0, verdict::table(&verdicts, ["rmq-shard", "Against"], note));
    report.summary.push(duel::strays_table(&report.measurements));
    report.details.insert("targets".into(), verdict::to_json(&verdicts, "against"));
    report.details.insert("scale".into(), json!(settings.scale));
    Ok(report)
}
