//! Broker-wide metadata: the shards, the topics with each queue's shard, and the groups.
//!
//! A clone of a [`Catalog`] costs nothing and never changes, and a change costs only its own size.

mod attributes;
mod light;
mod lite;
mod mapping;
mod priority;
mod quotas;
mod retention;
mod rules;
mod sensitivity;
mod subjects;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
pub use light::LightQueues;
pub use lite::LiteRules;
pub use mapping::Mapping;
pub use quotas::QuotaBook;
pub use retention::{RESERVE_TIME, Retention};
use rmq_wire::body::access::Subject;
use rmq_wire::body::{
    DataVersion, Quota, SubscriptionGroupConfig, SubscriptionGroupWrapper, TopicConfig,
    TopicConfigSerializeWrapper,
};
pub use rules::{BuiltInTopic, CatalogError};
pub use sensitivity::{MASK_PREFIX, SENSITIVITY, Sensitivities};
use serde::{Deserialize, Serialize};
pub use subjects::Subjects;

use crate::pop::assignment::RequestMode;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    /// Never used again, so it also tells generations of one name apart.
    pub id: u32,
    pub config: TopicConfig,
    /// Each queue's shard. A queue never moves, and stays listed when the topic shrinks.
    pub placement: Vec<u8>,
    pub origin: Origin,
    /// A static topic has one from its creation on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mapping: Option<Arc<Mapping>>,
}

impl Topic {
    /// Whether a batch may be stored as one record.
    pub fn keeps_batches(&self) -> bool {
        self.config.attributes.get("queue.type").is_some_and(|kind| kind == "BatchCQ")
            && !self.is_guarded()
            && !self.is_compacted()
            && !self.routes_messages()
    }

    #[inline]
    pub fn is_compacted(&self) -> bool {
        self.config.is_compacted()
    }

    /// Whether a message's own properties say where it goes: to a level of priority, or to a lite topic.
    #[inline]
    pub fn routes_messages(&self) -> bool {
        matches!(self.message_type(), "PRIORITY" | "LITE")
    }

    #[inline]
    pub fn message_type(&self) -> &str {
        self.config.attributes.get("message.type").map_or("NORMAL", String::as_str)
    }

    pub fn retention(&self) -> Retention {
        if self.is_compacted() {
            return Retention::Compacted;
        }
        let own = self.config.attributes.get(RESERVE_TIME);
        own.and_then(|text| Retention::parse(text)).unwrap_or(Retention::Default)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Client,
    /// Made from the broker's settings, and changed only through them.
    BuiltIn,
    /// Built in, and turned off. Its messages are kept for when it is turned on again.
    Disabled,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub id: u32,
    pub config: SubscriptionGroupConfig,
    /// By topic, where one was set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub request_modes: BTreeMap<String, RequestMode>,
}

/// Stored as JSON: a field that is added needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Shards {
        count: u8,
    },
    Topic(Arc<Topic>),
    Group(Arc<Group>),
    Sensitivities(Sensitivities),
    LightQueues(LightQueues),
    /// One without limits is removed.
    Quota(Quota),
    /// A user or a role, which without its `subject` is removed.
    Subject {
        name: Arc<str>,
        subject: Option<Arc<Subject>>,
    },
    /// Ends a snapshot.
    Counters {
        version: u64,
        next_id: u32,
        #[serde(default)]
        retention_version: u64,
    },
    TopicDeleted {
        name: String,
    },
    GroupDeleted {
        name: String,
        /// The id to give the group when it is made again, so that it finds its offsets.
        kept_id: Option<u32>,
    },
}

impl Change {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a change's map keys are strings")
    }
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

    pub fn topic_table(&self) -> TopicConfigSerializeWrapper {
        let topics = self.topics().map(|topic| (topic.config.topic_name.clone(), topic.config.clone()));
        TopicConfigSerializeWrapper {
            topic_config_table: topics.collect(),
            data_version: self.data_version(),
            ..Default::default()
        }
    }

    pub fn group_table(&self) -> SubscriptionGroupWrapper {
        let groups = self.groups.iter().map(|(name, group)| (name.to_string(), group.config.clone()));
        SubscriptionGroupWrapper {
            subscription_group_table: groups.collect(),
            data_version: self.data_version(),
            ..Default::default()
        }
    }

    pub fn data_version(&self) -> DataVersion {
        DataVersion { counter: self.version as i64, ..DataVersion::default() }
    }

    pub fn apply(&mut self, record: &[u8]) -> Result<(), String> {
        self.version += 1;
        match serde_json::from_slice(record)
            .map_err(|error| format!("an unreadable catalog record ({error})"))?
        {
            Change::Shards { count } => self.shard_loads.resize(count.into(), 0),
            Change::Topic(topic) => self.insert_topic(topic)?,
            Change::Group(group) => {
                self.keep_group_id(group.id, Some(group.clone()));
                self.tombstones.remove(&*group.config.group_name);
                self.groups.insert(group.config.group_name.as_str().into(), group);
            }
            Change::Sensitivities(levels) => {
                self.sensitivities = levels;
                self.retention_version += 1;
            }
            Change::Subject { name, subject: Some(subject) } => drop(self.subjects.insert(name, subject)),
            Change::Subject { name, subject: None } => drop(self.subjects.remove(&name)),
            Change::LightQueues(placed) => self.light_queues = placed,
            Change::Quota(quota) => self.quotas.apply(quota),
            Change::Counters { version, next_id, retention_version } => {
                (self.version, self.next_id, self.retention_version) = (version, next_id, retention_version);
            }
            Change::TopicDeleted { name } => self.remove_topic(&name),
            Change::GroupDeleted { name, kept_id } => self.remove_group(&name, kept_id),
        }
        Ok(())
    }

    fn insert_topic(&mut self, topic: Arc<Topic>) -> Result<(), String> {
        self.next_id = self.next_id.max(topic.id.saturating_add(1));
        self.topics_by_id.insert(topic.id, topic.clone());
        self.static_ids.extend(topic.mapping.is_some().then_some(topic.id));
        let old = self.topics.insert(topic.config.topic_name.as_str().into(), topic.clone());
        self.disabled_count += usize::from(topic.origin == Origin::Disabled);
        self.disabled_count -= usize::from(old.as_ref().is_some_and(|old| old.origin == Origin::Disabled));
        self.guarded_count += usize::from(topic.is_guarded());
        self.guarded_count -= usize::from(old.as_ref().is_some_and(|old| old.is_guarded()));
        if self.retention_for(&topic)
            != old.as_ref().map_or(Retention::Default, |old| self.retention_for(old))
        {
            self.retention_version += 1;
        }
        for &shard in topic.placement.iter().skip(old.map_or(0, |old| old.placement.len())) {
            *self.shard_loads.get_mut(usize::from(shard)).ok_or("a queue on an unknown shard")? += 1;
        }
        Ok(())
    }

    fn remove_topic(&mut self, name: &str) {
        let Some(topic) = self.topics.remove(name) else { return };
        self.topics_by_id.remove(&topic.id);
        self.static_ids.remove(&topic.id);
        self.guarded_count -= usize::from(topic.is_guarded());
        self.retention_version += 1;
        for &shard in &topic.placement {
            self.shard_loads[usize::from(shard)] -= 1;
        }
    }

    fn keep_group_id(&mut self, id: u32, group: Option<Arc<Group>>) {
        self.next_id = self.next_id.max(id.saturating_add(1));
        self.groups_by_id.insert(id, group);
    }

    fn remove_group(&mut self, name: &str, kept_id: Option<u32>) {
        let old_id = self.groups.remove(name).map(|group| group.id).or(self.tombstones.remove(name));
        if let Some(id) = kept_id {
            self.keep_group_id(id, None);
            self.tombstones.insert(name.into(), id);
        } else if let Some(id) = old_id {
            self.groups_by_id.remove(&id);
            self.retention_version += 1;
        }
    }

    /// The changes that rebuild this catalog.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let shards = Change::Shards { count: self.shard_count() as u8 };
        let Self { version, next_id, retention_version, .. } = *self;
        let tombstones = (self.tombstones.iter())
            .map(|(name, &id)| Change::GroupDeleted { name: name.to_string(), kept_id: Some(id) });
        let (topics, groups) = (self.topics.values().cloned(), self.groups.values().cloned());
        [shards]
            .into_iter()
            .chain(
                Some(self.sensitivities.clone())
                    .filter(|levels| *levels != Sensitivities::default())
                    .map(Change::Sensitivities),
            )
            .chain(Self::default().put_light_queues(self.light_queues))
            .chain(self.quotas.iter().map(Change::Quota))
            .chain(
                self.subjects
                    .clone()
                    .into_iter()
                    .map(|(name, it)| Change::Subject { name, subject: Some(it) }),
            )
            .chain(topics.map(Change::Topic))
            .chain(groups.map(Change::Group))
            .chain(tombstones)
            .chain([Change::Counters { version, next_id, retention_version }])
    }
}
