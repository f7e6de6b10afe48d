//! What consumers do on a follower. Its log is the master's, so this lies over the log's state until it is handed back.

mod parcel;

use std::collections::BTreeMap;
use std::time::Instant;

pub use parcel::{Basis, Ended, Item, PARCEL_BYTES_MAX, Parcel, ParcelError};
use rustc_hash::FxHashMap;

use crate::locks::LEASE;
use crate::pop::Stretch;
use crate::shard_state::{GroupQueue, ShardRecord, ShardState};

/// Of each kind of thing that a ledger keeps. It is written whole, so it must stay small.
pub const COUNT_MAX: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this slave already keeps {COUNT_MAX} {0} of the queue's shard for its master; start the master")]
pub struct LedgerFull(&'static str);

struct Claim {
    /// With the end of its lease.
    owner: Option<(Box<str>, Instant)>,
    version: u64,
}

/// Each entry has the version of its last change.
#[derive(Default)]
pub struct Ledger {
    version: u64,
    /// The offsets and leases of the queues in `moved`.
    state: ShardState,
    moved: FxHashMap<GroupQueue, u64>,
    claims: FxHashMap<GroupQueue, Claim>,
    /// The master may have renewed the locks in the log just before it went, so they get a whole lease.
    logged_locks_until: Option<Instant>,
    ended: BTreeMap<Ended, u64>,
}

impl Ledger {
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn is_empty(&self) -> bool {
        self.moved.is_empty() && self.claims.is_empty() && self.ended.is_empty()
    }

    /// `None` if the log's state is the latest for this queue.
    pub fn state_of(&self, key: GroupQueue) -> Option<&ShardState> {
        self.moved.contains_key(&key).then_some(&self.state)
    }

    /// Applies a change to the offset or the leases of `key`, which was decided on [`Self::state_of`] or else `logged`.
    pub fn progress(
        &mut self,
        logged: &ShardState,
        key: GroupQueue,
        record: &ShardRecord,
    ) -> Result<(), LedgerFull> {
        if !self.moved.contains_key(&key) {
            check_room(self.moved.len(), "offsets")?;
            logged.stretches(key).iter().for_each(|stretch| self.join(key, stretch));
        }
        self.state.apply(&record.encode()).expect("a record that was just encoded");
        self.version += 1;
        self.moved.insert(key, self.version);
        Ok(())
    }

    fn join(&mut self, key: GroupQueue, stretch: &Stretch) {
        for record in self.state.join(key, stretch) {
            self.state.apply(&record.encode()).expect("a record that was just encoded");
        }
    }

    fn owner<'a>(&'a mut self, logged: &'a ShardState, key: GroupQueue, now: Instant) -> Option<&'a str> {
        let logged_until = *self.logged_locks_until.get_or_insert(now + LEASE);
        let (owner, until) = match self.claims.get(&key) {
            Some(claim) => claim.owner.as_ref().map(|(owner, until)| (&**owner, *until))?,
            None => (logged.locks.owner(key)?, logged_until),
        };
        (now < until).then_some(owner)
    }

    /// Takes or renews a lock, and says whether `client` holds it now.
    pub fn lock(
        &mut self,
        logged: &ShardState,
        key: GroupQueue,
        client: &str,
        now: Instant,
    ) -> Result<bool, LedgerFull> {
        let is_renewal = match self.owner(logged, key, now) {
            Some(owner) if owner != client => return Ok(false),
            owner => owner.is_some(),
        };
        match self.claims.get_mut(&key).and_then(|claim| claim.owner.as_mut()).filter(|_| is_renewal) {
            Some((_, until)) => *until = now + LEASE,
            None => self.claim(key, Some(client), now)?,
        }
        Ok(true)
    }

    /// Only the owner can give a lock up.
    pub fn unlock(
        &mut self,
        logged: &ShardState,
        key: GroupQueue,
        client: &str,
        now: Instant,
    ) -> Result<(), LedgerFull> {
        if self.owner(logged, key, now) == Some(client) { self.claim(key, None, now) } else { Ok(()) }
    }

    fn claim(&mut self, key: GroupQueue, owner: Option<&str>, now: Instant) -> Result<(), LedgerFull> {
        if !self.claims.contains_key(&key) {
            check_room(self.claims.len(), "locks")?;
        }
        self.version += 1;
        let owner = owner.map(|owner| (owner.into(), now + LEASE));
        self.claims.insert(key, Claim { owner, version: self.version });
        Ok(())
    }

    pub fn has_ended(&self, wait: Ended) -> bool {
        self.ended.contains_key(&wait)
    }

    /// Ask before the wait's message is sent anywhere.
    pub fn check_room_to_end(&self) -> Result<(), LedgerFull> {
        check_room(self.ended.len(), "timers and verdicts")
    }

    pub fn end(&mut self, wait: Ended) {
        self.version += 1;
        self.ended.insert(wait, self.version);
    }

    pub fn items(&self, now: Instant) -> impl Iterator<Item = Item> {
        let progress = self.moved.keys().flat_map(|&key| {
            self.state.stretches(key).into_iter().map(move |stretch| Item::Progress { key, stretch })
        });
        let locks = self.claims.iter().map(move |(&key, claim)| {
            let held = claim.owner.as_ref().filter(|(_, until)| now < *until);
            Item::Lock { key, owner: held.map(|(owner, _)| owner.to_string()) }
        });
        progress.chain(locks).chain(self.ended.keys().copied().map(Item::Ended))
    }

    /// Takes in what [`Self::items`] gave before a restart.
    pub fn restore(&mut self, item: Item, now: Instant) -> Result<(), LedgerFull> {
        match item {
            Item::Progress { key, stretch } => {
                if !self.moved.contains_key(&key) {
                    check_room(self.moved.len(), "offsets")?;
                }
                self.join(key, &stretch);
                self.version += 1;
                self.moved.insert(key, self.version);
            }
            Item::Lock { key, owner } => self.claim(key, owner.as_deref(), now)?,
            Item::Ended(wait) => self.end(wait),
        }
        Ok(())
    }

    /// The master has the items of `version`. What has changed since then stays.
    pub fn forget_through(&mut self, version: u64) {
        self.moved.retain(|_, changed| *changed > version);
        self.state.retain(|key| self.moved.contains_key(key));
        self.claims.retain(|_, claim| claim.version > version);
        self.ended.retain(|_, changed| *changed > version);
        self.version += 1;
    }

    /// The master is back, and renews its locks again.
    pub fn end_absence(&mut self) {
        self.logged_locks_until = None;
    }
}

fn check_room(count: usize, what: &'static str) -> Result<(), LedgerFull> {
    if count < COUNT_MAX { Ok(()) } else { Err(LedgerFull(what)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: GroupQueue = GroupQueue { group: 1, topic: 2, queue: 3 };

    #[test]
    fn what_changes_during_a_hand_back_stays_for_the_next() {
        let (logged, mut ledger, other) =
            (ShardState::default(), Ledger::default(), GroupQueue { queue: 4, ..KEY });
        for key in [KEY, other] {
            ledger.progress(&logged, key, &ShardRecord::Offset { key, offset: 5 }).unwrap();
        }
        let handed = ledger.version();
        ledger.progress(&logged, KEY, &ShardRecord::Offset { key: KEY, offset: 6 }).unwrap();
        ledger.forget_through(handed);
        assert!(ledger.state_of(other).is_none());

        let mut restarted = Ledger::default();
        ledger.items(Instant::now()).for_each(|item| restarted.restore(item, Instant::now()).unwrap());
        assert_eq!(restarted.state_of(KEY).unwrap().offset(KEY), Some(6));
    }

    #[test]
    fn a_lock_from_the_master_stays_its_owners_for_a_whole_lease() {
        let (mut logged, mut ledger, now) = (ShardState::default(), Ledger::default(), Instant::now());
        logged.apply(&ShardRecord::Lock { key: KEY, owner: "a" }.encode()).unwrap();
        assert_eq!(ledger.lock(&logged, KEY, "b", now), Ok(false));
        ledger.unlock(&logged, KEY, "b", now).unwrap();
        assert_eq!(ledger.lock(&logged, KEY, "b", now + LEASE / 2), Ok(false));
        assert_eq!(ledger.lock(&logged, KEY, "b", now + LEASE), Ok(true));
        assert_eq!(ledger.lock(&logged, KEY, "b", now + LEASE * 3 / 2), Ok(true));
        assert_eq!(ledger.lock(&logged, KEY, "a", now + LEASE * 2), Ok(false));
        let owners = |now| Vec::from_iter(ledger.items(now));
        assert_eq!(owners(now + LEASE * 2), [Item::Lock { key: KEY, owner: Some("b".into()) }]);
        assert_eq!(owners(now + LEASE * 3), [Item::Lock { key: KEY, owner: None }]);
    }
}
