//! Decides which records of the log belong to a queue. The log also holds the messages of deleted topics, some under
//! names that are in use again, so the ConsumeQueues have the last word wherever they have one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rmq_wire::message::{Message, sys_flag};
use rmq_wire::name;

use super::topics::{LIGHT_QUEUE_PREFIX, Role};
use crate::digest::Tally;
use crate::source::config::Config;
use crate::source::listing::{Entry, Listing};
use crate::source::{Source, entries};
use crate::{Findings, ImportError, Result};

pub(crate) const QUEUE_IDS: Range<i32> = 0..65_536;
const QUEUES_MAX: usize = 4_000_000;
/// Far more than any queue has, and far from overflow.
const OFFSET_MAX: u64 = 1 << 58;

pub(crate) struct Topic {
    pub role: Role,
    pub queues: BTreeMap<i32, Queue>,
    /// The position of the first message that any of its queues lists.
    listed_from: u64,
    /// How many records bear its name, and are those of a topic that was deleted.
    deleted_count: u64,
    /// Its queues that have messages and no ConsumeQueue.
    unlisted: Vec<i32>,
}

#[derive(Default)]
pub(crate) struct Queue {
    listing: Option<Listing>,
    /// From the first message that is carried to the last. An empty one still says how far the queue has got.
    pub offsets: Range<u64>,
    /// Of the first message that is carried from the CommitLog.
    first_position: Option<u64>,
    /// The offset after the last message that is carried from its compaction log; 0 if none is.
    pub compacted_end: u64,
    pub tally: Tally,
}

pub(crate) enum Fate {
    /// With its entry, unless RocketMQ stopped before it made one.
    Served(Option<Entry>),
    Left,
}

pub(crate) struct Queues {
    pub topics: BTreeMap<String, Topic>,
    queue_count: usize,
    /// The end of the last record that any queue lists; 0 if there are no ConsumeQueues.
    pub listed_end: u64,
    /// The records that follow the first of their queue, and are not part of it.
    strays: BTreeSet<u64>,
    pub compacted_body_bytes_max: usize,
}

impl Queues {
    pub fn read(source: &Source, config: &Config, findings: &mut Findings) -> Result<Self> {
        let mut all = Self {
            topics: BTreeMap::new(),
            queue_count: 0,
            listed_end: 0,
            strays: BTreeSet::new(),
            compacted_body_bytes_max: 0,
        };
        for name in config.topics.keys() {
            all.topic(name, config)?;
        }
        for (name, folder) in entries(&source.root.join("consumequeue"))? {
            if name.starts_with(LIGHT_QUEUE_PREFIX) {
                findings.loss(format!(
                    "the light queue {name} is not carried; its messages stay in their own topics"
                ));
                continue;
            }
            for (id, folder) in entries(&folder)? {
                let Some(id) = id.parse().ok().filter(|id| QUEUE_IDS.contains(id)) else { continue };
                let Some(listing) = Listing::open(&folder, source.log.start())? else { continue };
                all.listed_end = all.listed_end.max(listing.end_position);
                all.queue_count += 1;
                let topic = all.topic(&name, config)?;
                topic.listed_from = topic.listed_from.min(listing.first_position.unwrap_or(u64::MAX));
                let offsets = listing.offsets.start..listing.offsets.start;
                topic.queues.insert(id, Queue { listing: Some(listing), offsets, ..Queue::default() });
            }
        }
        if all.listed_end > 0 && source.log.is_empty() {
            return Err(ImportError::NoCommitLog(source.root.clone()));
        }
        for (name, _) in
            config.topics.iter().filter(|(name, it)| it.is_compacted() && name::check_topic(name).is_ok())
        {
            all.read_compacted(name, source, findings)?;
        }
        Ok(all)
    }

    /// Takes in what each of the topic's queues has before the first message that its ConsumeQueue lists.
    fn read_compacted(&mut self, name: &str, source: &Source, findings: &mut Findings) -> Result<()> {
        let queues = &mut self.topics.get_mut(name).expect("a topic that has settings").queues;
        for (id, folder) in entries(&source.root.join("compaction/compactionLog").join(name))? {
            let Ok(id) = id.parse() else { continue };
            let Some(queue) = queues.get_mut(&id) else {
                if source.log.start() > 0 {
                    findings.loss(format!(
                        "{}: its queue has no ConsumeQueue, so only what the CommitLog still has is carried",
                        folder.display()
                    ));
                }
                continue;
            };
            let damage = source.scan_compacted((name, id), queue.offsets.end, &mut |message| {
                queue.offsets.start = queue.offsets.start.min(message.queue_offset);
                queue.compacted_end = message.queue_offset + 1;
                queue.tally.add(message);
                self.compacted_body_bytes_max = self.compacted_body_bytes_max.max(message.body.len());
                Ok(())
            })?;
            damage.into_iter().for_each(|text| findings.loss(text));
        }
        Ok(())
    }

    fn topic(&mut self, name: &str, config: &Config) -> Result<&mut Topic> {
        if self.queue_count.max(self.topics.len()) > QUEUES_MAX {
            return Err(ImportError::TooManyQueues(QUEUES_MAX));
        }
        if !self.topics.contains_key(name) {
            let role = Role::of(name, config);
            let topic = Topic {
                role,
                queues: BTreeMap::new(),
                listed_from: u64::MAX,
                deleted_count: 0,
                unlisted: Vec::new(),
            };
            self.topics.insert(name.into(), topic);
        }
        Ok(self.topics.get_mut(name).expect("it was just added"))
    }

    /// Takes in the log's next record.
    pub fn judge(
        &mut self,
        message: &Message,
        (source, config): (&Source, &Config),
        findings: &mut Findings,
    ) -> Result<Fate> {
        let &Message { topic: name, queue_id, queue_offset: offset, position, .. } = message;
        let is_recent = position >= self.listed_end
            || config.unlisted_from_ms.is_some_and(|from| message.stored_at_ms >= from);
        let topic = self.topic(name, config)?;
        let is_recent = is_recent || topic.role == Role::Batches;
        let exists = config.topics.contains_key(name) || !topic.role.is_copied();
        let is_new = !topic.queues.contains_key(&queue_id);
        // A topic that is made again starts from 0.
        let may_be_unlisted = exists && is_recent && (offset == 0 || topic.deleted_count == 0);
        if is_new && position < topic.listed_from && !may_be_unlisted {
            topic.deleted_count += 1;
            return Ok(Fate::Left);
        }
        // RocketMQ gives no entry to a record whose transaction is open or rolled back.
        let is_valid = QUEUE_IDS.contains(&queue_id)
            && offset < OFFSET_MAX
            && message.sys_flag & sys_flag::TRANSACTION_PREPARED == 0
            && message.sys_flag & sys_flag::INNER_BATCH_MASK == 0;
        let verdict = match is_valid {
            true => topic.queues.entry(queue_id).or_default().judge(message)?,
            false => Verdict::Stray,
        };
        let entry = match verdict {
            Verdict::Next(entry) => entry,
            Verdict::Deleted => {
                // So are all the topic's records before it.
                let earlier = topic.unlisted.drain(..).filter_map(|id| topic.queues.remove(&id));
                topic.deleted_count += 1 + earlier.map(|queue| queue.tally.count).sum::<u64>();
                return Ok(Fate::Left);
            }
            Verdict::StartsAgain => {
                topic.deleted_count +=
                    topic.queues.insert(queue_id, Queue::default()).map_or(0, |old| old.tally.count);
                None
            }
            Verdict::Stray => {
                let place = source.log.locate(position);
                findings.loss(format!(
                    "{place}: {name} has no place for this message at offset {offset} of queue {queue_id}"
                ));
                self.strays.insert(position);
                return Ok(Fate::Left);
            }
        };
        let queue = topic.queues.get_mut(&queue_id).expect("it has judged");
        if queue.listing.is_some() || queue.tally.count > 0 {
            queue.report_gap(offset, (name, queue_id), findings);
        }
        if queue.tally.count == 0 {
            queue.offsets.start = offset;
        }
        queue.first_position.get_or_insert(position);
        queue.offsets.end = offset + 1;
        queue.tally.add(message);
        topic.unlisted.extend(is_new.then_some(queue_id));
        self.queue_count += usize::from(is_new);
        Ok(Fate::Served(entry))
    }

    /// Call after the last record.
    pub fn finish(&mut self, findings: &mut Findings) {
        for (name, topic) in &mut self.topics {
            for (&id, queue) in &mut topic.queues {
                let end = queue.listing.take().map_or(0, |listing| listing.offsets.end);
                queue.report_gap(end, (name, id), findings);
                if queue.tally.count == 0 {
                    queue.offsets = end..end;
                } else if queue.first_position.is_none() {
                    queue.offsets.end = queue.compacted_end;
                }
            }
            let served_count: u64 = topic.queues.values().map(|queue| queue.tally.count).sum();
            match (&topic.role, topic.deleted_count) {
                (_, count @ 1..) => findings.note(format!(
                    "{count} messages of a topic {name} that was deleted are left behind; no queue lists them"
                )),
                (Role::Internal, _) if served_count > 0 => {
                    findings.note(format!(
                        "{served_count} messages of RocketMQ's own topic {name} are left behind"
                    ));
                }
                _ => {}
            }
        }
    }

    /// For a second reading of the log: whether the record was judged to be served.
    pub fn serves(&self, message: &Message) -> bool {
        let queue = self.topics.get(message.topic).and_then(|topic| topic.queues.get(&message.queue_id));
        queue.is_some_and(|queue| queue.first_position.is_some_and(|first| message.position >= first))
            && !self.strays.contains(&message.position)
    }
}

enum Verdict {
    Next(Option<Entry>),
    /// It is from before its topic was made again.
    Deleted,
    /// All the queue's messages so far were.
    StartsAgain,
    Stray,
}

impl Queue {
    fn judge(&mut self, &Message { queue_offset: offset, position, .. }: &Message) -> Result<Verdict> {
        let is_ahead = offset >= self.offsets.end;
        let Some(listing) = &mut self.listing else {
            return Ok(match offset {
                _ if is_ahead => Verdict::Next(None),
                0 => Verdict::StartsAgain,
                _ => Verdict::Stray,
            });
        };
        if listing.offsets.start == 0 && listing.first_position.is_some_and(|first| position < first) {
            return Ok(Verdict::Deleted);
        }
        Ok(match listing.entry(offset)? {
            Some(entry) if is_ahead && entry.position == position => Verdict::Next(Some(entry)),
            // No checksum covers an offset, so one that the queue does not list must not skip those that it does.
            None if offset == self.offsets.end || (is_ahead && self.offsets.end >= listing.offsets.end) => {
                Verdict::Next(None)
            }
            _ => Verdict::Stray,
        })
    }

    fn report_gap(&self, next: u64, (topic, id): (&str, i32), findings: &mut Findings) {
        if next > self.offsets.end {
            let (first, last) = (self.offsets.end, next - 1);
            findings.loss(format!(
                "{topic}, queue {id}: the log has no whole message for the offsets {first} to {last}"
            ));
        }
    }
}
