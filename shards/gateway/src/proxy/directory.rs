//! What the name servers know. The proxy connects to no address but theirs and those that they give.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::time::Duration;

use rmq_wire::body::{self, ClusterInfo, TopicRouteData};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{Frame, FrameWriter};

use super::Commons;
use super::cache::Cache;
use super::line::{Lines, Trouble, successful};

/// A client waits 3 s, and there may be another name server to ask.
const TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Master {
    pub name: Box<str>,
    pub address: Rc<str>,
    pub is_of_own_cluster: bool,
}

pub(crate) struct Directory {
    name_servers: Vec<String>,
    /// The one that answered last.
    preferred: Cell<usize>,
    cluster_name: String,
    lines: Lines,
    /// It has one entry.
    masters: Cache<Vec<Master>>,
    first_broker: OnceCell<Box<str>>,
    has_seen_another: Cell<bool>,
}

impl Directory {
    /// `name_servers` has at least one.
    pub fn asking(commons: &Rc<Commons>, name_servers: &[String], cluster_name: &str) -> Rc<Self> {
        Rc::new(Self {
            name_servers: name_servers.into(),
            preferred: Cell::new(fastrand::usize(..name_servers.len())),
            cluster_name: cluster_name.into(),
            lines: Lines::new(commons, None),
            masters: Cache::new(),
            first_broker: OnceCell::new(),
            has_seen_another: Cell::new(false),
        })
    }

    /// Asks anew.
    pub async fn route(&self, topic: &str) -> Result<TopicRouteData, Trouble> {
        let reply = self.ask(request::GET_ROUTEINFO_BY_TOPIC, |frame| frame.field("topic", topic)).await?;
        if reply.code == response::TOPIC_NOT_EXIST {
            let remark = format!("the topic {topic} has no route; create it with `rmq-shard topic create`");
            return Err(Trouble::Refused { code: reply.code, remark });
        }
        let route: TopicRouteData = body::decode(&successful(reply)?.body)?;
        route.broker_datas.iter().for_each(|broker| self.note_broker(&broker.broker_name));
        Ok(route)
    }

    /// Whether there has only ever been one. A broker that has gone may still be the one that a client means.
    pub fn has_one_broker(&self) -> bool {
        !self.has_seen_another.get()
    }

    fn note_broker(&self, name: &str) {
        let is_another = **self.first_broker.get_or_init(|| name.into()) != *name;
        self.has_seen_another.update(|seen| seen || is_another);
    }

    /// At least one. Those of the proxy's own cluster come first, and then the order is by name.
    pub async fn masters(self: &Rc<Self>) -> Result<Rc<Vec<Master>>, Trouble> {
        self.masters.get("", |_| self.clone().look_up_masters()).await
    }

    pub async fn address(self: &Rc<Self>, broker: &str) -> Result<Rc<str>, Trouble> {
        let find = |masters: Rc<Vec<Master>>| {
            masters.iter().find(|master| &*master.name == broker).map(|master| master.address.clone())
        };
        if let Some(address) = find(self.masters().await?) {
            return Ok(address);
        }
        find(self.masters.refresh("", |_| self.clone().look_up_masters()).await?).ok_or_else(|| {
            let name = &broker[..broker.floor_char_boundary(128)];
            Trouble::NotSent(format!(
                "the name servers know no master of the broker {name:?}; ask for the route again"
            ))
        })
    }

    /// For when a broker does not answer, and so may have moved.
    pub fn doubt(&self) {
        self.masters.doubt("");
    }

    async fn look_up_masters(self: Rc<Self>) -> Result<Vec<Master>, Trouble> {
        let reply = self.ask(request::GET_BROKER_CLUSTER_INFO, |frame| frame).await?;
        let info = successful(reply).and_then(|reply| Ok(body::decode::<ClusterInfo>(&reply.body)?));
        let info =
            info.map_err(|trouble| Trouble::NotSent(format!("the name server lists no brokers: {trouble}")))?;
        let mut brokers = Vec::from_iter(info.broker_addr_table.into_values());
        brokers.iter().for_each(|broker| self.note_broker(&broker.broker_name));
        brokers.sort_by_key(|broker| broker.cluster != self.cluster_name);
        let masters = Vec::from_iter(brokers.iter().filter_map(|broker| {
            Some(Master {
                name: broker.broker_name.as_str().into(),
                address: broker.master_address()?.into(),
                is_of_own_cluster: broker.cluster == self.cluster_name,
            })
        }));
        // So it is, too, for a while after a name server has started.
        if masters.is_empty() {
            return Err(Trouble::NotSent("no broker has registered with the name server; start one".into()));
        }
        Ok(masters)
    }

    async fn ask(
        &self,
        code: i32,
        fields: impl Fn(FrameWriter) -> FrameWriter,
    ) -> Result<Frame<'static>, Trouble> {
        let (first, count, mut failure) = (self.preferred.get(), self.name_servers.len(), String::new());
        for index in (first..first + count).map(|index| index % count) {
            let line = self.lines.to(&self.name_servers[index]);
            match line.call(code, TIMEOUT, |frame| fields(frame).finish(&[])).await {
                // Apache RocketMQ's says this while it is starting.
                Ok(reply) if reply.code == response::SYSTEM_ERROR => {
                    failure = Trouble::refused(&reply).to_string()
                }
                Ok(reply) => {
                    self.preferred.set(index);
                    return Ok(reply);
                }
                Err(trouble) => failure = trouble.to_string(),
            }
        }
        Err(Trouble::NotSent(format!("no name server answers ({failure}); check namesrvAddr")))
    }
}
