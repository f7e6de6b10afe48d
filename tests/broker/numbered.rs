//! Messages that say what they are, for tests of what a store keeps.

use std::ops::Range;

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;

use crate::remoting::requests::*;
use crate::remoting::{Connection, Request};
use crate::support::broker::Broker;

/// Sixteen messages about fill a segment.
pub const BODY_BYTES: usize = 60_000;
pub const QUEUES: u32 = 2;

/// With segments of 1 MiB and a clean-up every 50 ms, which the machine's own disk does not hurry.
pub fn small_broker(shards: usize) -> Broker {
    Broker::new(shards)
        .set("mappedFileSizeCommitLog", "1MiB")
        .set("logFlushInterval", 50)
        .set("diskMaxUsedSpaceRatio", 100)
}

/// Starts every body of the topic.
pub fn marker(topic: &str) -> String {
    format!("<body of {topic}>")
}

pub fn label(topic: &str, queue: u32, offset: u64) -> String {
    format!("{}{queue}/{offset};", marker(topic))
}

fn body(topic: &str, queue: u32, offset: u64) -> Vec<u8> {
    let mut body = label(topic, queue, offset).into_bytes();
    body.resize(BODY_BYTES, b'.');
    body
}

/// Its key is `queue/offset`.
pub fn numbered(topic: &str, queue: u32, offset: u64) -> Request {
    send(queue, body(topic, queue, offset))
        .with("topic", topic)
        .with("properties", format!("KEYS\u{1}{queue}/{offset}\u{2}"))
}

pub fn topic_keeping(topic: &str, time: &str) -> Request {
    create_topic(topic, QUEUES).with("attributes", format!("+reserve.time={time}"))
}

impl Connection {
    /// Sends each offset to every queue of every topic, so that they share segments.
    pub fn send_numbered(&mut self, topics: &[&str], offsets: Range<u64>) {
        for offset in offsets {
            for (topic, queue) in topics.iter().flat_map(|topic| (0..QUEUES).map(move |queue| (topic, queue)))
            {
                assert_eq!(self.ok(&numbered(topic, queue, offset)).number("queueOffset"), offset);
            }
        }
    }

    pub fn offsets(&mut self, topic: &str, queue: u32) -> Range<u64> {
        let mut ask = |code| self.ok(&on_queue(code, queue).with("topic", topic)).number("offset");
        ask(GET_MIN_OFFSET)..ask(GET_MAX_OFFSET)
    }

    /// Pulls and checks all that the queue has, and gives its offsets. Retention may be at work meanwhile.
    pub fn check_queue(&mut self, topic: &str, queue: u32) -> Range<u64> {
        let (mut first, mut next) = (0, 0);
        loop {
            let reply = self.call(&pull(queue, next).with("topic", topic));
            match reply.code() {
                PULL_NOT_FOUND => return first..next,
                PULL_OFFSET_MOVED | PULL_RETRY_IMMEDIATELY | SUCCESS => {
                    first = first.max(reply.number("minOffset"))
                }
                code => panic!("a pull was answered {code}: {}", reply.remark()),
            }
            for (message, offset) in reply.messages().iter().zip(next.max(first)..) {
                assert_eq!(message.queue_offset, offset);
                assert!(message.body == body(topic, queue, offset), "the body of {topic} {queue}/{offset}");
            }
            next = reply.number("nextBeginOffset");
        }
    }

    #[track_caller]
    pub fn assert_holds(&mut self, topic: &str, offsets: Range<u64>) {
        for queue in 0..QUEUES {
            assert_eq!(self.check_queue(topic, queue), offsets, "{topic} {queue}");
        }
    }

    /// The position of the numbered message, if its key finds it.
    pub fn find_numbered(&mut self, topic: &str, queue: u32, offset: u64) -> Option<u64> {
        let query = Request::new(QUERY_MESSAGE)
            .with("topic", topic)
            .with("key", format!("{queue}/{offset}"))
            .with("maxNum", 8)
            .with("beginTimestamp", 0)
            .with("endTimestamp", i64::MAX);
        let reply = self.call(&query);
        (reply.code() != QUERY_NOT_FOUND).then(|| reply.expect(SUCCESS).messages()[0].position)
    }

    pub fn has_message_at(&mut self, position: u64) -> bool {
        self.call(&Request::new(VIEW_MESSAGE_BY_ID).with("offset", position)).code() == SUCCESS
    }
}

/// The sum over the shards of the last count of unexpired messages that each has logged as dropped.
pub fn dropped_count(broker: &Broker) -> u64 {
    let log = broker.log();
    let count = |line: &str| {
        let shard = line.split_once("shard ")?.1.split_once(": dropped")?.0.to_owned();
        Some((shard, line.strip_suffix(" since the start")?.rsplit(' ').next()?.parse::<u64>().ok()?))
    };
    std::collections::BTreeMap::from_iter(log.lines().filter_map(count)).values().sum()
}
