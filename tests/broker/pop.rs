//! POP: leases, acks, order, waiting and assignment.

mod assignment;
mod batches;
mod compacted;
mod gaps;
mod leases;
mod lifetime;
mod ordered;
mod priority;
mod waiting;

use std::time::Duration;

use rmq_wire::code::request::*;
use rmq_wire::code::response::POLLING_TIMEOUT;
use rmq_wire::message::property::FIRST_POP_TIME;

use crate::remoting::requests::{committed, on_queue, send};
use crate::remoting::{Connection, Reply, Request};
use crate::support::broker::BROKER_NAME;
use crate::support::wait_until;

/// Longer than the tests' patience, so that no test can pass by sitting it out.
pub const FOR_EVER_MS: u64 = 600_000;

/// On all queues.
fn on_topic(code: i32) -> Request {
    on_queue(code, 0).with("queueId", -1)
}

/// Up to 32 messages from all queues, without waiting.
pub fn pop(invisible_ms: u64) -> Request {
    on_topic(POP_MESSAGE)
        .with("maxMsgNums", 32)
        .with("invisibleTime", invisible_ms)
        .with("pollTime", 0)
        .with("bornTime", 0)
        .with("initMode", 0)
}

pub fn long_pop(invisible_ms: u64) -> Request {
    pop(invisible_ms).with("pollTime", FOR_EVER_MS)
}

fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// A message, with what its receipt handle is made of.
#[derive(Clone, Debug)]
pub struct Popped {
    pub body: String,
    topic: String,
    queue: u32,
    offset: u64,
    reconsume_times: i32,
    first_pop_time: Option<u64>,
    pop_time: u64,
    invisible_ms: u64,
    revive_queue: u64,
}

impl Popped {
    pub fn all_in(reply: Reply) -> Vec<Self> {
        if reply.code() == POLLING_TIMEOUT {
            return Vec::new();
        }
        let reply = reply.expect(0);
        assert!(!reply.messages().is_empty(), "a successful receive holds a message");
        let popped = |message: rmq_wire::message::Message| Self {
            body: String::from_utf8_lossy(message.body).into_owned(),
            topic: message.topic.into(),
            queue: message.queue_id as u32,
            offset: message.queue_offset,
            reconsume_times: message.reconsume_times,
            first_pop_time: message.property(FIRST_POP_TIME).map(|time| time.parse().unwrap()),
            pop_time: reply.number("popTime"),
            invisible_ms: reply.number("invisibleTime"),
            revive_queue: reply.number("reviveQid"),
        };
        reply.messages().into_iter().map(popped).collect()
    }

    fn request(&self, code: i32) -> Request {
        let Self { queue, offset, pop_time, invisible_ms, revive_queue, .. } = *self;
        let handle =
            format!("{offset} {pop_time} {invisible_ms} {revive_queue} 0 {BROKER_NAME} {queue} {offset}");
        on_queue(code, queue).with("topic", &self.topic).with("offset", offset).with("extraInfo", handle)
    }

    pub fn ack(&self) -> Request {
        self.request(ACK_MESSAGE)
    }

    fn hide(&self, invisible_ms: u64) -> Request {
        self.request(CHANGE_MESSAGE_INVISIBLETIME).with("invisibleTime", invisible_ms)
    }

    fn renewed_by(&self, reply: &Reply) -> Self {
        Self {
            pop_time: reply.number("popTime"),
            invisible_ms: reply.number("invisibleTime"),
            ..self.clone()
        }
    }
}

fn bodies(messages: &[Popped]) -> Vec<&str> {
    messages.iter().map(|message| &*message.body).collect()
}

fn sorted(messages: &[Popped]) -> Vec<&str> {
    let mut bodies = bodies(messages);
    bodies.sort_unstable();
    bodies
}

impl Connection {
    #[track_caller]
    fn pop(&mut self, request: &Request) -> Vec<Popped> {
        Popped::all_in(self.call(request))
    }

    #[track_caller]
    fn pop_one(&mut self, request: &Request) -> Popped {
        let [message] = self.pop(request).try_into().expect("one message");
        message
    }

    /// Receives until it has `count` messages, and hides them for good.
    pub fn pop_exactly(&mut self, count: usize) -> Vec<Popped> {
        let mut messages = Vec::new();
        while messages.len() < count {
            messages.extend(self.pop(&long_pop(FOR_EVER_MS)));
        }
        assert_eq!(messages.len(), count, "{messages:?}");
        messages
    }

    #[track_caller]
    pub fn assert_nothing_to_pop(&mut self) {
        assert_eq!(bodies(&self.pop(&pop(FOR_EVER_MS))), [""; 0]);
    }

    /// Sends the bodies `000`, `001` and so on to the four queues in turn.
    fn send_round(&mut self, count: u32) {
        self.all_ok((0..count).map(|number| send(number % 4, format!("{number:03}"))));
    }

    fn group_offsets(&mut self) -> [u64; 4] {
        [0, 1, 2, 3].map(|queue| self.ok(&committed(queue)).number("offset"))
    }

    /// Waits until so many long polls are waiting for all queues.
    pub fn await_pollers(&mut self, count: u64) {
        wait_until("the long polls to wait", || {
            self.ok(&on_topic(POLLING_INFO)).number("pollingNum") == count
        });
    }
}
