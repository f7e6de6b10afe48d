//! Puts one server through its workloads.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::crossing;
use super::matrix::Subject;
use super::options::Settings;
use crate::harness::broker::{Broker, Launch, Program, Recipe};
use crate::harness::names::NameServer;
use crate::harness::peer::Peer;
use crate::harness::workload::{Workload, drain_plan, flat_out};
use crate::load::{self, Run, SendPlan, Target};
use crate::machine;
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
const BUSY_POLL: &str = "busyPollMicros=200";
const IDLE_CONSUMERS: usize = 10_000;
/// Before the broker's memory is read.
const IDLE_SETTLE: Duration = Duration::from_secs(1);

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
    pub consumer_kib: Vec<f64>,
}

/// Ours and the limit start afresh for every run. The peer is warmed up once, and suspended between its runs.
pub struct Trial<'a> {
    pub subject: Subject,
    settings: &'a Settings,
    peer: Option<&'a Peer>,
    kept: Option<(Broker, NameServer)>,
    pub warm_up: Option<WarmUp>,
}

impl<'a> Trial<'a> {
    pub fn new(subject: Subject, settings: &'a Settings, peer: Option<&'a Peer>) -> Self {
        Self { subject, settings, peer: peer.filter(|_| subject.is_peer()), kept: None, warm_up: None }
    }

    pub fn is_cold_peer(&self) -> bool {
        self.peer.is_some() && self.warm_up.is_none()
    }

    /// Adds one run or launch.
    pub fn take(&mut self, workload: Workload, takes: &mut Takes) -> Result<()> {
        let rig = &self.settings.rig;
        let Some(peer) = self.peer else {
            return Broker::on_fresh(rig, &self.recipe(None)?, |broker| {
                self.measure(broker, workload, takes)
            });
        };
        let (mut broker, names) = match self.kept.take().filter(|_| workload != Workload::Launch) {
            Some(kept) => kept,
            None => {
                let names = peer.start_name_server(rig)?;
                self.warm_up = None;
                (Broker::launch(rig, &self.recipe(Some(Program::Peer(peer, &names)))?)?, names)
            }
        };
        broker.server.signal(Signal::CONT)?;
        let taken =
            self.wake(&broker.target, workload).and_then(|()| self.measure(&mut broker, workload, takes));
        broker.explain(taken)?;
        // It leaves the core to the others, with nothing left to write back.
        broker.server.signal(Signal::STOP)?;
        broker.home.settle();
        self.kept = Some((broker, names));
        Ok(())
    }

    fn recipe<'r>(&self, peer: Option<Program<'r>>) -> Result<Recipe<'r>> {
        let rig = &self.settings.rig;
        let program = match (peer, self.subject) {
            (Some(peer), _) => peer,
            (None, Subject::Limit) => Program::Limit,
            (None, Subject::OursBusyPoll) => Program::Ours(rig.ours.with_fixed(&[BUSY_POLL.into()])?),
            (None, _) => Program::Ours(rig.ours.clone()),
        };
        let second_core =
            if self.subject == Subject::OursTwoShards { rig.broker_core } else { rig.second_core() };
        let cores = [rig.broker_core, second_core][..self.subject.shards()].to_vec();
        Ok(Recipe { program, cores, flush_disk_type: self.subject.flush_disk_type() })
    }

    fn measure(&self, broker: &mut Broker, workload: Workload, takes: &mut Takes) -> Result<()> {
        let run = match workload {
            Workload::Launch => return broker.measure_launch().map(|launch| takes.launches.push(launch)),
            Workload::Drain => {
                self.drain(&broker.target, takes.runs.is_empty() || !self.subject.is_peer())?
            }
            _ if self.subject == Subject::OursBesideIdle => {
                // Memory comes first, as filling the caches leaves freed memory for the consumers to use.
                let (pid, idle) =
                    (broker.server.pid(), Target { topic: "Idle".into(), ..broker.target.clone() });
                let resident_kib = || {
                    std::thread::sleep(IDLE_SETTLE);
                    machine::process_mib(pid, "VmRSS").map(|mib| mib * 1024.0)
                };
                let before_kib = resident_kib()?;
                load::beside_idle_consumers(&idle, IDLE_CONSUMERS, || {
                    takes.consumer_kib.push((resident_kib()? - before_kib) / IDLE_CONSUMERS as f64);
                    self.send(broker, workload)
                })?
            }
            _ => self.send(broker, workload)?,
        };
        takes.runs.push(run);
        Ok(())
    }

    fn send(&self, broker: &mut Broker, workload: Workload) -> Result<Run> {
        if self.subject.is_ours() && self.subject != Subject::OursCold && !self.settings.is_quick {
            broker.fill_caches()?;
        }
        let (plan, target) = (self.settings.sends(self.subject, workload), broker.target.clone());
        let lanes = match workload {
            Workload::Crossing => crossing::lanes(
                &target,
                broker.http()?,
                plan.connections,
                self.subject == Subject::OursCrossing,
            )?,
            _ => Vec::new(),
        };
        load::send_on(&target, &plan, workload.label().1, lanes)?.read_back(&target)
    }

    fn drain(&self, target: &Target, fills: bool) -> Result<Run> {
        let messages = self.settings.drain_messages();
        if fills {
            let plan = SendPlan { read_back: true, ..flat_out(1024, messages) };
            load::send(target, &plan, "filling")?.sound().context("while filling the topic")?;
        }
        load::drain(target, &drain_plan(messages, self.settings.run_seconds()), Workload::Drain.label().1)
    }

    /// Readies the peer for a run.
    fn wake(&mut self, target: &Target, workload: Workload) -> Result<()> {
        if workload == Workload::Launch {
            return Ok(());
        }
        if self.warm_up.is_none() {
            self.warm_up = Some(self.warm(target)?);
        }
        warm_step(target, workload, WAKE_UP_SECONDS, "waking").map(drop)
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
