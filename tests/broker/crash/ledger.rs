//! What the broker has promised, and the audit that holds it to that.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use rmq_wire::code::request::GET_ALL_TOPIC_CONFIG;
use rmq_wire::message::Message;

use crate::remoting::requests::committed;
use crate::remoting::{Connection, Request, TOPIC};

pub const QUEUES: usize = 4;

/// Names a message by the connection that sent it and its turn there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id {
    pub sender: u64,
    pub turn: u64,
}

impl Id {
    /// The id, then noise whose length and content follow from it.
    pub fn body(self) -> Vec<u8> {
        let mut rng = Rng::with_seed(self.sender << 32 | self.turn);
        let mut noise = vec![0; if rng.u8(..20) == 0 { rng.usize(..20_000) } else { rng.usize(..1000) }];
        rng.fill(&mut noise);
        [&self.sender.to_le_bytes()[..], &self.turn.to_le_bytes(), &noise].concat()
    }

    fn of_intact(message: &Message) -> Self {
        let word = |at: usize| u64::from_le_bytes(message.body[at..at + 8].try_into().unwrap());
        let id = Self { sender: word(0), turn: word(8) };
        assert!(message.body == id.body(), "the body of {id:?} is damaged");
        id
    }
}

/// A queue and an offset in it.
pub type Place = (usize, u64);

#[derive(Clone, Copy, Default)]
pub struct Commit {
    pub acknowledged: u64,
    pub attempted: u64,
}

/// Everything that the broker has promised or shown.
#[derive(Default)]
pub struct Ledger {
    /// With the position that the reply's message id gave.
    pub acknowledged: HashMap<Place, (Id, u64)>,
    pub acknowledged_bytes: usize,
    /// With the position and the store time.
    seen: HashMap<Place, (Id, u64, i64)>,
    pub commits: [Commit; QUEUES],
    pub topics: Vec<String>,
}

impl Ledger {
    pub fn see(&mut self, message: &Message) -> (Place, Id) {
        let place = (message.queue_id as usize, message.queue_offset);
        let now = (Id::of_intact(message), message.position, message.stored_at_ms);
        assert_eq!(*self.seen.entry(place).or_insert(now), now, "the message at {place:?} changed");
        (place, now.0)
    }

    pub fn audit(&mut self, connection: &mut Connection) {
        let (mut stored, mut ids) = (HashMap::new(), HashSet::new());
        for queue in 0..QUEUES {
            let mut last_turns = HashMap::new();
            connection.read_queue(TOPIC, queue as u32, |message| {
                let (place, id) = self.see(message);
                assert!(ids.insert(id), "{id:?} is stored twice");
                assert!(last_turns.insert(id.sender, id.turn) < Some(id.turn), "{id:?} is out of order");
                stored.insert(place, (id, message.position));
            });
            let Commit { acknowledged, attempted } = self.commits[queue];
            if acknowledged > 0 {
                let offset = connection.ok(&committed(queue as u32)).number("offset");
                assert!(
                    (acknowledged..=attempted).contains(&offset),
                    "queue {queue} has offset {offset}, outside {acknowledged}..={attempted}"
                );
            }
        }
        for (place, promised) in &self.acknowledged {
            assert_eq!(stored.get(place), Some(promised), "the message acknowledged at {place:?}");
        }
        for place in self.seen.keys() {
            assert!(stored.contains_key(place), "the message that a consumer saw at {place:?} is gone");
        }
        let topics = connection.ok(&Request::new(GET_ALL_TOPIC_CONFIG)).json();
        for topic in &self.topics {
            assert!(topics["topicConfigTable"][topic].is_object(), "the topic {topic} is gone");
        }
    }
}
