//! The first step of a send: the caller's core checks it against the catalog, and chooses its queue.
//! [`draft`](super::draft) builds its records, and [`submit`](super::submit) takes them to their shard.

use std::net::SocketAddr;
use std::rc::Rc;

use rmq_engine::catalog::{Catalog, Origin, Topic};
use rmq_wire::body::PERM_WRITE;
use rmq_wire::message::{Message, sys_flag};
use rmq_wire::name;

use super::{find_topic, typed};
use crate::logical::Lane;
use crate::{BrokerError, Core, Durability, Outgoing, Queue};

/// What the messages of one send share.
#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    pub topic: &'a str,
    /// A negative id asks for any queue. In a static topic it is a logical one.
    pub queue_id: i32,
    pub sys_flag: i32,
    pub born_at_ms: i64,
    pub born_host: SocketAddr,
    pub reconsume_times: i32,
    /// Whether a message without a unique key is given one. Go clients know the messages of a batch by their offset ids.
    pub add_unique_key: bool,
    pub delivery: Delivery,
}

#[derive(Clone, Copy, Debug)]
pub struct Payload<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: &'a str,
}

/// When a message is to be delivered. All but the first are for what the broker stores again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// As its properties say.
    AsAsked,
    AtOnce,
    After {
        delay_ms: i64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sender {
    Client,
    /// It stores a copy, which may be hollow.
    Broker,
}

impl Core {
    /// Checks a send and adds it to `outgoing`. Its messages get consecutive offsets in one queue, or are all refused.
    pub fn stage<'a, T>(
        &self,
        outgoing: &mut Outgoing<T>,
        catalog: &Catalog,
        send: &SendRequest,
        payloads: impl IntoIterator<Item = Result<Payload<'a>, BrokerError>>,
        token: T,
    ) -> Result<(), BrokerError> {
        self.stage_from(Sender::Client, outgoing, catalog, send, payloads, token)
    }

    /// Finds the topic, and lets a priority or lite topic route the messages.
    #[inline]
    pub(crate) fn stage_from<'a, T>(
        &self,
        sender: Sender,
        outgoing: &mut Outgoing<T>,
        catalog: &Catalog,
        send: &SendRequest,
        payloads: impl IntoIterator<Item = Result<Payload<'a>, BrokerError>>,
        token: T,
    ) -> Result<(), BrokerError> {
        if send.sys_flag & sys_flag::HOLLOW != 0 && sender == Sender::Client {
            return Err(BrokerError::IllegalMessage(
                "bit 30 of the sysFlag is the broker's own; clear it".into(),
            ));
        }
        let topic = self.writable_topic(catalog, send)?;
        if !topic.routes_messages() {
            return self.stage_in((sender, topic), outgoing, catalog, send, payloads, token);
        }
        let payloads = payloads.into_iter().collect::<Result<Vec<_>, _>>()?;
        let (level, properties) = (typed::level(topic, &payloads)?, typed::properties(topic, &payloads)?);
        let send = SendRequest { queue_id: level.unwrap_or(send.queue_id), ..*send };
        let payloads = payloads
            .iter()
            .zip(&properties)
            .map(|(&payload, properties)| Ok(Payload { properties, ..payload }));
        self.stage_in((sender, topic), outgoing, catalog, &send, payloads, token)
    }

    /// Chooses the queue, and drafts the records for its shard.
    #[inline]
    fn stage_in<'a, T>(
        &self,
        (sender, topic): (Sender, &Topic),
        outgoing: &mut Outgoing<T>,
        catalog: &Catalog,
        send: &SendRequest,
        payloads: impl IntoIterator<Item = Result<Payload<'a>, BrokerError>>,
        token: T,
    ) -> Result<(), BrokerError> {
        let is_hollow = send.sys_flag & sys_flag::HOLLOW != 0;
        let lane =
            topic.mapping.as_ref().map(|mapping| Lane::of(topic, mapping, send.queue_id)).transpose()?;
        let queue_id = match (lane, send.queue_id) {
            (Some(lane), _) => lane.queue.queue as i32,
            (None, ..0) => fastrand::u32(..topic.config.write_queue_nums.max(1)) as i32,
            (None, queue_id) => queue_id,
        };
        let queue =
            Queue::of(topic, queue_id, topic.config.write_queue_nums.max(topic.config.read_queue_nums))?;
        let sends = outgoing.for_shard(queue.shard, lane, catalog.shard_count());
        sends.sender = sender;
        sends.drafts.begin_group(queue.key);
        let (drafts, place) = (&mut sends.drafts, (topic, queue.key));
        let drafted = if catalog.has_guarded_topics() && topic.is_guarded() && !is_hollow {
            self.draft_guarded(drafts, catalog, place, send, payloads)
        } else {
            self.draft(drafts, place, send, payloads, &self.composer.suffix)
        };
        match drafted {
            Ok(()) => sends.tokens.push(token),
            Err(_) => sends.drafts.cancel_group(),
        }
        drafted
    }

    /// Stores a copy of a message in its `topic`, which must exist.
    pub(crate) async fn resend(
        self: &Rc<Self>,
        message: Message<'_>,
        delivery: Delivery,
    ) -> Result<Durability, BrokerError> {
        let Message {
            topic,
            queue_id,
            sys_flag,
            born_at_ms,
            born_host,
            reconsume_times,
            flag,
            body,
            properties,
            ..
        } = message;
        let send = SendRequest {
            topic,
            queue_id,
            sys_flag,
            born_at_ms,
            born_host,
            reconsume_times,
            add_unique_key: false,
            delivery,
        };
        let mut outgoing = Outgoing::expecting(0);
        let payloads = [Ok(Payload { flag, body, properties })];
        self.stage_from(Sender::Broker, &mut outgoing, &self.catalog(), &send, payloads, ())?;
        let outcome =
            self.submit(outgoing.into_sends().next().expect("a send that was staged")).await.outcome;
        // The copy has as many replicas as what its caller does next.
        outcome.map(
            |durability| if durability == Durability::NoSlave { Durability::Committed } else { durability },
        )
    }

    fn writable_topic<'a>(&self, catalog: &'a Catalog, send: &SendRequest) -> Result<&'a Topic, BrokerError> {
        match find_topic(catalog, send.topic) {
            // As in RocketMQ, it is the routes that keep senders from what is not writable. Those who hold an
            // older route are still served, so that draining a topic or a broker fails no send.
            Ok(topic) if topic.config.order && self.tunables().permission & PERM_WRITE == 0 => {
                Err(BrokerError::Forbidden("this broker takes no ordered sends (brokerPermission)".into()))
            }
            Ok(topic) if topic.origin == Origin::Client || send.delivery == Delivery::AtOnce => Ok(topic),
            Ok(_) | Err(BrokerError::NoTopic(_)) if name::is_internal_topic(send.topic) => {
                Err(BrokerError::Forbidden(format!("{} is a system topic; send to another", send.topic)))
            }
            other => other,
        }
    }
}
