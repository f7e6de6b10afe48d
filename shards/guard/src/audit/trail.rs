//! What a broker's cores and its control thread share of the trail. It outlasts a change of role.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use async_channel::{Receiver, Sender};

use super::{Record, backlog};

/// In batches, each of one record or of what one core has left.
const INBOX_MAX: usize = 1024;
/// In batches, each of one core's period. Alerts that fall further behind miss some.
const FEED_MAX: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The broker's advertised address.
    pub node: String,
    /// Without it, records serve only the alerts.
    pub is_stored: bool,
    /// How long traffic is summed.
    pub period: Duration,
}

/// Counts of records, since the start of the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub stored: u64,
    pub waiting: u64,
    pub lost: u64,
}

#[derive(Clone, Debug)]
pub struct Trail(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    settings: Settings,
    /// Tells this process's ids from any other's.
    run: u64,
    next_number: AtomicU64,
    inbox: (Sender<Vec<Record>>, Receiver<Vec<Record>>),
    /// What found the inbox full, since the last gap record.
    overflow: AtomicU64,
    feed: Sender<Vec<Record>>,
    stored: AtomicU64,
    waiting: AtomicU64,
    lost: AtomicU64,
}

impl Trail {
    /// With the feed of the alerts, which may be dropped.
    pub fn new(settings: Settings) -> (Self, Receiver<Vec<Record>>) {
        let (feed, fed) = async_channel::bounded(FEED_MAX);
        let [next_number, overflow, stored, waiting, lost] = Default::default();
        let (run, inbox) = (RandomState::new().hash_one(()), async_channel::bounded(INBOX_MAX));
        (
            Self(Arc::new(Shared {
                settings,
                run,
                next_number,
                inbox,
                overflow,
                feed,
                stored,
                waiting,
                lost,
            })),
            fed,
        )
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Notes an event from any thread, without waiting. It is stored within a period.
    pub fn post(&self, record: Record) {
        self.post_all(vec![record]);
    }

    pub fn post_all(&self, records: Vec<Record>) {
        self.leave(self.publish(records));
    }

    /// Gives new records their ids, time and node, and shows them to the alerts.
    pub fn publish(&self, records: Vec<Record>) -> Vec<Record> {
        let records = Vec::from_iter(records.into_iter().map(|record| self.stamp(record)));
        if !records.is_empty() && !self.0.feed.is_closed() {
            let _ = self.0.feed.try_send(records.clone());
        }
        records
    }

    pub(super) fn stamp(&self, record: Record) -> Record {
        Record {
            id: format!("{:016x}-{}", self.0.run, self.0.next_number.fetch_add(1, Relaxed)),
            time_ms: UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64),
            node: self.0.settings.node.clone(),
            ..record
        }
    }

    /// Leaves stamped records for whichever core next calls [`Self::take_left`].
    pub(super) fn leave(&self, records: Vec<Record>) {
        let count = records.len() as u64;
        if count == 0 || !self.0.settings.is_stored {
            return;
        }
        self.count_queued(count, 0);
        if self.0.inbox.0.try_send(records).is_err() {
            self.count_unqueued(count);
            self.count_queued(0, count);
            self.0.overflow.fetch_add(count, Relaxed);
        }
    }

    /// The next batch that was posted, or that a core left behind.
    pub fn take_left(&self) -> Option<Vec<Record>> {
        match self.0.inbox.1.try_recv() {
            Ok(records) => {
                self.count_unqueued(records.len() as u64);
                Some(records)
            }
            Err(_) => match self.0.overflow.swap(0, Relaxed) {
                0 => None,
                count => Some(vec![self.stamp(backlog::gap(count))]),
            },
        }
    }

    /// Waits for one.
    pub async fn await_left(&self) -> Vec<Record> {
        let records = self.0.inbox.1.recv().await.unwrap_or_default();
        self.count_unqueued(records.len() as u64);
        records
    }

    pub fn count_stored(&self, count: usize) {
        self.0.stored.fetch_add(count as u64, Relaxed);
    }

    pub(super) fn count_queued(&self, queued: u64, lost: u64) {
        self.0.waiting.fetch_add(queued, Relaxed);
        self.0.lost.fetch_add(lost, Relaxed);
    }

    pub(super) fn count_unqueued(&self, count: u64) {
        self.0.waiting.fetch_sub(count, Relaxed);
    }

    pub fn figures(&self) -> Figures {
        let Shared { stored, waiting, lost, .. } = &*self.0;
        Figures { stored: stored.load(Relaxed), waiting: waiting.load(Relaxed), lost: lost.load(Relaxed) }
    }
}
