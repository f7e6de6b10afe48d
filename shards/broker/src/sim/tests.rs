use rmq_sim::seeds::Simulation;

use super::scenario::simulate;
use super::{Bug, hunt};

const SIMULATION: Simulation = Simulation { package: "rmq-broker", test: "promises_hold", simulate };
const QUICK_SEEDS: std::ops::Range<u64> = 0..40;
/// A planted bug that this many seeds miss counts as not caught.
const HUNTED_SEEDS: u64 = 1000;

#[test]
fn promises_hold_through_crashes_and_steps_of_the_clock() {
    let events = [
        "acks",
        "answers put in doubt",
        "brokers ended by a failure",
        "changes of invisible time",
        "cold reads",
        "commits",
        "dead letters delivered",
        "kills",
        "light queues that expired",
        "lives that ended in their start",
        "long polls woken",
        "messages read from light queues",
        "ordered redeliveries",
        "power losses",
        "queues with expired messages",
        "recalls",
        "recalls that came too late",
        "redeliveries",
        "refusals for a failed read",
        "refusals for a limit",
        "refusals for a stall",
        "refusals for space",
        "retries delivered",
        "rollbacks",
        "sends with an unknown outcome",
        "stale acks",
        "steps back of the clock",
        "timers delivered",
        "topics deleted",
        "transactions delivered",
        "transactions resumed",
        "transactions set aside",
        "unsynced changes lost",
        "verdicts that answered a check",
        "verdicts that came too late",
        "waiting messages found",
    ];
    SIMULATION.check(QUICK_SEEDS, &events);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        assert_eq!(simulate(seed, false), simulate(seed, false));
    }
}

fn assert_caught(bug: Bug) {
    hunt(&SIMULATION, HUNTED_SEEDS, bug);
}

#[test]
fn answering_an_ack_before_it_commits_is_caught() {
    assert_caught(Bug::AnswerAckEarly);
}

#[test]
fn answering_a_verdict_before_it_commits_is_caught() {
    assert_caught(Bug::AnswerVerdictEarly);
}

#[test]
fn a_rollback_that_is_not_logged_is_caught() {
    assert_caught(Bug::SkipRollbackRecord);
}

#[test]
fn missing_a_rival_verdict_is_caught() {
    assert_caught(Bug::MissRivalVerdict);
}

#[test]
fn firing_a_millisecond_early_is_caught() {
    assert_caught(Bug::FireEarly);
}

#[test]
fn loading_timers_that_have_fired_is_caught() {
    assert_caught(Bug::ReloadFired);
}

#[test]
fn releasing_a_bucket_early_is_caught() {
    assert_caught(Bug::ReleaseEarly);
}

#[test]
fn a_snapshot_without_recalls_is_caught() {
    assert_caught(Bug::ForgetRecalls);
}

#[test]
fn a_snapshot_with_the_cursor_and_no_leases_is_caught() {
    assert_caught(Bug::LoseLeases);
}

#[test]
fn answering_an_ordered_receive_before_it_commits_is_caught() {
    assert_caught(Bug::AnswerOrderedEarly);
}

#[test]
fn dropping_a_refused_retry_is_caught() {
    assert_caught(Bug::DropRetry);
}
