//! Real processes under kills, pauses and partitions, judged by what official clients saw. See docs/nemesis.md.

mod checker;
mod cluster;
mod history;
#[allow(dead_code, reason = "the scenarios belong to the clients' tests")]
#[path = "../clients/java.rs"]
mod java;
mod load;
mod nemesis;
mod network;
#[allow(dead_code, reason = "the scenarios belong to the clients' tests")]
#[path = "../clients/programs.rs"]
mod programs;
mod server;
mod soak;
#[path = "../support/mod.rs"]
mod support;
mod totals;

use std::fs;
use std::path::PathBuf;
use std::str::FromStr;

use crate::cluster::{Cluster, Shape};
use crate::history::Entry;
use crate::load::{HISTORY, Load};
use crate::nemesis::Nemesis;
use crate::totals::Totals;

/// A long run starts afresh after so many, which bounds its stores and the history of a failure.
const FAILOVERS_PER_ROUND: usize = 25;
const FINDINGS_SHOWN: usize = 20;

#[test]
fn a_dledger_group_loses_nothing() {
    run(Shape::DLedger);
}

#[test]
fn a_group_under_controllers_loses_nothing() {
    run(Shape::Controller);
}

fn run(shape: Shape) {
    let failovers = variable("NEMESIS_FAILOVERS").unwrap_or(4);
    let first_seed = first_seed();
    let mut totals = Totals::default();
    for (round, done) in (0..failovers).step_by(FAILOVERS_PER_ROUND).enumerate() {
        let seed = first_seed.wrapping_add(round as u64);
        totals.add(&run_round(shape, seed, FAILOVERS_PER_ROUND.min(failovers - done)));
        println!("{shape:?}, so far: {totals}");
    }
}

fn run_round(shape: Shape, seed: u64, failovers: usize) -> Totals {
    let folder = new_folder(&format!("{shape:?}"), seed);
    let cluster = Cluster::start(shape, &folder, "grpcServerPort=0\n");
    let load = Load::start(&cluster, &folder, ("nemesis", "nemesis.Main"), seed);
    let mut nemesis = Nemesis::new(cluster, load, seed);
    nemesis.cause_failovers(failovers);
    let finished = nemesis.finish();
    drop(nemesis);

    let text = fs::read_to_string(folder.join(HISTORY)).unwrap();
    let totals = judge(&history::parse(&text), finished, failovers);
    fs::remove_dir_all(folder).unwrap();
    totals
}

fn new_folder(title: &str, seed: u64) -> PathBuf {
    // Not /tmp: it is often a tmpfs, and the store needs O_DIRECT.
    let folder = tempfile::Builder::new().prefix("nemesis-").tempdir_in(env!("CARGO_TARGET_TMPDIR"));
    let folder = folder.unwrap().keep();
    println!(
        "{title}: NEMESIS_SEED={seed}. A failure leaves history, logs and stores in {}",
        folder.display()
    );
    folder
}

/// The checker's findings come first, since they may explain why a run was not `finished`.
fn judge(history: &[Entry], finished: Result<(), String>, failovers: usize) -> Totals {
    let findings = checker::check(history);
    findings.iter().take(FINDINGS_SHOWN).for_each(|finding| println!("{finding}"));
    assert_eq!(finished, Ok(()), "the run did not come to rest");
    assert!(findings.is_empty(), "the history breaks a promise {} times", findings.len());
    let totals = Totals::of(history);
    let lacking = totals.lacking(failovers);
    assert!(lacking.is_empty(), "too few {lacking:?} among {totals}");
    totals
}

fn first_seed() -> u64 {
    variable("NEMESIS_SEED").unwrap_or_else(|| u64::from(fastrand::u32(..)))
}

fn variable<T: FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}
