//! A connected session: how it begins and ends, its acknowledgements, and the saving of its progress.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::ready;
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use futures_util::future::AbortHandle;
use rmq_engine::membership::ConnectionId;
use rmq_engine::mqtt::session::{Session, SessionChange, Subscription};
use rmq_engine::mqtt::window::{Ack, Source, Window};

use super::dealer::Member;
use super::seats::Admission;
use super::{Page, Will};
use crate::shard::now_ms;
use crate::{BrokerError, Core, Queue, host};

/// What was acknowledged in this time before a crash may be delivered again, at QoS 1.
const SAVE_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub struct Hello {
    /// It has no control character.
    pub client: Arc<str>,
    /// Empty for nobody.
    pub user: String,
    /// Even another user's session.
    pub may_take_any: bool,
    pub clean_start: bool,
    pub expiry_seconds: u32,
    pub will: Option<Arc<Will>>,
    /// How many messages the client takes before it has acknowledged any.
    pub flights_max: usize,
    /// For the console.
    pub protocol: &'static str,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Farewell {
    /// The client took its leave, so its will is not sent.
    pub drops_will: bool,
    pub expiry_seconds: Option<u32>,
}

/// One task drives it. It must [end](Link::end), or its client id is held for ever.
pub struct Link {
    pub(super) core: Rc<Core>,
    id: ConnectionId,
    pub(super) shard: u8,
    /// Without its will.
    pub(super) hello: Hello,
    pub(super) peer: SocketAddr,
    pub(super) connected_at_ms: i64,
    /// `None` if its shard keeps nothing of it.
    pub(super) session: Cell<Option<u64>>,
    pub(super) state: RefCell<State>,
    pub(super) changed: Event,
    is_evicted: Cell<bool>,
    has_failed_to_save: Cell<bool>,
}

pub(super) struct State {
    pub window: Window,
    pub feeds: BTreeMap<u32, Box<Feed>>,
    pub next_feed: u32,
    /// Feeds that may have messages, and those that are to wait for some. Either may name one that has gone.
    pub ready: VecDeque<u32>,
    pub idle: Vec<u32>,
    /// By feed. One outlasts its feed for as long as it has flights.
    pub members: BTreeMap<u32, Member>,
    /// What the shares have yet to be told, by feed.
    pub settled: BTreeMap<u32, Vec<u64>>,
    /// The ids of the client's QoS 2 messages that it has not released, each with the shard that logged it.
    pub receipts: BTreeMap<u16, Option<u8>>,
    pub is_unsaved: bool,
}

pub(super) struct Feed {
    pub subscription: Subscription,
    pub queue: Queue,
    /// What comes before it arrived in the client's absence.
    pub live_from: u64,
    pub has_moved: bool,
    /// Retained messages that have been fetched and not sent.
    pub page: Option<Page>,
    /// The same, of what a share has lent.
    pub loan: Range<u64>,
    pub wait: Option<AbortHandle>,
}

impl Core {
    /// Takes the session over from any other connection, and says whether it was there. It must not be cancelled.
    pub async fn mqtt_connect(
        self: &Rc<Self>,
        peer: SocketAddr,
        hello: Hello,
    ) -> Result<(Rc<Link>, bool), BrokerError> {
        if self.is_follower() {
            return Err(BrokerError::NotMaster);
        }
        let number = self.mqtt.next_link.replace(self.mqtt.next_link.get() + 1);
        let (id, shard) =
            (ConnectionId { core: self.index() as u16, number }, self.shard_of_client(&hello.client)?);
        let link = Rc::new(Link {
            core: self.clone(),
            id,
            shard,
            hello: Hello { will: None, ..hello.clone() },
            peer,
            connected_at_ms: now_ms(),
            session: Cell::new(None),
            state: RefCell::new(State {
                window: Window::new(Vec::new(), hello.flights_max),
                feeds: BTreeMap::new(),
                next_feed: 0,
                ready: VecDeque::new(),
                idle: Vec::new(),
                members: BTreeMap::new(),
                settled: BTreeMap::new(),
                receipts: BTreeMap::new(),
                is_unsaved: false,
            }),
            changed: Event::new(),
            is_evicted: Cell::new(false),
            has_failed_to_save: Cell::new(false),
        });
        self.mqtt.links.borrow_mut().insert(number, Rc::downgrade(&link));
        match self.call_shard(shard, move |shard| shard.admit_link(id, hello)).await? {
            Admission::Unstored => {}
            Admission::Opened { id } => link.session.set(Some(id)),
            Admission::Resumed(session) => {
                link.resume(*session).await;
                return Ok((link, true));
            }
        }
        Ok((link, false))
    }

    pub(super) fn evict_link(self: &Rc<Self>, id: ConnectionId) {
        self.post(id.core.into(), move |there| {
            if let Some(link) = there.mqtt.links.borrow().get(&id.number).and_then(|link| link.upgrade()) {
                link.is_evicted.set(true);
                link.changed.notify(usize::MAX);
            }
        });
    }
}

impl Link {
    pub fn client(&self) -> &str {
        &self.hello.client
    }

    /// Ends when another connection wants the session.
    pub async fn evicted(&self) {
        self.until(|_| self.is_evicted.get()).await;
    }

    /// The session's id, if it is to outlast this connection.
    pub(super) fn lasting(&self) -> Option<u64> {
        self.session.get().filter(|_| self.hello.expiry_seconds > 0)
    }

    pub(super) async fn until(&self, condition: impl Fn(&State) -> bool) {
        while !condition(&self.state.borrow()) {
            self.changed.listen().await;
        }
    }

    async fn resume(&self, session: Session) {
        let Session { id, subscriptions, flights, .. } = session;
        self.session.set(Some(id));
        let receipts = self.core.on_shards(move |shard| async move {
            let ids = shard.mqtt_state().receipts_of(id);
            if !ids.is_empty() {
                shard.settled().await;
            }
            ids
        });
        let receipts = receipts.await.into_iter().zip(0..);
        let queue_of =
            |it: &Subscription| self.core.queue_of_filter(&it.filter).expect("a filter that had a queue");
        let queues = Vec::from_iter(subscriptions.values().map(queue_of));
        let ends = self.core.ends_of(&queues).await;

        let state = &mut *self.state.borrow_mut();
        state
            .receipts
            .extend(receipts.flat_map(|(ids, shard)| ids.into_iter().map(move |id| (id, Some(shard)))));
        let numbers = subscriptions.keys().chain(flights.iter().map(|flight| &flight.subscription));
        state.next_feed = numbers.max().map_or(0, |last| last + 1);
        state.window = Window::new(flights, self.hello.flights_max);
        for (((number, mut subscription), queue), end) in subscriptions.into_iter().zip(queues).zip(ends) {
            // The queue has expired, or lost its unsynced tail.
            subscription.cursor.offset = subscription.cursor.offset.min(end);
            self.add_feed(state, number, subscription, queue, end);
        }
    }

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

    /// Call it once every other call has ended or been dropped, and what was published is stored.
    pub async fn end(&self, farewell: Farewell) {
        self.go_on();
        if self.state.borrow().is_unsaved || self.has_failed_to_save.get() {
            self.state
                .borrow_mut()
                .feeds
                .values_mut()
                .for_each(|feed| feed.has_moved |= self.has_failed_to_save.get());
            // The next connection waits for it. If it fails, that one is sent some messages again.
            drop(self.save());
        }
        let filters = {
            let state = &mut *self.state.borrow_mut();
            state.members.values().for_each(|member| member.give_back(&self.core, Vec::new()));
            let numbers = Vec::from_iter(state.feeds.keys().copied());
            Vec::from_iter(numbers.into_iter().map(|number| self.remove_feed(state, number)))
        };
        if self.session.get().is_none() {
            self.core.remove_routes(filters);
        }
        let (client, keeps_will) = (self.hello.client.clone(), !farewell.drops_will);
        let expiry_seconds = farewell.expiry_seconds.filter(|_| self.lasting().is_some());
        let expiry_seconds = expiry_seconds.unwrap_or(self.hello.expiry_seconds);
        self.core
            .call_shard(self.shard, move |shard| shard.leave_seat(client, expiry_seconds, keeps_will))
            .await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.core.mqtt.links.borrow_mut().remove(&self.id.number);
    }
}

impl Core {
    /// The offset after each queue's last committed message.
    pub(super) async fn ends_of(self: &Rc<Self>, queues: &[Queue]) -> Vec<u64> {
        let end =
            |&Queue { shard, key }| self.call_shard(shard, move |it| ready(it.store.bounds(key).max_offset));
        futures_util::future::join_all(queues.iter().map(end)).await
    }
}
