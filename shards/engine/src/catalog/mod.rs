//! Broker-wide metadata: the shards, the topics with each queue's shard, and the groups.
//!
//! A clone of a [`Catalog`] costs nothing and never changes, and a change costs only its own size.

mod attributes;
mod change;
mod light;
mod lite;
mod mapping;
mod priority;
mod quotas;
mod retention;
mod room;
mod rules;
mod sensitivity;
mod subjects;
#[cfg(test)]
mod tests;
mod topic;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use change::Change;
use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
pub use light::LightQueues;
pub use lite::LiteRules;
pub use mapping::Mapping;
pub use quotas::QuotaBook;
pub use retention::{RESERVE_TIME, Retention};
use rmq_wire::body::{DataVersion, SubscriptionGroupConfig};
pub use rules::{BuiltInTopic, CatalogError};
pub use sensitivity::{MASK_PREFIX, SENSITIVITY, Sensitivities};
use serde::{Deserialize, Serialize};
pub use subjects::Subjects;
pub use topic::{Origin, Topic};

use crate::pop::assignment::RequestMode;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub id: u32,
    pub config: SubscriptionGroupConfig,
    /// By topic, where one was set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub request_modes: BTreeMap<String, RequestMode>,
}

/// Every send looks its topic up, so the hash is a quick one.
type ByName<T> =
    imbl::GenericHashMap<Arc<str>, T, foldhash::fast::RandomState, imbl::shared_ptr::DefaultSharedPtr>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    version: u64,
    next_id: u32,
    retention_version: u64,
    /// How many queues each shard has been given.
    shard_loads: Vec<u32>,
    topics: ByName<Arc<Topic>>,
    topics_by_id: OrdMap<u32, Arc<Topic>>,
    disabled_count: usize,
    guarded_count: usize,
    static_ids: OrdSet<u32>,
    sensitivities: Sensitivities,
    light_queues: LightQueues,
    quotas: QuotaBook,
    subjects: Subjects,
    bulk: room::Bulk,
    groups: ByName<Arc<Group>>,
    /// The ids of groups that were deleted without their offsets.
    tombstones: ByName<u32>,
    /// `None` for a tombstone.
    groups_by_id: OrdMap<u32, Option<Arc<Group>>>,
}

impl Catalog {
    /// Grows with every change.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn shard_count(&self) -> usize {
        self.shard_loads.len()
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(name).map(|topic| &**topic).filter(|topic| topic.origin != Origin::Disabled)
    }

    pub fn topic_by_id(&self, id: u32) -> Option<&Topic> {
        self.topics_by_id.get(&id).map(|topic| &**topic)
    }

    pub fn group_by_id(&self, id: u32) -> Option<&Group> {
        self.groups_by_id.get(&id)?.as_deref()
    }

    /// In the order of their creation.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics_by_id.values().map(|topic| &**topic).filter(|topic| topic.origin != Origin::Disabled)
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len() - self.disabled_count
    }

    /// The names of the topics that were created, changed or deleted since `earlier`, at a cost that
    /// follows their number. A topic that was made again is named twice.
    pub fn topics_changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a str> {
        earlier.topics_by_id.diff(&self.topics_by_id).map(|difference| {
            let (DiffItem::Add(_, topic)
            | DiffItem::Remove(_, topic)
            | DiffItem::Update { new: (_, topic), .. }) = difference;
            &*topic.config.topic_name
        })
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name).map(|group| &**group)
    }

    /// In the order of their creation.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups_by_id.values().filter_map(Option::as_deref)
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// An id that this catalog has not given out yet may be a topic that a newer catalog has.
    pub fn retention_of(&self, topic_id: u32) -> Retention {
        match self.topics_by_id.get(&topic_id) {
            Some(topic) => self.retention_for(topic),
            None if topic_id < self.next_id => Retention::Deleted,
            None => Retention::Default,
        }
    }

    /// Whether the group was deleted with its offsets.
    pub fn is_group_dropped(&self, group_id: u32) -> bool {
        group_id < self.next_id && !self.groups_by_id.contains_key(&group_id)
    }

    /// Changes when [`Self::retention_of`] does for a topic, or [`Self::is_group_dropped`] for a group.
    pub fn retention_version(&self) -> u64 {
        self.retention_version
    }

    pub fn data_version(&self) -> DataVersion {
        DataVersion { counter: self.version as i64, ..DataVersion::default() }
    }
}
