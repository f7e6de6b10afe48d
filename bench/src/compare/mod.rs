//! Runs rmq-shard and Apache RocketMQ in turn on the same core, and measures the disk under them.

mod matrix;
mod options;
mod summary;
mod trial;
mod verdict;

use std::collections::BTreeMap;

use anyhow::Result;
use matrix::Subject;
pub use options::Options;
use trial::{Takes, Trial, WarmUp};

use crate::harness::broker::Launch;
use crate::harness::disk;
use crate::harness::peer::Peer;
use crate::harness::process::Scratch;
use crate::harness::rounds::in_turns;
use crate::harness::workload::Workload;
use crate::interrupt;
use crate::report::figure::{self, or_absent};
use crate::report::{Measurement, Report, median, printable};

#[derive(Default)]
struct Results {
    disk: Vec<disk::Probe>,
    launches: BTreeMap<&'static str, Vec<Launch>>,
    warm_ups: Vec<WarmUp>,
    measurements: Vec<Measurement>,
    failures: Vec<String>,
}

impl Results {
    /// The measurement, if it was taken and had no fault.
    fn sound(&self, subject: Subject, workload: Workload) -> Option<&Measurement> {
        let names = (subject.label().0, workload.label().0);
        let found = self.measurements.iter().find(|measured| (measured.broker, measured.workload) == names);
        found.filter(|measured| measured.faults().next().is_none())
    }

    fn launch(&self, subject: Subject, figure: fn(&Launch) -> f64) -> Option<f64> {
        median(self.launches.get(subject.label().0)?.iter().map(figure))
    }

    /// The trials take turns, run by run. A trial that fails is noted, and the others go on.
    fn take(&mut self, trials: &mut [Trial], workload: Workload, runs: usize) -> Result<()> {
        let mut outcomes = Vec::from_iter(trials.iter().map(|_| Ok(Takes::default())));
        for side in in_turns(trials.len(), runs) {
            if let Ok(takes) = &mut outcomes[side]
                && let Err(error) = Trial::alone(trials, side, |trial| trial.take(workload, takes))
            {
                outcomes[side] = Err(error);
            }
            interrupt::check()?;
        }
        for (trial, outcome) in trials.iter().zip(outcomes) {
            let title = format!("{}, {}", workload.label().1, trial.subject.label().1);
            let line =
                outcome.map(|takes| self.keep(trial.subject, workload, takes)).unwrap_or_else(|error| {
                    self.failures.push(format!("{title}: {error:#}"));
                    format!("failed: {error:#}")
                });
            eprintln!("{title}: {}", printable(&line));
        }
        Ok(())
    }

    /// Returns a line about the measurement.
    fn keep(&mut self, subject: Subject, workload: Workload, takes: Takes) -> String {
        if workload == Workload::Launch {
            self.launches.insert(subject.label().0, takes.launches);
            return or_absent(self.launch(subject, |launch| launch.first_answer_us), figure::time);
        }
        let measured = Measurement::new(workload.label(), subject.label(), takes.runs);
        let p50 = or_absent(measured.latency.micros_at(0.5), figure::time);
        let line = format!("{} a second, p50 {p50}", figure::number(measured.per_second));
        self.measurements.push(measured);
        line
    }
}

/// A workload that fails is noted in the report, and the others still run.
pub fn run(options: &Options) -> Result<Report> {
    let settings = options.resolve()?;
    let rig = &settings.rig;
    let peer = settings.runs_peer().then(|| Peer::fetch(&rig.peer_cache, "--only ours")).transpose()?;
    let mut results = Results::default();
    if settings.measures_disk {
        eprintln!("{}", Workload::Disk.label().1);
        results.disk = rig.on_broker_core(|| disk::measure(Scratch::create(&rig.data)?.path()))?;
    }
    rig.move_to_load_core()?;
    for heat in Subject::HEATS {
        let entered = |subject: &Subject| settings.matrix.iter().find(|(other, _)| other == subject);
        let entered = Vec::from_iter(heat.iter().filter_map(entered));
        let trials = entered.iter().map(|&&(subject, _)| Trial::new(subject, &settings, peer.as_ref()));
        let mut trials = trials.collect::<Result<Vec<_>>>()?;
        for &workload in entered.first().map_or(&[][..], |(_, workloads)| workloads) {
            results.take(&mut trials, workload, settings.runs)?;
        }
        results.warm_ups.extend(trials.into_iter().filter_map(|trial| trial.warm_up));
    }
    Ok(summary::report(results, &settings, peer.as_ref()))
}
