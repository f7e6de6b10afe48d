//! Joins two accounts of one group's progress in a queue: a message is done with if either says so.

use serde::{Deserialize, Serialize};

use super::leases::LEASES_PER_RECORD_MAX;
use super::{Lease, OFFSETS_PER_RECORD_MAX, PopChange};
use crate::shard_state::{GroupQueue, ShardRecord, ShardState};

/// The group is done with every offset in `from..to` but those of `leases`. It is stored and sent: never change it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretch {
    pub from: u64,
    pub to: u64,
    /// In ascending order.
    pub leases: Vec<(u64, Lease)>,
}

impl Stretch {
    pub(crate) fn is_valid(&self) -> bool {
        self.from <= self.to
            && self.leases.len() <= LEASES_PER_RECORD_MAX
            && self.leases.is_sorted_by(|before, after| before.0 < after.0)
            && self.leases.iter().all(|(offset, _)| (self.from..self.to).contains(offset))
    }

    /// Leaves out what it says from `end` on.
    pub fn cut_at(&mut self, end: u64) {
        (self.from, self.to) = (self.from.min(end), self.to.min(end));
        self.leases.retain(|&(offset, _)| offset < end);
    }
}

impl ShardState {
    /// End to end from 0. None if the group is new to the queue.
    pub(crate) fn stretches(&self, key: GroupQueue) -> Vec<Stretch> {
        let Some(cursor) = self.pop_cursor(key) else { return Vec::new() };
        let mut stretches = vec![Stretch { from: 0, to: cursor, leases: Vec::new() }];
        for (&offset, &lease) in self.leases.queues.get(&key).into_iter().flat_map(|queue| &queue.by_offset) {
            let last = stretches.last_mut().expect("a stretch");
            if last.leases.len() < LEASES_PER_RECORD_MAX {
                last.leases.push((offset, lease));
            } else {
                last.to = offset;
                stretches.push(Stretch { from: offset, to: cursor, leases: vec![(offset, lease)] });
            }
        }
        stretches
    }

    /// The records that add what a valid `stretch` knows. No prefix of them moves the group back, or past a message
    /// that neither side is done with.
    pub fn join(&self, key: GroupQueue, stretch: &Stretch) -> Vec<ShardRecord<'static>> {
        let known = self.pop_cursor(key);
        let cursor = known.unwrap_or(0);
        if stretch.from > cursor {
            return Vec::new();
        }
        let is_done = |offset: &u64| stretch.leases.binary_search_by_key(offset, |lease| lease.0).is_err();
        let own = self.leases.queues.get(&key).into_iter();
        let own = own.flat_map(|queue| queue.by_offset.range(stretch.from..stretch.to));
        let done = Vec::from_iter(own.map(|(&offset, _)| offset).filter(is_done));
        let mut changes = Vec::from_iter(
            done.chunks(OFFSETS_PER_RECORD_MAX).map(|offsets| PopChange::Done { offsets: offsets.into() }),
        );

        let is_news = |&(offset, lease): &(u64, Lease)| match self.leases.get(key, offset) {
            Some(own) => {
                (own.popped_at_ms, own.hidden_until_ms) < (lease.popped_at_ms, lease.hidden_until_ms)
            }
            None => offset >= cursor,
        };
        let leases = Vec::from_iter(stretch.leases.iter().copied().filter(is_news));
        if known.is_none() || stretch.to > cursor || !leases.is_empty() {
            let cursor = cursor.max(stretch.to);
            changes.push(PopChange::Kept { cursor, attempt: "", attempt_began_ms: 0, leases });
        }
        changes.into_iter().map(|change| ShardRecord::Pop { key, change }).collect()
    }
}

#[test]
fn after_a_join_a_message_is_done_if_it_was_on_either_side() {
    const KEY: GroupQueue = GroupQueue { group: 1, topic: 2, queue: 3 };
    const END: u64 = 400;
    let is_done = |state: &ShardState, offset| {
        state.pop_cursor(KEY).is_some_and(|cursor| offset < cursor) && state.leases.get(KEY, offset).is_none()
    };
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [mut master, slave] = [(); 2].map(|()| {
            let (mut state, cursor, share) = (ShardState::default(), random.u64(..END), random.u8(..4));
            let offsets = (0..cursor).filter(|_| random.u8(..3) < share).collect();
            let popped_at_ms = random.i64(..0);
            let change = PopChange::Leased { cursor, offsets, popped_at_ms, hidden_until_ms: 1, attempt: "" };
            if random.u8(..8) > 0 {
                state.apply(&ShardRecord::Pop { key: KEY, change }.encode()).unwrap();
            }
            state
        });
        let before = Vec::from_iter((0..END).map(|offset| is_done(&master, offset)));
        let either = |offset: u64| before[offset as usize] || is_done(&slave, offset);
        for stretch in slave.stretches(KEY) {
            assert!(stretch.is_valid(), "seed {seed}");
            for record in master.join(KEY, &stretch) {
                let offset = master.offset(KEY);
                master.apply(&record.encode()).unwrap();
                assert!(master.offset(KEY) >= offset, "seed {seed}");
                assert!((0..END).all(|offset| either(offset) || !is_done(&master, offset)), "seed {seed}");
            }
        }
        assert!((0..END).all(|offset| is_done(&master, offset) == either(offset)), "seed {seed}");
        assert!(slave.stretches(KEY).iter().all(|again| master.join(KEY, again).is_empty()), "seed {seed}");
    }
}
