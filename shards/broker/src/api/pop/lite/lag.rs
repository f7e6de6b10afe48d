//! Counts lite topics in a group's lag. They all count as their parent, so the figures are as many as the groups.

use std::collections::BTreeSet;

use rmq_engine::catalog::LiteRules;
use rmq_engine::shard_state::GroupQueue;
use rustc_hash::FxHashMap;

use super::super::take::QUEUES_PER_SLICE;
use crate::shard::{Shard, queue_of};
use crate::{Catalog, host};

/// For one pass over a shard's offsets: each group's parent topic, if it has one.
#[derive(Default)]
pub(crate) struct Parents(FxHashMap<u32, Option<u32>>);

impl Parents {
    /// The topic that the queue's lag counts under. `None` for a light queue that is no lite topic.
    pub fn topic_of(&mut self, shard: &Shard, key: GroupQueue) -> Option<u32> {
        if !queue_of(key).is_light() {
            return Some(key.topic);
        }
        *self.0.entry(key.group).or_insert_with(|| parent_of(&shard.shared.catalog.load(), key.group))
    }
}

fn parent_of(catalog: &Catalog, group: u32) -> Option<u32> {
    Some(catalog.topic(&LiteRules::of(&catalog.group_by_id(group)?.config)?.parent)?.id)
}

impl Shard {
    /// The subscribed lite topics in which their group has messages to read, and no offset yet.
    pub(crate) async fn unread_lite_topics(&self) -> Vec<GroupQueue> {
        let (mut unread, mut count) = (Vec::new(), 0);
        let mut seen = BTreeSet::new();
        for inbox in self.pop.inboxes.all() {
            let places = Vec::from_iter(inbox.agenda.borrow().keys());
            for place in places {
                let key = inbox.key(place);
                let is_unread = self.progress_in(key).offset(key).is_none()
                    && self.store.bounds(queue_of(key)).max_offset > 0;
                unread.extend((is_unread && seen.insert((key.group, place))).then_some(key));
                count += 1;
                if count % QUEUES_PER_SLICE == 0 {
                    host::yield_now().await;
                }
            }
        }
        unread
    }
}
