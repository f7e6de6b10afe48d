//! What an operator does to a group on purpose.

use std::process::Command;

use rmq_wire::body::BrokerData;

use crate::load::{Load, start_with_topic};
use crate::remoting::requests::*;
use crate::remoting::{TOPIC, connect};
use crate::support::broker::BROKER_NAME;
use crate::support::cluster::Group;
use crate::support::controller::Controllers;
use crate::support::files::any_file_holds;
use crate::support::wait_until;

#[test]
fn a_rolling_restart_under_load_loses_nothing_and_each_master_hands_over_first() {
    // With this, only a hand-over or a closed connection can end a term.
    let group = Group::dledger(3, 2).set("controllerHeartBeatTimeoutMills", 600_000);
    let (mut group, _) = start_with_topic(group.set("flushDiskType", "ASYNC_FLUSH"));
    let load = Load::on(&group);
    for index in [group.followers(), vec![group.master()]].concat() {
        group[index].terminate();
        let address = group[index].address().to_string();
        assert!(group.sync_state().is_none_or(|state| state["masterAddress"] != address));
        load.await_progress();
        group[index].start();
        group.await_in_sync(3);
    }
    load.finish().assert_kept_by(&group[group.master()]);
}

#[test]
fn the_preferred_member_takes_over_whenever_it_has_caught_up() {
    let (mut group, _) = start_with_topic(Group::dledger(3, 1).set("preferredLeaderId", "n2"));
    wait_until("the preferred master", || group.master() == 2);
    let load = Load::on(&group);
    group[2].kill();
    load.await_progress();
    group[2].start();
    wait_until("the preferred master's return", || group.master() == 2);
    load.finish().assert_kept_by(&group[2]);
}

#[test]
fn a_single_brokers_store_becomes_a_group_whichever_member_has_it() {
    let mut group = Group::dledger(3, 2).set("fileReservedTime", 876_000);
    let fixture = format!("{}/tests/fixtures/store-format-1.tar.gz", env!("CARGO_MANIFEST_DIR"));
    assert!(
        Command::new("tar")
            .args(["-xzmf", &fixture])
            .current_dir(group[2].folder())
            .status()
            .unwrap()
            .success()
    );

    // As docs/clustering.md says: the member with the data first.
    group.names.start();
    group[2].start();
    group[0].start();
    group[1].start();
    group.await_in_sync(3);
    assert_eq!(group.master(), 2);
    group[2].kill();
    let mut connection = connect(&group[group.master()]);
    [TOPIC, "others"].iter().for_each(|topic| connection.assert_holds(topic, 0..30));
    assert_eq!([0, 1].map(|queue| connection.ok(&committed(queue)).number("offset")), [5, 7]);
    connection.send_numbered(&[TOPIC], 30..32);
}

#[test]
fn a_member_restored_from_a_backup_is_not_trusted_until_it_has_caught_up() {
    let (mut group, mut connection) = start_with_topic(Group::dledger(3, 1));
    let (victim, backup) = (group.followers()[0], group[0].folder().join("backup"));
    let copy = |from, to| assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
    group[victim].freeze();
    copy(group[victim].store(), backup.clone());
    group[victim].thaw();
    group.await_in_sync(3);
    connection.ok(&send(0, "after the backup"));

    group.members.iter_mut().for_each(|member| member.kill());
    group[victim].wipe();
    copy(backup, group[victim].store());
    group[victim].configure("brokerElectionPriority", 0);
    group.members.iter_mut().for_each(|member| member.launch());
    assert_ne!(group.master(), victim);
    group.await_in_sync(3);
    assert_eq!(connect(&group[group.master()]).bodies_of(TOPIC, 0), ["after the backup"]);
}

#[test]
fn switching_over_again_and_again_under_load_loses_nothing_and_leaks_nothing() {
    let (group, _) = start_with_topic(Group::dledger(3, 2));
    group.switch_to(0);
    group.await_in_sync(3);
    let count = |what| std::fs::read_dir(format!("/proc/{}/{what}", group[0].pid())).unwrap().count();
    let (threads, descriptors, load) = (count("task"), count("fd"), Load::on(&group));
    for index in [1, 2, 0].repeat(4) {
        group.switch_to(index);
        load.await_progress();
    }
    load.finish().assert_kept_by(&group[group.master()]);
    // A life has three threads on each core, and dozens of descriptors.
    wait_until("the earlier lives to be gone", || {
        count("task") < threads + 3 && count("fd") < descriptors + 12
    });
}

#[test]
fn under_a_controller_members_keep_their_ids_and_a_learner_is_neither_waited_for_nor_elected() {
    let controllers = Controllers::started(1);
    let mut group =
        Group::controlled(3, 1, &controllers.addresses).set("brokerRole", "SLAVE").set("brokerId", -1);
    group[2].configure("asyncLearner", true);
    group[2].configure("brokerElectionPriority", 0);
    group.names.start();
    group.members.iter_mut().for_each(|member| member.launch());
    let master = group.master();
    assert_eq!(group.in_sync(), [0, 1]);
    let id_of = |group: &Group, index: usize| {
        let address = group[index].address().to_string();
        let find = |listed: BrokerData| listed.broker_addrs.into_iter().find(|(_, it)| *it == address);
        group.names.await_group(BROKER_NAME, find).0
    };
    let learner_id = id_of(&group, 2);
    assert!((1..=3).contains(&learner_id));

    let mut connection = connect(&group[master]);
    connection.ok(&send(0, "<copied>"));
    wait_until("the learner's copy", || any_file_holds(&group[2].store(), "<copied>"));
    group[2].kill();
    connection.ok(&send(0, "without the learner"));
    group[2].start();
    assert_eq!(id_of(&group, 2), learner_id);
    group[master].kill();
    group[master].launch();
    assert_ne!(group.master(), 2);
    assert_eq!(connect(&group[group.master()]).bodies_of(TOPIC, 0), ["<copied>", "without the learner"]);
}
