//! One subscriber's queues on one shard. Only those that may have something for it are ever looked at.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// All that are ready come before all that wait for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Ready { ticket: u64 },
    Due { time_ms: i64 },
}

/// A queue is in line, or due at a time, or idle until it is stirred.
pub struct Agenda<K> {
    queues: BTreeMap<K, (Arc<str>, Option<Turn>)>,
    line: BTreeSet<(Turn, K)>,
    last_ticket: u64,
}

impl<K> Default for Agenda<K> {
    fn default() -> Self {
        Self { queues: BTreeMap::new(), line: BTreeSet::new(), last_ticket: 0 }
    }
}

impl<K: Copy + Ord + Default> Agenda<K> {
    /// Says whether the queue is new.
    pub fn add(&mut self, key: K, name: Arc<str>) -> bool {
        let count = self.queues.len();
        self.queues.entry(key).or_insert((name, None));
        self.stir(key);
        self.queues.len() > count
    }

    /// Says whether the queue was there.
    pub fn remove(&mut self, key: K) -> bool {
        self.set(key, None);
        self.queues.remove(&key).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.queues.keys().copied()
    }

    /// Whether any queue is in line.
    pub fn has_ready(&self) -> bool {
        matches!(self.line.first(), Some((Turn::Ready { .. }, _)))
    }

    pub fn is_idle(&self, key: K) -> bool {
        self.queues.get(&key).is_none_or(|(_, turn)| turn.is_none())
    }

    /// Something has happened to the queue. It keeps its place in line, if it has one.
    pub fn stir(&mut self, key: K) {
        if !matches!(self.queues.get(&key), Some((_, Some(Turn::Ready { .. })))) {
            self.put_last(key);
        }
    }

    pub fn put_first(&mut self, key: K) {
        self.set(key, Some(Turn::Ready { ticket: 0 }));
    }

    pub fn put_last(&mut self, key: K) {
        self.last_ticket += 1;
        self.set(key, Some(Turn::Ready { ticket: self.last_ticket }));
    }

    /// The queue has nothing to give before `time_ms` or, without one, until it is stirred.
    pub fn put_off(&mut self, key: K, time_ms: Option<i64>) {
        self.set(key, time_ms.map(|time_ms| Turn::Due { time_ms }));
    }

    /// Puts those that are due in line. Gives the round, for [`Agenda::next`].
    pub fn begin_round(&mut self, now_ms: i64) -> u64 {
        while let Some((_, key)) = self.first_due().filter(|&(time_ms, _)| time_ms <= now_ms) {
            self.put_last(key);
        }
        self.last_ticket
    }

    /// The first in line, unless it has joined the line since the round began.
    pub fn next(&self, round: u64) -> Option<(K, Arc<str>)> {
        let &(turn, key) = self.line.first()?;
        (turn <= Turn::Ready { ticket: round }).then(|| (key, self.queues[&key].0.clone()))
    }

    pub fn first_due(&self) -> Option<(i64, K)> {
        match self.line.range((Turn::Due { time_ms: i64::MIN }, K::default())..).next()? {
            &(Turn::Due { time_ms }, key) => Some((time_ms, key)),
            (Turn::Ready { .. }, _) => None,
        }
    }

    fn set(&mut self, key: K, turn: Option<Turn>) {
        let Some((_, own)) = self.queues.get_mut(&key) else { return };
        if let Some(old) = std::mem::replace(own, turn) {
            self.line.remove(&(old, key));
        }
        self.line.extend(turn.map(|turn| (turn, key)));
    }
}
