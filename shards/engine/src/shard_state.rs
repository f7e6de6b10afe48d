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
    pub fn move_offset(&self, key: GroupQueue, offset: u64) -> Option<ShardRecord<'static>> {
        (self.offset(key) != Some(offset)).then_some(ShardRecord::Offset { key, offset })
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
