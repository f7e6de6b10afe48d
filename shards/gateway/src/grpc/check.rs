//! The checks that several calls share, with RocketMQ's codes.

use std::time::{Duration, Instant};

use rmq_broker::SQL92;
use rmq_wire::grpc::{
    Code, FilterExpression, FilterType, MessageQueue, ReceiptHandle, Resource, Status, Time,
};
use rmq_wire::name;

use super::backend::{Answer, Expression, Queue};
use super::call::Call;

/// As in RocketMQ.
pub(super) const BATCH_MAX: usize = 32;
pub(super) const WAIT_MAX: Duration = Duration::from_secs(20);
const INVISIBLE_MAX: Duration = Duration::from_secs(12 * 3600);
/// A poll ends this long before its call's deadline, or a quarter of the time if that is less.
const DEADLINE_MARGIN: Duration = Duration::from_secs(1);
const NAMESPACE_BYTES_MAX: usize = 255;

pub(super) fn topic_name(topic: &str) -> Answer<&str> {
    name::check_topic(topic).map_err(|error| Status::new(Code::IllegalTopic, error.to_string()))?;
    if name::is_internal_topic(topic) || topic == name::AUTO_CREATE_TEMPLATE {
        return Err(Status::new(Code::IllegalTopic, format!("{topic} is a system topic; use another")));
    }
    Ok(topic)
}

pub(super) fn topic(topic: &Option<Resource>) -> Answer<&str> {
    // It is repeated for each queue or message of the reply.
    if topic.as_ref().is_some_and(|topic| topic.namespace.len() > NAMESPACE_BYTES_MAX) {
        return Err(Status::new(
            Code::IllegalTopic,
            format!("keep the namespace to {NAMESPACE_BYTES_MAX} bytes"),
        ));
    }
    topic_name(name_of(topic))
}

pub(super) fn group(group: &Option<Resource>) -> Answer<&str> {
    let group = name_of(group);
    name::check_group(group).map_err(|error| Status::new(Code::IllegalConsumerGroup, error.to_string()))?;
    if group.starts_with("CID_RMQ_SYS_") {
        return Err(Status::new(
            Code::IllegalConsumerGroup,
            format!("{group} is a system group; use another"),
        ));
    }
    Ok(group)
}

pub(super) fn name_of(resource: &Option<Resource>) -> &str {
    resource.as_ref().map_or("", |resource| &resource.name)
}

/// The queue, and its topic as the client named it.
pub(super) fn queue(queue: &mut Option<MessageQueue>) -> Answer<(Queue<'_>, &Resource)> {
    let queue = queue.get_or_insert_default();
    // Of no use here, and a poll would hold them while it waits.
    queue.accepted_types = Vec::new();
    let broker = queue.broker.get_or_insert_default();
    broker.endpoints = None;
    let name = topic(&queue.topic)?;
    let resource = queue.topic.as_ref().expect("a topic, since it has a name");
    Ok((Queue { topic: name, broker: &broker.name, id: queue.id }, resource))
}

pub(super) fn expression(filter: &Option<FilterExpression>) -> Expression<'_> {
    match filter {
        Some(filter) if filter.kind() == FilterType::Sql => {
            Expression { kind: SQL92, text: &filter.expression }
        }
        Some(filter) => Expression { kind: "TAG", text: &filter.expression },
        None => Expression { kind: "TAG", text: "*" },
    }
}

pub(super) fn batch_size(asked: i32) -> Answer<usize> {
    match asked {
        1.. => Ok((asked as usize).min(BATCH_MAX)),
        _ => Err(Status::new(Code::BadRequest, format!("the batch size is {asked}; ask for at least 1"))),
    }
}

pub(super) fn invisible_time(asked: Option<Time>, min: Duration) -> Answer<Duration> {
    asked.unwrap_or_default().duration().filter(|time| (min..=INVISIBLE_MAX).contains(time)).ok_or_else(
        || {
            let text = format!("the invisible time must be from {} ms to 12 hours", min.as_millis());
            Status::new(Code::IllegalInvisibleTime, text)
        },
    )
}

/// When a poll gives up: as `asked`, and in time for its answer to arrive.
pub(super) fn poll_deadline(call: &Call, asked: Option<Time>) -> Answer<Instant> {
    let negative = || Status::new(Code::IllegalPollingTime, "the polling time is negative");
    let asked = asked.map_or(Ok(WAIT_MAX), |time| time.duration().ok_or_else(negative))?;
    let now = Instant::now();
    let left = call.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(now));
    Ok(now + asked.min(WAIT_MAX).min(left - DEADLINE_MARGIN.min(left / 4)))
}

/// The caller has been checked for `topic`, so a lite topic's handle must be of that parent.
pub(super) fn receipt_handle<'a>(text: &'a str, topic: &str) -> Answer<ReceiptHandle<'a>> {
    let is_of_topic = |handle: &ReceiptHandle| {
        handle.light_queue.and_then(rmq_wire::lite::split).is_none_or(|(parent, _)| parent == topic)
    };
    ReceiptHandle::decode(text).filter(is_of_topic).ok_or_else(|| {
        Status::new(
            Code::InvalidReceiptHandle,
            "this is not a receipt handle; give the one that came with the message",
        )
    })
}
