//! Keeps the broker registered with external name servers, and learns from them who else is in its group.

mod group;
#[cfg(test)]
mod group_tests;
mod lookup;
mod registrar;
mod requests;
mod session;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use group::Group;
pub use lookup::{answer_route_queries, ask_for_brokers};
use registrar::Registrar;
use rmq_engine::catalog::Catalog;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::routes::{Identity, Routes};

/// How often a slave that has not opened asks for its master's address, though the master seems the same.
const SCOUT_PERIOD: Duration = Duration::from_secs(5);

/// One task and one connection for each name server, so that none waits for another. Dropping it closes
/// the connections, which takes the broker out of the routes too.
pub struct Registration {
    stop: watch::Sender<()>,
    tasks: JoinSet<()>,
    group: Group,
}

impl Registration {
    /// Registers all topics now and every `period`, and those that changed whenever `topics_changed`
    /// is signalled. It must be called inside a tokio runtime, and returns at once.
    pub fn start(
        addresses: &[String],
        period: Duration,
        routes: &Arc<dyn Routes>,
        topics_changed: &watch::Receiver<()>,
    ) -> Self {
        Self::spawn(addresses, period, routes, topics_changed, true)
    }

    /// Finds the master for a slave that has not opened, and keeps that slave out of the routes.
    /// [`stop`](Self::stop) it before the slave registers.
    pub fn scout(addresses: &[String], identity: Identity) -> Self {
        let routes: Arc<dyn Routes> = Arc::new(Unopened(identity));
        Self::spawn(addresses, SCOUT_PERIOD, &routes, &watch::channel(()).1, false)
    }

    fn spawn(
        addresses: &[String],
        period: Duration,
        routes: &Arc<dyn Routes>,
        topics_changed: &watch::Receiver<()>,
        is_open: bool,
    ) -> Self {
        let (stop, stopped) = watch::channel(());
        let (group, witnesses) = group::witnessed_by(addresses.len());
        let mut tasks = JoinSet::new();
        for (address, witness) in addresses.iter().zip(witnesses) {
            let registrar = Registrar::new(address, period, routes, topics_changed, witness, is_open);
            tasks.spawn(registrar.run(stopped.clone()).in_current_span());
        }
        Self { stop, tasks, group }
    }

    pub fn group(&self) -> Group {
        self.group.clone()
    }

    /// Unregisters, taking at most a second.
    pub async fn stop(self) {
        drop(self.stop);
        self.tasks.join_all().await;
    }
}

struct Unopened(Identity);

impl Routes for Unopened {
    fn identity(&self) -> &Identity {
        &self.0
    }

    fn catalog(&self) -> Arc<Catalog> {
        Arc::default()
    }
}
