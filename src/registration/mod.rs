//! Keeps the broker registered with external name servers.

mod lookup;
mod requests;
mod session;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
pub use lookup::answer_route_queries;
use rmq_engine::catalog::{Catalog, Topic};
use session::{Configs, Session};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::routes::Routes;

/// A name server also forgets a broker whose connection closes, so the stop need not wait long.
const UNREGISTER_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_FIRST: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(3);

/// One task and one connection for each name server, so that none waits for another.
pub struct Registration {
    stop: watch::Sender<()>,
    tasks: JoinSet<()>,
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
        let (stop, stopped) = watch::channel(());
        let mut tasks = JoinSet::new();
        for address in addresses {
            let registrar = Registrar {
                address: address.clone(),
                period,
                routes: routes.clone(),
                topics_changed: topics_changed.clone(),
                session: None,
                told: routes.catalog(),
                told_version: routes.catalog().version(),
                deleted: BTreeSet::new(),
            };
            tasks.spawn(registrar.run(stopped.clone()));
        }
        Self { stop, tasks }
    }

    /// Unregisters, taking at most a second.
    pub async fn stop(self) {
        drop(self.stop);
        self.tasks.join_all().await;
    }
}

struct Registrar {
    address: String,
    period: Duration,
    routes: Arc<dyn Routes>,
    topics_changed: watch::Receiver<()>,
    session: Option<Session>,
    /// The catalog that the name server has been told, or is being told.
    told: Arc<Catalog>,
    /// The catalog's version when a topic last changed. While it stands, a name server keeps what an
    /// operator has changed there, as with `mqadmin wipeWritePerm`.
    told_version: u64,
    /// Topics whose routes are still to be withdrawn. They outlast a broken connection.
    deleted: BTreeSet<String>,
}

impl Registrar {
    async fn run(mut self, mut stopped: watch::Receiver<()>) {
        tokio::select! {
            never = self.keep_registered() => match never {},
            _ = stopped.changed() => {}
        }
        if let Some(session) = &mut self.session {
            let unregistered = timeout(UNREGISTER_TIMEOUT, session.unregister()).await;
            if let Err(cause) = unregistered.context("no answer").flatten() {
                tracing::warn!(
                    "cannot unregister from the name server {}: {:?}",
                    self.address,
                    cause.to_string()
                );
            }
        }
    }

    /// Logs each outage once, and each recovery.
    async fn keep_registered(&mut self) -> Infallible {
        let mut retry = RETRY_FIRST;
        loop {
            let outcome = self.connect().await;
            let Err(cause) = match outcome {
                Ok(()) => {
                    tracing::info!("registered with the name server {}", self.address);
                    retry = RETRY_FIRST;
                    self.renew().await
                }
                Err(cause) => Err(cause),
            };
            self.session = None;
            if retry == RETRY_FIRST {
                tracing::warn!(
                    "not registered with the name server {}: {:?}; retrying. Start that name server, or pass \
                     --set namesrvAddr= (without -n) to use the embedded one",
                    self.address,
                    cause.to_string()
                );
            }
            sleep(retry).await;
            retry = RETRY_MAX.min(retry * 2);
        }
    }

    async fn connect(&mut self) -> Result<()> {
        self.session = Some(Session::open(&self.address, self.routes.identity().clone()).await?);
        self.register(Scope::All).await
    }

    async fn renew(&mut self) -> Result<Infallible> {
        let mut due = Instant::now() + self.period;
        loop {
            let session = self.session.as_mut().context("not connected")?;
            let scope = tokio::select! {
                biased;
                // Noticed at once, since our routes went with the connection.
                cause = session.closed() => return Err(cause.into()),
                () = sleep_until(due) => Scope::All,
                Ok(()) = self.topics_changed.changed() => Scope::Changed,
            };
            self.register(scope).await?;
            if scope == Scope::All {
                due = Instant::now() + self.period;
            }
        }
    }

    async fn register(&mut self, scope: Scope) -> Result<()> {
        self.topics_changed.mark_unchanged();
        let earlier = std::mem::replace(&mut self.told, self.routes.catalog());
        let changed: BTreeSet<&str> = self.told.topics_changed_since(&earlier).collect();
        for &name in &changed {
            self.told_version = self.told.version();
            match self.told.topic(name) {
                Some(_) => self.deleted.remove(name),
                None => self.deleted.insert(name.to_owned()),
            };
        }
        let session = self.session.as_mut().context("not connected")?;
        let (catalog, deleted) = (&self.told, &self.deleted);
        match scope {
            Scope::All => session.register(configs(catalog.topics(), deleted), self.told_version).await?,
            Scope::Changed => {
                let topics =
                    configs(changed.iter().filter_map(|name| catalog.topic(name)), deleted).collect();
                session.update(topics, self.told_version).await?;
            }
        }
        session.delete_unserved_routes(&self.deleted).await?;
        self.deleted.clear();
        Ok(())
    }
}

fn configs<'a>(
    topics: impl Iterator<Item = &'a Topic> + Send + 'a,
    deleted: &'a BTreeSet<String>,
) -> Configs<'a> {
    let withdrawn = deleted.iter().map(|name| requests::withdrawn(name));
    Box::new(topics.map(|topic| topic.config.clone()).chain(withdrawn))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    All,
    Changed,
}
