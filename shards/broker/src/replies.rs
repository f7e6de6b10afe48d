//! Request-reply. A request is an ordinary message; its reply is handed straight to the producer that sent it.

use std::rc::Rc;

use rmq_wire::message::{Message, PROPERTIES_BYTES_MAX, property};

use crate::shard::now_ms;
use crate::{BrokerError, Core};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplyError {
    #[error("the reply has no property REPLY_TO_CLIENT; make it from its request, with createReplyMessage")]
    NoAddress,
    #[error(
        "the requester {0:?} is not connected to this broker as a producer, or has sent it no heartbeat yet"
    )]
    NotConnected(String),
    #[error("the requester {0:?} is not reading its connection")]
    NotReading(String),
}

/// What became of a reply on the requester's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handover {
    /// It will be written, unless the connection fails first.
    Queued,
    Closed,
    NotReading,
}

impl Core {
    /// Gives the message to the client that its `REPLY_TO_CLIENT` names, on whatever core. It stores nothing.
    pub async fn hand_over_reply(self: &Rc<Self>, reply: Message<'_>) -> Result<(), BrokerError> {
        let (mut properties, now_ms) = (String::new(), now_ms());
        property::pairs(reply.properties)
            .for_each(|(name, value)| property::push(&mut properties, name, value));
        property::push(&mut properties, property::PUSH_REPLY_TIME, &now_ms.to_string());
        if properties.len() > PROPERTIES_BYTES_MAX {
            return Err(BrokerError::IllegalMessage(format!(
                "the properties take {} bytes with the broker's own; keep them to {PROPERTIES_BYTES_MAX}",
                properties.len()
            )));
        }
        let requester = reply.property(property::REPLY_TO_CLIENT).ok_or(ReplyError::NoAddress)?;
        let not_connected = || ReplyError::NotConnected(requester.to_owned());
        let connection = self.producer_connection(requester).ok_or_else(not_connected)?;
        let mut record = Vec::new();
        Message { properties: &properties, stored_at_ms: now_ms, ..reply }.encode(&mut record);
        let hand_over = move |there: Rc<Core>| async move {
            match there.client(connection) {
                Some(client) => client.take_reply(record).await,
                None => Handover::Closed,
            }
        };
        match self.call(connection.core.into(), hand_over).await {
            Handover::Queued => Ok(()),
            Handover::Closed => Err(not_connected().into()),
            Handover::NotReading => Err(ReplyError::NotReading(requester.to_owned()).into()),
        }
    }
}
