//! A controller: a Raft member, its watch over the brokers, and the port that serves peers, brokers and mqadmin.

mod admin;
mod connection;
mod duty;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmq_engine::election::{Rules, Watch};
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::raft::Node;
use crate::{ServerSettings, StartError};

/// Dropping it stops it too, but only [`stop`](Self::stop) waits until the folder is free.
pub struct Server {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
}

struct Shared {
    settings: ServerSettings,
    node: Node,
    started: Instant,
    watch: Mutex<Watch>,
    /// How many connections each broker's process has open, by its group and run.
    connections: Mutex<HashMap<(String, u64), usize>>,
    /// Tells the leader that the watch has news.
    news: Notify,
    is_active: watch::Sender<bool>,
    notifies_brokers: AtomicBool,
    complained_at: Mutex<Option<Instant>>,
}

impl Server {
    /// Returns once the folder is read. The other members need not be up.
    pub async fn start(settings: ServerSettings, listener: TcpListener) -> Result<Self, StartError> {
        let node = Node::start(&settings).await?;
        if settings.unclean_election {
            warn_of_unclean_election();
        }
        let shared = Arc::new(Shared {
            node,
            started: Instant::now(),
            watch: Mutex::new(Watch::new(Rules {
                unclean_election: settings.unclean_election,
                ..Rules::default()
            })),
            connections: Mutex::default(),
            news: Notify::new(),
            is_active: watch::Sender::new(false),
            notifies_brokers: AtomicBool::new(settings.notifies_brokers),
            complained_at: Mutex::default(),
            settings,
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(connection::accept(shared.clone(), listener));
        let on_duty = shared.clone();
        tasks.spawn(async move {
            tokio::join!(on_duty.node.take_part(), on_duty.track_leadership(), on_duty.govern());
        });
        Ok(Self { shared, tasks })
    }

    /// Whether this is the member that decides.
    #[cfg(test)]
    pub(crate) fn is_active(&self) -> bool {
        *self.shared.is_active.borrow()
    }

    /// Ends if this member can no longer take part, as after a failed write. The process should then stop.
    pub async fn failure(&self) -> std::io::Error {
        let cause = self.shared.node.failure().await;
        std::io::Error::other(format!("the controller has stopped: {cause}. Check its disk, then restart"))
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.shared.node.stop().await;
    }
}

impl Shared {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }
}

fn warn_of_unclean_election() {
    tracing::warn!(
        "enableElectUncleanMaster is on: a broker that lacks acknowledged messages may be elected, and they are then lost"
    );
}
