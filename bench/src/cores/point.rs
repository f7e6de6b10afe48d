//! One number of executors, idle and under load.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use crate::harness::broker::{Broker, Launch, Recipe};
use crate::harness::http::Metrics;
use crate::harness::process::pin_thread;
use crate::harness::rounds::repeat;
use crate::harness::terms::Terms;
use crate::harness::workload::{CONNECTIONS, TOPIC, Workload};
use crate::load::admin::Admin;
use crate::load::{self, Lane, Run, SendPlan, Target};
use crate::machine;
use crate::report::Measurement;

const RUNS: usize = 3;
const RUN_SECONDS: f64 = 5.0;
const IDLE_SECONDS: f64 = 5.0;
const WORKLOAD: (&str, &str) = ("cores", "128 B, 256 in flight for each executor");

pub struct Placement<'a> {
    pub executors: usize,
    /// If there are fewer than executors, those are dealt to them in turn.
    pub broker_cores: &'a [usize],
    /// Each has one thread of the generator.
    pub load_cores: &'a [usize],
}

impl Placement<'_> {
    pub fn name(&self) -> String {
        format!("executors-{}", self.executors)
    }
}

#[derive(Serialize)]
pub struct Point {
    pub executors: usize,
    pub cores: usize,
    pub load_threads: usize,
    pub idle: Idle,
    pub per_second: f64,
    pub cpu_us_per_message: Option<f64>,
    /// Of the busiest thread.
    pub load_cpu_share: f64,
    /// By run.
    pub loaded: Vec<Loaded>,
}

/// On an empty store.
#[derive(Serialize)]
pub struct Idle {
    pub launch: Launch,
    pub threads: usize,
    pub open_files: usize,
    pub rings: usize,
    /// Of one core.
    pub cpu_share: f64,
    pub store_mib: f64,
}

#[derive(Serialize)]
pub struct Loaded {
    pub peak_resident_mib: f64,
    pub open_files: usize,
    pub rings: usize,
    /// By shard or by core.
    pub queues: Vec<f64>,
    pub connections: Vec<f64>,
    pub messages: Vec<f64>,
    pub busy_seconds: Vec<f64>,
}

impl Point {
    /// Every run has a fresh store.
    pub fn measure(terms: &Terms, placement: &Placement) -> Result<(Self, Measurement)> {
        let &Placement { executors, broker_cores, load_cores } = placement;
        let cores = broker_cores.iter().copied().cycle().take(executors).collect();
        let recipe = Recipe { cores, ..Recipe::ours(&terms.rig, &[])? };
        let title = format!("rmq-shard, {executors} on {}", broker_cores.len());

        let idle = Broker::on_fresh(&terms.rig, &recipe, |broker| Idle::measure(broker, terms.scale))?;
        let mut loaded = Vec::new();
        let measured = repeat(WORKLOAD, (&placement.name(), &title), terms.runs_or(RUNS), || {
            let load = |broker: &mut Broker| load(broker, placement, RUN_SECONDS * terms.scale);
            let (run, state) = Broker::on_fresh(&terms.rig, &recipe, load)?;
            loaded.push(state);
            Ok(run)
        })?;
        let point = Self {
            executors,
            cores: broker_cores.len(),
            load_threads: load_cores.len(),
            idle,
            per_second: measured.per_second,
            cpu_us_per_message: measured.broker_cpu_us_per_message,
            load_cpu_share: measured.load_cpu_share,
            loaded,
        };
        Ok((point, measured))
    }
}

impl Idle {
    fn measure(broker: &Broker, scale: f64) -> Result<Self> {
        let (launch, pid) = (broker.measure_launch()?, broker.server.pid());
        let (cpu, started) = (machine::process_cpu(pid)?, Instant::now());
        std::thread::sleep(Duration::from_secs_f64(IDLE_SECONDS * scale));
        let store_bytes: u64 = broker.files().iter().map(|file| file.allocated_bytes).sum();
        Ok(Self {
            launch,
            cpu_share: (machine::process_cpu(pid)? - cpu).div_duration_f64(started.elapsed()),
            threads: machine::threads(pid)?,
            open_files: machine::open_files(pid)?,
            rings: machine::rings(pid)?,
            store_mib: store_bytes as f64 / f64::from(1 << 20),
        })
    }
}

/// One thread's part of the load: a topic and its connections for each of some executors.
struct Share {
    core: usize,
    target: Target,
    lanes: Vec<Lane>,
}

fn shares(broker: &Broker, placement: &Placement) -> Result<Vec<Share>> {
    let (mut admin, threads) = (Admin::of(&broker.target)?, placement.load_cores.len());
    let mut shares = Vec::new();
    for (thread, &core) in placement.load_cores.iter().enumerate() {
        let topics = Some((placement.executors - thread).div_ceil(threads));
        let target = Target { topic: format!("{TOPIC}{thread}-"), topics, ..broker.target.clone() };
        admin.ensure_topics(&target)?;
        shares.push(Share { core, target, lanes: Vec::new() });
    }
    drop(admin);
    // The broker should see it closed before it deals the load's connections.
    std::thread::sleep(Duration::from_millis(100));
    for Share { target, lanes, .. } in &mut shares {
        let count = CONNECTIONS * target.topics.unwrap_or(1);
        *lanes = (0..count).map(|_| Lane::open(target)).collect::<Result<_>>()?;
    }
    Ok(shares)
}

fn load(broker: &mut Broker, placement: &Placement, seconds: f64) -> Result<(Run, Loaded)> {
    let (http, pid, shares) = (broker.http()?, broker.server.pid(), shares(broker, placement)?);
    let before = Metrics::of(http)?;
    let sent = in_parallel(shares, |Share { core, target, lanes }| {
        pin_thread(core)?;
        let plan = SendPlan { connections: lanes.len(), ..Workload::Send128.sends(seconds) };
        let label = if core == placement.load_cores[0] { WORKLOAD.1 } else { "" };
        Ok((core, load::send_on(&target, &plan, label, lanes)?, target))
    })?;
    let after = Metrics::of(http)?;
    let growth = |name, label| {
        let (after, before) = (after.by(name, label)?, before.by(name, label)?);
        anyhow::Ok(after.iter().zip(before).map(|(after, before)| after - before).collect())
    };
    let loaded = Loaded {
        peak_resident_mib: machine::process_mib(pid, "VmHWM")?,
        open_files: machine::open_files(pid)?,
        rings: machine::rings(pid)?,
        queues: after.by("queues", "shard")?,
        connections: before.by("connections", "core")?,
        messages: growth("appended_messages_total", "shard")?,
        busy_seconds: growth("core_busy_seconds_total", "core")?,
    };
    let runs =
        in_parallel(sent, |(core, sent, target)| pin_thread(core).and_then(|()| sent.read_back(&target)))?;
    Ok((runs.into_iter().reduce(Run::beside).expect("at least one thread"), loaded))
}

fn in_parallel<In: Send, Out: Send>(
    inputs: Vec<In>,
    work: impl Fn(In) -> Result<Out> + Sync,
) -> Result<Vec<Out>> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(inputs.into_iter().map(|input| scope.spawn(move || work(input))));
        threads
            .into_iter()
            .map(|thread| thread.join().expect("the thread has printed why it panicked"))
            .collect()
    })
}
