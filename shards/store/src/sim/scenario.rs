//! One seed: many lives of one store, each with its own options, faults and end.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use rmq_sim::{Executor, Media, SimDisk, Tally, World, fill_and_free};

use super::audit;
use super::damage::{Wound, harm_base, harm_derived_files};
use super::held::Holding;
use super::life::{Life, PATIENCE_STEPS, settle, until};
use super::model::{Ledger, Model, Recovered};
use super::process::{Process, Run, TOPIC_COUNT};
use super::spans::SPANS;
use crate::queue::{Queue, Target};
use crate::{Flush, LogId, Options, QueueKey, Rule, Store, StoreError, StoreId};

/// Seeds with this bit also hold messages.
pub const HOLDING: u64 = 1 << 32;

/// Panics at the first broken promise.
pub fn simulate(seed: u64, tracing: bool) -> Tally {
    if seed & SPANS == SPANS {
        return super::spans::simulate(seed, tracing);
    }
    let world = World::new(seed, tracing);
    let mut scenario = Scenario::new(world.clone());
    if seed & HOLDING != 0 {
        scenario.hold(Holding { odds: world.pick(&[2, 4, 16]), has_barren_topics: world.one_in(2) });
    }
    for _ in 0..if scenario.run.is_uniform { 80 } else { world.number(4..24) } {
        if world.one_in(8) {
            harm_derived_files(&scenario.run, &mut scenario.media.borrow_mut());
        }
        if world.one_in(12) {
            harm_base(&scenario.run, &mut scenario.media.borrow_mut());
        }
        if world.one_in(6) {
            scenario.live_wounded();
        }
        scenario.live_with_faults();
    }
    if !scenario.run.is_uniform && world.one_in(4) {
        scenario.live_on_a_full_disk();
    }
    scenario.live_in_peace();
    if scenario.run.holding.is_some() {
        scenario.live_to_end_all_waits();
    }
    world.tally.take()
}

/// Only the life on a full disk, which few whole seeds have.
pub fn simulate_full_disk(seed: u64) {
    Scenario::new(World::new(seed, false)).live_on_a_full_disk();
}

pub struct Scenario {
    pub run: Rc<Run>,
    pub media: Rc<RefCell<Media>>,
    pub archive: Rc<RefCell<Media>>,
    pub options: Options,
    /// The messages of the appends before this have been read back after a restart.
    audited: Rc<Cell<usize>>,
}

impl Scenario {
    pub fn new(world: Rc<World>) -> Self {
        let queues: Vec<_> = (0..world.number(1..10) as u32)
            .map(|index| QueueKey { topic: index % TOPIC_COUNT, queue: index / TOPIC_COUNT })
            .collect();
        let mut noise = vec![0; world.pick(&[24 << 10, 24 << 10, 300 << 10])];
        fastrand::Rng::with_seed(world.number(..)).fill(&mut noise);
        let mut model = Model::default();
        model.queues.extend(queues.iter().map(|&queue| (queue, Vec::new())));
        let options = Options {
            store: StoreId(world.number(..)),
            log: LogId(world.pick(&[0, 1, u8::MAX])),
            create: true,
            flush: Flush::Sync,
            segment_bytes: 0,
            segment_entries_max: 0,
            log_cache_bytes: 0,
            index_cache_bytes: 0,
            backlog_cache_bytes: 0,
        };
        let run = Run {
            is_uniform: world.one_in(6),
            large_odds: world.pick(&[2, 10, 100]),
            cleaning_odds: world.pick(&[None, Some(2), Some(4), Some(16)]),
            has_archive: world.one_in(2),
            holding: None,
            world,
            model: RefCell::new(model),
            queues: RefCell::new(queues),
            rules: RefCell::default(),
            rules_version: Cell::default(),
            newest_ms: Cell::default(),
            base_harmed: Cell::default(),
            noise,
            sent_count: Cell::default(),
            epoch_count: Cell::default(),
            derived_files_harmed: Cell::default(),
        };
        Self {
            run: Rc::new(run),
            media: Rc::default(),
            archive: Rc::default(),
            options,
            audited: Rc::default(),
        }
    }

    /// Call before the first life.
    pub fn hold(&mut self, holding: Holding) {
        let run = Rc::get_mut(&mut self.run).expect("no process yet");
        (run.holding, run.is_uniform) = (Some(holding), false);
        run.cleaning_odds.get_or_insert(4);
    }

    pub fn begin_life(&mut self) -> Life {
        let (world, options) = (&self.run.world, &mut self.options);
        if options.create || world.one_in(3) {
            let interval = Duration::from_millis(world.pick(&[1, 20, 500]));
            options.flush = world.pick(&[Flush::Sync, Flush::Async { interval }]);
            options.segment_bytes = world.pick(&[16, 36, 64, 128, 128, 256, 1280]) << 10;
            options.segment_entries_max = world.pick(&[3, 20, 1 << 20, 1 << 20]);
            if self.run.is_uniform {
                (options.segment_bytes, options.segment_entries_max) = (512 << 10, 1 << 20);
            }
            options.log_cache_bytes = world.pick(&[0, 64 << 10, 1 << 20]);
            options.index_cache_bytes = world.pick(&[0, 256 << 10, 16 << 20]);
            options.backlog_cache_bytes = world.pick(&[0, 64 << 10, 256 << 10]);
        }
        world.trace(format_args!("START {options:?}"));
        let disk = SimDisk::new(world.clone(), self.media.clone());
        Life { archive: disk.beside(self.archive.clone()), disk, executor: Executor::new(world.clone()) }
    }

    /// Opens the store and compares it with the model. `None` if that takes more than `steps`.
    pub fn open(&mut self, life: &mut Life, steps: u64) -> Option<Result<Rc<Process>, StoreError>> {
        let (run, world) = (&self.run, &self.run.world);
        let Some(opened) =
            life.run(steps, Store::open(life.disk.clone(), Ledger::default(), self.options.clone()))
        else {
            assert!(steps < PATIENCE_STEPS, "stuck: a start");
            world.count("crashes during recovery");
            return None;
        };
        Some(opened.map(|store| {
            let recovered = Recovered {
                bounds: run.all_queues().into_iter().map(|queue| (queue, store.bounds(queue))).collect(),
                deleted_topics: run
                    .rules
                    .borrow()
                    .keys()
                    .copied()
                    .filter(|&topic| run.rule(topic) == Rule::Deleted)
                    .collect(),
                ledger: store.machine().clone(),
                epoch: store.epoch(),
                end: store.appended(),
            };
            let may_have_lost = std::mem::take(&mut self.media.borrow_mut().may_have_lost_unsynced);
            let dropped = run.model.borrow_mut().recover(&recovered, may_have_lost);
            world.trace(format_args!("RECOVERED to {}, without {dropped} appends", store.appended()));
            world.count(if dropped > 0 { "recoveries that dropped a tail" } else { "whole recoveries" });
            self.options.create = false;
            let process = Rc::new(Process {
                run: run.clone(),
                world: world.clone(),
                disk: life.disk.clone(),
                archive: life.archive.clone(),
                options: self.options.clone(),
                store,
                group_bytes_max: Cell::new(Options::append_bytes_max(self.options.segment_bytes)),
                winding_down: Cell::default(),
                busy_count: Cell::default(),
            });
            process.check_held_floors();
            process
        }))
    }

    pub fn end_life(&self, life: Life) {
        drop(life);
        let world = &self.run.world;
        if world.one_in(2) {
            self.archive.borrow_mut().lose_power(world);
        }
        if world.one_in(2) {
            world.trace(format_args!("POWER LOSS"));
            world.count("power losses");
            self.media.borrow_mut().lose_power(world);
        } else {
            world.trace(format_args!("KILL"));
            world.count("kills");
        }
    }

    fn live_with_faults(&mut self) {
        let mut life = self.begin_life();
        let (world, disk) = (self.run.world.clone(), life.disk.clone());
        disk.failure_odds.set(world.one_in(4).then(|| world.pick(&[20, 100, 400])));
        let fills_up = Rc::new(Cell::new(world.one_in(4)));
        world.spawn(fill_and_free(disk.clone(), fills_up.clone()));

        life.archive.failure_odds.set(world.one_in(3).then(|| world.pick(&[5, 20, 100])));
        life.archive.full.set(world.one_in(6));

        let steps = if world.one_in(5) { world.number(..80) } else { PATIENCE_STEPS };
        match self.open(&mut life, steps) {
            None => {}
            Some(Err(error)) if error.is_no_space() && disk.has_refused_space.get() => {
                world.count("starts refused for space");
            }
            Some(Err(error)) => {
                assert!(disk.has_failed.get() && error.io_kind().is_some(), "refused to start: {error}");
            }
            Some(Ok(process)) => {
                if !disk.has_failed.get() {
                    audit::check_files(&process);
                }
                let has_ended = self.serve(&process);
                let is_short = self.run.is_uniform || world.one_in(3);
                let steps = world.number(..if is_short { 60 } else { 2000 });
                life.run(steps, until(disk.clone(), move || has_ended.get()));
                if !disk.has_failed.get() && world.one_in(if is_short { 20 } else { 4 }) {
                    fills_up.set(false);
                    settle(&mut life, &process);
                    if self.run.cleaning_odds.is_some() && !disk.has_failed.get() && world.one_in(2) {
                        life.finish("retention", async move { process.clean_until_done().await });
                    }
                }
            }
        }
        self.end_life(life);
    }

    /// Starts the store's I/O and an epoch. The flag is set when the store gives up.
    pub fn start(&self, process: &Rc<Process>) -> Rc<Cell<bool>> {
        let world = &self.run.world;
        let has_ended = Rc::new(Cell::new(false));
        let (this, flag) = (process.clone(), has_ended.clone());
        world.spawn(async move {
            let error = this.store.run().await;
            assert!(this.disk.has_failed.get(), "unprovoked: the store ended: {error}");
            this.world.count("stores ended by a failure");
            flag.set(true);
        });

        let epoch = process.begin_epoch();
        process.spawn(async move |process| process.acknowledge(epoch).await);
        has_ended
    }

    /// Starts the store and its clients.
    fn serve(&self, process: &Rc<Process>) -> Rc<Cell<bool>> {
        let world = &self.run.world;
        let (audited, recovered) = (self.audited.clone(), self.run.model.borrow().log.len());
        let has_ended = self.start(process);
        process.spawn(async move |process| {
            process.read_back(audited.get(), |error| process.excuse(error)).await;
            audited.set(recovered);
        });
        if self.run.holding.is_some() {
            process.spawn(async |process| process.read_back_held(|error| process.excuse(error)).await);
            process.repeat(40, async |process| {
                process.look_up_held().await.unwrap_or_else(|error| process.excuse(&error));
            });
            for _ in 0..world.number(..3) {
                process.repeat(world.pick(&[2, 20]), async |process| process.release_some().await);
            }
        }
        let is_cleaning = self.run.cleaning_odds.is_some() && !world.one_in(4);
        if is_cleaning {
            process.repeat(world.pick(&[4, 40]), async |process| process.clean_at_random().await);
        }
        // Beside busy writers, a round seldom gets far before the life ends.
        if is_cleaning && world.one_in(3) {
            process.repeat(100, async |process| process.write().await);
        } else {
            for _ in 0..world.number(1..5) {
                process.repeat(world.pick(&[0, 4, 16]), async |process| process.write().await);
            }
        }
        for _ in 0..world.number(..4) {
            process.repeat(8, async |process| process.query().await);
        }
        if world.one_in(3) {
            process.repeat(100, async |process| process.flush().await);
        }
        has_ended
    }

    /// Damaged log data is reported by the start or by the read that meets it. Once it is restored, all is there.
    fn live_wounded(&mut self) {
        let Some(wound) = Wound::inflict(&self.run, &self.media).map(Rc::new) else { return };
        let mut life = self.begin_life();
        match self.open(&mut life, PATIENCE_STEPS).expect("a start that ends") {
            Err(error) => {
                wound.check_report(&error);
                self.run.world.count("damage reported by a start");
            }
            Ok(process) => {
                let wound = wound.clone();
                let is_cleaning = self.run.cleaning_odds.is_some();
                if is_cleaning {
                    self.start(&process);
                }
                life.finish("reading a damaged log", async move {
                    let failed = |error: &StoreError| {
                        wound.check_report(error);
                        process.world.count("damage reported by a read");
                    };
                    for _ in 0..if is_cleaning { 2 } else { 0 } {
                        process.change_a_rule();
                        if let Some(error) = process.clean(process.draw_orders(2)).await.error {
                            wound.check_report(&error);
                            process.world.count("damage reported by a round");
                        }
                    }
                    process.read_back(0, failed).await;
                    process.read_back_held(failed).await;
                });
            }
        }
        drop(life);
        Rc::into_inner(wound).expect("no task is left").heal(&mut self.media.borrow_mut());
    }

    /// With no faults, the store starts, takes appends and gives back all that it ever promised.
    fn live_in_peace(&mut self) {
        let mut life = self.begin_life();
        let opened = self.open(&mut life, PATIENCE_STEPS).expect("a start that ends");
        let process = opened.unwrap_or_else(|error| panic!("refused to start: {error}"));
        self.audited.set(0);
        audit::check_files(&process);
        self.serve(&process);
        settle(&mut life, &process);

        let is_merged = |queue: &Queue| {
            queue.directory.candidates(Target::Offset(0)).any(|span| span.start() != span.end())
        };
        if process.store.derived.queues.borrow().by_key.values().any(is_merged) {
            self.run.world.count("runs with merged directories");
        }
        life.finish("retention", async move {
            process.change_a_rule();
            process.clean_until_done().await;
            process.read_back(0, |error| panic!("unprovoked: {error}")).await;
            process.read_back_held(|error| panic!("unprovoked: {error}")).await;
            audit::read_archive(&process).await;
        });
    }

    /// Every wait can still be ended, and in that life or the next, retention takes what was released.
    fn live_to_end_all_waits(&mut self) {
        for is_last in [false, true] {
            let mut life = self.begin_life();
            let opened = self.open(&mut life, PATIENCE_STEPS).expect("a start that ends");
            let process = opened.unwrap_or_else(|error| panic!("refused to start: {error}"));
            self.start(&process);
            life.finish("the end of all waits", async move {
                process.release_all().await;
                process.change_a_rule();
                if is_last || process.world.one_in(2) {
                    process.clean_until_done().await;
                }
                process.flush().await;
            });
            self.end_life(life);
        }
    }
}
