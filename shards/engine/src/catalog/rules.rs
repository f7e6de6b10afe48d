//! Decides what a request changes in the catalog. `None` means that it stands so already.

use std::sync::Arc;

use rmq_wire::body::{PERM_INHERIT, SubscriptionGroupConfig, TopicConfig};
use rmq_wire::name::{self, NameError};

use super::{Catalog, Change, Group, Origin, Topic, attributes};

const TOPIC_QUEUES_MAX: u32 = 65_536;
const QUEUES_MAX: usize = 4_000_000;
const TOPICS_MAX: usize = 500_000;
const GROUPS_MAX: usize = 100_000;
const GROUP_BYTES_MAX: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CatalogError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("{0} is a system topic; choose another name")]
    SystemTopic(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("the broker already has its limit of {limit} {what}; use another broker")]
    Full { what: &'static str, limit: usize },
}

/// A topic that the broker's settings ask for, or turn off.
#[derive(Clone, Debug)]
pub struct BuiltInTopic {
    pub config: TopicConfig,
    pub enabled: bool,
}

type Decision = Result<Option<Change>, CatalogError>;

impl Catalog {
    /// Shards are only ever added.
    pub fn grow_shards(&self, count: u8) -> Option<Change> {
        (usize::from(count) > self.shard_count()).then_some(Change::Shards { count })
    }

    /// Creates or updates a topic. `config.attributes` holds edits, as `+key` or `-key`.
    pub fn put_topic(&self, mut config: TopicConfig) -> Decision {
        self.check_client_topic(&config.topic_name)?;
        let old = self.topic(&config.topic_name).map(|topic| &topic.config.attributes);
        config.attributes = attributes::edit(old, &config.attributes)?;
        attributes::check_topic(&config.attributes)?;
        self.place(config, Origin::Client)
    }

    /// Creates a topic unless it exists.
    pub fn ensure_topic(&self, config: TopicConfig) -> Decision {
        if self.topic(&config.topic_name).is_some() { Ok(None) } else { self.put_topic(config) }
    }

    /// What a topic that a send creates from `template` would be, if that template allows it.
    pub fn inherit_topic(&self, name: &str, template: &str, queue_count: u32) -> Option<TopicConfig> {
        let template = &self.topic(template).filter(|topic| topic.config.perm & PERM_INHERIT != 0)?.config;
        Some(TopicConfig {
            perm: template.perm & !PERM_INHERIT,
            topic_filter_type: template.topic_filter_type,
            ..TopicConfig::new(name, queue_count.min(template.write_queue_nums).max(1))
        })
    }

    /// A client's topic of the same name is left as it is.
    pub fn put_built_in(&self, BuiltInTopic { config, enabled }: BuiltInTopic) -> Decision {
        match self.topics.get(&*config.topic_name).map(|topic| topic.origin) {
            Some(Origin::Client) => Ok(None),
            None if !enabled => Ok(None),
            _ => self.place(config, if enabled { Origin::BuiltIn } else { Origin::Disabled }),
        }
    }

    /// Creates or updates a group. `config.attributes` holds edits, as for a topic.
    pub fn put_group(&self, mut config: SubscriptionGroupConfig) -> Decision {
        name::check_group(&config.group_name)?;
        check_range("retryQueueNums", config.retry_queue_nums.into(), TOPIC_QUEUES_MAX)?;
        let old = self.group(&config.group_name);
        if old.is_none() && self.groups.len() >= GROUPS_MAX {
            return Err(CatalogError::Full { what: "groups", limit: GROUPS_MAX });
        }
        config.attributes = attributes::edit(old.map(|group| &group.config.attributes), &config.attributes)?;
        let group = Group { id: old.map_or(self.next_id, |old| old.id), config };
        if old == Some(&group) {
            return Ok(None);
        }
        let change = Change::Group(Arc::new(group));
        if change.encode().len() > GROUP_BYTES_MAX {
            return Err(CatalogError::Invalid(format!(
                "a group's settings may take at most {GROUP_BYTES_MAX} bytes"
            )));
        }
        Ok(Some(change))
    }

    /// Creates a group with the default settings unless it exists.
    pub fn ensure_group(&self, name: &str) -> Decision {
        if self.group(name).is_some() { Ok(None) } else { self.put_group(SubscriptionGroupConfig::new(name)) }
    }

    fn check_client_topic(&self, topic: &str) -> Result<(), CatalogError> {
        name::check_topic(topic)?;
        let built_in = self.topics.get(topic).is_some_and(|topic| topic.origin != Origin::Client);
        if built_in || topic == name::AUTO_CREATE_TEMPLATE || name::is_internal_topic(topic) {
            return Err(CatalogError::SystemTopic(topic.to_owned()));
        }
        Ok(())
    }

    /// New queues are dealt to the shards in turn, from the one that has the fewest.
    fn place(&self, config: TopicConfig, origin: Origin) -> Decision {
        check_range("readQueueNums", config.read_queue_nums.into(), TOPIC_QUEUES_MAX)?;
        check_range("writeQueueNums", config.write_queue_nums.into(), TOPIC_QUEUES_MAX)?;
        check_range("perm", config.perm.into(), 7)?;
        let old = self.topics.get(&*config.topic_name);
        if old.is_none() && self.topics.len() >= TOPICS_MAX {
            return Err(CatalogError::Full { what: "topics", limit: TOPICS_MAX });
        }
        let mut placement = old.map(|old| old.placement.clone()).unwrap_or_default();
        let added =
            (config.read_queue_nums.max(config.write_queue_nums) as usize).saturating_sub(placement.len());
        if self.shard_loads.iter().sum::<u32>() as usize + added > QUEUES_MAX {
            return Err(CatalogError::Full { what: "queues", limit: QUEUES_MAX });
        }
        let mut shards: Vec<u8> = (0..self.shard_count() as u8).collect();
        shards.sort_by_key(|&shard| self.shard_loads[usize::from(shard)]);
        placement.extend(shards.iter().cycle().take(added));

        let topic = Topic { id: old.map_or(self.next_id, |old| old.id), config, placement, origin };
        Ok(old.is_none_or(|old| **old != topic).then(|| Change::Topic(Arc::new(topic))))
    }
}

fn check_range(name: &str, value: i64, max: u32) -> Result<(), CatalogError> {
    if (0..=max.into()).contains(&value) {
        return Ok(());
    }
    Err(CatalogError::Invalid(format!("{name} is {value}; use 0 to {max}")))
}
