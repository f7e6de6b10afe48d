//! What name servers, embedded or external, need to know about the broker.

use std::sync::Arc;

use rmq_broker::Catalog;
use rmq_wire::body::{PERM_READ, PERM_WRITE, QueueData, TopicConfig};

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
    pub permission: u32,
}

impl Identity {
    pub fn new(config: &Config) -> Self {
        Self {
            cluster_name: config.cluster_name.clone(),
            broker_name: config.broker_name.clone(),
            broker_id: config.broker_id,
            address: config.advertised_address.clone(),
            permission: config.broker_permission,
        }
    }

    /// A topic's permission as routes show it, so that clients avoid a broker that would refuse them.
    pub fn route_permission(&self, topic: &TopicConfig) -> u32 {
        let unrestricted = self.permission & (PERM_READ | PERM_WRITE) == PERM_READ | PERM_WRITE;
        if unrestricted { topic.perm } else { topic.perm & self.permission }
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
                permission,
            };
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
