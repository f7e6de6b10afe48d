//! Keeps a push consumer's messages hidden while it works on them. Only the gateway that handed a message out renews
//! it, and nothing depends on that: without it, the message comes again.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use futures_util::future::join_all;
use rmq_wire::grpc::{Code, Lease};

use super::backend::{Answer, Backend, Receipt};
use super::clients::Client;
use super::flow::Flow;
use super::link::Link;
use super::receive::{Given, Origin};
use crate::memory::{Charge, Signal};

/// What one renewed lease is charged.
pub(super) const LEASE_BYTES: usize = 256;
/// As in RocketMQ.
const RENEWED_MAX: Duration = Duration::from_secs(3 * 3600);
/// A consumer that has gone may have a last ack on its way.
const LAST_ACK_TIME: Duration = Duration::from_secs(1);
/// One that has only lost its connection is back within this.
const RETURN_TIME: Duration = Duration::from_secs(5);
const PERIOD_MAX: Duration = Duration::from_secs(1);
const AT_ONCE_MAX: usize = 256;

/// Names a delivery by what its client knows, which never learns of a renewal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    group_and_broker: u64,
    position: u64,
    popped_at_ms: i64,
}

struct Held {
    origin: Rc<Origin>,
    lease: Lease,
    taken_at: Instant,
    renew_at: Instant,
    _charge: Charge,
}

#[derive(Default)]
pub(super) struct Renewals {
    held: RefCell<HashMap<Key, Held>>,
    added: Signal,
}

impl Renewals {
    pub fn add(&self, flow: &Flow, leases: &[Given], renewal: Duration) {
        let (taken_at, was_empty) = (Instant::now(), self.held.borrow().is_empty());
        for &(ref origin, lease) in leases {
            let (key, _charge) = (self.key(origin.receipt(lease)), flow.parked.charge(LEASE_BYTES));
            let held =
                Held { origin: origin.clone(), lease, taken_at, renew_at: taken_at + renewal / 2, _charge };
            self.held.borrow_mut().insert(key, held);
        }
        if was_empty {
            self.added.raise();
        }
    }

    /// Renews the message no more, and gives its receipt as it is now.
    pub fn end<'a>(&self, mut receipt: Receipt<'a>) -> Receipt<'a> {
        if !self.held.borrow().is_empty() {
            let key = self.key(receipt);
            receipt.handle.lease =
                self.held.borrow_mut().remove(&key).map_or(receipt.handle.lease, |held| held.lease);
        }
        receipt
    }

    fn key(&self, Receipt { group, handle, .. }: Receipt) -> Key {
        use std::hash::BuildHasher;
        let group_and_broker =
            self.held.borrow().hasher().hash_one((group, handle.broker, handle.light_queue));
        Key { group_and_broker, position: handle.lease.position, popped_at_ms: handle.lease.popped_at_ms }
    }

    fn keys_where(&self, wanted: impl Fn(&Held) -> bool) -> Vec<Key> {
        self.held.borrow().iter().filter(|(_, held)| wanted(held)).map(|(&key, _)| key).collect()
    }
}

impl<B: Backend> Link<B> {
    /// Never ends.
    pub async fn renew_always(&self) {
        let Renewals { held, added } = &self.renewals;
        loop {
            if held.borrow().is_empty() {
                held.borrow_mut().shrink_to_fit();
                added.listen().await;
            }
            rmq_runtime::sleep(self.period()).await;
            self.renew_due().await;
        }
    }

    /// For a connection that has ended. A consumer that is soon back keeps its messages, for as long as it is heard
    /// from. One that is not may still be at work, so it keeps its ordered ones until it counts as silent.
    pub async fn outlive(&self) {
        let absent = |client: Rc<Client>| (self.front.absentees.add(&client.id), client);
        let (absences, ended_at) =
            (Vec::from_iter(self.clients.all().into_iter().map(absent)), Instant::now());
        let renew = async {
            while !self.renewals.held.borrow().is_empty() {
                rmq_runtime::sleep(self.period()).await;
                let now = Instant::now();
                for (_, client) in absences.iter().filter(|(absence, _)| absence.was_heard()) {
                    client.last_heard.set(now);
                }
                if now - ended_at >= RETURN_TIME {
                    let is_gone = |held: &Held| held.origin.client.last_heard.get() <= ended_at;
                    self.give_back(|held| is_gone(held) && !held.lease.is_ordered()).await;
                }
                self.renew_due().await;
            }
        };
        self.front.stopping.wait().or(renew).await;
    }

    fn period(&self) -> Duration {
        (self.front.rules.renewal / 8).min(PERIOD_MAX)
    }

    async fn renew_due(&self) {
        let (now, timeout) = (Instant::now(), self.front.rules.heartbeat_timeout);
        self.renewals.held.borrow_mut().retain(|_, held| now - held.taken_at < RENEWED_MAX);
        let is_gone =
            |client: &Client| client.terminated.is_set() || now - client.last_heard.get() >= timeout;
        self.give_back(|held| is_gone(&held.origin.client)).await;
        for keys in self.renewals.keys_where(|held| held.renew_at <= now).chunks(AT_ONCE_MAX) {
            join_all(keys.iter().map(|&key| self.renew_one(key))).await;
        }
    }

    async fn renew_one(&self, key: Key) {
        let (renewal, held) = (self.front.rules.renewal, &self.renewals.held);
        let outcome = self.hide_if_held(key, renewal).await;
        let mut held = held.borrow_mut();
        match (outcome, held.get_mut(&key)) {
            (Ok(Some(lease)), Some(held)) => {
                (held.lease, held.renew_at) = (lease, Instant::now() + renewal / 2)
            }
            // The broker may be back for the next round.
            (Err(refusal), _) if refusal.code >= Code::TooManyRequests as i32 => {}
            _ => drop(held.remove(&key)),
        }
    }

    /// The consumer may have answered through another connection or gateway, and what it said there must stand.
    async fn hide_if_held(&self, key: Key, invisible: Duration) -> Answer<Option<Lease>> {
        let current = || self.renewals.held.borrow().get(&key).map(|held| (held.origin.clone(), held.lease));
        let Some((origin, lease)) = current() else { return Ok(None) };
        if !self.front.backend.is_unchanged(origin.receipt(lease)).await? || current().is_none() {
            return Ok(None);
        }
        self.front.backend.hide(origin.receipt(lease), invisible, false).await.map(Some)
    }

    pub async fn give_back_for(&self, client: &Rc<Client>) {
        self.give_back(|held| Rc::ptr_eq(&held.origin.client, client)).await;
    }

    async fn give_back(&self, wanted: impl Fn(&Held) -> bool) {
        for keys in self.renewals.keys_where(wanted).chunks(AT_ONCE_MAX) {
            join_all(keys.iter().map(|&key| self.hide_if_held(key, LAST_ACK_TIME))).await;
            keys.iter().for_each(|key| drop(self.renewals.held.borrow_mut().remove(key)));
        }
    }
}
