//! A connected session: what it holds, and how it begins and ends.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::ready;
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use event_listener::Event;
use futures_util::future::AbortHandle;
use rmq_engine::membership::ConnectionId;
use rmq_engine::mqtt::session::{Session, Subscription};
use rmq_engine::mqtt::window::Window;

use super::Will;
use super::dealer::Member;
use super::seats::Admission;
use super::welcome::Unsent;
use crate::shard::now_ms;
use crate::{BrokerError, Core, Queue};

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
    pub(super) has_failed_to_save: Cell<bool>,
}

pub(super) struct State {
    pub window: Window,
    pub feeds: BTreeMap<u32, Box<Feed>>,
    /// The feeds' numbers, by their filters.
    pub numbers: BTreeMap<Arc<str>, u32>,
    pub next_feed: u32,
    /// Subscriptions that have ended, until their flights have been sent again.
    pub parted: BTreeMap<u32, Subscription>,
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
    pub page: Option<Unsent>,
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
                numbers: BTreeMap::new(),
                next_feed: 0,
                parted: BTreeMap::new(),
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

    /// Of its subscriptions, as the client wrote them.
    pub fn filters(&self) -> Vec<Arc<str>> {
        self.state.borrow().numbers.keys().cloned().collect()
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
        let Session { id, subscriptions, flights, parted, .. } = session;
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
        (state.window, state.parted) = (Window::new(flights, self.hello.flights_max), parted);
        for (((number, mut subscription), queue), end) in subscriptions.into_iter().zip(queues).zip(ends) {
            // The queue may have expired.
            subscription.cursor.offset = subscription.cursor.offset.min(end);
            self.add_feed(state, number, subscription, queue, end);
        }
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
