//! Clients that send messages, and recall timers.

use futures_util::future::join_all;
use rmq_wire::message::property;

use super::letter::{Address, Half, Key, Letter, Timer, Wait};
use super::light::names_of;
use super::process::Process;
use super::run::LEVELS_MS;
use crate::{BrokerError, CommitRule, Durability, Outgoing, Payload};

pub const PRODUCER_GROUP: &str = "producers";
/// A bucket of timers that has fired past a new one's time, before the clock stepped back, holds that one up.
const BUCKET_MS: i64 = 1 << 20;

/// What a send asks for.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    Plain,
    Level(usize),
    After { ms: i64 },
    At { in_ms: i64 },
    Half { immunity_seconds: Option<i64> },
}

impl Process {
    pub async fn send_some(&self) {
        let world = &self.world;
        let draw = |_| {
            let order = match world.below(12) {
                0 | 1 => Order::Plain,
                2 => Order::Level(world.below(LEVELS_MS.len())),
                3 | 4 => Order::After { ms: self.span_ms(400) },
                5 => Order::At { in_ms: self.span_ms(400) },
                6 => Order::At { in_ms: 1 + world.skewed(4 * BUCKET_MS as u64) as i64 },
                7 => Order::Half { immunity_seconds: Some(world.skewed(100) as i64) },
                8 => Order::After { ms: world.pick(&[100, 3000, 100_000]) },
                _ => Order::Half { immunity_seconds: None },
            };
            (world.pick(&self.run.addresses.borrow()), order)
        };
        self.send(Vec::from_iter((0..=world.skewed(4)).map(draw))).await;
    }

    /// As one connection's read would bring them.
    pub async fn send(&self, orders: Vec<(Address, Order)>) -> Vec<Key> {
        let (core, mut outgoing, mut keys) = (self.core(), Outgoing::expecting(0), Vec::new());
        for (address, order) in orders {
            let (key, properties) = self.compose(address.clone(), order);
            let request = crate::sim::send_request(&address.topic, address.queue);
            let payload = Payload { flag: 0, body: &self.model().body(key), properties: &properties };
            let staged = core.stage(&mut outgoing, &core.catalog(), &request, [Ok(payload)], key);
            staged.unwrap_or_else(|error| panic!("unprovoked: {error}"));
            keys.push(key);
        }
        let submit = async |sends| {
            let mut answered = None;
            core.submit(sends).await.for_each(|&key: &Key, outcome| {
                self.note_send(key, outcome.map(|(_, durability)| durability), 0);
                let Ok((receipt, durability)) = outcome else { return };
                if durability == Durability::Committed && receipt.held.is_none() {
                    answered = Some((key, receipt.positions[0]));
                }
                self.world.trace(format_args!("{key:?} lies at {}", receipt.positions[0]));
                self.model().change(key, |letter| {
                    letter.position = Some(receipt.positions[0]);
                    if let Wait::Timer(timer) = &mut letter.wait {
                        timer.handle = core.recall_handle(&receipt);
                    }
                });
            });
            if let Some((key, position)) =
                answered.filter(|_| self.run.dispatches.get() && self.world.one_in(4))
            {
                self.check_dispatched(key, position).await;
            }
        };
        join_all(outgoing.into_sends().map(submit)).await;
        keys
    }

    fn compose(&self, address: Address, order: Order) -> (Key, String) {
        let (now_ms, mut model) = (self.clock.now_ms(), self.model());
        let key =
            model.new_key(self.run.body_length.get().unwrap_or_else(|| self.world.skewed(6000) as usize));
        let mut properties = String::new();
        let mut set = |name, value: &dyn ToString| property::push(&mut properties, name, &value.to_string());
        set(property::UNIQ_KEY, &key.unique_key());
        set(property::TAGS, &key.tag());
        if self.run.dispatches.get() {
            set(property::INNER_MULTI_DISPATCH, &names_of(key).join(","));
        }
        let mut timer = |name, value: i64, ms| {
            set(name, &value);
            (ms, Wait::Timer(Timer::new()))
        };
        let (wait_ms, wait) = match order {
            Order::Plain => (0, Wait::None),
            Order::Level(index) => timer(property::DELAY, index as i64 + 1, LEVELS_MS[index]),
            Order::After { ms } => timer(property::TIMER_DELAY_MS, ms, ms),
            Order::At { in_ms } => timer(property::TIMER_DELIVER_MS, now_ms + in_ms, in_ms),
            Order::Half { immunity_seconds } => {
                set(property::TRAN_MSG, &true);
                set(property::PGROUP, &PRODUCER_GROUP);
                immunity_seconds.inspect(|seconds| set(property::CHECK_IMMUNITY_TIME_IN_SECONDS, seconds));
                let waits = &self.run.waits;
                let immunity_ms = immunity_seconds.map_or(waits.check_after.as_millis() as i64, |s| s * 1000);
                let checks_ms = (waits.check_interval * waits.check_count_max).as_millis() as i64;
                (immunity_ms, Wait::Half(Half { immunity_ms, checks_ms, ..Half::default() }))
            }
        };
        self.world.trace(format_args!("send {key:?} to {address:?} at {now_ms}: {order:?}"));
        model.post(key, address, now_ms + wait_ms, wait);
        (key, properties)
    }

    /// A message that the broker timed at some point of the request waits `untimed_ms` from there.
    pub fn note_send(&self, key: Key, outcome: Result<Durability, &BrokerError>, untimed_ms: i64) {
        self.world.trace(format_args!("send {key:?}: {outcome:?}"));
        self.model().change(key, |letter| {
            let was_untimed = std::mem::take(&mut letter.is_untimed);
            let asked_ms =
                if was_untimed { self.clock.peak_ms(letter.era) + untimed_ms } else { letter.not_before_ms };
            match outcome {
                Ok(Durability::Committed) => letter.stored.confirm(self.world.now()),
                Ok(Durability::Unknown) => return self.world.count("sends with an unknown outcome"),
                Ok(Durability::NoSlave) => {
                    assert!(matches!(self.commit_rule(), Some(CommitRule::Fixed { .. })), "{key:?}");
                    self.world.count("sends that no slave took");
                    letter.stored.confirm(self.world.now());
                }
                Ok(Durability::SlaveTimeout) => {
                    assert!(self.commit_rule().is_some(), "{key:?}");
                    return self.world.count("sends that timed out on a follower");
                }
                Err(BrokerError::NoMessage(_) | BrokerError::TooLate(_) | BrokerError::NoTopic(_))
                    if was_untimed =>
                {
                    return letter.stored.refuse();
                }
                Err(error) => {
                    self.excuse(error);
                    return letter.stored.refuse();
                }
            }
            if let Wait::Timer(timer) = &mut letter.wait {
                timer.leads_from_ms = asked_ms.max(self.clock.peak_ms(0));
                timer.due_by_ms = timer.leads_from_ms.min(asked_ms + BUCKET_MS);
            }
        });
    }

    /// Mostly one of the latest, so that requests about one message meet.
    pub fn pick_letter(&self, is_fit: impl Fn(Key, &Letter) -> bool) -> Option<Key> {
        let model = self.model();
        let fit = model.letters.iter().rev().filter(|&(&key, letter)| is_fit(key, letter));
        let keys = Vec::from_iter(fit.map(|(&key, _)| key).take(self.world.pick(&[1, 4, 8, 64])));
        (!keys.is_empty()).then(|| self.world.pick(&keys))
    }

    pub async fn recall_one(&self) {
        let has_handle =
            |_, letter: &Letter| matches!(&letter.wait, Wait::Timer(timer) if timer.handle.is_some());
        if let Some(key) = self.pick_letter(has_handle) {
            self.recall(key).await;
        }
    }

    /// Says whether it succeeded.
    pub async fn recall(&self, key: Key) -> bool {
        let (address, handle, was_stored) = self.model().change(key, |letter| {
            letter.timer().recall.ask();
            (
                letter.address.clone(),
                letter.timer().handle.clone().expect("a handle"),
                letter.stored.is_certain(),
            )
        });
        self.world.trace(format_args!("recall {key:?}"));
        let outcome = self.core().recall(&address.topic, &handle).await;
        self.world.trace(format_args!("recall {key:?}: {outcome:?}"));
        let is_deleted = self.model().is_deleted(&address);
        self.model().change(key, |letter| match &outcome {
            Ok(unique_key) => {
                assert_eq!(*unique_key, key.unique_key());
                letter.timer().recall.confirm(self.world.now());
                self.world.count("recalls");
            }
            Err(error) => {
                letter.timer().recall.refuse();
                match error {
                    BrokerError::TooLate(_) | BrokerError::NoTopic(_) if is_deleted => {}
                    BrokerError::TooLate(_) => {
                        // A failed sync loses what the page cache showed.
                        let may_be_gone = !was_stored || letter.may_be_due(&self.clock) || self.has_failed();
                        assert!(may_be_gone, "a timer that is not due is gone: {key:?} {letter:?}");
                        self.world.count("recalls that came too late");
                    }
                    _ => self.excuse(error),
                }
            }
        });
        outcome.is_ok()
    }
}
