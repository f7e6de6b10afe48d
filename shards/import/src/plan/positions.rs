//! Where each group stands: its offsets, and what it has popped and not acknowledged.
//!
//! Our POP keeps a message in its queue until it is acknowledged, where RocketMQ's copies it to a retry topic. So each
//! copy that is still to be delivered becomes a lease on its original, which the second reading of the log finds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rmq_broker::import::{Place, amend};
use rmq_engine::catalog::Catalog;
use rmq_engine::pop::{Lease, PopChange};
use rmq_engine::shard_state::{GroupQueue, ShardRecord};
use rmq_store::QueueKey;
use rmq_wire::body::TopicConfig;
use rmq_wire::message::{Message, property};
use rmq_wire::name::RETRY_PREFIX;

use super::PlannedQueue;
use crate::catalog::{group_id, place_of, widen};
use crate::digest::{Identity, Tally};
use crate::source::config::Config;
use crate::survey::topics::{Role, SYSTEM_GROUP_PREFIX};
use crate::survey::{Survey, number};
use crate::{Findings, Result, Source};

/// Keeps a record under 4 KiB.
const LEASES_PER_RECORD_MAX: usize = 64;

pub(crate) struct Position {
    pub shard: u8,
    /// From it, the group has been given nothing.
    pub cursor: u64,
    pub leases: BTreeMap<u64, Lease>,
}

/// A copy in one of POP's retry topics.
pub(crate) struct Retry {
    pub position: u64,
    pub group: String,
    pub topic: String,
    /// Its `failures` are the reconsume count of its next delivery.
    pub lease: Lease,
}

#[derive(Default)]
pub(crate) struct Positions {
    pub by_reader: HashMap<GroupQueue, Position>,
    /// Those whose originals have not been found.
    pub retries: HashMap<Identity, Vec<Retry>>,
    retried_topics: BTreeSet<String>,
}

impl Positions {
    pub fn plan(
        (source, config): (&Source, &Config),
        survey: &mut Survey,
        catalog: &mut Catalog,
        queues: &mut BTreeMap<QueueKey, PlannedQueue>,
        findings: &mut Findings,
    ) -> Result<Self> {
        let mut positions = Self::default();
        // Without ConsumeQueues, only its readers tell how far an expired queue had got.
        let is_unlisted = survey.queues.listed_end == 0 || source.has_queues_in_rocksdb();
        if is_unlisted && survey.end > source.log.start() {
            findings.note(
                "the ConsumeQueues are missing or in RocksDB, so the queues are worked out from the log"
                    .into(),
            );
        }
        let mut saved = BTreeMap::new();
        for (key, offsets) in &config.offsets {
            let (topic, group) = key.split_once('@').unwrap_or((key, ""));
            let offsets = offsets.iter().filter_map(|(&id, &offset)| Some((id, u64::try_from(offset).ok()?)));
            saved.extend(offsets.map(|(id, offset)| ((topic, group, id), offset)));
        }
        // A crash can come before a new group's first offset is saved.
        for ((topic, group, id), leases) in &survey.leases {
            saved.entry((topic, group, *id)).or_insert(leases.keys().next().copied().unwrap_or(0));
        }
        let mut refused = BTreeSet::new();
        for (&(topic, group, queue_id), &offset) in &saved {
            let role = survey.queues.topics.get(topic).map(|topic| &topic.role);
            let is_internal = group.starts_with(SYSTEM_GROUP_PREFIX)
                || matches!(role, Some(Role::PopRetries { group: popper, .. }) if popper == group);
            let Some(place) = place_of(catalog, topic, queue_id).filter(|_| !is_internal) else { continue };
            let id = match group_id(catalog, group) {
                Ok(id) => id,
                Err(error) => {
                    if refused.insert((topic, group)) {
                        findings.note(format!("the offsets of {group} in {topic} are not carried: {error}"));
                    }
                    continue;
                }
            };
            if (is_unlisted || role == Some(&Role::Batches)) && (1..1 << 58).contains(&offset) {
                let empty = PlannedQueue { place, offsets: 0..0, tally: Tally::default() };
                let queue = queues.entry(place.queue).or_insert(empty);
                if queue.tally.count == 0 && queue.offsets.end < offset {
                    queue.offsets = offset..offset;
                }
            }
            let stored = queues.get(&place.queue).map_or(0..0, |queue| queue.offsets.clone());
            if offset > stored.end {
                findings.note(format!(
                    "{group} stood at {offset} in queue {queue_id} of {topic}, past its end; it resumes at {}",
                    stored.end
                ));
            }
            let cursor = offset.min(stored.end);
            let mut leases =
                survey.leases.get(&(topic.into(), group.into(), queue_id)).cloned().unwrap_or_default();
            leases.retain(|offset, _| (stored.start..cursor).contains(offset));
            positions.by_reader.insert(reader(id, place), Position { shard: place.shard, cursor, leases });
        }
        positions.add_retries((source, config), survey, catalog, findings)?;
        Ok(positions)
    }

    fn add_retries(
        &mut self,
        (source, config): (&Source, &Config),
        survey: &mut Survey,
        catalog: &mut Catalog,
        findings: &mut Findings,
    ) -> Result<()> {
        let mut log = source.log.reader();
        for ((name, queue_id), copies) in std::mem::take(&mut survey.pop_retries) {
            let Role::PopRetries { group, topic, .. } = &survey.queues.topics[&name].role else { continue };
            let cursor = config.offset(&name, group, queue_id).unwrap_or(0);
            let leases = survey.leases.remove(&(name.clone(), group.clone(), queue_id)).unwrap_or_default();
            for (offset, position) in copies {
                let lease = leases.get(&offset).filter(|_| offset < cursor);
                if offset < cursor && lease.is_none() {
                    continue;
                }
                let fallback = format!("{RETRY_PREFIX}{group}");
                let made = amend(catalog, |catalog| catalog.ensure_topic(TopicConfig::new(&fallback, 1)));
                if let Err(error) = made.and_then(|()| widen(catalog, &fallback, 1)) {
                    findings.loss(format!(
                        "{}: a retry of {group} is not carried: {error}",
                        source.log.locate(position)
                    ));
                    continue;
                }
                let copy = log.message_at(position)?;
                survey.body_bytes_max = survey.body_bytes_max.max(copy.body.len());
                let popped_at_ms = lease.map_or(copy.stored_at_ms, |lease| lease.popped_at_ms);
                let lease = Lease {
                    first_popped_at_ms: number(&copy, property::FIRST_POP_TIME).unwrap_or(popped_at_ms),
                    popped_at_ms,
                    hidden_until_ms: lease.map_or(copy.stored_at_ms, |lease| lease.hidden_until_ms),
                    failures: copy.reconsume_times.max(0) as u32
                        + u32::from(lease.is_some_and(|lease| !lease.excused)),
                    excused: false,
                };
                let retry = Retry { position, group: group.clone(), topic: topic.clone(), lease };
                self.retries.entry(Identity::of(&copy, topic)).or_default().push(retry);
                self.retried_topics.insert(topic.clone());
            }
        }
        Ok(())
    }

    /// Gives a message that is being copied to the groups that have a retry of it.
    pub fn lease_original(&mut self, message: &Message, place: Place, catalog: &Catalog) {
        if !self.retried_topics.contains(message.topic) {
            return;
        }
        let Some(retries) = self.retries.get_mut(&Identity::of(message, message.topic)) else { return };
        retries.retain(|Retry { group, lease, .. }| {
            let position = catalog.group_id(group).and_then(|id| self.by_reader.get_mut(&reader(id, place)));
            let is_done = |position: &&mut Position| {
                message.queue_offset < position.cursor && !position.leases.contains_key(&message.queue_offset)
            };
            let Some(position) = position.filter(is_done) else { return true };
            // The next delivery adds the message's own count, and one for itself.
            let added = lease.failures.saturating_sub(message.reconsume_times.max(0) as u32);
            let lease = Lease { failures: added.saturating_sub(1), excused: added == 0, ..*lease };
            position.leases.insert(message.queue_offset, lease);
            false
        });
    }

    pub fn unacknowledged_count(&self) -> usize {
        let leased: usize = self.by_reader.values().map(|position| position.leases.len()).sum();
        leased + self.retries.values().map(Vec::len).sum::<usize>()
    }
}

impl Position {
    pub fn records(&self, key: GroupQueue) -> Vec<ShardRecord<'static>> {
        let leases = Vec::from_iter(self.leases.iter().map(|(&offset, &lease)| (offset, lease)));
        let kept = leases.chunks(LEASES_PER_RECORD_MAX).map(|leases| ShardRecord::Pop {
            key,
            change: PopChange::Kept {
                cursor: self.cursor,
                attempt: "",
                attempt_began_ms: 0,
                leases: leases.into(),
            },
        });
        [ShardRecord::Offset { key, offset: self.cursor }].into_iter().chain(kept).collect()
    }
}

fn reader(group: u32, Place { queue, .. }: Place) -> GroupQueue {
    GroupQueue { group, topic: queue.topic, queue: queue.queue }
}
