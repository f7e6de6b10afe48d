//! Keeps one name server up to date.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rmq_engine::catalog::{Catalog, Topic};
use rmq_wire::body::MASTER_ID;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::group::{View, Witness};
use super::requests;
use super::session::{Configs, Session};
use crate::routes::Routes;

/// A name server also forgets a broker whose connection closes, so the stop need not wait long.
const UNREGISTER_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_FIRST: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(3);
/// Upstream unregisters by address and in the background, so the end of a broker's last life may undo the
/// registration of this one. The first looks at the group come quickly, to mend that.
const LOOK_FIRST: Duration = Duration::from_millis(10);
const LOOK_MAX: Duration = Duration::from_millis(500);

pub struct Registrar {
    address: String,
    period: Duration,
    routes: Arc<dyn Routes>,
    topics_changed: watch::Receiver<()>,
    witness: Witness,
    is_open: bool,
    /// The catalog that the name server has been told, or is being told.
    told: Arc<Catalog>,
    /// The catalog's version when a topic last changed. While it stands, a name server keeps what an
    /// operator has changed there, as with `mqadmin wipeWritePerm`.
    told_version: u64,
    told_permission: u32,
    /// Topics whose routes are still to be withdrawn. They outlast a broken connection.
    deleted: BTreeSet<String>,
}

impl Registrar {
    pub fn new(
        address: &str,
        period: Duration,
        routes: &Arc<dyn Routes>,
        topics_changed: &watch::Receiver<()>,
        witness: Witness,
        is_open: bool,
    ) -> Self {
        Self {
            address: address.into(),
            period,
            routes: routes.clone(),
            topics_changed: topics_changed.clone(),
            witness,
            is_open,
            told: routes.catalog(),
            told_version: routes.catalog().version(),
            told_permission: routes.identity().permission(),
            deleted: BTreeSet::new(),
        }
    }

    pub async fn run(mut self, mut stopped: watch::Receiver<()>) {
        let mut session = None;
        tokio::select! {
            never = self.keep_registered(&mut session) => match never {},
            _ = stopped.changed() => {}
        }
        if let Some(session) = session.as_mut().filter(|_| self.is_open) {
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
    async fn keep_registered(&mut self, session: &mut Option<Session>) -> Infallible {
        let mut retry = RETRY_FIRST;
        loop {
            let Err(cause): Result<Infallible> = async {
                let session =
                    session.insert(Session::open(&self.address, self.routes.identity().clone()).await?);
                self.register(session, Scope::All).await?;
                if self.is_open {
                    tracing::info!("registered with the name server {}", self.address);
                }
                retry = RETRY_FIRST;
                self.renew(session).await
            }
            .await;
            *session = None;
            self.witness.report(None);
            if retry == RETRY_FIRST {
                let remedy = match cause.downcast_ref() {
                    Some(rmq_client::Error::Refused { .. }) => "",
                    _ => {
                        ". Start that name server, or pass --set namesrvAddr= (without -n) to use the embedded one"
                    }
                };
                let (address, cause) = (&self.address, cause.to_string());
                tracing::warn!("not registered with the name server {address}: {cause:?}; retrying{remedy}");
            }
            sleep(retry).await;
            retry = RETRY_MAX.min(retry * 2);
        }
    }

    async fn renew(&mut self, session: &mut Session) -> Result<Infallible> {
        let identity = self.routes.identity().clone();
        let (beats, is_master) = (identity.acting_master && self.is_open, identity.broker_id == MASTER_ID);
        let now = Instant::now();
        let (mut all_due, mut beat_due, mut look_due) = (now + self.period, now, now);
        let mut look_gap = LOOK_FIRST;
        loop {
            tokio::select! {
                biased;
                // Noticed at once, since our routes went with the connection.
                cause = session.closed() => return Err(cause.into()),
                () = sleep_until(all_due) => {
                    self.register(session, Scope::All).await?;
                    all_due = Instant::now() + self.period;
                }
                Ok(()) = self.witness.doubts.changed() => (all_due, look_due) = (now, now),
                () = sleep_until(beat_due), if beats => {
                    session.beat().await?;
                    beat_due = Instant::now() + identity.heartbeat_period;
                }
                () = sleep_until(look_due), if identity.has_peers() => {
                    self.look_at_group(session).await?;
                    (look_due, look_gap) = (Instant::now() + look_gap, LOOK_MAX.min(look_gap * 2));
                }
                // A name server takes a single topic from anybody, so only the master may send one.
                Ok(()) = self.topics_changed.changed(), if is_master => self.register(session, Scope::Changed).await?,
            }
        }
    }

    async fn look_at_group(&mut self, session: &mut Session) -> Result<()> {
        let mut members = session.members().await?;
        let identity = self.routes.identity();
        let is_left_out = match members.get(&identity.broker_id) {
            None => true,
            // The name server keeps the later term. Of two brokers with one fixed id, neither is the right one.
            Some(holder) => *holder != identity.address && identity.term > 0,
        };
        let master = members.get(&MASTER_ID).filter(|_| identity.broker_id != MASTER_ID);
        if master.is_none() {
            session.master = None;
        }
        let is_master_new = master != session.master.as_ref().map(|known| &known.address);
        if is_master_new || (is_left_out && self.is_open) {
            self.register(session, Scope::All).await?;
            members = session.members().await?;
        }
        let master_ha_address = session.master.as_ref().and_then(|master| master.ha_address.clone());
        self.witness.report(Some(View { members, master_ha_address }));
        Ok(())
    }

    async fn register(&mut self, session: &mut Session, scope: Scope) -> Result<()> {
        if !self.is_open {
            return session.ask_for_master().await;
        }
        self.topics_changed.mark_unchanged();
        let permission = self.routes.identity().permission();
        let scope = if std::mem::replace(&mut self.told_permission, permission) == permission {
            scope
        } else {
            Scope::All
        };
        let earlier = std::mem::replace(&mut self.told, self.routes.catalog());
        let changed: BTreeSet<&str> = self.told.topics_changed_since(&earlier).collect();
        for &name in &changed {
            self.told_version = self.told.version();
            match self.told.topic(name) {
                Some(_) => self.deleted.remove(name),
                None => self.deleted.insert(name.to_owned()),
            };
        }
        if self.routes.identity().broker_id != MASTER_ID {
            self.deleted.clear();
        }
        let (catalog, deleted) = (&self.told, &self.deleted);
        // Only a whole registration can carry a mapping, or take one away.
        let is_static = |name: &&str| catalog.mapping(name).or(earlier.mapping(name)).is_some();
        match if changed.iter().any(is_static) { Scope::All } else { scope } {
            Scope::All => session.register(configs(catalog.topics(), deleted), self.told_version).await?,
            Scope::Changed => {
                let topics = configs(changed.iter().filter_map(|name| catalog.topic(name)), deleted);
                session.update(topics.map(|it| it.0).collect(), self.told_version).await?;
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
    let withdrawn = deleted.iter().map(|name| (requests::withdrawn(name), None));
    Box::new(
        topics
            .map(|topic| (topic.config.clone(), topic.mapping.as_ref().map(|it| it.info())))
            .chain(withdrawn),
    )
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    All,
    Changed,
}
