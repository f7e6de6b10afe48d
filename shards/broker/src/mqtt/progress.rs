//! A session's acknowledgements, and the saving of how far it has come.

use std::time::Duration;

use rmq_engine::mqtt::session::SessionChange;
use rmq_engine::mqtt::window::{Ack, Source};

use super::link::Link;
use crate::{BrokerError, host};

/// What was acknowledged in this time before a crash may be delivered again, at QoS 1.
const SAVE_DELAY: Duration = Duration::from_millis(100);

impl Link {
    /// A PUBACK, a PUBCOMP, or a PUBREC that refuses. Follow a run of them with [`Link::go_on`].
    pub fn acknowledge(&self, id: u16, ack: Ack) {
        let state = &mut *self.state.borrow_mut();
        match state.window.end(id, ack).map(|flight| (flight.subscription, flight.source)) {
            Some((feed, Source::Shared(offset))) => state.settled.entry(feed).or_default().push(offset),
            Some(_) => state.is_unsaved = true,
            None => {}
        }
    }

    /// A PUBREC. Says whether the id is known. Its PUBREL must wait for a [`Link::save`].
    pub fn note_receipt(&self, id: u16) -> bool {
        let state = &mut *self.state.borrow_mut();
        state.is_unsaved = true;
        state.window.release(id)
    }

    pub fn go_on(&self) {
        let state = &mut *self.state.borrow_mut();
        for (feed, offsets) in std::mem::take(&mut state.settled) {
            state.members[&feed].settle(&self.core, offsets);
            if !state.feeds.contains_key(&feed) && state.window.flights().all(|it| it.subscription != feed) {
                state.members.remove(&feed);
            }
        }
        self.changed.notify(usize::MAX);
    }

    /// Ends when the progress as of this call is committed. After an error the link must end.
    pub fn save(&self) -> impl Future<Output = Result<(), BrokerError>> {
        let state = &mut *self.state.borrow_mut();
        state.is_unsaved = false;
        let saved = self.lasting().map(|_| {
            let moved = state.feeds.iter_mut().filter(|(_, feed)| feed.has_moved);
            let cursors = moved.map(|(&number, feed)| {
                feed.has_moved = false;
                (number, feed.subscription.cursor.clone())
            });
            let flights = state.window.flights().filter(|flight| !matches!(flight.source, Source::Shared(_)));
            let progress =
                SessionChange::Progress { cursors: cursors.collect(), flights: flights.cloned().collect() };
            self.log(progress, 0)
        });
        async move {
            let Some(saved) = saved else { return Ok(()) };
            saved.await.inspect_err(|_| self.has_failed_to_save.set(true))
        }
    }

    /// Saves in the background. It ends only with an error.
    pub(super) async fn keep_saved(&self) -> Result<std::convert::Infallible, BrokerError> {
        loop {
            self.until(|state| state.is_unsaved && self.lasting().is_some()).await;
            host::sleep(SAVE_DELAY).await;
            if self.state.borrow().is_unsaved {
                Box::pin(self.save()).await?;
            }
        }
    }

    /// Changes take their place in the log in the order of these calls. It may add `more_bytes` to the session.
    pub(super) fn log(
        &self,
        change: SessionChange,
        more_bytes: usize,
    ) -> impl Future<Output = Result<(), BrokerError>> + use<> {
        let client = self.hello.client.clone();
        self.core.call_shard(self.shard, move |shard| {
            let has_room = if more_bytes > 0 { shard.check_session_room(more_bytes) } else { Ok(()) };
            let logged = has_room.and_then(|()| shard.change_session(&client, change));
            async move {
                shard.settled().await;
                logged
            }
        })
    }
}
