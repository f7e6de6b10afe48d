//! Measures what TLS, access control and the audit trail cost a load of sends.

mod side;

use anyhow::{Context, Result};
use side::{Kit, Side};

use crate::harness::broker::Broker;
use crate::harness::duel::{Contest, Duels};
use crate::harness::rounds::measure_in_turns;
use crate::harness::terms::{DuelOptions, Terms, chosen};
use crate::harness::workload::Workload;
use crate::load::{self, Run};
use crate::report::figure::{self, or_absent};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Measurement, Report, Table, median};

/// Many short runs in turn even out a machine's drift better than a few long ones.
const ROUNDS: usize = 8;
const RUN_SECONDS: f64 = 1.5;
/// A generator that is this busy may be what limits a rate.
const LOAD_SHARE_MAX: f64 = 0.8;
const AUDIT_COST_PERCENT_MAX: f64 = 3.0;

#[derive(clap::Args)]
pub struct Options {
    /// Run only these sides [default: all]
    #[arg(long, value_delimiter = ',', value_name = "SIDES")]
    only: Vec<Side>,
    #[command(flatten)]
    terms: DuelOptions,
}

/// The one load, as the peer gets it.
#[derive(Clone, Copy, PartialEq)]
struct Sends;

impl Contest for Sends {
    fn label(self) -> (&'static str, &'static str) {
        Workload::Send1k.label()
    }

    fn runs(self) -> (usize, f64) {
        (3, 3.0)
    }

    fn shares_peer_with(self, _: Self) -> bool {
        true
    }

    fn warm_up(self, _: usize, _: f64) -> Self {
        self
    }

    fn run(self, broker: &Broker, seconds: f64, _: f64, label: &str) -> Result<Run> {
        load::send(&broker.target, &Workload::Send1k.sends(seconds), label)
    }

    fn verdicts(self, _: [Option<&Measurement>; 2]) -> Vec<Verdict> {
        Vec::new()
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let sides = chosen(&options.only);
    let terms = options.terms.resolve(sides.contains(&Side::All))?;
    let peer = terms.fetch_peer()?;
    let mut report = terms.begin("Security", peer.as_ref())?;

    // A side that cannot start should not cost the peer's warm-up first.
    let kit = Kit::new(&terms.rig)?;
    sides.iter().try_for_each(|&side| kit.launch(side).map(drop).context(side.label().1))?;
    if peer.is_some() {
        report.add_row("peer", || Duels::new(&terms, peer.as_ref()).measure_peer(Sends))?;
    }
    report.add_row("ours", || measure(&terms, &kit, &sides))?;

    report.verdicts = verdicts(&report.measurements);
    report.summary.push(costs(&report.measurements));
    report.caveats.extend(caveats(&report.measurements));
    let note = "Each broker has one core. rmq-shard syncs before it acknowledges (SYNC_FLUSH). RocketMQ does not \
                (ASYNC_FLUSH), and has no TLS, access control or audit.";
    Ok(report.settle_targets(["rmq-shard", "Against"], note))
}

/// Every run has a fresh store.
fn measure(terms: &Terms, kit: &Kit, sides: &[Side]) -> Result<Findings> {
    let (labels, mut checked) = (Vec::from_iter(sides.iter().map(|side| side.label())), Vec::new());
    let measurements = measure_in_turns(Sends.label(), &labels, terms.runs_or(ROUNDS), |index| {
        let (side, mut broker) = (sides[index], kit.launch(sides[index])?);
        let run = Sends.run(&broker, RUN_SECONDS * terms.scale, 0.0, side.label().1);
        let run = broker.explain(run)?;
        if !checked.contains(&side) {
            kit.check_trail(side, &broker)?;
            checked.push(side);
        }
        Ok(run)
    })?;
    Ok(Findings { measurements, ..Findings::default() })
}

/// Unless one of its runs had a fault.
fn find<'a>(measurements: &'a [Measurement], name: &str) -> Option<&'a Measurement> {
    measurements.iter().find(|measured| measured.broker == name)?.sound()
}

fn verdicts(measurements: &[Measurement]) -> Vec<Verdict> {
    let [plain, audit, all] = [Side::Plain, Side::Audit, Side::All].map(|side| side.label().0);
    let verdict = |label, names: [&str; 2], goal| {
        Verdict::new(
            label,
            names.map(|name| Some(find(measurements, name)?.per_second)),
            goal,
            figure::number,
        )
    };
    vec![
        verdict(("all-to-plain", "All three on, against all off"), [all, plain], Goal::AtLeastPercent(65.0)),
        verdict(
            ("all-to-peer", "All three on, against RocketMQ"),
            [all, "peer-async"],
            Goal::AtLeastTimes(5.0),
        ),
        verdict(
            ("audit-to-plain", "Audit alone, against all off"),
            [audit, plain],
            Goal::AtLeastPercent(100.0 - AUDIT_COST_PERCENT_MAX),
        ),
    ]
}

fn costs(measurements: &[Measurement]) -> Table {
    let plain = find(measurements, Side::Plain.label().0);
    let row = |side: Side| {
        let (measured, plain) = (find(measurements, side.label().0)?, plain?);
        let (share, error) = measured.paired_with(plain);
        let load_us =
            median(measured.runs.iter().map(|run| run.load_cpu_seconds * 1e6 / run.messages as f64));
        Some(vec![
            measured.broker_title.clone(),
            format!("{:.1}%", share * 100.0),
            or_absent(error, |error| format!("{:.1}%", error * 100.0)),
            or_absent(measured.broker_cpu_us_per_message, figure::time),
            or_absent(load_us, figure::time),
        ])
    };
    Table {
        title: "Round by round".into(),
        note: "Each run is set against the plain run of its round. The broker's CPU time for a message does not depend \
               on how fast the generator is."
            .into(),
        columns: vec!["Side", "Share of the plain rate", "Standard error", "Broker CPU/message", "Load CPU/message"],
        text_columns: 1,
        rows: chosen::<Side>(&[]).into_iter().filter_map(row).collect(),
    }
}

fn caveats(measurements: &[Measurement]) -> Vec<String> {
    let is_busy = |measured: &&Measurement| measured.load_cpu_share >= LOAD_SHARE_MAX;
    let mut caveats = Vec::from_iter(measurements.iter().filter(is_busy).map(|measured| {
        let (title, share) = (&measured.broker_title, figure::percent(measured.load_cpu_share));
        format!("{title}: the load generator used {share} of its core, so it may have been the limit.")
    }));
    if let [Some(audit), Some(plain)] =
        [Side::Audit, Side::Plain].map(|side| find(measurements, side.label().0))
        && let (share, Some(error)) = audit.paired_with(plain)
        && ((1.0 - share) * 100.0 - AUDIT_COST_PERCENT_MAX).abs() < 200.0 * error
    {
        caveats
            .push("The audit trail's target is within this run's noise; raise --runs to settle it.".into());
    }
    caveats
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(side: Side, counts: [u64; 3], load_cpu_seconds: f64) -> Measurement {
        let run = |messages| Run { messages, seconds: 1.0, load_cpu_seconds, ..Run::default() };
        Measurement::new(Sends.label(), side.label(), counts.map(run).into())
    }

    #[test]
    fn a_busy_generator_and_a_target_within_the_noise_are_said() {
        let plain = || measured(Side::Plain, [1000, 2000, 1500], 0.2);
        assert_eq!(caveats(&[plain(), measured(Side::Audit, [991, 1980, 1485], 0.2)]), [""; 0]);
        let said = caveats(&[plain(), measured(Side::Audit, [1100, 1800, 1485], 0.9)]);
        assert!(said[0].contains("used 90% of its core") && said[1].contains("noise"), "{said:?}");
    }
}
