//! The follower's end of a link: bringing a closed log into line with the master's, and then keeping it so.

mod files;
mod open;
mod stream;

use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub use open::Opened;
use rmq_engine::member::Member;
use rmq_guard::Perimeter;
use rmq_store::{Disk, LogId, Machine, Store, StoreId};
pub use stream::Ending;

use crate::catalog_gate::CatalogGate;
use crate::link::PATIENCE;
use crate::message::{Down, Hello, Up, Welcome, Wish};
use crate::{Host, Link, LinkError};

const RETRY_MIN: Duration = Duration::from_millis(10);
const RETRY_MAX: Duration = Duration::from_millis(200);
/// A change of master takes less, and is not worth a warning.
const QUIET_FOR: Duration = Duration::from_secs(2);
const WARN_EVERY: Duration = Duration::from_secs(30);

/// What all logs of a follower share.
pub struct Following {
    group: String,
    /// 0 where the configuration names the master.
    term: u64,
    member: Member,
    is_learner: bool,
    master: Option<SocketAddr>,
    perimeter: Perimeter,
    gate: CatalogGate,
    warned_at: Mutex<Option<Instant>>,
}

/// A link on which the master has said how to go on.
pub struct Meeting<H: Host> {
    link: Link<H>,
    welcome: Welcome,
}

impl<H: Host> Meeting<H> {
    pub fn shard_count(&self) -> usize {
        self.welcome.shard_count.into()
    }
}

impl Following {
    pub fn new(
        group: String,
        term: u64,
        member: Member,
        is_learner: bool,
        master: Option<SocketAddr>,
        perimeter: Perimeter,
    ) -> Self {
        Self {
            group,
            term,
            member,
            is_learner,
            master,
            perimeter,
            gate: CatalogGate::default(),
            warned_at: Mutex::default(),
        }
    }

    async fn call<H: Host>(
        &self,
        log: LogId,
        store: Option<StoreId>,
        wish: Wish,
    ) -> Result<Link<H>, LinkError> {
        let Some(master) = self.master else { return std::future::pending().await };
        let mut link = Link::dial(master, &self.perimeter, log).await?;
        let Self { term, member, is_learner, .. } = *self;
        let hello =
            Hello { group: self.group.clone(), term, member, is_learner, store: store.map(|id| id.0), wish };
        link.writer.send(&Up::Hello(hello)).await?;
        Ok(link)
    }

    /// `store` is the log, if it could be opened. One that `is_full` only asks whether it can go on from what its disk has.
    async fn meet<H: Host, D: Disk, M: Machine>(
        &self,
        log: LogId,
        id: Option<StoreId>,
        store: Option<&Store<D, M>>,
        is_full: bool,
    ) -> Result<Meeting<H>, LinkError> {
        let holdings = match store {
            Some(store) if is_full => Some(store.written_holdings().await),
            Some(store) => Some(store.holdings().await),
            None => None,
        };
        let mut link = self.call(log, id, Wish::Follow(holdings)).await?;
        // A master that is starting answers once it has read its logs.
        let welcome = match link.reader.receive(PATIENCE / 10).await?.0 {
            Down::Welcome(welcome) => welcome,
            Down::Refused(reason) => return Err(LinkError::Refused(reason)),
            _ => return Err(LinkError::Malformed),
        };
        // Only an election can give up what was committed.
        match store.map_or(0, |store| store.durable_point().saturating_sub(welcome.shared_end)) {
            lost @ 1.. if self.term == 0 => Err(LinkError::Ahead(lost)),
            _ => Ok(Meeting { link, welcome }),
        }
    }

    /// Waits a little, the longer the trouble has lasted.
    async fn back_off<H: Host>(&self, error: &LinkError, since: Instant) {
        let now = H::now();
        let is_notable =
            now - since >= QUIET_FOR || matches!(error, LinkError::Stranger | LinkError::Ahead(_));
        if let Some(master) = self.master.filter(|_| is_notable) {
            let warned_at = &mut *self.warned_at.lock().expect("a panic aborts");
            if warned_at.is_none_or(|at| now - at >= WARN_EVERY) {
                *warned_at = Some(now);
                tracing::warn!("cannot follow the master at {master}: {error}. Trying again");
            }
        }
        H::sleep(((now - since) / 8).clamp(RETRY_MIN, RETRY_MAX)).await;
    }
}
