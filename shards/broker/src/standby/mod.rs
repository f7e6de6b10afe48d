//! What a follower does for clients, and what its master takes back from it.
//!
//! A follower's logs are the master's bytes. So what consumers do on it goes in a ledger beside each shard's log,
//! and from there to the master. `docs/slaves.md` has the rules.

mod escape;
mod hand_back;
mod held;
mod reads;
mod take_back;
mod timers;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwapOption;
pub(crate) use escape::WAIT_PROPERTIES;
use event_listener::Event;
use futures_util::future::{LocalBoxFuture, OptionFuture, join, join_all};
pub(crate) use held::ShardStandby;
use rmq_wire::message::Message;

use crate::broker::Shared;
use crate::core::HOME;
use crate::{Broker, BrokerError, Core};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StandbySettings {
    /// As configured, in a group with fixed roles.
    pub broker_id: u64,
    /// The group's master is elected, so a follower's clients may take it for the master, and it never stands in.
    pub is_elected: bool,
    pub acting_master: bool,
    pub remote_escape: bool,
    /// A master serves no consumer and ends no wait until its slaves have handed back what they hold.
    pub pre_online: bool,
    /// Each a `host:port`.
    pub name_servers: Vec<String>,
}

/// A follower's way to other brokers. An error is text for the operator.
pub trait Envoy {
    /// Ends when the master has passed `parcel` to [`Core::take_back`].
    fn hand_back(&self, master: SocketAddr, parcel: Vec<u8>) -> LocalBoxFuture<'_, Result<(), String>>;
    /// Ends when the master has called [`Core::note_handed_back`].
    fn report_done(&self, master: SocketAddr) -> LocalBoxFuture<'_, Result<(), String>>;
    /// Ends when the master of another group has stored the message in its topic.
    fn escape<'a>(&'a self, message: Message<'a>) -> LocalBoxFuture<'a, Result<(), String>>;
}

/// What all cores see.
#[derive(Default)]
pub(crate) struct SharedStandby {
    /// The ids that the name servers last listed for the group.
    members: ArcSwapOption<BTreeSet<u64>>,
    /// On a follower: the master has all that was done here without it.
    is_handed_back: AtomicBool,
    /// On a master: it is still waiting for its slaves.
    is_pre_online: AtomicBool,
    /// One of these has changed, or a slave has handed back.
    changed: Event,
}

#[derive(Default)]
pub(crate) struct CoreStandby {
    envoy: RefCell<Option<Rc<dyn Envoy>>>,
    /// On a master's home core, until it is online: the slaves that have handed back.
    returned: RefCell<BTreeSet<u64>>,
}

impl Broker {
    /// The broker ids of the group, as the name servers list them.
    pub fn note_members(&self, ids: BTreeSet<u64>) {
        self.shared.standby.members.store(Some(Arc::new(ids)));
        self.shared.standby.changed.notify(usize::MAX);
    }
}

impl Shared {
    /// Both the link and the name servers must say that the master has gone.
    fn is_acting_master(&self) -> bool {
        let settings = &self.settings.standby;
        settings.acting_master
            && !settings.is_elected
            && self.replication.is_follower()
            && self.replication.master_address().is_none()
            && self
                .standby
                .members
                .load()
                .as_ref()
                .is_some_and(|ids| ids.first() == Some(&settings.broker_id))
    }
}

impl Core {
    pub fn is_acting_master(&self) -> bool {
        self.shared.is_acting_master()
    }

    /// On a follower: whether a master may be taking progress that this copy lacks.
    pub fn may_have_master(&self) -> bool {
        self.settings().standby.is_elected
            || self.master_address().is_some()
            || self.shared.standby.members.load().as_ref().is_some_and(|ids| ids.contains(&0))
    }

    pub(crate) fn check_leases_kept(&self) -> Result<(), BrokerError> {
        if self.is_follower() && !self.is_acting_master() { Err(BrokerError::NotMaster) } else { Ok(()) }
    }

    /// Where a follower passes requests on to. Not before the master knows what this broker has done in its absence.
    pub fn relay_target(&self) -> Option<SocketAddr> {
        let is_ready =
            self.settings().standby.is_elected || self.shared.standby.is_handed_back.load(Ordering::Acquire);
        self.master_address().filter(|_| is_ready)
    }

    /// A follower's own work. Run it on every core, for as long as that serves clients.
    pub async fn stand_by(self: Rc<Self>, envoy: Rc<dyn Envoy>) {
        let settings = &self.settings().standby;
        let escapes = settings.acting_master && settings.remote_escape && !settings.is_elected;
        self.standby.envoy.replace(escapes.then(|| envoy.clone()));
        let shards = self.shards.get().into_iter().flatten().filter(|_| escapes);
        let waits = shards.map(|shard| join(shard.escape_timers(&*envoy), self.check_halves_acting(shard)));
        let hand_back = (self.index() == HOME).then(|| self.keep_handing_back(&*envoy));
        join(join_all(waits), OptionFuture::from(hand_back)).await;
        std::future::pending().await
    }
}
