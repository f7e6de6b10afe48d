use rmq_sim::Tally;
use rmq_sim::seeds::Simulation;

use super::{simulate, stories};
use crate::sim::{Bug, hunt};

type Story = fn(u64, bool) -> Tally;

const QUICK_SEEDS: std::ops::Range<u64> = 0..16;
/// A planted bug that this many seeds of its story miss counts as not caught.
const HUNTED_SEEDS: u64 = 120;

fn simulation(test: &'static str, simulate: Story) -> Simulation {
    Simulation { package: "rmq-broker", test, simulate }
}

/// `test` picks out the caller.
pub fn tell(test: &'static str, seed_count: u64, story: Story) {
    simulation(test, story).check(0..seed_count, &[]);
}

fn assert_caught(bug: Bug, story: Story) {
    hunt(&simulation("", story), HUNTED_SEEDS, bug);
}

#[test]
fn a_group_keeps_its_promises_through_crashes_and_partitions() {
    let events = [
        "partitions",
        "one-way partitions",
        "pauses",
        "power cuts on all nodes",
        "disks wiped",
        "failovers",
        "crashes in a copy",
        "laggards removed",
        "messages read from a follower",
        "segments that a follower rewrote",
        "committed offsets found again",
    ];
    simulation("a_group_keeps", simulate).check(QUICK_SEEDS, &events);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(stories::a_master_is_isolated(0, false), stories::a_master_is_isolated(0, false));
}

#[test]
fn an_isolated_master_acknowledges_nothing_that_healing_takes_away() {
    tell("an_isolated_master_acknowledges", 2, stories::a_master_is_isolated);
}

#[test]
fn no_offset_is_used_twice_after_master_and_controller_die_together() {
    tell("no_offset_is_used", 1, stories::the_power_fails_everywhere);
}

#[test]
fn a_cut_tail_stays_cut_and_a_master_that_returns_has_the_newest_offsets() {
    tell("a_cut_tail_stays", 2, stories::the_power_fails_in_a_cut);
}

#[test]
fn an_acknowledged_topic_outlives_its_master() {
    tell("an_acknowledged_topic_outlives", 1, stories::a_topic_is_made_just_before_a_failover);
}

#[test]
fn committing_without_a_follower_is_caught() {
    assert_caught(Bug::CommitWithoutSet, stories::a_successor_is_alone);
}

#[test]
fn acknowledging_before_the_sync_is_caught() {
    assert_caught(Bug::AcknowledgeBeforeSync, stories::the_power_fails_everywhere);
}

#[test]
fn keeping_a_divergent_tail_is_caught() {
    assert_caught(Bug::SkipCut, stories::a_master_is_isolated);
}

#[test]
fn following_an_old_term_is_caught() {
    assert_caught(Bug::ForgetTerm, stories::an_old_term_comes_back);
}

#[test]
fn shrinking_the_set_before_the_decision_is_caught() {
    assert_caught(Bug::ShrinkEarly, stories::a_master_is_isolated);
}

#[test]
fn proposing_a_laggard_is_caught() {
    assert_caught(Bug::ProposeEarly, stories::only_a_laggard_is_left);
}

#[test]
fn electing_a_wiped_member_is_caught() {
    assert_caught(Bug::KeepIdentity, stories::a_wiped_master_returns_first);
}

#[test]
fn trusting_a_copy_that_lost_unsynced_writes_is_caught() {
    assert_caught(Bug::KeepGeneration, stories::a_master_that_never_synced_returns_at_once);
}

#[test]
fn serving_before_the_inherited_tail_commits_is_caught() {
    assert_caught(Bug::ServeInheritedTail, stories::the_power_fails_everywhere);
}

#[test]
fn ignoring_the_catalog_gate_is_caught() {
    assert_caught(Bug::IgnoreCatalogGate, stories::a_slave_that_missed_a_topic_is_promoted);
}
