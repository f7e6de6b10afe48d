//! Clients that would have the broker hold far more than its memory budget.

use std::io::Write;
use std::time::{Duration, Instant};

use rmq_wire::frame::Encoding;

use super::{assert_serves_body, assert_serves_others};
use crate::remoting::requests::*;
use crate::remoting::{Connection, Request, connect, start_with_topic};
use crate::support::broker::Broker;

const MIB: usize = 1 << 20;
/// Each test asks the broker to hold at least this much.
const OFFERED: usize = 600 * MIB;
const BUDGET: usize = 64 * MIB;
/// The budget, and half as much again for the program's data and the allocator's slack.
const RSS_MAX: usize = BUDGET * 3 / 2;

crate::on_one_and_two_shards!(
    a_sender_that_never_reads_is_paused_and_loses_nothing,
    a_puller_that_never_reads_costs_little,
    a_requester_that_never_reads_costs_little,
    many_pullers_that_never_read_cost_little,
    a_flood_of_long_polls_costs_little,
    many_half_frames_cost_little,
    small_half_frames_do_not_hold_up_a_large_send,
);

fn start(shards: usize) -> (Broker, Connection) {
    start_with_topic(Broker::new(shards).set("memoryBudget", BUDGET).set("syncFlushTimeout", 60_000))
}

/// Writes `bytes` to every connection, up to `repeats` times, until the broker takes no more from
/// any. Returns how much went out on each.
fn offer(connections: &mut [Connection], bytes: &[u8], repeats: usize) -> Vec<usize> {
    let mut written = vec![0; connections.len()];
    connections.iter().for_each(|connection| connection.stream.set_nonblocking(true).unwrap());
    let mut last_progress = Instant::now();
    while last_progress.elapsed() < Duration::from_secs(1) {
        for (connection, written) in connections.iter_mut().zip(&mut written) {
            while *written < bytes.len() * repeats
                && let Ok(count) = connection.stream.write(&bytes[*written % bytes.len()..])
            {
                *written += count;
                last_progress = Instant::now();
            }
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    connections.iter().for_each(|connection| connection.stream.set_nonblocking(false).unwrap());
    written
}

/// Checks the broker while the hoarders are there, and that it has their memory back once they are not.
fn assert_unharmed(broker: &Broker, hoarders: Vec<Connection>) {
    assert_serves_others(broker);
    drop(hoarders);
    assert_serves_body(broker, &vec![7; 4 * MIB]);
    let peak = broker.peak_rss_bytes();
    assert!(peak < RSS_MAX, "the broker grew to {} MiB on a budget of {} MiB", peak / MIB, BUDGET / MIB);
}

fn json(request: &Request) -> Vec<u8> {
    request.encode(Encoding::Json, 1)
}

fn a_sender_that_never_reads_is_paused_and_loses_nothing(shards: usize) {
    let (broker, _) = start(shards);
    let mut hoarders = vec![connect(&broker)];
    let sends: Vec<u8> = (0..4).flat_map(|queue| json(&send(queue, vec![0; 512]))).collect();
    let repeats = OFFERED / sends.len();
    let written = offer(&mut hoarders, &sends, repeats)[0];
    assert!(written < sends.len() * repeats / 2, "the broker kept reading, {} MiB in all", written / MIB);
    assert_serves_others(&broker);

    for _ in 0..written / (sends.len() / 4) {
        hoarders[0].try_receive(|_| true).expect("a reply to every whole send").expect(0);
    }
    assert_unharmed(&broker, hoarders);
}

fn a_puller_that_never_reads_costs_little(shards: usize) {
    pull_without_reading(shards, 1);
}

fn many_pullers_that_never_read_cost_little(shards: usize) {
    pull_without_reading(shards, 60);
}

fn pull_without_reading(shards: usize, connection_count: usize) {
    let (broker, mut connection) = start(shards);
    // More than the caches hold, so that replies cannot all share a few buffers.
    let mut pulls = Vec::new();
    for turn in 0..32 {
        connection.ok(&send(turn % 2, vec![turn as u8; 3 * MIB]));
        pulls.extend(json(&pull(turn % 2, (turn / 2).into())));
    }
    let mut hoarders: Vec<_> = (0..connection_count).map(|_| connect(&broker)).collect();
    offer(&mut hoarders, &pulls, OFFERED.div_ceil(32 * 3 * MIB));
    assert_unharmed(&broker, hoarders);
}

fn a_flood_of_long_polls_costs_little(shards: usize) {
    let (broker, _) = start(shards);
    let padded = |queue| json(&long_poll(queue, 0, 600_000).body([0; 16 << 10]));
    let polls: Vec<u8> = (0..2).flat_map(padded).collect();
    let mut hoarders: Vec<_> = (0..4).map(|_| connect(&broker)).collect();
    offer(&mut hoarders, &polls, OFFERED / 4 / polls.len());
    assert_unharmed(&broker, hoarders);
}

fn many_half_frames_cost_little(shards: usize) {
    let (broker, _) = start(shards);
    let frame = json(&send(1, vec![1; 4 * MIB]));
    for address in [broker.address(), broker.name_server_address()] {
        let mut hoarders: Vec<_> = (0..OFFERED / (2 * MIB)).map(|_| Connection::open(address)).collect();
        offer(&mut hoarders, &frame[..2 * MIB], 1);
        assert_unharmed(&broker, hoarders);
    }
}

fn small_half_frames_do_not_hold_up_a_large_send(shards: usize) {
    let (broker, _) = start(shards);
    let frame = json(&send(1, vec![1; 30 << 10]));
    let mut hoarders: Vec<_> = (0..400).map(|_| connect(&broker)).collect();
    offer(&mut hoarders, &frame[..8], 1);
    assert_serves_body(&broker, &vec![7; 4 * MIB]);
}

fn a_requester_that_never_reads_costs_little(shards: usize) {
    let (broker, mut replier) = start(shards);
    let mut requester = connect(&broker);
    requester.ok(&producer_heartbeat("deaf"));
    let reply = reply_to("deaf", vec![7; MIB]);
    let answers: Vec<_> = (0..OFFERED / MIB).map(|_| replier.call(&reply)).collect();
    let taken = answers.iter().filter(|answer| answer.code() == 0).count();
    assert!(answers[taken].remark().contains("is not reading"), "{}", answers[taken].remark());
    assert_eq!(replier.ok(&max_offset(0).with("topic", REPLY_TOPIC)).number("offset"), taken as u64);
    assert_unharmed(&broker, vec![requester]);
}
