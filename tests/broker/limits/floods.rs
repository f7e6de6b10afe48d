//! Clients that add to the broker's state without end. They are refused before the cap, and what was taken is kept.

use std::io::Write;

use rmq_wire::code::response::SUCCESS;

use super::capped::Capped;
use super::device::{CONNACK, Device, QUOTA_EXCEEDED, SUBACK, publish, subscribe};
use super::{KIB, MIB};
use crate::remoting::requests::*;
use crate::remoting::{Connection, Request, TOPIC, connect};
use crate::support::wait_until;
use crate::waits::transactions::half;

const CAP_MIB: usize = 256;

/// Makes requests until one is refused with the remedy, and gives how many were taken.
pub fn flood(connection: &mut Connection, request: impl Fn(usize) -> Request) -> usize {
    let mut taken = 0;
    loop {
        let posted = Vec::from_iter((taken..taken + 200).map(|number| connection.post(&request(number))));
        let (good, bad): (Vec<_>, Vec<_>) = posted
            .into_iter()
            .map(|opaque| connection.reply_to(opaque))
            .partition(|reply| reply.code() == SUCCESS);
        taken += good.len();
        if let Some(refusal) = bad.first() {
            assert!(refusal.remark().contains("memoryLimit"), "{}", refusal.remark());
            println!("{taken} were taken");
            return taken;
        }
    }
}

#[test]
fn retained_messages() {
    let (mut broker, _) = Capped::start(CAP_MIB, |broker| broker);
    let payload = vec![7; 256 * KIB];
    let packets = (0..CAP_MIB * MIB / payload.len())
        .map(|it| publish(it, &format!("{TOPIC}/{it}"), true, &[], &payload));
    let reasons = Device::connect(&broker, "publisher").publish_all(packets);
    let taken = reasons.iter().filter(|&&reason| reason != QUOTA_EXCEEDED).count();
    assert!(taken > 0 && taken * payload.len() < CAP_MIB * MIB / 8, "{taken} were taken");

    broker.crash();
    let mut device = Device::connect(&broker, "subscriber");
    device.send(&subscribe([format!("{TOPIC}/#")], 0));
    device.expect(SUBACK);
    (0..taken).for_each(|_| drop(device.delivery(&payload)));
}

#[test]
fn queues() {
    let (mut broker, mut connection) = Capped::start(CAP_MIB, |broker| broker);
    let taken = flood(&mut connection, |number| create_topic(&format!("wide-{number}"), 10_000));
    assert!((5..100).contains(&taken));
    let mut connection = broker.crash();
    connection.ok(&send(9999, "last").with("topic", format!("wide-{}", taken - 1)));
    connection.ok(&delete_topic("wide-0"));
    connection.ok(&create_topic("in-its-place", 10_000));
}

#[test]
#[ignore = "heavy"]
fn every_kind_of_state_at_once() {
    let (mut broker, mut connection) =
        Capped::start(CAP_MIB, |broker| broker.set("transactionTimeOut", 3_600_000));
    connection.ok(&create_topic("wide", 1000));
    connection.all_ok((0..1000).map(|number| create_group(&format!("group-{number}"))));
    let offset = |request: Request, number| {
        request.with("topic", "wide").with("consumerGroup", format!("group-{}", number / 1000))
    };
    let offsets = flood(&mut connection, |number| offset(commit(number as u32 % 1000, 1), number));
    flood(&mut connection, |number| half("open").with("queueId", number % 2));
    let subscribe_all = |number| {
        let mut member = consumer(&"x".repeat(MIB), 1);
        member["groupName"] = format!("group-{number}").into();
        connection.call(&heartbeat("member", member)).remark().contains("shorten their filters")
    };
    assert!((0..1000).any(subscribe_all));
    let topics = flood(&mut connection, |number| create_topic(&format!("topic-{number}"), 4));
    let first =
        |number: usize| send(number as u32 % 4, "first").with("topic", format!("topic-{}", number / 4));
    connection.all_ok((0..4 * topics).map(first));

    let packets = (0..200_000).map(|number| publish(number, &format!("{TOPIC}/{number}"), true, &[], b"x"));
    assert_eq!(Device::connect(&broker, "publisher").publish_all(packets).pop(), Some(QUOTA_EXCEEDED));
    let is_refused = |number: usize| {
        let mut device = Device::greeting(&broker, &format!("device-{number}"));
        device.expect(CONNACK)[1] == QUOTA_EXCEEDED || {
            device.send(&subscribe((0..500).map(|filter| format!("{TOPIC}/{number}/{filter}/+/#")), 1));
            let reason = device.expect(SUBACK).pop();
            device.leave();
            reason == Some(QUOTA_EXCEEDED)
        }
    };
    println!("{} sessions were taken", (0..).position(is_refused).unwrap());
    // This fills the caches, and takes snapshots of all that state.
    connection.all_ok((0..3000).map(|number| send(number % 4, vec![7; 100 * KIB])));

    let mut connection = broker.crash();
    connection.all_ok(
        (0..offsets - 200).step_by(100).map(|number| offset(committed(number as u32 % 1000), number)),
    );
    assert_eq!(connection.bodies_of(&format!("topic-{}", topics - 1), 0), ["first"]);
    (0..4).for_each(|queue| connection.read_queue(TOPIC, queue, |_| ()));
}

#[test]
#[ignore = "heavy"]
fn connections_that_stop_inside_a_request() {
    let (broker, mut connection) = Capped::start(CAP_MIB, |broker| broker);
    let frame = send(0, vec![7; 30 * KIB]).encode(connection.encoding, 1);
    let stall = |_| {
        let mut stalled = connect(&broker);
        stalled.stream.write_all(&frame[..frame.len() - 1]).unwrap();
        stalled
    };
    let _stalled = Vec::from_iter((0..10_000).map(stall));
    connection.ok(&send(1, "small"));
    wait_until("a close", || broker.log().contains("while others wait for its memory"));
    connection.ok(&send(1, "small"));
}
