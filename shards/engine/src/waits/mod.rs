//! Messages that wait for a time or a verdict. The messages themselves lie in the store's held queues;
//! here is only which of them still wait.
//!
//! Timers are filed by topic and **bucket** of due times. A bucket fires in the order of due time and position, so
//! one cursor says which of its timers have fired, however many there are.

pub mod delay;
pub mod window;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A bucket spans 2^20 ms, about 17 minutes.
const BUCKET_BITS: u32 = 20;

/// Times are within a few centuries of 1970.
pub fn bucket_of(due_ms: i64) -> u32 {
    (due_ms.max(0) >> BUCKET_BITS) as u32
}

pub fn bucket_start_ms(bucket: u32) -> i64 {
    i64::from(bucket) << BUCKET_BITS
}

/// The time in `bucket` that has these low bits.
pub fn due_in(bucket: u32, low_bits: u32) -> i64 {
    bucket_start_ms(bucket) + i64::from(low_bits % (1 << BUCKET_BITS))
}

/// In the order of firing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimerId {
    pub due_ms: i64,
    pub position: u64,
    pub topic: u32,
}

impl TimerId {
    /// It sorts before every timer that is due at that time.
    pub fn first_at(due_ms: i64) -> Self {
        Self { due_ms, position: 0, topic: 0 }
    }

    fn file(&self) -> (u32, u32) {
        (bucket_of(self.due_ms), self.topic)
    }
}

/// A transaction's message that has no verdict yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Half {
    pub topic: u32,
    /// Of its record.
    pub length: u32,
    pub check_at_ms: i64,
    pub check_count: u32,
    /// Its checks ran out, which is its verdict. It stays only until a copy is safe elsewhere.
    pub is_abandoned: bool,
}

/// Stored as postcard, by position: add variants at the end, and never change one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WaitRecord {
    Half {
        position: u64,
        half: Half,
    },
    Closed {
        position: u64,
    },
    /// This timer has fired, and all before it in its topic's bucket.
    Fired(TimerId),
    Recalled(TimerId),
    /// The buckets before this one hold nothing any more.
    Emptied {
        before_bucket: u32,
    },
    /// This timer was due and could not be read or stored. It still waits, though its bucket fires past it.
    Postponed {
        timer: TimerId,
        /// Of its record.
        length: u32,
    },
    /// A postponed timer has fired, or is gone.
    Resolved(TimerId),
    /// A slave has sent this timer's message to another broker.
    Escaped(TimerId),
}

/// What has become of a timer that its held queue still has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Waiting,
    Recalled,
    Fired,
}

#[derive(Default)]
pub struct Waits {
    halves: BTreeMap<u64, Half>,
    /// By bucket and topic.
    cursors: BTreeMap<(u32, u32), TimerId>,
    /// They must not fire.
    recalled: BTreeSet<TimerId>,
    /// Those of `recalled` that were delivered elsewhere.
    escaped: BTreeSet<TimerId>,
    postponed: BTreeMap<TimerId, u32>,
}

impl Waits {
    /// By position.
    pub fn halves(&self) -> &BTreeMap<u64, Half> {
        &self.halves
    }

    /// A half message that can still get a verdict.
    pub fn open_half(&self, position: u64) -> Option<Half> {
        self.halves.get(&position).copied().filter(|half| !half.is_abandoned)
    }

    pub fn has_passed(&self, timer: TimerId) -> bool {
        self.cursors.get(&timer.file()).is_some_and(|&cursor| timer <= cursor)
    }

    pub fn is_recalled(&self, timer: TimerId) -> bool {
        self.recalled.contains(&timer)
    }

    pub fn fate(&self, timer: TimerId) -> Fate {
        if self.is_recalled(timer) {
            if self.escaped.contains(&timer) { Fate::Fired } else { Fate::Recalled }
        } else if self.has_passed(timer) && !self.postponed.contains_key(&timer) {
            Fate::Fired
        } else {
            Fate::Waiting
        }
    }

    /// With the lengths of their records.
    pub fn postponed(&self) -> &BTreeMap<TimerId, u32> {
        &self.postponed
    }

    /// Whether the topic's bucket must be kept, although all of it has passed.
    pub fn has_postponed(&self, topic: u32, bucket: u32) -> bool {
        let [start, end] = [bucket, bucket + 1].map(|bucket| TimerId::first_at(bucket_start_ms(bucket)));
        self.postponed.range(start..end).any(|(timer, _)| timer.topic == topic)
    }

    pub fn recalled_count(&self) -> usize {
        self.recalled.len()
    }

    /// The due time for a new timer. It is later than asked only if its bucket has already fired past that.
    pub fn admit(&self, topic: u32, due_ms: i64) -> i64 {
        self.cursors.get(&(bucket_of(due_ms), topic)).map_or(due_ms, |cursor| due_ms.max(cursor.due_ms))
    }

    /// The records that say that `timers`, which are in order, have fired.
    pub fn fire(timers: impl IntoIterator<Item = TimerId>) -> impl Iterator<Item = WaitRecord> {
        let mut last = BTreeMap::new();
        timers.into_iter().for_each(|timer| _ = last.insert(timer.file(), timer));
        last.into_values().map(WaitRecord::Fired)
    }

    /// `None` if there is nothing to forget. A bucket that is kept for a postponed timer needs its cursor.
    pub fn empty_before(&self, before_bucket: u32) -> Option<WaitRecord> {
        let first_kept = self.postponed.first_key_value().map_or(u32::MAX, |(timer, _)| timer.file().0);
        let before_bucket = before_bucket.min(first_kept);
        let buckets = self
            .cursors
            .keys()
            .map(|file| file.0)
            .take(1)
            .chain(self.recalled.first().map(|timer| timer.file().0));
        buckets.min().filter(|&first| first < before_bucket).map(|_| WaitRecord::Emptied { before_bucket })
    }

    pub fn apply(&mut self, record: WaitRecord) {
        match record {
            WaitRecord::Half { position, half } => drop(self.halves.insert(position, half)),
            WaitRecord::Closed { position } => drop(self.halves.remove(&position)),
            WaitRecord::Fired(timer) => drop(self.cursors.insert(timer.file(), timer)),
            WaitRecord::Recalled(timer) => {
                self.recalled.insert(timer);
                self.postponed.remove(&timer);
            }
            WaitRecord::Escaped(timer) => {
                self.escaped.insert(timer);
                self.apply(WaitRecord::Recalled(timer));
            }
            WaitRecord::Postponed { timer, length } => drop(self.postponed.insert(timer, length)),
            WaitRecord::Resolved(timer) => drop(self.postponed.remove(&timer)),
            WaitRecord::Emptied { before_bucket } => {
                self.cursors = self.cursors.split_off(&(before_bucket, 0));
                let first = TimerId::first_at(bucket_start_ms(before_bucket));
                self.recalled = self.recalled.split_off(&first);
                self.escaped = self.escaped.split_off(&first);
            }
        }
    }

    /// The records that rebuild this state.
    pub fn records(&self) -> impl Iterator<Item = WaitRecord> {
        let halves = self.halves.iter().map(|(&position, &half)| WaitRecord::Half { position, half });
        halves
            .chain(self.cursors.values().copied().map(WaitRecord::Fired))
            .chain(self.recalled.difference(&self.escaped).copied().map(WaitRecord::Recalled))
            .chain(self.escaped.iter().copied().map(WaitRecord::Escaped))
            .chain(self.postponed.iter().map(|(&timer, &length)| WaitRecord::Postponed { timer, length }))
    }
}

#[test]
fn stored_records_keep_their_bytes() {
    let bytes = |record: WaitRecord| postcard::to_allocvec(&record).unwrap();
    let half = Half { topic: 2, length: 3, check_at_ms: 4, check_count: 5, is_abandoned: true };
    let timer = TimerId { due_ms: 1, position: 7, topic: 9 };
    assert_eq!(bytes(WaitRecord::Half { position: 1, half }), [0, 1, 2, 3, 8, 5, 1]);
    assert_eq!(bytes(WaitRecord::Closed { position: 1 }), [1, 1]);
    assert_eq!(bytes(WaitRecord::Fired(timer)), [2, 2, 7, 9]);
    assert_eq!(bytes(WaitRecord::Recalled(timer)), [3, 2, 7, 9]);
    assert_eq!(bytes(WaitRecord::Emptied { before_bucket: 6 }), [4, 6]);
    assert_eq!(bytes(WaitRecord::Postponed { timer, length: 3 }), [5, 2, 7, 9, 3]);
    assert_eq!(bytes(WaitRecord::Resolved(timer)), [6, 2, 7, 9]);
    assert_eq!(bytes(WaitRecord::Escaped(timer)), [7, 2, 7, 9]);
}

#[test]
fn a_new_timer_never_falls_behind_its_cursor() {
    let mut waits = Waits::default();
    let fired = [(10, 1), (20, 1), (30, 2)].map(|(due_ms, topic)| TimerId { due_ms, position: 5, topic });
    Waits::fire(fired).for_each(|record| waits.apply(record));
    assert!(fired.iter().all(|&timer| waits.has_passed(timer)));
    assert_eq!([waits.admit(1, 15), waits.admit(1, 25), waits.admit(3, 15)], [20, 25, 15]);
    assert!(!waits.has_passed(TimerId { due_ms: 20, position: 6, topic: 1 }));
    assert_eq!(waits.empty_before(0), None);
    waits.apply(waits.empty_before(1).unwrap());
    assert_eq!(waits.records().count(), 0);
}
