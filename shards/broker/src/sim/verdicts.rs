//! Clients that give verdicts, answer checks and resume them.

use std::net::SocketAddr;
use std::rc::Rc;

use rmq_wire::message::{Message, property};
use rmq_wire::name;

use super::claim::{Claim, Moment};
use super::letter::{Half, Key, Letter, Wait};
use super::process::Process;
use super::producers::PRODUCER_GROUP;
use crate::{BrokerError, Client, TransactionCheck, Verdict};

struct Producer(async_channel::Sender<TransactionCheck>);

impl Client for Producer {
    fn peer(&self) -> SocketAddr {
        ([127, 0, 0, 1], 1).into()
    }

    fn check_transaction(&self, check: TransactionCheck) {
        let _ = self.0.try_send(check);
    }
}

impl Process {
    pub async fn give_a_verdict(&self) {
        let wants_resumed = self.world.one_in(8);
        let is_known = |key: Key, letter: &Letter| {
            matches!(letter.wait, Wait::Half(_))
                && letter.position.is_some()
                && key.is_resumed == wants_resumed
        };
        if let Some(key) = self.pick_letter(is_known) {
            self.give_verdict(key, self.draw_verdict()).await;
        }
    }

    fn draw_verdict(&self) -> Verdict {
        self.world.pick(&[Verdict::Commit, Verdict::Commit, Verdict::Rollback])
    }

    /// Says whether it won.
    pub async fn give_verdict(&self, key: Key, verdict: Verdict) -> bool {
        let claim = |letter: &mut Letter, change: &dyn Fn(&mut Claim)| {
            let half = letter.half();
            change(if verdict == Verdict::Commit { &mut half.commit } else { &mut half.rollback });
        };
        let (position, was_stored) = self.model().change(key, |letter| {
            claim(letter, &|claim| claim.ask());
            (letter.position.expect("a known position"), letter.stored.is_certain())
        });
        self.world.trace(format_args!("{verdict:?} {key:?} at {position}"));
        let unique_key = key.unique_key();
        let outcome = self.core().end_transaction(position, Some(&unique_key), PRODUCER_GROUP, verdict).await;
        self.world.trace(format_args!("{verdict:?} {key:?}: {outcome:?}"));

        let mut model = self.model();
        let is_deleted = model.is_deleted(&model.letters[&key].address);
        model.change(key, |letter| match &outcome {
            Ok(()) => {
                let Half { commit, rollback, .. } = *letter.half();
                assert!(
                    !commit.is_certain() && !rollback.is_certain(),
                    "a second verdict won: {key:?} {letter:?}"
                );
                claim(letter, &|claim| claim.confirm(self.world.now()));
                self.world.count(if verdict == Verdict::Commit { "commits" } else { "rollbacks" });
            }
            Err(error) => {
                claim(letter, &|claim| claim.refuse());
                let BrokerError::TooLate(_) = error else { return self.excuse(error) };
                let Half { commit, rollback, .. } = *letter.half();
                let may_be_closed =
                    commit.is_possible() || rollback.is_possible() || letter.may_be_abandoned(&self.clock);
                assert!(
                    may_be_closed || is_deleted || !was_stored,
                    "an open transaction is gone: {key:?} {letter:?}"
                );
                self.world.count("verdicts that came too late");
            }
        });
        outcome.is_ok()
    }

    /// Connects a producer, which answers one check in `odds`.
    pub async fn answer_checks(self: Rc<Self>, odds: u64) {
        let (core, began) = (self.core(), self.world.now());
        let (sender, checks) = async_channel::unbounded();
        let connection = core.connect(Rc::new(Producer(sender)));
        let joined =
            core.producer_heartbeat(connection, "producer".into(), vec![PRODUCER_GROUP.into()]).await;
        joined.expect("room for a producer");
        while let Ok(check) = checks.recv().await {
            let key = self.note_check(&check, began);
            if !self.winding_down.get() && self.world.one_in(odds) {
                self.busy_count.update(|count| count + 1);
                if self.give_verdict(key, self.draw_verdict()).await {
                    self.world.count("verdicts that answered a check");
                }
                self.busy_count.update(|count| count - 1);
            }
        }
    }

    /// A check may cross a verdict, but not one from before its producer `connected`.
    fn note_check(&self, check: &TransactionCheck, connected: Moment) -> Key {
        let (message, mut model) = (Message::decode(&mut &*check.message).expect("a message"), self.model());
        let key = model.identify(&message);
        let times = message.property(property::TRANSACTION_CHECK_TIMES).and_then(|text| text.parse().ok());
        self.world.trace(format_args!("check {times:?} of {key:?}"));
        assert!(times.is_some_and(|times| (1..=self.run.waits.check_count_max).contains(&times)), "{key:?}");
        model.change(key, |letter| {
            assert!(letter.stored.is_possible(), "a refused message is checked: {key:?}");
            assert!(letter.may_be_due(&self.clock), "checked during its immunity: {key:?} {letter:?}");
            assert_eq!(*letter.position.get_or_insert(check.position), check.position, "{key:?}");
            let Half { commit, rollback, .. } = *letter.half();
            let is_closed = commit.confirmed.or(rollback.confirmed).is_some_and(|at| at < connected);
            assert!(!is_closed, "checked after its verdict: {key:?} {letter:?}");
        });
        key
    }

    /// Makes a half message again of one whose checks are known to have run out.
    pub async fn resume_one(&self) {
        if let Some(undecided) = self.all_addresses().iter().find(|at| *at.topic == *name::UNDECIDED_TOPIC) {
            let _ =
                self.read(undecided, self.seen_end(undecided)).await.inspect_err(|error| self.excuse(error));
        }
        let durable_before = if self.is_synced() { self.world.now() } else { self.model().durable_before };
        let is_given_up = |_, letter: &Letter| {
            let Wait::Half(half) = &letter.wait else { return false };
            let is_final =
                !half.may_have_stray_copy && half.set_aside.is_some_and(|(at, _)| at < durable_before);
            is_final && !half.was_resumed && letter.position.is_some()
        };
        let Some(original) = self.pick_letter(is_given_up) else { return };
        let key = Key { is_resumed: true, ..original };
        let position = {
            let mut model = self.model();
            let (address, Half { immunity_ms, checks_ms, set_aside, .. }) =
                model.change(original, |letter| {
                    letter.half().was_resumed = true;
                    (letter.address.clone(), *letter.half())
                });
            let half = Half {
                immunity_ms,
                checks_ms,
                may_have_stray_copy: true,
                was_resumed: true,
                ..Half::default()
            };
            model.post(key, address, self.clock.now_ms() + immunity_ms, Wait::Half(half)).is_untimed = true;
            set_aside.expect("a copy").1
        };
        let outcome = self.core().resume_checks(position).await;
        if outcome.is_ok() {
            self.world.count("transactions resumed");
        }
        self.note_send(key, outcome.as_ref().copied(), 0);
    }
}
