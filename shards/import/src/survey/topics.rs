//! What each of RocketMQ's topics is for.

use rmq_wire::name::{self, RETRY_PREFIX};

use crate::source::config::Config;

pub(crate) const LEVELS_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
pub(crate) const TIMERS_TOPIC: &str = "rmq_sys_wheel_timer";
pub(crate) const HALVES_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
pub(crate) const VERDICTS_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
/// The same two with `transRocksDBEnable`. The database only indexes them.
pub(crate) const INDEXED_HALVES_TOPIC: &str = "RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC";
const INDEXED_VERDICTS_TOPIC: &str = "RMQ_SYS_ROCKSDB_TRANS_OP_HALF_TOPIC";
pub(crate) const POP_LOG_PREFIX: &str = "rmq_sys_REVIVE_LOG_";
pub(crate) const LIGHT_QUEUE_PREFIX: &str = "%LMQ%";
/// Of the groups as which the broker reads its own topics.
pub(crate) const SYSTEM_GROUP_PREFIX: &str = "CID_RMQ_SYS_";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    /// Its messages wait for their delay level.
    Levels,
    Timers,
    Halves,
    /// It lists the half messages that have had their verdict.
    Verdicts,
    /// It lists what was popped and acknowledged.
    PopLog,
    /// Copies of the messages of `topic` that `group` has popped and not acknowledged in time.
    PopRetries {
        group: String,
        topic: String,
        is_also_ordinary: bool,
    },
    /// The broker's own, with nothing for a consumer.
    Internal,
    /// It has `queue.type=BatchCQ`, whose index is not read.
    Batches,
}

impl Role {
    pub fn of(topic: &str, config: &Config) -> Self {
        let queue_type = config.topics.get(topic).and_then(|topic| topic.attributes.get("queue.type"));
        match topic {
            LEVELS_TOPIC => Self::Levels,
            TIMERS_TOPIC => Self::Timers,
            HALVES_TOPIC | INDEXED_HALVES_TOPIC => Self::Halves,
            VERDICTS_TOPIC | INDEXED_VERDICTS_TOPIC => Self::Verdicts,
            name::UNDECIDED_TOPIC => Self::Ordinary,
            _ if topic.starts_with(POP_LOG_PREFIX) => Self::PopLog,
            _ if name::is_internal_topic(topic) => Self::Internal,
            _ if queue_type.is_some_and(|kind| kind == "BatchCQ") => Self::Batches,
            _ => Self::pop_retries(topic, config).unwrap_or(Self::Ordinary),
        }
    }

    /// Such a topic is `%RETRY%group_topic` or `%RETRY%group+topic`. The first can be read in several ways, and may
    /// also be the retry topic of a group named `group_topic`, so a reading that has offsets comes first.
    fn pop_retries(name: &str, config: &Config) -> Option<Self> {
        let both = name.strip_prefix(RETRY_PREFIX)?;
        let has_offsets = |group: &str| config.offsets.contains_key(&format!("{name}@{group}"));
        let is_also_ordinary = config.groups.contains_key(both) || has_offsets(both);
        let readings = both.match_indices(['_', '+']).map(|(at, _)| (&both[..at], &both[at + 1..]));
        let (group, topic) = readings
            .filter(|&(_, topic)| config.topics.contains_key(topic))
            .filter(|&(group, _)| {
                has_offsets(group) || (config.groups.contains_key(group) && !is_also_ordinary)
            })
            .max_by_key(|&(group, _)| has_offsets(group))?;
        Some(Self::PopRetries { group: group.into(), topic: topic.into(), is_also_ordinary })
    }

    /// Whether its messages are copied as they are.
    pub fn is_copied(&self) -> bool {
        matches!(self, Self::Ordinary | Self::Batches | Self::PopRetries { is_also_ordinary: true, .. })
    }
}
