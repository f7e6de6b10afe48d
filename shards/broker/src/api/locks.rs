//! Queue locks. Each lives on its queue's shard, and a change of owner is answered after it commits.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use rmq_engine::locks::{LEASE, LockOutcome};
use rmq_engine::shard_state::GroupQueue;

use crate::shard::Shard;
use crate::{BrokerError, Core, Queue, host};

const CLIENT_ID_BYTES_MAX: usize = 255;

impl Core {
    /// Takes or renews locks, and gives the places in `queues` of those that `client` now holds.
    pub async fn lock(
        self: &Rc<Self>,
        group: &str,
        client: &str,
        queues: &[Queue],
    ) -> Result<Vec<usize>, BrokerError> {
        if client.is_empty() || client.len() > CLIENT_ID_BYTES_MAX {
            return Err(BrokerError::Forbidden(format!(
                "a lock needs a client id of 1 to {CLIENT_ID_BYTES_MAX} bytes"
            )));
        }
        self.ensure_group(group).await?;
        self.on_locks(group, client, queues, Shard::lock).await
    }

    /// Locks that `client` does not hold are left alone.
    pub async fn unlock(
        self: &Rc<Self>,
        group: &str,
        client: &str,
        queues: &[Queue],
    ) -> Result<(), BrokerError> {
        self.on_locks(group, client, queues, |shard, key, client| shard.unlock(key, client).map(|()| false))
            .await
            .map(drop)
    }

    /// Applies `act` on all shards at once, and gives the places for which it said yes.
    async fn on_locks(
        self: &Rc<Self>,
        group: &str,
        client: &str,
        queues: &[Queue],
        act: fn(&Rc<Shard>, GroupQueue, &str) -> Result<bool, BrokerError>,
    ) -> Result<Vec<usize>, BrokerError> {
        self.online().await;
        let Some(group) = self.catalog().group(group).map(|group| group.id) else { return Ok(Vec::new()) };
        let mut by_shard = BTreeMap::<u8, Vec<_>>::new();
        for (place, queue) in queues.iter().enumerate() {
            by_shard.entry(queue.shard).or_default().push((place, queue.for_group(group)));
        }
        let client: Arc<str> = client.into();
        let calls = by_shard.into_iter().map(|(shard, keys)| {
            let client = client.clone();
            self.call_shard(shard, move |shard| {
                let agreed =
                    |(place, key)| act(&shard, key, &client).map(|yes| yes.then_some(place)).transpose();
                let places: Result<Vec<_>, _> = keys.into_iter().filter_map(agreed).collect();
                async move {
                    shard.settled().await;
                    places
                }
            })
        });
        let mut places = join_all(calls).await.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        places.sort_unstable();
        Ok(places)
    }
}

impl Shard {
    /// A new master does not know when the locks were last renewed, so each gets a whole lease.
    pub fn resume_locks(self: &Rc<Self>) {
        self.store.machine_mut().0.locks.renew_all(host::now());
        self.watch_locks();
    }

    /// Says whether `client` holds the lock now.
    pub fn lock(self: &Rc<Self>, key: GroupQueue, client: &str) -> Result<bool, BrokerError> {
        if self.is_follower() {
            return self.hold_lock(key, client);
        }
        let now = host::now();
        let outcome = self.store.machine().0.locks.request(key, client, now, self.state_keys_max / 8)?;
        match outcome {
            LockOutcome::Refused => return Ok(false),
            LockOutcome::Granted(record) => self.log(Some(record))?,
            LockOutcome::Held => {}
        }
        self.store.machine_mut().0.locks.renew(key, now);
        self.watch_locks();
        Ok(true)
    }

    pub fn unlock(&self, key: GroupQueue, client: &str) -> Result<(), BrokerError> {
        if self.is_follower() {
            return self.hold_unlock(key, client);
        }
        let record = self.store.machine().0.locks.release(key, client);
        self.log(record)
    }

    /// Starts the task that frees expired locks. It runs only while there are locks.
    fn watch_locks(self: &Rc<Self>) {
        if self.expiring_locks.replace(true) {
            return;
        }
        let shard = self.clone();
        let expire = async move {
            while !shard.store.machine().0.locks.is_empty() {
                host::sleep(LEASE / 2).await;
                let records = shard.store.machine().0.locks.expire(host::now());
                // On a full disk they stay until the next round; an expired lock holds nobody up.
                let _ = records.into_iter().try_for_each(|record| shard.log(Some(record)));
            }
            shard.expiring_locks.set(false);
        };
        host::spawn(expire);
    }
}
