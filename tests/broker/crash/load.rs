//! Clients that write to the ledger what the broker tells them, until it dies.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;
use std::{io, thread};

use fastrand::Rng;
use rmq_wire::code::response::{FLUSH_DISK_TIMEOUT, PULL_NOT_FOUND};

use super::ledger::{Commit, Id, Ledger, QUEUES};
use crate::remoting::Connection;
use crate::remoting::requests::{commit, create_topic, long_poll, send, send_batch};

const SENDS_IN_FLIGHT: usize = 32;

pub fn produce(
    mut connection: Connection,
    ledger: &Mutex<Ledger>,
    sender: u64,
    mut rng: Rng,
) -> io::Result<Infallible> {
    let mut in_flight = HashMap::new();
    let mut turns = 0..;
    loop {
        while in_flight.len() < SENDS_IN_FLIGHT {
            let queue = rng.usize(..QUEUES);
            let count = if rng.u8(..4) == 0 { rng.usize(2..10) } else { 1 };
            let ids: Vec<_> = turns.by_ref().take(count).map(|turn| Id { sender, turn }).collect();
            let bodies: Vec<_> = ids.iter().map(|id| id.body()).collect();
            let request =
                if count == 1 { send(queue as u32, &*bodies[0]) } else { send_batch(queue as u32, &bodies) };
            // After a failed write, acknowledgements may still wait to be read.
            let Ok(opaque) = connection.try_post(&request) else { break };
            in_flight.insert(opaque, (queue, ids, bodies.iter().map(Vec::len).sum::<usize>()));
        }
        let reply = connection.try_receive(|_| true)?;
        let (queue, ids, bytes) = in_flight.remove(&reply.0.opaque).expect("one reply to each send");
        if reply.code() == FLUSH_DISK_TIMEOUT {
            continue;
        }
        let reply = reply.expect(0);
        let message_ids: Vec<_> = reply.0.required("msgId").unwrap().split(',').collect();
        assert_eq!(message_ids.len(), ids.len());
        let mut ledger = ledger.lock().unwrap();
        ledger.acknowledged_bytes += bytes;
        for ((offset, id), message_id) in (reply.number("queueOffset")..).zip(ids).zip(message_ids) {
            let position = u64::from_str_radix(&message_id[16..], 16).unwrap();
            let earlier = ledger.acknowledged.insert((queue, offset), (id, position));
            assert_eq!(earlier, None, "offset {offset} of queue {queue} was acknowledged twice");
        }
    }
}

/// Keeps a long poll at the end of every queue, so as to see each message as early as it can be seen.
pub fn consume(mut connection: Connection, ledger: &Mutex<Ledger>) -> io::Result<Infallible> {
    enum Asked {
        Pull,
        Commit,
    }
    let mut asked = HashMap::new();
    for (queue, Commit { attempted, .. }) in { ledger.lock().unwrap().commits }.into_iter().enumerate() {
        asked.insert(
            connection.try_post(&long_poll(queue as u32, attempted, 15_000))?,
            (Asked::Pull, queue, attempted),
        );
    }
    loop {
        let reply = connection.try_receive(|_| true)?;
        let (kind, queue, mut offset) = asked.remove(&reply.0.opaque).expect("one reply to each request");
        if let Asked::Commit = kind {
            reply.expect(0);
            let acknowledged = &mut ledger.lock().unwrap().commits[queue].acknowledged;
            *acknowledged = offset.max(*acknowledged);
            continue;
        }
        if reply.code() != PULL_NOT_FOUND {
            let mut ledger = ledger.lock().unwrap();
            for message in reply.expect(0).messages() {
                assert_eq!(ledger.see(&message).0, (queue, offset));
                offset += 1;
            }
            ledger.commits[queue].attempted = offset;
        }
        asked.insert(connection.try_post(&commit(queue as u32, offset))?, (Asked::Commit, queue, offset));
        asked.insert(
            connection.try_post(&long_poll(queue as u32, offset, 15_000))?,
            (Asked::Pull, queue, offset),
        );
    }
}

pub fn create_topics(
    mut connection: Connection,
    ledger: &Mutex<Ledger>,
    round: u64,
) -> io::Result<Infallible> {
    let mut count = 0;
    loop {
        count += 1;
        let topic = format!("made-{round}-{count}");
        connection.try_call(&create_topic(&topic, 2))?.expect(0);
        ledger.lock().unwrap().topics.push(topic);
        thread::sleep(Duration::from_millis(10));
    }
}
