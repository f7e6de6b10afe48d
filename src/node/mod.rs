//! One broker's place in its group: a series of lives, each in one role, on the same store and ports.
//!
//! It runs on the control thread, which accepts connections and talks to name servers and controllers. No message
//! passes through it. It has no process globals, so a process can run several.

mod announce;
mod elected;
mod fixed;
mod life;
mod member_file;
mod settings;
mod tuner;

use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use crate::config::{Config, Mode};
use crate::listeners::Listeners;
use crate::monitor::Monitor;
pub use member_file::distrust;
pub use settings::for_broker as broker_settings;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// What the process gives a node.
pub struct Host {
    /// How many files and sockets it may have open.
    pub file_limit: u64,
    /// Told once the ports are bound and the store is claimed. A follower may open much later.
    pub started: Option<oneshot::Sender<()>>,
}

/// What outlasts a life. Dropping it closes the ports.
struct Node {
    config: Config,
    host: Host,
    listeners: Listeners,
    monitor: Rc<Monitor>,
    to_tuner: async_channel::Sender<rmq_gateway::SettingsRequest>,
    has_served: bool,
    /// Since when clients have had no gateway.
    closed_since: Option<Instant>,
}

/// It is not polled again once it has ended.
type Stop<'a> = Pin<&'a mut dyn Future<Output = ()>>;

/// Ends after `stop`, or when the broker cannot go on. It must be polled to its end.
pub async fn run(config: Config, host: Host, stop: impl Future<Output = ()>) -> Result<()> {
    let (mut listeners, monitor) = (Listeners::bind(&config)?, Monitor::new(&config)?);
    let http = listeners.http.take();
    let (to_tuner, requests) = async_channel::bounded(1);
    let tuner = tuner::serve(config.changes.clone(), config.tuning.clone(), requests);
    let node = Node {
        config,
        host,
        listeners,
        monitor: monitor.clone(),
        to_tuner,
        has_served: false,
        closed_since: None,
    };
    let stop = pin!(stop);
    tokio::select! {
        outcome = take_role(node, stop) => outcome,
        never = tuner => match never {},
        never = monitor.run(http) => match never {},
    }
}

async fn take_role(node: Node, stop: Stop<'_>) -> Result<()> {
    match node.config.replication.mode.clone() {
        Mode::AsyncMaster => fixed::lead(node, rmq_broker::CommitRule::Alone, stop).await,
        Mode::SyncMaster { copies } => {
            fixed::lead(node, rmq_broker::CommitRule::Fixed { copies }, stop).await
        }
        Mode::Slave { master } => fixed::follow(node, master, stop).await,
        Mode::Elected(election) => elected::take_part(node, election, stop).await,
    }
}

/// The addresses of a master, IPv4 first. There are none while its name does not resolve.
async fn look_up(master: &str, warnings: &rmq_runtime::Throttle) -> Vec<SocketAddr> {
    let found = timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host(master)).await.ok().and_then(Result::ok);
    let mut addresses = Vec::from_iter(found.into_iter().flatten());
    addresses.sort_by_key(SocketAddr::is_ipv6);
    if addresses.is_empty() && warnings.allows() {
        tracing::warn!(
            "the master's address, {master:?}, does not resolve; check haMasterAddress, or its brokerIP2"
        );
    }
    addresses
}
