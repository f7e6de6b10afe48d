//! What one shard keeps in its log beside messages.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::locks::Locks;
use crate::mqtt::state::{MqttRecord, MqttState};
use crate::pop::{Leases, PopChange};
use crate::waits::{WaitRecord, Waits};

/// An id takes up to five bytes, so this keeps a record under 4 KiB.
const FORGET_IDS_MAX: usize = 800;

/// One group's view of one queue, by catalog ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupQueue {
    pub group: u32,
    pub topic: u32,
    pub queue: u32,
}

/// Stored as postcard, by position: add variants at the end, and never change one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShardRecord<'a> {
    Offset {
        key: GroupQueue,
        offset: u64,
    },
    Lock {
        key: GroupQueue,
        owner: &'a str,
    },
    Unlock {
        key: GroupQueue,
    },
    /// Drops every offset, lock and lease of these topics and groups.
    Forget {
        topics: Vec<u32>,
        groups: Vec<u32>,
    },
    Pop {
        key: GroupQueue,
        #[serde(borrow)]
        change: PopChange<'a>,
    },
    Wait(WaitRecord),
    /// Sets the offset, and drops every lease.
    Reset {
        key: GroupQueue,
        offset: u64,
    },
    /// Drops these offsets, and their leases.
    ForgetQueues {
        keys: Vec<GroupQueue>,
    },
    Mqtt(#[serde(borrow)] MqttRecord<'a>),
}

impl ShardRecord<'_> {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a record has no maps or unsized sequences")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the queue's shard already keeps its limit of {count_max} {what}; raise memoryBudget and memoryLimit"
)]
pub struct StateFull {
    pub what: &'static str,
    pub count_max: usize,
}

#[derive(Default)]
pub struct ShardState {
    offsets: IndexMap<GroupQueue, u64, FxBuildHasher>,
    sift_count: u64,
    pub locks: Locks,
    pub waits: Waits,
    /// A queue that has leases has an offset too.
    pub leases: Leases,
    pub mqtt: MqttState,
}

impl ShardState {
    pub fn offset(&self, key: GroupQueue) -> Option<u64> {
        self.offsets.get(&key).copied()
    }

    pub fn offset_count(&self) -> usize {
        self.offsets.len()
    }

    pub fn offsets(&self) -> impl Iterator<Item = (GroupQueue, u64)> {
        self.offsets.iter().map(|(&key, &offset)| (key, offset))
    }

    /// Those of [`Self::offsets`] from the `start`th on. They keep their places while [`Self::sift_count`] stands.
    pub fn offset_keys_from(&self, start: usize) -> impl Iterator<Item = GroupQueue> {
        self.offsets.get_range(start..).unwrap_or_default().keys().copied()
    }

    pub fn sift_count(&self) -> u64 {
        self.sift_count
    }

    /// `None` if the offset stands there already, as it does for most pulls of an idle queue.
    pub fn move_offset(
        &self,
        key: GroupQueue,
        offset: u64,
        count_max: usize,
    ) -> Result<Option<ShardRecord<'static>>, StateFull> {
        match self.offset(key) {
            None if self.offsets.len() >= count_max => Err(StateFull { what: "consumer offsets", count_max }),
            stored => Ok((stored != Some(offset)).then_some(ShardRecord::Offset { key, offset })),
        }
    }

    /// The records that forget the offsets and locks of dropped topics and groups. Each id is asked about once.
    pub fn obsolete(
        &self,
        is_topic_dropped: impl Fn(u32) -> bool,
        is_group_dropped: impl Fn(u32) -> bool,
    ) -> Vec<ShardRecord<'static>> {
        let keys = self.offsets.keys().copied().chain(self.locks.owners().map(|(key, _)| key));
        let (topics, groups): (FxHashSet<_>, FxHashSet<_>) = keys.map(|key| (key.topic, key.group)).unzip();
        let topics: Vec<u32> = topics.into_iter().filter(|&id| is_topic_dropped(id)).collect();
        let groups: Vec<u32> = groups.into_iter().filter(|&id| is_group_dropped(id)).collect();
        let of_topics = |ids: &[u32]| ShardRecord::Forget { topics: ids.to_vec(), groups: Vec::new() };
        let of_groups = |ids: &[u32]| ShardRecord::Forget { topics: Vec::new(), groups: ids.to_vec() };
        topics
            .chunks(FORGET_IDS_MAX)
            .map(of_topics)
            .chain(groups.chunks(FORGET_IDS_MAX).map(of_groups))
            .collect()
    }

    pub fn apply(&mut self, record: &[u8]) -> Result<(), String> {
        match postcard::from_bytes(record).map_err(|error| format!("an unreadable state record ({error})"))? {
            ShardRecord::Offset { key, offset } => {
                let offset = self.leases.follow_offset(key, offset);
                self.offsets.insert(key, offset);
            }
            ShardRecord::Pop { key, change } => {
                if let Some(offset) = self.leases.apply(key, change) {
                    self.offsets.insert(key, offset);
                }
            }
            ShardRecord::Reset { key, offset } => {
                self.leases.follow_offset(key, u64::MAX);
                self.offsets.insert(key, offset);
            }
            ShardRecord::ForgetQueues { keys } => {
                self.sift_count += 1;
                for key in keys {
                    self.leases.follow_offset(key, u64::MAX);
                    self.offsets.swap_remove(&key);
                }
            }
            ShardRecord::Lock { key, owner } => self.locks.set_owner(key, owner),
            ShardRecord::Unlock { key } => self.locks.free(key),
            ShardRecord::Mqtt(record) => self.mqtt.apply(record),
            ShardRecord::Wait(record) => self.waits.apply(record),
            ShardRecord::Forget { topics, groups } => {
                let (topics, groups) = (FxHashSet::from_iter(topics), FxHashSet::from_iter(groups));
                self.retain(|key| !topics.contains(&key.topic) && !groups.contains(&key.group));
            }
        }
        Ok(())
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&GroupQueue) -> bool) {
        self.sift_count += 1;
        self.offsets.retain(|key, _| keep(key));
        self.locks.retain(&keep);
        self.leases.retain(&keep);
    }

    /// The records that rebuild this state.
    pub fn records(&self) -> impl Iterator<Item = ShardRecord<'_>> {
        let offsets = self.offsets.iter().map(|(&key, &offset)| ShardRecord::Offset { key, offset });
        let locks = self.locks.owners().map(|(key, owner)| ShardRecord::Lock { key, owner });
        offsets
            .chain(locks)
            .chain(self.leases.records())
            .chain(self.waits.records().map(ShardRecord::Wait))
            .chain(self.mqtt.records().map(ShardRecord::Mqtt))
    }
}

#[test]
fn stored_records_keep_their_bytes() {
    let key = GroupQueue { group: 1, topic: 2, queue: 3 };
    assert_eq!(ShardRecord::Offset { key, offset: 300 }.encode(), [0, 1, 2, 3, 0xAC, 2]);
    assert_eq!(ShardRecord::Lock { key, owner: "me" }.encode(), [1, 1, 2, 3, 2, b'm', b'e']);
    assert_eq!(ShardRecord::Unlock { key }.encode(), [2, 1, 2, 3]);
    assert_eq!(ShardRecord::Forget { topics: vec![7, 8], groups: vec![9] }.encode(), [3, 2, 7, 8, 1, 9]);
}

#[test]
fn only_dropped_topics_and_groups_are_forgotten_in_small_records() {
    let kept = GroupQueue { group: 1, topic: 2, queue: 3 };
    let mut state = ShardState::default();
    let of_dropped_topics = (1..2000).map(|n| GroupQueue { topic: u32::MAX - n, ..kept });
    for key in of_dropped_topics.chain([kept]) {
        state.apply(&ShardRecord::Offset { key, offset: 5 }.encode()).unwrap();
    }
    for key in [kept, GroupQueue { group: 9, ..kept }] {
        state.apply(&ShardRecord::Lock { key, owner: "me" }.encode()).unwrap();
    }
    for record in state.obsolete(|topic| topic != 2, |group| group == 9) {
        assert!(record.encode().len() <= 4096);
        state.apply(&record.encode()).unwrap();
    }
    let left = [ShardRecord::Offset { key: kept, offset: 5 }, ShardRecord::Lock { key: kept, owner: "me" }];
    assert_eq!(state.records().collect::<Vec<_>>(), left);
    assert_eq!(state.obsolete(|topic| topic != 2, |group| group == 9), []);
}

#[test]
fn a_full_shard_refuses_new_offsets_but_moves_those_it_has() {
    let key = GroupQueue { group: 1, topic: 2, queue: 3 };
    let mut state = ShardState::default();
    state.apply(&state.move_offset(key, 5, 1).unwrap().unwrap().encode()).unwrap();
    assert_eq!(state.move_offset(key, 5, 1), Ok(None));
    assert_eq!(state.move_offset(key, 6, 1), Ok(Some(ShardRecord::Offset { key, offset: 6 })));
    assert!(state.move_offset(GroupQueue { group: 9, ..key }, 1, 1).is_err());
}
