//! A broker with no replicas, in turn with an earlier build.

use std::path::Path;

use anyhow::Result;

use super::{announce, sound_rate};
use crate::harness::broker::{Broker, Program, Recipe};
use crate::harness::rig::Ours;
use crate::harness::rounds::alternating;
use crate::harness::terms::Terms;
use crate::harness::workload::Workload;
use crate::load::{self, Run};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Measurement, figure};

const ROUNDS: usize = 6;
const RUN_SECONDS: f64 = 1.5;
const SIDES: [(&str, &str); 2] = [("ours-lone", "rmq-shard, no replicas"), ("earlier", "The earlier build")];
/// Each with its verdict's name and title.
const WORKLOADS: [(Workload, (&str, &str)); 2] = [
    (Workload::Send128, ("lone-128-per-second", "128 B sends a second with no replicas, against before")),
    (Workload::Send1k, ("lone-1k-per-second", "1 KiB sends a second with no replicas, against before")),
];

pub fn measure(terms: &Terms, earlier: &Path) -> Result<Findings> {
    let now = Recipe::ours(&terms.rig, &[])?;
    // It gets none of --set, whose keys it may not know.
    let earlier = Ours { binary: std::path::absolute(earlier)?, settings: Vec::new() };
    let recipes = [now.clone(), Recipe { program: Program::Ours(earlier), ..now }];
    let mut findings = Findings::default();
    for (workload, verdict) in WORKLOADS {
        let mut runs: [Vec<Run>; 2] = Default::default();
        for side in alternating(terms.runs_or(ROUNDS)) {
            let mut broker = Broker::launch(&terms.rig, &recipes[side])?;
            let run =
                load::send(&broker.target, &workload.sends(RUN_SECONDS * terms.scale), workload.label().1);
            runs[side].push(announce(SIDES[side].1, broker.explain(run)?));
        }
        let sides = [0, 1]
            .map(|side| Measurement::new(workload.label(), SIDES[side], std::mem::take(&mut runs[side])));
        let rates = sides.each_ref().map(sound_rate);
        findings.verdicts.push(Verdict::new(verdict, rates, Goal::AtLeastPercent(95.0), figure::number));
        findings.measurements.extend(sides);
    }
    Ok(findings)
}
