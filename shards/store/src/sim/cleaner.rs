//! The store's owner: it changes topics' rules and runs retention, and tells the model what it has allowed.

use std::time::Duration;

use super::audit;
use super::orders::Orders;
use super::process::Process;
use super::writers::START_MS;
use crate::{Cleaned, Policy, QueueKey, Round, Rule, StoreError};

/// One to end the open segment, one to erase, and spares for the segments that these fill themselves.
const ROUNDS_MAX: usize = 6;
/// A release may go unnoticed for as long as the erase delay, so beside held messages that is short.
const HOLDING_ERASE_DELAY_MAX: Duration = Duration::from_secs(2);

impl Process {
    pub async fn clean_at_random(&self) {
        let odds = self.run.cleaning_odds.expect("a run with retention");
        if self.world.one_in(odds) {
            self.change_a_rule();
        }
        let round = self.clean(self.draw_orders(odds)).await;
        if let Some(error) = round.error {
            self.world.count("rounds that failed");
            let lacked_space = self.disk.has_refused_space.get() || self.archive.has_refused_space.get();
            let archive_failed = self.archive.has_failed.get() && error.io_kind().is_some();
            if !(archive_failed || (lacked_space && error.is_no_space())) {
                self.excuse(&error);
            }
        } else if round.is_waiting && self.world.one_in(2) {
            self.store.checkpoints_saved().await;
        }
    }

    pub fn change_a_rule(&self) {
        let topic = self.world.pick(&self.run.queues.borrow()).topic;
        let rule = match self.world.below(6) {
            0 => Rule::Deleted,
            1 | 2 => Rule::Default,
            _ => Rule::Own(self.draw_age()),
        };
        self.run.set_rule(topic, rule);
    }

    /// One in `odds` has messages age, and fewer use force.
    pub fn draw_orders(&self, odds: u64) -> Orders {
        let world = &self.world;
        let mut orders = Orders::new(self.draw_now_ms(), self.run.rules.borrow().clone());
        orders.erase_delay = world.pick(&[Duration::ZERO, self.draw_age()]);
        if self.run.holding.is_some() {
            orders.erase_delay = orders.erase_delay.min(HOLDING_ERASE_DELAY_MAX);
        }
        if world.one_in(odds) {
            orders.aged_before_ms = self.now_ms() - self.draw_age().as_millis() as i64;
        }
        if world.one_in(4 * odds) {
            orders.forced_before = world.number(self.options.log.first_position()..=self.store.appended());
        }
        orders
    }

    /// About that of some message.
    fn draw_age(&self) -> Duration {
        let (model, queue) = (self.run.model.borrow(), self.run.pick_queue());
        let messages = &model.queues[&queue];
        let time_ms =
            messages.get(self.world.below(messages.len() + 1)).map_or(START_MS, |one| one.stored_at_ms);
        Duration::from_millis((self.now_ms() - time_ms).max(0) as u64 + self.world.number(..2))
    }

    fn draw_now_ms(&self) -> i64 {
        self.now_ms() - if self.world.one_in(8) { self.world.skewed(5000) as i64 } else { 0 }
    }

    /// The model allows what `orders` do for as long as `work` lasts.
    async fn under<T>(&self, orders: Orders, work: impl Future<Output = T>) -> T {
        let index = self.run.model.borrow().orders.len();
        self.run.model.borrow_mut().orders.push(orders);
        let outcome = work.await;
        let mut model = self.run.model.borrow_mut();
        model.orders[index].appends_end = model.log.len();
        outcome
    }

    pub async fn clean(&self, orders: Orders) -> Round {
        let (world, run) = (&self.world, &self.run);
        world.trace(format_args!("ROUND {orders:?}"));
        let policy = Policy {
            now_ms: orders.now_ms,
            rule: &|topic| orders.rule(topic),
            rules_version: run.rules_version.get(),
            aged_before_ms: orders.aged_before_ms,
            forced_before: orders.forced_before,
            erase_delay: orders.erase_delay,
        };
        let archive = run.has_archive.then(|| self.archive.clone());
        let round = self.under(orders.clone(), self.store.clean(&policy, archive)).await;
        world.trace(format_args!("{round:?}"));
        for (event, count) in [
            ("messages forced out", round.cleaned.forced),
            ("segments dropped", round.cleaned.segments_dropped),
            ("segments rewritten", round.cleaned.segments_rewritten),
        ] {
            (0..count).for_each(|_| world.count(event));
        }
        if round.error.is_none() {
            run.base_harmed.set(false);
        }

        let mut forgotten = run.all_queues();
        forgotten.retain(|queue| {
            orders.rule(queue.topic) == Rule::Deleted
                && !run.model.borrow().queues[queue].is_empty()
                && !self.store.derived.queues.borrow().topics.contains(&queue.topic)
        });
        if !forgotten.is_empty() {
            world.count("topics forgotten");
            run.model.borrow_mut().forget(&forgotten, self.store.appended());
        }
        run.all_queues().into_iter().for_each(|queue| _ = self.floor(queue));
        self.check_held_floors();
        round
    }

    /// As a pull does before it reads.
    pub async fn hide_expired(&self, queue: QueueKey, offset: u64) -> Result<(), StoreError> {
        let rule = self.run.rule(queue.topic);
        let orders = Orders::new(self.draw_now_ms(), [(queue.topic, rule)].into());
        let (before, promised) = (self.floor(queue), self.run.model.borrow().promised_offset(queue));
        let hide = self.store.hide_expired(queue, offset, rule.stored_from_ms(orders.now_ms));
        if self.ask(queue.topic, self.under(orders.clone(), hide)).await?.is_none() {
            return Ok(());
        }
        let floor = self.floor(queue);
        if floor > before {
            self.world.count("floors raised by readers");
        }
        let next = offset.max(floor);
        let is_expired = || orders.erases(queue, &self.run.model.borrow().queues[&queue][next as usize]);
        assert!(next >= promised || !is_expired(), "expired: offset {next} of {queue:?} is not hidden");
        Ok(())
    }

    /// With no faults and no clients, a few rounds under the same orders do all that is due, and then nothing.
    pub async fn clean_until_done(&self) {
        if self.run.holding.is_some() {
            // The orders' clock may be five seconds behind.
            self.world.sleep(HOLDING_ERASE_DELAY_MAX + Duration::from_secs(5)).await;
        }
        let orders = self.draw_orders(2);
        self.store.checkpoints_saved().await;
        for _ in 0..ROUNDS_MAX {
            let before = self.store.appended();
            let round = self.clean(orders.clone()).await;
            assert!(round.error.is_none(), "unprovoked: {round:?}");
            self.store.checkpoints_saved().await;
            if !round.is_waiting && round.cleaned == Cleaned::default() && self.store.appended() == before {
                // The spare segment may be on its way.
                self.world.sleep(Duration::from_secs(30)).await;
                audit::check_files(self);
                return audit::check_nothing_is_left(self, &orders);
            }
        }
        panic!("stuck: retention does not come to rest");
    }
}
