//! The broker's part of MQTT: sessions, subscriptions, wills and retained messages. It knows no packet.
//!
//! A [`Link`] is a connected session, and lives on its connection's core. What must outlast it is logged on the shard of
//! its client id. `docs/mqtt.md` says what is promised.

mod dealer;
mod deliver;
mod inspect;
mod link;
mod parcel;
mod progress;
mod publish;
mod read;
mod resend;
mod retained;
mod routes;
mod seats;
mod start;
mod subscribe;
mod welcome;
mod will;

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arc_swap::ArcSwap;
use event_listener::Event;
pub use inspect::{ClientView, SessionView, Totals};
pub use link::{Farewell, Hello, Link};
pub use parcel::{Outlet, Parcel};
pub use publish::{Batch, Ticket};
use rmq_engine::mqtt::filters::Filters;
pub use rmq_engine::mqtt::letter::{self, Letter};
pub use rmq_engine::mqtt::session::{NEVER, Options, Will};
use rmq_engine::mqtt::state::{MqttRecord, MqttState};
pub use rmq_engine::mqtt::state::{Page, Retained};
pub use rmq_engine::mqtt::window::Ack;
pub use rmq_engine::mqtt::{Qos, topic};
use rmq_engine::shard_state::{ShardRecord, StateFull};
pub(crate) use start::{load, start};
pub use subscribe::{SendRetained, Wish};
pub use will::Notary;

use crate::shard::Shard;
use crate::{BrokerError, Core, Queue};

/// Reads that one core has under way for its clients. Each may bring one message of any size.
const READS_MAX: usize = 32;

#[derive(Default)]
pub(crate) struct SharedMqtt {
    filters: ArcSwap<Filters<Queue>>,
    last_holder: AtomicU64,
}

pub(crate) struct CoreMqtt {
    links: RefCell<BTreeMap<u64, Weak<Link>>>,
    next_link: Cell<u64>,
    /// About what the links' subscriptions take.
    subscription_bytes: Cell<usize>,
    reads: async_lock::Semaphore,
    office: will::Office,
    received: Cell<u64>,
    delivered: Cell<u64>,
    /// Only on the home core: how many sessions have each shared subscription.
    share_counts: RefCell<BTreeMap<Arc<str>, usize>>,
}

impl Default for CoreMqtt {
    fn default() -> Self {
        let (links, next_link, subscription_bytes, received, delivered, share_counts) = Default::default();
        let (reads, office) = (async_lock::Semaphore::new(READS_MAX), Default::default());
        Self { links, next_link, subscription_bytes, reads, office, received, delivered, share_counts }
    }
}

#[derive(Default)]
pub(crate) struct ShardMqtt {
    /// By client id. Whoever has the seat may change the session.
    seats: RefCell<BTreeMap<Arc<str>, seats::Seat>>,
    dealers: RefCell<BTreeMap<Arc<str>, Rc<dealer::Dealer>>>,
    due_changed: Event,
    is_watching_sessions: Cell<bool>,
    is_watching_retained: Cell<bool>,
    warnings: rmq_runtime::Throttle,
}

impl Core {
    /// Of a topic or filter that has been checked.
    fn queue_of_filter(&self, written: &str) -> Result<Queue, BrokerError> {
        self.light_queue(&topic::light_name(topic::unshared(written)))
    }

    /// Placed as a light queue is, so that it stays when the store gains shards.
    fn shard_of_client(&self, client: &str) -> Result<u8, BrokerError> {
        Ok(self.queue_of_filter(&crc32fast::hash(client.as_bytes()).to_string())?.shard)
    }

    fn check_mqtt_bytes(&self, what: &'static str, bytes: usize) -> Result<(), BrokerError> {
        let count_max = self.settings().mqtt_bytes_max();
        if bytes <= count_max { Ok(()) } else { Err(StateFull { what, count_max }.into()) }
    }
}

#[cfg(test)]
impl Core {
    pub(crate) fn holds_no_mqtt_session(&self) -> bool {
        let is_clear = |shard: &Rc<Shard>| {
            let (state, mqtt) = (shard.mqtt_state(), &shard.mqtt);
            (state.session_totals(), state.receipt_count(), state.share_names().count()) == ((0, 0), 0, 0)
                && mqtt.seats.borrow().is_empty()
                && mqtt.dealers.borrow().is_empty()
        };
        self.shards.get().into_iter().flatten().all(is_clear)
            && self.shared.mqtt.filters.load().is_empty()
            && self.mqtt.share_counts.borrow().is_empty()
            && self.mqtt.subscription_bytes.get() == 0
    }
}

impl Shard {
    fn mqtt_state(&self) -> Ref<'_, MqttState> {
        Ref::map(self.store.machine(), |machine| &machine.0.mqtt)
    }

    fn log_mqtt(&self, record: MqttRecord) -> Result<(), BrokerError> {
        let record = ShardRecord::Mqtt(record).encode();
        if self.is_follower() {
            Err(BrokerError::NotMaster)
        } else if record.len() + RECORD_OVERHEAD_BYTES > self.store.append_bytes_max() {
            Err(too_large_for_a_segment())
        } else {
            Ok(self.store.append_state(&record).map(drop)?)
        }
    }
}

/// More than the log adds to a state record.
const RECORD_OVERHEAD_BYTES: usize = 64;

fn too_large_for_a_segment() -> BrokerError {
    BrokerError::IllegalMessage("it does not fit a segment of the log; raise mappedFileSizeCommitLog".into())
}
