//! What the metrics and the console read of a broker. Each core and shard counts for itself, with nothing shared,
//! and is asked only when somebody looks. The asking thread adds the answers up.
//!
//! Counts are since the broker took its role.

mod clients;
mod counters;
mod lags;
mod status;
mod waits;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

pub use clients::Connections;
use counters::Counters;
pub use counters::{Counted, MessageKind, Spread};
use event_listener::Event;
use futures_lite::FutureExt;
use futures_util::future::join_all;
pub use lags::GroupLag;
use rmq_engine::traffic::Amount;
use rmq_runtime::Latencies;
use rmq_store::StoreGauges;
pub use status::Status;
pub use waits::WaitGauges;

use crate::cleanup::volume::Volume;
use crate::shard::Shard;
use crate::{Broker, BrokerError, Core, ReplicationStatus, host};

/// After this a reading goes by what the disk said last, since a stalled one is when it is needed most.
const DISK_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Gauges {
    pub cores: Vec<CoreGauges>,
    pub shards: Vec<ShardGauges>,
    /// With each follower's lag, over all shards.
    pub replication: ReplicationStatus,
}

/// Of the clients whose connections are on one core, whichever shards they use.
#[derive(Clone, Copy, Debug, Default)]
pub struct CoreGauges {
    pub cpu: usize,
    /// What its thread has used. It sleeps when it has no work, so the rate of this is its load.
    pub busy: Duration,
    /// The bytes of both are those of whole records.
    pub sent: Amount,
    pub consumed: Amount,
    /// For each send, from its check until it is committed or given up.
    pub send_latency: Latencies,
}

#[derive(Clone, Debug)]
pub struct ShardGauges {
    pub index: u8,
    pub core: usize,
    pub store: StoreGauges,
    /// `None` for a store in memory.
    pub disk: Option<DiskGauges>,
    /// When the oldest message in its log was stored.
    pub oldest_stored_ms: Option<i64>,
    /// Why it refuses sends now. A follower has none for being one.
    pub refusal: Option<BrokerError>,
    pub is_damaged: bool,
    /// Each linked follower's id, and the bytes that it lacks of this shard.
    pub follower_lags: Vec<(u64, u64)>,
}

/// Of a whole file system.
#[derive(Clone, Copy, Debug)]
pub struct DiskGauges {
    pub device: u64,
    pub used_bytes: u64,
    pub free_bytes: u64,
}

impl Gauges {
    /// Over all cores. Its `cpu` means nothing.
    pub fn total(&self) -> CoreGauges {
        let mut total = CoreGauges::default();
        for core in &self.cores {
            total.busy += core.busy;
            total.sent += core.sent;
            total.consumed += core.consumed;
            total.send_latency += &core.send_latency;
        }
        total
    }

    /// Over all shards.
    pub fn sync_latency(&self) -> Latencies {
        let mut total = Latencies::default();
        self.shards.iter().for_each(|shard| total += &shard.store.counts.sync_latency);
        total
    }
}

#[derive(Default)]
pub(crate) struct CoreMeter {
    pub sent: RefCell<Amount>,
    pub consumed: RefCell<Amount>,
    pub send_latency: RefCell<Latencies>,
    pub counters: Counters,
    marks: status::Marks,
}

/// What a shard keeps between readings.
#[derive(Default)]
pub(crate) struct ShardMeter {
    is_asking_disk: Cell<bool>,
    disk_answered: Event,
    volume: Cell<Option<Volume>>,
    oldest_stored_ms: Cell<Option<i64>>,
    /// Held by a pass over the offsets.
    known_times: async_lock::Mutex<lags::Times>,
    census: waits::Census,
}

/// Its methods here are for a broker that has opened.
impl Broker {
    /// Its cost does not depend on the number of topics or groups.
    pub async fn gauges(&self) -> Gauges {
        let cores = self.on_every_core(async |core| CoreGauges {
            cpu: core.settings().cores[core.index()],
            busy: rmq_runtime::thread_cpu_time(),
            sent: *core.meter.sent.borrow(),
            consumed: *core.meter.consumed.borrow(),
            send_latency: *core.meter.send_latency.borrow(),
        });
        let shards = self.on_every_shard(Shard::gauges);
        let (cores, shards, replication) =
            futures_util::future::join3(cores, shards, self.replication()).await;
        Gauges { cores, shards, replication }
    }

    /// Ends when every core has had a turn. It may be called before the broker has opened.
    pub async fn ping(&self) {
        self.on_every_core(async |_| ()).await;
    }

    async fn on_every_core<F: Future<Output: Send> + 'static>(
        &self,
        start: impl FnOnce(Rc<Core>) -> F + Copy + Send + 'static,
    ) -> Vec<F::Output> {
        join_all((0..self.settings().cores.len()).map(|core| self.run_on(core, start))).await
    }

    async fn on_every_shard<F: Future<Output: Send> + 'static>(
        &self,
        start: impl FnOnce(Rc<Shard>) -> F + Copy + Send + 'static,
    ) -> Vec<F::Output> {
        let core_count = self.settings().cores.len();
        let run = |index| self.run_on(index % core_count, move |core| start(core.shard(index as u8)));
        join_all((0..self.catalog().shard_count()).map(run)).await
    }
}

impl Shard {
    async fn ask_disk(self: Rc<Self>) {
        self.meter.volume.set(self.volume().await);
        let oldest = self.store.oldest_stored_ms().await;
        self.meter.oldest_stored_ms.set(oldest.map_err(|error| self.read_fault(error)).ok().flatten());
        self.meter.is_asking_disk.set(false);
        self.meter.disk_answered.notify(usize::MAX);
    }

    async fn gauges(self: Rc<Self>) -> ShardGauges {
        let answered = self.meter.disk_answered.listen();
        if !self.meter.is_asking_disk.replace(true) {
            host::spawn(self.clone().ask_disk());
        }
        answered.or(host::sleep(DISK_PATIENCE)).await;
        let refusal = self.refusal.borrow().clone().or(self.check_writable().err());
        let standings = self.tally.standings(host::now());
        ShardGauges {
            index: self.log.0,
            core: usize::from(self.log.0) % self.shared.settings.cores.len(),
            store: self.store.gauges(),
            disk: self.meter.volume.get().map(|it| DiskGauges {
                device: it.device,
                used_bytes: it.used_bytes,
                free_bytes: it.free_bytes,
            }),
            oldest_stored_ms: self.meter.oldest_stored_ms.get(),
            refusal: refusal.filter(|_| !self.is_follower()),
            is_damaged: self.damaged_segment.get().is_some(),
            follower_lags: standings.iter().map(|it| (it.member.id, it.lag_bytes)).collect(),
        }
    }
}
