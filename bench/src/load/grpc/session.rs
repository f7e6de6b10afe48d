//! The producers and consumers of one run, and the loop that drives them.

use anyhow::{Result, bail, ensure};

use super::api::{MESSAGE_NOT_FOUND, Requests, Responses, Role};
use super::books::Books;
use super::client::Client;
use super::headers::Method;
use super::{Endpoint, Plan};
use crate::load::body::Bodies;
use crate::load::net::{Clock, PATIENCE, Poller, Ready};
use crate::load::pop::UNACKNOWLEDGED_MAX;
use crate::progress::Progress;

/// When the next message is to be sent.
pub enum Next {
    /// Its latency counts from this time, even if it has to wait for room.
    At(u64),
    NotYet,
    Never,
}

pub struct Session {
    requests: Requests,
    poller: Poller,
    /// By token: the producers, and then the consumers.
    clients: Vec<Client>,
    producers: usize,
    next_producer: usize,
    in_flight: usize,
    /// Consumers wait until this is set.
    pub is_consuming: bool,
    pub books: Books,
    clock: Clock,
}

impl Session {
    pub fn open(endpoint: &Endpoint, plan: &Plan) -> Result<Self> {
        let (poller, bodies) = (Poller::new()?, Bodies { seed: fastrand::u64(..), size: plan.body_bytes });
        let requests = Requests { address: endpoint.address, topic: endpoint.target.topic.clone(), bodies };
        let start = |token| {
            let role = if token < plan.producers { Role::Producer } else { Role::SimpleConsumer };
            Client::start(&requests, role, &poller, token)
        };
        Ok(Self {
            clients: (0..plan.producers + plan.consumers).map(start).collect::<Result<_>>()?,
            requests,
            poller,
            producers: plan.producers,
            next_producer: 0,
            in_flight: plan.in_flight,
            is_consuming: false,
            books: Books::new(bodies),
            clock: Clock::start(),
        })
    }

    /// Sends as `pace` says, given the time since this call. Returns when all is answered and, if the consumers
    /// are at work, every message has come or has been given up.
    pub fn drive(&mut self, mut progress: Progress, pace: impl Fn(&Books, u64) -> Next) -> Result<()> {
        let mut ready = Ready::new();
        (self.clock, self.books.last_news_ns) = (Clock::start(), 0);
        self.poller.excuse_silence();
        (self.producers..self.clients.len()).for_each(|token| self.receive_if_free(token));
        loop {
            let (next, now_ns) = (self.send_due(&pace)?, self.clock.now_ns());
            let is_owed = self.clients.iter().any(|client| client.unanswered > 0);
            if now_ns.saturating_sub(self.books.last_news_ns) > PATIENCE.as_nanos() as u64 {
                ensure!(!is_owed, "the broker has left calls unanswered for {} s", PATIENCE.as_secs());
                return Ok(());
            }
            let sleep_ns = match next {
                Next::Never if !(is_owed || self.is_consuming && self.books.awaits_messages()) => {
                    return Ok(());
                }
                Next::At(due_ns) => due_ns.saturating_sub(now_ns),
                Next::NotYet | Next::Never => u64::MAX,
            };
            let done =
                if self.is_consuming { self.books.census.outcome.intact } else { self.books.acknowledged };
            progress.update(now_ns, done);
            self.poller.wait(&mut ready, sleep_ns)?;
            for token in ready.tokens() {
                self.serve(token)?;
                self.send_due(&pace)?;
            }
        }
    }

    pub fn close(self) -> Books {
        self.books
    }

    /// Gives what is due to the producers that have room, in turn, and writes what any client has waiting.
    fn send_due(&mut self, pace: impl Fn(&Books, u64) -> Next) -> Result<Next> {
        let now_ns = self.clock.now_ns();
        let next = loop {
            let due_ns = match pace(&self.books, now_ns) {
                Next::At(due_ns) if due_ns <= now_ns => due_ns,
                next => break next,
            };
            let mut turns = (0..self.producers).map(|step| (self.next_producer + step) % self.producers);
            let Some(token) = turns.find(|&token| self.clients[token].unanswered < self.in_flight) else {
                break Next::NotYet;
            };
            self.clients[token].send(&self.requests, self.books.begin_send(due_ns, now_ns));
            self.next_producer = token + 1;
        };
        self.clients.iter_mut().try_for_each(|client| client.channel.flush(&self.poller))?;
        Ok(next)
    }

    fn serve(&mut self, token: usize) -> Result<()> {
        let (client, books) = (&mut self.clients[token], &mut self.books);
        client.channel.read(self.clock)?;
        let now_ns = self.clock.now_ns();
        while let Some(call) = client.channel.take_ended() {
            let responses = Responses(&call.responses);
            match (call.method, responses.status()) {
                (Method::SendMessage, status) => {
                    client.unanswered -= 1;
                    books.end_send(call.note, status, now_ns);
                }
                (Method::AckMessage, status) => {
                    client.unanswered -= 1;
                    status.unwrap_or_else(|refusal| books.consumer_failed(refusal));
                }
                (Method::ReceiveMessage, status) => {
                    client.is_receiving = false;
                    match status {
                        Ok(()) => books.receives.record(now_ns.saturating_sub(call.note.start_ns)),
                        Err(refusal) if refusal.code == MESSAGE_NOT_FOUND => {}
                        Err(refusal) => books.consumer_failed(refusal),
                    }
                    for message in responses.messages() {
                        books.see(&message, now_ns);
                        client.ack(&self.requests, &message);
                    }
                }
                (Method::QueryRoute | Method::Telemetry, _) => bail!("the broker ended the telemetry stream"),
            }
            client.channel.recycle(call);
        }
        self.receive_if_free(token);
        Ok(())
    }

    fn receive_if_free(&mut self, token: usize) {
        let client = &mut self.clients[token];
        let is_free = !client.is_receiving && client.unanswered as u64 <= UNACKNOWLEDGED_MAX;
        if self.is_consuming && token >= self.producers && is_free {
            client.receive(&self.requests, self.clock.now_ns());
        }
    }
}
