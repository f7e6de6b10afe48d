//! What a 4 KiB message takes on the disk in 100 light queues, and in one.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use crate::harness::broker::{Broker, Recipe};
use crate::harness::terms::Terms;
use crate::harness::workload::flat_out;
use crate::load::admin::Admin;
use crate::load::{self, End, Fan, Kind, MESSAGE_MARK, Run, SendPlan};
use crate::machine::Traffic;
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Measurement, Table, figure};

const BODY_BYTES: usize = 4096;
const MESSAGES: f64 = 60_000.0;
/// More than a default segment holds.
const MESSAGES_MIN: f64 = 20_000.0;
/// So many of the light queues are read whole.
const SAMPLE: u64 = 3;
const SIDES: [(u64, (&str, &str)); 2] =
    [(100, ("fan-out-100", "4 KiB, to 100 light queues")), (1, ("fan-out-1", "4 KiB, to one light queue"))];

/// Bytes are for each message.
#[derive(Serialize)]
struct Footprint {
    light_queues: u64,
    sealed_messages: usize,
    log_bytes: f64,
    index_bytes: f64,
    written_bytes: f64,
}

impl Footprint {
    fn stored_bytes(&self) -> f64 {
        self.log_bytes + self.index_bytes
    }

    fn row(&self) -> Vec<String> {
        let sizes = [self.log_bytes, self.index_bytes, self.stored_bytes(), self.written_bytes].map(bytes);
        [self.light_queues, self.sealed_messages as u64].map(figure::count).into_iter().chain(sizes).collect()
    }
}

fn bytes(value: f64) -> String {
    format!("{} B", figure::count(value.round() as u64))
}

pub fn measure(terms: &Terms) -> Result<Findings> {
    let (mut measurements, mut footprints) = (Vec::new(), Vec::new());
    for (width, label) in SIDES {
        let recipe = Recipe::ours(&terms.rig, &[])?;
        let (run, footprint) =
            Broker::on_fresh(&terms.rig, &recipe, |broker| dispatch(terms, broker, width, label.1))
                .context(label.1)?;
        measurements.push(Measurement::new(label, ("ours", "rmq-shard"), vec![run]));
        footprints.push(footprint);
    }
    let label = ("fan-out-bytes", "Disk bytes of 4 KiB to 100 light queues, against to one");
    let stored = [0, 1].map(|side| Some(footprints[side].stored_bytes()));
    Ok(Findings {
        verdicts: vec![Verdict::new(label, stored, Goal::AtMostTimes(3.0), bytes)],
        table: Some(Table {
            title: "Disk bytes for each message".into(),
            note: "What is stored is counted over the sealed segments. What is written also has snapshots, zeros \
                   and repeated blocks, and lacks the open segment's index."
                .into(),
            columns: vec!["Light queues", "Messages sealed", "Log", "Index", "Stored", "Written"],
            text_columns: 0,
            rows: footprints.iter().map(Footprint::row).collect(),
        }),
        measurements,
        details: json!(footprints),
        ..Findings::default()
    })
}

fn dispatch(terms: &Terms, broker: &Broker, width: u64, label: &str) -> Result<(Run, Footprint)> {
    let (target, fan, count) =
        (&broker.target, Fan::Shared(width), (MESSAGES * terms.scale).max(MESSAGES_MIN));
    let plan = SendPlan { kind: Kind::Light(fan), read_back: true, ..flat_out(BODY_BYTES, count as u64) };
    let before = Traffic::of(broker.server.pid())?;
    let sent = load::send_until(target, &plan, label, End::AsPlanned)?;
    let queues = sent.light_queues(fan);
    let run = sent.read_back(target)?.sound()?;
    queues.check_sample(&mut Admin::of(target)?, SAMPLE)?;
    let written_bytes = Traffic::of(broker.server.pid())?.since(before).written_bytes;

    let (mut messages, mut log_bytes, mut index_bytes) = (0, 0, 0);
    for index in broker.files().iter().filter(|file| file.path.extension().is_some_and(|end| end == "index"))
    {
        let segment = std::fs::read(index.path.with_extension("log"))?;
        messages += memchr::memmem::find_iter(&segment, MESSAGE_MARK).count();
        // The zeros at its end are space that was reserved and never used.
        log_bytes += segment.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        index_bytes += index.length_bytes;
    }
    ensure!(messages > 0, "no segment was sealed; lower mappedFileSizeCommitLog in --set");
    let footprint = Footprint {
        light_queues: width,
        sealed_messages: messages,
        log_bytes: log_bytes as f64 / messages as f64,
        index_bytes: index_bytes as f64 / messages as f64,
        written_bytes: written_bytes as f64 / run.messages as f64,
    };
    Ok((run, footprint))
}
