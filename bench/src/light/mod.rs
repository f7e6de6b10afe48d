//! Measures light queues, MQTT beside mosquitto, and batch queues beside Apache RocketMQ's.

mod batches;
mod fan_out;
mod million;
mod mqtt;

use anyhow::Result;
use clap::ValueEnum;

use crate::harness::mosquitto::Mosquitto;
use crate::harness::peer::Peer;
use crate::harness::terms::{TermsOptions, chosen};
use crate::report::{Report, verdict};

const BODY_BYTES: usize = 128;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    Million,
    FanOut,
    Mqtt,
    Idle,
    Batches,
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only these rows [default: all]
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    only: Vec<Row>,
    #[command(flatten)]
    terms: TermsOptions,
}

/// A row that fails is noted in the report and settles no target, and the others still run.
pub fn run(options: &Options) -> Result<Report> {
    let rows = chosen(&options.only);
    let terms = options.terms.resolve(rows.contains(&Row::Batches))?;
    let peer = terms.runs_peer.then(|| Peer::fetch(&terms.rig.peer_cache, "--without peer")).transpose()?;
    let has_mqtt = rows.iter().any(|row| matches!(row, Row::Mqtt | Row::Idle));
    let mosquitto = (has_mqtt && options.terms.allows_peer()).then(Mosquitto::find).transpose()?;
    terms.rig.move_to_load_core()?;
    let mut report = terms.begin_report("Light queues, MQTT and batch queues", peer.as_ref());
    report.setup.extend(mosquitto.iter().map(|it| ("mosquitto".into(), format!("{}, defaults", it.version))));

    let mut verdicts = Vec::new();
    for row in rows {
        verdicts.extend(match row {
            Row::Million => report.add_row("million", || million::measure(&terms))?,
            Row::FanOut => report.add_row("fan-out", || fan_out::measure(&terms))?,
            Row::Mqtt => report.add_row("mqtt", || mqtt::measure_rate(&terms, mosquitto.as_ref()))?,
            Row::Idle => report.add_row("idle", || mqtt::measure_idle(&terms, mosquitto.as_ref()))?,
            Row::Batches => report.add_row("batches", || batches::measure(&terms, peer.as_ref()))?,
        });
    }
    let note = "Each broker has one core. rmq-shard syncs before it acknowledges; RocketMQ does not, and mosquitto \
                stores nothing. Of the two targets for batches, one is enough.";
    report.summary.insert(0, verdict::table(&verdicts, ["rmq-shard", "Against"], note));
    report.details.insert("targets".into(), verdict::to_json(&verdicts, "against"));
    Ok(report)
}
