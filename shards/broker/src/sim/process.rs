//! One process, from its start to its death.

use std::cell::{Cell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_util::future::join_all;
use rmq_sim::{Executor, Party, SimDisk, World};
use rmq_store::{StoreError, StoreId};

use super::clock::WallClock;
use super::model::Model;
use super::run::Run;
use crate::broker::{self, Shared};
use crate::host::{self, MACHINE, Machine, Storage};
use crate::{BrokerError, CommitRule, Core, Flush, Role, Settings, StartError};

/// Work on healthy disks that takes more polls than this will never end.
pub const PATIENCE_STEPS: u64 = 3_000_000;

/// Dropping it kills the process where it stands.
pub struct Life {
    pub process: Rc<Process>,
    executor: Executor,
}

impl Life {
    /// `adjust` may change the settings that were drawn.
    pub fn begin(run: &Rc<Run>, adjust: impl FnOnce(&mut Settings)) -> Self {
        let world = run.world.clone();
        let catalog = SimDisk::new(world.clone(), run.media[0].clone());
        let shards = run.media[1..].iter().map(|media| catalog.beside(media.clone())).collect();
        let (tick, clock) = (catalog.latency, run.clock.clone());
        let lag = tick * world.pick(&[1, 10, 80]) / 20;
        let machine =
            Machine { world: world.clone(), clock, catalog, shards, lag, party: Party::ROOT, plug: None };
        let mut settings = run.draw_settings(tick);
        adjust(&mut settings);
        let process = Process::new(run, machine.into(), tick, settings, StoreId(run.store_id), Role::lone());
        Self { process, executor: Executor::new(world) }
    }

    /// `None` if the work has not ended within `steps`, or if a log has failed, which ends a broker.
    pub fn run<T: 'static>(
        &mut self,
        steps: u64,
        work: impl AsyncFnOnce(&Rc<Process>) -> T + 'static,
    ) -> Option<T> {
        let process = self.process.clone();
        let outcome = self.executor.run(steps, async move {
            let failed = async {
                let error = process.failures.recv().await.expect("the broker holds a sender");
                assert!(process.has_failed(), "unprovoked: the broker ended: {error}");
                process.world.count("brokers ended by a failure");
                None
            };
            async { Some(work(&process).await) }.or(failed).await
        });
        assert!(outcome.is_some() || steps < PATIENCE_STEPS, "stuck: work that should have ended");
        outcome.flatten()
    }

    /// For a life without faults.
    pub fn finish<T: 'static>(&mut self, work: impl AsyncFnOnce(&Rc<Process>) -> T + 'static) -> T {
        self.run(PATIENCE_STEPS, work).expect("no log fails")
    }

    /// `kill -9`, or else a power loss.
    pub fn end(self, loses_power: bool) {
        let (run, world) = (self.process.run.clone(), self.process.world.clone());
        if self.process.has_failed() {
            self.process.model().excuse_disorder();
        }
        if self.process.is_synced() {
            self.process.model().durable_before = world.now() + Duration::from_nanos(1);
        }
        drop(self);
        world.trace(format_args!("{}", if loses_power { "POWER LOSS" } else { "KILL" }));
        world.count(if loses_power { "power losses" } else { "kills" });
        let mut may_have_lost = false;
        for mut media in run.media.iter().map(|media| media.borrow_mut()) {
            assert!(media.open.is_empty(), "a file of a dead process is still open");
            if loses_power {
                media.lose_power(&world);
            }
            may_have_lost |= std::mem::take(&mut media.may_have_lost_unsynced);
        }
        run.model.borrow_mut().crash(may_have_lost);
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.process.disks().for_each(|disk| disk.killed.set(true));
    }
}

/// A broker, and what its clients need to check it.
pub struct Process {
    pub run: Rc<Run>,
    pub world: Rc<World>,
    pub clock: Rc<WallClock>,
    pub machine: Rc<Machine>,
    /// The clients' pace: what a disk's operation takes, or more.
    pub tick: Duration,
    pub cores: Vec<Rc<Core>>,
    pub failures: async_channel::Receiver<StoreError>,
    pub has_started: Cell<bool>,
    /// Tells the clients to start nothing new.
    pub winding_down: Cell<bool>,
    /// Tasks that must end by themselves once the faults have stopped.
    pub busy_count: Cell<usize>,
}

impl Process {
    /// A store that is empty takes `id`.
    pub fn new(
        run: &Rc<Run>,
        machine: Rc<Machine>,
        tick: Duration,
        settings: Settings,
        id: StoreId,
        role: Role,
    ) -> Rc<Self> {
        MACHINE.set(Some(machine.clone()));
        run.world.trace(format_args!("START at {}: {settings:?}", run.clock.now_ms()));
        let ports = host::connect(settings.cores.len());
        let storage = Storage::claim(&settings, id).expect("disks");
        let (shared, failures) = Shared::new(settings, storage, role);
        let cores = Vec::from_iter(ports.into_iter().map(|port| Core::new(shared.clone(), port)));
        cores.iter().for_each(Core::serve_calls);
        Rc::new(Self {
            run: run.clone(),
            world: run.world.clone(),
            clock: run.clock.clone(),
            machine,
            tick,
            cores,
            failures,
            has_started: Cell::default(),
            winding_down: Cell::default(),
            busy_count: Cell::default(),
        })
    }

    /// Says whether the broker started. It may fail only because a disk did.
    pub async fn start(&self) -> bool {
        let began = self.world.now();
        match broker::open(self.cores[0].clone()).await {
            Ok(()) => {
                // A start syncs whatever it finds.
                self.model().durable_before = began + Duration::from_nanos(1);
                self.has_started.set(true);
            }
            Err(StartError::Store(StoreError::Io { .. })) if self.has_failed() || self.was_full() => {}
            Err(StartError::Catalog(BrokerError::NoSpace(_))) if self.was_full() => {}
            Err(error) => panic!("refused to start: {error}"),
        }
        self.has_started.get()
    }

    pub async fn flush(&self) {
        let began = self.world.now();
        let flushes = join_all(self.cores.iter().cloned().map(Core::flush)).await;
        match flushes.into_iter().collect() {
            // Its successor's disk may have less.
            Ok(()) if matches!(self.commit_rule(), Some(CommitRule::Elected { .. })) => {}
            Ok(()) => self.model().durable_before = began,
            Err(error) => assert!(self.has_failed() || self.was_full(), "unprovoked: {error}"),
        }
    }

    pub fn model(&self) -> RefMut<'_, Model> {
        self.run.model.borrow_mut()
    }

    /// Any core serves any request.
    pub fn core(&self) -> &Rc<Core> {
        &self.cores[self.world.below(self.cores.len())]
    }

    pub fn settings(&self) -> &Settings {
        self.cores[0].settings()
    }

    /// Of a master that waits for followers.
    pub fn commit_rule(&self) -> Option<&CommitRule> {
        self.cores[0].shared.replication.awaiting_followers().map(|role| &role.commit)
    }

    /// Whether every answer so far survives a power loss.
    pub fn is_synced(&self) -> bool {
        self.has_started.get() && self.settings().flush == Flush::Sync
    }

    pub fn disks(&self) -> impl Iterator<Item = &SimDisk> {
        self.machine.shards.iter().chain([&self.machine.catalog])
    }

    pub fn has_failed(&self) -> bool {
        self.disks().any(|disk| disk.has_failed.get())
    }

    pub fn was_full(&self) -> bool {
        self.disks().any(|disk| disk.has_refused_space.get())
    }

    /// A request that is in order may be refused only for a cause that the simulation has given.
    pub fn excuse(&self, error: &BrokerError) {
        let (is_provoked, event) = match error {
            BrokerError::NoSpace(_) => (self.was_full(), "refusals for space"),
            BrokerError::DiskStalled => {
                (self.settings().flush_timeout <= self.tick * 10, "refusals for a stall")
            }
            BrokerError::ReplicasStalled => (self.commit_rule().is_some(), "refusals for lack of replicas"),
            BrokerError::Unreadable => (self.has_failed(), "refusals for a failed read"),
            BrokerError::StateFull(_) => {
                (self.settings().memory_budget_bytes < 1 << 20, "refusals for a limit")
            }
            _ => (false, ""),
        };
        assert!(is_provoked, "unprovoked: {error}");
        self.world.count(event);
    }

    /// Up to so many ticks.
    pub async fn pause(&self, ticks: u32) {
        let nanoseconds = self.world.number(..=(self.tick * ticks).as_nanos() as u64);
        self.world.sleep(Duration::from_nanos(nanoseconds)).await;
    }

    /// At least a millisecond, and often little more.
    pub fn span_ms(&self, ticks_max: u32) -> i64 {
        1 + self.world.skewed((self.tick * ticks_max).as_millis() as u64 + 4) as i64
    }

    /// Spawns a client that does `act` again and again, with pauses.
    pub fn repeat(self: &Rc<Self>, pause_ticks: u32, act: impl AsyncFn(&Rc<Self>) + 'static) {
        let process = self.clone();
        self.busy_count.update(|count| count + 1);
        self.world.spawn(async move {
            process.pause(pause_ticks).await;
            while !process.winding_down.get() {
                act(&process).await;
                process.pause(pause_ticks).await;
            }
            process.busy_count.update(|count| count - 1);
        });
    }
}
