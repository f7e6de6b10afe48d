//! Writing to and reading from a compacted [`TOPIC`].

use rmq_wire::code::response::PULL_NOT_FOUND;

use super::requests::{create_topic, pull, send};
use super::{Connection, Request, TOPIC};

pub fn create_compacted() -> Request {
    create_topic(TOPIC, 2).with("attributes", "+cleanup.policy=COMPACTION")
}

/// To queue 0.
pub fn put(keys: &str, body: impl Into<Vec<u8>>) -> Request {
    send(0, body).with("properties", format!("KEYS\u{1}{keys}\u{2}"))
}

/// Enough to end a segment of 1 MiB, and itself all replaced but for one message with the key `filler`.
pub fn filler() -> impl Iterator<Item = Request> {
    (0..12).map(|_| put("filler", " ".repeat(100_000))).chain([put("filler", "last")])
}

impl Connection {
    /// Queue 0 from its start, as `OFFSET:KEYS=BODY`.
    pub fn values(&mut self) -> Vec<String> {
        let (mut values, mut offset) = (Vec::new(), 0);
        loop {
            let reply = self.call(&pull(0, offset));
            if reply.code() == PULL_NOT_FOUND {
                return values;
            }
            for message in reply.messages() {
                let (keys, body) = (message.property("KEYS").unwrap(), String::from_utf8_lossy(message.body));
                values.push(format!("{}:{keys}={}", message.queue_offset, body.trim()));
            }
            assert_eq!(reply.number("minOffset"), 0);
            offset = reply.number("nextBeginOffset");
        }
    }
}
