//! Verdicts on half messages.

use std::rc::Rc;

use rmq_engine::waits::delay::COMMITTED;
use rmq_engine::waits::{Half, WaitRecord};
use rmq_store::{Drafts, Held, LogId, Position, QueueKey, Receipt};
use rmq_wire::message::{Message, property, sys_flag};

use super::{HALVES, decode};
use crate::shard::{Shard, now_ms};
use crate::{BrokerError, Core, Counted};

/// A transaction's id is its message's unique key, which clients keep far shorter.
const ID_BYTES_MAX: usize = 128;
pub(crate) const CLOSED: BrokerError =
    BrokerError::TooLate("no half message waits there; it has had its verdict, or was never stored");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Commit,
    Rollback,
}

impl Core {
    /// For a send that is a half message.
    pub fn transaction_id<'a>(&self, receipt: &Receipt<'a>) -> Option<&'a str> {
        let (message, _) = receipt.held.filter(|_| receipt.queue.held_number() == Some(HALVES))?;
        decode(message).property(property::UNIQ_KEY)
    }

    /// The first verdict wins. Ends when it is committed. Give the half message's `unique_key` where it is known:
    /// if a crash took the message before it was durable, another may have its position now.
    pub async fn end_transaction(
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
pub(super) fn as_seen(message: &Message, check_count: u32, state: &str) -> String {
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

pub(super) fn held(position: Position, Half { topic, length, .. }: Half) -> Held {
    Held { queue: QueueKey::held(topic, HALVES), position, length }
}
