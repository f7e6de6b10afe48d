//! Measures the store at size: restarts, many queues, backlogs, retention and memory.

mod backlog;
mod expiry;
mod interference;
mod memory;
mod options;
mod pacing;
mod queues;
mod restart;

use std::time::Instant;

use anyhow::{Result, bail};
pub use options::Options;
use options::{Row, Settings};
use serde_json::json;

use crate::harness::workload::{CONNECTIONS, IN_FLIGHT};
use crate::interrupt;
use crate::load::{self, Run, SendPlan, Target};
use crate::report::verdict::{self, Verdict};
use crate::report::{Measurement, Report, Table, printable};

const BUDGET_MIB: u64 = 256;

/// What one row found.
#[derive(Default)]
struct Findings {
    verdicts: Vec<Verdict>,
    table: Option<Table>,
    measurements: Vec<Measurement>,
    setup: Vec<(String, String)>,
    /// Goes into the JSON under the row's name.
    details: serde_json::Value,
}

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
        eprintln!("{}", row.name());
        let started = Instant::now();
        let outcome = measure(row, &settings);
        interrupt::check()?;
        match outcome {
            Ok(findings) => {
                eprintln!("  took {:.0} s", started.elapsed().as_secs_f64());
                verdicts.extend(findings.verdicts);
                report.summary.extend(findings.table);
                report.measurements.extend(findings.measurements);
                report.setup.extend(findings.setup);
                report.details.insert(row.name(), findings.details);
            }
            Err(error) => {
                eprintln!("  FAILED: {}", printable(&format!("{error:#}")));
                report.failures.push(format!("{}: {error:#}", row.name()));
            }
        }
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

/// The standard load, for `count` messages that are not read back.
fn flat_out(body_bytes: usize, count: u64) -> SendPlan {
    SendPlan {
        body_bytes,
        connections: CONNECTIONS,
        in_flight: IN_FLIGHT,
        batch: 1,
        seconds: None,
        count: Some(count),
        rate: None,
        end_to_end: false,
        read_back: false,
    }
}

/// More in flight than the standard load has, which stores the same messages sooner.
fn filling(count: u64) -> SendPlan {
    SendPlan { in_flight: 1024, ..flat_out(1024, count) }
}

/// How many messages take up `bytes` of a log.
fn messages_in(bytes: f64, target: &Target, body_bytes: usize) -> u64 {
    (bytes / load::record_bytes(&target.topic, body_bytes) as f64).ceil() as u64
}

/// Turns a run's first fault into an error.
fn sound(run: Run) -> Result<Run> {
    match run.faults().first() {
        Some(fault) => bail!("{fault}"),
        None => Ok(run),
    }
}

/// Both sides in each round, as 0 1, 1 0, 0 1, so that neither gains from a drift or from going first.
fn alternating(rounds: usize) -> impl Iterator<Item = usize> {
    (0..rounds).flat_map(|round| [round % 2, 1 - round % 2])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_sides_take_turns_at_going_first() {
        assert_eq!(super::alternating(3).collect::<Vec<_>>(), [0, 1, 1, 0, 0, 1]);
    }
}
