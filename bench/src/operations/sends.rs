//! Sends flat out while somebody watches, while nobody does, and on an earlier build.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::watcher::{CONSOLE_POLL, Looks, SCRAPE};
use crate::harness::broker::{Broker, Program, Recipe};
use crate::harness::rig::Ours;
use crate::harness::rounds::in_turns;
use crate::harness::terms::Terms;
use crate::harness::workload::Workload;
use crate::load::{self, Run};
use crate::report::figure::{self, or_absent};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Measurement, Table};
use crate::security::paired;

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

pub fn measure(terms: &Terms, earlier: Option<&Path>) -> Result<Findings> {
    let paths = Vec::from_iter([SCRAPE].into_iter().chain(CONSOLE_POLL).map(str::to_owned));
    let (side_count, mut looks) = (2 + usize::from(earlier.is_some()), Looks::default());
    let mut runs = Vec::from_iter((0..side_count).map(|_| Vec::new()));
    for side in in_turns(side_count, terms.runs_or(ROUNDS)) {
        let (title, plan) = (SIDES[side].1, Workload::Send1k.sends(RUN_SECONDS * terms.scale));
        let send = |broker: &Broker| load::send(&broker.target, &plan, title).and_then(Run::sound);
        let (run, mut broker) = match earlier.filter(|_| side == 2) {
            Some(binary) => launch_earlier(terms, binary).map(|broker| (send(&broker), broker))?,
            None => {
                let (broker, http) = super::launch(&terms.rig)?;
                (looks.during((http, if side == 0 { &paths } else { &[] }), PERIOD, || send(&broker)), broker)
            }
        };
        let run = broker.explain(run).context(title)?;
        eprintln!("  {title}: {} a second", figure::number(run.per_second()));
        runs[side].push(run);
    }
    let measurements = runs
        .into_iter()
        .zip(SIDES)
        .map(|(runs, side)| Measurement::new(Workload::Send1k.label(), side, runs));
    let measurements = Vec::from_iter(measurements);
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

/// It gets none of --set, whose keys it may not know.
fn launch_earlier(terms: &Terms, binary: &Path) -> Result<Broker> {
    let program = Program::Ours(Ours { binary: std::path::absolute(binary)?, settings: Vec::new() });
    Broker::launch(&terms.rig, &Recipe { program, ..Recipe::ours(&terms.rig, &[])? })
}

fn rounds(watched: &Measurement, others: &[Measurement]) -> Table {
    let row = |other: &Measurement| {
        let (share, error) = paired(watched, other);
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
