//! A topic, and what its attributes make of it.

use std::sync::Arc;

use rmq_wire::body::TopicConfig;
use serde::{Deserialize, Serialize};

use super::{Mapping, RESERVE_TIME, Retention};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    /// Never used again, so it also tells generations of one name apart.
    pub id: u32,
    pub config: TopicConfig,
    /// Each queue's shard. A queue never moves, and stays listed when the topic shrinks.
    pub placement: Vec<u8>,
    pub origin: Origin,
    /// A static topic has one from its creation on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mapping: Option<Arc<Mapping>>,
}

impl Topic {
    /// Whether a batch may be stored as one record.
    pub fn keeps_batches(&self) -> bool {
        self.config.attributes.get("queue.type").is_some_and(|kind| kind == "BatchCQ")
            && !self.is_guarded()
            && !self.is_compacted()
            && !self.routes_messages()
    }

    #[inline]
    pub fn is_compacted(&self) -> bool {
        self.config.is_compacted()
    }

    /// Whether a message's own properties say where it goes: to a level of priority, or to a lite topic.
    #[inline]
    pub fn routes_messages(&self) -> bool {
        matches!(self.message_type(), "PRIORITY" | "LITE")
    }

    #[inline]
    pub fn message_type(&self) -> &str {
        self.config.attributes.get("message.type").map_or("NORMAL", String::as_str)
    }

    pub fn retention(&self) -> Retention {
        if self.is_compacted() {
            return Retention::Compacted;
        }
        let own = self.config.attributes.get(RESERVE_TIME);
        own.and_then(|text| Retention::parse(text)).unwrap_or(Retention::Default)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Client,
    /// Made from the broker's settings, and changed only through them.
    BuiltIn,
    /// Built in, and turned off. Its messages are kept for when it is turned on again.
    Disabled,
}
