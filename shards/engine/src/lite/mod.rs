//! Lite topics: who subscribes to which, and which of a subscriber's are worth a look.
//!
//! Neither is stored. As with a group's membership, each client repeats all that it subscribes to every 30 s.

mod agenda;
mod roll;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use agenda::Agenda;
use rmq_wire::lite::LiteNameError;
pub use roll::{Edits, Member, Roll};

/// A group and the parent topic that it is bound to, by catalog ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Audience {
    pub group: u32,
    pub topic: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscriber {
    pub audience: Audience,
    pub client_id: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LiteError {
    #[error(transparent)]
    Name(#[from] LiteNameError),
    #[error("the topic {0} has no lite topics; give it the attribute message.type=LITE")]
    NotParent(String),
    #[error("the group {group} is not bound to {topic}; give it the attribute lite.bind.topic={topic}")]
    Unbound { group: String, topic: String },
    #[error("the group {0} reads no lite topics; it has no attribute lite.bind.topic")]
    NotLiteGroup(String),
    #[error("the group {0} reads all lite topics (lite.sub.wildcard), so it cannot subscribe to one")]
    Wildcard(String),
    #[error(
        "a client may subscribe to {0} lite topics; drop some, or raise its group's lite.sub.client.quota"
    )]
    ClientQuota(usize),
    #[error("the broker has its limit of {0} subscriptions to lite topics; raise maxLiteSubscriptionCount")]
    BrokerQuota(usize),
}
