//! Holds the new store's files against what the first reading of the source saw.

use std::collections::BTreeMap;

use rmq_broker::import::{ReadBack, Target, TargetError};
use rmq_store::{LogId, QueueKey};

use crate::copy::Written;
use crate::digest::Tally;
use crate::survey::Wait;
use crate::{Meter, Phase, Plan, Progress, Result};

impl Plan {
    pub(crate) fn verify(&self, target: &Target, waiting: &Written, progress: Progress) -> Result<()> {
        let total = self.queues.values().map(|queue| queue.tally.bytes).sum();
        let mut meter = Meter::start(progress, Phase::Verify, total);
        let (mut tallies, mut held, mut done) = (BTreeMap::<QueueKey, Tally>::new(), Written::new(), 0);
        let store = target.read_back(&mut |queue, message| {
            if queue.is_held() {
                let LogId(shard) = LogId::of(message.position).unwrap_or(LogId::CATALOG);
                held.entry(shard).or_default().add_waiting(message);
            } else {
                tallies.entry(queue).or_default().add(message);
                done += (message.body.len() + message.properties.len()) as u64;
                meter.reach(done);
            }
        })?;
        let waiting_differs = || (held != *waiting).then(|| "the waiting messages".into());
        if let Some(part) = self.first_difference(&store, &tallies).or_else(waiting_differs) {
            return Err(TargetError::Mismatch(format!("it differs in {part}")).into());
        }
        meter.finish();
        Ok(())
    }

    fn first_difference(&self, store: &ReadBack, tallies: &BTreeMap<QueueKey, Tally>) -> Option<String> {
        if store.catalog != self.catalog {
            return Some("the topics and groups".into());
        }
        let offsets = BTreeMap::from_iter(store.queues.iter().cloned());
        for (key, queue) in &self.queues {
            let tally = tallies.get(key).copied().unwrap_or_default();
            if tally != queue.tally || offsets.get(key) != Some(&queue.offsets) {
                let topic = &self.catalog.topic_by_id(key.topic).expect("a planned topic").config.topic_name;
                return Some(format!(
                    "queue {} of {topic}, with {} of {} messages",
                    key.queue, tally.count, queue.tally.count
                ));
            }
        }
        if store.queues.len() != self.queues.len() {
            return Some("the count of queues".into());
        }
        let stands_right = self.positions.by_reader.iter().all(|(&key, position)| {
            let state = &store.states[usize::from(position.shard)];
            state.pop_cursor(key) == Some(position.cursor)
                && state.offset(key) == position.leases.keys().next().copied().or(Some(position.cursor))
                && position
                    .leases
                    .iter()
                    .all(|(&offset, &lease)| state.leases.get(key, offset) == Some(lease))
        });
        if !stands_right {
            return Some("the consumer offsets".into());
        }
        let open_count: usize = store.states.iter().map(|state| state.waits.halves().len()).sum();
        let halves =
            self.survey.waiting.iter().filter(|waiting| matches!(waiting.wait, Wait::Verdict { .. }));
        (open_count != halves.count()).then(|| "the open transactions".into())
    }
}
