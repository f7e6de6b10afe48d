//! One load on a warmed-up peer, and straight afterwards on ours.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::loads::Load;
use super::options::Settings;
use crate::harness::broker::{Broker, Recipe};
use crate::harness::peer::{NameServer, Peer};
use crate::load::Run;
use crate::report::figure::{self, ABSENT};
use crate::report::{Findings, Measurement, Table};

const OURS: (&str, &str) = ("ours-sync", "rmq-shard SYNC_FLUSH");
const PEER: (&str, &str) = ("peer-async", "RocketMQ ASYNC_FLUSH");
/// What a broker is expected to manage in its first run. After that, its last rate is taken.
const OUR_FIRST_GUESS: f64 = 200_000.0;
const PEER_FIRST_GUESS: f64 = 500.0;
const WARM_UP_ROUND_SECONDS: f64 = 8.0;

/// A peer that has had one load and no other.
struct WarmPeer {
    broker: Broker,
    _names: NameServer,
    load: Load,
    per_second: f64,
}

#[derive(serde::Serialize)]
struct WarmUp {
    seconds: f64,
    /// In each round, to show whether the peer had stopped getting faster.
    per_second: Vec<f64>,
}

pub struct Duels<'a> {
    settings: &'a Settings,
    peer: Option<&'a Peer>,
    warm: Option<WarmPeer>,
}

impl<'a> Duels<'a> {
    pub fn new(settings: &'a Settings, peer: Option<&'a Peer>) -> Self {
        Self { settings, peer, warm: None }
    }

    pub fn stop_peer(&mut self) {
        self.warm = None;
    }

    pub fn measure(&mut self, load: Load) -> Result<Findings> {
        let theirs = self.peer.map(|peer| self.theirs(peer, load)).transpose().context("the peer")?;
        let (theirs, warm_up) = theirs.map_or((None, None), |(runs, warm_up)| (Some(runs), warm_up));
        let ours = match &self.warm {
            Some(warm) => warm.broker.server.paused(|| {
                warm.broker.home.settle();
                self.ours(load)
            }),
            None => self.ours(load),
        }?;
        let is_sound = |measured: &&Measurement| measured.faults().next().is_none();
        let describe = |warm_up: &WarmUp| {
            let rates: Vec<String> = warm_up.per_second.iter().map(|&rate| figure::number(rate)).collect();
            let text = format!("{:.0} s; a second, by round: {}", warm_up.seconds, rates.join("; "));
            (format!("Warm-up, {}", load.label().0), text)
        };
        Ok(Findings {
            verdicts: vec![load.verdict([Some(&ours), theirs.as_ref()].map(|side| side.filter(is_sound)))],
            measurements: std::iter::once(ours).chain(theirs).collect(),
            setup: warm_up.iter().map(describe).collect(),
            details: json!({ "warm_up": warm_up }),
            table: None,
        })
    }

    /// `run` takes a run's seconds.
    fn repeat(
        &self,
        load: Load,
        broker: (&'static str, &str),
        mut run: impl FnMut(f64) -> Result<Run>,
    ) -> Result<Measurement> {
        let (runs, seconds) = load.runs();
        let runs = (0..self.settings.runs_or(runs)).map(|_| run(seconds * self.settings.scale));
        let measured = Measurement::new(load.label(), broker, runs.collect::<Result<_>>()?);
        eprintln!("  {}: {} a second", broker.1, figure::number(measured.per_second));
        Ok(measured)
    }

    /// Every run has a fresh store.
    fn ours(&self, load: Load) -> Result<Measurement> {
        let (rig, mut per_second) = (&self.settings.rig, OUR_FIRST_GUESS);
        self.repeat(load, OURS, |seconds| {
            let mut broker = Broker::launch(rig, &Recipe::ours(rig, &[])?)?;
            let run = load.run(&broker.target, seconds, per_second, load.label().1);
            let run = broker.explain(run)?;
            let [early, again] = [run.early, run.redelivered].map(Option::unwrap_or_default);
            ensure!(early == 0, "rmq-shard fired {early} timers early");
            ensure!(again == 0, "rmq-shard gave {again} messages to POP a second time");
            per_second = run.per_second();
            Ok(run)
        })
    }

    /// Leaves the peer running, for a further row with the same warm-up.
    fn theirs(&mut self, peer: &Peer, load: Load) -> Result<(Measurement, Option<WarmUp>)> {
        let (mut warm, warm_up) = match self.warm.take().filter(|warm| warm.load == load.warm_up()) {
            Some(warm) => (warm, None),
            None => {
                let mut warm = WarmPeer::launch(self.settings, peer, load.warm_up())?;
                let warm_up = warm.warm_up(self.settings.warm_up_seconds)?;
                (warm, Some(warm_up))
            }
        };
        if load != warm.load {
            warm.run(load, 2.0 * self.settings.scale, "warm-up")?;
        }
        let measured = self.repeat(load, PEER, |seconds| warm.run(load, seconds, load.label().1))?;
        self.warm = Some(warm);
        Ok((measured, warm_up))
    }
}

impl WarmPeer {
    fn launch(settings: &Settings, peer: &Peer, load: Load) -> Result<Self> {
        let names = peer.start_name_server(&settings.rig)?;
        let broker = Broker::launch(&settings.rig, &Recipe::peer(&settings.rig, peer, &names))?;
        Ok(Self { broker, _names: names, load, per_second: PEER_FIRST_GUESS })
    }

    fn run(&mut self, load: Load, seconds: f64, label: &str) -> Result<Run> {
        let run = load.run(&self.broker.target, seconds, self.per_second, label);
        let run = self.broker.explain(run)?;
        self.per_second = run.per_second();
        Ok(run)
    }

    /// What goes wrong while it is cold is not held against it.
    fn warm_up(&mut self, seconds: f64) -> Result<WarmUp> {
        let (started, mut per_second) = (Instant::now(), Vec::new());
        while let left = seconds - started.elapsed().as_secs_f64()
            && left > 0.0
        {
            // A round outlasts its sends, so the last ones are shorter.
            self.run(self.load, (left / 2.0).clamp(2.0, WARM_UP_ROUND_SECONDS), "warm-up")?;
            eprintln!(
                "  warm-up, {:.0} s: {} a second",
                started.elapsed().as_secs_f64(),
                figure::number(self.per_second)
            );
            per_second.push(self.per_second);
        }
        Ok(WarmUp { seconds: started.elapsed().as_secs_f64(), per_second })
    }
}

pub fn strays_table(measurements: &[Measurement]) -> Table {
    let row = |measured: &Measurement| {
        let total = |count: fn(&Run) -> Option<u64>| {
            measured.runs.iter().map(count).sum::<Option<u64>>().map_or(ABSENT.into(), figure::count)
        };
        vec![
            measured.workload_title.clone(),
            measured.broker_title.clone(),
            total(|run| Some(run.messages)),
            total(|run| Some(run.doubled + run.redelivered.unwrap_or(0))),
            total(|run| run.early),
        ]
    };
    Table {
        title: "Twice or early".into(),
        note: "Over all runs. RocketMQ may fire a timer early and repeat a POP; either would fail rmq-shard's row.".into(),
        columns: vec!["Workload", "Broker", "Messages", "Came twice", "Came early"],
        text_columns: 2,
        rows: measurements.iter().map(row).collect(),
    }
}
