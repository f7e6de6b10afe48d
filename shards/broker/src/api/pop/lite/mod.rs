//! Lite topics: an ordered POP over the light queues that one client subscribes to.
//!
//! The home core keeps the roll of subscriptions, and tells each shard of those that concern it. A shard gives each
//! subscriber an inbox, so a receive costs what is waiting for it, however many lite topics it has.

mod inbox;
mod lag;
mod report;
mod sync;
mod take;

use std::rc::Rc;
use std::sync::Arc;

pub(crate) use inbox::Inboxes;
pub(crate) use lag::Parents;
pub use report::{LiteClientReport, LiteGroupReport, LiteLag, LiteTopicReport, LiteTotals};
use rmq_engine::catalog::LiteRules;
use rmq_engine::lite::{Audience, LiteError, Subscriber};
pub(crate) use sync::Registrar;

use super::source::check_attempt;
use super::{Order, Scope, Source};
use crate::api::find_topic;
use crate::{BrokerError, Core};

/// A consumer of lite topics.
#[derive(Clone, Copy, Debug)]
pub struct LiteClient<'a> {
    pub group: &'a str,
    /// The parent.
    pub topic: &'a str,
    pub client_id: &'a str,
}

/// As over gRPC.
const CLIENT_ID_BYTES_MAX: usize = 512;

impl Core {
    /// Checks that the client's group may read the parent's lite topics. The source is all that the client subscribes
    /// to when a receive looks, each in order.
    pub async fn lite_source(
        self: &Rc<Self>,
        client: LiteClient<'_>,
        attempt: &str,
    ) -> Result<Source, BrokerError> {
        let (subscriber, rules) = self.subscriber(client)?;
        // The parent's queues hold every lite topic's messages, and each lite topic keeps to one of them.
        if rules.is_wildcard {
            return self.source(client.group, client.topic, None, Order::Queue { attempt }).await;
        }
        self.consumer(client.group, client.topic, 0).await?;
        check_attempt(attempt)?;
        let (Audience { group, topic }, count) = (subscriber.audience, self.catalog().shard_count() as u32);
        // A repeated attempt takes the same way, so that it meets its own messages before any others.
        let first = match attempt {
            "" => fastrand::u32(..count),
            _ => rmq_wire::tag::hash(attempt).unsigned_abs() % count,
        };
        Ok(Source {
            scope: Scope { group, topic, queue: None, ordered: true },
            attempt: attempt.into(),
            shards: (first..count).chain(0..first).map(|shard| (shard as u8, Arc::default())).collect(),
            ranking: None,
            subscriber: Some(subscriber),
        })
    }

    fn subscriber(&self, client: LiteClient) -> Result<(Subscriber, LiteRules), BrokerError> {
        if client.client_id.len() > CLIENT_ID_BYTES_MAX {
            return Err(BrokerError::OutOfRange(format!("a client id may have {CLIENT_ID_BYTES_MAX} bytes")));
        }
        let (audience, rules) = self.audience(client.group, client.topic)?;
        Ok((Subscriber { audience, client_id: client.client_id.into() }, rules))
    }

    fn audience(&self, group: &str, topic: &str) -> Result<(Audience, LiteRules), BrokerError> {
        let (topic_id, catalog) = (self.parent_id(topic)?, self.catalog());
        rmq_wire::name::check_group(group)?;
        let found = catalog.group(group).ok_or_else(|| BrokerError::NoGroup(group.to_owned()))?;
        match LiteRules::of(&found.config).filter(|rules| *rules.parent == *topic) {
            Some(rules) => Ok((Audience { group: found.id, topic: topic_id }, rules)),
            None => Err(LiteError::Unbound { group: group.to_owned(), topic: topic.to_owned() }.into()),
        }
    }

    fn parent_id(&self, topic: &str) -> Result<u32, BrokerError> {
        // Nothing tells a follower's inboxes of the pointers that it copies.
        if self.is_follower() {
            return Err(BrokerError::NotMaster);
        }
        match find_topic(&self.catalog(), topic)? {
            found if found.message_type() == "LITE" => Ok(found.id),
            _ => Err(LiteError::NotParent(topic.to_owned()).into()),
        }
    }
}
