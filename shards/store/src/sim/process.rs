//! An open store, and what its clients need to check it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::disk::SimDisk;
use super::executor::World;
use super::model::{Ledger, Model};
use crate::{Flush, Options, QueueKey, Store, StoreError};

/// What outlives the processes of one seed, apart from the disk.
pub struct Run {
    pub world: Rc<World>,
    pub model: RefCell<Model>,
    /// Each is sent to half as often as the one before, so the last are sparse.
    pub queues: Vec<QueueKey>,
    /// Bodies are cut from this.
    pub noise: Vec<u8>,
    /// One message in this many is large enough to pad its batch.
    pub large_odds: u64,
    /// Every append is one large message of one size, and lives are short. New batches then often end
    /// where the remains of a trimmed one begin.
    pub is_uniform: bool,
    pub sent_count: Cell<u32>,
    pub epoch_count: Cell<u32>,
    /// An index may need space to be rebuilt.
    pub derived_files_harmed: Cell<bool>,
}

impl Run {
    pub fn pick_queue(&self) -> QueueKey {
        self.queues[self.world.number(..).trailing_zeros() as usize % self.queues.len()]
    }
}

pub struct Process {
    pub run: Rc<Run>,
    pub world: Rc<World>,
    pub disk: SimDisk,
    pub options: Options,
    pub store: Store<SimDisk, Ledger>,
    /// Tells the clients to start nothing new.
    pub winding_down: Cell<bool>,
    /// Tasks that must end by themselves once the faults have stopped.
    pub busy_count: Cell<usize>,
}

impl Process {
    pub fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Rc<Self>) + 'static) {
        let process = self.clone();
        self.busy_count.update(|count| count + 1);
        self.world.spawn(async move {
            task(&process).await;
            process.busy_count.update(|count| count - 1);
        });
    }

    /// Spawns a client that does `act` again and again, with pauses.
    pub fn repeat(self: &Rc<Self>, pause_latencies: u64, act: impl AsyncFn(&Rc<Self>) + 'static) {
        self.spawn(async move |process| {
            while !process.winding_down.get() {
                let latencies = process.world.number(..=pause_latencies) as u32;
                process.world.sleep(process.disk.latency * latencies).await;
                act(process).await;
            }
        });
    }

    /// A client has learnt of this append.
    pub fn promise(&self, append: usize) {
        let mut model = self.run.model.borrow_mut();
        model.promise(append, self.options.flush == Flush::Sync);
        // What the store believes is synced, it is held to as well.
        let synced = model.log.partition_point(|append| append.end <= self.store.log.synced.get());
        if let Some(last) = synced.checked_sub(1) {
            model.promise(last, true);
        }
    }

    /// An operation may fail only because the disk did.
    pub fn excuse(&self, error: &StoreError) {
        let no_room_to_rebuild =
            error.is_no_space() && self.disk.has_refused_space.get() && self.run.derived_files_harmed.get();
        assert!(self.disk.has_failed.get() || no_room_to_rebuild, "unprovoked: {error}");
    }
}
