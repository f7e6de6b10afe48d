//! What name servers, embedded or external, need to know about the broker.

use rmq_wire::body::{PERM_READ, PERM_WRITE, TopicConfig, TopicConfigSerializeWrapper};

use crate::config::Config;

/// A live view of the broker. It is read on the control thread, so no call may block.
pub trait Routes: Send + Sync {
    fn identity(&self) -> &Identity;

    fn topic(&self, name: &str) -> Option<TopicConfig>;

    /// Every topic, under a version that changes whenever one of them does.
    fn topics(&self) -> TopicConfigSerializeWrapper;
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
}

#[cfg(test)]
pub mod fake {
    use std::sync::{Arc, Mutex};

    use super::*;

    pub struct FakeRoutes {
        identity: Identity,
        table: Mutex<TopicConfigSerializeWrapper>,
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
            Arc::new(Self { identity, table: Mutex::default() })
        }

        pub fn add(&self, name: &str) {
            let mut table = self.table.lock().unwrap();
            table.topic_config_table.insert(name.into(), TopicConfig::new(name, 4));
            table.data_version.counter += 1;
        }
    }

    impl Routes for FakeRoutes {
        fn identity(&self) -> &Identity {
            &self.identity
        }

        fn topic(&self, name: &str) -> Option<TopicConfig> {
            self.table.lock().unwrap().topic_config_table.get(name).cloned()
        }

        fn topics(&self) -> TopicConfigSerializeWrapper {
            self.table.lock().unwrap().clone()
        }
    }
}
