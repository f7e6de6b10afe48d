//! Sends flat out while somebody watches, while nobody does, and on an earlier build.

use std::time::Duration;

use anyhow::Result;

use super::watcher::{CONSOLE_POLL, Looks};
use crate::harness::broker::{Broker, Recipe};
use crate::harness::http::METRICS;
use crate::harness::rig::Ours;
use crate::harness::rounds::measure_in_turns;
use crate::harness::terms::Terms;
use crate::harness::workload::Workload;
use crate::load::{self, Run};
use crate::report::figure::{self, or_absent};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Measurement, Table};

const ROUNDS: usize = 10;
/// A whole number of periods.
const RUN_SECONDS: f64 = 2.0;
const PERIOD: Duration = Duration::from_secs(1);
const GOAL: Goal = Goal::AtLeastPercent(97.0);
const SIDES: [(&str, &str); 3] = [
    ("watched", "Scraped, with the console open"),
    ("unwatched", "Nobody looking"),
    ("earlier", "The earlier build"),
];
/// The first side against each of the others.
const VERDICTS: [(&str, &str); 2] = [
    ("watched-to-unwatched", "1 KiB sends a second, against nobody looking"),
    ("watched-to-earlier", "1 KiB sends a second, against the earlier build"),
];

pub fn measure(terms: &Terms, earlier: Option<&Ours>) -> Result<Findings> {
    let paths = Vec::from_iter([METRICS].into_iter().chain(CONSOLE_POLL).map(str::to_owned));
    let (rig, sides, mut looks) =
        (&terms.rig, &SIDES[..2 + usize::from(earlier.is_some())], Looks::default());
    let plan = Workload::Send1k.sends(RUN_SECONDS * terms.scale);
    let measurements = measure_in_turns(Workload::Send1k.label(), sides, terms.runs_or(ROUNDS), |side| {
        let recipe = Recipe::of(rig, earlier.filter(|_| side == 2).unwrap_or(&rig.ours));
        let send = |broker: &Broker| load::send(&broker.target, &plan, SIDES[side].1).and_then(Run::sound);
        Broker::on_fresh(rig, &recipe, |broker| match side {
            0 => looks.during((broker.http()?, &paths), PERIOD, || send(broker)),
            _ => send(broker),
        })
    })?;
    let (watched, others) = measurements.split_first().expect("two sides");
    let verdict = |(other, label): (&Measurement, _)| {
        Verdict::new(label, [Some(watched.per_second), Some(other.per_second)], GOAL, figure::number)
    };
    Ok(Findings {
        verdicts: others.iter().zip(VERDICTS).map(verdict).collect(),
        table: Some(rounds(watched, others)),
        details: serde_json::json!({ "paths": paths, "looks": looks.times }),
        measurements,
        ..Findings::default()
    })
}

fn rounds(watched: &Measurement, others: &[Measurement]) -> Table {
    let row = |other: &Measurement| {
        let (share, error) = watched.paired_with(other);
        let cpu = [watched, other].map(|it| or_absent(it.broker_cpu_us_per_message, figure::time));
        let shares = [Some(share), error].map(|it| or_absent(it, |it| format!("{:.1}%", it * 100.0)));
        [other.broker_title.clone()].into_iter().chain(shares).chain(cpu).collect()
    };
    Table {
        title: "Round by round".into(),
        note: "Each watched run is set against the other run of its round. A share within two standard errors of 97% \
               settles nothing; raise --runs."
            .into(),
        columns: vec!["Against", "Share of its rate", "Standard error", "CPU/message, watched", "CPU/message, against"],
        text_columns: 1,
        rows: others.iter().map(row).collect(),
    }
}
