//! The locks by which orderly consumers keep a queue to themselves.
//!
//! A change of owner is logged; a renewal is not. So after a restart every owner gets a whole new
//! lease, which covers any lease that it may still believe in.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::shard_state::{GroupQueue, ShardRecord, StateFull};

/// Java clients renew every 20 s, and trust a lock for 30 s.
pub const LEASE: Duration = Duration::from_secs(60);

struct Lock {
    owner: Box<str>,
    /// `None` until the first renewal.
    until: Option<Instant>,
}

impl Lock {
    fn expired(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| until <= now)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum LockOutcome<'a> {
    /// The client holds the lock already: [renew](Locks::renew) it.
    Held,
    /// Log this record, then renew.
    Granted(ShardRecord<'a>),
    Refused,
}

#[derive(Default)]
pub struct Locks(FxHashMap<GroupQueue, Lock>);

impl Locks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn request<'a>(
        &self,
        key: GroupQueue,
        client: &'a str,
        now: Instant,
        count_max: usize,
    ) -> Result<LockOutcome<'a>, StateFull> {
        Ok(match self.0.get(&key) {
            Some(lock) if *lock.owner == *client => LockOutcome::Held,
            Some(lock) if !lock.expired(now) => LockOutcome::Refused,
            None if self.0.len() >= count_max => return Err(StateFull { what: "queue locks", count_max }),
            _ => LockOutcome::Granted(ShardRecord::Lock { key, owner: client }),
        })
    }

    /// Whether or not its lease has run out.
    pub fn owner(&self, key: GroupQueue) -> Option<&str> {
        self.0.get(&key).map(|lock| &*lock.owner)
    }

    /// A lock that was forgotten with its topic or group stays forgotten.
    pub fn renew(&mut self, key: GroupQueue, now: Instant) {
        if let Some(lock) = self.0.get_mut(&key) {
            lock.until = Some(now + LEASE);
        }
    }

    /// Whether any client of the group consumes in order.
    pub fn any_held_by(&self, group: u32, now: Instant) -> bool {
        self.0.iter().any(|(key, lock)| key.group == group && !lock.expired(now))
    }

    /// Call once the log has been replayed.
    pub fn renew_all(&mut self, now: Instant) {
        self.0.values_mut().for_each(|lock| lock.until = Some(now + LEASE));
    }

    /// Only the owner can give a lock up.
    pub fn release(&self, key: GroupQueue, client: &str) -> Option<ShardRecord<'static>> {
        self.0.get(&key).filter(|lock| *lock.owner == *client).map(|_| ShardRecord::Unlock { key })
    }

    /// Logging these keeps a restart from reviving locks that ran out long before.
    pub fn expire(&self, now: Instant) -> Vec<ShardRecord<'static>> {
        self.0
            .iter()
            .filter(|(_, lock)| lock.expired(now))
            .map(|(&key, _)| ShardRecord::Unlock { key })
            .collect()
    }

    pub(crate) fn set_owner(&mut self, key: GroupQueue, owner: &str) {
        self.0.insert(key, Lock { owner: owner.into(), until: None });
    }

    pub(crate) fn free(&mut self, key: GroupQueue) {
        self.0.remove(&key);
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&GroupQueue) -> bool) {
        self.0.retain(|key, _| keep(key));
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = (GroupQueue, &str)> {
        self.0.iter().map(|(&key, lock)| (key, &*lock.owner))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shard_state::ShardState;

    const KEY: GroupQueue = GroupQueue { group: 1, topic: 2, queue: 3 };

    fn held_by_a(now: Instant) -> ShardState {
        let mut state = ShardState::default();
        let LockOutcome::Granted(record) = state.locks.request(KEY, "a", now, 1).unwrap() else {
            panic!("a free lock")
        };
        state.apply(&record.encode()).unwrap();
        state.locks.renew(KEY, now);
        state
    }

    #[test]
    fn a_lock_passes_on_only_when_released_or_run_out() {
        let now = Instant::now();
        let locks = held_by_a(now).locks;
        assert_eq!(locks.request(KEY, "a", now, 1).unwrap(), LockOutcome::Held);
        assert_eq!(locks.request(KEY, "b", now + LEASE / 2, 1).unwrap(), LockOutcome::Refused);
        assert!(locks.request(GroupQueue { queue: 9, ..KEY }, "a", now, 1).is_err());
        assert_eq!(locks.release(KEY, "b"), None);
        assert_eq!(locks.release(KEY, "a"), Some(ShardRecord::Unlock { key: KEY }));
        assert!(matches!(locks.request(KEY, "b", now + LEASE, 1).unwrap(), LockOutcome::Granted(_)));
        assert_eq!(locks.expire(now + LEASE / 2), []);
        assert_eq!(locks.expire(now + LEASE), [ShardRecord::Unlock { key: KEY }]);
    }

    #[test]
    fn a_replayed_lock_lasts_one_lease_from_the_restart() {
        let now = Instant::now();
        let mut replayed = ShardState::default();
        held_by_a(now).records().for_each(|record| replayed.apply(&record.encode()).unwrap());
        let restart = now + LEASE * 9;
        replayed.locks.renew_all(restart);
        assert_eq!(replayed.locks.request(KEY, "b", restart + LEASE / 2, 1).unwrap(), LockOutcome::Refused);
        assert!(matches!(
            replayed.locks.request(KEY, "b", restart + LEASE, 1).unwrap(),
            LockOutcome::Granted(_)
        ));
    }
}
