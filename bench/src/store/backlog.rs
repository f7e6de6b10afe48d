//! Drains a backlog ten times the memory budget, against the disk's own read rate.

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::{BUDGET_MIB, budget_setting, filling};
use crate::harness::broker::{Broker, Recipe};
use crate::harness::disk::ReadProbe;
use crate::harness::terms::Terms;
use crate::harness::workload::CONNECTIONS;
use crate::load::admin::Admin;
use crate::load::{self, DrainPlan, Run, Target};
use crate::machine::Traffic;
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Measurement, Table, figure, median};

const ROUNDS: usize = 3;
pub const ONE_PASS: DrainPlan =
    DrainPlan { connections: CONNECTIONS, messages_per_pull: 32, last: None, seconds: None };

/// All in MB/s.
#[derive(Serialize)]
struct Rates {
    bodies: f64,
    messages: f64,
    broker_reads: f64,
    disk_before: f64,
    disk_after: f64,
}

/// Stores bodies of 1 KiB that add up to ten times the budget, and returns their number.
pub fn fill(terms: &Terms, target: &Target) -> Result<u64> {
    let count = ((10 * BUDGET_MIB * 1024) as f64 * terms.scale) as u64;
    Ok(load::send(target, &filling(count), "filling the backlog")?.sound()?.messages)
}

pub fn measure(terms: &Terms) -> Result<Findings> {
    let recipe = Recipe::ours(&terms.rig, &[budget_setting()])?;
    let drains = Broker::on_fresh(&terms.rig, &recipe, |broker| fill_and_drain(terms, &recipe, broker))?;
    let (runs, rates): (Vec<Run>, Vec<Rates>) = drains.into_iter().unzip();
    let ours = median(rates.iter().map(|rates| rates.messages));
    let disk = median(rates.iter().map(|rates| (rates.disk_before + rates.disk_after) / 2.0));
    let label = ("backlog-mb", "Draining ten times the budget, against the disk's reads");
    let row = |(index, rates): (usize, &Rates)| {
        let figures = [rates.bodies, rates.messages, rates.broker_reads, rates.disk_before, rates.disk_after];
        std::iter::once((index + 1).to_string()).chain(figures.map(figure::number)).collect()
    };
    Ok(Findings {
        verdicts: vec![Verdict::new(
            label,
            [ours, disk],
            Goal::AtLeastPercent(60.0),
            figure::megabytes_per_second,
        )],
        table: Some(Table {
            title: "Draining a backlog, in MB/s".into(),
            note:
                "The target counts the messages that were delivered, with their headers and properties, and \
                   not the bytes that the broker read to get them."
                    .into(),
            columns: vec!["Run", "Bodies", "Messages", "Read by the broker", "Disk before", "Disk after"],
            text_columns: 1,
            rows: rates.iter().enumerate().map(row).collect(),
        }),
        measurements: vec![Measurement::new(("backlog", "Draining a backlog"), ("ours", "rmq-shard"), runs)],
        details: json!(rates),
        ..Findings::default()
    })
}

fn fill_and_drain(terms: &Terms, recipe: &Recipe, broker: &mut Broker) -> Result<Vec<(Run, Rates)>> {
    let stored = fill(terms, &broker.target)?;
    let mut probe = ReadProbe::create(&terms.rig)?;
    let mut disk_rate = || terms.rig.on_broker_core(|| Ok(probe.read()?.megabytes_per_second()));
    let round = |_| {
        // A new process has nothing cached.
        broker.restart(recipe, Admin::ping)?;
        broker.home.settle();
        let (disk_before, traffic) = (disk_rate()?, Traffic::of(broker.server.pid())?);
        let run = load::drain(&broker.target, &ONE_PASS, "draining")?;
        let traffic = Traffic::of(broker.server.pid())?.since(traffic);
        ensure!(run.messages == stored, "{} messages were drained of {stored} stored", run.messages);
        let bytes = [run.body_bytes, run.record_bytes.unwrap_or(0), traffic.read_bytes];
        let [bodies, messages, broker_reads] = bytes.map(|bytes| bytes as f64 / run.seconds / 1e6);
        Ok((run, Rates { bodies, messages, broker_reads, disk_before, disk_after: disk_rate()? }))
    };
    (0..terms.runs_or(ROUNDS)).map(round).collect()
}
