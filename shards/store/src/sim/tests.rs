use std::panic::catch_unwind;

use rmq_sim::seeds::Simulation;

use super::scenario::{HOLDING, simulate, simulate_full_disk};
use super::spans::SPANS;
use super::{Bug, PLANTED};

const QUICK_SEEDS: std::ops::Range<u64> = 0..64;
const QUICK_HOLDING_SEEDS: std::ops::Range<u64> = HOLDING..HOLDING + 20;
const QUICK_SPAN_SEEDS: std::ops::Range<u64> = SPANS..SPANS + 24;
const SPAN_BUGS: [Bug; 5] = [
    Bug::ReplayBatchAsOne,
    Bug::NoteProgressEarly,
    Bug::HurryTombstones,
    Bug::SweepLiveValues,
    Bug::ForgetGaps,
];
/// A planted bug that this many seeds miss counts as not caught.
const HUNTED_SEEDS: u64 = 1000;
const SIMULATION: Simulation = Simulation { package: "rmq-store", test: "promises_hold", simulate };

#[test]
fn promises_hold_through_crashes_faults_and_damage() {
    let events = [
        "acknowledged appends",
        "archived messages read",
        "bases harmed",
        "cold reads",
        "concurrent writes",
        "crashes during recovery",
        "damage reported by a read",
        "damage reported by a round",
        "damage reported by a start",
        "derived files harmed",
        "failed syncs",
        "failed writes",
        "floors raised by readers",
        "full disks freed by age",
        "full disks freed by deletion",
        "held messages delivered",
        "held messages found by position",
        "held messages kept past their time",
        "held messages read",
        "held queues forgotten and used again",
        "kills",
        "look-ups by position",
        "messages forced out",
        "messages found by key",
        "messages read",
        "packed segments wounded",
        "power losses",
        "reads below a floor",
        "recoveries that dropped a tail",
        "refused appends",
        "released messages erased",
        "rounds that failed",
        "runs with merged directories",
        "searches by time",
        "segments dropped",
        "segments rewritten",
        "sends to forgotten queues",
        "stores ended by a failure",
        "topics forgotten",
        "unsynced changes lost",
        "unsynced names lost",
        "waits cancelled",
        "waits ended",
        "waits erased with their topic",
    ];
    SIMULATION.check(QUICK_SEEDS.chain(QUICK_HOLDING_SEEDS), &events);
}

#[test]
fn batches_and_compacted_queues_keep_exact_offsets_and_live_values() {
    let events = [
        "batches read from the middle",
        "passes with too many keys",
        "removed tombstones passed",
        "replaced messages passed",
        "rounds that compaction asked for",
        "segments rewritten",
        "unsynced changes lost",
    ];
    let simulate = |seed, tracing| simulate(seed | SPANS, tracing);
    Simulation { test: "batches_and_compacted", simulate, ..SIMULATION }.check(QUICK_SPAN_SEEDS, &events);
}

#[test]
fn mistakes_with_batches_and_compaction_are_caught() {
    SPAN_BUGS.into_iter().for_each(assert_caught);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in (0..4).chain([HOLDING, SPANS]) {
        assert_eq!(simulate(seed, false), simulate(seed, false));
    }
}

/// The first seed that fails with the bug must pass without it.
fn assert_caught(bug: Bug) {
    let first = match bug {
        Bug::SplitDelivery | Bug::IgnoreHold => HOLDING,
        _ if SPAN_BUGS.contains(&bug) => SPANS,
        _ => 0,
    };
    PLANTED.set(Some(bug));
    let caught =
        (first..first + HUNTED_SEEDS).find_map(|seed| Some((seed, SIMULATION.attempt(seed, false).err()?)));
    PLANTED.set(None);
    let (seed, failure) = caught.unwrap_or_else(|| panic!("no seed caught {bug:?}"));
    println!("seed {seed} caught {bug:?}: {failure}");
    assert_eq!(SIMULATION.attempt(seed, false).err(), None, "seed {seed} fails without the bug too");
}

#[test]
fn answering_before_the_sync_is_caught() {
    assert_caught(Bug::AnswerBeforeSync);
}

#[test]
fn skipping_a_folder_sync_is_caught() {
    assert_caught(Bug::SkipFolderSync);
}

#[test]
fn trusting_a_stale_tail_is_caught() {
    assert_caught(Bug::TrustStaleTail);
}

#[test]
fn trimming_damage_is_caught() {
    assert_caught(Bug::TrimDamage);
}

#[test]
fn showing_uncommitted_messages_is_caught() {
    assert_caught(Bug::ShowUncommitted);
}

#[test]
fn removing_before_the_record_is_synced_is_caught() {
    assert_caught(Bug::RemoveBeforeSync);
}

#[test]
fn outrunning_the_base_is_caught() {
    assert_caught(Bug::OutrunBase);
}

#[test]
fn ignoring_a_failed_archive_is_caught() {
    assert_caught(Bug::IgnoreArchiveFailure);
}

#[test]
fn skipping_a_damaged_record_is_caught() {
    assert_caught(Bug::SkipDamagedRecord);
}

#[test]
fn leaving_orphans_is_caught() {
    assert_caught(Bug::LeaveOrphans);
}

#[test]
fn splitting_a_delivery_is_caught() {
    assert_caught(Bug::SplitDelivery);
}

#[test]
fn ignoring_a_hold_is_caught() {
    assert_caught(Bug::IgnoreHold);
}

#[test]
fn hoarding_the_reserve_is_caught() {
    PLANTED.set(Some(Bug::HoardReserve));
    let caught = (0..HUNTED_SEEDS).find(|&seed| catch_unwind(|| simulate_full_disk(seed)).is_err());
    PLANTED.set(None);
    simulate_full_disk(caught.expect("no seed caught HoardReserve"));
}
