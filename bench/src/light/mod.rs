//! Measures light queues, MQTT beside mosquitto, and batch queues beside Apache RocketMQ's.

mod batches;
mod fan_out;
mod million;
mod mqtt;

use anyhow::Result;
use clap::ValueEnum;

use crate::harness::mosquitto::Mosquitto;
use crate::harness::terms::{DuelOptions, chosen};
use crate::report::Report;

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
    terms: DuelOptions,
}

pub fn run(options: &Options) -> Result<Report> {
    let rows = chosen(&options.only);
    let terms = options.terms.resolve(rows.contains(&Row::Batches))?;
    let peer = terms.fetch_peer()?;
    let has_mqtt = rows.iter().any(|row| matches!(row, Row::Mqtt | Row::Idle));
    let mosquitto = (has_mqtt && options.terms.allows_peer()).then(Mosquitto::find).transpose()?;
    let mut report = terms.begin("Light queues, MQTT and batch queues", peer.as_ref())?;
    report.setup.extend(mosquitto.iter().map(|it| ("mosquitto".into(), format!("{}, defaults", it.version))));

    report.add_rows(rows, |row| match row {
        Row::Million => million::measure(&terms),
        Row::FanOut => fan_out::measure(&terms),
        Row::Mqtt => mqtt::measure_rate(&terms, mosquitto.as_ref()),
        Row::Idle => mqtt::measure_idle(&terms, mosquitto.as_ref()),
        Row::Batches => batches::measure(&terms, peer.as_ref()),
    })?;
    let note = "Each broker has one core. rmq-shard syncs before it acknowledges; RocketMQ does not, and mosquitto \
                stores nothing. Of the two targets for batches, one is enough.";
    Ok(report.settle_targets(["rmq-shard", "Against"], note))
}
