//! One shard: a store, and the engine's state that lives in its log. Everything here runs on the owning core.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use rmq_engine::catalog::{Catalog, Retention};
use rmq_engine::laggards::Laggards;
use rmq_engine::shard_state::{GroupQueue, ShardRecord, ShardState};
use rmq_replica::Tally;
use rmq_runtime::Throttle;
use rmq_store::{Drafts, LogId, Machine, Position, QueueKey, Rule, Store};

use crate::api::pop::ShardPop;
use crate::api::reset::Steering;
use crate::broker::Shared;
use crate::cleanup::Cleanup;
use crate::gauges::ShardMeter;
use crate::light::ShardLight;
use crate::standby::ShardStandby;
use crate::waits::Waiting;
use crate::{BrokerError, CommitRule, Core, Counted, Durability, host};

#[derive(Default)]
pub(crate) struct ShardMachine(pub ShardState);

impl Machine for ShardMachine {
    fn apply(&mut self, record: &[u8]) -> Result<(), String> {
        self.0.apply(record)
    }

    fn dump(&self, emit: &mut dyn FnMut(&[u8])) {
        let records = self.0.records();
        #[cfg(test)]
        let records = records.filter_map(crate::sim::spoil_snapshot);
        records.for_each(|record| emit(&record.encode()));
    }
}

pub(crate) struct Shard {
    pub store: Rc<Store<host::Disk, ShardMachine>>,
    pub shared: Arc<Shared>,
    pub core: Weak<Core>,
    pub log: LogId,
    pub disk: host::Disk,
    pub tally: Tally,
    /// Where a read has met damage, for a follower to repair.
    pub damaged_segment: Cell<Option<Position>>,
    pub cleanup: Cleanup,
    pub waiting: Waiting,
    /// Why sends are refused, while the disk is past a limit.
    pub refusal: RefCell<Option<BrokerError>>,
    pub laggards: RefCell<Laggards>,
    pub pop: ShardPop,
    pub mqtt: crate::mqtt::ShardMqtt,
    pub light: ShardLight,
    pub steering: Steering,
    pub standby: ShardStandby,
    pub meter: ShardMeter,
    flush_timeout: Duration,
    /// The end of a send that timed out. Until it commits, further sends are refused rather than piled up.
    overdue: Cell<Position>,
    pub expiring_locks: Cell<bool>,
    pub read_faults: Throttle,
    /// Of offsets, and of recalled timers. An eighth as many locks, open transactions and held queues.
    pub state_keys_max: usize,
}

impl Shard {
    pub fn new(core: &Rc<Core>, store: Rc<Store<host::Disk, ShardMachine>>, disk: host::Disk) -> Rc<Self> {
        Rc::new(Self {
            tally: Tally::new(store.clone()),
            shared: core.shared.clone(),
            core: Rc::downgrade(core),
            log: store.log_id(),
            store,
            disk,
            damaged_segment: Cell::new(None),
            cleanup: Cleanup::default(),
            waiting: Waiting::new(core.settings().timer_window_count()),
            refusal: RefCell::default(),
            laggards: RefCell::default(),
            pop: ShardPop::default(),
            mqtt: Default::default(),
            light: ShardLight::default(),
            steering: Steering::default(),
            standby: ShardStandby::default(),
            meter: ShardMeter::default(),
            flush_timeout: core.settings().flush_timeout,
            overdue: Cell::new(0),
            expiring_locks: Cell::new(false),
            read_faults: Throttle::default(),
            state_keys_max: core.settings().state_keys_per_shard(),
        })
    }

    #[inline]
    pub fn is_follower(&self) -> bool {
        self.shared.replication.is_follower()
    }

    /// Gives the end of the messages, for [`Shard::await_durability`].
    pub fn append(&self, drafts: &mut Drafts) -> Result<Position, BrokerError> {
        self.prepare_for_sends(drafts)?;
        if drafts.may_hold() {
            self.append_holding(drafts)
        } else {
            Ok(self.store.append_messages(drafts, now_ms())?)
        }
    }

    /// Call just before clients' messages are appended.
    #[inline]
    pub fn prepare_for_sends(&self, drafts: &Drafts) -> Result<(), BrokerError> {
        self.check_writable()?;
        if let Some(refusal) = &*self.refusal.borrow() {
            return Err(refusal.clone());
        }
        if drafts.may_dispatch() {
            self.expect_dispatch()?;
        }
        Ok(())
    }

    /// Whether messages can be appended now. The operator's limits on space hold back only sends.
    pub fn check_writable(&self) -> Result<(), BrokerError> {
        if self.is_follower() {
            Err(BrokerError::NotMaster)
        } else if self.store.written() < self.overdue.get() {
            Err(BrokerError::DiskStalled)
        } else if self.tally.is_stalled.get() || !self.store.is_committed(self.overdue.get()) {
            Err(BrokerError::ReplicasStalled)
        } else if self.store.is_out_of_space() {
            Err(rmq_store::NoSpace.into())
        } else {
            Ok(())
        }
    }

    pub async fn await_durability(&self, end: Position) -> Durability {
        let role = self.shared.replication.awaiting_followers();
        let committed = async {
            self.store.committed(end).await;
            match role.map(|role| &role.commit) {
                Some(&CommitRule::Fixed { copies }) if 1 + self.tally.holder_count(end) < copies => {
                    Durability::NoSlave
                }
                _ => Durability::Committed,
            }
        };
        let timed_out = async {
            // The followers are blamed only for what the master's own disk has.
            let slave_timeout = role.map_or(self.flush_timeout, |role| role.slave_timeout);
            let is_written = || self.store.written() >= end;
            host::sleep(self.flush_timeout.min(slave_timeout)).await;
            if is_written() == (slave_timeout > self.flush_timeout) {
                host::sleep(self.flush_timeout.abs_diff(slave_timeout)).await;
            }
            self.overdue.set(end);
            if is_written() { Durability::SlaveTimeout } else { Durability::Unknown }
        };
        committed.or(timed_out).await
    }

    /// Ends when all that has been appended is committed, so that an answer never rests on a record that may be lost.
    pub async fn settled(&self) {
        self.settled_to(self.store.appended()).await;
    }

    /// On a follower, what answers rest on is in the ledger and not in the log.
    pub async fn settled_to(&self, end: Position) {
        if self.is_follower() { Box::pin(self.ledger_saved()).await } else { self.store.committed(end).await }
    }

    pub fn move_offset(&self, key: GroupQueue, offset: u64) -> Result<(), BrokerError> {
        let record = self.progress_in(key).move_offset(key, offset, self.state_keys_max)?;
        self.pop.changed(key);
        self.log(record)
    }

    /// Counts on the shard's core.
    pub fn count(&self, what: Counted, sum: u64, count: u64) {
        self.core.upgrade().inspect(|core| core.count(what, sum, count));
    }

    pub fn is_deleted(&self, topic: u32) -> bool {
        rule_of(&self.shared.catalog.load(), topic) == Rule::Deleted
    }

    pub fn log(&self, record: Option<ShardRecord>) -> Result<(), BrokerError> {
        if self.is_follower() {
            return record.map_or(Ok(()), |record| self.hold(&record));
        }
        Ok(record.map_or(Ok(()), |record| self.store.append_state(&record.encode()).map(drop))?)
    }
}

pub(crate) fn queue_of(key: GroupQueue) -> QueueKey {
    QueueKey { topic: key.topic, queue: key.queue }
}

pub(crate) fn rule_of(catalog: &Catalog, topic: u32) -> Rule {
    match catalog.retention_of(topic) {
        Retention::Default => Rule::Default,
        Retention::Own(time) => Rule::Own(time),
        Retention::Sensitive(time) => Rule::Sensitive(time),
        Retention::Compacted => Rule::Compacted,
        Retention::Deleted => Rule::Deleted,
    }
}

pub(crate) fn now_ms() -> i64 {
    host::wall_time().as_millis() as i64
}
