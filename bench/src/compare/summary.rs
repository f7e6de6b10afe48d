//! Turns a comparison's results into a report.

use serde_json::json;

use super::matrix::Subject;
use super::options::Settings;
use super::{Results, verdict};
use crate::harness::disk::{self, Operation, Probe, Space};
use crate::harness::peer::{self, Peer};
use crate::harness::workload::{CONNECTIONS, IN_FLIGHT, QUEUES, TOPIC, Workload};
use crate::load::record_bytes;
use crate::report::figure::{self, or_absent};
use crate::report::verdict::to_json;
use crate::report::{Report, Table};

pub fn report(mut results: Results, settings: &Settings, peer: Option<&Peer>) -> Report {
    let order = |name| Subject::OursSync.workloads().iter().position(|workload| workload.label().0 == name);
    let place = |name| Subject::ALL.iter().position(|subject| subject.label().0 == name);
    results.measurements.sort_by_key(|measured| (order(measured.workload), place(measured.broker)));
    let verdicts = verdict::verdicts(&results);
    let details = [
        ("targets", to_json(&verdicts, "peer")),
        ("disk", json!(results.disk)),
        ("launches", json!(results.launches)),
        ("warm_ups", json!(results.warm_ups)),
    ];
    Report {
        title: format!("rmq-shard against Apache RocketMQ {}", peer::VERSION),
        caveats: settings.caveat().into_iter().collect(),
        summary: vec![verdict::table(&verdicts)],
        appendix: vec![launch_table(&results), disk_table(&results.disk), limit_table(&results)],
        setup: setup(&results, settings, peer),
        details: details.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        failures: results.failures,
        measurements: results.measurements,
    }
}

fn launch_table(results: &Results) -> Table {
    let row = |subject: Subject| {
        Some(vec![
            subject.label().1.into(),
            figure::time(results.launch(subject, |launch| launch.first_answer_us)?),
            figure::mebibytes(results.launch(subject, |launch| launch.idle_anonymous_mib)?),
            figure::mebibytes(results.launch(subject, |launch| launch.idle_resident_mib)?),
        ])
    };
    Table {
        title: "Launch".into(),
        note: "From an empty store. RocketMQ's name server is already running, and is not counted.".into(),
        columns: vec!["Broker", "First answer", "Idle, anonymous", "Idle, resident"],
        text_columns: 1,
        rows: Subject::ALL.into_iter().filter_map(row).collect(),
    }
}

fn disk_table(probes: &[Probe]) -> Table {
    let row = |probe: &Probe| {
        let operation = match probe.operation {
            Operation::Write => "Write",
            Operation::SyncedWrite => "Synced write",
            Operation::Read => "Read",
        };
        vec![
            format!("{operation} of {} KiB", figure::count(probe.bytes as u64 >> 10)),
            if probe.space == Space::Fresh { "fresh" } else { "written before" }.into(),
            figure::number(probe.megabytes_per_second()),
            or_absent(probe.latency.micros_at(0.5), figure::time),
            or_absent(probe.latency.micros_at(0.99), figure::time),
        ]
    };
    Table {
        title: "The disk alone".into(),
        note:
            "Direct and sequential, one operation at a time. The two larger synced writes hold 256 messages \
               of 128 B and of 1 KiB."
                .into(),
        columns: vec!["Operation", "Space", "MB/s", "p50", "p99"],
        text_columns: 2,
        rows: probes.iter().map(row).collect(),
    }
}

fn limit_table(results: &Results) -> Table {
    let ours = |workload| results.sound(Subject::OursSync, workload);
    let rate = |workload| ours(workload).map(|measured| measured.per_second);
    let row = |measure: &str,
               ours: Option<f64>,
               (operation, bytes),
               limit: Limit,
               show: fn(f64) -> String| {
        let on = |space| {
            let is_it =
                |probe: &&Probe| (probe.operation, probe.bytes, probe.space) == (operation, bytes, space);
            results.disk.iter().find(is_it).and_then(limit)
        };
        let (ours, fresh, written) = (ours?, on(Space::Fresh)?, on(Space::Written)?);
        Some(vec![measure.into(), show(ours), show(fresh), show(written), figure::percent(ours / written)])
    };
    type Limit = fn(&Probe) -> Option<f64>;
    let grouped: Limit = |probe| Some(probe.per_second * disk::GROUP_MESSAGES as f64);
    let group = |body_bytes| (Operation::SyncedWrite, disk::group_bytes(body_bytes));
    let rows = [
        row(
            "128 B sends a second, 256 to a write",
            rate(Workload::Send128),
            group(128),
            grouped,
            figure::number,
        ),
        row(
            "1 KiB sends a second, 256 to a write",
            rate(Workload::Send1k),
            group(1024),
            grouped,
            figure::number,
        ),
        row(
            "MB/s of 1 KiB records, against unsynced writes",
            rate(Workload::Send1k).map(|rate| rate * record_bytes(TOPIC, 1024) as f64 / 1e6),
            (Operation::Write, disk::STREAM_BYTES),
            |probe| Some(probe.megabytes_per_second()),
            figure::number,
        ),
        row(
            "One send in flight, p50, against a synced 4 KiB",
            ours(Workload::OneInFlight).and_then(|measured| measured.latency.micros_at(0.5)),
            (Operation::SyncedWrite, disk::BLOCK_BYTES),
            |probe| probe.latency.micros_at(0.5),
            figure::time,
        ),
    ];
    Table {
        title: "rmq-shard against the disk".into(),
        note:
            "SYNC_FLUSH, one shard. The last column is rmq-shard's figure over the disk's on written space."
                .into(),
        columns: vec!["Measure", "rmq-shard", "Disk, fresh", "Disk, written", "Of the disk's"],
        text_columns: 1,
        rows: rows.into_iter().flatten().collect(),
    }
}

fn setup(results: &Results, settings: &Settings, peer: Option<&Peer>) -> Vec<(String, String)> {
    let Settings { rig, runs, run_seconds, .. } = settings;
    let (broker_core, load_core) = (rig.broker_core, rig.load_core);
    let mut rows = rig.describe();
    let mut add = |item: &str, value: String| rows.push((item.into(), value));
    add(
        "Cores",
        format!("broker on {broker_core}, load on {load_core}; a broker on 2 cores shares the load's"),
    );
    add(
        "Load",
        format!("{QUEUES} queues, {CONNECTIONS} connections with {IN_FLIGHT} in flight, over loopback"),
    );
    add("Runs", format!("{runs} of {run_seconds} s; rates are medians, latencies are merged"));
    add("rmq-shard", format!("{}; a fresh store for each run", rig.ours.describe()));
    peer.into_iter().flat_map(Peer::describe).for_each(|(item, value)| add(&item, value));
    for warm_up in &results.warm_ups {
        let rates: Vec<String> = warm_up.per_second.iter().map(|&rate| figure::number(rate)).collect();
        let text = format!("{:.0} s; 128 B sends a second by round: {}", warm_up.seconds, rates.join("; "));
        add(&format!("Warm-up, {}", warm_up.broker), text);
    }
    rows
}
