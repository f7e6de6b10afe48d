//! Resets of a group's offset.
//!
//! A running consumer keeps its place in memory, and would commit it again. So after a reset its commits are ignored, and
//! its pulls are told that the offset has moved, until it pulls from the new one. That is not stored.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use event_listener::Event;
use rmq_engine::shard_state::{GroupQueue, ShardRecord};
use rustc_hash::FxHashMap;

use crate::shard::Shard;
use crate::{BrokerError, Core, Queue, host};

/// How long a consumer that has been told may take to obey. Java 4 and Go pause for 10 s first.
const OBEDIENCE: Duration = Duration::from_secs(30);

/// What a shard remembers of where its consumers pull.
#[derive(Default)]
pub(crate) struct Steering {
    resets: RefCell<FxHashMap<GroupQueue, Reset>>,
    /// For pulls that wait.
    pub was_reset: Event,
    /// The end of each group's last pull.
    pulled_to: RefCell<FxHashMap<GroupQueue, u64>>,
}

struct Reset {
    offset: u64,
    told_at: Option<Instant>,
}

impl Steering {
    pub fn pulled_to(&self, key: GroupQueue) -> Option<u64> {
        self.pulled_to.borrow().get(&key).copied()
    }

    /// A POP consumer has no place of its own.
    #[inline]
    pub fn note_pop(&self, key: GroupQueue) {
        if !self.resets.borrow().is_empty() {
            self.resets.borrow_mut().remove(&key);
        }
    }

    pub fn retain(&self, keep: impl Fn(&GroupQueue) -> bool) {
        self.resets.borrow_mut().retain(|key, _| keep(key));
        self.pulled_to.borrow_mut().retain(|key, _| keep(key));
    }
}

impl Core {
    /// Sets the group's offset, and ends its leases. With `only_back`, an offset that is lower already stays.
    /// Gives the offset that now holds, once it is committed.
    pub async fn reset_offset(
        self: &Rc<Self>,
        group: &str,
        queue: Queue,
        offset: u64,
        only_back: bool,
    ) -> Result<u64, BrokerError> {
        let found = self.catalog().group(group).map(|group| group.id);
        let key = queue.for_group(found.ok_or_else(|| BrokerError::NoGroup(group.to_owned()))?);
        if self.shared.membership.load().get(group).is_some_and(|group| group.broadcasting) {
            return Err(BrokerError::Forbidden(format!(
                "the group {group} broadcasts, so each consumer keeps its own offsets; reset them there"
            )));
        }
        self.call_shard(queue.shard, move |shard| async move {
            let offset = shard.reset(key, offset, only_back)?;
            shard.settled().await;
            Ok(offset)
        })
        .await
    }
}

impl Shard {
    pub(crate) fn reset(&self, key: GroupQueue, offset: u64, only_back: bool) -> Result<u64, BrokerError> {
        if let Some(lower) = self.progress_in(key).offset(key).filter(|&stored| only_back && stored <= offset)
        {
            return Ok(lower);
        }
        self.progress_in(key).move_offset(key, offset, self.state_keys_max)?;
        self.log(Some(ShardRecord::Reset { key, offset }))?;
        self.steering.pulled_to.borrow_mut().remove(&key);
        self.steering.resets.borrow_mut().insert(key, Reset { offset, told_at: None });
        // It is dropped at once if no consumer runs.
        self.pending_reset(key);
        self.steering.was_reset.notify(usize::MAX);
        self.pop.changed(key);
        Ok(offset)
    }

    /// The offset to which the group's consumer has still to go.
    #[inline]
    pub(crate) fn pending_reset(&self, key: GroupQueue) -> Option<u64> {
        let resets = &mut *self.steering.resets.borrow_mut();
        let Reset { offset, told_at } = *resets.get(&key)?;
        let name =
            self.shared.catalog.load().group_by_id(key.group).map(|group| group.config.group_name.clone());
        let is_running = name.is_some_and(|name| self.shared.membership.load().contains_key(&*name));
        if is_running && told_at.is_none_or(|told_at| host::now() < told_at + OBEDIENCE) {
            return Some(offset);
        }
        resets.remove(&key);
        None
    }

    /// For a pull from `offset`: where it must be sent instead.
    #[inline]
    pub(crate) fn redirect(&self, key: GroupQueue, offset: u64) -> Option<u64> {
        let (target, resets) = (self.pending_reset(key)?, &mut *self.steering.resets.borrow_mut());
        let told_at = &mut resets.get_mut(&key)?.told_at;
        // Even one that pulls from there by chance must first drop what it has fetched.
        if target == offset && told_at.is_some() {
            resets.remove(&key);
            return None;
        }
        told_at.get_or_insert_with(host::now);
        Some(target)
    }

    /// A consumer's own word of how far it has come.
    #[inline]
    pub(crate) fn accept_offset(&self, key: GroupQueue, offset: u64) -> Result<(), BrokerError> {
        if self.pending_reset(key).is_some() { Ok(()) } else { self.move_offset(key, offset) }
    }

    #[inline]
    pub(crate) fn note_pulled(&self, key: GroupQueue, end: u64) {
        let ends = &mut *self.steering.pulled_to.borrow_mut();
        if ends.len() < self.state_keys_max || ends.contains_key(&key) {
            ends.insert(key, end);
        }
    }
}
