//! The name servers: the one embedded in a broker, and the stand-alone one with which brokers register.

mod answer;
mod embedded;
mod enrolment;
mod kv;
mod notices;
mod standalone;
mod table;

pub use embedded::serve;
use rmq_wire::body;
use rmq_wire::code::request;
use rmq_wire::code::response::TOPIC_NOT_EXIST;
use rmq_wire::frame::Frame;
use serde::Serialize;
pub use standalone::run;
#[cfg(test)]
pub use standalone::start_for_test;

use crate::service::{Answer, Refusal};

/// A name server has no users, and clients must find the brokers that do.
const ROUTE_REQUESTS: &[i32] = &[
    request::GET_ROUTEINFO_BY_TOPIC,
    request::GET_BROKER_CLUSTER_INFO,
    request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER,
    request::GET_TOPICS_BY_CLUSTER,
    request::GET_SYSTEM_TOPIC_LIST_FROM_NS,
];

/// RocketMQ 4.9.4's ordinal. Older clients are sent integer keys without quotes, as upstream sends them.
const STANDARD_JSON_SINCE: i32 = 401;

fn route_answer(request: &Frame, route: &impl Serialize) -> Answer {
    let is_standard =
        request.version >= STANDARD_JSON_SINCE || request.boolean("acceptStandardJsonOnly") == Some(true);
    Answer::body(if is_standard { body::encode(route) } else { body::encode_with_bare_keys(route) })
}

fn no_route(topic: &str) -> Refusal {
    let remark = format!("the topic {topic:?} has no route; create it with `rmq-shard topic create`");
    Refusal::new(TOPIC_NOT_EXIST, remark)
}
