//! Measures the store at size: restarts, many queues, backlogs, retention and memory.

mod backlog;
mod expiry;
mod interference;
mod memory;
mod options;
mod pacing;
mod queues;
mod restart;

use anyhow::Result;
pub use options::Options;
use options::{Row, Settings};
use serde_json::json;

use crate::harness::workload::flat_out;
use crate::load::{self, SendPlan, Target};
use crate::report::verdict;
use crate::report::{Findings, Report};

const BUDGET_MIB: u64 = 256;

/// A row that fails is noted in the report and settles no target, and the others still run.
pub fn run(options: &Options) -> Result<Report> {
    let settings = options.resolve()?;
    let rig = &settings.rig;
    rig.move_to_load_core()?;
    let mut report = Report { title: "rmq-shard's store".into(), setup: rig.describe(), ..Report::default() };
    report.caveats.extend(settings.caveat());
    report.setup.extend([
        ("Cores".into(), format!("broker on {}, load on {}", rig.broker_core, rig.load_core)),
        ("rmq-shard".into(), format!("{}; SYNC_FLUSH", rig.ours.describe())),
    ]);
    let mut verdicts = Vec::new();
    for &row in &settings.rows {
        verdicts.extend(report.add_row(&row.name(), || measure(row, &settings))?);
    }
    let note = "The broker has one core, and rmq-shard syncs before it acknowledges.";
    report.summary.insert(0, verdict::table(&verdicts, ["Measured", "Against"], note));
    report.details.insert("targets".into(), verdict::to_json(&verdicts, "against"));
    report.details.insert("scale".into(), json!(settings.scale));
    Ok(report)
}

fn measure(row: Row, settings: &Settings) -> Result<Findings> {
    match row {
        Row::Restart => restart::measure(settings),
        Row::Queues => queues::measure(settings),
        Row::Backlog => backlog::measure(settings),
        Row::Interference => interference::measure(settings),
        Row::Memory => memory::measure(settings),
        Row::Pacing => pacing::measure(settings),
    }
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
