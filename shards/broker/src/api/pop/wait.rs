//! Long polls. Those of one group wait in line on each shard: only the first watches the queues, and the next is
//! not woken before it has had its turn. So a message costs the same however many consumers wait for it.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use event_listener::Event;
use futures_lite::{FutureExt, StreamExt};
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use rmq_engine::pop::Offer;
use rmq_engine::shard_state::GroupQueue;
use rustc_hash::FxHashMap;

use super::take::QUEUES_PER_SLICE;
use super::{Scope, Source, Woken};
use crate::shard::{Shard, now_ms, queue_of};
use crate::{Core, host};

/// One that was woken may have gone, or found its message on another shard. The line moves on after this long.
const TURN: Duration = Duration::from_millis(5);
/// Other groups' acks make room too, and nothing tells this line of them.
pub(super) const ROOM_CHECK: Duration = Duration::from_millis(250);
const TOPIC_CHECK: Duration = Duration::from_secs(1);

/// By group and topic, while somebody waits.
#[derive(Default)]
pub(crate) struct Lobbies(RefCell<FxHashMap<(u32, u32), Rc<Lobby>>>);

#[derive(Default)]
struct Lobby {
    lines: RefCell<FxHashMap<Scope, Rc<Line>>>,
    changed: Event,
    acked: Event,
    visits: Cell<u64>,
}

#[derive(Default)]
struct Line {
    first: async_lock::Mutex<()>,
    length: Cell<usize>,
    /// When the last one was woken, and the lobby's visits until then.
    turn: Cell<Option<(Instant, u64)>>,
}

impl Lobbies {
    fn with(&self, group: u32, topic: u32, act: impl FnOnce(&Lobby)) {
        if let Some(lobby) = self.0.borrow().get(&(group, topic)) {
            act(lobby);
        }
    }

    /// The group's offset or a deadline has moved.
    pub(super) fn changed(&self, key: GroupQueue) {
        self.with(key.group, key.topic, |lobby| _ = lobby.changed.notify(usize::MAX));
    }

    pub(super) fn acked(&self, key: GroupQueue) {
        self.with(key.group, key.topic, |lobby| _ = lobby.acked.notify(usize::MAX));
    }

    /// A receive has taken what it could.
    pub(super) fn visited(&self, scope: Scope) {
        self.with(scope.group, scope.topic, |lobby| {
            lobby.visits.update(|visits| visits + 1);
            lobby.changed.notify(usize::MAX);
        });
    }

    fn join(&self, scope: Scope) -> Place<'_> {
        let lobby = self.0.borrow_mut().entry((scope.group, scope.topic)).or_default().clone();
        let line = lobby.lines.borrow_mut().entry(scope).or_default().clone();
        line.length.update(|length| length + 1);
        Place { lobbies: self, scope, lobby, line }
    }

    fn count(&self, scope: Scope) -> usize {
        let Some(lobby) = self.0.borrow().get(&(scope.group, scope.topic)).cloned() else { return 0 };
        let lines = lobby.lines.borrow();
        [false, true]
            .iter()
            .filter_map(|&ordered| lines.get(&Scope { ordered, ..scope }))
            .map(|line| line.length.get())
            .sum()
    }
}

struct Place<'a> {
    lobbies: &'a Lobbies,
    scope: Scope,
    lobby: Rc<Lobby>,
    line: Rc<Line>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.line.length.update(|length| length - 1);
        let mut lines = self.lobby.lines.borrow_mut();
        if self.line.length.get() == 0 {
            lines.remove(&self.scope);
        }
        if lines.is_empty() {
            self.lobbies.0.borrow_mut().remove(&(self.scope.group, self.scope.topic));
        }
    }
}

/// What could end a wait for queues that have nothing to offer now.
#[derive(Default)]
struct Outlook {
    messages: Vec<(u32, u64)>,
    time_ms: Option<i64>,
    ack: bool,
}

impl Shard {
    /// `None` if one of the queues has something to offer.
    async fn outlook(&self, scope: Scope, attempt: &str, queues: &[u32]) -> Option<Outlook> {
        let (ask, mut outlook) = (self.ask(scope, attempt, now_ms(), 1), Outlook::default());
        for (index, slice) in queues.chunks(QUEUES_PER_SLICE).enumerate() {
            if index > 0 {
                host::yield_now().await;
            }
            for &queue in slice {
                let Offer::Nothing(prospect) = self.offer(scope.key(queue), ask) else { return None };
                outlook.messages.extend(prospect.message.map(|offset| (queue, offset)));
                outlook.time_ms = outlook.time_ms.into_iter().chain(prospect.time_ms).min();
                outlook.ack |= prospect.ack;
            }
        }
        Some(outlook)
    }

    async fn await_offer(&self, scope: Scope, queues: &[u32]) {
        let place = self.pop.lobbies.join(scope);
        let (lobby, line) = (&place.lobby, &place.line);
        let _first = line.first.lock().await;
        if let Some((woken_at, visits)) = line.turn.get() {
            let visit = async {
                while lobby.visits.get() == visits {
                    lobby.changed.listen().await;
                }
            };
            visit.or(host::sleep_until(woken_at + TURN)).await;
        }
        loop {
            let (changed, acked) = (lobby.changed.listen(), lobby.acked.listen());
            let Some(Outlook { messages, time_ms, ack }) = self.outlook(scope, "", queues).await else {
                break;
            };
            let arrival = |&(queue, offset): &(u32, u64)| {
                self.store.message_committed(queue_of(scope.key(queue)), offset)
            };
            let mut arrivals: FuturesUnordered<_> = messages.iter().map(arrival).collect();
            let arrived = async {
                if arrivals.next().await.is_none() {
                    pending().await
                }
            };
            let until_due = time_ms.map_or(Duration::MAX, |time_ms| {
                Duration::from_millis(time_ms.saturating_sub(now_ms()).max(0) as u64)
            });
            let due = host::sleep(if ack { until_due.min(ROOM_CHECK) } else { until_due });
            changed.or(async { if ack { acked.await } else { pending().await } }).or(due).or(arrived).await;
        }
        line.turn.set(Some((host::now(), lobby.visits.get())));
    }
}

impl Core {
    /// Whether a receive could be given a message now. It may be one that a filter does not want.
    pub async fn has_offer(self: &Rc<Self>, source: &Source) -> bool {
        let ask = |(shard, queues): &(u8, Arc<[u32]>)| {
            let (scope, attempt, queues) = (source.scope, source.attempt.clone(), queues.clone());
            let subscriber = source.subscriber.clone();
            self.call_shard(*shard, move |shard| async move {
                match &subscriber {
                    Some(subscriber) => shard.has_lite_offer(subscriber, scope).await,
                    None => shard.outlook(scope, &attempt, &queues).await.is_none(),
                }
            })
        };
        join_all(source.shards.iter().map(ask)).await.contains(&true)
    }

    /// Waits until [`Core::has_offer`] holds and it is this caller's turn, which a receive should follow at once.
    /// `None` means that `topic` has changed, so that the source is out of date.
    pub async fn await_offer(self: &Rc<Self>, source: &Source, topic: &str) -> Option<Woken> {
        let scope = source.scope;
        let wait = |(shard, queues): &(u8, Arc<[u32]>)| {
            let (shard, queues, subscriber) = (*shard, queues.clone(), source.subscriber.clone());
            async move {
                self.wait_on_shard(shard, move |shard| async move {
                    match &subscriber {
                        Some(subscriber) => shard.await_lite_offer(subscriber, scope).await,
                        None => shard.await_offer(scope, &queues).await,
                    }
                })
                .await;
                Woken(shard)
            }
        };
        let mut waits: FuturesUnordered<_> = source.shards.iter().map(wait).collect();
        let is_current = || {
            self.catalog().topic(topic).is_some_and(|topic| {
                topic.id == scope.topic
                    && (scope.queue.is_some()
                        || source.subscriber.is_some()
                        || topic.config.read_queue_nums as usize == source.queue_count())
            })
        };
        let outdated = async {
            if source.is_light() {
                return pending().await;
            }
            while is_current() {
                host::sleep(TOPIC_CHECK).await;
            }
            None
        };
        waits.next().or(outdated).await
    }

    /// How many long polls of the group are waiting for just these queues.
    pub async fn waiting_count(self: &Rc<Self>, source: &Source) -> usize {
        let (scope, Some(&(shard, _))) = (source.scope, source.shards.first()) else { return 0 };
        self.call_shard(shard, move |shard| std::future::ready(shard.pop.lobbies.count(scope))).await
    }
}
