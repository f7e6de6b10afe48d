//! Pulls, offsets, membership and locks.

use std::time::Duration;

use rmq_wire::body::{
    ConsumerIdList, HeartbeatData, LockBatchRequestBody, LockBatchResponseBody, MessageQueue,
};
use rmq_wire::code::{request, response};
use rmq_wire::header::pull_flag;
use rmq_wire::message::Message;

use crate::admin::absent_on;
use crate::{Connection, Error, Reply, Request, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pull<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue_id: u32,
    pub offset: u64,
    pub count_max: u32,
    /// A tag expression. With `None` the subscription in the group's heartbeat applies.
    pub subscription: Option<&'a str>,
    /// How long the broker may hold a pull that finds nothing.
    pub wait: Duration,
}

impl<'a> Pull<'a> {
    /// Up to 32 messages with any tag, without waiting.
    pub fn new(group: &'a str, topic: &'a str, queue_id: u32, offset: u64) -> Self {
        Self { group, topic, queue_id, offset, count_max: 32, subscription: Some("*"), wait: Duration::ZERO }
    }

    /// For [`Connection::submit`].
    pub fn request(&self) -> Request {
        let may_wait = if self.wait.is_zero() { 0 } else { pull_flag::MAY_WAIT };
        let has_subscription = self.subscription.map_or(0, |_| pull_flag::HAS_SUBSCRIPTION);
        queue_request(request::PULL_MESSAGE, self.topic, self.queue_id)
            .field("consumerGroup", self.group)
            .field("queueOffset", self.offset)
            .field("maxMsgNums", self.count_max)
            .field("sysFlag", may_wait | has_subscription)
            .field("commitOffset", 0)
            .field("suspendTimeoutMillis", self.wait.as_millis())
            .field("subscription", self.subscription.unwrap_or_default())
            .field("subVersion", 0)
            .field("expressionType", "TAG")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    Found,
    /// The offset is the queue's end.
    NothingNew,
    /// Messages were examined, and the filter matched none.
    NoMatch,
    /// The offset is outside the queue.
    OffsetMoved,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pulled {
    pub status: PullStatus,
    /// Where the next pull should start, whatever the status.
    pub next_offset: u64,
    pub min_offset: u64,
    pub max_offset: u64,
    pub records: Vec<u8>,
}

impl Pulled {
    pub fn from_reply(reply: Reply) -> Result<Self> {
        let status = match reply.code {
            response::SUCCESS => PullStatus::Found,
            response::PULL_NOT_FOUND => PullStatus::NothingNew,
            response::PULL_RETRY_IMMEDIATELY => PullStatus::NoMatch,
            response::PULL_OFFSET_MOVED => PullStatus::OffsetMoved,
            _ => return Err(Error::refused(&reply)),
        };
        Ok(Self {
            status,
            next_offset: reply.number("nextBeginOffset")?,
            min_offset: reply.number("minOffset")?,
            max_offset: reply.number("maxOffset")?,
            records: reply.body.into_owned(),
        })
    }

    pub fn messages(&self) -> Result<Vec<Message<'_>>> {
        let mut rest = &self.records[..];
        let mut messages = Vec::new();
        while !rest.is_empty() {
            let malformed =
                || Error::Malformed(format!("record {} of a pull cannot be decoded", messages.len()));
            messages.push(Message::decode(&mut rest).ok_or_else(malformed)?);
        }
        Ok(messages)
    }
}

impl Connection {
    pub fn pull(&mut self, pull: &Pull) -> Result<Pulled> {
        Pulled::from_reply(self.call_held(&pull.request(), pull.wait)?)
    }

    pub fn min_offset(&mut self, topic: &str, queue_id: u32) -> Result<u64> {
        self.offset(&queue_request(request::GET_MIN_OFFSET, topic, queue_id))
    }

    /// The offset that the next message will get.
    pub fn max_offset(&mut self, topic: &str, queue_id: u32) -> Result<u64> {
        self.offset(&queue_request(request::GET_MAX_OFFSET, topic, queue_id))
    }

    /// A group's progress. For a group that has committed none, a broker answers `None` or 0.
    pub fn query_offset(&mut self, group: &str, topic: &str, queue_id: u32) -> Result<Option<u64>> {
        let request =
            queue_request(request::QUERY_CONSUMER_OFFSET, topic, queue_id).field("consumerGroup", group);
        absent_on(response::QUERY_NOT_FOUND, self.offset(&request))
    }

    pub fn commit_offset(&mut self, group: &str, topic: &str, queue_id: u32, offset: u64) -> Result<()> {
        let request = queue_request(request::UPDATE_CONSUMER_OFFSET, topic, queue_id);
        self.call_ok(&request.field("consumerGroup", group).field("commitOffset", offset)).map(drop)
    }

    pub fn heartbeat(&mut self, heartbeat: &HeartbeatData) -> Result<()> {
        self.call_ok(&Request::new(request::HEART_BEAT).json(heartbeat)).map(drop)
    }

    pub fn leave_group(&mut self, client_id: &str, group: &str) -> Result<()> {
        let request = Request::new(request::UNREGISTER_CLIENT).field("clientID", client_id);
        self.call_ok(&request.field("consumerGroup", group)).map(drop)
    }

    /// A group's members. Brokers refuse this for a group that has none.
    pub fn consumer_ids(&mut self, group: &str) -> Result<Vec<String>> {
        let request = Request::new(request::GET_CONSUMER_LIST_BY_GROUP).field("consumerGroup", group);
        Ok(self.call_json::<ConsumerIdList>(&request)?.consumer_id_list)
    }

    /// Returns the queues that were granted.
    pub fn lock(&mut self, queues: &LockBatchRequestBody) -> Result<Vec<MessageQueue>> {
        let request = Request::new(request::LOCK_BATCH_MQ).json(queues);
        Ok(self.call_json::<LockBatchResponseBody>(&request)?.lock_ok_mq_set)
    }

    fn offset(&mut self, request: &Request) -> Result<u64> {
        Ok(self.call_ok(request)?.number("offset")?)
    }
}

/// The queue is one of the broker's own, in a static topic too.
pub(crate) fn queue_request(code: i32, topic: &str, queue_id: impl ToString) -> Request {
    Request::new(code).field("topic", topic).field("queueId", queue_id).field("lo", false)
}
