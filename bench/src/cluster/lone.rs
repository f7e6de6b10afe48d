//! A broker with no replicas, in turn with an earlier build.

use anyhow::Result;

use crate::harness::broker::{Broker, Recipe};
use crate::harness::rig::Ours;
use crate::harness::rounds::measure_in_turns;
use crate::harness::terms::Terms;
use crate::harness::workload::Workload;
use crate::load;
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, figure};

const ROUNDS: usize = 6;
const RUN_SECONDS: f64 = 1.5;
const SIDES: [(&str, &str); 2] = [("ours-lone", "rmq-shard, no replicas"), ("earlier", "The earlier build")];
/// Each with its verdict's name and title.
const WORKLOADS: [(Workload, (&str, &str)); 2] = [
    (Workload::Send128, ("lone-128-per-second", "128 B sends a second with no replicas, against before")),
    (Workload::Send1k, ("lone-1k-per-second", "1 KiB sends a second with no replicas, against before")),
];

pub fn measure(terms: &Terms, earlier: &Ours) -> Result<Findings> {
    let (rig, mut findings) = (&terms.rig, Findings::default());
    let recipes = [&rig.ours, earlier].map(|ours| Recipe::of(rig, ours));
    for (workload, verdict) in WORKLOADS {
        let plan = workload.sends(RUN_SECONDS * terms.scale);
        let sides = measure_in_turns(workload.label(), &SIDES, terms.runs_or(ROUNDS), |side| {
            Broker::on_fresh(rig, &recipes[side], |broker| {
                load::send(&broker.target, &plan, workload.label().1)
            })
        })?;
        let rates = [0, 1].map(|side| sides[side].sound_rate());
        findings.verdicts.push(Verdict::new(verdict, rates, Goal::AtLeastPercent(95.0), figure::number));
        findings.measurements.extend(sides);
    }
    Ok(findings)
}
