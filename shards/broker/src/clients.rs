//! What administrators ask about the clients that are connected, and of them.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use rmq_engine::membership::{ConnectionId, ConsumerGroup};
use rmq_wire::frame::Frame;

use crate::Core;

/// What a client said of itself in its last heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Introduction {
    /// By RocketMQ's name.
    pub language: &'static str,
    pub version: i32,
    pub heard_ms: i64,
}

impl Default for Introduction {
    fn default() -> Self {
        Self { language: "OTHER", version: 0, heard_ms: 0 }
    }
}

/// A request of the broker's to a client.
pub struct Question {
    pub code: i32,
    pub fields: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Core {
    /// With its guests, who speak gRPC. `None` while no consumer is connected.
    pub fn consumer_group(&self, group: &str) -> Option<Arc<ConsumerGroup>> {
        match [&self.shared.membership, &self.shared.guests].map(|all| all.load().get(group).cloned()) {
            [Some(members), Some(guests)] => {
                let mut both = Arc::unwrap_or_clone(members);
                both.members.extend(guests.members.clone());
                for (topic, subscription) in &guests.subscriptions {
                    both.subscriptions.entry(topic.clone()).or_insert_with(|| subscription.clone());
                }
                Some(Arc::new(both))
            }
            [members, guests] => members.or(guests),
        }
    }

    /// The groups whose consumers subscribe to the topic. One may come twice.
    pub fn subscribers(&self, topic: &str) -> Vec<Arc<str>> {
        let (members, guests) = (self.shared.membership.load(), self.shared.guests.load());
        (members.iter().chain(guests.iter()))
            .filter(|(_, it)| it.subscriptions.contains_key(topic))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Each producer's group, client id and connection.
    pub fn all_producers(&self) -> Vec<(Arc<str>, Arc<str>, ConnectionId)> {
        self.shared.producers.load().all()
    }

    /// `None` once the connection has ended.
    pub async fn describe(self: &Rc<Self>, connection: ConnectionId) -> Option<(SocketAddr, Introduction)> {
        let describe =
            move |there: Rc<Core>| there.client(connection).map(|it| (it.peer(), it.introduction()));
        self.call(connection.core.into(), move |there| std::future::ready(describe(there))).await
    }

    /// `None` if the client gives no answer in time.
    pub async fn ask(
        self: &Rc<Self>,
        connection: ConnectionId,
        question: Question,
    ) -> Option<Frame<'static>> {
        self.call(connection.core.into(), move |there| async move {
            there.client(connection)?.ask(question).await
        })
        .await
    }
}
