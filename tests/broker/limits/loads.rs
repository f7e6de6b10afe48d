//! Ten times what a broker usually holds, mostly in 1 GiB. Where it is stored, it must also outlast a crash.

use std::collections::BTreeSet;

use rmq_wire::code::request::LOCK_BATCH_MQ;
use rmq_wire::code::response::{SUCCESS, SYSTEM_BUSY};

use super::KIB;
use super::capped::Capped;
use super::device::{CONNACK, Device, SUBACK, publish, subscribe};
use crate::pop::Popped;
use crate::remoting::requests::*;
use crate::remoting::{Connection, Reply, Request, TOPIC, connect};
use crate::waits::transactions::{COMMIT, half, verdict};
use crate::waits::{await_count, now_ms, position_of, send_with, timer};

fn start() -> (Capped, Connection) {
    Capped::start(1024, |broker| broker.set("transactionTimeOut", 3_600_000))
}

impl Connection {
    /// Makes calls that must succeed, many at a time, and gives a part of each reply.
    fn all_replies<T>(&mut self, requests: impl Iterator<Item = Request>, part: fn(&Reply) -> T) -> Vec<T> {
        let (mut requests, mut parts) = (requests.peekable(), Vec::new());
        while requests.peek().is_some() {
            let posted = Vec::from_iter(requests.by_ref().take(200).map(|request| self.post(&request)));
            parts.extend(posted.into_iter().map(|opaque| part(&self.reply_to(opaque).expect(SUCCESS))));
        }
        parts
    }

    /// The four queues hold each of the numbers below `count` once.
    fn assert_holds_numbers(&mut self, count: u32) {
        let bodies = (0..4).flat_map(|queue| self.bodies_of(TOPIC, queue));
        let mut numbers = Vec::from_iter(bodies.map(|body| body.parse::<u32>().unwrap()));
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..count));
    }
}

#[test]
#[ignore = "heavy"]
fn a_hundred_thousand_topics_with_messages() {
    let (mut broker, mut connection) = start();
    let topic = |number: u32| format!("topic-{}", number / 2);
    connection.all_ok((0..200_000).step_by(2).map(|number| create_topic(&topic(number), 2)));
    connection
        .all_ok((0..200_000).map(|number| send(number % 2, number.to_string()).with("topic", topic(number))));
    let pulls = (0..200_000).map(|number| pull(number % 2, 0).with("topic", topic(number)));
    let bodies = broker.crash().all_replies(pulls, |reply| reply.bodies().concat());
    assert!(bodies.into_iter().eq((0..200_000).map(|number| number.to_string())));
}

#[test]
#[ignore = "heavy"]
fn ten_thousand_groups_with_members_offsets_and_locks() {
    let (mut broker, mut connection) = start();
    let group = |number: u32| format!("group-{number}");
    connection.ok(&create_topic(TOPIC, 32));
    connection.all_ok((0..10_000).map(|number| create_group(&group(number))));
    connection.all_ok((0..10_000).map(|number| {
        let mut member = consumer("a||b", 1);
        member["groupName"] = group(number).into();
        heartbeat("member", member)
    }));
    connection
        .all_ok((0..320_000).map(|it| commit(it % 32, it.into()).with("consumerGroup", group(it / 32))));
    let lock = |client| (0..10_000).map(move |it| locks(LOCK_BATCH_MQ, &group(it), client, &[0, 1, 2, 3]));
    let granted = |reply: &Reply| reply.json()["lockOKMQSet"].as_array().unwrap().len();
    assert_eq!(connection.all_replies(lock("first"), granted), [4; 10_000]);

    let mut connection = broker.crash();
    assert_eq!(connection.all_replies(lock("second"), granted), [0; 10_000]);
    let queries = (0..320_000).map(|it| committed(it % 32).with("consumerGroup", group(it / 32)));
    assert!(connection.all_replies(queries, |reply| reply.number("offset")).into_iter().eq(0..320_000));
}

#[test]
#[ignore = "heavy"]
fn ten_thousand_connections_with_ten_long_polls_each() {
    /// By a connection's own allowance, once the core's memory for long polls is full.
    const POLLS_ALWAYS_HELD: usize = 7;
    let (broker, mut connection) = start();
    let wait = |_| {
        let mut consumer = connect(&broker);
        let polls = [0, 1, 2, 3, 0, 1, 2, 3, 0, 1].map(|queue| consumer.post(&long_poll(queue, 0, 600_000)));
        consumer.ok(&max_offset(0));
        (consumer, polls)
    };
    let consumers = Vec::from_iter((0..10_000).map(wait));
    connection.all_ok((0..4).map(|queue| send(queue, "news")));
    for (mut consumer, polls) in consumers {
        let replies = polls.map(|poll| consumer.reply_to(poll)).into_iter();
        let (refused, held): (Vec<_>, Vec<_>) = replies.partition(|reply| reply.code() == SYSTEM_BUSY);
        assert!(held.len() >= POLLS_ALWAYS_HELD, "{} were held", held.len());
        assert!(refused.iter().all(|reply| reply.remark().contains("raise memoryBudget")));
        held.into_iter().for_each(|reply| assert_eq!(reply.expect(SUCCESS).bodies(), ["news"]));
    }
}

#[test]
#[ignore = "heavy"]
fn three_hundred_readers_that_do_not_read() {
    let (broker, mut connection) = start();
    connection.all_ok((0..16).map(|_| send(0, vec![7; 1024 * KIB])));
    let mut readers = Vec::from_iter((0..300).map(|_| connect(&broker)));
    readers.iter_mut().for_each(|reader| (0..16).for_each(|offset| _ = reader.try_post(&pull(0, offset))));
    assert_eq!(connection.bodies_of(TOPIC, 0).len(), 16);
}

#[test]
#[ignore = "heavy"]
fn a_million_timers() {
    let (mut broker, mut connection) = start();
    let due_ms = |number: u32| now_ms() + 10_000 + i64::from(number % 10_000);
    connection.all_ok((0..1_000_000).map(|number| timer(number % 4, number.to_string(), due_ms(number))));
    let mut connection = broker.crash();
    (0..4).for_each(|queue| await_count(&mut connection, queue, 250_000));
    connection.assert_holds_numbers(1_000_000);
}

#[test]
#[ignore = "heavy"]
fn a_hundred_thousand_open_transactions() {
    let (mut broker, mut connection) = start();
    let halves = (0..100_000).map(|number| half(&number.to_string()).with("queueId", number % 4));
    let positions = connection.all_replies(halves, position_of);
    let mut connection = broker.crash();
    connection.all_ok(positions.into_iter().map(|position| verdict(position, COMMIT)));
    connection.assert_holds_numbers(100_000);
}

#[test]
#[ignore = "heavy"]
fn a_hundred_thousand_leases() {
    let (mut broker, mut connection) = start();
    connection.ok(&create_topic(TOPIC, 100));
    connection.all_ok((0..100).map(|queue| send_batch(queue, &["leased"; 1000])));
    let popped = connection.pop_exactly(100_000);
    // A lease is logged without waiting, and a send to the same shard waits for it too.
    connection.all_ok((0..2).map(|queue| send(queue, "later")));
    let mut connection = broker.crash();
    assert!(connection.pop_exactly(2).iter().all(|message| message.body == "later"));
    connection.all_ok(popped.iter().map(Popped::ack));
    assert_eq!(connection.all_replies((0..100).map(committed), |reply| reply.number("offset")), [1000; 100]);
}

#[test]
#[ignore = "heavy"]
fn a_million_light_queues() {
    let (mut broker, mut connection) = start();
    connection.all_ok((0..10_000).map(|number| {
        let names = Vec::from_iter((0..100).map(|name| format!("%LMQ%{number}-{name}"))).join(",");
        send_with(number % 4, number.to_string(), &[("INNER_MULTI_DISPATCH", &names)])
    }));
    let pulls = (0..10_000).map(|number| pull(0, 0).with("topic", format!("%LMQ%{number}-{}", number % 100)));
    let bodies = broker.crash().all_replies(pulls, |reply| reply.bodies().concat());
    assert!(bodies.into_iter().eq((0..10_000).map(|number| number.to_string())));
}

#[test]
#[ignore = "heavy"]
fn a_hundred_thousand_mqtt_sessions_and_retained_messages() {
    const COUNT: usize = 100_000;
    // In 1 GiB the limit is about 95,000 sessions, and fewer with messages in flight.
    let (mut broker, _) = Capped::start(2048, |broker| broker);
    let topic = |number: usize| format!("{TOPIC}/{number}");
    let visit_all =
        |broker: &Capped, first: &dyn Fn(usize, &mut Device), then: &dyn Fn(usize, &mut Device)| {
            for start in (0..COUNT).step_by(500) {
                let greet = |number| (number, Device::greeting(broker, &format!("device-{number}")));
                let mut devices = Vec::from_iter((start..start + 500).map(greet));
                for (number, device) in &mut devices {
                    assert_eq!(device.expect(CONNACK)[1], 0);
                    first(*number, device);
                }
                devices.iter_mut().for_each(|(number, device)| then(*number, device));
                devices.into_iter().for_each(|(_, device)| device.leave());
            }
        };
    visit_all(&broker, &|number, device| device.send(&subscribe([topic(number)], 1)), &|_, device| {
        assert_eq!(device.expect(SUBACK).pop(), Some(1));
    });
    let payload = [7; 256];
    let packets = (0..COUNT).map(|number| publish(number, &topic(number), true, &[], &payload));
    assert!(Device::connect(&broker, "publisher").publish_all(packets).iter().all(|&reason| reason == 0));

    broker.crash();
    visit_all(&broker, &|_, _| (), &|number, device| assert_eq!(device.delivery(&payload), topic(number)));
    let mut device = Device::connect(&broker, "newcomer");
    device.send(&subscribe([format!("{TOPIC}/#")], 0));
    device.expect(SUBACK);
    assert_eq!(BTreeSet::from_iter((0..COUNT).map(|_| device.delivery(&payload))).len(), COUNT);
}
