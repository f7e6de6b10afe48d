//! The way that a receive takes through a topic whose queues are levels of priority.

use rmq_engine::catalog::{Group, Topic};

use super::source::Visits;

/// The readable queues from the most urgent to the least, if this receive is one of those that go by priority. A shard
/// is visited again for each stretch of its levels, since no level may be read before all above it are found empty.
pub(super) fn ranking(topic: &Topic, group: &Group, is_ascending: bool) -> Option<Visits> {
    if topic.message_type() != "PRIORITY" || fastrand::u8(..100) >= group.priority_factor() {
        return None;
    }
    let mut levels = Vec::from_iter(0..topic.config.read_queue_nums);
    if is_ascending {
        levels.reverse();
    }
    let shard = |&level: &u32| topic.placement[level as usize];
    let stretches = levels.chunk_by(|one, next| shard(one) == shard(next));
    Some(stretches.map(|levels| (shard(&levels[0]), levels.into())).collect())
}
