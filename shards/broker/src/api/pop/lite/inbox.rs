//! What a shard knows of the subscribers to its light queues, and the events that put a queue on their agendas.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use event_listener::Event;
use rmq_engine::lite::{Agenda, Subscriber};
use rmq_engine::shard_state::GroupQueue;
use rmq_store::QueueKey;
use rustc_hash::FxHashMap;

use super::super::take::QUEUES_PER_SLICE;
use crate::host;
use crate::shard::{Shard, queue_of};

/// A [`QueueKey`]'s two numbers.
pub(super) type Key = (u32, u32);

#[derive(Default)]
pub(crate) struct Inboxes {
    /// While a subscriber has a queue here, or a receive.
    by_subscriber: RefCell<BTreeMap<Subscriber, Rc<Inbox>>>,
    by_queue: RefCell<FxHashMap<QueueKey, Vec<Rc<Inbox>>>>,
    /// Subscribed queues with pointers that may not be committed.
    landing: RefCell<BTreeSet<QueueKey>>,
    is_landing: Cell<bool>,
}

#[derive(Default)]
pub(super) struct Inbox {
    group: u32,
    pub agenda: RefCell<Agenda<Key>>,
    pub stirred: Event,
    /// The hashes of the latest attempt ids, each with a queue that it was given messages of.
    pub attempts: RefCell<VecDeque<(i32, Key)>>,
    pub received_ms: Cell<Option<i64>>,
    pub given_ms: Cell<Option<i64>>,
    user_count: Cell<usize>,
}

impl Inbox {
    pub fn key(&self, (topic, queue): Key) -> GroupQueue {
        GroupQueue { group: self.group, topic, queue }
    }

    fn stir(&self, QueueKey { topic, queue }: QueueKey) {
        self.agenda.borrow_mut().stir((topic, queue));
        self.stirred.notify(usize::MAX);
    }

    pub fn stir_all(&self) {
        let keys = Vec::from_iter(self.agenda.borrow().keys());
        keys.into_iter().for_each(|(topic, queue)| self.stir(QueueKey { topic, queue }));
    }
}

/// Keeps an inbox, even an empty one.
pub(super) struct Opened<'a> {
    inboxes: &'a Inboxes,
    subscriber: &'a Subscriber,
    inbox: Rc<Inbox>,
}

impl Deref for Opened<'_> {
    type Target = Inbox;

    fn deref(&self) -> &Inbox {
        &self.inbox
    }
}

impl Drop for Opened<'_> {
    fn drop(&mut self) {
        self.user_count.update(|count| count - 1);
        if self.user_count.get() == 0 && self.agenda.borrow().is_empty() {
            self.inboxes.by_subscriber.borrow_mut().remove(self.subscriber);
        }
    }
}

impl Inboxes {
    pub(super) fn find(&self, subscriber: &Subscriber) -> Option<Rc<Inbox>> {
        self.by_subscriber.borrow().get(subscriber).cloned()
    }

    pub(super) fn all(&self) -> Vec<Rc<Inbox>> {
        self.by_subscriber.borrow().values().cloned().collect()
    }

    pub(super) fn open<'a>(&'a self, subscriber: &'a Subscriber) -> Opened<'a> {
        let new = || Rc::new(Inbox { group: subscriber.audience.group, ..Inbox::default() });
        let inbox = self.by_subscriber.borrow_mut().entry(subscriber.clone()).or_insert_with(new).clone();
        inbox.user_count.update(|count| count + 1);
        Opened { inboxes: self, subscriber, inbox }
    }

    pub(super) fn watch(&self, subscriber: &Subscriber, queue: QueueKey, name: Arc<str>) {
        let opened = self.open(subscriber);
        if opened.agenda.borrow_mut().add((queue.topic, queue.queue), name) {
            self.by_queue.borrow_mut().entry(queue).or_default().push(opened.inbox.clone());
        }
        opened.stirred.notify(usize::MAX);
    }

    pub(super) fn unwatch(&self, subscriber: &Subscriber, queue: QueueKey) {
        let (opened, by_queue) = (self.open(subscriber), &mut *self.by_queue.borrow_mut());
        if opened.agenda.borrow_mut().remove((queue.topic, queue.queue)) {
            let inboxes = by_queue.get_mut(&queue).expect("a watched queue");
            inboxes.retain(|other| !Rc::ptr_eq(other, &opened.inbox));
            if inboxes.is_empty() {
                by_queue.remove(&queue);
            }
        }
    }

    /// The group's offset, a lease or a deadline has changed in the queue.
    #[inline]
    pub fn changed(&self, key: GroupQueue) {
        if queue_of(key).is_light() {
            self.stir(queue_of(key), Some(key.group));
        }
    }

    fn stir(&self, queue: QueueKey, group: Option<u32>) {
        let by_queue = self.by_queue.borrow();
        let inboxes = by_queue.get(&queue).into_iter().flatten();
        inboxes
            .filter(|inbox| group.is_none_or(|group| group == inbox.group))
            .for_each(|inbox| inbox.stir(queue));
    }

    /// The subscribers that have a queue in line.
    pub(super) fn with_ready(&self) -> Vec<Subscriber> {
        let all = self.by_subscriber.borrow();
        all.iter()
            .filter(|(_, inbox)| inbox.agenda.borrow().has_ready())
            .map(|(who, _)| who.clone())
            .collect()
    }
}

impl Shard {
    /// Tells the queue's subscribers, once all that has been appended is committed.
    pub(crate) fn announce_to_lite_subscribers(&self, queue: QueueKey) {
        let inboxes = &self.pop.inboxes;
        if !inboxes.by_queue.borrow().contains_key(&queue) {
            return;
        }
        inboxes.landing.borrow_mut().insert(queue);
        if !inboxes.is_landing.replace(true) {
            host::spawn(self.running_core().shard(self.log.0).land());
        }
    }

    async fn land(self: Rc<Self>) {
        let inboxes = &self.pop.inboxes;
        while let queues = inboxes.landing.take()
            && !queues.is_empty()
        {
            #[cfg(test)]
            let waits = !crate::sim::Bug::AnnounceLiteEarly.is_planted();
            #[cfg(not(test))]
            let waits = true;
            if waits {
                self.settled().await;
            }
            for (count, queue) in (1..).zip(queues) {
                inboxes.stir(queue, None);
                if count % QUEUES_PER_SLICE == 0 {
                    host::yield_now().await;
                }
            }
        }
        inboxes.is_landing.set(false);
    }
}
