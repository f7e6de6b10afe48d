//! Clients that pull, look messages up and send them back.

use rmq_wire::message::Message;
use rmq_wire::name;

use super::letter::{Address, Key, Letter, Timer, Wait};
use super::model::Sighting;
use super::process::Process;
use super::run::LEVELS_MS;
use crate::{BrokerError, Filter, Pull, PullStatus, SendBack};

pub const READER_GROUP: &str = "readers";
const RETRIES_MAX: i32 = 2;

fn only_queue(prefix: &str, name: &str) -> Address {
    Address { topic: format!("{prefix}{name}").into(), queue: 0 }
}

impl Process {
    /// The clients' queues, and those that the broker has made.
    pub fn all_addresses(&self) -> Vec<Address> {
        let made = [
            only_queue(name::RETRY_PREFIX, READER_GROUP),
            only_queue(name::DEAD_LETTER_PREFIX, READER_GROUP),
            only_queue("", name::UNDECIDED_TOPIC),
        ];
        let made = made.into_iter().filter(|address| self.cores[0].catalog().topic(&address.topic).is_some());
        self.run.addresses.borrow().iter().cloned().chain(made).collect()
    }

    /// Reads what no reader has seen yet, and now and then some of the rest again.
    pub async fn read_some(&self) {
        let address = self.world.pick(&self.all_addresses());
        let end = self.seen_end(&address);
        let from = if self.world.one_in(8) { end - self.world.skewed(end) } else { end };
        match self.read(&address, from).await {
            Err(error) if !self.model().is_deleted(&address) => self.excuse(&error),
            _ => {}
        }
    }

    pub fn seen_end(&self, address: &Address) -> u64 {
        let model = self.model();
        model.queues.get(address).and_then(|queue| queue.last_key_value()).map_or(0, |(offset, _)| offset + 1)
    }

    /// Reads to the queue's end, and gives its floor.
    pub async fn read(&self, address: &Address, mut offset: u64) -> Result<u64, BrokerError> {
        let core = self.core();
        let consumer = core.consumer(READER_GROUP, &address.topic, address.queue).await?;
        loop {
            let seen_end = self.seen_end(address);
            let pull = Pull { consumer, offset: offset as i64, count_max: 32, filter: Filter::All };
            let pulled = core.pull(&pull, 1 << 20).await?;
            if self.model().is_deleted(address) {
                return Ok(0);
            }
            assert!(pulled.max_offset >= seen_end, "{address:?} has lost messages that were read");
            offset = offset.max(pulled.min_offset);
            let mut rest = &pulled.messages[..];
            while let Some(message) = Message::decode(&mut rest) {
                assert_eq!(message.queue_offset, offset, "a gap in {address:?}");
                self.model().see(address, &message);
                offset += 1;
            }
            if pulled.status == PullStatus::NothingNew {
                return Ok(pulled.min_offset);
            }
        }
    }

    /// A message also expires with a later one, whose store time may be earlier if the clock has stepped back.
    pub fn may_have_expired(&self, seen: &Sighting) -> bool {
        let stored_at_ms = seen.stored_at_ms.min(self.clock.trough_ms(seen.era));
        stored_at_ms + self.run.kept.as_millis() as i64 <= self.clock.peak_ms(seen.era)
    }

    /// A waiting message is found by its position for just as long as it waits.
    pub async fn look_one_up(&self) {
        let is_held = |_, letter: &Letter| {
            !matches!(letter.wait, Wait::None) && letter.stored.is_certain() && letter.position.is_some()
        };
        let Some(key) = self.pick_letter(is_held) else { return };
        let (position, has_ended) = self.model().change(key, |letter| {
            let is_cancelled = match &letter.wait {
                Wait::Timer(timer) => timer.recall.is_certain(),
                _ => letter.half().rollback.is_certain(),
            };
            (letter.position.expect("a position"), is_cancelled || letter.delivered.is_some())
        });
        let found = self.core().message_at(position).await;
        let model = self.model();
        let letter = &model.letters[&key];
        match found {
            Ok(Some(bytes)) => {
                assert_eq!(model.identify(&Message::decode(&mut &*bytes).expect("a message")).id, key.id);
                assert!(!has_ended, "found after its wait: {key:?} {letter:?}");
                self.world.count("waiting messages found");
            }
            Ok(None) => {
                let may_have_ended = match &letter.wait {
                    Wait::Half(half) => half.commit.is_possible() || half.rollback.is_possible(),
                    Wait::Timer(timer) => timer.recall.is_possible(),
                    Wait::None => true,
                };
                let is_excused = letter.may_be_due(&self.clock) || model.is_deleted(&letter.address);
                assert!(may_have_ended || is_excused || self.has_failed(), "not found: {key:?} {letter:?}");
            }
            Err(error) => self.excuse(&error),
        }
    }

    /// Each message is sent back once at most, unless that was refused, so that every copy has a key of its own.
    pub async fn send_one_back(&self) {
        let address = self.world.pick(&self.all_addresses());
        if address.topic.starts_with(name::DEAD_LETTER_PREFIX) || *address.topic == *name::UNDECIDED_TOPIC {
            return;
        }
        let skipped = self.world.below(4);
        let seen =
            self.model().queues.get(&address).and_then(|queue| queue.values().nth_back(skipped).copied());
        let Some(seen) = seen else { return };
        let times = seen.key.retry_count;
        let key = Key { retry_count: times + 1, ..Key::original(seen.key.id) };
        if self.model().letters.get(&key).is_some_and(|letter| letter.stored.is_possible()) {
            return;
        }

        let delay_level = self.world.pick(&[-1, 0, 1, 1, 2]);
        let (prefix, delay_ms, wait) = if delay_level < 0 || times >= RETRIES_MAX {
            (name::DEAD_LETTER_PREFIX, 0, Wait::None)
        } else {
            let level = if delay_level == 0 { 3 + times } else { delay_level };
            (name::RETRY_PREFIX, LEVELS_MS[level as usize - 1], Wait::Timer(Timer::new()))
        };
        let not_before_ms = self.clock.now_ms() + delay_ms;
        self.model().post(key, only_queue(prefix, READER_GROUP), not_before_ms, wait).is_untimed = true;
        let back = SendBack {
            group: READER_GROUP,
            position: seen.position,
            message_id: None,
            delay_level,
            retries_max: Some(RETRIES_MAX),
        };
        let outcome = self.core().send_back(back).await;
        if let Err(BrokerError::NoMessage(_)) = outcome {
            let may_be_gone = self.may_have_expired(&seen) || self.model().is_deleted(&address);
            assert!(may_be_gone || self.has_failed(), "a message that was read is gone: {seen:?}");
        }
        self.note_send(key, outcome.as_ref().copied(), delay_ms);
    }
}
