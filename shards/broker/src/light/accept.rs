//! The light queues' own shard: it logs each pointer once, and forgets the groups' places in queues that have expired.

use std::time::Duration;

use rmq_engine::shard_state::{GroupQueue, ShardRecord};
use rmq_store::{LogId, Pointers};

use crate::host;
use crate::shard::{Shard, now_ms, queue_of};

/// Between yields.
const SLICE_ENTRIES: usize = 2048;
/// It also keeps a record of them under 16 KiB.
const SLICE_OFFSETS: usize = if cfg!(test) { 4 } else { 1024 };
const SPACE_CHECK: Duration = Duration::from_millis(100);

impl Shard {
    /// Appends the pointers that are new, waiting for space if it must. A source's calls must not overlap.
    pub(super) async fn accept(&self, source: LogId, pointers: &Pointers) {
        self.store.make_room_for_pointers().await;
        let (mut scratch, mut entry_count, mut time_ms) = (Default::default(), 0, now_ms());
        let accepted = self.store.accepted_from(source);
        #[cfg(test)]
        let accepted = if crate::sim::Bug::RepeatPointers.is_planted() { 0 } else { accepted };
        for (pointer, queues) in pointers.iter().filter(|(pointer, _)| pointer.place.position() >= accepted) {
            while self.store.append_pointer(pointer, queues, time_ms, &mut scratch).is_err() {
                host::sleep(SPACE_CHECK).await;
                time_ms = now_ms();
            }
            queues.iter().for_each(|&key| self.announce_to_lite_subscribers(key));
            entry_count += queues.len();
            if entry_count >= SLICE_ENTRIES {
                host::yield_now().await;
                self.store.make_room_for_pointers().await;
                (entry_count, time_ms) = (0, now_ms());
            }
        }
    }

    /// A group that has no offset in a light queue starts at its first message, so one in an empty queue says nothing.
    pub(crate) async fn forget_light_offsets(&self) {
        let is_empty =
            |&key: &GroupQueue| queue_of(key).is_light() && self.store.bounds(queue_of(key)).max_offset == 0;
        let count = self.store.machine().0.offset_count();
        // From the end, since a deletion moves keys only towards the start.
        for start in (0..count).step_by(SLICE_OFFSETS).rev() {
            let keys = Vec::from_iter(
                self.store.machine().0.offset_keys_from(start).take(SLICE_OFFSETS).filter(is_empty),
            );
            // On a full disk they wait for the next time.
            if !keys.is_empty() && self.log(Some(ShardRecord::ForgetQueues { keys })).is_err() {
                return;
            }
            host::yield_now().await;
        }
    }
}
