//! What name servers, embedded or external, need to know about the broker.

use std::sync::Arc;
use std::time::Duration;

use rmq_broker::{Catalog, Tuning};
use rmq_guard::Perimeter;
use rmq_wire::body::{MASTER_ID, PERM_READ, PERM_WRITE, QueueData, TopicConfig};

use crate::config::Config;

/// A live view of the broker. It is read on the control thread, so no call may block.
pub trait Routes: Send + Sync {
    fn identity(&self) -> &Identity;

    fn catalog(&self) -> Arc<Catalog>;
}

#[derive(Clone, Debug)]
pub struct Identity {
    pub cluster_name: String,
    pub broker_name: String,
    pub broker_id: i64,
    /// The advertised `host:port`.
    pub address: String,
    pub tuning: Tuning,
    /// The `host:port` at which a master serves its followers, or nothing.
    pub ha_address: String,
    /// A name server refuses a master of an earlier term than the one it has. It is 0 with fixed roles.
    pub term: u64,
    /// Whether a slave stands in for a missing master. Only then are the next two used.
    pub acting_master: bool,
    pub heartbeat_period: Duration,
    /// A name server drops a broker that has been silent for this long.
    pub inactive_after: Duration,
    /// How it calls name servers.
    pub perimeter: Perimeter,
}

impl Identity {
    pub fn new(config: &Config) -> Self {
        Self {
            cluster_name: config.cluster_name.clone(),
            broker_name: config.broker_name.clone(),
            broker_id: config.broker_id,
            address: config.advertised_address.clone(),
            tuning: config.tuning.clone(),
            ha_address: config.replication.advertised_address.clone(),
            term: 0,
            acting_master: config.standby.acting_master,
            heartbeat_period: config.replication.heartbeat_period,
            inactive_after: config.replication.inactive_after,
            perimeter: config.perimeter.clone(),
        }
    }

    /// Whether what the group's other members do concerns this broker's registration.
    pub fn has_peers(&self) -> bool {
        self.broker_id != MASTER_ID || self.term > 0 || self.acting_master
    }

    pub fn permission(&self) -> u32 {
        self.tuning.get().permission
    }

    /// A topic's permission as routes show it, so that clients avoid a broker that would refuse them.
    pub fn route_permission(&self, topic: &TopicConfig) -> u32 {
        let permission = self.permission();
        let unrestricted = permission & (PERM_READ | PERM_WRITE) == PERM_READ | PERM_WRITE;
        if unrestricted { topic.perm } else { topic.perm & permission }
    }

    pub fn queue_data(&self, topic: &TopicConfig) -> QueueData {
        QueueData {
            broker_name: self.broker_name.clone(),
            perm: self.route_permission(topic),
            read_queue_nums: topic.read_queue_nums,
            write_queue_nums: topic.write_queue_nums,
            topic_sys_flag: topic.topic_sys_flag,
        }
    }
}

#[cfg(test)]
pub mod fake {
    use std::sync::Mutex;

    use rmq_engine::catalog::Change;

    use super::*;

    pub struct FakeRoutes {
        identity: Identity,
        catalog: Mutex<Catalog>,
    }

    impl FakeRoutes {
        pub fn new(permission: u32) -> Arc<Self> {
            let identity = Identity {
                cluster_name: "cluster".into(),
                broker_name: "broker".into(),
                broker_id: 0,
                address: "127.0.0.1:1".into(),
                tuning: rmq_broker::Tunables { permission, ..Default::default() }.into(),
                ha_address: String::new(),
                term: 0,
                acting_master: false,
                heartbeat_period: Duration::from_secs(1),
                inactive_after: Duration::from_secs(10),
                perimeter: Perimeter::default(),
            };
            Self::of(identity)
        }

        pub fn of(identity: Identity) -> Arc<Self> {
            let routes = Self { identity, catalog: Mutex::default() };
            routes.change(|catalog| catalog.grow_shards(1));
            Arc::new(routes)
        }

        pub fn add(&self, name: &str) {
            self.change(|catalog| catalog.put_topic(TopicConfig::new(name, 4)).unwrap());
        }

        pub fn delete(&self, name: &str) {
            self.change(|catalog| catalog.delete_topic(name).unwrap());
        }

        pub fn change(&self, decide: impl FnOnce(&Catalog) -> Option<Change>) {
            let mut catalog = self.catalog.lock().unwrap();
            let change = decide(&catalog).unwrap();
            catalog.apply(&change.encode()).unwrap();
        }
    }

    impl Routes for FakeRoutes {
        fn identity(&self) -> &Identity {
            &self.identity
        }

        fn catalog(&self) -> Arc<Catalog> {
            Arc::new(self.catalog.lock().unwrap().clone())
        }
    }
}
