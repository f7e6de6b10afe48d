//! Sends spread over 100,000 queues against 16, and what an idle queue costs.

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::messages_in;
use crate::harness::broker::{Broker, Launch, Recipe};
use crate::harness::rounds::measure_in_turns;
use crate::harness::terms::Terms;
use crate::harness::workload::{QUEUES, Workload, flat_out};
use crate::load::admin::Admin;
use crate::load::{self, Run, SendPlan};
use crate::machine;
use crate::report::figure::{self, ABSENT};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Table};

const MANY: usize = 100_000;
const SIDES: [(usize, (&str, &str)); 2] =
    [(QUEUES, ("few-queues", "16 queues")), (MANY, ("many-queues", "100,000 queues"))];
const LOADS: [(Workload, usize, (&str, &str)); 2] = [
    (Workload::Send128, 128, ("queues-128", "128 B sends a second, 100,000 queues against 16")),
    (Workload::Send1k, 1024, ("queues-1k", "1 KiB sends a second, 100,000 queues against 16")),
];
const ROUNDS: usize = 3;
const ROUNDS_MAX: usize = 10;
/// Five default segments. A run is rounded to whole passes over the queues.
const RUN_BYTES: f64 = (320 << 20) as f64;
/// Above this share of its core, the generator may be what is measured.
const LOAD_CPU_MAX: f64 = 0.85;

#[derive(Serialize)]
struct Footprint {
    queues: usize,
    open_files: usize,
    store_files: usize,
    after_restart: Launch,
}

/// Both stores at one stage. They hold the same messages, so the difference is that of the queues.
#[derive(Serialize)]
struct Idle {
    after: &'static str,
    stores: [Footprint; 2],
    anonymous_bytes_per_queue: f64,
    resident_bytes_per_queue: f64,
}

pub fn measure(terms: &Terms) -> Result<Findings> {
    let (recipe, rounds) = (Recipe::ours(&terms.rig, &[])?, terms.runs_or(ROUNDS));
    ensure!(rounds <= ROUNDS_MAX, "over {ROUNDS_MAX} rounds would take too much of the disk; lower --runs");
    let mut brokers = [prepare(terms, &recipe, SIDES[0].0)?, prepare(terms, &recipe, SIDES[1].0)?];
    let young = Idle::measure("A message each", &mut brokers, &recipe)?;
    // The stores are kept throughout, so further rounds are shorter ones.
    let run_bytes = RUN_BYTES * (terms.scale * rounds as f64).min(ROUNDS as f64) / rounds as f64;
    let mut findings = Findings::default();
    for (workload, body_bytes, label) in LOADS {
        let passes = messages_in(run_bytes, &brokers[0].target, body_bytes) as f64 / MANY as f64;
        let plan = flat_out(body_bytes, (passes.round() as u64).max(1) * MANY as u64);
        let sides = measure_in_turns(workload.label(), &SIDES.map(|side| side.1), rounds, |side| {
            let run = load::send(&brokers[side].target, &plan, SIDES[side].1.1).and_then(Run::sound);
            brokers[side].explain(run)
        })?;
        let (few, many) = (&sides[0], &sides[1]);
        let load_share = few.load_cpu_share.max(many.load_cpu_share);
        ensure!(
            load_share <= LOAD_CPU_MAX,
            "the load generator took {} of its core, so it may have been the limit",
            figure::percent(load_share)
        );
        let rates = [Some(many.per_second), Some(few.per_second)];
        findings.verdicts.push(Verdict::new(label, rates, Goal::AtLeastPercent(70.0), figure::number));
        findings.measurements.extend(sides);
    }
    let idle = [young, Idle::measure("All the runs", &mut brokers, &recipe)?];
    findings.table = Some(table(&idle));
    findings.details = json!(idle);
    Ok(findings)
}

/// Makes topics of 16 queues, and checks that each queue takes a message and gives it back.
fn prepare(terms: &Terms, recipe: &Recipe, queues: usize) -> Result<Broker> {
    let mut broker = Broker::launch(&terms.rig, recipe)?;
    broker.target.topics = Some(queues / QUEUES);
    let plan = SendPlan { read_back: true, ..flat_out(128, MANY as u64) };
    let first = load::send(&broker.target, &plan, "a message for each queue").and_then(Run::sound);
    broker.explain(first)?;
    Ok(broker)
}

fn footprint(broker: &mut Broker, recipe: &Recipe) -> Result<Footprint> {
    let (open_files, store_files) = (machine::open_files(broker.server.pid())?, broker.files().len());
    broker.restart(recipe, Admin::ping)?;
    let after_restart = broker.measure_launch()?;
    Ok(Footprint { queues: broker.target.all_queues(), open_files, store_files, after_restart })
}

impl Idle {
    fn measure(after: &'static str, [few, many]: &mut [Broker; 2], recipe: &Recipe) -> Result<Self> {
        let stores = [footprint(few, recipe)?, footprint(many, recipe)?];
        let per_queue = |mib: fn(&Launch) -> f64| {
            let [few, many] = stores.each_ref().map(|store| mib(&store.after_restart));
            (many - few) * f64::from(1 << 20) / (MANY - QUEUES) as f64
        };
        Ok(Self {
            after,
            anonymous_bytes_per_queue: per_queue(|idle| idle.idle_anonymous_mib),
            resident_bytes_per_queue: per_queue(|idle| idle.idle_resident_mib),
            stores,
        })
    }

    fn rows(&self) -> [Vec<String>; 2] {
        let row = |store: &Footprint, per_queue| {
            vec![
                self.after.into(),
                figure::count(store.queues as u64),
                figure::count(store.open_files as u64),
                figure::count(store.store_files as u64),
                figure::time(store.after_restart.first_answer_us),
                figure::mebibytes(store.after_restart.idle_anonymous_mib),
                figure::mebibytes(store.after_restart.idle_resident_mib),
                per_queue,
            ]
        };
        [
            row(&self.stores[0], ABSENT.into()),
            row(&self.stores[1], format!("{:.0} B", self.resident_bytes_per_queue)),
        ]
    }
}

fn table(idle: &[Idle]) -> Table {
    Table {
        title: "Idle queues".into(),
        note:
            "Both stores hold the same messages, in topics of 16 queues. Files are counted before a restart, \
               and memory after it."
                .into(),
        columns: vec![
            "After",
            "Queues",
            "Open files",
            "Store's files",
            "Restart",
            "Anonymous",
            "Resident",
            "Per queue",
        ],
        text_columns: 1,
        rows: idle.iter().flat_map(Idle::rows).collect(),
    }
}
