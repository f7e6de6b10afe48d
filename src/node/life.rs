//! One life: a broker in one role, with its gateway and its registration.

use std::cell::{OnceCell, RefCell};
use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use rmq_broker::{Broker, Catalog, Role, StartError, StoreError};
use rmq_gateway::Gateway;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{Instrument, Span};

use super::{Node, announce, settings};
use crate::config::{Config, Mode, NameServer};
use crate::listeners::{self, ClientPorts};
use crate::monitor::Monitor;
use crate::namesrv;
use crate::registration::{Group, Registration, answer_route_queries};
use crate::routes::{Identity, Routes};

/// Less than the 30 s after which Kubernetes kills a pod.
const STOP_TIMEOUT: Duration = Duration::from_secs(25);
/// A change of role takes far less. Past it, clients are turned away, so that they try another broker.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(2);
const MARK_PATIENCE: Duration = Duration::from_millis(200);

pub struct Life {
    pub broker: Arc<Broker>,
    identity: Identity,
    /// Logged once it serves.
    news: Option<String>,
    gateway: OnceCell<Gateway>,
    registration: RefCell<Option<Registration>>,
    /// What the name servers say of the group, from the moment that the life has registered.
    pub group: watch::Sender<Option<Group>>,
}

/// Why a life ended by itself.
pub enum Ending {
    /// A follower must start again in the same role.
    Relaunch,
    CannotOpen(StartError),
    CannotWrite(StoreError),
}

impl Life {
    /// Claims the store and starts the cores. `identity` is what the life will register as.
    pub async fn launch(
        node: &mut Node,
        role: Role,
        identity: Identity,
        news: Option<String>,
    ) -> Result<Self, StartError> {
        let settings = settings::for_broker(&node.config, node.monitor.trail());
        let broker = Arc::new(off_this_thread(move || Broker::launch(settings, role)).await?);
        if let Some(started) = node.host.started.take() {
            let _ = started.send(());
        }
        let (gateway, registration) = Default::default();
        Ok(Self { broker, identity, news, gateway, registration, group: watch::Sender::default() })
    }

    /// Opens the broker and then serves. It is called once, and cancelled when the role changes.
    pub async fn run(&self, node: &mut Node) -> Ending {
        let Node { config, host, listeners, monitor, to_tuner, has_served, closed_since } = node;
        let serve = async {
            // A lone broker's recovery does end, and its clients have nowhere else to go.
            let is_alone = config.replication.mode == Mode::AsyncMaster;
            let deadline = *closed_since.get_or_insert_with(Instant::now) + BACKLOG_PATIENCE;
            let turn_away = async {
                sleep_until(deadline).await;
                listeners.clients.turn_away().await
            };
            tokio::select! {
                biased;
                opened = self.broker.opened() => opened?,
                never = turn_away, if !is_alone => match never {},
            }
            *closed_since = None;
            let is_first = !std::mem::replace(has_served, true);
            let (settings, rules) = (
                settings::for_gateway(config, to_tuner.clone()),
                config.grpc.as_ref().map(|grpc| grpc.rules),
            );
            self.gateway.get_or_init(|| Gateway::start_with(&self.broker, settings, rules));
            Ok(self.serve(config, monitor, &mut listeners.clients, host.file_limit, is_first).await)
        };
        let followers = listeners::accept_followers(listeners.followers.as_ref(), &self.broker);
        tokio::select! {
            biased;
            failure = self.broker.failure() => Ending::CannotWrite(failure),
            () = self.broker.relaunch_wanted() => Ending::Relaunch,
            Err(error) = serve => Ending::CannotOpen(error),
            never = followers => match never {},
        }
    }

    async fn serve(
        &self,
        config: &Config,
        monitor: &Monitor,
        ports: &mut ClientPorts,
        file_limit: u64,
        is_first: bool,
    ) -> Infallible {
        let (broker, gateway) = (&self.broker, self.gateway.get().expect("a life that has opened"));
        let routes: Arc<dyn Routes> =
            Arc::new(BrokerRoutes { identity: self.identity.clone(), broker: Arc::downgrade(broker) });
        let (topics_changed, topic_changes) = watch::channel(());
        let mut lookups = JoinSet::new();
        if let NameServer::External { addresses, register_period } = &config.name_server {
            let answer =
                answer_route_queries(addresses.clone(), self.identity.clone(), broker.route_queries());
            lookups.spawn(answer.in_current_span());
            let registration = Registration::start(addresses, *register_period, &routes, &topic_changes);
            self.group.send_replace(Some(registration.group()));
            self.registration.replace(Some(registration));
        }
        if is_first {
            announce::ready(config, broker, ports);
        }
        self.news.iter().for_each(|news| tracing::info!("{news}"));

        let (connections_max, name_server_connections_max) =
            listeners::connections_max(file_limit, broker.catalog().shard_count());
        // Only a broker with one life has it.
        let name_server = ports.name_server.take();
        let name_server = async {
            let Some(listener) = name_server else { return pending().await };
            namesrv::serve(listener, routes, config.perimeter.clone(), name_server_connections_max).await
        };
        let group = self.group.borrow().clone();
        monitor.console.attend(gateway.agency());
        tokio::select! {
            never = ports.accept(gateway, connections_max) => never,
            never = name_server => never,
            never = monitor.attend(broker, gateway.probe()) => never,
            never = relay_members(broker, group) => never,
            never = relay_changes(broker, topics_changed) => never,
        }
    }

    pub fn has_opened(&self) -> bool {
        self.gateway.get().is_some()
    }

    /// Ends the life at once. Requests in flight get no answer: their outcome is unknown, and closing says just that.
    pub async fn abandon(self) -> Result<()> {
        let Self { broker, gateway, registration, .. } = self;
        let was_open = gateway.get().is_some();
        drop((gateway, registration));
        if was_open && broker.is_follower() {
            // It may be about to lead. Its marks then keep damage in the last batches from passing for a tear.
            let _ = timeout(MARK_PATIENCE, broker.flush()).await;
        }
        within_stop_timeout(release(broker)).await
    }

    /// Leaves the routes, answers what was asked, and syncs the logs. A master's `hand_over` comes when its clients
    /// have their answers, or have had `drain_max` for them.
    pub async fn finish(self, drain_max: Duration, hand_over: impl Future<Output = ()>) -> Result<()> {
        tracing::info!("stopping");
        let Self { broker, gateway, registration, .. } = self;
        let kept =
            if broker.settings().in_memory { "and nothing is kept" } else { "with every message synced" };
        let synced = within_stop_timeout(async {
            if let Some(registration) = registration.into_inner() {
                registration.stop().await;
            }
            let Some(gateway) = gateway.into_inner() else {
                hand_over.await;
                return Ok(());
            };
            let _ = timeout(drain_max, gateway.stop()).await;
            hand_over.await;
            broker.flush().await.context("cannot sync the log")
        });
        if let Err(error) = synced.await.flatten() {
            discard(broker);
            return Err(error);
        }
        within_stop_timeout(release(broker)).await?;
        tracing::info!("stopped, {kept}");
        Ok(())
    }

    /// Ends the life, and gives the reason for the node to stop.
    pub fn fail(self, ending: Ending) -> Error {
        discard(self.broker);
        match ending {
            Ending::Relaunch => unreachable!("only a follower asks for it, and is launched again"),
            Ending::CannotOpen(error) => error.into(),
            Ending::CannotWrite(failure) => Error::new(failure)
                .context("stopping, since the log cannot be written; what was acknowledged is safe"),
        }
    }
}

async fn within_stop_timeout<T>(work: impl Future<Output = T>) -> Result<T> {
    timeout(STOP_TIMEOUT, work).await.map_err(|_| {
        anyhow!("the disk has not finished its writes in {STOP_TIMEOUT:?}; stopping without them")
    })
}

/// Ends when the cores have stopped, and the store is free.
async fn release(mut broker: Arc<Broker>) {
    loop {
        match Arc::try_unwrap(broker) {
            Ok(broker) => return off_this_thread(move || drop(broker)).await,
            // A task that was aborted has yet to be dropped.
            Err(shared) => broker = shared,
        }
        sleep(Duration::from_millis(1)).await;
    }
}

/// Waits for nothing, as the cores may be waiting for a disk that has failed.
fn discard(broker: Arc<Broker>) {
    std::thread::spawn(move || drop(broker));
}

/// Runs blocking work on a thread that no runtime waits for when it stops.
pub async fn off_this_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let ((answer, answered), span) = (oneshot::channel(), Span::current());
    std::thread::spawn(move || drop(answer.send(span.in_scope(work))));
    answered.await.expect("the thread has printed why it panicked")
}

/// While no name server answers, the last list stands.
async fn relay_members(broker: &Broker, group: Option<Group>) -> Infallible {
    let Some(Group { mut members, .. }) = group else { return pending().await };
    loop {
        if let Some(members) = &*members.borrow_and_update() {
            broker.note_members(members.keys().filter_map(|&id| u64::try_from(id).ok()).collect());
        }
        if members.changed().await.is_err() {
            return pending().await;
        }
    }
}

async fn relay_changes(broker: &Broker, changed: watch::Sender<()>) -> Infallible {
    let mut next_change = broker.catalog_changed();
    loop {
        next_change.await;
        // Listening again comes first, so that no change falls between two signals.
        next_change = broker.catalog_changed();
        changed.send_replace(());
    }
}

/// It does not keep the broker alive, and is read no more once the life has ended.
struct BrokerRoutes {
    identity: Identity,
    broker: Weak<Broker>,
}

impl Routes for BrokerRoutes {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.broker.upgrade().map(|broker| broker.catalog()).unwrap_or_default()
    }
}
