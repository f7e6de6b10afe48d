//! What a DLedger group keeps when its master fails.

use std::net::Ipv4Addr;
use std::time::{Duration, SystemTime};

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use rmq_wire::message::{position_in_offset_id, property};

use crate::load::{Load, opened_alone, start_with_topic};
use crate::relay::Relay;
use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, Request, TOPIC, connect};
use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::cluster::Group;
use crate::support::files::any_file_holds;
use crate::support::wait_until;

const COMMIT: i32 = 8;
const ROLLBACK: i32 = 12;

/// Kills the master, and connects to the next.
fn fail_over(group: &mut Group) -> Connection {
    let old = group.master();
    group[old].kill();
    connect(&group[group.master()])
}

fn send_with(queue: u32, body: &str, properties: &[(&str, &str)]) -> Request {
    send(queue, body).with("properties", property::edited("", &[], properties))
}

#[test]
fn nothing_acknowledged_is_lost_when_masters_are_killed_or_frozen_under_load() {
    let (mut group, _) = start_with_topic(Group::dledger(3, 2));
    let load = Load::on(&group);
    let faults: [[fn(&mut Broker); 2]; 3] =
        [[Broker::kill, Broker::start], [Broker::freeze, Broker::thaw], [Broker::kill, Broker::start]];
    for [harm, heal] in faults {
        let old = group.master();
        harm(&mut group[old]);
        assert_ne!(group.master(), old);
        load.await_progress();
        heal(&mut group[old]);
        group.await_in_sync(3);
    }
    let ledger = load.finish();
    ledger.assert_kept_by(&group[group.master()]);
    group.members.iter_mut().for_each(Broker::kill);
    group.members.iter().for_each(|member| ledger.assert_kept_by(&opened_alone(member)));
}

#[test]
fn offsets_locks_and_the_catalogs_last_changes_survive() {
    let (mut group, mut connection) = start_with_topic(Group::dledger(3, 2));
    connection.ok(&create_topic("doomed", 1));
    connection.all_ok((0..8).map(|number| send(number % 4, "message")));
    (0..4).for_each(|queue| _ = connection.ok(&commit(queue, (queue % 3).into())));
    connection.ok(&locks(LOCK_BATCH_MQ, GROUP, "first", &[0, 1]));
    connection.ok(&delete_topic("doomed"));
    connection.ok(&create_topic("last", 3));

    let mut connection = fail_over(&mut group);
    assert_eq!([0, 1, 2, 3].map(|queue| connection.ok(&committed(queue)).number("offset")), [0, 1, 2, 0]);
    let granted = connection.ok(&locks(LOCK_BATCH_MQ, GROUP, "second", &[0, 1, 2])).json();
    assert_eq!(
        Vec::from_iter(granted["lockOKMQSet"].as_array().unwrap().iter().map(|it| &it["queueId"])),
        [2]
    );
    assert_eq!(group.names.connect().route("last").unwrap().unwrap().queue_datas[0].write_queue_nums, 3);
    assert_eq!(connection.ok(&send(2, "first").with("topic", "last")).number("queueOffset"), 0);
    connection.call(&pull(0, 0).with("topic", "doomed")).expect(TOPIC_NOT_EXIST);
}

#[test]
fn pop_acks_and_leases_survive() {
    let (mut group, mut connection) = start_with_topic(Group::dledger(3, 2));
    let pop = |count: u32| {
        let pop = on_queue(POP_MESSAGE, 0).with("maxMsgNums", count).with("invisibleTime", 600_000);
        pop.with("pollTime", 0).with("bornTime", 0).with("initMode", 0)
    };
    connection.all_ok(["acked", "leased", "given back", "unread"].map(|body| send(0, body)).into_iter());
    let popped = connection.ok(&pop(3));
    let by_handle = |code, offset: u64| {
        let [time, queue] = ["popTime", "reviveQid"].map(|name| popped.number(name));
        let handle = format!("0 {time} 600000 {queue} 0 {BROKER_NAME} 0 {offset}");
        on_queue(code, 0).with("offset", offset).with("extraInfo", handle)
    };
    connection.ok(&by_handle(ACK_MESSAGE, 0));

    let mut connection = fail_over(&mut group);
    assert_eq!(connection.ok(&pop(32)).bodies(), ["unread"]);
    connection.ok(&by_handle(ACK_MESSAGE, 1));
    connection.ok(&by_handle(CHANGE_MESSAGE_INVISIBLETIME, 2).with("invisibleTime", 1));
    assert_eq!(connection.ok(&pop(32).with("pollTime", 60_000)).bodies(), ["given back"]);
}

#[test]
fn timers_fire_once_and_the_first_verdict_stands() {
    let (mut group, mut connection) = start_with_topic(Group::dledger(3, 2));
    let [committed, rolled_back, open] = ["committed", "rolled back", "open"].map(|body| {
        let half = send_with(1, body, &[("TRAN_MSG", "true"), ("PGROUP", "writers")]).with("sysFlag", 4);
        position_in_offset_id(connection.ok(&half).0.field("msgId").unwrap()).unwrap()
    });
    let verdict = |position: u64, verdict| {
        let request = Request::new(END_TRANSACTION).with("producerGroup", "writers");
        request.with("commitLogOffset", position).with("commitOrRollback", verdict)
    };
    connection.ok(&verdict(committed, COMMIT));
    connection.ok(&verdict(rolled_back, ROLLBACK));
    // They fall due before, during and after the failover.
    let first_ms = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_millis(200)).as_millis();
    let due = Vec::from_iter((0..100).map(|number| (first_ms + number * 25).to_string()));
    connection.all_ok(due.iter().map(|due| send_with(0, due, &[("TIMER_DELIVER_MS", due)])));
    wait_until("the first timer", || connection.offsets(TOPIC, 0).end > 0);

    let mut connection = fail_over(&mut group);
    connection.call(&verdict(rolled_back, COMMIT)).expect(ILLEGAL_OPERATION);
    connection.call(&verdict(committed, COMMIT));
    connection.ok(&verdict(open, COMMIT));
    assert_eq!(connection.bodies_of(TOPIC, 1), ["committed", "open"]);
    wait_until("the last timer", || connection.bodies_of(TOPIC, 0).contains(&due[99]));
    let mut fired = connection.bodies_of(TOPIC, 0);
    fired.sort();
    assert_eq!(fired, due);
}

#[test]
fn a_master_without_a_majority_gives_up_and_later_drops_what_only_it_holds() {
    let (mut group, mut connection) = start_with_topic(Group::dledger(3, 2).set("slaveTimeout", 1000));
    connection.ok(&send(0, "shared"));
    let (old, followers) = (group.master(), group.followers());
    // A frozen process would find the message in its socket when it thaws.
    followers.iter().for_each(|&index| group[index].kill());
    assert_ne!(connection.call(&send(0, "<diverged>")).code(), SUCCESS);
    connection.assert_closed("the loss of both followers");
    group.names.await_group(BROKER_NAME, |group| group.master_address().is_none().then_some(()));
    assert!(any_file_holds(&group[old].store(), "<diverged>"));
    group[old].kill();

    followers.iter().for_each(|&index| group[index].launch());
    let mut connection = connect(&group[group.master()]);
    assert_eq!(connection.ok(&send(0, "in its place")).number("queueOffset"), 1);
    group[old].start();
    group.await_in_sync(3);
    group[old].kill();
    assert_eq!(connect(&opened_alone(&group[old])).bodies_of(TOPIC, 0), ["shared", "in its place"]);
}

#[test]
fn a_master_that_its_followers_cannot_reach_hands_over() {
    let mut group = Group::dledger(3, 1);
    // Its followers reach it only through the relay.
    let (inner, outer) = (group[0].replication_address(), Ipv4Addr::new(127, 0, 0, 2));
    group[0].configure("brokerIP2", outer);
    let relay = Relay::start((outer, inner.port()).into(), inner);
    let (group, _) = start_with_topic(group);
    group.switch_to(0);
    let load = Load::on(&group);
    drop(relay);
    group.names.await_group(BROKER_NAME, |it| {
        (it.master_address()? != group[0].address().to_string()).then_some(())
    });
    let ledger = load.finish();
    ledger.assert_kept_by(&group[group.master()]);
}

#[test]
fn a_preferred_member_that_nobody_can_reach_gives_way() {
    let mut group = Group::dledger(3, 1).set("preferredLeaderId", "n0").started();
    group[0].terminate();
    // Nothing listens there.
    group[0].configure("brokerIP2", Ipv4Addr::new(127, 0, 0, 2));
    group[0].launch();
    group[0].await_log("another member may take over");
    wait_until("another master", || group.master() != 0);
    group.await_in_sync(3);
    let master = group.master();
    let mut connection = connect(&group[master]);
    connection.all_ok([create_topic(TOPIC, 1), send(0, "served")].into_iter());
}

#[test]
fn five_members_go_on_without_two() {
    let (mut group, _) = start_with_topic(Group::dledger(5, 1));
    let load = Load::on(&group);
    let (master, follower) = (group.master(), group.followers()[0]);
    [master, follower].into_iter().for_each(|index| group[index].kill());
    group.await_in_sync(3);
    load.finish().assert_kept_by(&group[group.master()]);
}

#[test]
fn a_group_that_is_killed_whole_comes_back_whole() {
    let (mut group, _) = start_with_topic(Group::dledger(3, 2).set("flushDiskType", "ASYNC_FLUSH"));
    let load = Load::on(&group);
    group.members.iter_mut().for_each(Broker::kill);
    group.members.iter_mut().for_each(Broker::launch);
    load.await_progress();
    load.finish().assert_kept_by(&group[group.master()]);
}
