//! Consumers whose offset has fallen below their queue's floor.
//!
//! Told that its offset has moved, a client pauses for 10 s or more. A busy queue's floor has moved again by then,
//! and the client would never get a message. So it is told once, and after that is carried along in silence.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::shard_state::GroupQueue;

/// Longer than a client's pause and its next rebalance together.
const MEMORY: Duration = Duration::from_secs(90);
const COUNT_MAX: usize = 16 << 10;

/// For each, the offset that it was sent to, and when it was last behind.
#[derive(Default)]
pub struct Laggards(FxHashMap<GroupQueue, (u64, Instant)>);

impl Laggards {
    /// A pull has asked for `offset`, below `floor`. Says whether to go on from the floor without telling the client.
    pub fn may_skip(&mut self, key: GroupQueue, offset: u64, floor: u64, now: Instant) -> bool {
        if let Some((told, when)) = self.0.get_mut(&key)
            && offset >= *told
            && now - *when < MEMORY
        {
            *when = now;
            return true;
        }
        if self.0.len() == COUNT_MAX {
            self.0.clear();
        }
        self.0.insert(key, (floor, now));
        false
    }
}

#[test]
fn only_a_consumer_that_followed_the_floor_is_carried_along() {
    let (mut laggards, now) = (Laggards::default(), Instant::now());
    let key = GroupQueue { group: 1, topic: 2, queue: 3 };
    assert!(!laggards.may_skip(key, 0, 10, now));
    assert!(!laggards.may_skip(key, 0, 10, now));
    assert!(laggards.may_skip(key, 10, 20, now + MEMORY / 2));
    assert!(laggards.may_skip(key, 25, 30, now + MEMORY));
    assert!(!laggards.may_skip(GroupQueue { group: 9, ..key }, 25, 30, now + MEMORY));
    assert!(!laggards.may_skip(key, 35, 40, now + 2 * MEMORY));
}
