//! The second reading of the log, which writes the new store.

use std::collections::BTreeMap;

use rmq_broker::import::{Place, Target, Writer};
use rmq_wire::message::{Message, PROPERTIES_BYTES_MAX, property, sys_flag};
use rmq_wire::name::RETRY_PREFIX;

use crate::catalog::place_of;
use crate::digest::Tally;
use crate::plan::waiting;
use crate::source::commit_log::Step;
use crate::survey::Wait;
use crate::{ImportError, Meter, Phase, Plan, Progress, Result};

/// The waiting messages that were written, by shard.
pub(crate) type Written = BTreeMap<u8, Tally>;

struct Copier {
    writer: Writer,
    /// What follows the queues' messages takes this store time, since searches count on its order in a log.
    newest_ms: i64,
    waiting: Written,
}

impl Plan {
    pub(crate) fn copy(&mut self, target: &Target, progress: Progress) -> Result<Written> {
        let mut meter = Meter::start(progress, Phase::Copy, self.survey.end - self.source.log.start());
        let mut copier =
            Copier { writer: target.writer(self.catalog.clone())?, newest_ms: 0, waiting: Written::new() };
        self.copy_compacted(&mut copier)?;
        self.copy_messages(&mut copier, &mut meter)?;
        if copier.newest_ms <= 0 {
            copier.newest_ms = rmq_runtime::now_ms();
        }
        self.copy_spent_queues(&mut copier)?;
        self.copy_waiting(&mut copier)?;
        self.copy_retries_without_originals(&mut copier)?;
        for (&key, position) in &self.positions.by_reader {
            position
                .records(key)
                .iter()
                .try_for_each(|record| copier.writer.state(position.shard, record))?;
        }
        copier.writer.finish()?;
        meter.finish();
        Ok(copier.waiting)
    }

    /// They are older than all that the CommitLog has.
    fn copy_compacted(&self, copier: &mut Copier) -> Result<()> {
        for (name, topic) in &self.survey.queues.topics {
            for (&id, queue) in topic.queues.iter().filter(|(_, queue)| queue.compacted_end > 0) {
                let Some(place) = place_of(&self.catalog, name, id) else { continue };
                self.source.scan_compacted((name, id), queue.compacted_end, &mut |message| {
                    if message.body.len() > self.survey.body_bytes_max {
                        return Err(self.changed());
                    }
                    let message =
                        Message { store_host: self.settings.store_host, prepared_position: 0, ..*message };
                    Ok(copier.writer.message(place, &without_our_flags(message))?)
                })?;
            }
        }
        Ok(())
    }

    fn copy_messages(&mut self, copier: &mut Copier, meter: &mut Meter) -> Result<()> {
        let Self { source, survey, catalog, queues, positions, settings, .. } = self;
        let mut next_offsets = BTreeMap::new();
        source.log.scan(survey.end, &mut |step| {
            let Step::Message(message) = step else { return Ok(()) };
            meter.reach(message.position - source.log.start());
            let place = place_of(catalog, message.topic, message.queue_id);
            let Some(place) =
                place.filter(|place| queues.contains_key(&place.queue) && survey.queues.serves(&message))
            else {
                return Ok(());
            };
            // The store takes these for granted, and they held in the survey.
            let next = next_offsets.insert(place.queue, message.queue_offset.saturating_add(1)).unwrap_or(0);
            if !(next..queues[&place.queue].offsets.end).contains(&message.queue_offset)
                || message.body.len() > survey.body_bytes_max
            {
                return Err(ImportError::Changed(source.root.clone()));
            }
            positions.lease_original(&message, place, catalog);
            copier.newest_ms = copier.newest_ms.max(message.stored_at_ms);
            let message = Message { store_host: settings.store_host, prepared_position: 0, ..message };
            Ok(copier.writer.message(place, &without_our_flags(message))?)
        })
    }

    fn copy_spent_queues(&self, copier: &mut Copier) -> Result<()> {
        for queue in self.queues.values().filter(|queue| queue.tally.count == 0) {
            let topic = self.catalog.topic_by_id(queue.place.queue.topic).expect("a planned topic");
            let placeholder = Message {
                queue_id: queue.place.queue.queue as i32,
                flag: 0,
                queue_offset: queue.offsets.end - 1,
                position: 0,
                sys_flag: 0,
                born_at_ms: copier.newest_ms,
                born_host: self.settings.store_host,
                stored_at_ms: copier.newest_ms,
                store_host: self.settings.store_host,
                reconsume_times: 0,
                prepared_position: 0,
                body: &[],
                topic: &topic.config.topic_name,
                properties: "IMPORT_PLACEHOLDER\u{1}true\u{2}",
            };
            copier.writer.spent_queue(queue.place, &placeholder)?;
        }
        Ok(())
    }

    fn copy_waiting(&self, copier: &mut Copier) -> Result<()> {
        let mut log = self.source.log.reader();
        for waiting in &self.survey.waiting {
            let message = log.message_at(waiting.position)?;
            let properties = waiting::properties(&message, waiting.wait);
            let converted =
                waiting::convert(&message, waiting.wait, &properties, &self.settings.tuning.get().waits);
            self.hold(copier, converted.ok_or_else(|| self.changed())?, waiting.wait)?;
        }
        Ok(())
    }

    /// A group that pops has no way to a message outside the topic's queues, but its push consumers read its retry topic.
    fn copy_retries_without_originals(&mut self, copier: &mut Copier) -> Result<()> {
        let mut retries = Vec::from_iter(std::mem::take(&mut self.positions.retries).into_values().flatten());
        retries.sort_unstable_by_key(|retry| retry.position);
        let (mut log, mut counts) = (self.source.log.reader(), BTreeMap::<_, u64>::new());
        for retry in &retries {
            let (copy, topic) = (log.message_at(retry.position)?, &format!("{RETRY_PREFIX}{}", retry.group));
            let named = property::edited(copy.properties, &[], &[(property::RETRY_TOPIC, &retry.topic)]);
            let due_ms = retry.lease.hidden_until_ms;
            let message = Message {
                topic,
                queue_id: 0,
                reconsume_times: retry.lease.failures.try_into().unwrap_or(i32::MAX),
                properties: if named.len() <= PROPERTIES_BYTES_MAX { &named } else { copy.properties },
                prepared_position: waiting::mark(due_ms),
                ..copy
            };
            self.hold(copier, message, Wait::Timer { due_ms })?;
            *counts.entry((&retry.group, &retry.topic)).or_default() += 1;
        }
        for ((group, topic), count) in counts {
            self.findings.note(format!(
                "{count} retries that {group} was to pop have no original left in {topic}; they go to \
                 {RETRY_PREFIX}{group}, which push consumers read and gRPC clients must subscribe to"
            ));
        }
        Ok(())
    }

    fn hold(&self, copier: &mut Copier, message: Message, wait: Wait) -> Result<()> {
        let fits = message.body.len() <= self.survey.body_bytes_max;
        let place: Option<Place> = place_of(&self.catalog, message.topic, message.queue_id).filter(|_| fits);
        let place = place.ok_or_else(|| self.changed())?;
        let (store_host, stored_at_ms) = (self.settings.store_host, copier.newest_ms);
        let message = without_our_flags(Message { store_host, stored_at_ms, ..message });
        copier.waiting.entry(place.shard).or_default().add_waiting(&message);
        Ok(match wait {
            Wait::Level { .. } | Wait::Timer { .. } => copier.writer.timer(place, &message),
            // Whatever the two brokers' limits, its producers are asked once more.
            Wait::Verdict { check_count } => {
                let count_max = self.settings.tuning.get().waits.check_count_max.saturating_sub(1);
                copier.writer.half(place, &message, check_count.min(count_max))
            }
        }?)
    }

    fn changed(&self) -> ImportError {
        ImportError::Changed(self.source.root.clone())
    }
}

/// RocketMQ stores whatever flags a client sets.
fn without_our_flags(message: Message) -> Message {
    Message { sys_flag: message.sys_flag & !sys_flag::HOLLOW, ..message }
}
