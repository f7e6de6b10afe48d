//! The same sends to the peer's group, warmed up, and straight afterwards to ours.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;

use super::RUN_MESSAGES_MAX;
use crate::harness::group::{Group, Side};
use crate::harness::peer::Peer;
use crate::harness::rounds::{announce, repeat};
use crate::harness::terms::Terms;
use crate::harness::workload::Workload;
use crate::interrupt;
use crate::load::SendPlan;
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Measurement, figure, printable};

const RUNS: usize = 3;
const RUN_SECONDS: f64 = 3.0;
const WARM_UP_ROUND_SECONDS: f64 = 12.0;
const WORKLOAD: Workload = Workload::Send1k;

pub fn measure(terms: &Terms, peer: Option<&Peer>) -> Result<Findings> {
    let plan = SendPlan { count: Some(RUN_MESSAGES_MAX), ..WORKLOAD.sends(RUN_SECONDS * terms.scale) };
    let mut findings = Findings::default();
    let theirs =
        peer.map(|peer| theirs(terms, peer, &plan, &mut findings)).transpose().context("the peer")?;
    let ours = repeat(WORKLOAD.label(), Side::Ours.label(), terms.runs_or(RUNS), || {
        Group::launch(&terms.rig, Side::Ours)?.send(&plan, WORKLOAD.label().1)
    })?;
    findings.verdicts.push(Verdict::new(
        ("sends-per-second", "1 KiB sends a second, against RocketMQ"),
        [ours.sound_rate(), theirs.as_ref().and_then(Measurement::sound_rate)],
        Goal::AtLeastTimes(8.0),
        figure::number,
    ));
    findings.measurements.extend(std::iter::once(ours).chain(theirs));
    Ok(findings)
}

/// The group is stopped afterwards, not suspended: its members would wake up to an election.
fn theirs(terms: &Terms, peer: &Peer, plan: &SendPlan, findings: &mut Findings) -> Result<Measurement> {
    let mut group = Group::launch(&terms.rig, Side::Peer(peer))?;
    let rates = warm_up(&mut group, terms.warm_up_seconds)?;
    let shown: Vec<String> = rates.iter().copied().map(figure::number).collect();
    let text = format!(
        "{:.0} s on both cores; 128 B sends a second by round: {}",
        terms.warm_up_seconds,
        shown.join("; ")
    );
    findings.setup.push(("Warm-up".into(), text));
    findings.details = json!({ "warm_up": { "seconds": terms.warm_up_seconds, "per_second": rates } });

    group.confine()?;
    group.send(plan, "warm-up")?;
    repeat(WORKLOAD.label(), Side::Peer(peer).label(), terms.runs_or(RUNS), || {
        group.send(plan, WORKLOAD.label().1)
    })
}

/// Returns each round's rate. Small bodies keep the stores small. What goes wrong is not held against it.
fn warm_up(group: &mut Group, seconds: f64) -> Result<Vec<f64>> {
    let (started, mut rates) = (Instant::now(), Vec::new());
    while let left = seconds - started.elapsed().as_secs_f64()
        && left > 0.0
    {
        match group.send(&Workload::Send128.sends(left.clamp(1.0, WARM_UP_ROUND_SECONDS)), "warm-up") {
            Ok(run) => rates.push(announce("warm-up", run).per_second()),
            Err(error) => {
                interrupt::check()?;
                eprintln!("  warm-up: {}", printable(&format!("{error:#}")));
                group.await_whole()?;
            }
        }
    }
    Ok(rates)
}
