//! Sending. The caller's core checks each send and builds its records; all that one connection has
//! for one shard then crosses in one piece, and comes back with its receipts.

use std::cell::RefCell;

use std::net::SocketAddr;
use std::rc::Rc;

use rmq_engine::catalog::{Catalog, Topic};
use rmq_store::{Drafts, QueueKey, Receipt, Terms};
use rmq_wire::body::{PERM_WRITE, TopicFilterType};
use rmq_wire::frame::is_true;
use rmq_wire::message::{Message, PROPERTIES_BYTES_MAX, property, sys_flag};
use rmq_wire::name;

use super::find_topic;
use crate::{BrokerError, Core, Queue, Settings};

/// What the messages of one send share.
#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    pub topic: &'a str,
    /// A negative id asks for any queue.
    pub queue_id: i32,
    pub sys_flag: i32,
    pub born_at_ms: i64,
    pub born_host: SocketAddr,
    pub reconsume_times: i32,
    /// Whether a message without a unique key is given one. Go clients know the messages of a batch by their offset ids.
    pub add_unique_key: bool,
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
}

/// Sends for one shard, each with the caller's token for it.
pub struct Sends<T> {
    shard: u8,
    drafts: Drafts,
    tokens: Vec<T>,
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

    fn for_shard(&mut self, shard: u8, shard_count: usize) -> &mut Sends<T> {
        let index = self.shards.iter().position(|sends| sends.shard == shard).unwrap_or_else(|| {
            self.shards.push(Sends {
                shard,
                drafts: Drafts::with_capacity(self.bytes_expected / shard_count),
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
    outcome: Result<Durability, BrokerError>,
}

impl<T> Stored<T> {
    pub fn send_count(&self) -> usize {
        self.tokens.len()
    }

    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(&T, Result<(Receipt, Durability), &BrokerError>)) {
        match &self.outcome {
            Ok(durability) => {
                self.tokens
                    .iter()
                    .zip(self.drafts.receipts())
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
        let topic = self.writable_topic(catalog, send)?;
        let queue_id = match send.queue_id {
            ..0 => fastrand::u32(..topic.config.write_queue_nums.max(1)) as i32,
            queue_id => queue_id,
        };
        let queue =
            Queue::of(topic, queue_id, topic.config.write_queue_nums.max(topic.config.read_queue_nums))?;
        let sends = outgoing.for_shard(queue.shard, catalog.shard_count());
        sends.drafts.begin_group(queue.key);
        let drafted = self.draft(&mut sends.drafts, topic, queue.key, send, payloads);
        match drafted {
            Ok(()) => sends.tokens.push(token),
            Err(_) => sends.drafts.cancel_group(),
        }
        drafted
    }

    /// The sends take their place in their queues in the order of these calls, awaited or not.
    pub fn submit<T>(self: &Rc<Self>, sends: Sends<T>) -> impl Future<Output = Stored<T>> + use<T> {
        let Sends { shard, mut drafts, tokens } = sends;
        let stored = self.call_shard(shard, move |shard| {
            let appended = shard.append(&mut drafts);
            async move {
                match appended {
                    Ok(end) => (drafts, Ok(shard.await_durability(end).await)),
                    Err(error) => (drafts, Err(error)),
                }
            }
        });
        async {
            let (drafts, outcome) = stored.await;
            Stored { drafts, tokens, outcome }
        }
    }

    fn writable_topic<'a>(&self, catalog: &'a Catalog, send: &SendRequest) -> Result<&'a Topic, BrokerError> {
        if send.sys_flag & sys_flag::TRANSACTION_MASK != 0 {
            return Err(BrokerError::Unsupported("transactional messages"));
        }
        if send.sys_flag & sys_flag::INNER_BATCH_MASK != 0 {
            return Err(BrokerError::IllegalMessage(
                "the inner-batch flags need a topic with queue.type=BatchCQ".into(),
            ));
        }
        match find_topic(catalog, send.topic) {
            // As in RocketMQ, it is the routes that keep senders from what is not writable. Those who hold an
            // older route are still served, so that draining a topic or a broker fails no send.
            Ok(topic) if topic.config.order && self.settings().permission & PERM_WRITE == 0 => {
                Err(BrokerError::Forbidden("this broker takes no ordered sends (brokerPermission)".into()))
            }
            Ok(topic) => Ok(topic),
            Err(BrokerError::NoTopic(topic)) if name::is_internal_topic(&topic) => {
                Err(BrokerError::Forbidden(format!("{topic} is a system topic; send to another")))
            }
            Err(error) => Err(error),
        }
    }

    fn draft<'a>(
        &self,
        drafts: &mut Drafts,
        topic: &Topic,
        queue: QueueKey,
        send: &SendRequest,
        payloads: impl IntoIterator<Item = Result<Payload<'a>, BrokerError>>,
    ) -> Result<(), BrokerError> {
        let multi_tag = topic.config.topic_filter_type == TopicFilterType::MultiTag;
        let mut scratch = self.composer.properties.borrow_mut();
        let mut send_bytes = 0;
        for payload in payloads {
            let payload = payload?;
            self.check_body_size(payload.body.len())?;
            let (properties, terms) =
                self.composer.compose(payload.properties, send.add_unique_key, &mut scratch)?;
            let message = Message {
                queue_id: queue.queue as i32,
                flag: payload.flag,
                queue_offset: 0,
                position: 0,
                sys_flag: send.sys_flag | if multi_tag { sys_flag::MULTI_TAG } else { 0 },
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
            send_bytes = drafts.push(&message, &terms);
            if send_bytes > self.composer.send_bytes_max {
                let limit = self.composer.send_bytes_max;
                return Err(BrokerError::IllegalMessage(format!(
                    "the batch takes over {limit} bytes when stored; split it"
                )));
            }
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
        property::pairs(batch.properties).try_for_each(|(name, value)| check_property(name, value))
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

/// Turns the properties that a client sent into those that are stored.
pub(crate) struct Composer {
    /// What the broker adds to every message.
    suffix: String,
    send_bytes_max: usize,
    properties: RefCell<String>,
}

impl Composer {
    pub fn new(settings: &Settings) -> Self {
        let mut suffix = String::new();
        property::push(&mut suffix, property::MSG_REGION, &settings.region_id);
        property::push(&mut suffix, property::TRACE_ON, &settings.trace_on.to_string());
        property::push(&mut suffix, property::CLUSTER, &settings.cluster_name);
        Self { suffix, send_bytes_max: settings.send_bytes_max(), properties: RefCell::default() }
    }

    #[inline]
    fn compose<'a>(
        &self,
        sent: &'a str,
        add_unique_key: bool,
        stored: &'a mut String,
    ) -> Result<(&'a str, Terms<'a>), BrokerError> {
        let is_ours = |name| {
            matches!(name, property::MSG_REGION | property::TRACE_ON | property::CLUSTER | property::POP_CK)
        };
        let mut terms = Terms::default();
        let mut as_sent = true;
        for (name, value) in property::pairs(sent) {
            if !terms.note(name, value) && name != property::WAIT {
                check_property(name, value)?;
                as_sent &= !is_ours(name);
            }
        }
        stored.clear();
        if as_sent {
            stored.push_str(sent);
            if sent.as_bytes().last().is_some_and(|&last| last != 2) {
                stored.push('\u{2}');
            }
        } else {
            property::pairs(sent)
                .filter(|&(name, _)| !is_ours(name))
                .for_each(|(name, value)| property::push(stored, name, value));
        }
        let add_unique_key = add_unique_key && terms.unique_key.is_empty();
        if add_unique_key {
            property::push(stored, property::UNIQ_KEY, &format!("{:032X}", fastrand::u128(..)));
        }
        stored.push_str(&self.suffix);
        if stored.len() > PROPERTIES_BYTES_MAX {
            return Err(BrokerError::IllegalMessage(format!(
                "the properties take {} bytes with the broker's own; keep them to {PROPERTIES_BYTES_MAX}",
                stored.len()
            )));
        }
        Ok((stored, if add_unique_key { Terms::of(stored) } else { terms }))
    }
}

/// Storing such a message as an ordinary one would deliver it early, or to the wrong readers.
fn check_property(name: &str, value: &str) -> Result<(), BrokerError> {
    Err(BrokerError::Unsupported(match name {
        property::TRAN_MSG if is_true(value) => "transactional messages",
        property::DELAY if !value.parse().is_ok_and(|level: i32| level <= 0) => "delayed messages",
        property::TIMER_DELAY_SEC | property::TIMER_DELAY_MS | property::TIMER_DELIVER_MS => "timed messages",
        property::INNER_MULTI_DISPATCH | property::LITE_TOPIC => "light message queues",
        _ => return Ok(()),
    }))
}
