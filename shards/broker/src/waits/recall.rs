//! Taking timers back.

use std::rc::Rc;

use rmq_engine::shard_state::StateFull;
use rmq_engine::waits::{Fate, TimerId, WaitRecord};
use rmq_store::{LogId, Receipt};
use rmq_wire::message::property;
use rmq_wire::name;
use rmq_wire::recall::RecallHandle;

use super::{HALVES, decode, timer_of};
use crate::api::find_topic;
use crate::shard::Shard;
use crate::{BrokerError, Core};

impl Shard {
    async fn recall(&self, topic: u32, handle: &RecallHandle) -> Result<(), BrokerError> {
        let &RecallHandle { due_ms, position, ref unique_key, .. } = handle;
        let found = self.store.message_at(position).await.map_err(|error| self.read_fault(error))?;
        let timer = found
            .filter(|found| {
                decode(&found.message).property(property::UNIQ_KEY).unwrap_or_default() == unique_key
            })
            .and_then(|found| timer_of(&found))
            .filter(|timer| timer.topic == topic);
        let record = {
            let (waits, count_max) = (&self.store.machine().0.waits, self.state_keys_max);
            match timer.map(|timer| (timer, waits.fate(timer))) {
                Some((_, Fate::Recalled)) => None,
                Some((timer, Fate::Waiting)) if waits.recalled_count() < count_max => {
                    Some(WaitRecord::Recalled(timer))
                }
                Some((_, Fate::Waiting)) => {
                    return Err(StateFull { what: "recalled timers", count_max }.into());
                }
                None if waits.postponed().contains_key(&TimerId { due_ms, position, topic }) => {
                    return Err(BrokerError::Unreadable);
                }
                Some((_, Fate::Fired)) | None => {
                    return Err(BrokerError::TooLate(
                        "the message has been delivered already, or was never sent",
                    ));
                }
            }
        };
        record.map_or(Ok(()), |record| self.log_wait(record))?;
        self.settled().await;
        Ok(())
    }
}

impl Core {
    /// For a send that is a timer.
    pub fn recall_handle(&self, receipt: &Receipt) -> Option<String> {
        let message = decode(receipt.held.filter(|_| receipt.queue.held_number() != Some(HALVES))?.0);
        message
            .property(property::TIMER_OUT_MS)
            .filter(|_| !message.topic.starts_with(name::RETRY_PREFIX))?;
        let handle = RecallHandle {
            topic: message.topic.into(),
            broker_name: self.settings().broker_name.clone(),
            due_ms: message.prepared_position as i64,
            position: message.position,
            unique_key: message.property(property::UNIQ_KEY).unwrap_or_default().into(),
        };
        Some(handle.encode())
    }

    /// Gives the message's unique key once it is certain never to be delivered. Recalling it again does the same.
    pub async fn recall(self: &Rc<Self>, topic: &str, handle: &str) -> Result<String, BrokerError> {
        if !self.tunables().waits.recall {
            return Err(BrokerError::Forbidden(
                "this broker recalls no messages; set recallMessageEnable".into(),
            ));
        }
        if self.is_follower() {
            return Err(BrokerError::NotMaster);
        }
        self.online().await;
        let topic_id = find_topic(&self.catalog(), topic)?.id;
        let foreign = BrokerError::TooLate("the recall handle is not one of this broker's for that topic");
        let is_ours = |handle: &RecallHandle| {
            handle.topic == topic && handle.broker_name == self.settings().broker_name
        };
        let handle = RecallHandle::decode(handle).filter(is_ours).ok_or(foreign.clone())?;
        let LogId(shard) = self.shard_of(handle.position).ok_or(foreign)?;
        self.call_shard(shard, move |shard| async move {
            shard.recall(topic_id, &handle).await.map(|()| handle.unique_key)
        })
        .await
    }
}
