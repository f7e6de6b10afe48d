//! All that clients have asked, been told and read. It knows nothing of logs, held queues or the broker's state.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rmq_sim::World;
use rmq_wire::message::{Message, property};
use rmq_wire::name;

use super::claim::{Claim, Moment};
use super::clock::{Era, WallClock};
use super::leases::Leases;
use super::letter::{Address, Key, Letter, Wait};
use super::light::LightSightings;

/// A message that a reader has seen in a queue.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub key: Key,
    pub position: u64,
    pub stored_at_ms: i64,
    /// Of its send.
    pub era: Era,
    pub at: Moment,
}

pub struct Model {
    world: Rc<World>,
    clock: Rc<WallClock>,
    /// By id.
    body_lengths: Vec<usize>,
    pub letters: BTreeMap<Key, Letter>,
    /// By offset.
    pub queues: BTreeMap<Address, BTreeMap<u64, Sighting>>,
    pub leases: Leases,
    pub light: LightSightings,
    /// The readers' committed offsets, and when each was answered. They only grow.
    pub offsets: BTreeMap<Address, Vec<(u64, Moment)>>,
    /// Their deletion has been asked for, so nothing more is promised of them.
    pub deleted_topics: BTreeSet<Rc<str>>,
    /// What was answered or seen before this survives a power loss.
    pub durable_before: Moment,
}

impl Model {
    pub fn new(world: Rc<World>, clock: Rc<WallClock>) -> Self {
        Self {
            world,
            clock,
            body_lengths: Vec::new(),
            letters: BTreeMap::new(),
            queues: BTreeMap::new(),
            leases: Leases::default(),
            light: LightSightings::default(),
            offsets: BTreeMap::new(),
            deleted_topics: BTreeSet::new(),
            durable_before: Moment::ZERO,
        }
    }

    pub fn new_key(&mut self, body_length: usize) -> Key {
        self.body_lengths.push(body_length);
        Key::original(self.body_lengths.len() as u32 - 1)
    }

    pub fn body(&self, key: Key) -> Vec<u8> {
        key.id.to_le_bytes().repeat(self.body_lengths[key.id as usize] / 4 + 1)
    }

    /// A send of it is about to be asked for.
    pub fn post(&mut self, key: Key, address: Address, not_before_ms: i64, wait: Wait) -> &mut Letter {
        let mut stored = Claim::default();
        stored.ask();
        let (era, position, delivered) = (self.clock.era(), None, None);
        let letter =
            Letter { address, stored, era, not_before_ms, is_untimed: false, position, delivered, wait };
        self.letters.entry(key).insert_entry(letter).into_mut()
    }

    pub fn is_deleted(&self, address: &Address) -> bool {
        self.deleted_topics.contains(&address.topic)
    }

    /// Every change to a letter goes through here, and is checked.
    pub fn change<T>(&mut self, key: Key, change: impl FnOnce(&mut Letter) -> T) -> T {
        let letter = self.letters.get_mut(&key).unwrap_or_else(|| panic!("{key:?} was never sent"));
        let outcome = change(letter);
        if let Some(broken) = letter.broken_promise() {
            panic!("{broken}: {key:?} {letter:?}");
        }
        outcome
    }

    /// Checks that the message has the body that was sent, and says which it is.
    pub fn identify(&self, message: &Message) -> Key {
        let id = message.property(property::UNIQ_KEY).and_then(|text| text.parse().ok());
        let original = Key::original(id.expect("a message has lost its unique key"));
        assert!(message.body == self.body(original), "{original:?} has another body");
        assert_eq!(message.property(property::TAGS), Some(original.tag()), "{original:?}");
        let resumed = Key { is_resumed: true, ..original };
        if [name::RETRY_PREFIX, name::DEAD_LETTER_PREFIX].iter().any(|start| message.topic.starts_with(start))
        {
            Key { retry_count: message.reconsume_times, ..original }
        } else if self.letters.get(&resumed).is_some_and(|letter| letter.stored.is_possible())
            && self.letters[&original].position != Some(message.position)
        {
            resumed
        } else {
            original
        }
    }

    /// A reader has been given this message from that queue.
    pub fn see(&mut self, address: &Address, message: &Message) -> Key {
        let (key, at, offset) = (self.identify(message), self.world.now(), message.queue_offset);
        let (position, stored_at_ms) = (message.position, message.stored_at_ms);
        assert_eq!((message.topic, message.queue_id), (&*address.topic, address.queue), "{key:?}");
        let queue = self.queues.entry(address.clone()).or_default();
        if let Some(before) = queue.get(&offset) {
            let is_same = (before.key.id, before.position) == (key.id, position);
            assert!(is_same, "offset {offset} of {address:?} had {before:?}, and now has {key:?}");
            return before.key;
        }
        queue.insert(offset, Sighting { key, position, stored_at_ms, era: self.letters[&key].era, at });
        self.world.trace(format_args!("seen {key:?} at {offset} of {address:?}, stored at {stored_at_ms}"));

        let (clock, world) = (self.clock.clone(), self.world.clone());
        self.change(key, |letter| {
            if message.topic == name::UNDECIDED_TOPIC {
                assert_eq!(message.property(property::REAL_TOPIC), Some(&*letter.address.topic));
                let is_in_time = key.is_resumed || letter.may_be_abandoned(&clock);
                assert!(is_in_time, "given up before its checks ran out: {key:?} {letter:?}");
                letter.half().set_aside.get_or_insert((at, position));
                return world.count("transactions set aside");
            }
            assert_eq!(letter.address, *address, "{key:?} is in another queue");
            assert!(letter.delivered.is_none(), "delivered twice: {key:?} {letter:?}");
            letter.delivered = Some(at);
            match letter.wait {
                Wait::Timer(_) => {
                    let latest_ms = stored_at_ms.min(clock.now_ms()).max(clock.past_peak_ms(letter.era));
                    assert!(latest_ms >= letter.not_before_ms, "early, at {latest_ms}: {key:?} {letter:?}");
                    world.count(if key.retry_count > 0 { "retries delivered" } else { "timers delivered" });
                }
                Wait::Half(_) if key.is_resumed => world.count("resumed transactions delivered"),
                Wait::Half(_) => world.count("transactions delivered"),
                Wait::None if key.retry_count > 0 => world.count("dead letters delivered"),
                Wait::None => {}
            }
        });
        key
    }

    pub fn step_clock(&mut self, by_ms: i64) {
        self.clock.step(by_ms);
        if by_ms < 0 {
            self.world.count("steps back of the clock");
            let untimed = self.letters.values_mut().filter(|letter| letter.is_untimed);
            untimed.for_each(|letter| letter.not_before_ms += by_ms);
        }
    }

    /// A timer that cannot be read lets the others pass.
    pub fn excuse_disorder(&mut self) {
        for letter in self.letters.values_mut().filter(|letter| letter.may_be_due(&self.clock)) {
            if let Wait::Timer(timer) = &mut letter.wait {
                timer.leads_from_ms = i64::MAX;
            }
        }
    }

    /// The process has died. If `may_have_lost_unsynced`, all that is not known to be durable is in doubt.
    pub fn crash(&mut self, may_have_lost_unsynced: bool) {
        self.letters.values_mut().for_each(|letter| letter.is_untimed = false);
        let from = if may_have_lost_unsynced { self.durable_before } else { Moment::MAX };
        if from <= self.world.now() {
            self.world.count("answers put in doubt");
            self.letters.values_mut().for_each(|letter| letter.doubt(from, &self.clock));
            self.queues.values_mut().for_each(|queue| queue.retain(|_, sighting| sighting.at < from));
            self.light.doubt(from);
            self.offsets.values_mut().for_each(|offsets| offsets.retain(|&(_, at)| at < from));
        }
        self.leases.crash(from, |place| self.queues[&place.address].contains_key(&place.offset));
    }
}
