//! Delivers a session's subscriptions, one read at a time and in turn.

use std::convert::Infallible;
use std::rc::Rc;

use futures_lite::future::{BoxedLocal, poll_once};
use futures_lite::{FutureExt, StreamExt};
use futures_util::future::{AbortHandle, Abortable, abortable};
use futures_util::stream::FuturesUnordered;
use rmq_engine::mqtt::window::Source;
use rmq_wire::message::Message;

use super::link::{Link, State};
use super::retained::is_live;
use super::{Outlet, Parcel, Qos, Retained, topic};
use crate::shard::now_ms;
use crate::{BrokerError, Limit, Pulled, Queue, host};

const READ_BYTES: usize = 256 << 10;
/// While memory is short.
const SMALL_READ_BYTES: usize = 16 << 10;
/// A flight of a retained message is stored with its topic, so there are few.
const RETAINED_FLIGHTS_MAX: usize = 64;

/// Gives a feed's number, and what it was lent if it is shared. `None` if its share is missing.
type Wait = Abortable<BoxedLocal<Option<(u32, std::ops::Range<u64>)>>>;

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
                Box::pin(self.serve(number, outlet)).await?;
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
            let (wait, handle): (_, AbortHandle) = abortable(wait);
            feed.wait = Some(handle);
            waits.push(wait);
        }
    }

    fn wake_feed(&self, woken: Option<(u32, std::ops::Range<u64>)>) -> Result<(), BrokerError> {
        let (number, loan) = woken.ok_or(BrokerError::from(rmq_store::NoSpace))?;
        let state = &mut *self.state.borrow_mut();
        if let Some(feed) = state.feeds.get_mut(&number) {
            (feed.wait, feed.loan) = (None, loan);
            state.ready.push_back(number);
        }
        Ok(())
    }

    async fn serve(&self, number: u32, outlet: &impl Outlet) -> Result<(), BrokerError> {
        let has_retained = |state: &State| {
            state.feeds.get(&number).is_some_and(|it| it.subscription.cursor.retained_after.is_some())
        };
        while has_retained(&self.state.borrow()) {
            Box::pin(self.serve_retained(number, outlet)).await?;
            host::yield_now().await;
        }
        let has_more = self.serve_queue(number, outlet).await?;
        if has_more || has_retained(&self.state.borrow()) {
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
        let count = (offsets.end - offsets.start).min(room.min(outlet.count_max()) as u64) as usize;
        let (pulled, _charge) = self.read(queue, offsets.start, count, outlet).await?;

        let (mut parcels, mut records, now_ms) = (Vec::new(), &pulled.messages[..], now_ms());
        let has_more = {
            let State { feeds, window, settled, is_unsaved, .. } = &mut *self.state.borrow_mut();
            let Some(feed) = feeds.get_mut(&number) else { return Ok(false) };
            let (filter, options) = (topic::unshared(&feed.subscription.filter), feed.subscription.options);
            let mut in_flight = Vec::new();
            let messages = std::iter::from_fn(|| Message::decode(&mut records));
            for message in messages.take_while(|message| message.queue_offset < offsets.end) {
                let (offset, waited_ms) = (message.queue_offset, now_ms - message.stored_at_ms);
                let Some(mut parcel) = Parcel::of_message(&message, filter, options) else { continue };
                let is_stale = parcel.letter.qos == Qos::AtMostOnce && offset < feed.live_from && !is_shared;
                let is_own = options.no_local && parcel.letter.client == self.client();
                if is_stale || is_own || parcel.letter.has_expired(waited_ms) || !outlet.admits(&parcel) {
                    continue;
                }
                parcel.letter.age(waited_ms);
                if let Some(ack) = parcel.awaits() {
                    let source = if is_shared { Source::Shared(offset) } else { Source::Queued(offset) };
                    parcel.id = window.send(ack, number, source);
                    in_flight.extend(is_shared.then_some(offset));
                }
                parcels.push(parcel);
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
                !feed.loan.is_empty()
            } else {
                if pulled.next_offset != offsets.start {
                    (feed.subscription.cursor.offset, feed.has_moved, *is_unsaved) =
                        (pulled.next_offset, true, true);
                }
                pulled.next_offset < pulled.max_offset
            }
        };
        self.hand_over(&parcels, outlet).await.map(|()| has_more)
    }

    /// It gives at least one message, whatever its size. One that the outlet has no room for is read again when it has.
    pub(super) async fn read<O: Outlet>(
        &self,
        queue: Queue,
        offset: u64,
        count: usize,
        outlet: &O,
    ) -> Result<(Pulled, O::Charge), BrokerError> {
        let mut needed = SMALL_READ_BYTES;
        loop {
            outlet.room_for(needed).await;
            let _turn = self.core.mqtt.reads.acquire().await;
            let bytes = if outlet.has_room(READ_BYTES) { READ_BYTES } else { SMALL_READ_BYTES };
            let pulled = self.core.read_light(queue, offset, Limit { count, bytes }).await?;
            let read_bytes = pulled.messages.len();
            if read_bytes <= SMALL_READ_BYTES || outlet.has_room(read_bytes) {
                return Ok((pulled, outlet.charge(read_bytes)));
            }
            needed = if bytes == SMALL_READ_BYTES { read_bytes } else { SMALL_READ_BYTES };
        }
    }

    /// Sends some of the feed's retained messages, or fetches more of them.
    async fn serve_retained(&self, number: u32, outlet: &impl Outlet) -> Result<(), BrokerError> {
        let room = |state: &State| {
            state.window.room().min(RETAINED_FLIGHTS_MAX.saturating_sub(state.window.flights().len()))
        };
        self.until(|state| room(state) > 0).await;
        let Some((subscription, page)) = self
            .state
            .borrow_mut()
            .feeds
            .get_mut(&number)
            .map(|feed| (feed.subscription.clone(), feed.page.take()))
        else {
            return Ok(());
        };
        let after = subscription.cursor.retained_after;
        let mut page = match page {
            Some(page) => page,
            None => {
                self.core.retained_matches(&subscription.filter, after.as_deref().unwrap_or_default()).await?
            }
        };
        let (mut bytes, count_max) = (0, room(&self.state.borrow()).min(outlet.count_max()));
        let fits = |retained: &&std::sync::Arc<Retained>| {
            let fits = bytes < SMALL_READ_BYTES;
            bytes += if fits { retained.byte_count() } else { 0 };
            fits
        };
        let count = page.messages.iter().take(count_max).take_while(fits).count();
        outlet.room_for(bytes).await;
        let (_charge, messages) = (outlet.charge(bytes), Vec::from_iter(page.messages.drain(..count)));

        let mut parcels = Vec::new();
        {
            let (State { feeds, window, is_unsaved, .. }, now_ms) = (&mut *self.state.borrow_mut(), now_ms());
            // It may have been subscribed to again meanwhile.
            let is_current = |feed: &&mut Box<super::link::Feed>| {
                feed.page.is_none() && feed.subscription.cursor.retained_after == after
            };
            let Some(feed) = feeds.get_mut(&number).filter(is_current) else { return Ok(()) };
            for retained in messages.iter().filter(|retained| is_live(&self.core.catalog(), retained, now_ms))
            {
                let mut parcel = Parcel::of_retained(retained, subscription.options, now_ms);
                if outlet.admits(&parcel) {
                    let source = || Source::Retained((*retained.letter.topic).into());
                    parcel.id = parcel.awaits().map_or(0, |ack| window.send(ack, number, source()));
                    parcels.push(parcel);
                }
            }
            (feed.subscription.cursor.retained_after, feed.page) = match messages.last() {
                Some(last) if !page.messages.is_empty() => (Some(last.letter.topic.to_string()), Some(page)),
                _ => (page.resume_after, None),
            };
            (feed.has_moved, *is_unsaved) = (true, true);
        }
        self.hand_over(&parcels, outlet).await
    }

    async fn hand_over(&self, parcels: &[Parcel<'_>], outlet: &impl Outlet) -> Result<(), BrokerError> {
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
