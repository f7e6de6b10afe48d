//! Delivers a session's subscriptions, one read at a time and in turn.

use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::{BoxedLocal, poll_once};
use futures_lite::{FutureExt, StreamExt};
use futures_util::future::{Abortable, abortable};
use futures_util::stream::FuturesUnordered;
use rmq_engine::mqtt::window::Source;
use rmq_wire::message::Message;

use super::link::{Feed, Link, State};
use super::read::passes_over;
use super::{Outlet, Parcel, Qos, topic};
use crate::shard::now_ms;
use crate::{BrokerError, host};

/// How often a subscription that has messages, and may not take them, asks again.
const RECHECK_PERIOD: Duration = Duration::from_secs(1);

/// A feed's number, and what it was lent if it is shared. `None` if its share is missing.
type Woken = Option<(u32, Range<u64>)>;
type Wait = Abortable<BoxedLocal<Woken>>;

impl Feed {
    fn begin_wait(&mut self, wait: BoxedLocal<Woken>) -> Wait {
        let (wait, handle) = abortable(wait);
        self.wait = Some(handle);
        wait
    }
}

impl Link {
    /// Sends again what was in flight, and then whatever comes. It ends only with an error, and may be dropped.
    pub async fn deliver(&self, outlet: &impl Outlet) -> BrokerError {
        let Err(error) = self.serve_feeds(outlet).or(self.keep_saved()).await;
        error
    }

    async fn serve_feeds(&self, outlet: &impl Outlet) -> Result<Infallible, BrokerError> {
        Box::pin(self.resend(outlet)).await?;
        let mut waits = FuturesUnordered::<Wait>::new();
        loop {
            self.until(|state| state.window.room() > 0).await;
            self.begin_waits(&waits);
            while let Some(Some(woken)) = poll_once(waits.next()).await {
                woken.map_or(Ok(()), |woken| self.wake_feed(woken))?;
            }
            let next = self.state.borrow_mut().ready.pop_front();
            if let Some(number) = next {
                match self.hold_back(number, outlet) {
                    Some(wait) => waits.push(wait),
                    None => Box::pin(self.serve(number, outlet)).await?,
                }
                continue;
            }
            let stirred = async {
                self.until(|state| !state.ready.is_empty() || !state.idle.is_empty()).await;
                None
            };
            let woken = if waits.is_empty() { stirred.await } else { waits.next().or(stirred).await };
            woken.and_then(Result::ok).map_or(Ok(()), |woken| self.wake_feed(woken))?;
        }
    }

    fn begin_waits(&self, waits: &FuturesUnordered<Wait>) {
        let State { idle, feeds, members, window, .. } = &mut *self.state.borrow_mut();
        for number in idle.drain(..) {
            let Some(feed) = feeds.get_mut(&number) else { continue };
            let (core, queue, offset) = (Rc::clone(&self.core), feed.queue, feed.subscription.cursor.offset);
            let wait = match members.get(&number).map(|member| member.take_loan(&core, window.room())) {
                Some(loan) => async move { Some((number, loan.await?)) }.boxed_local(),
                None => Box::pin(async move {
                    core.await_light(queue, offset).await;
                    Some((number, 0..0))
                }),
            };
            waits.push(feed.begin_wait(wait));
        }
    }

    fn wake_feed(&self, woken: Woken) -> Result<(), BrokerError> {
        let (number, loan) = woken.ok_or(BrokerError::from(rmq_store::NoSpace))?;
        let state = &mut *self.state.borrow_mut();
        if let Some(feed) = state.feeds.get_mut(&number) {
            (feed.wait, feed.loan) = (None, loan);
            state.ready.push_back(number);
        }
        Ok(())
    }

    /// `None` if the feed may go on. If not, its messages wait, and a share's go to its other members.
    fn hold_back(&self, number: u32, outlet: &impl Outlet) -> Option<Wait> {
        let State { feeds, members, window, .. } = &mut *self.state.borrow_mut();
        let feed = feeds.get_mut(&number)?;
        if self.core.is_readable(&feed.subscription.filter) && !outlet.is_barred(&feed.subscription.filter) {
            return None;
        }
        if !std::mem::take(&mut feed.loan).is_empty() {
            members[&number].give_back(&self.core, window.shared_offsets(number));
        }
        Some(feed.begin_wait(Box::pin(async move {
            host::sleep(RECHECK_PERIOD).await;
            Some((number, 0..0))
        })))
    }

    async fn serve(&self, number: u32, outlet: &impl Outlet) -> Result<(), BrokerError> {
        let has_retained = || {
            self.state
                .borrow()
                .feeds
                .get(&number)
                .is_some_and(|it| it.subscription.cursor.retained_after.is_some())
        };
        while has_retained() && Box::pin(self.serve_retained(number, outlet)).await? {
            host::yield_now().await;
        }
        if has_retained() || self.serve_queue(number, outlet).await? || has_retained() {
            self.state.borrow_mut().ready.push_back(number);
            host::yield_now().await;
        } else {
            self.state.borrow_mut().idle.push(number);
        }
        Ok(())
    }

    /// Makes one read, and says whether there is more.
    async fn serve_queue(&self, number: u32, outlet: &impl Outlet) -> Result<bool, BrokerError> {
        self.until(|state| state.window.room() > 0).await;
        let (queue, offsets, is_shared, room) = {
            let state = self.state.borrow();
            let Some(feed) = state.feeds.get(&number) else { return Ok(false) };
            let is_shared = state.members.contains_key(&number);
            let offsets =
                if is_shared { feed.loan.clone() } else { feed.subscription.cursor.offset..u64::MAX };
            (feed.queue, offsets, is_shared, state.window.room())
        };
        if offsets.is_empty() {
            return Ok(false);
        }
        let count = (offsets.end - offsets.start).min(room.min(outlet.count_max()) as u64) as usize;
        let (pulled, _charge) = self.read(queue, offsets.start, count, outlet).await?;

        let (parcels, has_more) = {
            let State { feeds, window, settled, is_unsaved, .. } = &mut *self.state.borrow_mut();
            let Some(feed) = feeds.get_mut(&number) else { return Ok(false) };
            let Some((mut parcels, places)) = self.choose(feed, &pulled.messages, offsets.end, outlet) else {
                return Ok(true);
            };
            let mut in_flight = Vec::new();
            for (parcel, offset) in parcels.iter_mut().zip(places) {
                let Some(ack) = parcel.awaits() else { continue };
                let source = if is_shared { Source::Shared(offset) } else { Source::Queued(offset) };
                parcel.id = window.send(ack, number, source);
                in_flight.extend(is_shared.then_some(offset));
            }
            if is_shared {
                // What was lent was committed, so a read that makes no headway shows that it has expired.
                let end = if pulled.next_offset > offsets.start {
                    pulled.next_offset.min(offsets.end)
                } else {
                    offsets.end
                };
                let done = (offsets.start..end).filter(|offset| in_flight.binary_search(offset).is_err());
                done.for_each(|offset| settled.entry(number).or_default().push(offset));
                feed.loan.start = end;
                (parcels, !feed.loan.is_empty())
            } else {
                if pulled.next_offset != offsets.start {
                    (feed.subscription.cursor.offset, feed.has_moved, *is_unsaved) =
                        (pulled.next_offset, true, true);
                }
                (parcels, pulled.next_offset < pulled.max_offset)
            }
        };
        self.hand_over(&parcels, outlet).await.map(|()| has_more)
    }

    /// What the client is to get of the records before `end`, with their offsets. `None` if the feed is barred.
    fn choose<'a>(
        &self,
        feed: &Feed,
        mut records: &'a [u8],
        end: u64,
        outlet: &impl Outlet,
    ) -> Option<(Vec<Parcel<'a>>, Vec<u64>)> {
        let (written, options) = (&feed.subscription.filter, feed.subscription.options);
        let (filter, catalog, now_ms) = (topic::unshared(written), self.core.catalog(), now_ms());
        let live_from = if topic::is_shared(written) { 0 } else { feed.live_from };
        let (mut parcels, mut offsets) = (Vec::new(), Vec::new());
        let messages = std::iter::from_fn(|| Message::decode(&mut records));
        for message in messages.take_while(|message| message.queue_offset < end) {
            let (offset, waited_ms) = (message.queue_offset, now_ms - message.stored_at_ms);
            let Some(mut parcel) = Parcel::of_message(&message, filter, options) else { continue };
            let is_stale = parcel.letter.qos == Qos::AtMostOnce && offset < live_from;
            let is_own = options.no_local && parcel.letter.client == self.client();
            if is_stale
                || is_own
                || parcel.letter.has_expired(waited_ms)
                || passes_over(&catalog, filter, message.topic)
            {
                continue;
            }
            if outlet.admits(&parcel) {
                parcel.letter.age(waited_ms);
                parcels.push(parcel);
                offsets.push(offset);
            } else if outlet.is_barred(written) {
                return None;
            }
        }
        Some((parcels, offsets))
    }

    pub(super) async fn hand_over(
        &self,
        parcels: &[Parcel<'_>],
        outlet: &impl Outlet,
    ) -> Result<(), BrokerError> {
        self.go_on();
        #[cfg(test)]
        if crate::sim::Bug::SendUnloggedId.is_planted() {
            outlet.send(parcels);
            return Ok(());
        }
        // A client knows a QoS 2 message by its id alone, so after a crash it must come with the same.
        if parcels.iter().any(|parcel| parcel.letter.qos == Qos::ExactlyOnce) {
            self.save().await?;
        }
        self.core.mqtt.delivered.update(|count| count + parcels.len() as u64);
        outlet.send(parcels);
        Ok(())
    }
}
