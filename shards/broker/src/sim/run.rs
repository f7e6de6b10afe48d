//! What outlives the processes of one seed: the disks' contents, the clock, the model and the broker's settings.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use rmq_sim::{Media, World};

use super::clock::WallClock;
use super::letter::Address;
use super::model::Model;
use crate::{Delays, Expiry, Flush, Limit, RetentionSettings, Settings, Tunables, Tuning, WaitSettings};

pub const CORES_MAX: usize = 3;
pub const LEVELS_MS: [i64; 4] = [5, 40, 300, 70_000];

pub struct Run {
    pub world: Rc<World>,
    pub clock: Rc<WallClock>,
    pub model: RefCell<Model>,
    /// The catalog's, and then each shard's.
    pub media: [Rc<RefCell<Media>>; 1 + CORES_MAX],
    pub store_id: u64,
    pub waits: WaitSettings,
    /// How long a delivered message is kept at least.
    pub kept: Duration,
    /// The queues of the clients' topics, once they exist.
    pub addresses: RefCell<Vec<Address>>,
    pub topic_count: Cell<u32>,
    /// Of all bodies, if they have one. A new message then often lies just where a lost one did.
    pub body_length: Cell<Option<usize>>,
    pub filters_by_sql: bool,
    /// Whether messages name light queues.
    pub dispatches: Cell<bool>,
}

impl Run {
    pub fn new(seed: u64, tracing: bool) -> Rc<Self> {
        let world = World::new(seed, tracing);
        // The broker chooses queues with it.
        fastrand::seed(seed);
        let clock = Rc::new(WallClock::new(world.clone()));
        let levels = LEVELS_MS.map(|ms| Duration::from_millis(ms as u64)).into();
        Rc::new(Self {
            model: Model::new(world.clone(), clock.clone()).into(),
            media: Default::default(),
            store_id: world.number(..),
            waits: WaitSettings {
                delays: Delays { levels, timer_max: Duration::from_secs(365 * 24 * 3600) },
                recall: true,
                transactions: true,
                check_after: Duration::from_millis(world.pick(&[40, 400, 4000])),
                check_interval: Duration::from_millis(world.pick(&[40, 400, 4000])),
                check_count_max: world.pick(&[1, 2, 5]),
            },
            kept: Duration::from_secs(world.pick(&[2, 20, 1200, 1 << 24])),
            addresses: RefCell::default(),
            topic_count: Cell::default(),
            body_length: world.one_in(4).then_some(100).into(),
            filters_by_sql: world.one_in(2),
            dispatches: Cell::default(),
            clock,
            world,
        })
    }

    /// For one life, whose disks take about `tick`.
    pub fn draw_settings(&self, tick: Duration) -> Settings {
        let world = &self.world;
        let interval = Duration::from_millis(world.pick(&[20, 500]));
        Settings {
            cores: vec![0; 1 + world.below(CORES_MAX)],
            cluster_name: "cluster".into(),
            broker_name: "broker".into(),
            store_host: ([127, 0, 0, 1], 10911).into(),
            region_id: "region".into(),
            trace_on: false,
            store_replies: false,
            cluster_topic: false,
            broker_topic: false,
            trace_topic: None,
            store_root: "store".into(),
            commit_log_roots: Vec::new(),
            in_memory: false,
            retention: RetentionSettings {
                period: (tick * world.pick(&[20, 200])).max(Duration::from_millis(20)),
                refuse_percent: 100,
                ..RetentionSettings::default()
            },
            segment_bytes: world.pick(&[24, 24, 32, 128]) << 10,
            flush: world.pick(&[Flush::Sync, Flush::Sync, Flush::Async { interval }]),
            flush_timeout: if world.one_in(5) { tick * 10 } else { Duration::from_secs(3600) },
            sync_spacing: Duration::ZERO,
            busy_poll: Duration::ZERO,
            message_bytes_max: 8 << 10,
            // It sizes the caches, the window of timers and the limits on state.
            memory_budget_bytes: world.pick(&[8 << 10, 64 << 10, 4 << 20]),
            memory_limit_bytes: 1 << 30,
            tuning: Tuning::from(Tunables {
                auto_create_topics: false,
                default_topic_queues: 1,
                expiry: Expiry { age: self.kept, hours: (0..24).collect(), crowded_percent: 0 },
                waits: self.waits.clone(),
                pull_from_memory: Limit { count: 32, bytes: 16 << 10 },
                pull_from_disk: Limit { count: world.pick(&[2, 32]), bytes: 8 << 10 },
                ..Tunables::default()
            }),
            heartbeat_timeout: Duration::from_secs(1 << 20),
            security: Default::default(),
            sensitive: Default::default(),
            standby: Default::default(),
        }
    }

    /// To a little before the next bucket of timers begins, or before it is loaded, so that lives cross those moments.
    pub fn step_to_a_bucket(&self, tick: Duration) {
        let ahead_ms = self.world.number(..=tick.as_millis() as u64 * 100 + 5) as i64;
        let target_ms = self.clock.now_ms() + ahead_ms + self.world.pick(&[0, 0, 60_000]);
        self.model.borrow_mut().step_clock((-target_ms).rem_euclid(1 << 20));
    }
}
