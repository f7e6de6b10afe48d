//! Sending. The caller's core checks each send and builds its records; all that one connection has
//! for one shard then crosses in one piece, and comes back with its receipts.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Instant;

use rmq_engine::catalog::{Catalog, Origin, Topic};
use rmq_engine::waits::delay::{Wait, is_committed_copy};
use rmq_store::{Drafts, Position, QueueKey, Receipt};
use rmq_wire::body::{PERM_WRITE, TopicFilterType};

use rmq_wire::message::{Message, property, sys_flag};
use rmq_wire::name;

use super::compose::{Composed, Composer, Hold};
use super::{find_topic, typed};
use crate::cleanup::compaction;
use crate::logical::Lane;
use crate::shard::{Shard, now_ms};
use crate::{BrokerError, Core, Queue, host, light};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Committed,
    /// The disk was too slow. The messages have their offsets, and may or may not survive.
    Unknown,
    /// The followers were too slow, with the same consequence.
    SlaveTimeout,
    /// They are committed, but on fewer replicas than the configuration asks for.
    NoSlave,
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

/// Sends for one shard, each with the caller's token for it.
pub struct Sends<T> {
    pub(crate) shard: u8,
    /// Of the last. A client's are never mixed with the broker's own.
    sender: Sender,
    lane: Option<Lane>,
    drafts: Drafts,
    pub(crate) tokens: Vec<T>,
}

impl<T> Sends<T> {
    pub fn byte_count(&self) -> usize {
        self.drafts.byte_count()
    }
}

/// Sends that have been checked, but not yet submitted.
pub struct Outgoing<T> {
    shards: Vec<Sends<T>>,
    bytes_expected: usize,
}

impl<T> Outgoing<T> {
    /// `bytes_expected` is about how much will be staged in all, so that buffers are sized once.
    pub fn expecting(bytes_expected: usize) -> Self {
        Self { shards: Vec::new(), bytes_expected }
    }

    pub fn into_sends(self) -> impl Iterator<Item = Sends<T>> {
        self.shards.into_iter().filter(|sends| !sends.tokens.is_empty())
    }

    fn for_shard(&mut self, shard: u8, lane: Option<Lane>, shard_count: usize) -> &mut Sends<T> {
        let is_same = |sends: &Sends<T>| sends.shard == shard && sends.lane == lane;
        let index = self.shards.iter().position(is_same).unwrap_or_else(|| {
            self.shards.push(Sends {
                shard,
                sender: Sender::Client,
                lane,
                drafts: Drafts::with_capacity(lane.map_or(self.bytes_expected / shard_count, |_| 0)),
                tokens: Vec::with_capacity(16),
            });
            self.shards.len() - 1
        });
        &mut self.shards[index]
    }
}

/// What became of one shard's sends.
pub struct Stored<T> {
    drafts: Drafts,
    tokens: Vec<T>,
    lane: Option<Lane>,
    pub(crate) outcome: Result<Durability, BrokerError>,
    /// When it came back to the caller's core.
    pub ended: Instant,
}

impl<T> Stored<T> {
    pub fn send_count(&self) -> usize {
        self.tokens.len()
    }

    pub fn tokens(&self) -> &[T] {
        &self.tokens
    }

    pub fn outcome(&self) -> Result<Durability, &BrokerError> {
        self.outcome.as_ref().copied()
    }

    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(&T, Result<(Receipt, Durability), &BrokerError>)) {
        match &self.outcome {
            Ok(durability) => {
                self.tokens
                    .iter()
                    .zip(self.drafts.receipts().map(|it| self.lane.map_or(it, |lane| lane.translate(it))))
                    .for_each(|(token, receipt)| visit(token, Ok((receipt, *durability))));
            }
            Err(error) => self.tokens.iter().for_each(|token| visit(token, Err(error))),
        }
    }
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

    /// The sends take their place in their queues in the order of these calls, awaited or not.
    pub fn submit<T>(self: &Rc<Self>, sends: Sends<T>) -> impl Future<Output = Stored<T>> + use<T> {
        self.submit_with(sends, Shard::append)
    }

    #[inline]
    pub(crate) fn submit_with<T, A>(
        self: &Rc<Self>,
        sends: Sends<T>,
        append: A,
    ) -> impl Future<Output = Stored<T>> + use<T, A>
    where
        A: FnOnce(&Shard, &mut Drafts) -> Result<Position, BrokerError> + Send + 'static,
    {
        let (Sends { shard, sender, lane, mut drafts, tokens }, core, began) =
            (sends, self.clone(), host::now());
        let stored = self.call_shard(shard, move |shard| {
            let appended = lane
                .map_or(Ok(()), |lane| lane.check_fence(&shard))
                .and_then(|()| append(&shard, &mut drafts));
            let owed_end = drafts.may_dispatch().then(|| shard.store.owed_end());
            async move {
                match appended {
                    Ok(end) if let Some(owed_end) = owed_end => {
                        (drafts, Ok(Box::pin(shard.await_dispatch(end, owed_end)).await))
                    }
                    Ok(end) => (drafts, Ok(shard.await_durability(end).await)),
                    Err(error) => (drafts, Err(error)),
                }
            }
        });
        async move {
            let (drafts, outcome) = stored.await;
            let ended = host::now();
            if sender == Sender::Client && outcome.is_ok() {
                core.count_sends(&drafts, ended - began);
            }
            Stored { drafts, tokens, lane, outcome, ended }
        }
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

    pub(crate) fn draft<'a>(
        &self,
        drafts: &mut Drafts,
        (topic, queue): (&Topic, QueueKey),
        send: &SendRequest,
        payloads: impl IntoIterator<Item = Result<Payload<'a>, BrokerError>>,
        suffix: &str,
    ) -> Result<(), BrokerError> {
        if send.sys_flag & sys_flag::INNER_BATCH_MASK != 0 {
            let whole = payloads.into_iter().next().expect("a batch is one payload")?;
            return self.draft_batch(drafts, (topic, queue), send, whole, suffix);
        }
        let multi_tag = topic.config.topic_filter_type == TopicFilterType::MultiTag;
        let mut scratch = self.composer.properties.borrow_mut();
        let (mut send_bytes, mut is_held) = (0, false);
        let is_special =
            send.sys_flag & sys_flag::TRANSACTION_MASK != 0 || send.delivery != Delivery::AsAsked;
        for payload in payloads {
            let payload = payload?;
            if send.sys_flag & sys_flag::HOLLOW == 0 {
                self.check_body_size(payload.body.len())?;
            }
            let Composed { properties, terms, may_wait, is_ordered, light_queues } =
                Composer::compose(payload.properties, send.add_unique_key, suffix, &mut scratch)?;
            if topic.is_compacted() {
                compaction::check_key(&terms)?;
            }
            if is_ordered {
                drafts.mark_ordered();
            }
            let mut sys_flag =
                send.sys_flag & !sys_flag::DISPATCHED | if multi_tag { sys_flag::MULTI_TAG } else { 0 };
            if !light_queues.is_empty() && light::is_dispatched(topic, light_queues)? {
                sys_flag |= sys_flag::DISPATCHED;
            }
            if may_wait
                && sys_flag & sys_flag::TRANSACTION_MASK == sys_flag::TRANSACTION_PREPARED
                && is_committed_copy(properties)
            {
                sys_flag &= !sys_flag::TRANSACTION_MASK;
            }
            let message = Message {
                queue_id: queue.queue as i32,
                flag: payload.flag,
                queue_offset: 0,
                position: 0,
                sys_flag,
                born_at_ms: send.born_at_ms,
                born_host: send.born_host,
                stored_at_ms: 0,
                store_host: self.settings().store_host,
                reconsume_times: send.reconsume_times,
                prepared_position: 0,
                body: payload.body,
                topic: send.topic,
                properties,
            };
            let hold = if may_wait || is_special { self.hold(&message, send.delivery)? } else { None };
            if is_held || (hold.is_some() && send_bytes > 0) {
                return Err(waiting_batch());
            }
            send_bytes = match hold {
                None => drafts.push(&message, &terms),
                Some(Hold { number, mark, properties }) => {
                    is_held = true;
                    drafts.hold_group(number);
                    drafts.push(
                        &Message { prepared_position: mark as u64, properties: &properties, ..message },
                        &terms,
                    )
                }
            };
            self.check_send_size(send_bytes)?;
        }
        if send_bytes == 0 {
            Err(BrokerError::IllegalMessage("the batch has no messages".into()))
        } else {
            Ok(())
        }
    }

    /// Checks a batch as a whole: its size, and the properties that were meant for all of it.
    pub fn check_envelope(&self, batch: &Payload) -> Result<(), BrokerError> {
        self.check_body_size(batch.body.len())?;
        if self.tunables().waits.delays.wait_of(batch.properties, false, now_ms())? != Wait::None {
            return Err(waiting_batch());
        }
        let of_messages = [property::INNER_MULTI_DISPATCH, property::LITE_TOPIC, property::PRIORITY];
        if let Some((name, _)) =
            property::pairs(batch.properties).find(|(name, _)| of_messages.contains(name))
        {
            return Err(BrokerError::IllegalMessage(format!(
                "{name} is set on a batch as a whole; set it on each of its messages"
            )));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn check_send_size(&self, stored_bytes: usize) -> Result<(), BrokerError> {
        match self.composer.send_bytes_max {
            limit if stored_bytes > limit => Err(BrokerError::IllegalMessage(format!(
                "the batch takes over {limit} bytes when stored; split it"
            ))),
            _ => Ok(()),
        }
    }

    fn check_body_size(&self, bytes: usize) -> Result<(), BrokerError> {
        match self.settings().message_bytes_max {
            limit if bytes > limit => Err(BrokerError::IllegalMessage(format!(
                "the body has {bytes} bytes, and maxMessageSize is {limit}; send less, or raise that setting"
            ))),
            _ => Ok(()),
        }
    }
}

fn waiting_batch() -> BrokerError {
    BrokerError::IllegalMessage(
        "a delayed or transactional message cannot be part of a batch; send it alone".into(),
    )
}
