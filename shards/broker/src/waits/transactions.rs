//! Verdicts on half messages, and asking producers for those that do not come.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use rmq_engine::catalog::{BuiltInTopic, Retention};
use rmq_engine::waits::delay::COMMITTED;
use rmq_engine::waits::{Half, WaitRecord};
use rmq_store::{Drafts, Held, LogId, Position, QueueKey, Receipt};
use rmq_wire::body::TopicConfig;
use rmq_wire::message::{Message, property, sys_flag};
use rmq_wire::name;

use super::{HALVES, decode};
use crate::api::send::Delivery;
use crate::shard::{Shard, now_ms};
use crate::{BrokerError, Core, Counted, Durability, host};

const SWEEP_INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(1);
/// A transaction's id is its message's unique key, which clients keep far shorter.
const ID_BYTES_MAX: usize = 128;
pub(crate) const CLOSED: BrokerError =
    BrokerError::TooLate("no half message waits there; it has had its verdict, or was never stored");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Commit,
    Rollback,
}

/// Asks a producer what became of a transaction.
pub struct TransactionCheck {
    pub position: Position,
    pub topic: String,
    pub unique_key: String,
    /// In the layout of a pull.
    pub message: Vec<u8>,
}

impl Core {
    /// For a send that is a half message.
    pub fn transaction_id<'a>(&self, receipt: &Receipt<'a>) -> Option<&'a str> {
        let (message, _) = receipt.held.filter(|_| receipt.queue.held_number() == Some(HALVES))?;
        decode(message).property(property::UNIQ_KEY)
    }

    /// The first verdict wins. Ends when it is committed.
    pub async fn end_transaction(
        self: &Rc<Self>,
        position: Position,
        group: &str,
        verdict: Verdict,
    ) -> Result<(), BrokerError> {
        self.end_transaction_of(position, None, group, verdict).await
    }

    /// Like [`Core::end_transaction`], but only if the half message has `unique_key`. Give it where it is known:
    /// if a crash took the message before it was durable, another may have its position now.
    pub async fn end_transaction_of(
        self: &Rc<Self>,
        position: Position,
        unique_key: Option<&str>,
        group: &str,
        verdict: Verdict,
    ) -> Result<(), BrokerError> {
        let (LogId(shard), group) = (self.shard_of(position).ok_or(CLOSED)?, group.to_owned());
        let unique_key = unique_key.map(str::to_owned);
        self.online().await;
        self.call(self.core_of(shard), move |there| async move {
            let (shard, unique_key) = (there.shard(shard), unique_key.as_deref());
            let outcome = if shard.is_follower() {
                Box::pin(there.end_transaction_acting(&shard, position, unique_key, &group, verdict)).await
            } else {
                shard.end_transaction(position, unique_key, &group, verdict).await
            };
            #[cfg(test)]
            if crate::sim::Bug::AnswerVerdictEarly.is_planted() {
                return outcome;
            }
            shard.settled().await;
            outcome
        })
        .await
    }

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
    async fn end_transaction(
        &self,
        position: Position,
        unique_key: Option<&str>,
        group: &str,
        verdict: Verdict,
    ) -> Result<(), BrokerError> {
        let open = || {
            self.store
                .machine()
                .0
                .waits
                .open_half(position)
                .filter(|half| !self.is_deleted(half.topic))
                .ok_or(CLOSED)
        };
        let half = open()?;
        let bytes = self.read_half(position, half).await;
        #[cfg(test)]
        let open = || if crate::sim::Bug::MissRivalVerdict.is_planted() { Ok(half) } else { open() };
        // Another verdict may have come while the disk was read.
        let (half, bytes) = (open()?, bytes?);
        let message = decode(&bytes);
        check_claim(&message, unique_key, group)?;
        let closed = WaitRecord::Closed { position };
        if verdict == Verdict::Rollback {
            #[cfg(test)]
            if crate::sim::Bug::SkipRollbackRecord.is_planted() {
                self.store.machine_mut().0.waits.apply(closed);
                return Ok(());
            }
            return self.log_wait(closed).map(|()| self.count(Counted::Rollback { topic: half.topic }, 0, 1));
        }
        let committed = Message {
            sys_flag: message.sys_flag & !sys_flag::TRANSACTION_MASK | sys_flag::TRANSACTION_COMMIT,
            prepared_position: position,
            properties: &as_seen(&message, half.check_count, COMMITTED),
            ..message
        };
        let mut drafts = Drafts::with_capacity(half.length as usize);
        self.draft_release(&mut drafts, half.topic, committed);
        self.append_releases(&mut drafts, [closed])?;
        self.count(
            Counted::Commit { topic: half.topic },
            (now_ms() - message.stored_at_ms).max(0) as u64 / 1000,
            1,
        );
        Ok(())
    }

    pub(crate) async fn read_half(&self, position: Position, half: Half) -> Result<Vec<u8>, BrokerError> {
        self.store.read_held(&[held(position, half)]).await.map_err(|error| {
            match self.store.machine().0.waits.halves().contains_key(&position) {
                true => self.read_fault(error),
                false => CLOSED,
            }
        })
    }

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

/// Whether a verdict is about this half message, and from its producers.
pub(crate) fn check_claim(
    message: &Message,
    unique_key: Option<&str>,
    group: &str,
) -> Result<(), BrokerError> {
    if unique_key.zip(message.property(property::UNIQ_KEY)).is_some_and(|(named, own)| named != own) {
        return Err(CLOSED);
    }
    if message.property(property::PGROUP) != Some(group) {
        return Err(BrokerError::Forbidden("the half message is another producer group's".into()));
    }
    Ok(())
}

/// A half message's properties as producers and consumers see them. They fit in what its send left for the broker.
fn as_seen(message: &Message, check_count: u32, state: &str) -> String {
    let key = message.property(property::UNIQ_KEY).unwrap_or("none");
    let count = check_count.to_string();
    let set = [
        (property::TRAN_MSG, state),
        (property::TRANSACTION_ID, &key[..key.floor_char_boundary(ID_BYTES_MAX)]),
        (property::TRANSACTION_CHECK_TIMES, &count),
    ];
    let set = if check_count == 0 { &set[..2] } else { &set };
    property::edited(message.properties, &[property::TRANSACTION_CHECK_TIMES], set)
}

fn held(position: Position, Half { topic, length, .. }: Half) -> Held {
    Held { queue: QueueKey::held(topic, HALVES), position, length }
}
