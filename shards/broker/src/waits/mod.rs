//! Messages that wait on their queue's shard: timers, and the half messages of transactions.
//!
//! Each lies in one of its topic's held queues, marked with its due time or that of its first check. Its release
//! appends a copy to its own queue together with the record that ends the wait, so it happens exactly once.

pub(crate) mod checks;
mod postponed;
mod recall;
mod timers;
pub(crate) mod transactions;

use std::cell::RefCell;
use std::rc::Rc;

use event_listener::Event;
use rmq_engine::shard_state::{ShardRecord, StateFull};
use rmq_engine::waits::window::Window;
use rmq_engine::waits::{Fate, Half, TimerId, WaitRecord};
use rmq_store::{Drafts, Found, Position, QueueKey, Terms};
use rmq_wire::message::Message;

use crate::shard::{Shard, now_ms};
use crate::{BrokerError, Core, Counted, host};

/// The held queue of a topic's half messages. Those of its timers are numbered by bucket.
pub(crate) const HALVES: u32 = (1 << 31) - 1;

pub(crate) struct Waiting {
    pub window: RefCell<Window>,
    /// The window has a new first timer.
    timers_changed: Event,
    /// The window is low, or a bucket has its first timer.
    load_wanted: Event,
    timer_postponed: Event,
    half_added: Event,
    /// A wait has ended whose logical queue has moved.
    pub released_late: Event,
}

impl Waiting {
    pub fn new(window_count_max: usize) -> Self {
        Self {
            window: Window::new(window_count_max).into(),
            timers_changed: Event::new(),
            load_wanted: Event::new(),
            timer_postponed: Event::new(),
            half_added: Event::new(),
            released_late: Event::new(),
        }
    }
}

/// Call on each core, once the catalog is published.
pub(crate) fn start(core: &Rc<Core>) {
    for shard in core.shards.get().into_iter().flatten() {
        host::spawn(shard.clone().load_timers());
        host::spawn(shard.clone().fire_timers());
        host::spawn(shard.clone().retry_postponed());
        host::spawn(core.clone().check_halves(shard.clone()));
    }
}

impl Shard {
    /// Appends sends of which some may be held, and starts their waits.
    pub(crate) fn append_holding(&self, drafts: &mut Drafts) -> Result<Position, BrokerError> {
        drafts.remark(|queue, mark| self.admit(queue, mark as i64).map(|due_ms| due_ms as u64))?;
        let queue_count = self.store.held_queue_count();
        let now_ms = now_ms();
        self.store.append_messages(drafts, now_ms)?;
        if self.store.held_queue_count() > queue_count {
            self.waiting.load_wanted.notify(1);
        }
        for receipt in drafts.receipts() {
            let Some((message, length)) = receipt.held else { continue };
            let (position, topic) = (receipt.positions[0], receipt.queue.topic);
            let mark = decode(message).prepared_position as i64;
            if receipt.queue.held_number() == Some(HALVES) {
                let half = Half { topic, length, check_at_ms: mark, check_count: 0, is_abandoned: false };
                self.log_wait(WaitRecord::Half { position, half })
                    .expect("a log that has just taken messages");
                self.waiting.half_added.notify(1);
            } else {
                self.count(Counted::TimerSet { topic }, (mark - now_ms).max(0) as u64 / 1000, 1);
                let window = &mut *self.waiting.window.borrow_mut();
                if mark < window.earliest_ms() {
                    self.waiting.timers_changed.notify(1);
                }
                window.offer(TimerId { due_ms: mark, position, topic }, length);
            }
        }
        Ok(self.store.appended())
    }

    fn admit(&self, queue: QueueKey, mark: i64) -> Result<i64, StateFull> {
        let waits = &self.store.machine().0.waits;
        let count_max = self.state_keys_max / 8;
        if self.store.held_queue_count() >= count_max && !self.store.is_holding(queue) {
            Err(StateFull { what: "topics and 17-minute periods with timers", count_max })
        } else if queue.held_number() != Some(HALVES) {
            Ok(waits.admit(queue.topic, mark))
        } else if waits.halves().len() >= count_max {
            Err(StateFull { what: "open transactions", count_max })
        } else {
            Ok(mark)
        }
    }

    /// For a message of a held queue.
    pub(crate) fn still_waits(&self, found: &Found) -> bool {
        let waits = &self.store.machine().0.waits;
        !self.is_deleted(found.queue.topic)
            && match timer_of(found) {
                Some(timer) => waits.fate(timer) == Fate::Waiting,
                None => waits.open_half(decode(&found.message).position).is_some(),
            }
    }

    pub(crate) fn log_wait(&self, record: WaitRecord) -> Result<(), BrokerError> {
        let ended = match record {
            WaitRecord::Recalled(timer) | WaitRecord::Escaped(timer) => self.counted(&[timer]),
            _ => Vec::new(),
        };
        self.log(Some(ShardRecord::Wait(record))).map(|()| self.uncount(ended))
    }

    /// Adds a held message's copy for its own queue.
    fn draft_release(&self, drafts: &mut Drafts, topic: u32, message: Message) {
        let message = Message { store_host: self.shared.settings.store_host, ..message };
        drafts.begin_group(self.release_into(QueueKey { topic, queue: message.queue_id as u32 }));
        drafts.push(&message, &Terms::of(message.properties));
    }

    /// Appends the copies and the ends of their waits as one.
    fn append_releases(
        &self,
        drafts: &mut Drafts,
        records: impl IntoIterator<Item = WaitRecord>,
    ) -> Result<Position, BrokerError> {
        let records = Vec::from_iter(records.into_iter().map(|record| ShardRecord::Wait(record).encode()));
        if drafts.record_bytes() + records.len() * 64 > self.store.append_bytes_max() {
            return Err(BrokerError::IllegalMessage(
                "a waiting message is larger than a segment; raise mappedFileSizeCommitLog again".into(),
            ));
        }
        self.check_writable()?;
        if drafts.may_dispatch() {
            self.expect_dispatch()?;
        }
        Ok(self.store.append_together(drafts, &records, now_ms())?)
    }
}

/// `None` for a message that is not in a bucket of timers.
fn timer_of(Found { queue, message }: &Found) -> Option<TimerId> {
    queue.held_number().filter(|&number| number != HALVES)?;
    let Message { prepared_position, position, .. } = decode(message);
    Some(TimerId { due_ms: prepared_position as i64, position, topic: queue.topic })
}

/// For a message that this broker encoded, and whose checksum the store has verified.
pub(crate) fn decode(mut message: &[u8]) -> Message<'_> {
    Message::decode(&mut message).expect("a stored message")
}
