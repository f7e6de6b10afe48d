//! The message's shard: it turns what it owes into pointers, in log order, in three stages.
//!
//! Pointers for its own queues follow the message in the same log, usually in the same write. Those for other shards
//! leave once the message is committed. The debt is released when they are synced; until then a start repeats it,
//! and each shard passes over what it has.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;
use futures_lite::FutureExt;
use futures_util::future::join_all;
use rmq_engine::shard_state::StateFull;
use rmq_store::{Limit, Place, Pointer, Pointers, Position};
use rmq_wire::message::property;

use super::locate;
use crate::shard::Shard;
use crate::{Core, Durability, Queue, host};

const STEP: Limit =
    if cfg!(test) { Limit { count: 4, bytes: 8 << 10 } } else { Limit { count: 1024, bytes: 256 << 10 } };
/// Steps that wait for their commit, or for another shard.
const STEPS_MAX: usize = if cfg!(test) { 3 } else { 64 };
const RELEASE_INTERVAL: Duration = Duration::from_millis(250);
const READ_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct ShardLight {
    owes_more: Event,
    steps: RefCell<VecDeque<Step>>,
    step_added: Event,
    step_taken: Event,
    /// The other shards that have had pointers since the last release.
    to_sync: RefCell<BTreeSet<u8>>,
}

/// Some messages that have their pointers on this shard.
struct Step {
    /// Just past the last one's position.
    end: Position,
    /// Of the log, after those pointers.
    log_end: Position,
    /// For the other shards.
    pointers: BTreeMap<u8, Pointers>,
}

impl Shard {
    pub(super) fn start_dispatching(self: &Rc<Self>) {
        host::spawn(self.clone().point_here());
        host::spawn(self.clone().point_elsewhere());
        host::spawn(self.clone().release_debts());
    }

    /// Call just before messages for light queues are appended, so that the dispatcher runs ahead of the log's writer.
    pub(crate) fn expect_dispatch(&self) -> Result<(), StateFull> {
        if self.store.owed_count() >= self.state_keys_max {
            let what = "messages on their way to light queues";
            return Err(StateFull { what, count_max: self.state_keys_max });
        }
        self.light.owes_more.notify(1);
        Ok(())
    }

    /// Like [`Shard::await_durability`], and then for the pointers of the messages before `owed_end`.
    pub(crate) async fn await_dispatch(&self, end: Position, owed_end: Position) -> Durability {
        let durability = self.await_durability(end).await;
        #[cfg(test)]
        if crate::sim::Bug::AnswerBeforePointers.is_planted() {
            return durability;
        }
        if !matches!(durability, Durability::Committed | Durability::NoSlave) {
            return durability;
        }
        let dispatched = async {
            self.store.dispatched(owed_end).await;
            durability
        };
        let timed_out = async {
            host::sleep(self.shared.settings.flush_timeout).await;
            Durability::Unknown
        };
        dispatched.or(timed_out).await
    }

    async fn point_here(self: Rc<Self>) {
        let (mut next, light) = (0, &self.light);
        loop {
            let places = self.store.owed_from(next, STEP);
            let Some(end) = places.last().map(|last| last.position() + 1) else {
                light.owes_more.listen().await;
                continue;
            };
            let mut pointers = match self.store.read_owed(&places).await {
                Ok(messages) => address(&self.running_core(), &places, &messages),
                Err(error) => {
                    self.read_fault(error);
                    host::sleep(READ_RETRY).await;
                    continue;
                }
            };
            if let Some(own) = pointers.remove(&self.log.0) {
                self.accept(self.log, &own).await;
            }
            next = end;
            light.steps.borrow_mut().push_back(Step { end, log_end: self.store.appended(), pointers });
            light.step_added.notify(1);
            while light.steps.borrow().len() >= STEPS_MAX {
                light.step_taken.listen().await;
            }
            if self.store.owed_end() > next {
                host::yield_now().await;
            }
        }
    }

    async fn point_elsewhere(self: Rc<Self>) {
        let light = &self.light;
        loop {
            let first_end = light.steps.borrow().front().map(|step| step.log_end);
            let Some(first_end) = first_end else {
                light.step_added.listen().await;
                continue;
            };
            self.store.committed(first_end).await;
            let (mut end, mut by_shard) = (0, BTreeMap::<u8, Vec<Pointers>>::new());
            while let Some(step) =
                light.steps.borrow_mut().pop_front_if(|it| self.store.is_committed(it.log_end))
            {
                end = step.end;
                step.pointers
                    .into_iter()
                    .for_each(|(shard, all)| by_shard.entry(shard).or_default().push(all));
            }
            light.step_taken.notify(1);
            let (core, source) = (self.running_core(), self.log);
            let send = |(shard, parts): (u8, Vec<Pointers>)| {
                core.call_shard(shard, move |shard| async move {
                    for pointers in &parts {
                        shard.accept(source, pointers).await;
                    }
                    shard.settled().await;
                })
            };
            let shards = Vec::from_iter(by_shard.keys().copied());
            join_all(by_shard.into_iter().map(send)).await;
            light.to_sync.borrow_mut().extend(shards);
            self.store.note_dispatched(end);
        }
    }

    async fn release_debts(self: Rc<Self>) {
        let mut released = 0;
        loop {
            self.store.dispatched(released + 1).await;
            host::sleep(RELEASE_INTERVAL).await;
            let end = self.store.dispatched_end();
            let sync = |shard: Rc<Shard>| async move {
                #[cfg(test)]
                if crate::sim::Bug::ReleaseBeforeSync.is_planted() {
                    return;
                }
                shard.made_durable().await
            };
            // This shard's own pointers need no sync, since the release follows them in the log.
            let (core, shards) = (self.running_core(), self.light.to_sync.take());
            join_all(shards.into_iter().map(|shard| core.call_shard(shard, sync))).await;
            // On a full disk it waits for the next turn.
            if self.store.release_owed(end).is_ok() {
                released = end;
            }
        }
    }

    pub(crate) fn running_core(&self) -> Rc<Core> {
        self.core.upgrade().expect("a core that runs")
    }
}

/// The messages' pointers, by the shard that they go to.
fn address(core: &Core, places: &[Place], messages: &[u8]) -> BTreeMap<u8, Pointers> {
    let (mut by_shard, mut queues) = (BTreeMap::<u8, Pointers>::new(), Vec::new());
    let placed = core.catalog().light_queues();
    for (place, message) in Place::pair(places, messages) {
        let (mut names, mut tag) = ("", "");
        for (name, value) in property::pairs(message.properties) {
            match name {
                property::INNER_MULTI_DISPATCH => names = value,
                property::TAGS => tag = value,
                _ => {}
            }
        }
        queues.clear();
        let add = &mut |queue: Queue| queues.push((queue.shard, queue.key));
        for name in names.split_terminator(',') {
            add(locate(placed, name));
            core.visit_mqtt_filters(message.topic, name, add);
        }
        queues.sort_unstable();
        queues.dedup();
        let pointer = Pointer::new(place, &message, tag);
        for of_shard in queues.chunk_by(|one, other| one.0 == other.0) {
            by_shard.entry(of_shard[0].0).or_default().push(pointer, of_shard.iter().map(|&(_, key)| key));
        }
    }
    by_shard
}
