//! What the table tells clients, brokers and tools.

use std::collections::{BTreeMap, BTreeSet};

use rmq_wire::body::{
    BrokerData, BrokerMemberGroup, ClusterInfo, MASTER_ID, PERM_WRITE, QueueData, TopicList, TopicRouteData,
};

use super::{Group, Queues, Table};

/// RocketMQ 5's brokers read their group's true ids from the route of a topic with this prefix.
const MEMBERS_TOPIC_PREFIX: &str = "rmq_sys_SYNC_BROKER_MEMBER_";

impl Table {
    /// With `promotes`, a group that allows it shows its lowest slave in place of a missing master.
    /// With a `zone`, groups that have their master elsewhere are left out.
    pub fn route(&self, topic: &str, promotes: bool, zone: Option<&str>) -> Option<TopicRouteData> {
        let mut route = None::<TopicRouteData>;
        for (name, group) in &self.groups {
            let Some(&queues) = group.topics.get(topic) else { continue };
            let Queues { mut perm, read_queue_nums, write_queue_nums, topic_sys_flag } = queues;
            let (route, mut broker) = (route.get_or_insert_default(), group.broker_data(name));
            if group.acting_master && !group.members.contains_key(&MASTER_ID) {
                perm &= !PERM_WRITE;
                if promotes && !topic.starts_with(MEMBERS_TOPIC_PREFIX) {
                    let lowest = broker.broker_addrs.pop_first();
                    broker.broker_addrs.extend(lowest.map(|(_, address)| (MASTER_ID, address)));
                }
            }
            if broker.master_address().is_some()
                && zone.is_some_and(|zone| !zone.eq_ignore_ascii_case(&group.zone))
            {
                continue;
            }
            let broker_name = name.clone();
            route.queue_datas.push(QueueData {
                broker_name,
                perm,
                read_queue_nums,
                write_queue_nums,
                topic_sys_flag,
            });
            route.broker_datas.push(broker);
            route
                .topic_queue_mapping_by_broker
                .extend(group.mappings.get(topic).map(|it| (name.clone(), it.clone())));
        }
        route
    }

    pub fn cluster_info(&self) -> ClusterInfo {
        let mut info = ClusterInfo::default();
        for (name, group) in &self.groups {
            info.broker_addr_table.insert(name.clone(), group.broker_data(name));
            info.cluster_addr_table.entry(group.cluster.clone()).or_default().push(name.clone());
        }
        info
    }

    pub fn members(&self, cluster: &str, broker_name: &str) -> BrokerMemberGroup {
        let broker_addrs = self.groups.get(broker_name).map(Group::addresses).unwrap_or_default();
        BrokerMemberGroup { broker_addrs, broker_name: broker_name.into(), cluster: cluster.into() }
    }

    /// Its address for clients, and that for slaves.
    pub fn master(&self, broker_name: &str) -> Option<(&str, &str)> {
        let master = self.groups.get(broker_name)?.members.get(&MASTER_ID)?;
        Some((&master.address, &master.ha_address))
    }

    /// `is_wanted` is shown a cluster's name and a topic's system flags there.
    pub fn topics(&self, is_wanted: impl Fn(&str, i32) -> bool) -> TopicList {
        let mut names = BTreeSet::new();
        for group in self.groups.values() {
            let wanted = group.topics.iter().filter(|(_, it)| is_wanted(&group.cluster, it.topic_sys_flag));
            names.extend(wanted.map(|(name, _)| name));
        }
        TopicList { topic_list: names.into_iter().cloned().collect(), broker_addr: None }
    }

    /// The names of clusters and groups, and a broker to ask for the rest.
    pub fn system_topics(&self) -> TopicList {
        let names = BTreeSet::from_iter(self.groups.iter().flat_map(|(name, group)| [name, &group.cluster]));
        let broker = self.groups.values().filter_map(Group::lowest).min();
        TopicList { topic_list: names.into_iter().cloned().collect(), broker_addr: broker.map(|(_, it)| it) }
    }
}

impl Group {
    fn addresses(&self) -> BTreeMap<i64, String> {
        self.members.iter().map(|(&id, member)| (id, member.address.clone())).collect()
    }

    fn broker_data(&self, name: &str) -> BrokerData {
        BrokerData {
            broker_addrs: self.addresses(),
            broker_name: name.into(),
            cluster: self.cluster.clone(),
            enable_acting_master: self.acting_master,
        }
    }
}
