//! The requests with which a broker registers, and withdraws what it has registered.

use std::collections::BTreeMap;

use rmq_client::Request;
use rmq_wire::body::{
    self, DataVersion, MappingInfo, RegisterBrokerBody, TopicConfig, TopicConfigSerializeWrapper,
    TopicRouteData,
};
use rmq_wire::code::request;

use crate::routes::Identity;

/// This many topics with the longest names still fit a frame.
pub const TOPICS_PER_REQUEST: usize = 20_000;

/// A topic and, if it is static, its mapping.
pub type Listing = (TopicConfig, Option<MappingInfo>);

/// A name server skips the known topics of a request whose version is that of the one before.
pub fn register(identity: &Identity, topics: Vec<Listing>, data_version: DataVersion) -> Request {
    let mut mappings = BTreeMap::new();
    let routed = topics.into_iter().map(|(topic, mapping)| {
        mappings.extend(mapping.map(|info| (info.topic.clone(), info)));
        let perm = identity.route_permission(&topic);
        (topic.topic_name.clone(), TopicConfig { perm, attributes: Default::default(), ..topic })
    });
    let body = body::encode(&RegisterBrokerBody {
        filter_server_list: Vec::new(),
        topic_config_serialize_wrapper: TopicConfigSerializeWrapper {
            topic_config_table: routed.collect(),
            data_version,
            topic_queue_mapping_info_map: mappings,
        },
    });
    let mut request = identify(request::REGISTER_BROKER, identity);
    if identity.acting_master {
        request = request.field("heartbeatTimeoutMillis", identity.inactive_after.as_millis());
    }
    request
        .field("haServerAddr", &identity.ha_address)
        .field("enableActingMaster", identity.acting_master)
        .field("compressed", false)
        .field("bodyCrc32", crc32fast::hash(&body) & 0x7FFF_FFFF)
        .body(body)
}

pub fn register_topic(identity: &Identity, topic: &TopicConfig) -> Request {
    let route = TopicRouteData { queue_datas: vec![identity.queue_data(topic)], ..Default::default() };
    Request::new(request::REGISTER_TOPIC_IN_NAMESRV).field("topic", &topic.topic_name).json(&route)
}

/// No request takes one broker out of a route, but one without queues gets no traffic.
pub fn withdrawn(topic: &str) -> TopicConfig {
    TopicConfig { perm: 0, ..TopicConfig::new(topic, 0) }
}

pub fn route(topic: &str) -> Request {
    Request::new(request::GET_ROUTEINFO_BY_TOPIC).field("topic", topic)
}

/// Takes every broker of the cluster out of the route.
pub fn delete_route(identity: &Identity, topic: &str) -> Request {
    Request::new(request::DELETE_TOPIC_IN_NAMESRV)
        .field("topic", topic)
        .field("clusterName", &identity.cluster_name)
}

pub fn unregister(identity: &Identity) -> Request {
    identify(request::UNREGISTER_BROKER, identity)
}

pub fn heartbeat(identity: &Identity) -> Request {
    identify(request::BROKER_HEARTBEAT, identity)
}

pub fn members(identity: &Identity) -> Request {
    identify(request::GET_BROKER_MEMBER_GROUP, identity)
}

fn identify(code: i32, identity: &Identity) -> Request {
    Request::new(code)
        .field("clusterName", &identity.cluster_name)
        .field("brokerName", &identity.broker_name)
        .field("brokerId", identity.broker_id)
        .field("brokerAddr", &identity.address)
}
