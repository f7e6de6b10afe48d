//! Batches of 100 on a batch queue, beside Apache RocketMQ's and beside the disk alone.

use anyhow::{Result, ensure};
use serde_json::json;

use super::BODY_BYTES;
use crate::harness::broker::Broker;
use crate::harness::disk::{self, Probe};
use crate::harness::duel::{Contest, Duels};
use crate::harness::peer::Peer;
use crate::harness::terms::Terms;
use crate::harness::workload::flat_out;
use crate::load::admin::Admin;
use crate::load::{self, Run, SendPlan};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Measurement, figure, median};

/// A run ends early rather than store more than this.
const RUN_BYTES_MAX: usize = 1 << 30;
const DISK_PROBES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Batches {
    OfAHundred,
    /// They take the peer through the same code, and its long warm-up does not fill the disk.
    OfTwo,
}

impl Contest for Batches {
    fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::OfAHundred => ("batches", "128 B in batches of 100"),
            Self::OfTwo => ("batches-of-two", "128 B in batches of 2"),
        }
    }

    fn runs(self) -> (usize, f64) {
        (3, 3.0)
    }

    fn shares_peer_with(self, _: Self) -> bool {
        true
    }

    fn warm_up(self, _: usize, _: f64) -> Self {
        Self::OfTwo
    }

    fn run(self, broker: &Broker, seconds: f64, _: f64, label: &str) -> Result<Run> {
        Admin::of(&broker.target)?.ensure_topic(&broker.target, "+queue.type=BatchCQ")?;
        let plan = SendPlan {
            batch: if self == Self::OfAHundred { 100 } else { 2 },
            seconds: Some(seconds),
            read_back: self == Self::OfAHundred,
            ..flat_out(BODY_BYTES, (RUN_BYTES_MAX / load::batched_bytes(BODY_BYTES)) as u64)
        };
        let run = load::send(&broker.target, &plan, label)?;
        if plan.read_back {
            let is_packed = Admin::of(&broker.target)?.has_packed_batch(&broker.target)?;
            ensure!(is_packed, "the broker stored the batches message by message");
        }
        Ok(run)
    }

    fn verdicts(self, sides: [Option<&Measurement>; 2]) -> Vec<Verdict> {
        let label = ("batches-per-second", "128 B messages a second on a batch queue, against RocketMQ");
        let rates = sides.map(|side| Some(side?.per_second));
        vec![Verdict::new(label, rates, Goal::AtLeastTimes(5.0), figure::number)]
    }
}

pub fn measure(terms: &Terms, peer: Option<&Peer>) -> Result<Findings> {
    let mut findings = Duels::new(terms, peer).measure(Batches::OfAHundred)?;
    let probe = |_| terms.rig.on_broker_core(|| disk::synced_stream(&terms.rig));
    let probes: Vec<Probe> = (0..terms.runs_or(DISK_PROBES)).map(probe).collect::<Result<_>>()?;
    let ours = findings.verdicts[0].ours.map(|rate| rate * load::batched_bytes(BODY_BYTES) as f64 / 1e6);
    findings.verdicts.push(Verdict::new(
        ("batches-megabytes", "The bytes of those batches, against the disk's synced writes"),
        [ours, median(probes.iter().map(Probe::megabytes_per_second))],
        Goal::AtLeastPercent(80.0),
        figure::megabytes_per_second,
    ));
    findings.details["disk"] = json!(probes);
    Ok(findings)
}
