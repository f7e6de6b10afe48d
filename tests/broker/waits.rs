//! Messages that wait or come again.

mod retries;
mod timers;
pub mod transactions;

use std::time::SystemTime;

use rmq_wire::message::{position_in_offset_id, property};

use crate::remoting::requests::*;
use crate::remoting::{Connection, Reply, Request, TOPIC};
use crate::support::wait_until;

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

pub fn send_with(queue: u32, body: impl Into<Vec<u8>>, properties: &[(&str, &str)]) -> Request {
    send(queue, body).with("properties", property::edited("", &[], properties))
}

pub fn timer(queue: u32, body: impl Into<Vec<u8>>, due_ms: i64) -> Request {
    send_with(queue, body, &[("TIMER_DELIVER_MS", &due_ms.to_string())])
}

pub fn position_of(reply: &Reply) -> u64 {
    position_in_offset_id(reply.0.field("msgId").unwrap()).unwrap()
}

pub fn await_count(connection: &mut Connection, queue: u32, count: u64) {
    wait_until("the messages", || connection.offsets(TOPIC, queue).end >= count);
}
