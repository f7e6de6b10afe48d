//! Asking producers for the verdicts that do not come, and setting aside what they never decide.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use rmq_engine::catalog::{BuiltInTopic, Retention};
use rmq_engine::waits::{Half, WaitRecord};
use rmq_store::Position;
use rmq_wire::body::TopicConfig;
use rmq_wire::message::{Message, property, sys_flag};
use rmq_wire::name;

use super::transactions::{CLOSED, as_seen, held};
use super::{HALVES, decode};
use crate::api::send::Delivery;
use crate::shard::{Shard, now_ms};
use crate::{BrokerError, Core, Durability, host};

const SWEEP_INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(1);

/// Asks a producer what became of a transaction.
pub struct TransactionCheck {
    pub position: Position,
    pub topic: String,
    pub unique_key: String,
    /// In the layout of a pull.
    pub message: Vec<u8>,
}

impl Core {
    /// Makes a half message again of the one at `position`, whose checks had run out.
    pub async fn resume_checks(self: &Rc<Self>, position: Position) -> Result<Durability, BrokerError> {
        let elsewhere = BrokerError::TooLate("the id is not that of a message in TRANS_CHECK_MAX_TIME_TOPIC");
        let bytes = self.message_at(position).await?.ok_or(elsewhere.clone())?;
        let message = decode(&bytes);
        let topic = message
            .property(property::REAL_TOPIC)
            .filter(|_| message.topic == name::UNDECIDED_TOPIC)
            .ok_or(elsewhere)?;
        let queue_id = message.property(property::REAL_QID).and_then(|id| id.parse().ok()).unwrap_or(-1);
        let queue_id = self.id_for_sends(topic, queue_id);
        let added = [
            property::REAL_TOPIC,
            property::REAL_QID,
            property::TRANSACTION_ID,
            property::TRANSACTION_CHECK_TIMES,
        ];
        let properties = &property::edited(message.properties, &added, &[]);
        self.resend(Message { topic, queue_id, properties, ..message }, Delivery::AsAsked).await
    }

    pub(super) async fn check_halves(self: Rc<Self>, shard: Rc<Shard>) {
        let interval = || {
            let settings = &self.tunables().waits;
            (settings.check_interval.min(settings.check_after) / 4)
                .clamp(*SWEEP_INTERVALS.start(), *SWEEP_INTERVALS.end())
        };
        loop {
            if shard.store.first_holding(HALVES..HALVES + 1).is_empty()
                && shard.store.machine().0.waits.halves().is_empty()
            {
                shard.waiting.half_added.listen().await;
            }
            host::sleep(interval()).await;
            let now_ms = now_ms();
            let is_due =
                |(&position, half): (&Position, &Half)| (half.check_at_ms <= now_ms).then_some(position);
            let due = Vec::from_iter(shard.store.machine().0.waits.halves().iter().filter_map(is_due));
            for position in due {
                // The disk has said why it is full or unreadable, and the next sweep tries again.
                let _ = self.check_half(&shard, position).await;
                host::yield_now().await;
            }
            let _ = shard.release_closed_halves();
        }
    }

    async fn check_half(self: &Rc<Self>, shard: &Shard, position: Position) -> Result<(), BrokerError> {
        let current = || shard.store.machine().0.waits.halves().get(&position).copied().ok_or(CLOSED);
        if shard.is_deleted(current()?.topic) {
            return shard.log_wait(WaitRecord::Closed { position });
        }
        // While a commit could not be stored, no check is used up.
        shard.check_writable()?;
        shard.store.committed(position + 1).await;
        if !shard
            .store
            .is_listed(held(position, current()?))
            .await
            .map_err(|error| shard.read_fault(error))?
        {
            return shard.log_wait(WaitRecord::Closed { position });
        }
        let bytes = shard.read_half(position, current()?).await?;
        let (half, message, settings) = (current()?, decode(&bytes), self.tunables().waits.clone());
        let check_at_ms = now_ms() + settings.check_interval.as_millis() as i64;
        let is_spent = half.is_abandoned || half.check_count >= settings.check_count_max;
        // A copy among the undecided would outlast a sensitive message, so it is checked for as long as it may be kept.
        if matches!(self.catalog().retention_of(half.topic), Retention::Sensitive(_)) {
            if is_spent && message.stored_at_ms < shard.stored_from_ms(half.topic) {
                if self.abandon_notices.allows() {
                    tracing::warn!(
                        "a transaction on the sensitive topic {} had no verdict within the topic's time; it is rolled back",
                        message.topic
                    );
                }
                return shard.log_wait(WaitRecord::Closed { position });
            }
        } else if is_spent {
            shard.log_wait(WaitRecord::Half {
                position,
                half: Half { is_abandoned: true, check_at_ms, ..half },
            })?;
            shard.settled().await;
            self.set_aside(Message { properties: &as_seen(&message, half.check_count, "true"), ..message })
                .await
                .inspect_err(|error| tracing::error!("cannot set an undecided transaction aside: {error}"))?;
            return shard.log_wait(WaitRecord::Closed { position });
        }

        let check_count = half.check_count.saturating_add(1);
        shard.log_wait(WaitRecord::Half { position, half: Half { check_count, check_at_ms, ..half } })?;
        self.ask_producer(message, check_count);
        Ok(())
    }

    pub(crate) fn ask_producer(self: &Rc<Self>, message: Message, check_count: u32) {
        let position = message.position;
        let producers = self.producers(message.property(property::PGROUP).unwrap_or_default());
        // Each check goes to the next producer, in case one of them cannot answer.
        if let Some(&producer) =
            producers.iter().cycle().nth((position as usize + check_count as usize) % producers.len().max(1))
        {
            let properties = &as_seen(&message, check_count, "true");
            let mut check = TransactionCheck {
                position,
                topic: message.topic.into(),
                unique_key: message.property(property::UNIQ_KEY).unwrap_or_default().into(),
                message: Vec::new(),
            };
            let sys_flag = message.sys_flag & !sys_flag::TRANSACTION_MASK;
            Message { properties, sys_flag, prepared_position: 0, ..message }.encode(&mut check.message);
            self.with_client(producer, move |client| client.check_transaction(check));
        }
    }

    /// Ends when a copy is committed in the topic for undecided transactions.
    async fn set_aside(self: &Rc<Self>, message: Message<'_>) -> Result<(), BrokerError> {
        let config = TopicConfig::new(name::UNDECIDED_TOPIC, 1);
        if self.catalog().topic(name::UNDECIDED_TOPIC).is_none() {
            self.change_catalog(|catalog| catalog.put_built_in(BuiltInTopic { config, enabled: true }))
                .await?;
        }
        let origin =
            [(property::REAL_TOPIC, message.topic), (property::REAL_QID, &message.queue_id.to_string())];
        let properties = &property::edited(message.properties, &[], &origin);
        let copy = Message {
            topic: name::UNDECIDED_TOPIC,
            queue_id: 0,
            sys_flag: message.sys_flag & !sys_flag::TRANSACTION_MASK,
            properties,
            ..message
        };
        if self.resend(copy, Delivery::AtOnce).await? != Durability::Committed {
            return Err(BrokerError::DiskStalled);
        }
        if self.abandon_notices.allows() {
            tracing::warn!(
                "a transaction of the producer group {:?} on {} had no verdict after transactionCheckMax checks; it is rolled \
                 back, and kept in {}",
                message.property(property::PGROUP).unwrap_or_default(),
                message.topic,
                name::UNDECIDED_TOPIC
            );
        }
        Ok(())
    }
}

impl Shard {
    fn release_closed_halves(&self) -> Result<(), BrokerError> {
        let oldest: BTreeMap<_, _> = self
            .store
            .machine()
            .0
            .waits
            .halves()
            .iter()
            .rev()
            .map(|(&position, half)| (half.topic, position))
            .collect();
        for queue in self.store.first_holding(HALVES..HALVES + 1) {
            self.store.release(queue, oldest.get(&queue.topic).copied().unwrap_or(Position::MAX))?;
        }
        Ok(())
    }
}
