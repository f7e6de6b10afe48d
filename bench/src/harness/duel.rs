//! One load on a warmed-up peer, and straight afterwards on ours.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::broker::{Broker, Recipe};
use super::names::NameServer;
use super::peer::Peer;
use super::rounds::repeat;
use super::terms::Terms;
use crate::load::Run;
use crate::report::figure::{self, ABSENT};
use crate::report::verdict::Verdict;
use crate::report::{Findings, Measurement, Table};

const OURS: (&str, &str) = ("ours-sync", "rmq-shard SYNC_FLUSH");
const PEER: (&str, &str) = ("peer-async", "RocketMQ ASYNC_FLUSH");
/// What a broker is expected to manage in its first run. After that, its last rate is taken.
const OUR_FIRST_GUESS: f64 = 200_000.0;
const PEER_FIRST_GUESS: f64 = 500.0;
const WARM_UP_ROUND_SECONDS: f64 = 8.0;

/// A load that both brokers are given.
pub trait Contest: Copy + PartialEq {
    /// A name and a title.
    fn label(self) -> (&'static str, &'static str);

    /// How many runs, and the seconds of each.
    fn runs(self) -> (usize, f64);

    /// Ours, all on the one core.
    fn shards(self) -> usize {
        1
    }

    /// If not, ours runs alone.
    fn needs_peer(self) -> bool {
        true
    }

    /// Whether a peer that has had `other` may go on to this.
    fn shares_peer_with(self, other: Self) -> bool;

    /// The load for one round of the peer's warm-up.
    fn warm_up(self, round: usize, seconds_left: f64) -> Self;

    fn run(self, broker: &Broker, seconds: f64, expected_per_second: f64, label: &str) -> Result<Run>;

    /// `sides` are ours and the peer.
    fn verdicts(self, sides: [Option<&Measurement>; 2]) -> Vec<Verdict>;
}

struct WarmPeer<Load> {
    broker: Broker,
    _names: NameServer,
    last_load: Load,
    /// Its last rate, by the load's name.
    per_second: BTreeMap<&'static str, f64>,
}

#[derive(Default, serde::Serialize)]
struct WarmUp {
    seconds: f64,
    /// In each round, to show whether the peer had stopped getting faster.
    per_second: Vec<f64>,
    /// The name of each round's load.
    loads: Vec<&'static str>,
}

impl WarmUp {
    /// A row of the setup for each load.
    fn describe(&self) -> Vec<(String, String)> {
        let mut rates = BTreeMap::<_, Vec<String>>::new();
        for (load, &rate) in self.loads.iter().zip(&self.per_second) {
            rates.entry(load).or_default().push(figure::number(rate));
        }
        let share = if rates.len() > 1 { "part of " } else { "" };
        let row = |(load, rates): (_, Vec<String>)| {
            let text = format!("{share}{:.0} s; a second, by round: {}", self.seconds, rates.join("; "));
            (format!("Warm-up, {load}"), text)
        };
        rates.into_iter().map(row).collect()
    }
}

pub struct Duels<'a, Load> {
    terms: &'a Terms,
    peer: Option<&'a Peer>,
    warm: Option<WarmPeer<Load>>,
}

impl<'a, Load: Contest> Duels<'a, Load> {
    pub fn new(terms: &'a Terms, peer: Option<&'a Peer>) -> Self {
        Self { terms, peer, warm: None }
    }

    pub fn stop_peer(&mut self) {
        self.warm = None;
    }

    pub fn measure(&mut self, load: Load) -> Result<Findings> {
        let peer = self.peer.filter(|_| load.needs_peer());
        let theirs = peer.map(|peer| self.theirs(peer, load)).transpose().context("the peer")?;
        let (theirs, warm_up) = theirs.map_or((None, None), |(runs, warm_up)| (Some(runs), warm_up));
        let ours = match &self.warm {
            Some(warm) => warm.broker.server.paused(|| {
                warm.broker.home.settle();
                self.ours(load)
            }),
            None => self.ours(load),
        }?;
        Ok(Findings {
            verdicts: load.verdicts([Some(&ours), theirs.as_ref()].map(|side| side?.sound())),
            measurements: std::iter::once(ours).chain(theirs).collect(),
            setup: warm_up.iter().flat_map(WarmUp::describe).collect(),
            details: json!({ "warm_up": warm_up }),
            table: None,
        })
    }

    /// The peer's side alone, if there is a peer, which is stopped afterwards.
    pub fn measure_peer(mut self, load: Load) -> Result<Findings> {
        let Some(peer) = self.peer else { return Ok(Findings::default()) };
        let (theirs, warm_up) = self.theirs(peer, load)?;
        Ok(Findings {
            measurements: vec![theirs],
            setup: warm_up.iter().flat_map(WarmUp::describe).collect(),
            details: json!({ "warm_up": warm_up }),
            ..Findings::default()
        })
    }

    /// `run` takes a run's seconds.
    fn measure_side(
        &self,
        load: Load,
        broker: (&'static str, &str),
        mut run: impl FnMut(f64) -> Result<Run>,
    ) -> Result<Measurement> {
        let (runs, seconds) = load.runs();
        repeat(load.label(), broker, self.terms.runs_or(runs), || run(seconds * self.terms.scale))
    }

    /// Every run has a fresh store, and full caches.
    fn ours(&self, load: Load) -> Result<Measurement> {
        let (rig, mut per_second) = (&self.terms.rig, OUR_FIRST_GUESS);
        let recipe = Recipe { cores: vec![rig.broker_core; load.shards()], ..Recipe::ours(rig, &[])? };
        self.measure_side(load, OURS, |seconds| {
            let run = Broker::on_fresh(rig, &recipe, |broker| {
                broker.fill_caches()?;
                load.run(broker, seconds, per_second, load.label().1)
            })?;
            let [early, again] = [run.early, run.redelivered].map(Option::unwrap_or_default);
            ensure!(early == 0, "rmq-shard fired {early} timers early");
            ensure!(again == 0, "rmq-shard gave {again} messages to POP a second time");
            per_second = run.per_second();
            Ok(run)
        })
    }

    /// Leaves the peer running, for a further row that may share it.
    fn theirs(&mut self, peer: &Peer, load: Load) -> Result<(Measurement, Option<WarmUp>)> {
        let (mut warm, warm_up) = match self.warm.take().filter(|warm| load.shares_peer_with(warm.last_load))
        {
            Some(warm) => (warm, None),
            None => {
                let mut warm = WarmPeer::launch(self.terms, peer, load)?;
                let warm_up = warm.warm_up(load, self.terms.warm_up_seconds)?;
                (warm, Some(warm_up))
            }
        };
        if load != warm.last_load {
            warm.run(load, 2.0 * self.terms.scale, "warm-up")?;
        }
        let measured = self.measure_side(load, PEER, |seconds| warm.run(load, seconds, load.label().1))?;
        self.warm = Some(warm);
        Ok((measured, warm_up))
    }
}

impl<Load: Contest> WarmPeer<Load> {
    fn launch(terms: &Terms, peer: &Peer, load: Load) -> Result<Self> {
        let names = peer.start_name_server(&terms.rig)?;
        let broker = Broker::launch(&terms.rig, &Recipe::peer(&terms.rig, peer, &names))?;
        Ok(Self { broker, _names: names, last_load: load, per_second: BTreeMap::new() })
    }

    fn run(&mut self, load: Load, seconds: f64, label: &str) -> Result<Run> {
        let per_second = self.per_second.entry(load.label().0).or_insert(PEER_FIRST_GUESS);
        let run = load.run(&self.broker, seconds, *per_second, label);
        let run = self.broker.explain(run)?;
        (*per_second, self.last_load) = (run.per_second(), load);
        Ok(run)
    }

    /// What goes wrong while it is cold is not held against it.
    fn warm_up(&mut self, load: Load, seconds: f64) -> Result<WarmUp> {
        let (started, mut warm_up) = (Instant::now(), WarmUp::default());
        while let left = seconds - warm_up.seconds
            && left > 0.0
        {
            let load = load.warm_up(warm_up.loads.len(), left);
            // A round outlasts its sends, so the last ones are shorter.
            let run = self.run(load, (left / 2.0).clamp(2.0, WARM_UP_ROUND_SECONDS), "warm-up")?;
            let (name, rate) = (load.label().0, run.per_second());
            warm_up.seconds = started.elapsed().as_secs_f64();
            warm_up.per_second.push(rate);
            warm_up.loads.push(name);
            eprintln!("  warm-up, {:.0} s: {name}, {} a second", warm_up.seconds, figure::number(rate));
        }
        Ok(warm_up)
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
