//! Firing timers. Only those of the next minutes are in memory.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use rmq_engine::waits::{TimerId, WaitRecord, Waits, bucket_of, bucket_start_ms, due_in};
use rmq_runtime::Throttle;
use rmq_store::{Drafts, Held, Position, QueueKey};
use rmq_wire::message::Message;
use rustc_hash::FxHashMap;

use super::HALVES;
use super::postponed::POSTPONED_MAX;
use crate::shard::{Shard, now_ms};
use crate::{BrokerError, Counted, host};

/// A bucket is read from the disk this long before it begins.
const LOAD_AHEAD_MS: i64 = 60_000;
/// Sleeps are cut to this, since the wall clock can jump.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// For the record that ends a wait, and a longer store host.
const RELEASE_EXTRA_BYTES: usize = 128;
const BATCH_COUNT_MAX: usize = 512;
/// Half of the smallest segment, which is smaller still in the simulation.
const BATCH_BYTES_MAX: u32 = if cfg!(test) { 8 << 10 } else { 512 << 10 };

impl Shard {
    pub(super) async fn load_timers(self: Rc<Self>) {
        loop {
            let wanted = self.waiting.load_wanted.listen();
            match self.load_next_bucket().await {
                Ok(true) => host::yield_now().await,
                Ok(false) if self.has_no_timers() => wanted.await,
                Ok(false) => wanted.or(host::sleep(LOOK_INTERVAL)).await,
                Err(_) => {
                    self.waiting.window.borrow_mut().abandon_loading();
                    host::sleep(LOOK_INTERVAL).await;
                }
            }
            // On a full disk they wait for the next turn.
            let _ = self.release_past_buckets();
        }
    }

    /// A crash or a full disk can come between a bucket's release and the record that forgets its cursors.
    fn has_no_timers(&self) -> bool {
        self.store.first_holding(0..HALVES).is_empty()
            && self.store.machine().0.waits.empty_before(u32::MAX).is_none()
    }

    /// False if the window needs nothing now.
    async fn load_next_bucket(&self) -> Result<bool, BrokerError> {
        let window = &self.waiting.window;
        let (from, horizon) = (window.borrow().complete_before(), bucket_of(now_ms() + LOAD_AHEAD_MS) + 1);
        if bucket_of(from.due_ms) >= horizon || !window.borrow().is_low() {
            return Ok(false);
        }
        let queues = self.store.first_holding(bucket_of(from.due_ms)..horizon);
        let bucket = queues.first().and_then(|queue| queue.held_number()).unwrap_or(horizon - 1);
        // Timers that arrive from here on are offered as they come.
        window.borrow_mut().begin_loading(bucket_start_ms(bucket + 1));
        let end = self.store.appended();
        for queue in queues {
            self.store.committed(end).await;
            let offer = |Held { position, length, .. }, low_bits| {
                let timer = TimerId { due_ms: due_in(bucket, low_bits), position, topic: queue.topic };
                #[cfg(test)]
                if crate::sim::Bug::ReloadFired.is_planted() {
                    window.borrow_mut().offer(timer, length);
                }
                if timer >= from && !self.store.machine().0.waits.has_passed(timer) {
                    window.borrow_mut().offer(timer, length);
                }
            };
            self.store.visit_held(queue, end, offer).await.map_err(|error| self.read_fault(error))?;
        }
        window.borrow_mut().finish_loading();
        self.waiting.timers_changed.notify(1);
        Ok(true)
    }

    fn release_past_buckets(&self) -> Result<(), BrokerError> {
        let before = bucket_of(self.waiting.window.borrow().earliest_ms().min(now_ms()));
        #[cfg(test)]
        let before = before + u32::from(crate::sim::Bug::ReleaseEarly.is_planted());
        let mut from = 0;
        while let queues @ [first, ..] = &self.store.first_holding(from..before)[..] {
            let bucket = first.held_number().expect("a held queue");
            for &queue in queues {
                if !self.store.machine().0.waits.has_postponed(queue.topic, bucket) {
                    self.store.release(queue, Position::MAX)?;
                }
            }
            from = bucket + 1;
        }
        let record = self.store.machine().0.waits.empty_before(before);
        record.map_or(Ok(()), |record| self.log_wait(record))
    }

    pub(super) async fn fire_timers(self: Rc<Self>) {
        let (mut previous_end, faults) = (0, Throttle::default());
        loop {
            let changed = self.waiting.timers_changed.listen();
            let first = self.waiting.window.borrow().next().next();
            match first.map(|(timer, _)| time_until(timer.due_ms)) {
                None => changed.await,
                Some(Duration::ZERO) => match self.fire_batch(previous_end).await {
                    Ok(end) => {
                        previous_end = end;
                        if self.waiting.window.borrow().is_low() {
                            self.waiting.load_wanted.notify(1);
                        }
                        host::yield_now().await;
                    }
                    Err(error) => {
                        if faults.allows() {
                            tracing::error!("shard {}: timers that are due must wait: {error}", self.log.0);
                        }
                        host::sleep(LOOK_INTERVAL).await;
                    }
                },
                Some(time) => changed.or(host::sleep(time.min(LOOK_INTERVAL))).await,
            }
        }
    }

    /// Timers stay in the window until they are appended, so that one which comes in ahead of them meanwhile is not passed.
    async fn fire_batch(&self, previous_end: Position) -> Result<Position, BrokerError> {
        let due = self.due_timers();
        let is_wanted = |timer: TimerId| {
            !self.store.machine().0.waits.is_recalled(timer) && !self.is_deleted(timer.topic)
        };
        let wanted = due.iter().filter(|&&(timer, _)| is_wanted(timer));
        let mut held = Vec::from_iter(wanted.map(|&(timer, length)| held(timer, length)));
        held.sort_unstable_by_key(|held| held.position);
        let bytes = self.read_readable(&held).await;
        // One batch may be on its way to the disk while the next is read, and no more.
        self.store.committed(previous_end).await;

        let mut rest = &bytes[..];
        let messages: FxHashMap<_, _> = std::iter::from_fn(|| Message::decode(&mut rest))
            .map(|message| (message.position, message))
            .collect();
        let window = &mut *self.waiting.window.borrow_mut();
        let room = POSTPONED_MAX.saturating_sub(self.store.machine().0.waits.postponed().len());
        let mut drafts = Drafts::with_capacity(bytes.len() + 32 * held.len());
        let (mut fired, mut postponed) = (Vec::with_capacity(due.len()), Vec::new());
        for ((timer, length), _) in window.next().zip(&due).take_while(|(now, before)| now == *before) {
            // Segments may have been larger when it was sent.
            let fits = length as usize + RELEASE_EXTRA_BYTES <= self.store.append_bytes_max();
            match messages.get(&timer.position).filter(|_| fits) {
                _ if !is_wanted(timer) => {}
                Some(&message) => {
                    self.draft_release(&mut drafts, timer.topic, Message { prepared_position: 0, ..message });
                }
                None if postponed.len() < room => postponed.push(WaitRecord::Postponed { timer, length }),
                None if fired.is_empty() => return Err(BrokerError::Unreadable),
                None => break,
            }
            fired.push(timer);
        }
        if fired.is_empty() {
            return Ok(previous_end);
        }
        if !postponed.is_empty() {
            self.waiting.timer_postponed.notify(1);
        }
        let ended = self.counted(&fired);
        let end = self.append_releases(&mut drafts, Waits::fire(fired.iter().copied()).chain(postponed))?;
        self.uncount(ended);
        drafts.summaries().for_each(|it| self.count(Counted::TimerFired { topic: it.queue.topic }, 0, 1));
        fired.into_iter().for_each(|timer| window.remove(timer));
        Ok(end)
    }

    fn due_timers(&self) -> Vec<(TimerId, u32)> {
        let (now_ms, mut bytes) = (now_ms(), 0);
        #[cfg(test)]
        let now_ms = now_ms + i64::from(crate::sim::Bug::FireEarly.is_planted());
        let fits = |&(timer, length): &(TimerId, u32)| {
            bytes += length;
            timer.due_ms <= now_ms && (bytes == length || bytes <= BATCH_BYTES_MAX)
        };
        self.waiting.window.borrow().next().take(BATCH_COUNT_MAX).take_while(fits).collect()
    }
}

pub(super) fn held(timer: TimerId, length: u32) -> Held {
    Held { queue: QueueKey::held(timer.topic, bucket_of(timer.due_ms)), position: timer.position, length }
}

fn time_until(due_ms: i64) -> Duration {
    Duration::from_millis(due_ms as u64).saturating_sub(host::wall_time())
}
