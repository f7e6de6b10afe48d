//! With the faults and the clients stopped, the broker must come to hold all that it owes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_util::future::join_all;
use rmq_wire::name;

use super::leases::{Group, Place};
use super::letter::{Address, Letter, Wait};
use super::poppers::INVISIBLE_MS_MAX;
use super::process::Process;

/// A healthy broker does what is due, or delivers something else, within so many pauses of a quarter of a second and 50 ticks.
const PAUSES_MAX: u32 = 200;

impl Process {
    pub async fn wind_down(&self) {
        self.world.trace(format_args!("the faults stop"));
        self.disks().for_each(|disk| disk.end_faults());
        self.winding_down.set(true);
        self.until(async || (self.busy_count.get() > 0).then(|| "a request has no answer".into())).await;
    }

    pub async fn audit_all(&self) {
        self.audit_queues().await;
        self.read_all_again().await;
        self.audit_leases().await;
        self.end_all_waits().await;
        self.audit_queues().await;
    }

    /// Waits until there is no `complaint`.
    pub async fn until(&self, complaint: impl AsyncFn() -> Option<String>) {
        let (mut idle_count, mut seen_count) = (0, 0);
        while let Some(complaint) = complaint().await {
            let seen_before =
                std::mem::replace(&mut seen_count, self.model().queues.values().map(BTreeMap::len).sum());
            idle_count = if seen_count == seen_before { idle_count + 1 } else { 1 };
            assert!(idle_count < PAUSES_MAX, "{complaint}");
            let pause = Duration::from_millis(250).min(self.tick * 20 * idle_count * idle_count);
            self.world.sleep(pause + self.tick * 50).await;
        }
    }

    /// Reads all that no reader has seen. Gives how many messages of each queue expired unseen.
    async fn catch_up(&self) -> BTreeMap<Address, usize> {
        let mut missed = BTreeMap::new();
        for address in self.all_addresses() {
            let core = self.core();
            let floor =
                core.bounds(core.queue(&address.topic, address.queue).expect("a queue")).await.min_offset;
            let is_seen =
                |offset: &u64| self.model().queues.get(&address).is_some_and(|q| q.contains_key(offset));
            let from = (floor..).find(|offset| !is_seen(offset)).expect("an end");
            let floor = self.read(&address, from).await.unwrap_or_else(|error| panic!("unprovoked: {error}"));
            let mut model = self.model();
            let expired = model.queues.entry(address.clone()).or_default().range(..floor);
            let early = expired.clone().find(|(_, seen)| !self.may_have_expired(seen));
            assert!(early.is_none(), "removed before its time: {early:?} of {address:?}");
            if floor > 0 {
                self.world.count("queues with expired messages");
            }
            missed.insert(address, floor as usize - expired.count());
        }
        missed
    }

    /// Every message that is certain to be stored, committed or due is in its queue, and timers are in order.
    pub async fn audit_queues(&self) {
        let now_ms = self.clock.now_ms();
        let complaint = async || {
            let mut missed = self.catch_up().await;
            let model = self.model();
            let mut absent = (model.letters.iter())
                .filter(|(_, letter)| letter.delivered.is_none() && letter.is_owed(now_ms))
                .filter(|(_, letter)| !model.is_deleted(&letter.address));
            let lost = absent.find(|(_, letter)| !spend(missed.get_mut(&letter.address)));
            lost.map(|lost| format!("never delivered: {lost:?}"))
        };
        self.until(complaint).await;
        self.audit_light_queues().await;

        let mut model = self.model();
        if self.has_failed() {
            model.excuse_disorder();
        }
        for queue in model.queues.values() {
            let mut fired_ms = 0;
            for seen in queue.values() {
                let Letter { wait: Wait::Timer(timer), not_before_ms, .. } = &model.letters[&seen.key] else {
                    continue;
                };
                assert!(fired_ms <= timer.leads_from_ms, "a timer of {fired_ms} overtook {seen:?} {timer:?}");
                fired_ms = fired_ms.max(*not_before_ms);
            }
        }
    }

    /// Every message that was never acknowledged comes again, and a long poll wakes for it.
    pub async fn audit_leases(&self) {
        let ends =
            Vec::from_iter(self.run.addresses.borrow().iter().map(|at| (at.clone(), self.seen_end(at))));
        self.model().step_clock(self.clock.peak_ms(0) - self.clock.now_ms() + INVISIBLE_MS_MAX);
        let topics = BTreeSet::from_iter(ends.iter().map(|(address, _)| address.topic.clone()));
        let complaint = async || {
            for (group, topic) in
                Group::ALL.into_iter().flat_map(|g| topics.iter().map(move |topic| (g, topic)))
            {
                self.drain(group, topic).await;
            }
            let model = self.model();
            let mut open = ends.iter().flat_map(|(address, end)| {
                let kept = (model.queues.get(address).into_iter().flat_map(|queue| queue.range(..*end)))
                    .filter(|(_, seen)| !self.may_have_expired(seen));
                kept.flat_map(move |(&offset, seen)| {
                    let groups = Group::ALL.into_iter().filter(|group| group.wants(seen.key));
                    groups.map(move |group| Place { group, address: address.clone(), offset })
                })
            });
            let lost = open.find(|place| !model.leases.may_be_acked(place));
            lost.map(|place| format!("never came again: {place:?} {:?}", model.leases.histories.get(&place)))
        };
        self.until(complaint).await;
    }

    async fn drain(&self, group: Group, topic: &Rc<str>) {
        let source = self.source(group, topic, None, "").await.expect("a source");
        let mut lets_lapse = self.world.one_in(4);
        loop {
            let invisible_ms = if lets_lapse { self.span_ms(40) } else { INVISIBLE_MS_MAX };
            let tickets = match self.receive(group, topic, &source, invisible_ms).await {
                Ok(tickets) if tickets.is_empty() => return,
                Ok(tickets) => tickets,
                // A disk that was full is not known at once to have space.
                Err(error) => return self.excuse(&error),
            };
            if !std::mem::take(&mut lets_lapse) {
                join_all(tickets.iter().map(|ticket| self.ack(ticket))).await;
                continue;
            }
            let slept = async {
                self.world.sleep(Duration::from_millis(invisible_ms as u64 + 10) + self.tick * 20).await;
                None
            };
            if self.core().await_offer(&source, topic).or(slept).await.is_none() {
                assert!(
                    !self.core().has_offer(&source).await,
                    "a long poll of {group:?} slept through {tickets:?}"
                );
            }
        }
    }

    /// Every timer fires, every transaction without a verdict is set aside, and nothing of either is left.
    pub async fn end_all_waits(&self) {
        let last_ms = self.model().letters.values().map(|letter| letter.not_before_ms).max().unwrap_or(0);
        self.model().step_clock(last_ms.max(self.clock.peak_ms(0)) - self.clock.now_ms() + (3 << 20));
        let complaint = async || {
            self.model().step_clock(self.run.waits.check_interval.as_millis() as i64);
            let undecided = Address { topic: name::UNDECIDED_TOPIC.into(), queue: 0 };
            let mut missed = self.catch_up().await;
            let model = self.model();
            let mut open = model
                .letters
                .iter()
                .filter(|(_, letter)| letter.is_undecided() && !model.is_deleted(&letter.address));
            // A commit that had no answer may have been delivered, and have expired unseen.
            let lost = open.find(|(_, letter)| {
                !spend(missed.get_mut(&letter.address)) && !spend(missed.get_mut(&undecided))
            });
            let mut shards = self.cores.iter().flat_map(|core| core.shards.get().expect("a started broker"));
            let left = shards.find_map(|shard| {
                let queues = shard.store.first_holding(0..1 << 31);
                let record = shard.store.machine().0.waits.records().next();
                (record.is_some() || !queues.is_empty())
                    .then(|| format!("a shard keeps {queues:?} {record:?}"))
            });
            lost.map(|lost| format!("a transaction has vanished: {lost:?}")).or(left)
        };
        self.until(complaint).await;
    }

    pub async fn read_all_again(&self) {
        for address in self.all_addresses() {
            self.read(&address, 0).await.unwrap_or_else(|error| panic!("unprovoked: {error}"));
        }
    }
}

/// Lets a message that expired unseen stand for one that is missing.
fn spend(missed: Option<&mut usize>) -> bool {
    missed.filter(|count| **count > 0).map(|count| *count -= 1).is_some()
}
