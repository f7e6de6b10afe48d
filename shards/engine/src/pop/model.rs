//! Random receives, acks, renewals, clock steps, snapshots and crashes, against a model that only follows each
//! message's story. `POP_SEED` replays one seed.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::{AckVerdict, Ask, Offer, PopChange, Receipt};
use crate::shard_state::{GroupQueue, ShardRecord, ShardState};

const SEEDS: u64 = 150;
const STEPS: usize = 500;
/// Small enough to be reached.
const LEASES_MAX: usize = 200;
/// The last is ordered.
const QUEUES: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Story {
    Waiting,
    Out { first_ms: i64, until_ms: i64, failures: u32, excused: bool, delivery: u32, attempt: String },
    Done,
}

/// What a consumer holds. It outlives crashes.
#[derive(Clone, Copy, Debug)]
struct Held {
    queue: usize,
    receipt: Receipt,
    delivery: u32,
}

/// The messages of each queue that are no longer waiting.
type Stories = [BTreeMap<u64, Story>; QUEUES];

#[derive(Default)]
struct World {
    rng: Rng,
    now_ms: i64,
    state: ShardState,
    stories: Stories,
    ends: [u64; QUEUES],
    /// Each record, and the stories before it. The first `committed` cannot be lost.
    log: Vec<(Vec<u8>, Stories)>,
    committed: usize,
    held: Vec<Held>,
    deliveries: u32,
    /// Whether the clock is also stepped back. Attempts are told apart by time, so there are none then.
    is_clock_erratic: bool,
    /// Deliveries whose receipts may be taken for another's, since a crash wiped them out or the clock went back.
    doubtful: BTreeSet<u32>,
    /// Messages whose ack was answered with success. No crash takes one out.
    promised: BTreeSet<(usize, u64)>,
    reached: BTreeSet<&'static str>,
}

fn key(queue: usize) -> GroupQueue {
    GroupQueue { group: 1, topic: 2, queue: queue as u32 }
}

fn is_ordered(queue: usize) -> bool {
    queue == QUEUES - 1
}

fn is_filtered_out(offset: u64) -> bool {
    offset % 7 == 5
}

impl World {
    fn story(&self, queue: usize, offset: u64) -> Story {
        self.stories[queue].get(&offset).cloned().unwrap_or(Story::Waiting)
    }

    fn append(&mut self, record: ShardRecord) {
        self.state.apply(&record.encode()).unwrap();
        self.log.push((record.encode(), self.stories.clone()));
    }

    fn receive(&mut self, queue: usize, attempt: &str) -> usize {
        let (now_ms, ordered) = (self.now_ms, is_ordered(queue));
        let ask = Ask { now_ms, count_max: self.rng.usize(1..6), ordered, attempt, leases_max: LEASES_MAX };
        let out = |story: &Story| match story {
            Story::Out { until_ms, attempt, .. } => Some((*until_ms, attempt.clone())),
            _ => None,
        };
        let out: Vec<_> = self.stories[queue].values().filter_map(out).collect();
        let is_repeat = ordered && !attempt.is_empty() && out.iter().any(|(_, earlier)| earlier == attempt);
        let is_blocked = ordered && !is_repeat && out.iter().any(|&(until_ms, _)| until_ms > now_ms);

        let (examined, cursor) = match self.state.offer(key(queue), 0..self.ends[queue], ask) {
            Offer::Again(offsets) => (offsets, self.state.pop_cursor(key(queue)).unwrap()),
            Offer::New { from, count_max } => {
                let end = self.ends[queue].min(from + count_max as u64);
                ((from..end).collect(), end)
            }
            Offer::Nothing(prospect) => {
                let is_due = is_repeat || out.iter().any(|&(until_ms, _)| until_ms <= now_ms);
                assert!(is_blocked || !is_due, "a message that is due was kept back");
                let has_new = self.stories[queue].len() as u64 != self.ends[queue];
                assert!(!has_new || (prospect.ack && !out.is_empty()), "a new message was kept back");
                assert_eq!(prospect.time_ms.is_some(), !out.is_empty());
                assert!(prospect.time_ms.is_none_or(|time_ms| time_ms > now_ms));
                self.reached.extend((has_new && !ordered).then_some("the limit"));
                return 0;
            }
        };
        assert!(!is_blocked, "an ordered queue gave a message while an earlier one was hidden");
        assert!((1..=ask.count_max).contains(&examined.len()) && examined.is_sorted());
        if ordered {
            let undone = (0..).filter(|&offset| self.story(queue, offset) != Story::Done);
            assert_eq!(examined, undone.take(examined.len()).collect::<Vec<_>>());
        }

        let invisible_ms = 10 * self.rng.i64(0..5);
        let offsets = examined.iter().copied().filter(|&offset| !is_filtered_out(offset)).collect();
        self.append(ShardState::lease(key(queue), ask, invisible_ms, offsets, cursor));
        for story in self.stories[queue].values_mut() {
            if let (Story::Out { attempt, .. }, false) = (story, is_repeat) {
                attempt.clear();
            }
        }
        for &offset in &examined {
            assert!(!self.promised.contains(&(queue, offset)), "an acknowledged message came back");
            let (first_ms, failures) = match self.story(queue, offset) {
                Story::Done => panic!("a message that was done with came back"),
                Story::Waiting if is_filtered_out(offset) => {
                    self.stories[queue].insert(offset, Story::Done);
                    continue;
                }
                Story::Waiting => (now_ms, 0),
                Story::Out { first_ms, until_ms, failures, excused, attempt: earlier, .. } => {
                    assert!(until_ms <= now_ms || is_repeat, "a hidden message was given out");
                    assert!(!is_repeat || earlier == attempt, "a repeated attempt took another's message");
                    self.reached.insert(if is_repeat { "a repeated attempt" } else { "a redelivery" });
                    (first_ms, failures + u32::from(!excused && !is_repeat))
                }
            };
            let lease = self.state.leases.get(key(queue), offset).unwrap();
            assert_eq!((lease.first_popped_at_ms, lease.failures), (first_ms, failures));
            // A repeated attempt is the same consumer, which may use either receipt within one millisecond.
            self.held.retain(|held| !is_repeat || (held.queue, held.receipt.offset) != (queue, offset));
            self.deliveries += 1;
            let (until_ms, delivery) = (now_ms + invisible_ms.max(1), self.deliveries);
            let story = Story::Out {
                first_ms,
                until_ms,
                failures,
                excused: false,
                delivery,
                attempt: attempt.into(),
            };
            self.stories[queue].insert(offset, story);
            self.held.push(Held {
                queue,
                receipt: Receipt { offset, popped_at_ms: now_ms, ordered },
                delivery,
            });
        }
        if ordered {
            self.committed = self.log.len();
        }
        examined.len()
    }

    /// Without `answered`, the record is logged and its commit is still to come.
    fn ack(&mut self, Held { queue, receipt, delivery }: Held, answered: bool) {
        let verdict = self.state.judge_ack(key(queue), receipt);
        match self.story(queue, receipt.offset) {
            Story::Waiting => assert_eq!(verdict, AckVerdict::Stale),
            Story::Done => assert_eq!(verdict, AckVerdict::DoneAlready),
            Story::Out { delivery: latest, .. } if delivery == latest => {
                assert_eq!(verdict, AckVerdict::Accepted)
            }
            Story::Out { .. } if self.doubtful.contains(&delivery) => {
                assert_ne!(verdict, AckVerdict::DoneAlready)
            }
            Story::Out { .. } if receipt.ordered => {
                assert_eq!(verdict, AckVerdict::Stale);
            }
            Story::Out { .. } => assert_eq!(verdict, AckVerdict::Accepted),
        }
        if verdict == AckVerdict::Accepted {
            let change = PopChange::Done { offsets: vec![receipt.offset] };
            self.append(ShardRecord::Pop { key: key(queue), change });
            self.stories[queue].insert(receipt.offset, Story::Done);
        }
        if verdict == AckVerdict::Stale {
            self.reached.insert("a stale ack");
        } else if answered {
            self.committed = self.log.len();
            self.promised.insert((queue, receipt.offset));
        }
    }

    fn renew(&mut self, held @ Held { queue, receipt, delivery }: Held) {
        let story = self.story(queue, receipt.offset);
        let invisible_ms = match story {
            Story::Out { until_ms, .. } if until_ms > self.now_ms && self.rng.bool() => {
                self.reached.insert("a renewal to the same deadline");
                until_ms - self.now_ms
            }
            _ => 10 * self.rng.i64(0..8),
        };
        let excuse = self.rng.u8(..4) == 0;
        let renewed = self.state.renew(key(queue), receipt, self.now_ms, invisible_ms, excuse);
        if !self.doubtful.contains(&delivery) {
            let is_latest = matches!(story, Story::Out { delivery: latest, .. } if latest == delivery);
            assert_eq!(renewed.is_some(), is_latest);
        }
        let Some((record, renewal)) = renewed else { return };
        self.append(record);
        self.committed = self.log.len();
        let Some(Story::Out { until_ms, excused, .. }) = self.stories[queue].get_mut(&receipt.offset) else {
            panic!("a message that is not out was renewed");
        };
        (*until_ms, *excused) = (renewal.popped_at_ms + renewal.invisible_ms, excuse);
        let asked_ms = self.now_ms + invisible_ms.max(1);
        assert!(*until_ms == asked_ms || (self.is_clock_erratic && *until_ms > asked_ms));
        self.held.push(Held { receipt: Receipt { popped_at_ms: renewal.popped_at_ms, ..receipt }, ..held });
    }

    /// A pull consumer, or retention, moves the offset on.
    fn skip(&mut self, queue: usize) {
        let offset = self.ends[queue].min(self.state.offset(key(queue)).unwrap_or(0) + self.rng.u64(1..4));
        self.append(ShardRecord::Offset { key: key(queue), offset });
        self.stories[queue].extend((0..offset).map(|offset| (offset, Story::Done)));
    }

    fn snapshot(&mut self) {
        self.log = self.state.records().map(|record| (record.encode(), Stories::default())).collect();
        self.committed = self.log.len();
    }

    fn crash(&mut self) {
        let kept = self.rng.usize(self.committed..=self.log.len());
        if let Some((_, before)) = self.log.drain(kept..).next() {
            self.stories = before;
            self.reached.insert("a lost tail");
        }
        for Held { queue, receipt, delivery } in self.held.clone() {
            match self.story(queue, receipt.offset) {
                Story::Out { delivery: latest, .. } if latest >= delivery => {}
                Story::Done => {}
                _ => _ = self.doubtful.insert(delivery),
            }
        }
        (self.state, self.committed) = (ShardState::default(), kept);
        self.log.iter().for_each(|(record, _)| self.state.apply(record).unwrap());
    }

    fn step(&mut self) {
        let queue = self.rng.usize(..QUEUES);
        let recent = self.held.len().saturating_sub(if self.rng.bool() { 8 } else { usize::MAX });
        let held = self.rng.choice(&self.held[recent..]).copied();
        let (attempt, answered) = (["", "a", "b", "c"][self.rng.usize(..4)], self.rng.bool());
        let attempt = if self.is_clock_erratic { "" } else { attempt };
        match (self.rng.u8(..100), held) {
            (0..10, _) => self.ends[queue] += self.rng.u64(1..8),
            (10..40, _) => _ = self.receive(queue, attempt),
            (40..65, Some(held)) => self.ack(held, answered),
            (65..77, Some(held)) => self.renew(held),
            (77..78, _) if self.is_clock_erratic => {
                self.now_ms -= self.rng.i64(1..40);
                self.doubtful.extend(0..=self.deliveries);
            }
            (77..89, _) => self.now_ms += self.rng.i64(0..12),
            (89..90, _) => self.skip(queue),
            (90..92, _) => self.snapshot(),
            _ => self.crash(),
        }
        assert!(self.state.leases.weight() <= LEASES_MAX);
        for queue in 0..QUEUES {
            let first_undone = (0..).find(|&offset| self.story(queue, offset) != Story::Done);
            assert_eq!(self.state.offset(key(queue)).or(Some(0)), first_undone);
        }
    }

    /// Consumers that behave now get every message that is left.
    fn drain(&mut self) {
        self.now_ms += 1000;
        self.held.clear();
        for queue in 0..QUEUES {
            while self.receive(queue, "") > 0 {
                std::mem::take(&mut self.held).into_iter().for_each(|held| self.ack(held, true));
            }
            assert!((0..self.ends[queue]).all(|offset| self.story(queue, offset) == Story::Done));
            assert_eq!(self.state.offset(key(queue)).unwrap_or(0), self.ends[queue]);
        }
        assert_eq!(self.state.leases.weight(), 0);
    }
}

#[test]
fn every_unacked_message_returns_and_no_acked_one_does() {
    let chosen = std::env::var("POP_SEED").ok().map(|seed| seed.parse().expect("POP_SEED is a number"));
    let mut reached = BTreeSet::new();
    for seed in chosen.map_or(0..SEEDS, |seed| seed..seed + 1) {
        println!("POP_SEED={seed}");
        let mut world =
            World { rng: Rng::with_seed(seed), is_clock_erratic: seed % 3 == 0, ..World::default() };
        (0..STEPS).for_each(|_| world.step());
        world.drain();
        reached.extend(world.reached);
    }
    assert!(chosen.is_some() || reached.len() == 6, "the seeds only reached {reached:?}");
}
