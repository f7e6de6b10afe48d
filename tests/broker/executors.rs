//! Far more executors than this machine has cores.

use crate::pop::{FOR_EVER_MS, Popped, long_pop};
use crate::remoting::requests::*;
use crate::remoting::{Connection, TOPIC, connect};
use crate::support::broker::Broker;
use crate::support::metrics::Scrape;
use crate::support::wait_until;
use crate::waits::{await_count, now_ms, send_with, timer};

#[test]
fn sixteen_share_the_work_evenly_and_restart_as_fewer_and_more() {
    play(16, [3, 64]);
}

#[test]
fn sixty_four_share_the_work_evenly_and_restart_as_fewer_and_more() {
    play(64, [16, 80]);
}

fn play(cores: u32, later: [u32; 2]) {
    let broker = Broker::new(cores as usize).set("mappedFileSizeCommitLog", "1MiB");
    let mut broker = broker.set("memoryBudget", "256MiB").set("syncFlushTimeout", 60_000).started();
    let mut connections = Vec::from_iter((0..cores).map(|_| connect(&broker)));
    connections[0].ok(&create_topic(TOPIC, cores));
    wait_until("a connection on each core", || {
        all(&broker, "rmq_shard_connections") == vec![1.0; cores as usize]
    });

    a_message_on_any_shard_wakes_a_receive_on_any_core(&mut connections);
    // Each core calls each shard.
    for (sender, connection) in connections.iter_mut().enumerate() {
        connection.all_ok((0..cores).map(|queue| send(queue, sender.to_string())));
    }
    assert_even(&broker, cores, cores + 1);
    let mut bodies = Vec::from_iter(["waking".into()].into_iter().chain((0..cores).map(|it| it.to_string())));
    for (queue, connection) in (0..).zip(&mut connections) {
        assert_eq!(connection.bodies_of(TOPIC, queue), bodies);
    }
    let popped = connections[1].pop_exactly((cores * cores) as usize);
    connections[2].all_ok(popped.iter().map(Popped::ack));

    let light = |queue| send_with(queue, "light", &[("INNER_MULTI_DISPATCH", "%LMQ%all")]);
    connections[3].all_ok((0..cores).map(light));
    connections[4].all_ok((0..cores).map(|queue| timer(queue, "timer", now_ms() + 1000)));
    bodies.extend(["light".into(), "timer".into()]);

    for count in later {
        broker.kill();
        broker.use_cores(count as usize);
        broker.start();
        let mut connection = connect(&broker);
        for queue in 0..cores {
            await_count(&mut connection, queue, bodies.len() as u64);
            assert_eq!(connection.bodies_of(TOPIC, queue), bodies);
            assert_eq!(connection.ok(&committed(queue)).number("offset"), u64::from(cores) + 1);
        }
        assert_eq!(connection.offsets("%LMQ%all", 0), 0..cores.into());
    }

    // Every timer has fired, so only these sends count from this start on.
    let (shards, mut connection) = (later[1], connect(&broker));
    connection.ok(&create_topic("wider", 2 * shards));
    connection.all_ok((0..2 * shards).map(|queue| send(queue, "new").with("topic", "wider")));
    assert_even(&broker, shards, 2);
}

fn a_message_on_any_shard_wakes_a_receive_on_any_core(connections: &mut [Connection]) {
    let polls = Vec::from_iter(
        connections.iter_mut().map(|it| it.post(&long_pop(FOR_EVER_MS).with("maxMsgNums", 1))),
    );
    let count = connections.len() as u32;
    connections[0].await_pollers(count.into());
    connections[0].all_ok((0..count).map(|queue| send(queue, "waking")));
    for (connection, poll) in connections.iter_mut().zip(polls) {
        let [message] = Popped::all_in(connection.reply_to(poll)).try_into().expect("one message");
        connection.ok(&message.ack());
    }
}

fn all(broker: &Broker, metric: &str) -> Vec<f64> {
    Scrape::of(broker.http_address()).all(metric)
}

#[track_caller]
fn assert_even(broker: &Broker, shards: u32, messages: u32) {
    assert_eq!(all(broker, "rmq_shard_appended_messages_total"), vec![f64::from(messages); shards as usize]);
}
