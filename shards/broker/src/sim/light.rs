//! Readers of light queues. Whatever a topic has delivered must be in the light queues that it names: once, in order,
//! and by the time its send is answered.

use std::collections::BTreeMap;

use rmq_wire::message::Message;

use super::claim::Moment;
use super::letter::Key;
use super::process::Process;
use super::readers::READER_GROUP;
use crate::{BrokerError, Filter, Pull, PullStatus};

const NAMES: [&str; 5] = ["%LMQ%a", "%LMQ%b", "%LMQ%c/+", "%LMQ%d", "%LMQ%rare"];

/// Half of all messages name some.
pub fn names_of(key: Key) -> Vec<&'static str> {
    let choice =
        if key.id % 2 == 1 { 0 } else { key.id / 2 % 16 + 16 * u32::from(key.id.is_multiple_of(22)) };
    (0..).zip(NAMES).filter(|(bit, _)| choice >> bit & 1 == 1).map(|(_, name)| name).collect()
}

/// What readers have seen, by name and offset.
#[derive(Default)]
pub struct LightSightings(BTreeMap<&'static str, BTreeMap<u64, (Key, u64, Moment)>>);

impl LightSightings {
    pub fn doubt(&mut self, from: Moment) {
        self.0.values_mut().for_each(|queue| queue.retain(|_, &mut (.., at)| at < from));
    }

    fn end(&self, name: &str) -> u64 {
        self.0.get(name).and_then(|queue| queue.last_key_value()).map_or(0, |(offset, _)| offset + 1)
    }

    fn see(&mut self, name: &'static str, key: Key, message: &Message, at: Moment) {
        let (queue, offset, position) =
            (self.0.entry(name).or_default(), message.queue_offset, message.position);
        assert!(names_of(key).contains(&name) && key.retry_count == 0, "{key:?} has strayed into {name}");
        if let Some(before) = queue.get(&offset) {
            let is_same = (before.0.id, before.1) == (key.id, position);
            return assert!(is_same, "offset {offset} of {name} had {before:?}, and now has {key:?}");
        }
        for (&other_offset, &(other, other_position, _)) in &*queue {
            let is_in_order =
                (other_offset < offset) == (other_position < position) && other_position != position;
            let shares_shard = other_position >> 55 == position >> 55;
            assert!(
                is_in_order || !shares_shard,
                "{name} has {other:?} at {other_offset}, and {key:?} at {offset}"
            );
        }
        queue.insert(offset, (key, position, at));
    }
}

impl Process {
    /// Shows `visit` the messages from `offset` to the end.
    async fn walk_light(
        &self,
        name: &str,
        mut offset: u64,
        mut visit: impl FnMut(&Message),
    ) -> Result<(), BrokerError> {
        let core = self.core();
        let consumer = core.consumer(READER_GROUP, name, 0).await?;
        loop {
            let pull = Pull { consumer, offset: offset as i64, count_max: 8, filter: Filter::All };
            let pulled = core.pull(&pull, 1 << 20).await?;
            let mut rest = &pulled.messages[..];
            std::iter::from_fn(|| Message::decode(&mut rest)).for_each(|message| visit(&message));
            if pulled.status == PullStatus::NothingNew {
                return Ok(());
            }
            offset = pulled.next_offset;
        }
    }

    /// Gives the positions that it saw.
    async fn read_light(&self, name: &'static str, offset: u64) -> Result<Vec<u64>, BrokerError> {
        let mut positions = Vec::new();
        let see = |message: &Message| {
            let mut model = self.model();
            let key = model.identify(message);
            model.light.see(name, key, message, self.world.now());
            positions.push(message.position);
            self.world.count("messages read from light queues");
        };
        self.walk_light(name, offset, see).await.map(|()| positions)
    }

    pub async fn read_some_light(&self) {
        let name = self.world.pick(&NAMES);
        let end = self.model().light.end(name);
        let queue = self.core().light_queue(name).expect("a legal name");
        if self.world.one_in(3) {
            futures_lite::future::or(self.core().await_light(queue, end), self.pause(50)).await;
        }
        if end > 0 && self.core().bounds(queue).await.max_offset == 0 {
            self.world.count("light queues that expired");
        }
        if let Err(error) = self.read_light(name, end - self.world.skewed(end)).await {
            self.excuse(&error);
        }
    }

    /// For a message that did not wait, and whose send has just been answered.
    pub async fn check_dispatched(&self, key: Key, position: u64) {
        let Some(&name) = names_of(key).first() else { return };
        let mut is_there = false;
        let end = self.core().bounds(self.core().light_queue(name).expect("a legal name")).await.max_offset;
        let walk = self.walk_light(name, 0, |message| {
            is_there |= message.position == position && message.queue_offset < end
        });
        if let Err(error) = walk.await {
            return self.excuse(&error);
        }
        let model = self.model();
        let letter = &model.letters[&key];
        let may_have_expired = self.clock.trough_ms(letter.era).min(letter.not_before_ms)
            + self.run.kept.as_millis() as i64
            <= self.clock.peak_ms(letter.era);
        assert!(
            is_there || may_have_expired || model.is_deleted(&letter.address),
            "answered before it was in {name}: {key:?}"
        );
    }

    pub async fn audit_light_queues(&self) {
        for name in NAMES.into_iter().filter(|_| self.run.dispatches.get()) {
            let complaint = async || {
                let positions =
                    self.read_light(name, 0).await.unwrap_or_else(|error| panic!("unprovoked: {error}"));
                let model = self.model();
                let addresses = self.run.addresses.borrow();
                let mut delivered =
                    addresses.iter().filter_map(|address| model.queues.get(address)).flatten();
                let lost = delivered.find(|(_, seen)| {
                    names_of(seen.key).contains(&name)
                        && !positions.contains(&seen.position)
                        && !self.may_have_expired(seen)
                });
                lost.map(|lost| format!("never came to {name}: {lost:?}"))
            };
            self.until(complaint).await;
        }
    }
}
