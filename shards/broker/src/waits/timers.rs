//! Firing timers, and taking them back. Only those of the next minutes are in memory.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use rmq_clock::Throttle;
use rmq_engine::shard_state::StateFull;
use rmq_engine::waits::{TimerId, WaitRecord, Waits, bucket_of, bucket_start_ms, due_in};
use rmq_store::{Drafts, Held, LogId, Position, QueueKey, Receipt};
use rmq_wire::message::{Message, property};
use rmq_wire::name;
use rmq_wire::recall::RecallHandle;
use rustc_hash::FxHashMap;

use super::{HALVES, decode};
use crate::api::find_topic;
use crate::shard::{Shard, now_ms};
use crate::{BrokerError, Core, host};

/// A bucket is read from the disk this long before it begins.
const LOAD_AHEAD_MS: i64 = 60_000;
/// Sleeps are cut to this, since the wall clock can jump.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const BATCH_COUNT_MAX: usize = 512;
const BATCH_BYTES_MAX: u32 = 512 << 10;

impl Shard {
    pub(super) async fn load_timers(self: Rc<Self>) {
        loop {
            let wanted = self.waiting.load_wanted.listen();
            match self.load_next_bucket().await {
                Ok(true) => host::yield_now().await,
                Ok(false) if self.store.first_holding(0..HALVES).is_empty() => wanted.await,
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
        while let queues @ [_, ..] = &self.store.first_holding(0..before)[..] {
            queues.iter().try_for_each(|&queue| self.store.release(queue, Position::MAX))?;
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
        let held = |&(timer, length): &(TimerId, u32)| {
            let queue = QueueKey::held(timer.topic, bucket_of(timer.due_ms));
            is_wanted(timer).then_some(Held { queue, position: timer.position, length })
        };
        let mut held = Vec::from_iter(due.iter().filter_map(held));
        held.sort_unstable_by_key(|held| held.position);
        let bytes = self.store.read_held(&held).await.map_err(|error| self.read_fault(error))?;
        // One batch may be on its way to the disk while the next is read, and no more.
        self.store.committed(previous_end).await;

        let mut rest = &bytes[..];
        let messages: FxHashMap<_, _> = std::iter::from_fn(|| Message::decode(&mut rest))
            .map(|message| (message.position, message))
            .collect();
        let window = &mut *self.waiting.window.borrow_mut();
        let fired = Vec::from_iter(
            window.next().zip(&due).take_while(|(now, before)| now == *before).map(|((timer, _), _)| timer),
        );
        let mut drafts = Drafts::with_capacity(bytes.len() + 32 * held.len());
        for &timer in fired.iter().filter(|&&timer| is_wanted(timer)) {
            self.draft_release(
                &mut drafts,
                timer.topic,
                Message { prepared_position: 0, ..messages[&timer.position] },
            );
        }
        if fired.is_empty() {
            return Ok(previous_end);
        }
        let end = self.append_releases(&mut drafts, Waits::fire(fired.iter().copied()))?;
        fired.into_iter().for_each(|timer| window.remove(timer));
        Ok(end)
    }

    fn due_timers(&self) -> Vec<(TimerId, u32)> {
        let (now_ms, mut bytes) = (now_ms(), 0);
        let fits = |&(timer, length): &(TimerId, u32)| {
            bytes += length;
            timer.due_ms <= now_ms && (bytes == length || bytes <= BATCH_BYTES_MAX)
        };
        self.waiting.window.borrow().next().take(BATCH_COUNT_MAX).take_while(fits).collect()
    }

    async fn recall(&self, topic: u32, handle: &RecallHandle) -> Result<(), BrokerError> {
        let found = self.store.message_at(handle.position).await.map_err(|error| self.read_fault(error))?;
        let timer = found.and_then(|found| {
            let message = decode(&found.message);
            let is_timer = found.queue.topic == topic
                && found.queue.held_number().is_some_and(|number| number != HALVES);
            (is_timer && message.property(property::UNIQ_KEY).unwrap_or_default() == handle.unique_key)
                .then_some(TimerId {
                    due_ms: message.prepared_position as i64,
                    position: handle.position,
                    topic,
                })
        });
        let record = {
            let waits = &self.store.machine().0.waits;
            let count_max = self.state_keys_max;
            match timer {
                Some(timer) if waits.is_recalled(timer) => None,
                Some(timer) if !waits.has_passed(timer) && waits.recalled_count() < count_max => {
                    Some(WaitRecord::Recalled(timer))
                }
                Some(timer) if !waits.has_passed(timer) => {
                    return Err(StateFull { what: "recalled timers", count_max }.into());
                }
                _ => {
                    return Err(BrokerError::TooLate(
                        "the message has been delivered already, or was never sent",
                    ));
                }
            }
        };
        record.map_or(Ok(()), |record| self.log_wait(record))?;
        self.settled().await;
        Ok(())
    }
}

fn time_until(due_ms: i64) -> Duration {
    Duration::from_millis(due_ms as u64).saturating_sub(host::wall_time())
}

impl Core {
    /// For a send that is a timer.
    pub fn recall_handle(&self, receipt: &Receipt) -> Option<String> {
        let message = decode(receipt.held.filter(|_| receipt.queue.held_number() != Some(HALVES))?.0);
        message
            .property(property::TIMER_OUT_MS)
            .filter(|_| !message.topic.starts_with(name::RETRY_PREFIX))?;
        let handle = RecallHandle {
            topic: message.topic.into(),
            broker_name: self.settings().broker_name.clone(),
            due_ms: message.prepared_position as i64,
            position: message.position,
            unique_key: message.property(property::UNIQ_KEY).unwrap_or_default().into(),
        };
        Some(handle.encode())
    }

    /// Gives the message's unique key once it is certain never to be delivered. Recalling it again does the same.
    pub async fn recall(self: &Rc<Self>, topic: &str, handle: &str) -> Result<String, BrokerError> {
        if !self.settings().waits.recall {
            return Err(BrokerError::Forbidden(
                "this broker recalls no messages; set recallMessageEnable".into(),
            ));
        }
        let topic_id = find_topic(&self.catalog(), topic)?.id;
        let foreign = BrokerError::TooLate("the recall handle is not one of this broker's for that topic");
        let is_ours = |handle: &RecallHandle| {
            handle.topic == topic && handle.broker_name == self.settings().broker_name
        };
        let handle = RecallHandle::decode(handle).filter(is_ours).ok_or(foreign.clone())?;
        let LogId(shard) = self.shard_of(handle.position).ok_or(foreign)?;
        self.call_shard(shard, move |shard| async move {
            shard.recall(topic_id, &handle).await.map(|()| handle.unique_key)
        })
        .await
    }
}
