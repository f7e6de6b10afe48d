//! A Java producer and a push consumer that keep running while a DLedger group changes its master.

use std::net::SocketAddr;
use std::thread;

use rmq_client::Connection;
use rmq_wire::body::TopicConfig;

use crate::java::{Java, V4, V5};
use crate::support::cluster::Group;
use crate::support::{PATIENCE, wait_until};

const TOPIC: &str = "lasting-topic";
/// The scenario sends until this topic appears.
const STOP_TOPIC: &str = "stop";
const QUEUES: u32 = 4;

fn connect(broker: SocketAddr) -> Connection {
    Connection::connect(&broker.to_string(), PATIENCE).unwrap()
}

fn await_sends(broker: SocketAddr) {
    let mut connection = connect(broker);
    let mut stored = || (0..QUEUES).map(|queue| connection.max_offset(TOPIC, queue).unwrap()).sum::<u64>();
    let before = stored();
    wait_until("the producer's sends", || stored() > before + 10);
}

/// `disturb` begins once the producer has.
fn play(client: &Java, scenario: &str, mut group: Group, disturb: impl FnOnce(&mut Group)) {
    let (name_server, first) = (group.names.address(), group[group.master()].address());
    connect(first).create_topic(&TopicConfig::new(TOPIC, QUEUES)).unwrap();
    // The first scenario also waits for its program to be built.
    client.play("the_lasting_topic_is_routed", name_server, first);
    thread::scope(|scope| {
        scope.spawn(|| client.play(scenario, name_server, first));
        await_sends(first);
        disturb(&mut group);
        connect(group[group.master()].address()).create_topic(&TopicConfig::new(STOP_TOPIC, 1)).unwrap();
    });
}

fn through_a_kill_and_a_hand_over(client: &Java) {
    play(client, "every_acknowledged_send_is_consumed", Group::dledger(3, 2).started(), |group| {
        let first = group.master();
        group[first].kill();
        let second = group.master();
        await_sends(group[second].address());
        group[first].start();
        group.await_in_sync(3);
        group[second].terminate();
        await_sends(group[group.master()].address());
    });
}

#[test]
fn java_5_loses_nothing_through_a_kill_and_a_hand_over() {
    through_a_kill_and_a_hand_over(&V5);
}

#[test]
fn java_4_loses_nothing_through_a_kill_and_a_hand_over() {
    through_a_kill_and_a_hand_over(&V4);
}

#[test]
fn with_a_second_group_a_rolling_restart_fails_no_send() {
    let group = Group::dledger(3, 1).started();
    let other = group.names.broker(1).set("brokerName", "broker-b").started();
    connect(other.address()).create_topic(&TopicConfig::new(TOPIC, QUEUES)).unwrap();
    let mut names = group.names.connect();
    wait_until("the route", || names.route(TOPIC).unwrap().is_some());
    play(&V5, "no_send_fails", group, |group| {
        for index in [group.followers(), vec![group.master()]].concat() {
            group[index].terminate();
            group[index].start();
            group.await_in_sync(3);
            await_sends(group[group.master()].address());
        }
    });
}
