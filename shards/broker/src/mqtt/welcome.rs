//! Sends a new subscription the retained messages that it matches, a page at a time.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use rmq_engine::mqtt::window::Source;

use super::link::{Link, State};
use super::read::{SMALL_READ_BYTES, passes_over};
use super::retained::is_live;
use super::{Outlet, Page, Parcel, Retained, topic};
use crate::BrokerError;
use crate::shard::now_ms;

/// A flight of a retained message is stored with its topic, so there are few.
const FLIGHTS_MAX: usize = 64;

/// What is left of a page. It keeps no message alive for a slow client: the successor of one comes through the queue.
pub(super) struct Unsent {
    messages: VecDeque<Weak<Retained>>,
    resume_after: Option<String>,
}

impl From<Page> for Unsent {
    fn from(Page { messages, resume_after }: Page) -> Self {
        Self { messages: messages.iter().map(Arc::downgrade).collect(), resume_after }
    }
}

impl Unsent {
    /// How many to send next, and their bytes.
    fn measure(&self, count_max: usize) -> (usize, usize) {
        let (mut count, mut bytes) = (0, 0);
        while count < self.messages.len().min(count_max) && bytes < SMALL_READ_BYTES {
            bytes += self.messages[count].upgrade().map_or(0, |retained| retained.byte_count());
            count += 1;
        }
        (count, bytes)
    }
}

impl Link {
    /// Sends some of the feed's retained messages, or fetches more of them. False if it is barred.
    pub(super) async fn serve_retained(
        &self,
        number: u32,
        outlet: &impl Outlet,
    ) -> Result<bool, BrokerError> {
        let room =
            |state: &State| state.window.room().min(FLIGHTS_MAX.saturating_sub(state.window.flights().len()));
        self.until(|state| room(state) > 0).await;
        let found = self
            .state
            .borrow_mut()
            .feeds
            .get_mut(&number)
            .map(|it| (it.subscription.clone(), it.page.take()));
        let Some((subscription, page)) = found else { return Ok(true) };
        let (filter, after) = (&subscription.filter, subscription.cursor.retained_after);
        let mut page = match page {
            Some(page) => page,
            None => self.core.retained_matches(filter, after.as_deref().unwrap_or_default()).await?.into(),
        };
        let (count, bytes) = page.measure(room(&self.state.borrow()).min(outlet.count_max()));
        outlet.room_for(bytes).await;
        let _charge = outlet.charge(bytes);
        let messages = Vec::from_iter(page.messages.drain(..count).filter_map(|it| it.upgrade()));

        let parcels = {
            let (catalog, now_ms) = (self.core.catalog(), now_ms());
            let is_shown = |it: &&Arc<Retained>| {
                is_live(&catalog, it, now_ms)
                    && !passes_over(&catalog, filter, topic::parent_of(&it.letter.topic))
            };
            let shown = messages.iter().filter(is_shown);
            let (admitted, refused): (Vec<_>, Vec<_>) = shown
                .map(|retained| (Parcel::of_retained(retained, subscription.options, now_ms), retained))
                .partition(|(parcel, _)| outlet.admits(parcel));
            if !refused.is_empty() && outlet.is_barred(filter) {
                return Ok(false);
            }
            let State { feeds, window, is_unsaved, .. } = &mut *self.state.borrow_mut();
            // It may have been subscribed to again meanwhile.
            let feed = feeds
                .get_mut(&number)
                .filter(|it| it.page.is_none() && it.subscription.cursor.retained_after == after);
            let Some(feed) = feed else { return Ok(true) };
            (feed.subscription.cursor.retained_after, feed.page) = match page.messages.is_empty() {
                true => (page.resume_after, None),
                false => (messages.last().map(|last| last.letter.topic.to_string()).or(after), Some(page)),
            };
            (feed.has_moved, *is_unsaved) = (true, true);
            Vec::from_iter(admitted.into_iter().map(|(parcel, retained)| {
                let id = parcel
                    .awaits()
                    .map_or(0, |ack| window.send(ack, number, Source::Retained(retained.label())));
                Parcel { id, ..parcel }
            }))
        };
        self.hand_over(&parcels, outlet).await.map(|()| true)
    }
}
