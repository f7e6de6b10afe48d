//! A subscriber's receives and long polls, on one shard.

use std::time::Duration;

use futures_lite::FutureExt;
use rmq_engine::lite::Subscriber;
use rmq_engine::pop::{Offer, Prospect};
use rmq_engine::shard_state::GroupQueue;

use super::super::take::{Haul, QUEUES_PER_SLICE, Terms};
use super::super::wait::ROOM_CHECK;
use super::super::{COUNT_MAX, Scope};
use super::inbox::{Inbox, Key};
use crate::shard::{Shard, now_ms, queue_of};
use crate::{BrokerError, host};

/// Enough for the latest few receives.
const ATTEMPTS_MAX: usize = 4 * COUNT_MAX;

impl Shard {
    /// Visits each queue that is in line once, so that a busy one cannot starve the others.
    pub(in super::super) async fn take_lite(&self, subscriber: &Subscriber, terms: &Terms, haul: &mut Haul) {
        let Some(inbox) = self.pop.inboxes.find(subscriber) else { return };
        inbox.received_ms.set(Some(terms.now_ms));
        let attempt = (!terms.attempt.is_empty()).then(|| rmq_wire::tag::hash(&terms.attempt));
        let (round, batches_before) = (begin_round(&inbox, attempt, terms.now_ms), haul.batches.len());
        for count in 1.. {
            let next = inbox.agenda.borrow().next(round);
            let Some((place, name)) = next.filter(|_| haul.has_room()) else { break };
            inbox.agenda.borrow_mut().put_last(place);
            let (key, batch_count) = (inbox.key(place), haul.batches.len());
            // An empty lite topic is not given an offset.
            if !matches!(
                self.offer(key, self.ask(terms.scope, &terms.attempt, terms.now_ms, 1)),
                Offer::Nothing(_)
            ) {
                let taken = async {
                    self.pass_if_abandoned(key, terms).await?;
                    self.take_from(key, terms, haul).await
                };
                let fault = taken.await.err();
                haul.fault = haul.fault.take().or(fault);
            }
            if let Some(batch) = haul.batches.get_mut(batch_count) {
                batch.light_queue = Some(name);
                let attempts = &mut *inbox.attempts.borrow_mut();
                attempts.extend(attempt.map(|attempt| (attempt, place)));
                attempts.drain(..attempts.len().saturating_sub(ATTEMPTS_MAX));
            }
            self.has_more(&inbox, terms.scope, place);
            if count % QUEUES_PER_SLICE == 0 {
                host::yield_now().await;
            }
        }
        if haul.batches.len() > batches_before {
            inbox.given_ms.set(Some(terms.now_ms));
            haul.commits.push((self.log.0, self.store.appended()));
        }
    }

    /// Passes over what is left in a lite topic that has had no message for its parent's `lite.topic.expiration`.
    async fn pass_if_abandoned(&self, key: GroupQueue, terms: &Terms) -> Result<(), BrokerError> {
        let parent = |catalog: &crate::Catalog| catalog.topic_by_id(terms.scope.topic)?.lite_expiration();
        let Some(expiration) = parent(&self.shared.catalog.load()) else { return Ok(()) };
        let end = self.store.bounds(queue_of(key)).max_offset;
        let last_ms = self.light_stored_ms(queue_of(key), end.saturating_sub(1)).await?;
        let is_abandoned =
            last_ms.is_some_and(|last_ms| terms.now_ms - last_ms > expiration.as_millis() as i64);
        if is_abandoned && self.store.bounds(queue_of(key)).max_offset == end {
            self.move_offset(key, end)?;
        }
        Ok(())
    }

    /// Whether the queue has something to offer. If not, it leaves the line until that can change.
    fn has_more(&self, inbox: &Inbox, scope: Scope, place: Key) -> bool {
        let now_ms = now_ms();
        let Offer::Nothing(Prospect { time_ms, ack, .. }) =
            self.offer(inbox.key(place), self.ask(scope, "", now_ms, 1))
        else {
            return true;
        };
        // Without leases of its own it waits for room, and nothing tells it of other queues' acks.
        let time_ms = time_ms.or(ack.then_some(now_ms + ROOM_CHECK.as_millis() as i64));
        inbox.agenda.borrow_mut().put_off(place, time_ms);
        // A long poll of the same client may have gone to sleep for longer.
        if time_ms.is_some() {
            inbox.stirred.notify(usize::MAX);
        }
        false
    }

    pub(in super::super) async fn has_lite_offer(&self, subscriber: &Subscriber, scope: Scope) -> bool {
        let Some(inbox) = self.pop.inboxes.find(subscriber) else { return false };
        inbox.agenda.borrow_mut().begin_round(now_ms());
        for count in 1.. {
            let Some((place, _)) = inbox.agenda.borrow().next(u64::MAX) else { break };
            if self.has_more(&inbox, scope, place) {
                return true;
            }
            if count % QUEUES_PER_SLICE == 0 {
                host::yield_now().await;
            }
        }
        false
    }

    pub(in super::super) async fn await_lite_offer(&self, subscriber: &Subscriber, scope: Scope) {
        let inbox = self.pop.inboxes.open(subscriber);
        while !self.has_lite_offer(subscriber, scope).await {
            let due = inbox.agenda.borrow().first_due();
            let until_due = due.map_or(Duration::MAX, |(time_ms, _)| {
                Duration::from_millis(time_ms.saturating_sub(now_ms()).max(0) as u64)
            });
            inbox.stirred.listen().or(host::sleep(until_due)).await;
        }
    }
}

/// A receive that repeats an attempt is given the same messages first, though their queues are not due.
fn begin_round(inbox: &Inbox, attempt: Option<i32>, now_ms: i64) -> u64 {
    let (agenda, attempts) = (&mut *inbox.agenda.borrow_mut(), &mut *inbox.attempts.borrow_mut());
    attempts.retain(|&(_, place)| !agenda.is_idle(place));
    attempts
        .iter()
        .filter(|&&(other, _)| Some(other) == attempt)
        .for_each(|&(_, place)| agenda.put_first(place));
    agenda.begin_round(now_ms)
}
