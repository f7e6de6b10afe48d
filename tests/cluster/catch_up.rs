//! Followers that are new, wiped, damaged or far behind.

use std::fs;

use rmq_wire::code::response::SUCCESS;

use crate::load::{Load, opened_alone, start_with_topic};
use crate::numbered::{QUEUES, label, marker};
use crate::remoting::requests::*;
use crate::remoting::{GROUP, TOPIC, connect};
use crate::support::broker::Broker;
use crate::support::cluster::Group;
use crate::support::files::{any_file_holds, files_ending};
use crate::support::wait_until;

const KEPT: &str = "kept";

/// With a clean-up every 50 ms, which the machine's own disk does not hurry.
fn with_small_segments(group: Group) -> Group {
    group.set("mappedFileSizeCommitLog", "1MiB").set("logFlushInterval", 50).set("diskMaxUsedSpaceRatio", 100)
}

#[test]
fn every_disk_is_replaced_in_turn_under_load_with_other_core_counts_and_segment_sizes() {
    let (mut group, mut connection) = start_with_topic(with_small_segments(Group::dledger(3, 2)));
    connection.ok(&create_topic(KEPT, QUEUES));
    connection.send_numbered(&[KEPT], 0..40);
    let load = Load::on(&group);
    for (index, cores, segment) in [(0, 1, "4MiB"), (1, 3, "1MiB"), (2, 2, "2MiB")] {
        group[index].kill();
        group[index].wipe();
        let logs = group[index].store().join("commitlog");
        group[index].configure("storePathCommitLog", logs.display());
        group[index].use_cores(cores);
        group[index].configure("mappedFileSizeCommitLog", segment);
        group[index].start();
        group.await_in_sync(3);
        load.await_progress();
    }
    let (ledger, master) = (load.finish(), group.master());
    ledger.assert_kept_by(&group[master]);
    connect(&group[master]).assert_holds(KEPT, 0..40);
}

#[test]
fn a_new_and_a_stale_slave_catch_up_after_retention_has_dropped_and_rewritten_segments() {
    let mut group =
        with_small_segments(Group::fixed("SYNC_MASTER", 2, 2)).set("logRetentionBytes", "8MiB").started();
    let mut connection = connect(&group[0]);
    connection.all_ok(
        [create_topic(KEPT, QUEUES), create_topic("doomed", QUEUES), create_group(GROUP)].into_iter(),
    );
    connection.ok(&commit(1, 0).with("topic", KEPT));
    group[1].kill();
    group[2].kill();
    group[2].wipe();
    group[0].terminate();
    group[0].configure("brokerRole", "ASYNC_MASTER");
    group[0].start();

    let mut connection = connect(&group[0]);
    connection.send_numbered(&[KEPT, "doomed"], 0..70);
    wait_until("the oldest to go", || !any_file_holds(&group[0].store(), &label(KEPT, 0, 0)));
    connection.ok(&delete_topic("doomed"));
    wait_until("the erasure", || !any_file_holds(&group[0].store(), &marker("doomed")));
    group[0].terminate();
    group[0].configure("brokerRole", "SYNC_MASTER");
    group[0].configure("inSyncReplicas", 3);
    group.members.iter_mut().for_each(Broker::start);

    let mut connection = connect(&group[0]);
    wait_until("both slaves", || connection.call(&send(0, "probe")).code() == SUCCESS);
    let held = [0, 1].map(|queue| connection.check_queue(KEPT, queue));
    assert!(held[0].start > 0 && held[0].end == 70, "{held:?}");
    for slave in 1..=2 {
        group[slave].kill();
        let alone = opened_alone(&group[slave]);
        let mut connection = connect(&alone);
        assert_eq!([0, 1].map(|queue| connection.check_queue(KEPT, queue)), held);
        assert_eq!(connection.ok(&committed(1).with("topic", KEPT)).number("offset"), 0);
    }
}

fn flip_a_bit(member: &Broker, text: &str) {
    let damage = |path| {
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes.windows(text.len()).position(|window| window == text.as_bytes())?;
        bytes[at + 1000] ^= 4;
        fs::write(&path, &bytes).ok()
    };
    files_ending(&member.store(), ".log").into_iter().find_map(damage).expect("the message is in a segment");
}

/// Gives the member, stopped, whose copy of one of 40 messages in each queue is damaged.
fn damage_a_member(offset: u64, choose: impl Fn(&Group) -> usize) -> (Group, usize) {
    let (mut group, mut connection) = start_with_topic(with_small_segments(Group::dledger(3, 1)));
    connection.ok(&create_topic(KEPT, QUEUES));
    connection.send_numbered(&[KEPT], 0..40);
    connection.ok(&send(0, "last"));
    group.await_in_sync(3);
    let victim = choose(&group);
    group[victim].terminate();
    flip_a_bit(&group[victim], &label(KEPT, 1, offset));
    (group, victim)
}

#[test]
fn a_follower_fetches_a_damaged_open_segment_again() {
    let (mut group, victim) = damage_a_member(39, |group| group.followers()[0]);
    group[victim].start();
    group[victim].await_log("at byte");
    group.await_in_sync(3);
    group[victim].terminate();
    connect(&opened_alone(&group[victim])).assert_holds(KEPT, 0..40);
}

#[test]
fn a_follower_finds_and_repairs_a_damaged_sealed_segment() {
    let (mut group, victim) = damage_a_member(3, |group| group.followers()[0]);
    group[victim].start();
    group[victim].await_log("repaired segment");
    group[victim].terminate();
    connect(&opened_alone(&group[victim])).assert_holds(KEPT, 0..40);
}

#[test]
fn a_damaged_master_is_not_elected_again_before_it_is_repaired() {
    let (mut group, victim) = damage_a_member(39, Group::master);
    group.members.iter_mut().filter(|member| member.is_running()).for_each(Broker::kill);
    group[victim].configure("brokerElectionPriority", 0);
    group.members.iter_mut().for_each(Broker::launch);
    assert_ne!(group.master(), victim);
    group.await_in_sync(3);
    group[victim].await_log("this copy is sound again");
    let master = group.master();
    group[master].kill();
    assert_eq!(group.master(), victim);
    let mut connection = connect(&group[victim]);
    connection.assert_holds(KEPT, 0..40);
    assert_eq!(connection.bodies_of(TOPIC, 0), ["last"]);
}

#[test]
fn a_master_that_meets_a_damaged_sealed_segment_steps_back_and_repairs_it() {
    let (mut group, victim) = damage_a_member(3, |group| group.followers()[0]);
    // So slow that it leads before it has checked its files.
    group[victim].configure("logFlushInterval", 3000);
    group[victim].start();
    group.await_in_sync(3);
    group.switch_to(victim);
    assert_ne!(connect(&group[victim]).call(&pull(1, 3).with("topic", KEPT)).code(), SUCCESS);
    group[victim].await_log("repaired segment");
    assert_ne!(group.master(), victim);
    group.switch_to(victim);
    connect(&group[victim]).assert_holds(KEPT, 0..40);
}
