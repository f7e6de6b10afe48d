//! The requests that a queue's shard serves. Each is checked on the caller's core, against the catalog.

pub(crate) mod browse;
pub(crate) mod compose;
pub(crate) mod consume;
pub(crate) mod dead_letters;
mod draft;
pub(crate) mod locks;
pub(crate) mod lookup;
pub(crate) mod offsets;
pub(crate) mod pending;
pub(crate) mod pop;
pub(crate) mod progress;
pub(crate) mod redrive;
pub(crate) mod reset;
pub(crate) mod retry;
pub(crate) mod send;
pub(crate) mod story;
pub(crate) mod submit;
mod typed;

use rmq_engine::catalog::{Catalog, Topic};
use rmq_wire::name;

use crate::BrokerError;

/// A name that could never be a topic's is reported as such, and is not echoed at any length.
pub(crate) fn find_topic<'a>(catalog: &'a Catalog, topic: &str) -> Result<&'a Topic, BrokerError> {
    catalog.topic(topic).ok_or_else(|| match name::check_topic(topic) {
        Ok(()) => BrokerError::NoTopic(topic.to_owned()),
        Err(error) => error.into(),
    })
}
