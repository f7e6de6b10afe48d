//! What is kept of a session. All of it is stored as postcard, by position: add variants at the end, and change nothing.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Qos;
use super::letter::Letter;
use super::window::{Flight, Source};

/// As a session's expiry: for ever.
pub const NEVER: u32 = u32::MAX;
/// About what a session, a subscription, a will or a retained message takes beside its text.
pub const OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// Random, so that other shards can tell it from an earlier session of the same client.
    pub id: u64,
    /// Empty for nobody.
    pub user: String,
    pub expiry_seconds: u32,
    /// `None` while its client is connected.
    pub left_at_ms: Option<i64>,
    pub will: Option<Arc<Will>>,
    pub subscriptions: BTreeMap<u32, Subscription>,
    /// In the order sent.
    pub flights: Vec<Flight>,
    /// Subscriptions that have ended, for as long as they have flights.
    pub parted: BTreeMap<u32, Subscription>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Will {
    pub letter: Letter<'static>,
    pub delay_seconds: u32,
    pub born_host: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    /// As the client wrote it.
    pub filter: Arc<str>,
    pub options: Options,
    pub cursor: Cursor,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    pub qos: Qos,
    /// The client's own messages are left out.
    pub no_local: bool,
    pub retain_as_published: bool,
    /// The client's name for the subscription, or 0.
    pub identifier: u32,
}

/// All before it is in flight, or done with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// In the filter's light queue.
    pub offset: u64,
    /// The retained messages of later topics are still to be sent, and come first.
    pub retained_after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SessionChange {
    Resumed {
        expiry_seconds: u32,
        will: Option<Arc<Will>>,
    },
    Left {
        at_ms: i64,
        expiry_seconds: u32,
        keeps_will: bool,
    },
    WillSent,
    /// One that exists keeps its offset, which may only move together with the flights.
    Subscribed(Vec<(u32, Subscription)>),
    Unsubscribed(Vec<u32>),
    /// The cursors that have moved, and all flights.
    Progress {
        cursors: Vec<(u32, Cursor)>,
        flights: Vec<Flight>,
    },
}

impl Session {
    pub(super) fn apply(&mut self, change: SessionChange) {
        match change {
            SessionChange::Resumed { expiry_seconds, will } => {
                (self.left_at_ms, self.expiry_seconds, self.will) = (None, expiry_seconds, will);
            }
            SessionChange::Left { at_ms, expiry_seconds, keeps_will } => {
                (self.left_at_ms, self.expiry_seconds) = (Some(at_ms), expiry_seconds);
                self.will.take_if(|_| !keeps_will);
            }
            SessionChange::WillSent => self.will = None,
            SessionChange::Subscribed(subscriptions) => {
                for (number, mut subscription) in subscriptions {
                    if let Some(old) = self.subscriptions.get(&number) {
                        subscription.cursor.offset = old.cursor.offset;
                        let unsent = old.cursor.retained_after.clone();
                        subscription.cursor.retained_after = subscription.cursor.retained_after.or(unsent);
                    }
                    self.subscriptions.insert(number, subscription);
                }
            }
            SessionChange::Unsubscribed(numbers) => {
                self.parted
                    .extend(numbers.iter().filter_map(|number| self.subscriptions.remove_entry(number)));
            }
            SessionChange::Progress { cursors, flights } => {
                for (number, cursor) in cursors {
                    self.subscriptions.entry(number).and_modify(|subscription| subscription.cursor = cursor);
                }
                self.flights = flights;
            }
        }
        self.parted.retain(|&number, _| self.flights.iter().any(|flight| flight.subscription == number));
    }

    pub fn ends_at_ms(&self) -> Option<i64> {
        self.after_leaving(self.expiry_seconds).filter(|_| self.expiry_seconds != NEVER)
    }

    /// A will that is still waiting when its session ends is sent then.
    pub fn will_due_ms(&self) -> Option<i64> {
        self.after_leaving(self.will.as_ref()?.delay_seconds.min(self.expiry_seconds))
    }

    /// When it next needs attention.
    pub(super) fn due_ms(&self) -> Option<i64> {
        self.will_due_ms().or(self.ends_at_ms())
    }

    fn after_leaving(&self, seconds: u32) -> Option<i64> {
        Some(self.left_at_ms?.saturating_add(i64::from(seconds) * 1000))
    }

    pub(super) fn byte_count(&self) -> usize {
        let will = self.will.as_ref().map_or(0, |will| OVERHEAD_BYTES + will.letter.byte_count());
        let filters = self
            .subscriptions
            .values()
            .chain(self.parted.values())
            .map(|it| OVERHEAD_BYTES + it.filter.len());
        let flights = self.flights.iter().map(|flight| match &flight.source {
            Source::Retained(label) => size_of::<Flight>() + label.len(),
            Source::Queued(_) | Source::Shared(_) => size_of::<Flight>(),
        });
        OVERHEAD_BYTES + self.user.len() + will + filters.chain(flights).sum::<usize>()
    }
}
