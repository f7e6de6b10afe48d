//! What a topic's `message.type` makes of a send, whichever protocol it came by.

use rmq_engine::catalog::Topic;
use rmq_wire::message::property;

use crate::{BrokerError, Payload};

/// The queue of the send's priority, if it has one. Those above the last queue share it.
pub(super) fn level(topic: &Topic, payloads: &[Payload]) -> Result<Option<i32>, BrokerError> {
    let mut priorities = payloads.iter().map(|it| property::last(it.properties, property::PRIORITY));
    let first = priorities.next().flatten();
    if priorities.any(|other| other != first) {
        return Err(BrokerError::IllegalMessage(
            "the messages of a batch must share their priority; split it".into(),
        ));
    }
    match first.map(str::parse::<i32>) {
        None => Ok(None),
        Some(Ok(priority @ 0..)) => Ok(Some(priority.min(topic.config.write_queue_nums.max(1) as i32 - 1))),
        Some(_) => Err(BrokerError::IllegalMessage(format!(
            "the property {} must be a whole number from 0 to {}",
            property::PRIORITY,
            i32::MAX
        ))),
    }
}
