//! One connection to an external name server.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use rmq_client::{Reply, Request, successful};
use rmq_wire::body::{
    self, ClusterInfo, DataVersion, MASTER_ID, MemberGroupBody, QueueData, TopicConfig, TopicRouteData,
};
use rmq_wire::code::request::GET_BROKER_CLUSTER_INFO;
use rmq_wire::code::response::{REQUEST_CODE_NOT_SUPPORTED, SUCCESS, TOPIC_NOT_EXIST};
use rmq_wire::frame::{Encoding, FRAME_BYTES_MAX, FrameWriter};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::group::Members;
use super::requests;
use crate::link::Link;
use crate::routes::Identity;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(24);
/// Requests about single topics that are sent before their replies are read.
const WINDOW: usize = 128;
/// RocketMQ 5.1.4's ordinal. A name server of that age may be set to take a broker's registration for its
/// whole table (`deleteTopicWithBrokerRegistration`), so it is told of changes topic by topic.
const SINGLE_TOPICS_SINCE: i32 = 441;

/// Made as they are sent, so that a large table is never copied whole.
pub type Configs<'a> = Box<dyn Iterator<Item = requests::Listing> + Send + 'a>;

pub struct Session {
    link: Link,
    identity: Identity,
    last_opaque: i32,
    /// The name server's, once it has accepted a registration.
    server_version: Option<i32>,
    /// From the reply to the last registration.
    pub master: Option<Master>,
}

pub struct Master {
    pub address: String,
    pub ha_address: Option<String>,
}

impl Session {
    pub async fn open(address: &str, identity: Identity) -> Result<Self> {
        let dial = async {
            Link::dial(TcpStream::connect(address).await?, &identity.perimeter.tls, FRAME_BYTES_MAX).await
        };
        let link = timeout(CONNECT_TIMEOUT, dial).await.context("no answer")??;
        Ok(Self { link, identity, last_opaque: 0, server_version: None, master: None })
    }

    pub async fn closed(&mut self) -> io::Error {
        loop {
            if let Err(cause) = self.link.read().await {
                return cause;
            }
        }
    }

    /// Registers the broker with these topics, in as many requests as they need.
    pub async fn register(&mut self, topics: Configs<'_>, version: u64) -> Result<()> {
        let mut topics = topics.peekable();
        for index in 0.. {
            let part: Vec<_> = topics.by_ref().take(requests::TOPICS_PER_REQUEST).collect();
            let version = DataVersion {
                counter: version as i64,
                // It must differ from the last, or the name server keeps what it has.
                timestamp: (i64::from(self.identity.permission()) << 32) + index,
                state_version: self.identity.term as i64,
            };
            // Upstream takes a table of exactly one topic for an update, and refuses it from an unknown broker.
            if self.server_version.is_none() && part.len() == 1 {
                let greeting = DataVersion { timestamp: -1, ..version };
                self.call(requests::register(&self.identity, Vec::new(), greeting)).await?;
            }
            let reply = self.call(requests::register(&self.identity, part, version)).await?;
            self.server_version = Some(reply.version);
            let field = |name| reply.field(name).filter(|text| !text.is_empty()).map(str::to_owned);
            self.master =
                field("masterAddr").map(|address| Master { address, ha_address: field("haServerAddr") });
            if topics.peek().is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Only the reply to a registration names the master's HA address, so this registers for a moment.
    /// It does not while there is no master, since the name server might then make this broker act as one.
    pub async fn ask_for_master(&mut self) -> Result<()> {
        if self.members().await?.contains_key(&MASTER_ID) {
            self.register(Box::new(std::iter::empty()), 0).await?;
            self.unregister().await?;
        }
        Ok(())
    }

    pub async fn members(&mut self) -> Result<Members> {
        let reply = self.call_all(vec![requests::members(&self.identity)]).await?.remove(0);
        if reply.code != REQUEST_CODE_NOT_SUPPORTED {
            return Ok(body::decode::<MemberGroupBody>(&successful(reply)?.body)?
                .broker_member_group
                .broker_addrs);
        }
        // RocketMQ 4 tells only the members of all groups.
        let mut groups = self.brokers().await?.broker_addr_table;
        Ok(groups.remove(&self.identity.broker_name).unwrap_or_default().broker_addrs)
    }

    pub async fn brokers(&mut self) -> Result<ClusterInfo> {
        Ok(body::decode(&self.call(Request::new(GET_BROKER_CLUSTER_INFO)).await?.body)?)
    }

    /// Any answer will do: a name server that does not know heartbeats does not expect them.
    pub async fn beat(&mut self) -> Result<()> {
        self.call_all(vec![requests::heartbeat(&self.identity)]).await.map(drop)
    }

    /// Registers these ordinary topics, and leaves the others as they are.
    pub async fn update(&mut self, topics: Vec<TopicConfig>, version: u64) -> Result<()> {
        if topics.is_empty() || self.update_singly(&topics).await? {
            return Ok(());
        }
        self.register(Box::new(topics.into_iter().map(|topic| (topic, None))), version).await
    }

    /// Says whether the name server took them all.
    async fn update_singly(&mut self, topics: &[TopicConfig]) -> Result<bool> {
        if self.server_version < Some(SINGLE_TOPICS_SINCE) {
            return Ok(false);
        }
        for window in topics.chunks(WINDOW) {
            let updates = window.iter().map(|topic| requests::register_topic(&self.identity, topic));
            if self.call_all(updates.collect()).await?.iter().any(|reply| reply.code != SUCCESS) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Deletes those of the routes in which no broker has a queue. A refusal is let be: such a route leads nowhere.
    pub async fn delete_unserved_routes(&mut self, topics: &BTreeSet<String>) -> Result<()> {
        let is_unserved = |reply: &Reply| {
            let route = body::decode::<TopicRouteData>(&reply.body);
            reply.code == SUCCESS
                && route.is_ok_and(|route| !route.queue_datas.iter().any(|data| data.has_queues()))
        };
        for window in Vec::from_iter(topics).chunks(WINDOW) {
            let routes = self.call_all(window.iter().map(|topic| requests::route(topic)).collect()).await?;
            let unserved = window.iter().zip(&routes).filter(|(_, reply)| is_unserved(reply));
            self.call_all(unserved.map(|(topic, _)| requests::delete_route(&self.identity, topic)).collect())
                .await?;
        }
        Ok(())
    }

    /// Empty if no broker has the topic.
    pub async fn route(&mut self, topic: &str) -> Result<Vec<QueueData>> {
        let reply = self.call_all(vec![requests::route(topic)]).await?.remove(0);
        if reply.code == TOPIC_NOT_EXIST {
            return Ok(Vec::new());
        }
        Ok(body::decode::<TopicRouteData>(&successful(reply)?.body)?.queue_datas)
    }

    pub async fn unregister(&mut self) -> Result<()> {
        self.call(requests::unregister(&self.identity)).await.map(drop)
    }

    async fn call(&mut self, request: Request) -> Result<Reply> {
        Ok(successful(self.call_all(vec![request]).await?.remove(0))?)
    }

    /// Gives the replies in the order of the requests, which the name server may serve in any order.
    async fn call_all(&mut self, requests: Vec<Request>) -> Result<Vec<Reply>> {
        let (first, mut replies) = (self.last_opaque.wrapping_add(1), vec![None; requests.len()]);
        for request in requests {
            let request = self.identity.perimeter.node.iter().fold(request, Request::signed);
            self.last_opaque = self.last_opaque.wrapping_add(1);
            request.write(FrameWriter::request(
                &mut self.link.output,
                Encoding::Json,
                request.code,
                self.last_opaque,
            ));
        }
        let exchange = async {
            self.link.flush().await?;
            while replies.iter().any(Option::is_none) {
                let frame = self.link.read().await?;
                let place = replies.get_mut(frame.opaque.wrapping_sub(first) as usize);
                if let Some(place) = place.filter(|_| frame.is_response()) {
                    *place = Some(frame);
                }
            }
            anyhow::Ok(replies.into_iter().flatten().collect())
        };
        timeout(CALL_TIMEOUT, exchange).await.context("no answer")?
    }
}
