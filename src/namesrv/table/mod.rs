//! Who is registered, and with which topics. The caller owns the clock and the sockets.

mod queries;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rmq_wire::body::{DataVersion, MASTER_ID, MappingInfo, PERM_READ, PERM_WRITE, QueueData};

use super::enrolment::{Enrolment, Queues, Topics};
use crate::service::ConnectionId;

const BROKERS_MAX: usize = 4096;
/// A topic counts once for each group that has it.
pub const ROUTES_MAX: usize = 2_000_000;

#[derive(Default)]
pub struct Table {
    /// By broker name. A group goes with its last member.
    groups: BTreeMap<String, Group>,
    notices: Vec<Notice>,
}

#[derive(Default)]
struct Group {
    cluster: String,
    zone: String,
    acting_master: bool,
    members: BTreeMap<i64, Member>,
    topics: BTreeMap<String, Queues>,
    mappings: BTreeMap<String, MappingInfo>,
}

struct Member {
    address: String,
    ha_address: String,
    connection: ConnectionId,
    version: DataVersion,
    heard_at: Instant,
    inactive_after: Duration,
}

/// A group whose slaves may act as master has another lowest id.
#[derive(Debug, PartialEq, Eq)]
pub struct Notice {
    pub broker_name: String,
    pub lowest_id: i64,
    pub lowest_address: String,
    pub cause: Cause,
    pub recipients: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Cause {
    Joined { ha_address: String },
    Left { address: String },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TableError {
    #[error("{holder} has this broker's name and id in a later term, {term}")]
    Stale { holder: String, term: i64 },
    #[error("a table of one topic is an update, and this broker has not registered yet")]
    UpdateFromStranger,
    #[error("no broker named {0:?} is registered")]
    NoSuchBroker(String),
    #[error("the name server is full: it holds {BROKERS_MAX} brokers and {ROUTES_MAX} routes at most")]
    Full,
}

impl Table {
    /// With `is_whole`, topics that the enrolment lacks are deleted.
    pub fn register(
        &mut self,
        enrolment: Enrolment,
        is_whole: bool,
        connection: ConnectionId,
        now: Instant,
    ) -> Result<(), TableError> {
        self.admit(&enrolment, is_whole)?;
        let Enrolment { broker_name, id, address, ha_address, inactive_after, topics, .. } = enrolment;
        let group = self.groups.entry(broker_name.clone()).or_default();
        (group.cluster, group.zone) = (enrolment.cluster, enrolment.zone);
        group.acting_master = enrolment.acting_master == Some(true);
        let lowest_before = group.lowest();

        // A promoted or demoted broker keeps its address.
        group.members.retain(|&other, member| other == id || member.address != address);
        let version = topics.data_version;
        let member = Member { address, ha_address, connection, version, heard_at: now, inactive_after };
        let address = member.address.clone();
        let earlier = group.members.insert(id, member).filter(|earlier| earlier.address == address);
        if earlier.is_none() {
            tracing::info!("{broker_name} of {} has {address} as its id {id}", group.cluster);
        }
        let is_lowest = group.members.keys().next() == Some(&id);
        if id == MASTER_ID || (is_lowest && enrolment.acting_master.is_some()) {
            group.take_topics(topics, earlier.is_none_or(|earlier| earlier.version != version), is_whole);
        }
        self.notices.extend(group.notice(&broker_name, lowest_before));
        Ok(())
    }

    fn admit(&self, enrolment: &Enrolment, is_whole: bool) -> Result<(), TableError> {
        let (group, topics) = (self.groups.get(&enrolment.broker_name), &enrolment.topics);
        match group.and_then(|group| group.members.get(&enrolment.id)) {
            Some(Member { address, version, .. })
                if *address != enrolment.address
                    && version.state_version > topics.data_version.state_version =>
            {
                return Err(TableError::Stale { holder: address.clone(), term: version.state_version });
            }
            None if topics.queues.len() == 1 && !is_whole => return Err(TableError::UpdateFromStranger),
            None if self.groups.values().map(|group| group.members.len()).sum::<usize>() >= BROKERS_MAX => {
                return Err(TableError::Full);
            }
            _ => {}
        }
        let is_new = |name: &&String| group.is_none_or(|group| !group.topics.contains_key(*name));
        self.check_room(topics.queues.keys().filter(is_new).count() + weight(&topics.mappings))
    }

    fn check_room(&self, added: usize) -> Result<(), TableError> {
        let held: usize =
            self.groups.values().map(|group| group.topics.len() + weight(&group.mappings)).sum();
        if held + added > ROUTES_MAX { Err(TableError::Full) } else { Ok(()) }
    }

    /// All or none.
    pub fn register_topic(&mut self, topic: &str, queues: &[QueueData]) -> Result<(), TableError> {
        let mut added = 0;
        for QueueData { broker_name, .. } in queues {
            let group =
                self.groups.get(broker_name).ok_or_else(|| TableError::NoSuchBroker(broker_name.clone()))?;
            added += usize::from(!group.topics.contains_key(topic));
        }
        self.check_room(added)?;
        for data in queues {
            let &QueueData { perm, read_queue_nums, write_queue_nums, topic_sys_flag, .. } = data;
            if let Some(group) = self.groups.get_mut(&data.broker_name) {
                group
                    .topics
                    .insert(topic.into(), Queues { perm, read_queue_nums, write_queue_nums, topic_sys_flag });
            }
        }
        Ok(())
    }

    pub fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        for group in self.groups.values_mut().filter(|group| cluster.is_none_or(|name| name == group.cluster))
        {
            group.topics.remove(topic);
            group.mappings.remove(topic);
        }
    }

    /// Gives the number of the group's topics. The change stands until the broker's topics change.
    pub fn set_writable(&mut self, broker_name: &str, is_writable: bool) -> usize {
        let Some(group) = self.groups.get_mut(broker_name) else { return 0 };
        for Queues { perm, .. } in group.topics.values_mut() {
            *perm = if is_writable { *perm | PERM_READ | PERM_WRITE } else { *perm & !PERM_WRITE };
        }
        group.topics.len()
    }

    /// Notes a sign of life, and gives the version of what the broker last registered.
    pub fn hear_from(&mut self, broker_name: &str, address: &str, now: Instant) -> Option<DataVersion> {
        let member =
            self.groups.get_mut(broker_name)?.members.values_mut().find(|it| it.address == address)?;
        member.heard_at = now;
        Some(member.version)
    }

    pub fn unregister(&mut self, broker_name: &str, address: &str) {
        self.remove("it unregistered", |name, member| name == broker_name && member.address == address);
    }

    /// A broker that has since registered on another connection stays.
    pub fn disconnect(&mut self, connection: ConnectionId) {
        self.remove("its connection closed", |_, member| member.connection == connection);
    }

    pub fn expire(&mut self, now: Instant) {
        self.remove("it has been silent", |_, member| now - member.heard_at > member.inactive_after);
    }

    fn remove(&mut self, reason: &str, is_gone: impl Fn(&str, &Member) -> bool) {
        self.groups.retain(|name, group| {
            if group.members.values().any(|member| is_gone(name, member)) {
                let lowest_before = group.lowest();
                for (id, member) in group.members.extract_if(.., |_, member| is_gone(name, member)) {
                    tracing::info!("{name} has lost {}, its id {id}: {reason}", member.address);
                }
                self.notices.extend(group.notice(name, lowest_before));
            }
            !group.members.is_empty()
        });
    }

    /// Call it after each change.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }
}

impl Group {
    fn lowest(&self) -> Option<(i64, String)> {
        self.members.first_key_value().map(|(&id, member)| (id, member.address.clone()))
    }

    /// While a broker's version stands, so does what an operator has changed here.
    fn take_topics(&mut self, topics: Topics, has_changed: bool, is_whole: bool) {
        if is_whole && topics.mappings.is_empty() {
            self.topics.retain(|name, _| topics.queues.contains_key(name));
            self.mappings.clear();
        }
        for (name, queues) in topics.queues {
            // If it is still static, its mapping follows.
            self.mappings.remove(&name);
            let held = self.topics.entry(name).or_insert(queues);
            if has_changed {
                *held = queues;
            }
        }
        self.mappings.extend(topics.mappings);
    }

    fn notice(&self, broker_name: &str, lowest_before: Option<(i64, String)>) -> Option<Notice> {
        let ((id_before, address_before), (&id, lowest)) = (lowest_before?, self.members.first_key_value()?);
        if !self.acting_master || (id, &lowest.address) == (id_before, &address_before) {
            return None;
        }
        let has_joined = id <= id_before;
        let recipients = self.members.values().skip(usize::from(has_joined));
        Some(Notice {
            broker_name: broker_name.into(),
            lowest_id: id,
            lowest_address: lowest.address.clone(),
            cause: match has_joined {
                true => Cause::Joined { ha_address: lowest.ha_address.clone() },
                false => Cause::Left { address: address_before },
            },
            recipients: recipients.map(|member| member.address.clone()).collect(),
        })
    }
}

/// How many routes these count for.
fn weight(mappings: &BTreeMap<String, MappingInfo>) -> usize {
    mappings.values().map(|mapping| 4 + mapping.curr_id_map.len()).sum()
}
