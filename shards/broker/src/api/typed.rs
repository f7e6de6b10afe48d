//! What a topic's `message.type` makes of a send, whichever protocol it came by.

use std::borrow::Cow;

use rmq_engine::catalog::Topic;
use rmq_wire::lite;
use rmq_wire::message::property;

use crate::{BrokerError, Payload};

/// Those of each message, with its lite topic among its light queues.
pub(super) fn properties<'a>(
    topic: &Topic,
    payloads: &[Payload<'a>],
) -> Result<Vec<Cow<'a, str>>, BrokerError> {
    let is_parent = topic.message_type() == "LITE";
    let address = |&Payload { properties, .. }: &Payload<'a>| {
        let Some(lite_topic) = property::last(properties, property::LITE_TOPIC).filter(|_| is_parent) else {
            return Ok(properties.into());
        };
        lite::check(lite_topic, lite::NAME_BYTES_MAX)
            .map_err(|error| BrokerError::IllegalMessage(error.to_string()))?;
        let own = lite::light_queue(&topic.config.topic_name, lite_topic);
        let listed = property::last(properties, property::INNER_MULTI_DISPATCH)
            .into_iter()
            .flat_map(|it| it.split(','));
        let names = Vec::from_iter(listed.filter(|&name| name != own).chain([&*own])).join(",");
        Ok(property::edited(properties, &[], &[(property::INNER_MULTI_DISPATCH, &names)]).into())
    };
    payloads.iter().map(address).collect()
}

/// The queue of the send's priority, if it has one. Those above the last queue share it.
pub(super) fn level(topic: &Topic, payloads: &[Payload]) -> Result<Option<i32>, BrokerError> {
    // A static topic's queues are on several brokers, so its sender chooses.
    if topic.message_type() != "PRIORITY" || topic.mapping.is_some() {
        return Ok(None);
    }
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
