//! What one shard keeps in its log beside messages.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::locks::Locks;

/// One group's view of one queue, by catalog ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupQueue {
    pub group: u32,
    pub topic: u32,
    pub queue: u32,
}

/// Stored as postcard, by position: add variants at the end, and never change one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShardRecord<'a> {
    Offset { key: GroupQueue, offset: u64 },
    Lock { key: GroupQueue, owner: &'a str },
    Unlock { key: GroupQueue },
}

impl ShardRecord<'_> {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a record has no maps or unsized sequences")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the queue's shard already keeps its limit of {count_max} {what}; raise memoryBudget")]
pub struct StateFull {
    pub(crate) what: &'static str,
    pub(crate) count_max: usize,
}

#[derive(Default)]
pub struct ShardState {
    offsets: FxHashMap<GroupQueue, u64>,
    pub locks: Locks,
}

impl ShardState {
    pub fn offset(&self, key: GroupQueue) -> Option<u64> {
        self.offsets.get(&key).copied()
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

    pub fn apply(&mut self, record: &[u8]) -> Result<(), String> {
        match postcard::from_bytes(record).map_err(|error| format!("an unreadable state record ({error})"))? {
            ShardRecord::Offset { key, offset } => drop(self.offsets.insert(key, offset)),
            ShardRecord::Lock { key, owner } => self.locks.set_owner(key, owner),
            ShardRecord::Unlock { key } => self.locks.free(key),
        }
        Ok(())
    }

    /// The records that rebuild this state.
    pub fn records(&self) -> impl Iterator<Item = ShardRecord<'_>> {
        let offsets = self.offsets.iter().map(|(&key, &offset)| ShardRecord::Offset { key, offset });
        offsets.chain(self.locks.owners().map(|(key, owner)| ShardRecord::Lock { key, owner }))
    }
}

#[test]
fn stored_records_keep_their_bytes() {
    let key = GroupQueue { group: 1, topic: 2, queue: 3 };
    assert_eq!(ShardRecord::Offset { key, offset: 300 }.encode(), [0, 1, 2, 3, 0xAC, 2]);
    assert_eq!(ShardRecord::Lock { key, owner: "me" }.encode(), [1, 1, 2, 3, 2, b'm', b'e']);
    assert_eq!(ShardRecord::Unlock { key }.encode(), [2, 1, 2, 3]);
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
