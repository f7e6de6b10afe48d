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
use crate::report::{Report, Table};

pub fn report(mut results: Results, settings: &Settings, peer: Option<&Peer>) -> Report {
    let order = |name| settings.matrix.iter().position(|(workload, _)| workload.label().0 == name);
    let place = |name: &str| Subject::ALL.iter().position(|subject| subject.label().0 == name);
    results.measurements.sort_by_key(|measured| (order(measured.workload), place(&measured.broker)));
    let details = [
        ("consumer_kib", json!(results.consumer_kib)),
        ("disk", json!(results.disk)),
        ("launches", json!(results.launches)),
        ("warm_ups", json!(results.warm_ups)),
    ];
    let note = "Each server has one core, but two in the row on crossing cores. Unless a row says otherwise, rmq-shard \
                syncs before it acknowledges (SYNC_FLUSH), and is set against RocketMQ, which does not (ASYNC_FLUSH).";
    let report = Report {
        title: format!("rmq-shard against Apache RocketMQ {}", peer::VERSION),
        caveats: settings.caveat().into_iter().collect(),
        verdicts: verdict::verdicts(&results),
        summary: vec![verdict::peer_table(&results)],
        appendix: vec![launch_table(&results), disk_table(&results.disk), limit_table(&results)],
        setup: setup(&results, settings, peer),
        details: details.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        failures: results.failures,
        measurements: results.measurements,
    };
    report.settle_targets(["rmq-shard", "Against"], note)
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
    let limit = |workload| results.sound(Subject::Limit, workload);
    let rate = |workload| limit(workload).map(|measured| measured.per_second);
    let row = |measure: &str,
               limit: Option<f64>,
               (operation, bytes),
               bound: Bound,
               show: fn(f64) -> String| {
        let on = |space| {
            let is_it =
                |probe: &&Probe| (probe.operation, probe.bytes, probe.space) == (operation, bytes, space);
            results.disk.iter().find(is_it).and_then(bound)
        };
        let (limit, fresh, written) = (limit?, on(Space::Fresh)?, on(Space::Written)?);
        Some(vec![measure.into(), show(limit), show(fresh), show(written), figure::percent(limit / written)])
    };
    type Bound = fn(&Probe) -> Option<f64>;
    let grouped: Bound = |probe| Some(probe.per_second * disk::GROUP_MESSAGES as f64);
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
            limit(Workload::OneInFlight).and_then(|measured| measured.latency.micros_at(0.5)),
            (Operation::SyncedWrite, disk::BLOCK_BYTES),
            |probe| probe.latency.micros_at(0.5),
            figure::time,
        ),
    ];
    Table {
        title: "The limit against the disk".into(),
        note: "The last column is the limit's figure over the disk's on written space.".into(),
        columns: vec!["Measure", "The limit", "Disk, fresh", "Disk, written", "Of the disk's"],
        text_columns: 1,
        rows: rows.into_iter().flatten().collect(),
    }
}

fn setup(results: &Results, settings: &Settings, peer: Option<&Peer>) -> Vec<(String, String)> {
    let (Settings { rig, runs, .. }, run_seconds) = (settings, settings.run_seconds());
    let (broker_core, load_core) = (rig.broker_core, rig.load_core);
    let mut rows = rig.describe();
    let mut add = |item: &str, value: String| rows.push((item.into(), value));
    add(
        "Cores",
        format!(
            "broker on {broker_core}, load on {load_core}; a broker's second core is {}",
            rig.second_core()
        ),
    );
    add(
        "Load",
        format!("{QUEUES} queues, {CONNECTIONS} connections with {IN_FLIGHT} in flight, over loopback"),
    );
    add(
        "Runs",
        format!(
            "{runs} of {run_seconds} s, or until rmq-shard has rolled a segment; rates are medians, latencies are merged"
        ),
    );
    add(
        "rmq-shard",
        format!("{}; a fresh store for each run, with its caches filled before sends", rig.ours.describe()),
    );
    peer.into_iter().flat_map(Peer::describe).for_each(|(item, value)| add(&item, value));
    for warm_up in &results.warm_ups {
        let rates: Vec<String> = warm_up.per_second.iter().map(|&rate| figure::number(rate)).collect();
        let text = format!("{:.0} s; 128 B sends a second by round: {}", warm_up.seconds, rates.join("; "));
        add(&format!("Warm-up, {}", warm_up.broker), text);
    }
    rows
}
