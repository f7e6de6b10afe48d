//! Topics that are deleted, or have a time of their own. Their messages must go in time even from the open segment.

use std::collections::BTreeSet;

use super::plan::held_from;
use super::removal::{Action, Floor};
use futures_lite::FutureExt;

use super::{Policy, Rule};
use crate::checkpoint::CHECKPOINT_RETRY;
use crate::queue::Queue;
use crate::wait::Slices;
use crate::{Disk, Machine, QueueKey, Store, StoreError};

impl<D: Disk, M: Machine> Store<D, M> {
    /// Whether any topic here has a rule of its own, and those that are deleted.
    pub(super) async fn survey_topics(&self, policy: &Policy<'_>) -> (bool, BTreeSet<u32>) {
        let (mut has_exceptions, mut deleted, mut slices) = (false, BTreeSet::new(), Slices::default());
        let topics = Vec::from_iter(self.derived.queues.borrow().topics.iter().copied());
        for topic in topics {
            let rule = (policy.rule)(topic);
            has_exceptions |= rule != Rule::Default;
            deleted.extend((rule == Rule::Deleted).then_some(topic));
            slices.spend(Slices::QUEUE_STEPS, &self.derived.folder.disk).await;
        }
        (has_exceptions, deleted)
    }

    /// Whether a segment that has no index yet holds a message that must be erased by now.
    pub(super) async fn has_unsealed_work(&self, policy: &Policy<'_>) -> bool {
        let mut slices = Slices::default();
        let mut keys = self.derived.queues.borrow().contents.queues.clone();
        self.derived.pending.borrow().iter().for_each(|pending| keys.extend(&pending.contents.queues));
        for key in keys {
            let rule = (policy.rule)(key.topic);
            let first_expiry = |queue: &Queue| {
                let first = queue
                    .recent
                    .first()
                    .filter(|first| first.offset < held_from(key, rule, queue.min_offset))?;
                Some(rule.expiry_ms(first.stored_at_ms.get()))
            };
            let expiry_ms =
                self.derived.queues.borrow().by_key.get(&key).and_then(first_expiry).unwrap_or(i64::MAX);
            if policy.erasure_ms(expiry_ms) <= policy.now_ms {
                return true;
            }
            slices.spend(Slices::QUEUE_STEPS, &self.derived.folder.disk).await;
        }
        false
    }

    /// Ends the open segment with a snapshot, unless earlier checkpoints are still on their way.
    pub(super) async fn bring_on_snapshot(&self) -> Result<(), StoreError> {
        let derived = &self.derived;
        if derived.is_starved.get() {
            let wait = async {
                self.checkpoints_saved().or(derived.folder.disk.sleep(2 * CHECKPOINT_RETRY)).await;
                Ok(())
            };
            self.log.lend_reserve(wait).await?;
        } else if derived.pending.borrow().is_empty() {
            if !self.log.can_afford_roll() {
                return Err(self.no_space());
            }
            derived.hasten_snapshot();
            self.roll();
        }
        Ok(())
    }

    /// Frees the memory of the deleted topics that have no message left in any file.
    pub(super) fn forget(&self, mut topics: BTreeSet<u32>) -> Result<(), StoreError> {
        for (key, queue) in &self.derived.queues.borrow().by_key {
            if !queue.recent.is_empty() {
                topics.remove(&key.topic);
            }
        }
        let floors =
            Vec::from_iter(topics.into_iter().map(|topic| Floor::new(QueueKey { topic, queue: 0 }, 0)));
        for floors in floors.chunks(self.floors_per_record()) {
            self.append_removal(Action::Forget, 0, floors).map_err(|_| self.no_space())?;
        }
        Ok(())
    }
}
