//! Sending.

use std::time::SystemTime;

use rmq_wire::code::request;
use rmq_wire::message::property;
use rmq_wire::name::AUTO_CREATE_TEMPLATE;

use crate::{Connection, Reply, Request, Result, successful};

/// How many queues a send asks for if it creates its topic; the official clients ask for as many.
pub const AUTO_CREATE_QUEUES: u32 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewMessage<'a> {
    pub producer_group: &'a str,
    pub topic: &'a str,
    pub queue_id: u32,
    pub sys_flag: i32,
    /// Encoded; add to it with [`property`](Self::property).
    pub properties: String,
    pub body: &'a [u8],
}

impl<'a> NewMessage<'a> {
    pub fn new(topic: &'a str, queue_id: u32, body: &'a [u8]) -> Self {
        Self { producer_group: "rmq-shard", topic, queue_id, sys_flag: 0, properties: String::new(), body }
    }

    pub fn property(mut self, name: &str, value: &str) -> Self {
        property::push(&mut self.properties, name, value);
        self
    }

    pub fn tag(self, tag: &str) -> Self {
        self.property(property::TAGS, tag)
    }

    /// For [`Connection::submit`] and [`Connection::one_way`].
    pub fn request(&self) -> Request {
        Request::new(request::SEND_MESSAGE_V2)
            .field("a", self.producer_group)
            .field("b", self.topic)
            .field("c", AUTO_CREATE_TEMPLATE)
            .field("d", AUTO_CREATE_QUEUES)
            .field("e", self.queue_id)
            .field("f", self.sys_flag)
            .field("g", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis())
            .field("h", 0)
            .field("i", &self.properties)
            .field("j", 0)
            .body(self.body)
    }
}

/// An acknowledged send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent {
    /// The `offsetMsgId`, which names the broker and the position.
    pub message_id: String,
    pub queue_id: u32,
    pub queue_offset: u64,
}

impl Sent {
    /// A flush or slave timeout is an error too, though the message may have been stored.
    pub fn from_reply(reply: Reply) -> Result<Self> {
        let reply = successful(reply)?;
        Ok(Self {
            message_id: reply.required("msgId")?.to_owned(),
            queue_id: reply.number("queueId")?,
            queue_offset: reply.number("queueOffset")?,
        })
    }
}

impl Connection {
    pub fn send(&mut self, message: &NewMessage) -> Result<Sent> {
        Sent::from_reply(self.call(&message.request())?)
    }
}
