//! Well-formed requests, with the fields that the Java client sends.

use rmq_wire::code::request::*;
use rmq_wire::header::pull_flag;
use rmq_wire::message::batch::BatchItem;
use serde_json::{Value, json};

use super::{GROUP, Request, TOPIC};
use crate::support::broker::BROKER_NAME;

pub const UNKNOWN_CODE: i32 = 9999;
pub const REPLY_TOPIC: &str = "DefaultCluster_REPLY_TOPIC";

/// A send with the long field names.
pub fn send(queue: u32, body: impl Into<Vec<u8>>) -> Request {
    Request::new(SEND_MESSAGE)
        .with("producerGroup", "writers")
        .with("topic", TOPIC)
        .with("defaultTopic", "TBW102")
        .with("defaultTopicQueueNums", 4)
        .with("queueId", queue)
        .with("sysFlag", 0)
        .with("bornTimestamp", 1_700_000_000_000_i64)
        .with("flag", 0)
        .body(body)
}

pub fn send_tagged(queue: u32, tag: &str) -> Request {
    send(queue, tag).with("properties", format!("TAGS\u{1}{tag}\u{2}"))
}

pub fn batch_body<B: AsRef<[u8]>>(bodies: &[B], properties: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for body in bodies {
        BatchItem { flag: 0, body: body.as_ref(), properties: properties.as_bytes() }.encode(&mut bytes);
    }
    bytes
}

pub fn send_batch<B: AsRef<[u8]>>(queue: u32, bodies: &[B]) -> Request {
    send(queue, batch_body(bodies, "")).with("batch", true)
}

/// A pull of all tags that does not wait.
pub fn pull(queue: u32, offset: u64) -> Request {
    on_queue(PULL_MESSAGE, queue)
        .with("queueOffset", offset)
        .with("maxMsgNums", 32)
        .with("sysFlag", pull_flag::HAS_SUBSCRIPTION)
        .with("commitOffset", 0)
        .with("suspendTimeoutMillis", 0)
        .with("subscription", "*")
        .with("subVersion", 0)
        .with("expressionType", "TAG")
}

pub fn long_poll(queue: u32, offset: u64, wait_ms: u64) -> Request {
    pull(queue, offset)
        .with("sysFlag", pull_flag::HAS_SUBSCRIPTION | pull_flag::MAY_WAIT)
        .with("suspendTimeoutMillis", wait_ms)
}

pub fn on_queue(code: i32, queue: u32) -> Request {
    Request::new(code).with("consumerGroup", GROUP).with("topic", TOPIC).with("queueId", queue)
}

pub fn max_offset(queue: u32) -> Request {
    on_queue(GET_MAX_OFFSET, queue)
}

pub fn commit(queue: u32, offset: u64) -> Request {
    on_queue(UPDATE_CONSUMER_OFFSET, queue).with("commitOffset", offset)
}

pub fn committed(queue: u32) -> Request {
    on_queue(QUERY_CONSUMER_OFFSET, queue)
}

pub fn create_topic(topic: &str, queue_count: u32) -> Request {
    Request::new(UPDATE_AND_CREATE_TOPIC)
        .with("topic", topic)
        .with("defaultTopic", "TBW102")
        .with("readQueueNums", queue_count)
        .with("writeQueueNums", queue_count)
        .with("perm", 6)
        .with("topicFilterType", "SINGLE_TAG")
        .with("order", false)
}

pub fn create_group(group: &str) -> Request {
    Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).body(json!({ "groupName": group }).to_string())
}

pub fn delete_topic(topic: &str) -> Request {
    Request::new(DELETE_TOPIC_IN_BROKER).with("topic", topic)
}

pub fn delete_group(group: &str, clean_offsets: bool) -> Request {
    Request::new(DELETE_SUBSCRIPTIONGROUP).with("groupName", group).with("cleanOffset", clean_offsets)
}

pub fn route(topic: &str) -> Request {
    Request::new(GET_ROUTEINFO_BY_TOPIC).with("topic", topic)
}

pub fn members() -> Request {
    Request::new(GET_CONSUMER_LIST_BY_GROUP).with("consumerGroup", GROUP)
}

/// What a clustering push consumer says of itself in a heartbeat.
pub fn consumer(tags: &str, version: u64) -> Value {
    json!({
        "groupName": GROUP,
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": "CLUSTERING",
        "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
        "subscriptionDataSet": [
            { "topic": TOPIC, "subString": tags, "subVersion": version, "expressionType": "TAG" },
        ],
    })
}

pub fn heartbeat(client: &str, consumer: Value) -> Request {
    let body = json!({ "clientID": client, "producerDataSet": [], "consumerDataSet": [consumer] });
    Request::new(HEART_BEAT).body(body.to_string())
}

pub fn producer_heartbeat(client: &str) -> Request {
    let body = json!({ "clientID": client, "producerDataSet": [{ "groupName": "writers" }] });
    Request::new(HEART_BEAT).body(body.to_string())
}

/// The reply to a request message from `client`.
pub fn reply_to(client: &str, body: impl Into<Vec<u8>>) -> Request {
    let mut reply = send(0, body).with("topic", REPLY_TOPIC);
    reply.code = SEND_REPLY_MESSAGE;
    reply.with("properties", format!("CORRELATION_ID\u{1}1\u{2}REPLY_TO_CLIENT\u{1}{client}"))
}

/// Request 41 or 42.
pub fn locks(code: i32, group: &str, client: &str, queues: &[u32]) -> Request {
    let queue = |id| json!({ "topic": TOPIC, "brokerName": BROKER_NAME, "queueId": id });
    let queues: Vec<_> = queues.iter().map(queue).collect();
    Request::new(code)
        .body(json!({ "consumerGroup": group, "clientId": client, "mqSet": queues }).to_string())
}
