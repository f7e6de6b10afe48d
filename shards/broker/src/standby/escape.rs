//! While a slave acts as the master, the message of a wait that ends is sent to another group. Transactions are here.
//!
//! The ledger has the end of a wait only once its message is stored there, so a crash in between repeats the message.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use rmq_engine::standby::Ended;
use rmq_engine::waits::Half;
use rmq_store::Position;
use rmq_wire::message::{Message, property, sys_flag};

use super::Envoy;
use crate::shard::{Shard, now_ms};
use crate::waits::decode;
use crate::waits::transactions::{CLOSED, check_claim};
use crate::{BrokerError, Core, Verdict, host};

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// With any of these, the other broker would make the message wait again.
pub(crate) const WAIT_PROPERTIES: [&str; 6] = {
    use property::*;
    [DELAY, TIMER_DELAY_SEC, TIMER_DELAY_MS, TIMER_DELIVER_MS, TIMER_OUT_MS, TRAN_MSG]
};

struct Escaping<'a>(&'a Shard, Ended);

impl Drop for Escaping<'_> {
    fn drop(&mut self) {
        self.0.standby.escaping.borrow_mut().remove(&self.1);
    }
}

impl Shard {
    pub(super) async fn escape(
        &self,
        envoy: &dyn Envoy,
        wait: Ended,
        message: Message<'_>,
    ) -> Result<(), BrokerError> {
        self.check_acting()?;
        self.standby.ledger.borrow().check_room_to_end()?;
        self.standby.escaping.borrow_mut().insert(wait);
        let _escaping = Escaping(self, wait);
        let properties = &property::edited(message.properties, &WAIT_PROPERTIES, &[]);
        let sys_flag = message.sys_flag & !sys_flag::TRANSACTION_MASK;
        if let Err(fault) = envoy.escape(Message { properties, sys_flag, ..message }).await {
            if self.standby.faults.allows() {
                tracing::warn!("a message of {} is due, and must wait for a master: {fault}", message.topic);
            }
            return Err(BrokerError::NotMaster);
        }
        self.change_ledger(|ledger, _| ledger.end(wait));
        Ok(())
    }

    fn undecided(&self, position: Position) -> Result<Half, BrokerError> {
        let wait = Ended::Half { position };
        let is_decided =
            self.standby.ledger.borrow().has_ended(wait) || self.standby.escaping.borrow().contains(&wait);
        let half = self.store.machine().0.waits.open_half(position);
        let is_committed = self.store.is_committed(position + 1);
        half.filter(|half| is_committed && !is_decided && !self.is_deleted(half.topic)).ok_or(CLOSED)
    }
}

impl Core {
    /// On the shard's core. A commit that cannot be stored leaves the transaction open, and it is checked again.
    pub(crate) async fn end_transaction_acting(
        &self,
        shard: &Shard,
        position: Position,
        unique_key: Option<&str>,
        group: &str,
        verdict: Verdict,
    ) -> Result<(), BrokerError> {
        let envoy = self.standby.envoy.borrow().clone().ok_or(BrokerError::NotMaster)?;
        shard.check_acting()?;
        let bytes = shard.read_half(position, shard.undecided(position)?).await?;
        // Another verdict may have come while the disk was read.
        shard.undecided(position)?;
        let (message, wait) = (decode(&bytes), Ended::Half { position });
        check_claim(&message, unique_key, group)?;
        match verdict {
            Verdict::Commit => shard.escape(&*envoy, wait, message).await,
            Verdict::Rollback => {
                shard.check_acting()?;
                Ok(shard.change_ledger(|ledger, _| ledger.check_room_to_end().map(|()| ledger.end(wait)))?)
            }
        }
    }

    /// These checks are not counted: only the master gives a transaction up.
    pub(super) async fn check_halves_acting(self: &Rc<Self>, shard: &Shard) {
        // When each is next checked, and how often it has been here.
        let mut checked = BTreeMap::<Position, (i64, u32)>::new();
        loop {
            host::sleep(SWEEP_INTERVAL).await;
            if !self.is_acting_master() {
                checked.clear();
                continue;
            }
            let now_ms = now_ms();
            let is_due = |(&position, half): (&Position, &Half)| {
                (checked.get(&position).map_or(half.check_at_ms, |next| next.0) <= now_ms).then_some(position)
            };
            let due = Vec::from_iter(shard.store.machine().0.waits.halves().iter().filter_map(is_due));
            for position in due {
                let Ok(half) = shard.undecided(position) else { continue };
                let (next_ms, count) = checked.entry(position).or_insert((0, half.check_count));
                *next_ms = now_ms + self.tunables().waits.check_interval.as_millis() as i64;
                *count = count.saturating_add(1);
                if let Ok(bytes) = shard.read_half(position, half).await {
                    self.ask_producer(decode(&bytes), *count);
                }
                host::yield_now().await;
            }
        }
    }
}
