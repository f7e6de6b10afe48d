//! The requests with which a broker registers and unregisters.

use rmq_client::Request;
use rmq_wire::body::{self, DataVersion, RegisterBrokerBody, TopicConfig, TopicConfigSerializeWrapper};
use rmq_wire::code::request;

use crate::routes::Identity;

/// This many topics with the longest names still fit a frame.
pub const TOPICS_PER_REQUEST: usize = 20_000;

/// `first` says that the name server may not know this broker yet.
pub fn register(identity: &Identity, all: TopicConfigSerializeWrapper, first: bool) -> Vec<Request> {
    let topics: Vec<_> = all.topic_config_table.into_values().collect();
    let mut parts: Vec<&[TopicConfig]> = topics.chunks(TOPICS_PER_REQUEST).collect();
    // Upstream takes a table of exactly one topic for an update, and refuses it from an unknown broker.
    if topics.is_empty() || (first && topics.len() == 1) {
        parts.insert(0, &[]);
    }
    let requests = parts.into_iter().zip(0..).map(|(part, index)| {
        // A name server skips the known topics of a request whose version is that of the one before.
        let data_version = DataVersion { timestamp: all.data_version.timestamp + index, ..all.data_version };
        let routed = part.iter().map(|topic| {
            let perm = identity.route_permission(topic);
            (topic.topic_name.clone(), TopicConfig { perm, attributes: Default::default(), ..topic.clone() })
        });
        let body = body::encode(&RegisterBrokerBody {
            filter_server_list: Vec::new(),
            topic_config_serialize_wrapper: TopicConfigSerializeWrapper {
                topic_config_table: routed.collect(),
                data_version,
            },
        });
        identify(request::REGISTER_BROKER, identity)
            .field("haServerAddr", "")
            .field("enableActingMaster", false)
            .field("compressed", false)
            .field("bodyCrc32", crc32fast::hash(&body) & 0x7FFF_FFFF)
            .body(body)
    });
    requests.collect()
}

pub fn unregister(identity: &Identity) -> Request {
    identify(request::UNREGISTER_BROKER, identity)
}

fn identify(code: i32, identity: &Identity) -> Request {
    Request::new(code)
        .field("clusterName", &identity.cluster_name)
        .field("brokerName", &identity.broker_name)
        .field("brokerId", identity.broker_id)
        .field("brokerAddr", &identity.address)
}
