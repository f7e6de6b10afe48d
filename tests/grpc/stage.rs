//! A broker with the topics and groups that the scenarios expect, and a view of it through Remoting.

use std::net::SocketAddr;

use rmq_client::{Connection, NewMessage, Pull};
use rmq_wire::body::{CustomizedRetryPolicy, SubscriptionGroupConfig, TopicConfig};
use rmq_wire::message::{Message, property, sys_flag};

use crate::support::broker::Broker;

pub const QUEUES: u32 = 4;

pub struct Stage {
    pub broker: Broker,
}

/// On two shards, and quick to ask about a transaction.
pub fn broker() -> Broker {
    Broker::new(2)
        .set("transactionTimeOut", 500)
        .set("transactionCheckInterval", 500)
        .set("transactionCheckMax", 1000)
}

impl Stage {
    pub fn new(broker: Broker) -> Self {
        let stage = Self { broker: broker.started() };
        furnish(&mut stage.remoting());
        stage
    }

    pub fn endpoint(&self) -> SocketAddr {
        self.broker.grpc_address()
    }

    pub fn remoting(&self) -> Connection {
        self.broker.connect()
    }

    /// Shows every message of the topic, as a Remoting consumer gets it.
    pub fn read<T>(&self, topic: &str, mut show: impl FnMut(Message) -> T) -> Vec<T> {
        let (mut remoting, mut shown) = (self.remoting(), Vec::new());
        for queue in 0..remoting.topic_config(topic).unwrap().unwrap().read_queue_nums {
            let mut pull = Pull::new("Inspector", topic, queue, 0);
            while let pulled = remoting.pull(&pull).unwrap()
                && !pulled.records.is_empty()
            {
                shown.extend(pulled.messages().unwrap().into_iter().map(&mut show));
                pull.offset = pulled.next_offset;
            }
        }
        shown
    }
}

/// `FromRemoting` holds one message, compressed as the Remoting clients do it. The groups `Retrying` and `Ordered`
/// try each message twice.
pub fn furnish(remoting: &mut Connection) {
    for name in ["Normal", "Fifo", "Delay", "Transaction", "Mixed", "Priority"] {
        let mut topic = TopicConfig::new(name, QUEUES);
        topic.attributes.insert("message.type".into(), name.to_uppercase());
        remoting.create_topic(&topic).unwrap();
    }
    for name in ["FromRemoting", "%DLQ%Retrying", "%DLQ%Ordered"] {
        remoting.create_topic(&TopicConfig::new(name, 1)).unwrap();
    }
    for name in ["Retrying", "Ordered"] {
        let mut group = SubscriptionGroupConfig::new(name);
        (group.consume_message_orderly, group.retry_max_times) = (name == "Ordered", 1);
        // Neither a retry nor a dead letter needs one.
        group.retry_queue_nums = 0;
        group.group_retry_policy.customized_retry_policy = Some(CustomizedRetryPolicy { next: vec![1000] });
        remoting.create_group(&group).unwrap();
    }
    let body = miniz_oxide::deflate::compress_to_vec_zlib("squeeze ".repeat(1000).as_bytes(), 6);
    let message =
        NewMessage { sys_flag: sys_flag::COMPRESSED | 0x300, ..NewMessage::new("FromRemoting", 0, &body) }
            .tag("old")
            .property(property::KEYS, "k1 k2")
            .property(property::UNIQ_KEY, "0A0B0C0D")
            .property("colour", "grün");
    remoting.send(&message).unwrap();
}
