//! Topics and groups. The name servers know where a topic's queues are, and only brokers know the rest.

use std::rc::Rc;
use std::time::Duration;

use rmq_wire::body::{self, SubscriptionGroupConfig, TopicConfig, TopicRouteData};
use rmq_wire::code::request;
use serde::de::DeserializeOwned;

use crate::grpc::backend::{Group, Queues, Route};
use crate::proxy::Commons;
use crate::proxy::cache::Cache;
use crate::proxy::directory::Directory;
use crate::proxy::line::{Lines, Trouble, successful};

/// There may be another broker to ask.
const TIMEOUT: Duration = Duration::from_secs(3);
/// A route is listed queue by queue, so a server's number must not be trusted without bound.
const QUEUES_MAX: u32 = 1 << 16;

pub(super) struct Metadata {
    directory: Rc<Directory>,
    lines: Lines,
    routes: Cache<Route>,
    groups: Cache<Group>,
}

impl Metadata {
    pub fn new(commons: &Rc<Commons>, directory: &Rc<Directory>) -> Rc<Self> {
        let (directory, lines) = (directory.clone(), Lines::new(commons, None));
        Rc::new(Self { directory, lines, routes: Cache::new(), groups: Cache::new() })
    }

    pub async fn route(self: &Rc<Self>, topic: &str) -> Result<Rc<Route>, Trouble> {
        self.routes.get(topic, |last| self.clone().look_up_route(topic.to_owned(), last)).await
    }

    pub async fn group(self: &Rc<Self>, name: &str) -> Result<Rc<Group>, Trouble> {
        self.groups.get(name, |_| self.clone().look_up_group(name.to_owned())).await
    }

    pub fn doubt_route(&self, topic: &str) {
        self.routes.doubt(topic);
    }

    async fn look_up_route(self: Rc<Self>, topic: String, last: Option<Rc<Route>>) -> Result<Route, Trouble> {
        let brokers = match (self.directory.route(&topic).await, last) {
            (Ok(route), _) => queues_of_masters(route),
            // A name server that has just started knows nothing yet. The brokers will say if the topic is gone.
            (Err(trouble), Some(last)) if trouble.is_absence() => last.brokers.clone(),
            (Err(trouble @ Trouble::Unanswered(_)), _) => return Err(Trouble::NotSent(trouble.to_string())),
            (Err(trouble), _) => return Err(trouble),
        };
        let names = brokers.iter().map(|queues| &*queues.broker);
        let config: TopicConfig = self.ask_any(names, request::GET_TOPIC_CONFIG, "topic", &topic).await?;
        Ok(Route {
            accepted_types: Route::accepted_types(&config),
            is_compacted: config.is_compacted(),
            brokers,
        })
    }

    async fn look_up_group(self: Rc<Self>, name: String) -> Result<Group, Trouble> {
        let masters = self.directory.masters().await?;
        let names = masters.iter().map(|master| &*master.name);
        let config: SubscriptionGroupConfig =
            self.ask_any(names, request::GET_SUBSCRIPTIONGROUP_CONFIG, "group", &name).await?;
        Ok(Group::from(&config))
    }

    /// The first answer. There is no such thing only if every broker says so.
    async fn ask_any<T: DeserializeOwned>(
        &self,
        brokers: impl Iterator<Item = &str>,
        code: i32,
        field: &str,
        name: &str,
    ) -> Result<T, Trouble> {
        let (mut absence, mut failure) = (None, None);
        for broker in brokers {
            let asked = async {
                let line = self.lines.to(&self.directory.address(broker).await?);
                let reply = line.call(code, TIMEOUT, |frame| frame.field(field, name).finish(&[])).await;
                Ok(body::decode(&successful(reply.inspect_err(|_| self.directory.doubt())?)?.body)?)
            };
            match asked.await {
                Ok(config) => return Ok(config),
                Err(Trouble::Unanswered(cause)) => failure = Some(Trouble::NotSent(cause)),
                Err(trouble) if trouble.is_absence() => absence = Some(trouble),
                Err(trouble) => failure = Some(trouble),
            }
        }
        Err(failure
            .or(absence)
            .unwrap_or_else(|| Trouble::NotSent(format!("no master has the {field} {name}"))))
    }
}

fn queues_of_masters(route: TopicRouteData) -> Vec<Queues> {
    let served = route.queue_datas.iter().filter(|data| route.master_address(&data.broker_name).is_some());
    let mut brokers = Vec::from_iter(served.map(|data| {
        let [readable, writable] =
            [data.read_queue_nums, data.write_queue_nums].map(|count| count.min(QUEUES_MAX));
        Queues::new(data.broker_name.as_str().into(), data.perm, readable, writable)
    }));
    brokers.sort_by(|a, b| a.broker.cmp(&b.broker));
    brokers
}
