//! The name server's answer to each request.

use rmq_wire::body::{self, BrokerData, ClusterInfo, TopicList, TopicRouteData};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{FRAME_BYTES_MAX, FieldError, Frame, FrameWriter};

use crate::routes::{Identity, Routes};

/// RocketMQ 4.9.4's ordinal. Older clients are sent integer keys without quotes, as upstream sends them.
const STANDARD_JSON_SINCE: i32 = 401;
const BODY_BYTES_MAX: usize = FRAME_BYTES_MAX - 1024;

struct Refusal {
    code: i32,
    remark: String,
}

impl From<FieldError> for Refusal {
    fn from(error: FieldError) -> Self {
        Self { code: response::SYSTEM_ERROR, remark: error.to_string() }
    }
}

pub fn lists_topics(frame: &Frame) -> bool {
    matches!(frame.code, request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER | request::GET_TOPICS_BY_CLUSTER)
}

pub fn write(out: &mut Vec<u8>, frame: &Frame, routes: &dyn Routes) {
    let (code, remark, body) = match answer(frame, routes) {
        Ok(body) => (response::SUCCESS, None, body),
        Err(Refusal { code, remark }) => (code, Some(remark), Vec::new()),
    };
    FrameWriter::response(out, frame.encoding, code, frame.opaque, remark.as_deref()).finish(&body);
}

fn answer(frame: &Frame, routes: &dyn Routes) -> Result<Vec<u8>, Refusal> {
    let identity = routes.identity();
    match frame.code {
        request::GET_ROUTEINFO_BY_TOPIC => route(frame, routes),
        request::GET_BROKER_CLUSTER_INFO => Ok(body::encode_with_bare_keys(&ClusterInfo {
            broker_addr_table: [(identity.broker_name.clone(), broker_data(identity))].into(),
            cluster_addr_table: [(identity.cluster_name.clone(), vec![identity.broker_name.clone()])].into(),
        })),
        request::GET_TOPICS_BY_CLUSTER if frame.required("cluster")? != identity.cluster_name => {
            Ok(body::encode(&TopicList::default()))
        }
        request::GET_TOPICS_BY_CLUSTER | request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER => all_topics(routes),
        request::GET_SYSTEM_TOPIC_LIST_FROM_NS => Ok(body::encode(&TopicList {
            topic_list: vec![identity.cluster_name.clone(), identity.broker_name.clone()],
            broker_addr: Some(identity.address.clone()),
        })),
        // A route goes with its topic. Upstream forgets it until the broker next registers, which here is at once.
        request::DELETE_TOPIC_IN_NAMESRV => Ok(frame.required("topic").map(|_| Vec::new())?),
        code => Err(Refusal {
            code: response::REQUEST_CODE_NOT_SUPPORTED,
            remark: format!(
                "request code {code} is not supported by the embedded name server, which only tells the routes \
                 of its own broker, at {}",
                identity.address
            ),
        }),
    }
}

fn route(frame: &Frame, routes: &dyn Routes) -> Result<Vec<u8>, Refusal> {
    let (identity, name) = (routes.identity(), frame.required("topic")?);
    let catalog = routes.catalog();
    let topic = catalog.topic(name).ok_or_else(|| Refusal {
        code: response::TOPIC_NOT_EXIST,
        remark: format!("the topic {name:?} has no route; create it with `rmq-shard topic create`"),
    })?;
    let route = TopicRouteData {
        broker_datas: vec![broker_data(identity)],
        queue_datas: vec![identity.queue_data(&topic.config)],
        ..TopicRouteData::default()
    };
    let standard =
        frame.version >= STANDARD_JSON_SINCE || frame.boolean("acceptStandardJsonOnly") == Some(true);
    Ok(if standard { body::encode(&route) } else { body::encode_with_bare_keys(&route) })
}

fn all_topics(routes: &dyn Routes) -> Result<Vec<u8>, Refusal> {
    let mut topic_list: Vec<_> =
        routes.catalog().topics().map(|topic| topic.config.topic_name.clone()).collect();
    topic_list.sort_unstable();
    let body = body::encode(&TopicList { topic_list, broker_addr: None });
    if body.len() > BODY_BYTES_MAX {
        let remark = "the list of topics is longer than the 16 MiB that a client accepts".into();
        return Err(Refusal { code: response::SYSTEM_ERROR, remark });
    }
    Ok(body)
}

fn broker_data(identity: &Identity) -> BrokerData {
    BrokerData {
        broker_addrs: [(identity.broker_id, identity.address.clone())].into(),
        broker_name: identity.broker_name.clone(),
        cluster: identity.cluster_name.clone(),
        enable_acting_master: false,
    }
}
