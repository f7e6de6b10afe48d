//! Retries and dead letters: a message that a consumer could not handle is stored again, for its group alone.

use std::future::ready;
use std::rc::Rc;

use rmq_engine::waits::delay::retry_level;
use rmq_wire::body::{PERM_WRITE, SubscriptionGroupConfig, TopicConfig};
use rmq_wire::message::{Message, position_in_offset_id, property, push_offset_id};
use rmq_wire::name;

use super::send::Delivery;
use crate::shard::Shard;
use crate::waits::decode;
use crate::{BrokerError, Core, Counted, Durability, Flow, host};

#[derive(Clone, Copy, Debug)]
pub struct SendBack<'a> {
    pub group: &'a str,
    pub position: u64,
    /// The client's id for the message, if it gives one. It tells one of a batch from the others, and a message that a
    /// loss of power has taken from the one that has its position now.
    pub message_id: Option<&'a str>,
    /// Below 0 for the dead letters, and 0 to leave the wait to the group's policy.
    pub delay_level: i32,
    /// In place of the group's own.
    pub retries_max: Option<i32>,
}

/// What a retry is stored with, among its group's dead letters.
pub struct Diverted {
    pub topic: String,
    pub properties: String,
}

impl Core {
    /// The consumer moves its offset only after this, so a crash in between repeats the message and never loses it.
    pub async fn send_back(self: &Rc<Self>, back: SendBack<'_>) -> Result<Durability, BrokerError> {
        self.store_again(back, true).await
    }

    async fn send_all_back(
        self: &Rc<Self>,
        back: SendBack<'_>,
        positions: Vec<u64>,
    ) -> Result<Durability, BrokerError> {
        for position in positions {
            match self.send_back(SendBack { position, message_id: None, ..back }).await? {
                Durability::Committed => {}
                unsure => return Ok(unsure),
            }
        }
        Ok(Durability::Committed)
    }

    /// Stores a copy of the message among the group's dead letters, whatever the group says about retries.
    pub async fn dead_letter(self: &Rc<Self>, group: &str, position: u64) -> Result<Durability, BrokerError> {
        let back = SendBack { group, position, message_id: None, delay_level: -1, retries_max: None };
        self.store_again(back, false).await
    }

    async fn store_again(
        self: &Rc<Self>,
        back: SendBack<'_>,
        is_retry: bool,
    ) -> Result<Durability, BrokerError> {
        let config = self.group_config(back.group).await?;
        if self.tunables().permission & PERM_WRITE == 0 {
            return Err(BrokerError::Forbidden("this broker takes no retries (brokerPermission)".into()));
        }
        // As upstream: the group has asked for no retries.
        if is_retry && config.retry_queue_nums <= 0 {
            return Ok(Durability::Committed);
        }
        let found = self.find_message(back.position).await?.filter(|found| !found.queue.is_held());
        let found = found.ok_or(BrokerError::NoMessage(back.position))?;
        let message = decode(&found.message);
        if let Some(id) = back.message_id.filter(|id| !answers_to(&message, id)) {
            // A client that has unpacked a batch knows all of its messages by the position of the first.
            let positions = self.positions_in_batch(back.position, id).await?;
            if positions.is_empty() {
                return Err(BrokerError::NoMessage(back.position));
            }
            return Box::pin(self.send_all_back(back, positions)).await;
        }

        let (times, retries_max) =
            (message.reconsume_times, back.retries_max.unwrap_or(config.retry_max_times));
        let (topic, delivery, level) = match u32::try_from(back.delay_level) {
            Ok(level) if times < retries_max => {
                let topic = format!("{}{}", name::RETRY_PREFIX, back.group);
                self.ensure_topic(TopicConfig::new(&topic, config.retry_queue_nums as u32)).await?;
                let delay_ms = self.tunables().waits.delays.retry_ms(
                    level,
                    times.max(0) as u32,
                    &config.group_retry_policy,
                );
                (topic, Delivery::After { delay_ms }, retry_level(level, times.max(0) as u32))
            }
            _ => (self.dead_letter_topic(back.group).await?, Delivery::AtOnce, 0),
        };
        let mut id = Vec::new();
        push_offset_id(&mut id, message.store_host, message.position);
        let id = String::from_utf8_lossy(&id);
        let [first_topic, first_id] =
            [(property::RETRY_TOPIC, message.topic), (property::ORIGIN_MESSAGE_ID, &*id)]
                .map(|(name, value)| (name, message.property(name).unwrap_or(value)));
        let properties = &property::edited(
            message.properties,
            &[],
            &[first_topic, first_id, (property::DELAY, &level.to_string())],
        );
        let copy = Message {
            topic: &topic,
            queue_id: -1,
            reconsume_times: times.saturating_add(1),
            properties,
            ..message
        };
        #[cfg(test)]
        if crate::sim::Bug::DropRetry.is_planted() {
            return self.resend(copy, delivery).await.or(Ok(Durability::Committed));
        }
        let durability = self.resend_copy(copy, (found.queue.topic, &message), delivery).await?;
        if let Some(Flow::Consumed { topic, group }) =
            Flow::consumed(&self.catalog(), first_topic.1, back.group)
        {
            self.count(Counted::SentBack { topic, group }, found.message.len() as u64, 1);
        }
        if delivery == Delivery::AtOnce {
            self.count_dead_letter(first_topic.1, back.group);
        }
        Ok(durability)
    }

    /// For a send straight to a group's retry topic: whether the message belongs among the dead letters instead.
    /// It does past the maximum, and for a group that consumes in order, since that has done its retries in place.
    pub async fn divert_retry(
        self: &Rc<Self>,
        topic: &str,
        properties: &str,
        times: i32,
        retries_max: Option<i32>,
    ) -> Result<Option<Diverted>, BrokerError> {
        let Some(group) = topic.strip_prefix(name::RETRY_PREFIX) else { return Ok(None) };
        let known = self.catalog().group(group).map(|group| (group.id, group.config.retry_max_times));
        let Some((id, own_max)) = known else { return Ok(None) };
        let holds_lock =
            move |shard: Rc<Shard>| ready(shard.store.machine().0.locks.any_held_by(id, host::now()));
        if times > retries_max.unwrap_or(own_max) || self.on_shards(holds_lock).await.contains(&true) {
            let dead_letters = self.dead_letter_topic(group).await?;
            self.count_dead_letter(topic, group);
            let properties = property::edited(properties, &[], &[(property::DELAY, "-1")]);
            return Ok(Some(Diverted { topic: dead_letters, properties }));
        }
        Ok(None)
    }

    async fn group_config(self: &Rc<Self>, group: &str) -> Result<SubscriptionGroupConfig, BrokerError> {
        self.ensure_group(group).await?;
        self.catalog()
            .group(group)
            .map(|group| group.config.clone())
            .ok_or_else(|| BrokerError::NoGroup(group.to_owned()))
    }

    async fn dead_letter_topic(self: &Rc<Self>, group: &str) -> Result<String, BrokerError> {
        let topic = format!("{}{group}", name::DEAD_LETTER_PREFIX);
        self.ensure_topic(TopicConfig::new(&topic, 1)).await.map(|()| topic)
    }
}

/// Clients name a message by its unique key or, some of them, by an offset id.
fn answers_to(message: &Message, id: &str) -> bool {
    id.is_empty()
        || message.property(property::UNIQ_KEY).is_none_or(|own| own == id)
        || message.property(property::ORIGIN_MESSAGE_ID) == Some(id)
        || position_in_offset_id(id) == Some(message.position)
}
