//! The embedded name server. It keeps no table of its own but asks the broker each time, so a new
//! topic has a route at once.

#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rmq_guard::Perimeter;
use rmq_wire::body::{self, BrokerData, ClusterInfo, TopicList, TopicRouteData};
use rmq_wire::code::{request, response};
use rmq_wire::frame::Frame;
use tokio::net::TcpListener;

use crate::routes::{Identity, Routes};
use crate::service::{self, Answer, ConnectionId, Limits, Outcome, Refusal, Service};

const CONNECTIONS_MAX: usize = 8192;
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// Serves until it is dropped, which closes the connections too.
pub async fn serve(
    listener: TcpListener,
    routes: Arc<dyn Routes>,
    perimeter: Perimeter,
    connections_max: usize,
) -> Infallible {
    let limits = Limits { connections: connections_max.min(CONNECTIONS_MAX), idle: IDLE_TIMEOUT };
    // No request changes anything here, so none needs a key.
    let perimeter = Perimeter { tls: perimeter.tls, ..Perimeter::default() };
    service::serve(listener, Arc::new(Embedded(routes)), perimeter, limits).await
}

struct Embedded(Arc<dyn Routes>);

impl Service for Embedded {
    const NAME: &str = "the name server";
    /// A request here is a few header fields.
    const REQUEST_BYTES_MAX: usize = 8 << 10;
    const PUBLIC: &[i32] = super::ROUTE_REQUESTS;

    async fn answer(&self, request: &Frame<'_>, _: ConnectionId) -> Outcome {
        answer(request, &*self.0)
    }
}

fn answer(frame: &Frame, routes: &dyn Routes) -> Outcome {
    let identity = routes.identity();
    match frame.code {
        request::GET_ROUTEINFO_BY_TOPIC => route(frame, routes),
        request::GET_BROKER_CLUSTER_INFO => Ok(Answer::body(body::encode_with_bare_keys(&ClusterInfo {
            broker_addr_table: [(identity.broker_name.clone(), broker_data(identity))].into(),
            cluster_addr_table: [(identity.cluster_name.clone(), vec![identity.broker_name.clone()])].into(),
        }))),
        request::GET_TOPICS_BY_CLUSTER if frame.required("cluster")? != identity.cluster_name => {
            Ok(Answer::json(&TopicList::default()))
        }
        request::GET_TOPICS_BY_CLUSTER | request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER => {
            Ok(all_topics(routes))
        }
        request::GET_SYSTEM_TOPIC_LIST_FROM_NS => Ok(Answer::json(&TopicList {
            topic_list: vec![identity.cluster_name.clone(), identity.broker_name.clone()],
            broker_addr: Some(identity.address.clone()),
        })),
        // A route goes with its topic. Upstream forgets it until the broker next registers, which here is at once.
        request::DELETE_TOPIC_IN_NAMESRV => Ok(frame.required("topic").map(|_| Answer::default())?),
        code => Err(Refusal::new(
            response::REQUEST_CODE_NOT_SUPPORTED,
            format!(
                "request code {code} is not supported by the embedded name server, which only tells the routes \
                 of its own broker, at {}; for more, run `rmq-shard namesrv`",
                identity.address
            ),
        )),
    }
}

fn route(frame: &Frame, routes: &dyn Routes) -> Outcome {
    let (identity, name) = (routes.identity(), frame.required("topic")?);
    let catalog = routes.catalog();
    let topic = catalog.topic(name).ok_or_else(|| super::no_route(name))?;
    let route = TopicRouteData {
        broker_datas: vec![broker_data(identity)],
        queue_datas: vec![identity.queue_data(&topic.config)],
        topic_queue_mapping_by_broker: topic
            .mapping
            .iter()
            .map(|it| (identity.broker_name.clone(), it.info()))
            .collect(),
        ..TopicRouteData::default()
    };
    Ok(super::route_answer(frame, &route))
}

fn all_topics(routes: &dyn Routes) -> Answer {
    let mut topic_list: Vec<_> =
        routes.catalog().topics().map(|topic| topic.config.topic_name.clone()).collect();
    topic_list.sort_unstable();
    Answer::json(&TopicList { topic_list, broker_addr: None })
}

fn broker_data(identity: &Identity) -> BrokerData {
    BrokerData {
        broker_addrs: [(identity.broker_id, identity.address.clone())].into(),
        broker_name: identity.broker_name.clone(),
        cluster: identity.cluster_name.clone(),
        enable_acting_master: false,
    }
}
