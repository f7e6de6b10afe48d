//! Broker-wide metadata: the shards, the topics with each queue's shard, and the groups.
//!
//! A clone of a [`Catalog`] costs nothing and never changes, and a change costs only its own size.

mod attributes;
mod rules;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use rmq_wire::body::{
    DataVersion, SubscriptionGroupConfig, SubscriptionGroupWrapper, TopicConfig, TopicConfigSerializeWrapper,
};
pub use rules::{BuiltInTopic, CatalogError};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    /// Never used again, so it also tells generations of one name apart.
    pub id: u32,
    pub config: TopicConfig,
    /// Each queue's shard. A queue never moves, and stays listed when the topic shrinks.
    pub placement: Vec<u8>,
    pub origin: Origin,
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
}

/// Stored as JSON: a field that is added needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Shards {
        count: u8,
    },
    Topic(Arc<Topic>),
    Group(Arc<Group>),
    /// Ends a snapshot.
    Counters {
        version: u64,
        next_id: u32,
    },
}

impl Change {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a change's map keys are strings")
    }
}

/// Every send looks its topic up, so the hash is a quick one.
type ByName<T> =
    imbl::GenericHashMap<Arc<str>, Arc<T>, foldhash::fast::RandomState, imbl::shared_ptr::DefaultSharedPtr>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    version: u64,
    next_id: u32,
    /// How many queues each shard has been given.
    shard_loads: Vec<u32>,
    topics: ByName<Topic>,
    groups: ByName<Group>,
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

    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values().map(|topic| &**topic).filter(|topic| topic.origin != Origin::Disabled)
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name).map(|group| &**group)
    }

    pub fn topic_table(&self) -> TopicConfigSerializeWrapper {
        let topics = self.topics().map(|topic| (topic.config.topic_name.clone(), topic.config.clone()));
        TopicConfigSerializeWrapper {
            topic_config_table: topics.collect(),
            data_version: self.data_version(),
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

    fn data_version(&self) -> DataVersion {
        DataVersion { counter: self.version as i64, ..DataVersion::default() }
    }

    pub fn apply(&mut self, record: &[u8]) -> Result<(), String> {
        self.version += 1;
        match serde_json::from_slice(record)
            .map_err(|error| format!("an unreadable catalog record ({error})"))?
        {
            Change::Shards { count } => self.shard_loads.resize(count.into(), 0),
            Change::Topic(topic) => {
                self.next_id = self.next_id.max(topic.id + 1);
                let old = self.topics.insert(topic.config.topic_name.as_str().into(), topic.clone());
                for &shard in topic.placement.iter().skip(old.map_or(0, |old| old.placement.len())) {
                    *self.shard_loads.get_mut(usize::from(shard)).ok_or("a queue on an unknown shard")? += 1;
                }
            }
            Change::Group(group) => {
                self.next_id = self.next_id.max(group.id + 1);
                self.groups.insert(group.config.group_name.as_str().into(), group);
            }
            Change::Counters { version, next_id } => (self.version, self.next_id) = (version, next_id),
        }
        Ok(())
    }

    /// The changes that rebuild this catalog.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let shards = Change::Shards { count: self.shard_count() as u8 };
        let counters = Change::Counters { version: self.version, next_id: self.next_id };
        let (topics, groups) = (self.topics.values().cloned(), self.groups.values().cloned());
        [shards]
            .into_iter()
            .chain(topics.map(Change::Topic))
            .chain(groups.map(Change::Group))
            .chain([counters])
    }
}
