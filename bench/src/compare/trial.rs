//! Puts one broker through its workloads.

use std::time::Instant;

use anyhow::{Result, bail};

use super::matrix::Subject;
use super::options::Settings;
use crate::harness::broker::{Broker, Launch, Program, Recipe};
use crate::harness::names::NameServer;
use crate::harness::peer::Peer;
use crate::harness::workload::{Workload, drain_plan};
use crate::load::{self, Run, SendPlan, Target};
use crate::report::figure;

/// One round of the warm-up: each workload with its seconds. Small messages keep the store small.
const WARM_UP_ROUND: [(Workload, f64); 5] = [
    (Workload::Send128, 10.0),
    (Workload::Send1k, 2.0),
    (Workload::Drain, 2.0),
    (Workload::OneInFlight, 2.0),
    (Workload::FixedRate, 1.0),
];
/// On a fast machine a step of the warm-up ends early rather than store more than this.
const WARM_UP_BYTES_PER_SECOND: f64 = 40e6;
/// Unmeasured load before each of the peer's runs, while it catches up with what fell due as it was suspended.
const WAKE_UP_SECONDS: f64 = 1.5;

#[derive(serde::Serialize)]
pub struct WarmUp {
    pub broker: &'static str,
    pub seconds: f64,
    /// Of 128 B sends in each round, to show whether the peer had stopped getting faster.
    pub per_second: Vec<f64>,
}

/// What the runs of one workload have given so far.
#[derive(Default)]
pub struct Takes {
    pub launches: Vec<Launch>,
    pub runs: Vec<Run>,
}

/// Ours starts afresh for every run. The peer is warmed up once, and kept.
pub struct Trial<'a> {
    pub subject: Subject,
    settings: &'a Settings,
    broker: Option<Broker>,
    peer: Option<(&'a Peer, NameServer)>,
    pub warm_up: Option<WarmUp>,
}

impl<'a> Trial<'a> {
    pub fn new(subject: Subject, settings: &'a Settings, peer: Option<&'a Peer>) -> Result<Self> {
        let peer = match peer.filter(|_| subject.is_peer()) {
            Some(peer) => Some((peer, peer.start_name_server(&settings.rig)?)),
            None => None,
        };
        Ok(Self { subject, settings, broker: None, peer, warm_up: None })
    }

    /// Gives one of `trials` the machine: a peer beside it is suspended, with nothing left to write back.
    pub fn alone(trials: &mut [Self], side: usize, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (before, rest) = trials.split_at_mut(side);
        let (trial, after) = rest.split_first_mut().expect("a side among the trials");
        match before.iter().chain(&*after).find_map(|other| other.broker.as_ref()) {
            Some(peer) => peer.server.paused(|| {
                peer.home.settle();
                work(trial)
            }),
            None => work(trial),
        }
    }

    /// Adds one run or launch.
    pub fn take(&mut self, workload: Workload, takes: &mut Takes) -> Result<()> {
        let taken = match workload {
            Workload::Launch => {
                self.relaunch().and_then(Broker::measure_launch).map(|launch| takes.launches.push(launch))
            }
            _ => self.run(workload, takes.runs.len()).map(|run| takes.runs.push(run)),
        };
        match self.broker.take_if(|_| taken.is_err() || !self.subject.is_peer()) {
            Some(mut broker) => broker.explain(taken),
            None => taken,
        }
    }

    fn run(&mut self, workload: Workload, index: usize) -> Result<Run> {
        let target = self.prepare(workload)?;
        let Settings { run_seconds, drain_messages, .. } = *self.settings;
        let (label, sends) = (workload.label().1, workload.sends(run_seconds));
        if workload != Workload::Drain {
            return load::send(&target, &sends, label);
        }
        if index == 0 || !self.subject.is_peer() {
            let fill = SendPlan { seconds: None, count: Some(drain_messages), ..sends };
            if let Some(fault) = load::send(&target, &fill, "filling")?.faults().first() {
                bail!("while filling the topic, {fault}");
            }
        }
        load::drain(&target, &drain_plan(drain_messages, run_seconds), label)
    }

    fn prepare(&mut self, workload: Workload) -> Result<Target> {
        let target = match &self.broker {
            Some(broker) if self.subject.is_peer() => broker.target.clone(),
            _ => self.relaunch()?.target.clone(),
        };
        if self.subject.is_peer() && self.warm_up.is_none() {
            self.warm_up = Some(self.warm(&target)?);
        }
        if self.subject.is_peer() {
            warm_step(&target, workload, WAKE_UP_SECONDS, "waking")?;
        }
        Ok(target)
    }

    fn relaunch(&mut self) -> Result<&Broker> {
        (self.broker, self.warm_up) = (None, None);
        let rig = &self.settings.rig;
        let program = match &self.peer {
            Some((peer, names)) => Program::Peer(peer, names),
            None => Program::Ours(rig.ours.clone()),
        };
        let cores = match self.subject {
            Subject::OursTwoShards => vec![rig.broker_core; 2],
            Subject::OursTwoCores => vec![rig.broker_core, rig.load_core],
            _ => vec![rig.broker_core],
        };
        let recipe = Recipe { program, cores, flush_disk_type: self.subject.flush_disk_type() };
        Ok(self.broker.insert(Broker::launch(rig, &recipe)?))
    }

    fn warm(&self, target: &Target) -> Result<WarmUp> {
        let full_rounds =
            self.settings.warm_up_seconds / WARM_UP_ROUND.iter().map(|step| step.1).sum::<f64>();
        let (rounds, scale) = (full_rounds.ceil() as usize, full_rounds / full_rounds.ceil());
        let (started, mut per_second) = (Instant::now(), Vec::new());
        for round in 1..=rounds {
            let label = format!("warm-up {round}/{rounds}");
            for (workload, seconds) in WARM_UP_ROUND {
                let run = warm_step(target, workload, seconds * scale, &label)?;
                if workload == Workload::Send128 {
                    eprintln!("  {label}: {} sends a second", figure::number(run.per_second()));
                    per_second.push(run.per_second());
                }
            }
        }
        Ok(WarmUp { broker: self.subject.label().0, seconds: started.elapsed().as_secs_f64(), per_second })
    }
}

fn warm_step(target: &Target, workload: Workload, seconds: f64, label: &str) -> Result<Run> {
    if workload == Workload::Drain {
        return load::drain(target, &drain_plan(16_000, seconds), label);
    }
    let plan = workload.sends(seconds);
    let count =
        WARM_UP_BYTES_PER_SECOND * seconds / load::record_bytes(&target.topic, plan.body_bytes) as f64;
    // A cold peer cannot keep a schedule, so its long polls are warmed with a few sends in flight.
    let in_flight = if plan.end_to_end { 1 } else { plan.in_flight };
    let plan = SendPlan { count: Some(count.ceil() as u64), rate: None, in_flight, read_back: false, ..plan };
    load::send(target, &plan, label)
}
