//! SYNC_MASTER, ASYNC_MASTER and SLAVE.

use std::io::{Read, Write};
use std::net::TcpListener;

use rmq_wire::code::response::*;

use crate::load::{Load, opened_alone, start_with_topic};
use crate::remoting::requests::*;
use crate::remoting::{self, Connection, TOPIC, connect};
use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::cluster::Group;
use crate::support::files::any_file_holds;
use crate::support::wait_until;

/// Sends to queue 3, which the tests leave out of their checks.
#[track_caller]
pub fn await_status(connection: &mut Connection, code: i32) {
    wait_until("the send status", || connection.call(&send(3, "probe")).code() == code);
}

#[test]
fn a_sync_master_says_send_ok_only_of_what_its_slave_holds() {
    let (mut group, mut connection) = start_with_topic(Group::fixed("SYNC_MASTER", 1, 2));
    await_status(&mut connection, SUCCESS);
    connection.ok(&send(0, "on both"));
    group[1].kill();
    assert_eq!(connect(&opened_alone(&group[1])).bodies_of(TOPIC, 0), ["on both"]);

    await_status(&mut connection, SLAVE_NOT_AVAILABLE);
    let alone = connection.call(&send(0, "on the master")).expect(SLAVE_NOT_AVAILABLE);
    assert_eq!(alone.number("queueOffset"), 1);
    assert_eq!(connection.bodies_of(TOPIC, 0), ["on both", "on the master"]);

    group[1].start();
    // Each shard catches up by itself, so only a send to the same queue vouches for what came before.
    wait_until("SEND_OK", || connection.call(&send(0, "later")).code() == SUCCESS);
    let on_master = connection.bodies_of(TOPIC, 0);
    group.members.iter_mut().for_each(Broker::kill);
    assert_eq!(connect(&opened_alone(&group[1])).bodies_of(TOPIC, 0), on_master);
}

#[test]
fn a_frozen_slave_times_a_send_out_and_then_sends_are_refused_and_not_stored() {
    let group =
        Group::fixed("SYNC_MASTER", 1, 1).set("slaveTimeout", 500).set("haMaxTimeSlaveNotCatchup", 600_000);
    let (mut group, mut connection) = start_with_topic(group);
    await_status(&mut connection, SUCCESS);
    group[1].freeze();
    connection.call(&send(0, "late")).expect(FLUSH_SLAVE_TIMEOUT);
    connection.call(&send(0, "refused")).expect(SYSTEM_BUSY);
    assert_eq!(connection.bodies_of(TOPIC, 0), [""; 0], "consumers see only what is committed");
    group[1].thaw();
    await_status(&mut connection, SUCCESS);
    assert_eq!(connection.bodies_of(TOPIC, 0), ["late"]);
}

#[test]
fn a_slave_that_lags_leaves_the_set_and_in_sync_replicas_counts_those_left() {
    let (mut group, mut connection) =
        start_with_topic(Group::fixed("SYNC_MASTER", 2, 1).set("inSyncReplicas", 3));
    await_status(&mut connection, SUCCESS);
    group[2].freeze();
    await_status(&mut connection, SLAVE_NOT_AVAILABLE);

    group[0].terminate();
    group[0].configure("inSyncReplicas", 2);
    group[0].start();
    await_status(&mut connect(&group[0]), SUCCESS);
}

#[test]
fn a_sync_master_may_be_told_to_go_on_alone() {
    let group =
        Group::fixed("SYNC_MASTER", 1, 1).set("inSyncReplicas", 2).set("enableAutoInSyncReplicas", true);
    let (mut group, mut connection) = start_with_topic(group);
    group[1].kill();
    await_status(&mut connection, SUCCESS);
    assert!(group[0].log().contains("single copy"));
}

#[test]
fn an_async_master_waits_for_no_slave_and_its_slave_takes_no_send() {
    let (mut group, mut connection) =
        start_with_topic(Group::fixed("ASYNC_MASTER", 1, 2).set("slaveTimeout", 1));
    assert!(group[0].log().contains("single copy"));
    group[1].freeze();
    connection.all_ok((0..200).map(|number| send(0, format!("<{number}>"))));
    group[1].thaw();
    wait_until("the slave to catch up", || any_file_holds(&group[1].store(), "<199>"));

    let refusal = connect(&group[1]).call(&send(0, "misdirected"));
    assert!([SYSTEM_BUSY, SERVICE_NOT_AVAILABLE].contains(&refusal.code()), "{}", refusal.remark());
    group[1].terminate();
    assert_eq!(connect(&opened_alone(&group[1])).bodies_of(TOPIC, 0), connection.bodies_of(TOPIC, 0));
}

#[test]
fn a_slave_finds_its_master_again_at_another_port_and_ha_master_address_overrides_the_routes() {
    let (mut group, _) = start_with_topic(Group::fixed("SYNC_MASTER", 1, 1));
    let (load, elsewhere) = (Load::on(&group), group[0].raft_address());
    group[0].kill();
    group[0].configure("haListenPort", elsewhere.port());
    group[0].start();
    group[1].await_log(&format!("now following {elsewhere}"));
    load.await_progress();

    group.members.iter_mut().for_each(Broker::terminate);
    group[0].configure("brokerIP2", "127.0.0.2");
    group[1].configure("haMasterAddress", format!("localhost:{}", elsewhere.port()));
    group.members.iter_mut().for_each(Broker::start);
    let ledger = load.finish();
    group[1].kill();
    ledger.assert_kept_by(&opened_alone(&group[1]));
}

#[test]
fn a_slave_promoted_by_hand_serves_everything_and_the_old_master_follows_it() {
    let (mut group, _) = start_with_topic(Group::fixed("SYNC_MASTER", 1, 2));
    let load = Load::on(&group);
    group[0].kill();
    group[1].terminate();
    for (index, role, id) in [(1, "SYNC_MASTER", 0), (0, "SLAVE", 1)] {
        group[index].configure("brokerRole", role);
        group[index].configure("brokerId", id);
        group[index].start();
    }
    let ledger = load.finish();
    ledger.assert_kept_by(&group[1]);
    group[0].kill();
    ledger.assert_kept_by(&opened_alone(&group[0]));
}

#[test]
fn a_slave_of_another_store_is_refused_and_keeps_its_data() {
    let (mut group, mut connection) = start_with_topic(Group::fixed("SYNC_MASTER", 1, 1));
    await_status(&mut connection, SUCCESS);
    connection.ok(&send(0, "the only copy"));
    group[0].kill();
    group[0].wipe();
    group[0].start();
    let mut connection = connect(&group[0]);
    connection.ok(&create_topic(TOPIC, 4));
    group[1].await_log("are not copies of each other");
    connection.call(&send(0, "new")).expect(SLAVE_NOT_AVAILABLE);
    group[1].terminate();
    assert_eq!(connect(&opened_alone(&group[1])).bodies_of(TOPIC, 0), ["the only copy"]);
}

#[test]
fn an_empty_slave_without_a_master_turns_clients_away_and_stays_out_of_the_routes() {
    let mut group = Group::fixed("SYNC_MASTER", 1, 1);
    group.names.start();
    group[1].launch();
    wait_until("the slave's port", || std::net::TcpStream::connect(group[1].address()).is_ok());
    connect(&group[1]).assert_closed("a wait for a master that is not there");
    assert!(group.names.await_group(BROKER_NAME, Some).broker_addrs.is_empty());
    group[1].terminate();
}

#[test]
fn a_java_slave_is_refused_with_the_remedy() {
    let (mut master, mut connection) = remoting::start_with_topic(Broker::new(1));
    // A classic slave opens with its log's end, and one under a controller with a state, flags and its id.
    for opening in [&0_u64.to_be_bytes()[..], &[0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2]] {
        let mut slave = Connection::open(master.replication_address());
        slave.stream.write_all(opening).unwrap();
        slave.assert_closed("a Java broker's handshake");
    }
    master.await_log("migrate group by group");
    connection.ok(&send(0, "unharmed"));
}

#[test]
fn a_follower_of_another_link_version_is_told_ours_and_refused() {
    let (mut master, _) = remoting::start_with_topic(Broker::new(1));
    let mut follower = Connection::open(master.replication_address());
    follower.stream.write_all(b"\xffRMQSHRD\xff\x01\x01\xff\0\0\0\0").unwrap();
    let mut greeting = Vec::new();
    follower.stream.read_to_end(&mut greeting).unwrap();
    assert_eq!(greeting[..11], *b"\xffRMQSHRD\xff\x02\x02");
    master.await_log("versions 1 to 1");
}

#[test]
fn a_taken_replication_port_stops_only_a_broker_that_needs_it() {
    let group = Group::fixed("SYNC_MASTER", 0, 1);
    let _taken = TcpListener::bind(group[0].replication_address()).unwrap();
    assert!(group[0].refused_start().contains("change haListenPort"));
    let group = group.set("brokerRole", "ASYNC_MASTER").started();
    assert!(group[0].log().contains("no slave can follow this broker"));
}
