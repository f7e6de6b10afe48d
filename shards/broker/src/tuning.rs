//! The settings that can change while a broker runs.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Cache};
use rmq_engine::pop::assignment::RequestMode;
use rmq_engine::waits::delay::Delays;
use rmq_store::Limit;
use rmq_wire::body::{PERM_READ, PERM_WRITE};

use crate::{BrokerError, Core};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tunables {
    pub permission: u32,
    pub auto_create_topics: bool,
    pub default_topic_queues: u32,
    pub auto_create_groups: bool,
    pub expiry: Expiry,
    pub waits: WaitSettings,
    pub pull_from_memory: Limit,
    pub pull_from_disk: Limit,
    /// How far behind a consumer must be to be sent to a slave. `None` keeps all on the master.
    pub slow_reader_bytes: Option<u64>,
    pub sql_filters: bool,
    pub notify_rebalance: bool,
    /// For a group that has none of its own for the topic.
    pub request_mode: RequestMode,
    /// Whether a higher priority is the more urgent.
    pub priority_ascending: bool,
    /// Of pairs of a client and a lite topic.
    pub lite_subscriptions_max: usize,
    /// A client that has not repeated its lite topics for this long loses them.
    pub lite_timeout: Duration,
}

impl Tunables {
    /// From memory and from the disk, for a consumer that asks for `count_max` messages.
    pub fn pull_limits(&self, count_max: usize) -> (Limit, Limit) {
        let limit = |limit: Limit| Limit { count: limit.count.min(count_max), ..limit };
        (limit(self.pull_from_memory), limit(self.pull_from_disk))
    }
}

/// For topics that have no time of their own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub age: Duration,
    /// The local hours in which `age` is enforced. On a file system over `crowded_percent` full it is at all hours.
    pub hours: Vec<u8>,
    pub crowded_percent: u8,
}

/// Timers and transactions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitSettings {
    pub delays: Delays,
    pub recall: bool,
    pub transactions: bool,
    /// From a half message to its first check, unless it asks for another time.
    pub check_after: Duration,
    pub check_interval: Duration,
    pub check_count_max: u32,
}

/// For a broker that has no configuration, as in a test: everything is allowed, and nothing expires.
impl Default for Tunables {
    fn default() -> Self {
        let (minute, pull) = (Duration::from_secs(60), Limit { count: 32, bytes: 256 << 10 });
        Self {
            permission: PERM_READ | PERM_WRITE,
            auto_create_topics: true,
            default_topic_queues: 8,
            auto_create_groups: true,
            expiry: Expiry {
                age: Duration::from_secs(u32::MAX.into()),
                hours: Vec::new(),
                crowded_percent: 100,
            },
            waits: WaitSettings {
                delays: Delays { levels: vec![minute], timer_max: minute },
                recall: true,
                transactions: true,
                check_after: minute,
                check_interval: minute,
                check_count_max: 1,
            },
            pull_from_memory: pull,
            pull_from_disk: pull,
            slow_reader_bytes: None,
            sql_filters: true,
            notify_rebalance: false,
            request_mode: RequestMode::default(),
            priority_ascending: true,
            lite_subscriptions_max: usize::MAX,
            lite_timeout: Duration::MAX,
        }
    }
}

/// The [`Tunables`] that hold now. Its clones see every change.
#[derive(Clone, Debug, Default)]
pub struct Tuning(Arc<ArcSwap<Tunables>>);

impl Tuning {
    /// It writes no shared memory, as long as the result is not held across a wait.
    pub fn get(&self) -> impl Deref<Target = Arc<Tunables>> + use<> {
        self.0.load()
    }

    /// A broker that runs must then be told, by [`Core::heed_tuning`].
    pub fn set(&self, tunables: Tunables) {
        self.0.store(Arc::new(tunables));
    }
}

impl From<Tunables> for Tuning {
    fn from(tunables: Tunables) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(tunables)))
    }
}

impl PartialEq for Tuning {
    fn eq(&self, other: &Self) -> bool {
        *self.get() == *other.get()
    }
}

impl Eq for Tuning {}

/// One core's hold on the [`Tunables`]. While they stand, reading them is a comparison of two pointers.
pub(crate) struct CoreTuning {
    latest: Cache<Arc<ArcSwap<Tunables>>, Arc<Tunables>>,
    #[expect(clippy::redundant_allocation, reason = "a clone must not write a count that other cores share")]
    held: Rc<Arc<Tunables>>,
}

impl CoreTuning {
    pub fn new(Tuning(shared): &Tuning) -> RefCell<Self> {
        Self { latest: Cache::new(shared.clone()), held: shared.load_full().into() }.into()
    }
}

impl Core {
    #[inline]
    pub fn tunables(&self) -> impl Deref<Target = Arc<Tunables>> + use<> {
        let CoreTuning { latest, held } = &mut *self.tuning.borrow_mut();
        let latest = latest.load();
        if !Arc::ptr_eq(latest, held) {
            *held = Rc::new(latest.clone());
        }
        held.clone()
    }

    /// Brings the routes into line with the tunables. A follower has its master's.
    pub async fn heed_tuning(self: &Rc<Self>) -> Result<(), BrokerError> {
        // Those who publish routes listen for this.
        self.shared.catalog_changed.notify(usize::MAX);
        if self.is_follower() {
            return Ok(());
        }
        let shared = self.shared.clone();
        self.change_catalog(move |catalog| catalog.put_built_in(shared.settings.template_topic()))
            .await
            .map(drop)
    }
}
