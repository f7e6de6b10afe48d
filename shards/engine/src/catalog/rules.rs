//! Decides what a request changes in the catalog. `None` means that it stands so already.

use std::sync::Arc;

use rmq_wire::body::{PERM_INHERIT, SubscriptionGroupConfig, TopicConfig};
use rmq_wire::name::{self, NameError};

use super::{Catalog, Change, Group, Origin, Topic, attributes, lite, priority};
use crate::pop::assignment::RequestMode;

pub(super) const TOPIC_QUEUES_MAX: u32 = 65_536;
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
    #[error("{0}")]
    Forbidden(String),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("the broker already has its limit of {limit} {what}; use another broker")]
    Full { what: &'static str, limit: usize },
    #[error("the broker has no memory for more topics, groups or users; delete some, or raise memoryLimit")]
    NoRoom,
}

/// A topic that the broker's settings ask for, or turn off.
#[derive(Clone, Debug)]
pub struct BuiltInTopic {
    pub config: TopicConfig,
    pub enabled: bool,
}

pub(super) type Decision = Result<Option<Change>, CatalogError>;

impl Catalog {
    /// Shards are only ever added.
    pub fn grow_shards(&self, count: u8) -> Option<Change> {
        (usize::from(count) > self.shard_count()).then_some(Change::Shards { count })
    }

    pub(super) fn queue_count(&self) -> usize {
        self.shard_loads.iter().sum::<u32>() as usize
    }

    /// Creates or updates a topic. `config.attributes` holds edits, as `+key` or `-key`.
    pub fn put_topic(&self, mut config: TopicConfig) -> Decision {
        self.check_client_topic(&config.topic_name)?;
        let old = self.topic(&config.topic_name).map(|topic| &topic.config.attributes);
        if old.is_none() && name::is_light(&config.topic_name) {
            return Err(CatalogError::Invalid(format!(
                "{} is a light queue, which needs no creation; send to a topic, and name it in INNER_MULTI_DISPATCH",
                config.topic_name
            )));
        }
        config.attributes = attributes::edit(old, &config.attributes)?;
        attributes::check_topic(&config.attributes)?;
        attributes::check_compaction(self.topic(&config.topic_name).map(|old| &old.config), &config)?;
        self.settle_sensitivity(&mut config.attributes)?;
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
        let id = match self.group_id(&config.group_name) {
            Some(id) => id,
            None if self.groups_by_id.len() >= GROUPS_MAX => {
                let what = "groups, counting deleted ones whose offsets are kept";
                return Err(CatalogError::Full { what, limit: GROUPS_MAX });
            }
            None => self.new_id()?,
        };
        // What an earlier release has stored unchecked does not stand in the way of other changes.
        let edited = attributes::edit(None, &config.attributes)?;
        priority::check_group(&edited).and_then(|()| lite::check_group(&edited))?;
        config.attributes = attributes::edit(old.map(|group| &group.config.attributes), &config.attributes)?;
        let request_modes = old.map(|old| old.request_modes.clone()).unwrap_or_default();
        self.replace_group(Group { id, config, request_modes })
    }

    /// Sets how a group reads a topic, and drops the group's modes for topics that are gone.
    pub fn set_request_mode(&self, group: &str, topic: &str, mode: RequestMode) -> Decision {
        let Some(mut group) = self.group(group).cloned() else { return Ok(None) };
        group.request_modes.insert(topic.to_owned(), mode);
        group.request_modes.retain(|topic, _| self.topic(topic).is_some() || name::is_light(topic));
        self.replace_group(group)
    }

    fn replace_group(&self, group: Group) -> Decision {
        if self.group(&group.config.group_name) == Some(&group) {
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

    /// A topic that is made again under this name gets a new id, so it starts empty.
    pub fn delete_topic(&self, topic: &str) -> Decision {
        name::check_topic(topic)?;
        if self.is_system_topic(topic) {
            return Err(CatalogError::Invalid(format!("{topic} is a system topic, and cannot be deleted")));
        }
        Ok(self.topic(topic).map(|_| Change::TopicDeleted { name: topic.to_owned() }))
    }

    /// Unless `clean_offsets` is set, the group resumes from its offsets when it is made again.
    pub fn delete_group(&self, group: &str, clean_offsets: bool) -> Decision {
        name::check_group(group)?;
        let id = if clean_offsets { self.group_id(group) } else { self.group(group).map(|group| group.id) };
        Ok(id.map(|id| Change::GroupDeleted {
            name: group.to_owned(),
            kept_id: (!clean_offsets).then_some(id),
        }))
    }

    /// The id that the group's offsets are stored under, even if it was deleted without them.
    pub fn group_id(&self, name: &str) -> Option<u32> {
        self.group(name).map(|group| group.id).or_else(|| self.tombstones.get(name).copied())
    }

    fn new_id(&self) -> Result<u32, CatalogError> {
        // The higher ones are light queues'.
        let spent = CatalogError::Full { what: "topics and groups ever created", limit: i32::MAX as usize };
        (self.next_id < i32::MAX as u32).then_some(self.next_id).ok_or(spent)
    }

    pub(super) fn check_client_topic(&self, topic: &str) -> Result<(), CatalogError> {
        name::check_topic(topic)?;
        if self.is_system_topic(topic) {
            return Err(CatalogError::SystemTopic(topic.to_owned()));
        }
        Ok(())
    }

    pub fn is_system_topic(&self, topic: &str) -> bool {
        let built_in = self.topics.get(topic).is_some_and(|topic| topic.origin != Origin::Client);
        built_in || topic == name::AUTO_CREATE_TEMPLATE || name::is_internal_topic(topic)
    }

    fn place(&self, config: TopicConfig, origin: Origin) -> Decision {
        let topic = self.placed(config, origin)?;
        topic.check_mapping()?;
        Ok((self.topic_by_id(topic.id) != Some(&topic)).then(|| Change::Topic(Arc::new(topic))))
    }

    /// New queues are dealt to the shards in turn, from the one that has the fewest.
    pub(super) fn placed(&self, config: TopicConfig, origin: Origin) -> Result<Topic, CatalogError> {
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
        if self.queue_count() + added > QUEUES_MAX {
            return Err(CatalogError::Full { what: "queues", limit: QUEUES_MAX });
        }
        let mut shards: Vec<u8> = (0..self.shard_count() as u8).collect();
        shards.sort_by_key(|&shard| self.shard_loads[usize::from(shard)]);
        placement.extend(shards.iter().cycle().take(added));

        let id = old.map_or_else(|| self.new_id(), |old| Ok(old.id))?;
        Ok(Topic { id, config, placement, origin, mapping: old.and_then(|old| old.mapping.clone()) })
    }
}

fn check_range(name: &str, value: i64, max: u32) -> Result<(), CatalogError> {
    if (0..=max.into()).contains(&value) {
        return Ok(());
    }
    Err(CatalogError::Invalid(format!("{name} is {value}; use 0 to {max}")))
}
