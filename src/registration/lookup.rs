//! Asks external name servers which brokers hold a topic, so that an assignment covers all of them.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use rmq_broker::RouteQueries;
use rmq_wire::body::{ClusterInfo, QueueData};
use tokio::time::{Instant, timeout};

use super::session::Session;
use crate::routes::Identity;

/// A client waits 3 s for its assignment.
const TIMEOUT: Duration = Duration::from_secs(1);
/// An answer, or an outage, stands for this long, so that a group's rebalance costs one look-up.
const FRESH: Duration = Duration::from_secs(1);
const ROUTES_MAX: usize = 10_000;

/// While no name server answers, the last known route stands.
pub async fn answer_route_queries(addresses: Vec<String>, identity: Identity, queries: RouteQueries) {
    let mut servers = NameServers { addresses, identity, session: None, down_until: Instant::now() };
    let mut routes: HashMap<String, (Instant, Vec<QueueData>)> = HashMap::new();
    while let Some(query) = queries.next().await {
        if routes.get(&query.topic).is_none_or(|(learned_at, _)| learned_at.elapsed() >= FRESH) {
            if routes.len() >= ROUTES_MAX {
                routes.clear();
            }
            if let Some(queues) = servers.route(&query.topic).await {
                routes.insert(query.topic.clone(), (Instant::now(), queues));
            }
        }
        if let Some((_, queues)) = routes.get(&query.topic).filter(|(_, queues)| !queues.is_empty()) {
            query.answer(queues.clone());
        }
    }
}

/// What each name server says of all brokers.
pub async fn ask_for_brokers(addresses: &[String], identity: &Identity) -> Vec<Result<ClusterInfo>> {
    let ask = async |address: &String| {
        let answer = async { Session::open(address, identity.clone()).await?.brokers().await };
        timeout(TIMEOUT, answer).await.context("no answer").flatten()
    };
    join_all(addresses.iter().map(ask)).await
}

struct NameServers {
    /// The first is the one in use.
    addresses: Vec<String>,
    identity: Identity,
    session: Option<Session>,
    down_until: Instant,
}

impl NameServers {
    async fn route(&mut self, topic: &str) -> Option<Vec<QueueData>> {
        if Instant::now() < self.down_until {
            return None;
        }
        // A name server closes an idle connection, so the one in use gets a second try.
        for _ in 0..self.addresses.len() + usize::from(self.session.is_some()) {
            match timeout(TIMEOUT, self.ask(topic)).await.context("no answer").flatten() {
                Ok(queues) => return Some(queues),
                Err(cause) => tracing::debug!("no route from {}: {:?}", self.addresses[0], cause.to_string()),
            }
            self.addresses.rotate_left(1);
        }
        self.down_until = Instant::now() + FRESH;
        None
    }

    async fn ask(&mut self, topic: &str) -> Result<Vec<QueueData>> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Session::open(&self.addresses[0], self.identity.clone()).await?,
        };
        let queues = session.route(topic).await?;
        self.session = Some(session);
        Ok(queues)
    }
}
