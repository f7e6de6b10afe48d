//! Lite topics and priority, through lives that end in a kill or a power loss.
//!
//! The consumers of lite topics wait without a time limit, so a wake-up that is lost leaves a message undelivered.

mod tests;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use rmq_sim::Tally;
use rmq_wire::body::{SubscriptionGroupConfig, TopicConfig};
use rmq_wire::lite::{self, Action, LiteSync};
use rmq_wire::message::{Message, property};

use super::process::{Life, Process};
use super::run::Run;
use crate::{
    Batch, Durability, Filter, Flush, Handle, LiteClient, Order, Outgoing, Payload, Receive, Received,
    Source, Start, Tuning,
};

const PARENT: &str = "parent";
const RANKED: &str = "ranked";
const GROUP: &str = "group";
const CLIENTS: [&str; 3] = ["one", "two", "three"];
const LITE_TOPICS: [&str; 4] = ["a", "b", "c", "d"];
const LEVELS: [&str; 4] = ["0", "1", "2", "3"];
const LONG: Duration = Duration::from_secs(3600);

/// Times are the world's.
#[derive(Debug, Default)]
struct Letter {
    stored_at: Option<Duration>,
    may_be_acked: bool,
    acked_at: Option<Duration>,
    is_seen_in_this_life: bool,
}

#[derive(Default)]
struct Book {
    is_exclusive: bool,
    /// By lite topic or level. A message's body is its place here.
    letters: BTreeMap<String, Vec<Letter>>,
    /// What each client believes that it subscribes to. It outlasts the broker.
    subscriptions: BTreeSet<(&'static str, &'static str)>,
    /// Since when a client has certainly not subscribed to a lite topic.
    left_at: BTreeMap<(&'static str, &'static str), Duration>,
}

#[derive(Clone)]
struct Clients {
    process: Rc<Process>,
    book: Rc<RefCell<Book>>,
}

fn begin_life(run: &Rc<Run>) -> Life {
    Life::begin(run, |settings| {
        (settings.flush, settings.flush_timeout) = (Flush::Sync, LONG);
        // With room for every lease, since a level that has none left is passed over.
        (settings.memory_budget_bytes, settings.tuning) = (256 << 20, Tuning::default());
    })
}

fn simulate(seed: u64, tracing: bool) -> Tally {
    let run = Run::new(seed, tracing);
    let book = Rc::new(RefCell::new(Book { is_exclusive: run.world.one_in(2), ..Book::default() }));
    for lives_left in (0..run.world.number(2..6)).rev() {
        let mut life = begin_life(&run);
        // Every lease of the last life has run out.
        run.model.borrow_mut().step_clock(2 * LONG.as_millis() as i64);
        let book = book.clone();
        let clients = life.finish(async move |process| {
            assert!(process.start().await);
            let clients = Clients { process: process.clone(), book };
            clients.begin().await;
            clients
        });
        life.run(run.world.number(..3000), async |_| std::future::pending::<()>().await);
        if lives_left == 0 || run.world.one_in(3) {
            life.finish(async move |_| clients.drain().await);
        } else {
            drop(clients);
        }
        life.end(run.world.one_in(2));
    }
    run.world.tally.take()
}

impl Clients {
    async fn furnish(&self) {
        let core = self.process.core();
        for (name, kind) in [(PARENT, "LITE"), (RANKED, "PRIORITY")] {
            let attributes = [("message.type".into(), kind.into())].into();
            core.put_topic(TopicConfig { attributes, ..TopicConfig::new(name, 4) }).await.expect("a topic");
        }
        let model = if self.book.borrow().is_exclusive { "Exclusive" } else { "Shared" };
        let attributes =
            [("lite.bind.topic", PARENT), ("lite.sub.model", model)].map(|(k, v)| (k.into(), v.into()));
        let group =
            SubscriptionGroupConfig { attributes: attributes.into(), ..SubscriptionGroupConfig::new(GROUP) };
        core.put_group(group).await.expect("a group");
    }

    async fn begin(&self) {
        let process = &self.process;
        self.furnish().await;
        self.book.borrow_mut().letters.values_mut().flatten().for_each(|it| it.is_seen_in_this_life = false);

        for client in CLIENTS {
            self.repeat_subscriptions(client).await;
            process.world.spawn(self.clone().consume(client));
        }
        for name in LITE_TOPICS.into_iter().chain(LEVELS) {
            let clients = self.clone();
            process.repeat(process.world.pick(&[16, 200]), async move |_| clients.send(name).await);
        }
        let (subscriber, receiver) = (self.clone(), self.clone());
        process.repeat(100, async move |_| subscriber.change_a_subscription().await);
        process.repeat(32, async move |_| receiver.receive_by_priority().await);
    }

    async fn drain(&self) {
        self.process.wind_down().await;
        for lite_topic in LITE_TOPICS {
            if !self.book.borrow().subscriptions.iter().any(|&(_, name)| name == lite_topic) {
                self.subscribe(CLIENTS[0], lite_topic).await;
            }
        }
        let complaint = async || {
            let book = self.book.borrow();
            let is_owed = |letter: &Letter| letter.stored_at.is_some() && !letter.may_be_acked;
            let owed = |name| Some((name, book.letters.get(name)?.iter().position(is_owed)?));
            LITE_TOPICS.into_iter().find_map(owed).map(|owed| format!("{owed:?} is never delivered"))
        };
        // It is patient only for as long as nothing moves.
        while let Some(first) = complaint().await {
            self.process.until(async || complaint().await.filter(|now| *now == first)).await;
        }
        self.process.world.count("drains");
    }

    /// To a lite topic, or at a level.
    async fn send(&self, name: &str) {
        let (topic, key) = if LEVELS.contains(&name) {
            (RANKED, property::PRIORITY)
        } else {
            (PARENT, property::LITE_TOPIC)
        };
        let number = {
            let mut book = self.book.borrow_mut();
            let letters = book.letters.entry(name.into()).or_default();
            letters.push(Letter::default());
            letters.len() - 1
        };
        let request = crate::sim::send_request(topic, -1);
        let (core, mut outgoing) = (self.process.core(), Outgoing::expecting(0));
        let payload = Payload {
            flag: 0,
            body: &number.to_le_bytes(),
            properties: &property::edited("", &[], &[(key, name)]),
        };
        core.stage(&mut outgoing, &core.catalog(), &request, [Ok(payload)], ()).expect("a valid send");
        let stored = core.submit(outgoing.into_sends().next().expect("a send")).await;
        assert!(matches!(stored.outcome(), Ok(Durability::Committed)));
        self.letter(name, number, |letter| letter.stored_at = Some(self.process.world.now()));
    }

    fn letter(&self, name: &str, number: usize, change: impl FnOnce(&mut Letter)) {
        change(&mut self.book.borrow_mut().letters.get_mut(name).expect("a name that was sent to")[number]);
    }

    async fn sync(&self, client_id: &str, action: Action, lite_topics: &str) {
        let (client, sync) =
            (LiteClient { group: GROUP, topic: PARENT, client_id }, LiteSync::new(action, lite_topics));
        assert_eq!(self.process.core().sync_lite(client, &sync).await.expect("a valid change"), [""; 0]);
    }

    async fn repeat_subscriptions(&self, client: &str) {
        let own = Vec::from_iter(
            self.book.borrow().subscriptions.iter().filter(|it| it.0 == client).map(|it| it.1),
        );
        self.sync(client, Action::Replace, &own.join(",")).await;
    }

    async fn subscribe(&self, client: &'static str, lite_topic: &'static str) {
        self.book.borrow_mut().left_at.remove(&(client, lite_topic));
        self.sync(client, Action::Add, lite_topic).await;
        let book = &mut *self.book.borrow_mut();
        for other in CLIENTS.into_iter().filter(|&other| book.is_exclusive && other != client) {
            if book.subscriptions.remove(&(other, lite_topic)) {
                book.left_at.insert((other, lite_topic), self.process.world.now());
                self.process.world.count("takeovers");
            }
        }
        book.subscriptions.insert((client, lite_topic));
    }

    async fn change_a_subscription(&self) {
        let world = &self.process.world;
        let (client, lite_topic) = (world.pick(&CLIENTS), world.pick(&LITE_TOPICS));
        match world.below(4) {
            0 => self.repeat_subscriptions(client).await,
            1 => {
                self.sync(client, Action::Remove, lite_topic).await;
                self.book.borrow_mut().subscriptions.remove(&(client, lite_topic));
                self.book.borrow_mut().left_at.insert((client, lite_topic), world.now());
            }
            _ => self.subscribe(client, lite_topic).await,
        }
    }

    async fn receive(&self, source: &Source, invisible: Duration) -> Received {
        let count_max = self.process.world.pick(&[1, 3, 32]);
        let receive = Receive { count_max, invisible, start: Start::First, filter: Filter::All };
        self.process.core().receive(source, &receive, 1 << 20).await.expect("a healthy broker")
    }

    async fn consume(self, client_id: &'static str) {
        let (process, world) = (&self.process, &self.process.world);
        loop {
            let (client, attempt) =
                (LiteClient { group: GROUP, topic: PARENT, client_id }, world.number(..).to_string());
            let source = process.core().lite_source(client, &attempt).await.expect("a bound group");
            process.core().await_offer(&source, PARENT).await.expect("the same parent");
            let (asked_at, invisible) =
                (world.now(), Duration::from_millis(process.span_ms(200) as u64) + process.tick * 20);
            if world.one_in(8) {
                self.receive(&source, invisible).await;
                world.count("lost replies");
            }
            let received = self.receive(&source, invisible).await;
            let name_of = |batch: &Batch| lite::split(batch.light_queue.as_ref()?).map(|it| it.1.to_owned());
            let batches =
                Vec::from_iter(received.batches.iter().map(|it| (name_of(it).expect("a lite topic"), it)));
            batches.iter().for_each(|(name, batch)| self.check_lite(client_id, name, batch, asked_at));
            for (name, batch) in &batches {
                let topic = batch.light_queue.as_deref().expect("a lite topic");
                let (group, popped_at_ms) = (GROUP, received.popped_at_ms);
                for (&offset, number) in batch.offsets.iter().zip(numbers(batch)) {
                    let handle = Handle { group, topic, queue_id: 0, offset, popped_at_ms, ordered: true };
                    match world.below(12) {
                        0 => break,
                        1 => _ = process.core().change_invisible_time(handle, process.tick * 10, true).await,
                        _ => self.ack(handle, name, number).await,
                    }
                }
            }
        }
    }

    fn check_lite(&self, client: &str, name: &str, batch: &Batch, asked_at: Duration) {
        let (book, numbers) = (self.book.borrow(), numbers(batch));
        let left_at = book.left_at.iter().find(|(key, _)| **key == (client, name));
        assert!(left_at.is_none_or(|(_, &at)| at >= asked_at), "{client} has left {name}");
        for (index, &number) in numbers.iter().enumerate() {
            let letters = &book.letters[name];
            assert!(
                letters[number].acked_at.is_none_or(|at| at >= asked_at),
                "{name} {number} came after its ack"
            );
            let is_open = |(other, it): (usize, &Letter)| {
                it.stored_at.is_some() && !it.may_be_acked && !numbers[..index].contains(&other)
            };
            assert!(!letters[..number].iter().enumerate().any(is_open), "{name} {number} is out of order");
            self.process.world.count("deliveries from lite topics");
        }
    }

    async fn ack(&self, handle: Handle<'_>, name: &str, number: usize) {
        self.letter(name, number, |letter| letter.may_be_acked = true);
        match self.process.core().ack(handle).await {
            Ok(()) => self
                .letter(name, number, |letter| _ = letter.acked_at.get_or_insert(self.process.world.now())),
            // Another client has it by now, and may be acknowledging it.
            Err(crate::BrokerError::StaleHandle) => self.process.world.count("stale acks"),
            Err(error) => panic!("unprovoked: {error}"),
        }
    }

    async fn receive_by_priority(&self) {
        let (asked_at, core) = (self.process.world.now(), self.process.core());
        let source = core.source("ranking", RANKED, None, Order::Any).await.expect("a topic");
        let Received { batches, popped_at_ms, .. } = self.receive(&source, LONG).await;
        for batch in &batches {
            let name = LEVELS[batch.queue_id as usize];
            for higher in &LEVELS[batch.queue_id as usize + 1..] {
                let waits = |it: &Letter| {
                    it.stored_at.is_some_and(|at| at < asked_at)
                        && !it.may_be_acked
                        && !it.is_seen_in_this_life
                };
                let is_passed =
                    self.book.borrow().letters.get(*higher).is_some_and(|it| it.iter().any(waits));
                assert!(!is_passed, "the level {name} has overtaken {higher}");
            }
            for (&offset, number) in batch.offsets.iter().zip(numbers(batch)) {
                self.letter(name, number, |letter| letter.is_seen_in_this_life = true);
                self.process.world.count("deliveries by priority");
                let (queue_id, ordered) = (batch.queue_id as i32, false);
                if self.process.world.one_in(2) {
                    let handle =
                        Handle { group: "ranking", topic: RANKED, queue_id, offset, popped_at_ms, ordered };
                    self.ack(handle, name, number).await;
                }
            }
        }
    }
}

fn numbers(batch: &Batch) -> Vec<usize> {
    let mut rest = &batch.messages[..];
    let messages = std::iter::from_fn(|| Message::decode(&mut rest));
    messages.map(|message| usize::from_le_bytes(message.body.try_into().expect("a number"))).collect()
}
