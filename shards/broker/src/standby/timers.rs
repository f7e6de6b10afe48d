//! Due timers on a slave that acts as the master. Its log stands still meanwhile, so no timer is added.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures_util::future::join_all;
use rmq_engine::standby::Ended;
use rmq_engine::waits::{Fate, TimerId, bucket_of, due_in};
use rmq_store::{Held, Position, QueueKey};

use super::Envoy;
use crate::shard::{Shard, now_ms};
use crate::waits::decode;
use crate::{BrokerError, host};

const PERIOD: Duration = Duration::from_millis(100);
const RETRY_MS: i64 = 1000;
const AGENDA_COUNT_MIN: usize = 16;
/// In flight to other brokers at once.
const BATCH_COUNT_MAX: usize = 64;
const BATCH_BYTES_MAX: u32 = 512 << 10;

/// The next timers of one topic and bucket. Each has its own, so a topic that no other broker has holds up no other.
#[derive(Default)]
struct Agenda {
    /// With the lengths of their records.
    timers: BTreeMap<TimerId, u32>,
    /// The disk has no more.
    is_whole: bool,
    resume_at_ms: i64,
}

impl Shard {
    pub(super) async fn escape_timers(&self, envoy: &dyn Envoy) {
        let (mut agendas, mut log_end) = (HashMap::<QueueKey, Agenda>::new(), 0);
        loop {
            let end = self.store.commit_point();
            if std::mem::replace(&mut log_end, end) != end || self.check_acting().is_err() {
                agendas.clear();
                host::sleep(PERIOD).await;
                continue;
            }
            let (queues, mut is_busy) = (self.begun_buckets(), false);
            let count_max =
                (self.shared.settings.timer_window_count() / queues.len().max(1)).max(AGENDA_COUNT_MIN);
            for queue in queues {
                let agenda = agendas.entry(queue).or_default();
                if agenda.resume_at_ms > now_ms() || self.is_deleted(queue.topic) {
                    continue;
                }
                let step = async {
                    if agenda.timers.is_empty() && !agenda.is_whole {
                        self.fill(agenda, queue, end, count_max).await?;
                    }
                    self.escape_batch(envoy, agenda, queue).await
                };
                match step.await {
                    Ok(has_sent) => is_busy |= has_sent,
                    Err(_) => agenda.resume_at_ms = now_ms() + RETRY_MS,
                }
            }
            if !is_busy {
                host::sleep(PERIOD).await;
            }
        }
    }

    fn begun_buckets(&self) -> Vec<QueueKey> {
        let (mut queues, mut from) = (Vec::new(), 0);
        while let next @ [first, ..] = &self.store.first_holding(from..bucket_of(now_ms()) + 1)[..] {
            from = first.held_number().expect("a held queue") + 1;
            queues.extend(next);
        }
        queues
    }

    async fn fill(
        &self,
        agenda: &mut Agenda,
        queue: QueueKey,
        end: Position,
        count_max: usize,
    ) -> Result<(), BrokerError> {
        let (bucket, mut timers, mut is_whole) =
            (queue.held_number().expect("a held queue"), BTreeMap::new(), true);
        let offer = |Held { position, length, .. }, low_bits| {
            let timer = TimerId { due_ms: due_in(bucket, low_bits), position, topic: queue.topic };
            if self.store.machine().0.waits.fate(timer) == Fate::Waiting
                && !self.standby.ledger.borrow().has_ended(Ended::Timer(timer))
            {
                timers.insert(timer, length);
            }
            if timers.len() > count_max {
                timers.pop_last();
                is_whole = false;
            }
        };
        self.store.visit_held(queue, end, offer).await.map_err(|error| self.read_fault(error))?;
        (agenda.timers, agenda.is_whole) = (timers, is_whole);
        Ok(())
    }

    /// False if none is due.
    async fn escape_batch(
        &self,
        envoy: &dyn Envoy,
        agenda: &mut Agenda,
        queue: QueueKey,
    ) -> Result<bool, BrokerError> {
        let (now_ms, mut bytes) = (now_ms(), 0);
        let fits = |&(timer, length): &(TimerId, u32)| {
            bytes += length;
            timer.due_ms <= now_ms && (bytes == length || bytes <= BATCH_BYTES_MAX)
        };
        let next = agenda.timers.iter().map(|(&timer, &length)| (timer, length));
        // After a failure, one at a time until one succeeds: each that fails may have been stored.
        let count_max = if agenda.resume_at_ms > 0 { 1 } else { BATCH_COUNT_MAX };
        let due = Vec::from_iter(next.take(count_max).take_while(fits));
        // Read first, so that they leave in their order.
        let read = async |&(timer, length): &(TimerId, u32)| {
            let held = [Held { queue, position: timer.position, length }];
            self.store.read_held(&held).await.map_err(|error| self.read_fault(error))
        };
        let messages = join_all(due.iter().map(read)).await;
        let send = async |(&(timer, _), bytes): (&(TimerId, u32), Result<Vec<u8>, BrokerError>)| {
            self.escape(envoy, Ended::Timer(timer), decode(&bytes?)).await.map(|()| timer)
        };
        let sent = join_all(due.iter().zip(messages).map(send)).await;
        sent.iter().flatten().for_each(|timer| _ = agenda.timers.remove(timer));
        sent.into_iter().try_for_each(|sent| sent.map(drop))?;
        agenda.resume_at_ms = 0;
        Ok(!due.is_empty())
    }
}
