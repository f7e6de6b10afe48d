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
use trial::{Trial, WarmUp};

use crate::harness::broker::Launch;
use crate::harness::disk;
use crate::harness::peer::Peer;
use crate::harness::process::Scratch;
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

    /// Takes one measurement, and returns a line about it.
    fn take(&mut self, trial: &mut Trial, subject: Subject, workload: Workload) -> Result<String> {
        if workload == Workload::Launch {
            self.launches.insert(subject.label().0, trial.launches()?);
            return Ok(or_absent(self.launch(subject, |launch| launch.first_answer_us), figure::time));
        }
        let measured = trial.measure(workload)?;
        let p50 = or_absent(measured.latency.micros_at(0.5), figure::time);
        let line = format!("{} a second, p50 {p50}", figure::number(measured.per_second));
        self.measurements.push(measured);
        Ok(line)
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
    for &(subject, ref workloads) in &settings.matrix {
        eprintln!("{}", subject.label().1);
        let mut trial = Trial::new(subject, &settings, peer.as_ref())?;
        for &workload in workloads {
            let outcome = results.take(&mut trial, subject, workload);
            interrupt::check()?;
            let line = outcome.unwrap_or_else(|error| {
                results.failures.push(format!("{}, {}: {error:#}", workload.label().1, subject.label().1));
                format!("failed: {error:#}")
            });
            eprintln!("  {}: {}", workload.label().1, printable(&line));
        }
        results.warm_ups.extend(trial.warm_up.take());
    }
    Ok(summary::report(results, &settings, peer.as_ref()))
}
