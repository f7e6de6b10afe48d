//! A catalog that may have lost records, and what its shards can give back to it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rmq_engine::catalog::{Catalog, Change, Origin, Topic};
use rmq_engine::shard_state::ShardRecord;
use rmq_store::offline::{Log, OfflineError};
use rmq_store::{LogId, Machine, QueueKey, Rule};
use rmq_wire::body::TopicConfig;
use rustc_hash::FxHashMap;

use super::{Audience, Verdict};
use crate::catalog::CatalogMachine;
use crate::shard::{ShardMachine, queue_of, rule_of};

/// No record that takes an id is shorter.
const RECORD_BYTES_MIN: u64 = 64;
/// Twice the topics and groups that a broker can have at once.
const IDS_SKIPPED_MAX: u64 = 1_200_000;

type Shards = [(LogId, Log<ShardMachine>)];
/// For each queue of a topic, the shards that have messages of it.
type Homes = BTreeMap<u32, Vec<u8>>;

/// Takes each record as if those that it depends on had not been lost.
#[derive(Default)]
pub(super) struct SalvagedCatalog {
    inner: CatalogMachine,
    /// Also those that have been deleted since the snapshot.
    topics: FxHashMap<u32, Arc<Topic>>,
    /// The snapshot knew what had become of every id below this.
    settled_id: u32,
}

impl Machine for SalvagedCatalog {
    fn apply(&mut self, record: &[u8]) -> Result<(), String> {
        match serde_json::from_slice(record) {
            Ok(Change::Topic(topic)) => {
                let name = &topic.config.topic_name;
                self.grow(topic.placement.iter().max().map_or(0, |last| last.saturating_add(1)));
                if self.catalog().topic(name).is_some_and(|old| old.id != topic.id) {
                    self.change(&Change::TopicDeleted { name: name.clone() });
                }
                self.topics.insert(topic.id, topic);
            }
            Ok(Change::Counters { next_id, .. }) => self.settled_id = next_id,
            _ => {}
        }
        self.inner.apply(record)
    }

    fn dump(&self, emit: &mut dyn FnMut(&[u8])) {
        self.inner.dump(emit);
    }
}

impl SalvagedCatalog {
    pub fn shard_count(&self) -> usize {
        self.catalog().shard_count()
    }

    pub fn topic_name(&self, id: u32) -> Option<&str> {
        self.topics.get(&id).map(|topic| &*topic.config.topic_name)
    }

    pub fn is_live(&self, id: u32) -> bool {
        self.topics.contains_key(&id) && self.rule(id) != Rule::Deleted
    }

    pub fn rule(&self, id: u32) -> Rule {
        rule_of(self.catalog(), id)
    }

    pub fn queues_on(&self, shard: LogId) -> impl Iterator<Item = QueueKey> {
        self.topics.values().filter(|topic| self.is_live(topic.id)).flat_map(move |topic| {
            let here = (0..).zip(&topic.placement).filter(move |&(_, &home)| home == shard.0);
            here.map(|(queue, _)| QueueKey { topic: topic.id, queue })
        })
    }

    fn catalog(&self) -> &Catalog {
        &self.inner.0
    }

    fn next_id(&self) -> u32 {
        match self.catalog().changes().last() {
            Some(Change::Counters { next_id, .. }) => next_id,
            _ => unreachable!("the counters end a snapshot"),
        }
    }

    fn change(&mut self, change: &Change) {
        self.apply(&change.encode()).expect("a change that was made for this catalog");
    }

    fn grow(&mut self, count: u8) {
        self.catalog().grow_shards(count).inspect(|change| self.change(change));
    }

    /// Makes or changes a topic so that each queue is where its messages are. Says whether that took a change.
    fn place(&mut self, old: &Topic, homes: &Homes) -> bool {
        let mut topic = old.clone();
        let count = homes.last_key_value().map_or(0, |(&last, _)| last + 1);
        if count as usize > topic.placement.len() {
            let shards = (0..self.shard_count().max(1) as u8).cycle();
            topic.placement.extend(shards.take(count as usize).skip(old.placement.len()));
            (topic.config.read_queue_nums, topic.config.write_queue_nums) = (count, count);
        }
        for (&queue, shards) in homes {
            let home = &mut topic.placement[queue as usize];
            if !shards.contains(home) {
                *home = shards[0];
            }
        }
        let is_changed = topic != *old;
        if is_changed {
            // Anew, so that the shards' loads are counted again.
            self.change(&Change::TopicDeleted { name: topic.config.topic_name.clone() });
            self.change(&Change::Topic(Arc::new(topic)));
        }
        is_changed
    }
}

/// Holds the catalog against the shards, and brings it up to them in memory. Says whether it was behind.
pub(super) fn reconcile(
    log: &mut Log<SalvagedCatalog>,
    folder: &Path,
    shards: &Shards,
    is_damaged: bool,
    audience: &mut dyn Audience,
) -> Result<bool, OfflineError> {
    let lost_bytes = if is_damaged { log.unexplained_bytes() } else { 0 };
    let (next_id, used_end) = (log.machine().next_id(), shards.iter().map(|(_, shard)| id_end(shard)).max());
    let newest = shards.iter().map(|(_, shard)| shard.epoch()).max_by_key(|epoch| epoch.counter);
    let newer_epoch = newest.filter(|epoch| epoch.counter > log.epoch().counter);
    newer_epoch.inspect(|&epoch| log.set_epoch(epoch));
    let is_older = newer_epoch.is_some() || used_end > Some(next_id);

    let catalog = &mut *log.machine_mut();
    if is_older || lost_bytes > 0 {
        catalog.grow(shards.last().map_or(0, |(id, _)| id.0 + 1));
    }
    let first_unknown_id = if lost_bytes > 0 { catalog.settled_id } else { next_id };
    let restored = restore_topics(catalog, shards, first_unknown_id)?;
    let is_behind = is_older || !restored.is_empty();

    let mut say = |verdict, what: &str| {
        audience.line(verdict, &format!("{}: {what}", folder.display())).map_err(OfflineError::Output)
    };
    if is_behind && lost_bytes == 0 {
        say(Verdict::Damage, "it is older than the shards beside it")?;
        say(Verdict::Unknown, super::report::CATALOG_IN_DOUBT)?;
    }
    restored.iter().try_for_each(|what| say(Verdict::Damage, what))?;
    if is_behind || lost_bytes > 0 {
        // An id may have been given out of which no shard has a trace any more.
        let skipped = if lost_bytes > 0 {
            (lost_bytes / RECORD_BYTES_MIN).min(IDS_SKIPPED_MAX)
        } else {
            IDS_SKIPPED_MAX
        };
        catalog.change(&Change::Counters {
            version: catalog.catalog().version() + skipped + 1,
            next_id: next_id.max(used_end.unwrap_or(0)).saturating_add(skipped as u32),
            retention_version: catalog.catalog().retention_version() + 1,
        });
    }
    Ok(is_behind)
}

/// One more than the highest id of a topic or group that the shard knows.
fn id_end(shard: &Log<ShardMachine>) -> u32 {
    let machine = shard.machine();
    let of_state = machine.0.records().filter_map(|record| match record {
        ShardRecord::Offset { key, .. } | ShardRecord::Lock { key, .. } => {
            Some(match queue_of(key) {
                queue if queue.is_light() => key.group,
                // Its group is none of the catalog's.
                queue if crate::logical::is_late(queue) => key.topic,
                _ => key.topic.max(key.group),
            })
        }
        _ => None,
    });
    let of_queues = shard.queues().into_iter().map(|(queue, _)| queue.topic);
    of_state.chain(of_queues).max().map_or(0, |id| id.saturating_add(1))
}

/// Gives the catalog the topics and queues that have messages, and says which it lacked. Otherwise retention would
/// take them for deleted, and erase them.
fn restore_topics(
    catalog: &mut SalvagedCatalog,
    shards: &Shards,
    first_unknown_id: u32,
) -> Result<Vec<String>, OfflineError> {
    let (mut topics, mut names) = (BTreeMap::<u32, Homes>::new(), BTreeMap::new());
    for (id, shard) in shards {
        let mut unknown = Vec::new();
        for (key @ QueueKey { topic, queue }, offsets) in shard.queues() {
            let homes = topics.entry(topic).or_default();
            if !key.is_held() && !crate::logical::is_late(key) {
                homes.entry(queue).or_default().push(id.0);
            }
            if topic >= first_unknown_id && catalog.topic_name(topic).is_none() && !offsets.is_empty() {
                unknown.push(topic);
            }
        }
        unknown.dedup();
        unknown.retain(|topic| !names.contains_key(topic));
        names.extend(shard.topic_names(&unknown)?);
    }

    let mut restored = Vec::new();
    for (id, homes) in topics {
        if let Some(name) = names.get(&id) {
            // A later topic has the name only if this one was deleted.
            if catalog.catalog().topic(name).is_none_or(|other| other.id < id) {
                let config = TopicConfig::new(name, 0);
                catalog.place(
                    &Topic { id, config, placement: Vec::new(), origin: Origin::Client, mapping: None },
                    &homes,
                );
                restored.push(format!(
                    "it lacks the topic {name}, whose messages are in the shards; a repair makes it again, with \
                     default settings and {} queues",
                    catalog.topics[&id].placement.len()
                ));
            }
        } else if catalog.is_live(id) && catalog.place(&catalog.topics[&id].clone(), &homes) {
            let name = catalog.topic_name(id).unwrap_or_default();
            restored.push(format!(
                "it lacks queues of the topic {name} that are in the shards; a repair adds them"
            ));
        }
    }
    Ok(restored)
}
