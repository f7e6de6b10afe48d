//! A second scenario, for queues whose offsets and records do not go one to one: batches, which span offsets, and
//! compacted queues, which have gaps. Its lives end by kills and power losses, on a disk that fails and fills up.

mod checks;
mod clients;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use rmq_sim::{Executor, Media, SimDisk, Tally, World, fill_and_free};

use super::life::{Life, until};
use super::model::Ledger;
use crate::file::Kind;
use crate::{Epoch, Flush, LogId, Options, Position, QueueKey, Store, StoreError, StoreId};

/// Seeds with both of these bits run this scenario.
pub const SPANS: u64 = 3 << 33;

const BATCHES: QueueKey = QueueKey { topic: 0, queue: 0 };
const COMPACTED: [QueueKey; 3] =
    [QueueKey { topic: 1, queue: 0 }, QueueKey { topic: 1, queue: 1 }, QueueKey { topic: 2, queue: 0 }];
const TOMBSTONE_TIME: Duration = Duration::from_secs(20);

/// The model of one message. Its place in its queue's list is its offset.
#[derive(Clone)]
struct Sent {
    /// No other message of the run has it.
    number: u32,
    key: u64,
    /// A tombstone has none.
    body_bytes: usize,
    position: Position,
    /// Where its record ends.
    end: Position,
    starts_record: bool,
    /// When it was sent or, if it has been, last read.
    seen_ms: i64,
}

/// What outlives the processes of one seed.
struct Run {
    queues: RefCell<BTreeMap<QueueKey, Vec<Sent>>>,
    sent_count: Cell<u32>,
    key_count: u64,
    /// All before this position was acknowledged, and must come back.
    promised: Cell<Position>,
}

struct Process {
    run: Rc<Run>,
    world: Rc<World>,
    disk: SimDisk,
    store: Store<SimDisk, Ledger>,
    flush: Flush,
}

/// Panics at the first broken promise.
pub fn simulate(seed: u64, tracing: bool) -> Tally {
    let world = World::new(seed, tracing);
    let queues =
        RefCell::new(COMPACTED.into_iter().chain([BATCHES]).map(|queue| (queue, Vec::new())).collect());
    let key_count = world.pick(&[3, 20, 200]);
    let run = Rc::new(Run { queues, sent_count: Cell::new(0), key_count, promised: Cell::new(0) });
    let (media, life_count) = (Rc::<RefCell<Media>>::default(), world.number(4..12) as u32);
    let mut options = Options {
        store: StoreId(world.number(..)),
        log: LogId(world.pick(&[0, 1])),
        create: true,
        flush: world.pick(&[Flush::Sync, Flush::Sync, Flush::Async { interval: Duration::from_millis(20) }]),
        segment_bytes: world.pick(&[24, 32, 64]) << 10,
        segment_entries_max: world.pick(&[8, 64, 1 << 20]),
        log_cache_bytes: world.pick(&[0, 1 << 20]),
        index_cache_bytes: world.pick(&[0, 16 << 20]),
        backlog_cache_bytes: world.pick(&[0, 256 << 10]),
    };
    for counter in 1..=life_count {
        let disk = SimDisk::new(world.clone(), media.clone());
        let mut life =
            Life { archive: disk.clone(), disk: disk.clone(), executor: Executor::new(world.clone()) };
        let opened = life.finish("a start", Store::open(disk.clone(), Ledger::default(), options.clone()));
        let store = opened.unwrap_or_else(|error| panic!("refused to start: {error}"));
        options.create = false;
        let process =
            Rc::new(Process { run: run.clone(), world: world.clone(), disk, store, flush: options.flush });
        process.check_recovery();
        let has_ended = process.start(Epoch { counter, id: world.number(..) });
        if counter == life_count {
            life.finish("compaction", async move { process.come_to_rest().await });
            break;
        }
        life.disk.failure_odds.set(world.one_in(5).then(|| world.pick(&[100, 400])));
        world.spawn(fill_and_free(life.disk.clone(), Rc::new(Cell::new(world.one_in(6)))));
        process.start_clients();
        life.run(world.number(..4000), until(life.disk.clone(), move || has_ended.get()));
        drop((process, life));
        end_life(&world, &mut media.borrow_mut());
    }
    world.tally.take()
}

fn end_life(world: &World, media: &mut Media) {
    if world.one_in(2) {
        world.trace(format_args!("POWER LOSS"));
        media.lose_power(world);
    }
    if world.one_in(4) {
        for segment in Kind::Index.positions(&media.names()) {
            media.tamper(rmq_sim::NameChange { unlink: Some(Kind::Index.name(segment)), link: None });
        }
    }
}

impl Process {
    /// The flag is set when the store gives up.
    fn start(self: &Rc<Self>, epoch: Epoch) -> Rc<Cell<bool>> {
        let has_ended = Rc::new(Cell::new(false));
        let (this, flag) = (self.clone(), has_ended.clone());
        self.world.spawn(async move {
            this.excuse(this.store.run().await);
            flag.set(true);
        });
        self.store.begin_epoch(epoch);
        has_ended
    }

    fn start_clients(self: &Rc<Self>) {
        let world = &self.world;
        self.repeat(world.pick(&[1, 8, 40]), async |process| process.write().await);
        self.repeat(world.pick(&[4, 40]), async |process| process.compact().await.map(drop));
        self.repeat(world.pick(&[4, 100]), async |process| {
            process.clean(process.world.one_in(8)).await.map(drop)
        });
        self.repeat(20, async |process| {
            process.read_compacted(process.world.pick(&COMPACTED)).await.map(drop)
        });
        self.repeat(20, async |process| process.read_batches().await);
    }

    fn repeat(
        self: &Rc<Self>,
        pause_latencies: u64,
        act: impl AsyncFn(&Self) -> Result<(), StoreError> + 'static,
    ) {
        let this = self.clone();
        self.world.spawn(async move {
            loop {
                this.world.sleep(this.disk.latency * this.world.number(1..=pause_latencies) as u32).await;
                act(&this).await.unwrap_or_else(|error| this.excuse(error));
            }
        });
    }

    /// An operation may fail only because the disk did.
    fn excuse(&self, error: StoreError) {
        let lacked_space = error.is_no_space() && self.disk.has_refused_space.get();
        assert!(self.disk.has_failed.get() || lacked_space, "unprovoked: {error}");
    }

    /// A life is much shorter than a tombstone's time, so the clock also leaps with each message.
    fn now_ms(&self) -> i64 {
        self.world.now().as_millis() as i64 + 200 * i64::from(self.run.sent_count.get()) + 1
    }
}
