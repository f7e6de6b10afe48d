//! Retries and dead letters of sensitive messages. They share a topic with their group's other messages, which must stay
//! when these go. So they are stored [hollow](rmq_wire::message::hollow), and filled from the original as they are read.

use std::rc::Rc;

use rmq_engine::catalog::Retention;
use rmq_store::LogId;
use rmq_wire::message::hollow::{self, Hollow, Origin};
use rmq_wire::message::{Message, PROPERTIES_BYTES_MAX, position_in_offset_id, property, sys_flag};

use crate::api::compose::check_length;
use crate::api::send::Sender;
use crate::shard::{Shard, now_ms};
use crate::waits::decode;
use crate::{BrokerError, Core, Delivery, Durability, Outgoing, Payload, SendRequest};

/// A producer's repeats of a send share its unique key.
const NAMESAKES_MAX: usize = 4;

/// Only the broker makes one, since it gives its reader the message that it names.
pub struct HollowCopy(Hollow);

impl Core {
    /// Like `resend`, for a copy of `original`, whose topic has the id `topic`.
    pub(crate) async fn resend_copy(
        self: &Rc<Self>,
        copy: Message<'_>,
        (topic, original): (u32, &Message<'_>),
        delivery: Delivery,
    ) -> Result<Durability, BrokerError> {
        let is_sensitive =
            matches!(self.catalog().retention_of(topic), Retention::Sensitive(_) | Retention::Deleted);
        if !is_sensitive || Origin::of(original).is_some() {
            return self.resend(copy, delivery).await;
        }
        check_length(copy.properties, PROPERTIES_BYTES_MAX)?;
        let Hollow { body, properties } = &Hollow::new(original, copy.properties);
        self.resend(
            Message { sys_flag: copy.sys_flag | sys_flag::HOLLOW, body, properties, ..copy },
            delivery,
        )
        .await
    }

    /// For a send to a retry topic, as ordered consumers make them: what to store if it repeats a sensitive message.
    pub async fn hollow_copy(
        self: &Rc<Self>,
        flags: i32,
        Payload { body, properties, .. }: Payload<'_>,
    ) -> Result<Option<HollowCopy>, BrokerError> {
        let home = property::last(properties, property::SENSITIVE_HOME).unwrap_or_default();
        let [sent_ms, topic, broker] = Vec::from_iter(home.splitn(3, '@'))[..] else { return Ok(None) };
        if broker != self.settings().broker_name {
            return Err(BrokerError::SensitiveElsewhere);
        }
        let catalog = self.shared.catalog.load_full();
        let time = match catalog.topic(topic).map(|topic| catalog.retention_of(topic.id)) {
            Some(Retention::Sensitive(time)) => time,
            Some(_) => return Ok(None),
            None => return Ok(Some(HollowCopy(Hollow::of_nothing()))),
        };

        let key = property::last(properties, property::UNIQ_KEY).unwrap_or_default();
        let namesakes = self.find_by_key(topic, key, 0..=i64::MAX, NAMESAKES_MAX).await?;
        let named = property::last(properties, property::ORIGIN_MESSAGE_ID).and_then(position_in_offset_id);
        for position in namesakes.iter().map(|stamp| stamp.position).chain(named) {
            let Some(found) = self.find_message(position).await?.filter(|found| !found.queue.is_held())
            else {
                continue;
            };
            let original = decode(&found.message);
            self.rest().await;
            // An id alone must not get its holder the message.
            if original.property(property::SENSITIVE_HOME) == Some(home)
                && self.has_body(&original, body, flags)
            {
                check_length(properties, PROPERTIES_BYTES_MAX)?;
                return Ok(Some(HollowCopy(Hollow::new(&original, properties))));
            }
        }
        let age_ms = sent_ms.parse().map_or(0, |sent_ms| now_ms().saturating_sub(sent_ms));
        Ok((namesakes.is_empty() && age_ms >= time.as_millis() as i64)
            .then(|| HollowCopy(Hollow::of_nothing())))
    }

    fn has_body(&self, message: &Message, body: &[u8], flags: i32) -> bool {
        let plain = |body, flags| self.inflated(body, flags, self.settings().message_bytes_max).ok();
        message.body == body
            || plain(body, flags).is_some_and(|body| Some(body) == plain(message.body, message.sys_flag))
    }

    /// Like [`Core::stage`].
    pub fn stage_hollow<T>(
        &self,
        outgoing: &mut Outgoing<T>,
        send: &SendRequest,
        flag: i32,
        HollowCopy(Hollow { body, properties }): &HollowCopy,
        token: T,
    ) -> Result<(), BrokerError> {
        let send = SendRequest { sys_flag: send.sys_flag | sys_flag::HOLLOW, ..*send };
        let payloads = [Ok(Payload { flag, body, properties })];
        self.stage_from(Sender::Broker, outgoing, &self.catalog(), &send, payloads, token)
    }

    /// Fills the hollow records, and leaves out those whose original has gone.
    pub(crate) async fn fill(self: &Rc<Self>, mut records: &[u8]) -> Result<Vec<u8>, BrokerError> {
        let mut filled = Vec::with_capacity(records.len());
        while let Some(copy) = Message::decode(&mut records) {
            match Origin::of(&copy) {
                None => copy.encode(&mut filled),
                Some(origin) => {
                    if let Some(original) = self.original(origin).await? {
                        hollow::fill(&copy, &decode(&original), &mut filled);
                    }
                }
            }
        }
        Ok(filled)
    }

    async fn original(
        self: &Rc<Self>,
        Origin { position, stored_at_ms }: Origin,
    ) -> Result<Option<Vec<u8>>, BrokerError> {
        if self.is_follower()
            && let Some(LogId(shard)) = self.shard_of(position)
        {
            // A follower's shards do not keep step, and a message that is still to come must not be passed over.
            let has_come = move |shard: Rc<Shard>| std::future::ready(shard.store.is_committed(position + 1));
            if !self.call_shard(shard, has_come).await {
                return Err(BrokerError::NotMaster);
            }
        }
        let found = self.find_message(position).await?.map(|found| found.message);
        Ok(found.filter(|bytes| decode(bytes).stored_at_ms == stored_at_ms))
    }
}
