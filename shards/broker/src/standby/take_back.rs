//! A master's side of the hand-back.

use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_lite::FutureExt;
use rmq_engine::pop::Stretch;
use rmq_engine::shard_state::{GroupQueue, ShardRecord, StateFull};
use rmq_engine::standby::{Ended, Item, Parcel};
use rmq_engine::waits::{Fate, WaitRecord, bucket_of};
use rmq_store::QueueKey;

use crate::core::HOME;
use crate::shard::{Shard, queue_of};
use crate::{BrokerError, Core, host};

/// Then a slave that is listed, and does not report, is not waited for.
const PRE_ONLINE_MAX: Duration = Duration::from_secs(10);
const SLAVES_MAX: usize = 256;

impl Core {
    /// Adds what a follower's consumers have done, and ends when that is committed. A repeat changes nothing.
    pub async fn take_back(self: &Rc<Self>, mut parcel: &[u8]) -> Result<(), BrokerError> {
        if self.is_follower() {
            return Err(BrokerError::NotMaster);
        }
        let Parcel { basis, items } =
            Parcel::unpack(&mut parcel).map_err(|error| BrokerError::OutOfRange(error.to_string()))?;
        if usize::from(basis.shard) >= self.catalog().shard_count() {
            return Err(BrokerError::OutOfRange(format!("this broker has no shard {}", basis.shard)));
        }
        self.call_shard(basis.shard, move |shard| async move {
            if shard.rests_on(basis) {
                items.into_iter().try_for_each(|item| shard.take_back(item))?;
                shard.settled().await;
            } else if shard.standby.faults.allows() {
                // Its offsets may name other messages here, which would be skipped.
                tracing::warn!(
                    "shard {}: a slave's consumers have read messages that this master has lost, so their progress \
                     there is dropped, and they may get some messages again",
                    basis.shard
                );
            }
            Ok(())
        })
        .await
    }

    /// The slave has handed back all that it held.
    pub fn note_handed_back(self: &Rc<Self>, broker_id: u64) {
        if self.is_pre_online() {
            self.post(HOME, move |home| {
                if home.standby.returned.borrow().len() < SLAVES_MAX {
                    home.standby.returned.borrow_mut().insert(broker_id);
                    home.shared.standby.changed.notify(usize::MAX);
                }
            });
        }
    }

    #[inline]
    fn is_pre_online(&self) -> bool {
        self.shared.standby.is_pre_online.load(Ordering::Acquire)
    }

    /// Whatever rests on consumers' progress waits for this.
    #[inline]
    pub(crate) async fn online(&self) {
        while self.is_pre_online() {
            let changed = self.shared.standby.changed.listen();
            if self.is_pre_online() {
                changed.await;
            }
        }
    }

    /// On a master's home core, before it serves. `start` runs on every core once the master is online.
    pub(crate) fn come_online(self: &Rc<Self>, start: fn(&Rc<Core>)) {
        let home = self.clone();
        let start_all =
            move |home: &Rc<Core>| (0..home.settings().cores.len()).for_each(|core| home.post(core, start));
        if !self.settings().standby.pre_online {
            return start_all(self);
        }
        self.shared.standby.is_pre_online.store(true, Ordering::Release);
        host::spawn(async move {
            let given_up = async {
                host::sleep(PRE_ONLINE_MAX).await;
                tracing::warn!(
                    "serving consumers without word from every slave; what one has served may be delivered again"
                );
            };
            home.slaves_returned().or(given_up).await;
            home.shared.standby.is_pre_online.store(false, Ordering::Release);
            home.shared.standby.changed.notify(usize::MAX);
            start_all(&home);
        });
    }

    async fn slaves_returned(&self) {
        let has_returned = |id: &u64| *id == 0 || self.standby.returned.borrow().contains(id);
        loop {
            let changed = self.shared.standby.changed.listen();
            if self.shared.standby.members.load().as_ref().is_some_and(|ids| ids.iter().all(has_returned)) {
                return;
            }
            changed.await;
        }
    }
}

impl Shard {
    fn take_back(self: &Rc<Self>, item: Item) -> Result<(), BrokerError> {
        match item {
            Item::Progress { key, .. } | Item::Lock { key, .. }
                if self.is_deleted(key.topic) || self.shared.catalog.load().is_group_dropped(key.group) =>
            {
                Ok(())
            }
            Item::Progress { key, stretch } => self.take_back_progress(key, stretch),
            Item::Lock { key, owner } => {
                // Before this master has served anybody, the slave knows better who holds a lock.
                if self.shared.standby.is_pre_online.load(Ordering::Acquire) {
                    let logged = self.store.machine().0.locks.owner(key).map(str::to_owned);
                    logged
                        .filter(|logged| Some(logged) != owner.as_ref())
                        .map_or(Ok(()), |old| self.unlock(key, &old))?;
                }
                owner.map_or(Ok(()), |owner| self.lock(key, &owner).map(drop))
            }
            Item::Ended(Ended::Half { position }) => {
                let open = self.store.machine().0.waits.open_half(position);
                self.log(open.map(|_| ShardRecord::Wait(WaitRecord::Closed { position })))
            }
            Item::Ended(Ended::Timer(timer)) => {
                // Past the limit it fires here too.
                let is_waiting = {
                    let waits = &self.store.machine().0.waits;
                    self.store.is_holding(QueueKey::held(timer.topic, bucket_of(timer.due_ms)))
                        && waits.fate(timer) == Fate::Waiting
                        && waits.recalled_count() < self.state_keys_max
                };
                if is_waiting { self.log_wait(WaitRecord::Escaped(timer)) } else { Ok(()) }
            }
        }
    }

    fn take_back_progress(&self, key: GroupQueue, mut stretch: Stretch) -> Result<(), BrokerError> {
        let queue = queue_of(key);
        if queue.is_held() {
            return Err(BrokerError::OutOfRange(format!("no topic has a queue {}", key.queue)));
        }
        stretch.cut_at(self.store.bounds(queue).max_offset);
        let records = {
            let (state, count_max) = (&self.store.machine().0, self.shared.settings.leases_per_shard());
            state.move_offset(key, 0, self.state_keys_max)?;
            if !stretch.leases.is_empty() && state.leases.weight() >= 2 * count_max {
                return Err(StateFull { what: "leases", count_max }.into());
            }
            state.join(key, &stretch)
        };
        self.pop.changed(key);
        records.into_iter().try_for_each(|record| self.log(Some(record)))
    }
}
