//! Runs rmq-shard, Apache RocketMQ and the limit in turn on the same core, and measures the disk under them.

mod crossing;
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
    /// What each idle consumer added to the resident memory, by run.
    consumer_kib: Vec<f64>,
    warm_ups: Vec<WarmUp>,
    measurements: Vec<Measurement>,
    failures: Vec<String>,
}

impl Results {
    /// The measurement, if it was taken and had no fault.
    fn sound(&self, subject: Subject, workload: Workload) -> Option<&Measurement> {
        let names = (subject.label().0, workload.label().0);
        self.measurements.iter().find(|measured| (&*measured.broker, measured.workload) == names)?.sound()
    }

    fn launch(&self, subject: Subject, figure: fn(&Launch) -> f64) -> Option<f64> {
        median(self.launches.get(subject.label().0)?.iter().map(figure))
    }

    /// The trials take turns, run by run. A trial that fails is noted, and the others go on.
    fn take(&mut self, trials: &mut [&mut Trial], workload: Workload, runs: usize) -> Result<()> {
        let mut outcomes = Vec::from_iter(trials.iter().map(|_| Ok(Takes::default())));
        for side in in_turns(trials.len(), runs) {
            if let Ok(takes) = &mut outcomes[side]
                && let Err(error) = trials[side].take(workload, takes)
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
        self.consumer_kib.extend(takes.consumer_kib);
        let measured = Measurement::new(workload.label(), subject.label(), takes.runs);
        let p50 = or_absent(measured.latency.micros_at(0.5), figure::time);
        let cpu = or_absent(measured.broker_cpu_us_per_message, figure::time);
        let line = format!("{} a second, p50 {p50}, CPU {cpu}", figure::number(measured.per_second));
        self.measurements.push(measured);
        line
    }
}

/// A workload that fails is noted in the report, and the others still run.
pub fn run(options: &Options) -> Result<Report> {
    let settings = options.resolve()?;
    let rig = &settings.rig;
    let peer = settings.runs_peer().then(|| Peer::fetch(&rig.peer_cache, "--only ours,limit")).transpose()?;
    let mut results = Results::default();
    if settings.measures_disk {
        eprintln!("{}", Workload::Disk.label().1);
        results.disk = rig.on_broker_core(|| disk::measure(Scratch::create(&rig.data)?.path()))?;
    }
    rig.move_to_load_core()?;
    let mut trials = Subject::ALL.map(|subject| Trial::new(subject, &settings, peer.as_ref()));
    for (workload, subjects) in &settings.matrix {
        let mut entered = Vec::from_iter(trials.iter_mut().filter(|trial| subjects.contains(&trial.subject)));
        // A cold peer goes first, so that its warm-up does not come between the others' runs.
        entered.sort_by_key(|trial| !trial.is_cold_peer());
        results.take(&mut entered, *workload, settings.runs)?;
    }
    results.warm_ups.extend(trials.into_iter().filter_map(|trial| trial.warm_up));
    Ok(summary::report(results, &settings, peer.as_ref()))
}
