//! A broker's part in its group. It keeps one role from its launch until it is dropped.

pub(crate) mod follower;
mod in_sync;
pub(crate) mod master;
mod net;
mod role;
mod upkeep;

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arc_swap::{ArcSwap, ArcSwapOption};
use event_listener::Event;
use futures_util::future::join_all;
pub(crate) use net::Net;
use rmq_engine::member::{Member, Progress};
use rmq_replica::{Leading, Standing, Tally};
use rmq_store::{LogId, Position};
pub use role::{CommitRule, FollowerRole, FollowerStatus, MasterRole, Proposal, ReplicationStatus, Role};

use crate::core::HOME;
use crate::{BrokerError, Core, host};

/// What all cores share of it.
pub(crate) struct Replication {
    pub role: Role,
    /// On a master, once its logs are open.
    pub leading: OnceLock<Leading>,
    /// On a follower, once its disk has been read.
    pub progress: OnceLock<Progress>,
    pub wants_relaunch: AtomicBool,
    /// Notified when one of the three above is set.
    pub changed: Event,
    /// The followers in the set, as last decided.
    in_sync: ArcSwap<Vec<Member>>,
    master_address: ArcSwapOption<SocketAddr>,
    /// Callers that have not been given to a log yet.
    caller_count: AtomicUsize,
}

impl Replication {
    pub fn new(role: Role) -> Self {
        Self {
            role,
            leading: OnceLock::new(),
            progress: OnceLock::new(),
            wants_relaunch: AtomicBool::new(false),
            changed: Event::new(),
            in_sync: ArcSwap::default(),
            master_address: ArcSwapOption::empty(),
            caller_count: AtomicUsize::new(0),
        }
    }

    pub fn is_follower(&self) -> bool {
        matches!(self.role, Role::Follower(_))
    }

    pub fn master_address(&self) -> Option<SocketAddr> {
        self.master_address.load().as_deref().copied()
    }

    /// The role of a master whose commits may wait for followers.
    #[inline]
    pub fn awaiting_followers(&self) -> Option<&MasterRole> {
        match &self.role {
            Role::Master(role) if !matches!(role.commit, CommitRule::Alone) => Some(role),
            _ => None,
        }
    }

    /// Call before the shards can see the catalog's changes up to `end`.
    pub fn depend_on_catalog(&self, end: Position) {
        #[cfg(test)]
        if crate::sim::Bug::IgnoreCatalogGate.is_planted() {
            return;
        }
        if let Some(leading) = self.leading.get() {
            leading.catalog_end.fetch_max(end, Ordering::Release);
        }
    }

    pub async fn until<'a, T>(&'a self, check: impl Fn(&'a Self) -> Option<T>) -> T {
        loop {
            let changed = self.changed.listen();
            match check(self) {
                Some(value) => return value,
                None => changed.await,
            }
        }
    }
}

impl Core {
    pub fn is_follower(&self) -> bool {
        self.shared.replication.is_follower()
    }

    /// On a follower, where its master serves clients, while the catalog's link to it is up.
    pub fn master_address(&self) -> Option<SocketAddr> {
        self.shared.replication.master_address()
    }

    /// For a broker that has opened.
    pub async fn replication(self: &Rc<Self>) -> ReplicationStatus {
        let replication = &self.shared.replication;
        let standings = Standing::over_all(&self.on_every_tally(|tally| tally.standings(host::now())).await);
        let in_sync = replication.in_sync.load_full();
        let status = |Standing { member, address, lag_bytes, .. }| FollowerStatus {
            member,
            address,
            is_in_sync: in_sync.contains(&member),
            lag_bytes,
        };
        let measure = |core: Rc<Core>| {
            let shards = core.shards.get().into_iter().flatten();
            let bytes: u64 = shards.map(|shard| shard.store.appended() - shard.log.first_position()).sum();
            let first =
                core.shards.get().and_then(|shards| shards.first()).filter(|shard| shard.log == LogId(0));
            std::future::ready((bytes, first.map(|shard| shard.store.epochs())))
        };
        let cores = join_all((0..self.settings().cores.len()).map(|core| self.call(core, measure))).await;
        let examine = |core: Rc<Core>| {
            let troubles = core.shards.get().into_iter().flatten().map(|shard| {
                let refusal = shard.check_writable();
                let is_stalled =
                    matches!(refusal, Err(BrokerError::DiskStalled | BrokerError::ReplicasStalled));
                (is_stalled, shard.damaged_segment.get())
            });
            std::future::ready(Vec::from_iter(troubles))
        };
        let troubles = join_all((0..self.settings().cores.len()).map(|core| self.call(core, examine))).await;
        ReplicationStatus {
            is_stalled: troubles.iter().flatten().any(|&(is_stalled, _)| is_stalled),
            damaged_segments: troubles.iter().flatten().filter_map(|&(_, segment)| segment).collect(),
            me: replication.role.member(),
            followers: standings.into_iter().map(status).collect(),
            bytes: cores.iter().map(|(bytes, _)| bytes).sum(),
            epochs: cores.into_iter().find_map(|(_, epochs)| epochs).unwrap_or_default(),
            is_linked: self.master_address().is_some(),
        }
    }

    pub(crate) async fn suspect_segment(self: &Rc<Self>, segment: Position) {
        if let Some(LogId(shard)) =
            LogId::of(segment).filter(|log| usize::from(log.0) < self.catalog().shard_count())
        {
            self.call_shard(shard, move |shard| async move { shard.damaged_segment.set(Some(segment)) })
                .await;
        }
    }

    /// Where the log of shard 0 ends, whose epochs [`Core::replication`] gives.
    pub async fn first_log_end(self: &Rc<Self>) -> Position {
        self.call_shard(0, |shard| std::future::ready(shard.store.appended())).await
    }

    /// For the catalog and every shard.
    async fn on_every_tally<T: Send + 'static>(
        self: &Rc<Self>,
        job: impl Fn(&Tally) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let call = |core| {
            let job = job.clone();
            self.call(core, move |there| {
                let catalog = (core == HOME).then(|| &there.catalog_writer().tally);
                let shards = there.shards.get().into_iter().flatten().map(|shard| &shard.tally);
                std::future::ready(Vec::from_iter(catalog.into_iter().chain(shards).map(job)))
            })
        };
        join_all((0..self.settings().cores.len()).map(call)).await.into_iter().flatten().collect()
    }
}
