//! What the console and the metrics show of MQTT.

use std::future::ready;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

use super::retained::is_live;
use super::{Page, Qos};
use crate::shard::now_ms;
use crate::{BrokerError, Core};

/// Of one session's subscriptions.
const SHOWN_MAX: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub clients: u64,
    /// Those that are stored.
    pub sessions: u64,
    pub session_bytes: u64,
    pub retained: u64,
    pub retained_bytes: u64,
    /// Messages from clients and to them, since the broker took its role.
    pub received: u64,
    pub delivered: u64,
}

#[derive(Clone, Debug)]
pub struct ClientView {
    pub client: Arc<str>,
    pub user: String,
    pub peer: SocketAddr,
    pub protocol: &'static str,
    pub connected_at_ms: i64,
    pub expiry_seconds: u32,
    pub in_flight: usize,
    pub subscription_count: usize,
    /// The first few.
    pub subscriptions: Vec<(Arc<str>, Qos)>,
}

#[derive(Clone, Debug)]
pub struct SessionView {
    pub client: Arc<str>,
    pub user: String,
    /// `None` while its client is connected.
    pub left_at_ms: Option<i64>,
    pub ends_at_ms: Option<i64>,
    pub will_topic: Option<String>,
    pub in_flight: usize,
    pub subscription_count: usize,
    /// The first few.
    pub subscriptions: Vec<(Arc<str>, Qos)>,
}

impl Core {
    pub async fn mqtt_totals(self: &Rc<Self>) -> Totals {
        let of_core = |core: Rc<Core>| {
            let (mqtt, mut totals) = (&core.mqtt, Totals::default());
            (totals.received, totals.delivered) = (mqtt.received.get(), mqtt.delivered.get());
            totals.clients = mqtt.links.borrow().len() as u64;
            for shard in core.shards.get().into_iter().flatten() {
                let (sessions, retained) =
                    (shard.mqtt_state().session_totals(), shard.mqtt_state().retained_totals());
                totals.sessions += sessions.0 as u64;
                totals.session_bytes += sessions.1 as u64;
                totals.retained += retained.0 as u64;
                totals.retained_bytes += retained.1 as u64;
            }
            ready(totals)
        };
        let all = join_all((0..self.settings().cores.len()).map(|core| self.call(core, of_core))).await;
        let sum = |field: fn(&Totals) -> u64| all.iter().map(field).sum();
        Totals {
            clients: sum(|it| it.clients),
            sessions: sum(|it| it.sessions),
            session_bytes: sum(|it| it.session_bytes),
            retained: sum(|it| it.retained),
            retained_bytes: sum(|it| it.retained_bytes),
            received: sum(|it| it.received),
            delivered: sum(|it| it.delivered),
        }
    }

    /// The first `count_max` whose ids begin with `prefix`, by id.
    pub async fn mqtt_clients(self: &Rc<Self>, prefix: &str, count_max: usize) -> Vec<ClientView> {
        let list = |index| {
            let prefix = prefix.to_owned();
            self.call(index, move |core| {
                let mut links =
                    Vec::from_iter(core.mqtt.links.borrow().values().filter_map(|link| link.upgrade()));
                links.retain(|link| link.client().starts_with(&prefix));
                if links.len() > count_max {
                    links.select_nth_unstable_by(count_max, |one, other| one.client().cmp(other.client()));
                }
                ready(Vec::from_iter(links.iter().take(count_max).map(|link| {
                    let state = link.state.borrow();
                    let subscriptions = state.feeds.values().map(|feed| &feed.subscription).take(SHOWN_MAX);
                    ClientView {
                        client: link.hello.client.clone(),
                        user: link.hello.user.clone(),
                        peer: link.peer,
                        protocol: link.hello.protocol,
                        connected_at_ms: link.connected_at_ms,
                        expiry_seconds: link.hello.expiry_seconds,
                        in_flight: state.window.flights().len(),
                        subscription_count: state.feeds.len(),
                        subscriptions: subscriptions.map(|it| (it.filter.clone(), it.options.qos)).collect(),
                    }
                })))
            })
        };
        let mut views = join_all((0..self.settings().cores.len()).map(list)).await.concat();
        views.sort_by(|one, other| one.client.cmp(&other.client));
        views.truncate(count_max);
        views
    }

    /// The same, of those that are stored.
    pub async fn mqtt_sessions(self: &Rc<Self>, prefix: &str, count_max: usize) -> Vec<SessionView> {
        let prefix = prefix.to_owned();
        let lists = self.on_shards(move |shard| {
            let state = shard.mqtt_state();
            let sessions = state.sessions_from(&prefix).take_while(|(client, _)| client.starts_with(&prefix));
            ready(Vec::from_iter(sessions.take(count_max).map(|(client, session)| {
                let subscriptions = session.subscriptions.values().take(SHOWN_MAX);
                SessionView {
                    client: client.clone(),
                    user: session.user.clone(),
                    left_at_ms: session.left_at_ms,
                    ends_at_ms: session.ends_at_ms(),
                    will_topic: session.will.as_ref().map(|will| will.letter.topic.to_string()),
                    in_flight: session.flights.len(),
                    subscription_count: session.subscriptions.len(),
                    subscriptions: subscriptions.map(|it| (it.filter.clone(), it.options.qos)).collect(),
                }
            })))
        });
        let mut views = lists.await.concat();
        views.sort_by(|one, other| one.client.cmp(&other.client));
        views.truncate(count_max);
        views
    }

    /// The same, by topic.
    pub async fn mqtt_retained(self: &Rc<Self>, prefix: &str, count_max: usize) -> Page {
        let prefix = prefix.to_owned();
        let pages = self.on_shards(move |shard| {
            let (catalog, now_ms) = (shard.shared.catalog.load(), now_ms());
            ready(
                shard
                    .mqtt_state()
                    .retained_page((&prefix, ""), count_max, |it| is_live(&catalog, it, now_ms)),
            )
        });
        let mut page = Page::merge(pages.await);
        page.messages.truncate(count_max);
        page
    }

    /// Closes the client's connection, sends its will, and ends its session. Says whether it had either.
    pub async fn mqtt_remove_session(self: &Rc<Self>, client: &str) -> Result<bool, BrokerError> {
        if self.is_follower() {
            return Err(BrokerError::NotMaster);
        }
        let (shard, client) = (self.shard_of_client(client)?, Arc::from(client));
        self.call_shard(shard, move |shard| shard.remove_session(client)).await
    }
}
