//! An open store, and what its clients need to check it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use rmq_sim::{SimDisk, World};

use super::held::Holding;
use super::model::{Ledger, Model};
use crate::{Flush, NoSpace, Options, QueueKey, Rule, Store, StoreError};

/// How many are in use at a time, at most.
pub const TOPIC_COUNT: u32 = 3;

/// What outlives the processes of one seed, apart from the disk.
pub struct Run {
    pub world: Rc<World>,
    pub model: RefCell<Model>,
    /// Each is sent to half as often as the one before, so the last are sparse. A new topic takes the place of
    /// one that is deleted.
    pub queues: RefCell<Vec<QueueKey>>,
    /// By topic. The others have the default.
    pub rules: RefCell<BTreeMap<u32, Rule>>,
    pub rules_version: Cell<u64>,
    /// One round in about this many changes a rule, or sweeps. Without it there are no rounds beside the clients.
    pub cleaning_odds: Option<u64>,
    pub has_archive: bool,
    /// Without it, no message is held.
    pub holding: Option<Holding>,
    /// Bodies are cut from this.
    pub noise: Vec<u8>,
    /// One message in this many is large enough to pad its batch.
    pub large_odds: u64,
    /// Every append is one large message of one size, and lives are short. New batches then often end
    /// where the remains of a trimmed one begin.
    pub is_uniform: bool,
    pub sent_count: Cell<u32>,
    /// The latest time that the clock has shown to an append.
    pub newest_ms: Cell<i64>,
    pub epoch_count: Cell<u32>,
    /// An index may need space to be rebuilt.
    pub derived_files_harmed: Cell<bool>,
    /// Until a round has made the base again, the snapshots are all that there is.
    pub base_harmed: Cell<bool>,
}

impl Run {
    /// Now and then it is a deleted topic's.
    pub fn pick_queue(&self) -> QueueKey {
        if self.world.one_in(64) {
            return self.world.pick(&self.all_queues());
        }
        let queues = self.queues.borrow();
        queues[self.world.number(..).trailing_zeros() as usize % queues.len()]
    }

    pub fn all_queues(&self) -> Vec<QueueKey> {
        self.model.borrow().queues.keys().copied().collect()
    }

    pub fn rule(&self, topic: u32) -> Rule {
        self.rules.borrow().get(&topic).copied().unwrap_or(Rule::Default)
    }

    pub fn is_barren(&self, topic: u32) -> bool {
        self.holding.is_some_and(|holding| holding.has_barren_topics) && topic % TOPIC_COUNT == 1
    }

    pub fn set_rule(&self, topic: u32, rule: Rule) {
        self.world.trace(format_args!("topic {topic} gets {rule:?}"));
        self.rules.borrow_mut().insert(topic, rule);
        self.rules_version.update(|version| version + 1);
        if rule == Rule::Deleted {
            for queue in self.queues.borrow_mut().iter_mut().filter(|queue| queue.topic == topic) {
                queue.topic += TOPIC_COUNT;
                self.model.borrow_mut().queues.insert(*queue, Vec::new());
            }
        }
    }
}

pub struct Process {
    pub run: Rc<Run>,
    pub world: Rc<World>,
    pub disk: SimDisk,
    pub archive: SimDisk,
    pub options: Options,
    pub store: Store<SimDisk, Ledger>,
    pub group_bytes_max: Cell<usize>,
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

    /// The queue's floor, which is checked.
    pub fn floor(&self, queue: QueueKey) -> u64 {
        let floor = self.store.bounds(queue).min_offset;
        self.run.model.borrow_mut().note_floor(queue, floor);
        floor
    }

    /// Gives the answer to a question about `topic`, unless the topic may have been forgotten meanwhile.
    pub async fn ask<T>(
        &self,
        topic: u32,
        question: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<Option<T>, StoreError> {
        let before = self.run.model.borrow().forget_count;
        let answer = question.await?;
        let is_comparable =
            self.run.model.borrow().forget_count == before || self.run.rule(topic) != Rule::Deleted;
        Ok(is_comparable.then_some(answer))
    }

    /// An append may be refused only because the disk is full.
    pub fn note_refusal(&self) {
        assert!(self.disk.has_refused_space.get(), "unprovoked: {NoSpace}");
        self.world.count("refused appends");
    }

    /// An operation may fail only because the disk did.
    pub fn excuse(&self, error: &StoreError) {
        let no_room_to_rebuild =
            error.is_no_space() && self.disk.has_refused_space.get() && self.run.derived_files_harmed.get();
        assert!(self.disk.has_failed.get() || no_room_to_rebuild, "unprovoked: {error}");
    }
}
