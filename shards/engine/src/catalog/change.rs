//! The records of the catalog's log, and how each is applied. The rules in `rules.rs` decide on them.

use std::sync::Arc;

use rmq_wire::body::Quota;
use rmq_wire::body::access::Subject;
use serde::{Deserialize, Serialize};

use super::{Catalog, Group, LightQueues, Origin, Retention, Sensitivities, Topic};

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

impl Catalog {
    pub fn apply(&mut self, record: &[u8]) -> Result<(), String> {
        self.version += 1;
        let change = serde_json::from_slice(record)
            .map_err(|error| format!("an unreadable catalog record ({error})"))?;
        self.weigh(&change, record.len());
        match change {
            Change::Shards { count } => self.shard_loads.resize(self.shard_count().max(count.into()), 0),
            Change::Topic(topic) => self.insert_topic(topic)?,
            Change::Group(group) => {
                self.check_group_id(&group.config.group_name, group.id)?;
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
            Change::Counters { version, retention_version, .. }
                if version.max(retention_version) >= 1 << 63 =>
            {
                return Err("a catalog version that is out of range".into());
            }
            Change::Counters { version, next_id, retention_version } => {
                (self.version, self.next_id, self.retention_version) = (version, next_id, retention_version);
            }
            Change::TopicDeleted { name } => self.remove_topic(&name),
            Change::GroupDeleted { name, kept_id } => {
                kept_id.map_or(Ok(()), |id| self.check_group_id(&name, id))?;
                self.remove_group(&name, kept_id);
            }
        }
        Ok(())
    }

    fn insert_topic(&mut self, topic: Arc<Topic>) -> Result<(), String> {
        let is_continued =
            match (self.topics.get(&*topic.config.topic_name), self.topics_by_id.get(&topic.id)) {
                (Some(old), _) => old.id == topic.id && topic.placement.starts_with(&old.placement),
                (None, same_id) => same_id.is_none(),
            };
        if !is_continued {
            return Err("a topic whose name, id or queues contradict an earlier record".into());
        }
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
        self.disabled_count -= usize::from(topic.origin == Origin::Disabled);
        self.guarded_count -= usize::from(topic.is_guarded());
        self.retention_version += 1;
        for &shard in &topic.placement {
            self.shard_loads[usize::from(shard)] -= 1;
        }
    }

    fn check_group_id(&self, name: &str, id: u32) -> Result<(), String> {
        let is_continued = self.group_id(name).map_or(!self.groups_by_id.contains_key(&id), |old| old == id);
        is_continued
            .then_some(())
            .ok_or_else(|| "a group whose name or id contradicts an earlier record".into())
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
