//! Faults that were found, and states that random seeds do not reach, each set up on purpose.

use std::rc::Rc;
use std::time::Duration;

use rmq_engine::shard_state::ShardRecord;
use rmq_engine::waits::{TimerId, WaitRecord};

use super::letter::{Address, Key};
use super::process::{Life, Process};
use super::producers::Order;
use super::run::Run;
use super::scenario::live_in_peace;
use crate::{BrokerError, Flush, Verdict};

const HOUR_MS: i64 = 3_600_000;

/// Nothing expires, and all bodies have one size.
fn new_run(seed: u64) -> Rc<Run> {
    let mut run = Run::new(seed, false);
    Rc::get_mut(&mut run).expect("no process yet").kept = Duration::from_secs(1 << 24);
    run.body_length.set(Some(100));
    run
}

/// A started broker with one shard.
fn begin(run: &Rc<Run>, flush: Flush) -> Life {
    begin_with_segments(run, flush, 24 << 10)
}

fn begin_with_segments(run: &Rc<Run>, flush: Flush, segment_bytes: u64) -> Life {
    let mut life = Life::begin(run, |settings| {
        (settings.cores, settings.flush, settings.segment_bytes) = (vec![0], flush, segment_bytes);
        settings.message_bytes_max = segment_bytes as usize / 2;
        (settings.flush_timeout, settings.memory_budget_bytes) = (Duration::from_secs(3600), 4 << 20);
    });
    life.finish(async |process| assert!(process.start().await && process.set_up().await.is_ok()));
    life
}

impl Process {
    fn first_queue(&self) -> Address {
        self.run.addresses.borrow()[0].clone()
    }

    async fn send_one(&self, order: Order) -> Key {
        self.send(vec![(self.first_queue(), order)]).await[0]
    }

    async fn fill_segments(&self) {
        let other_queue = self.run.addresses.borrow()[1].clone();
        self.send(vec![(other_queue, Order::Plain); 320]).await;
    }

    /// Of `keys`, after time enough for all that is due.
    async fn delivered<const N: usize>(&self, keys: [Key; N]) -> [bool; N] {
        self.world.sleep(Duration::from_secs(30)).await;
        self.read(&self.first_queue(), 0).await.expect("a readable queue");
        keys.map(|key| self.model().letters[&key].delivered.is_some())
    }
}

#[test]
fn a_verdict_on_a_lost_half_message_spares_the_one_that_took_its_position() {
    let is_reused = |seed| {
        let (run, flush) = (new_run(seed), Flush::Async { interval: Duration::from_secs(60) });
        begin(&run, Flush::Sync).end(false);
        let half = Order::Half { immunity_seconds: Some(3600) };
        let mut life = begin(&run, flush);
        let lost = life.finish(async move |process| process.send_one(half).await);
        life.end(true);
        begin(&run, flush).finish(async move |process| {
            let new = process.send_one(half).await;
            let [first, second] = [lost, new].map(|key| process.model().letters[&key].position);
            if first == second {
                assert!(!process.give_verdict(lost, Verdict::Rollback).await);
                assert!(process.give_verdict(new, Verdict::Commit).await);
                assert_eq!(process.delivered([lost, new]).await, [false, true]);
            }
            first == second
        })
    };
    assert!((0..100).any(is_reused), "no power loss freed a position");
}

#[test]
fn the_cursor_of_a_released_bucket_is_forgotten_though_no_timer_follows() {
    let run = new_run(0);
    let mut life = begin(&run, Flush::Sync);
    life.finish(async |process| {
        let (shard, timer) = (process.cores[0].shard(0), TimerId::first_at(process.clock.now_ms()));
        shard.log(Some(ShardRecord::Wait(WaitRecord::Fired(timer)))).expect("space");
        shard.settled().await;
    });
    life.end(true);
    begin(&run, Flush::Sync).finish(async |process| {
        process.world.sleep(Duration::from_secs(5)).await;
        process.model().step_clock(HOUR_MS);
        process.world.sleep(Duration::from_secs(5)).await;
        assert_eq!(process.cores[0].shard(0).store.machine().0.waits.records().next(), None);
    });
}

/// Three timers of one bucket and a later one, in a segment that no start reads.
fn store_timers(run: &Rc<Run>) -> [Key; 4] {
    let mut life = begin(run, Flush::Sync);
    let keys = life.finish(async |process| {
        process.model().step_clock((-process.clock.now_ms() - HOUR_MS).rem_euclid(1 << 20));
        let timers = [0, 1, 2, HOUR_MS].map(|ms| (process.first_queue(), Order::After { ms: HOUR_MS + ms }));
        let keys = process.send(timers.into()).await;
        process.fill_segments().await;
        process.world.sleep(Duration::from_secs(30)).await;
        keys
    });
    life.end(false);
    keys.try_into().expect("four")
}

/// Flips a bit in the message's body, or flips it back.
fn flip_a_bit(run: &Run, key: Key) {
    let position = run.model.borrow().letters[&key].position.expect("a position") as usize;
    let media = run.media[1].borrow();
    let mut segment = media.visible["0000000000000000.log"].borrow_mut();
    let byte = segment.visible[position + 150];
    segment.set_byte(position + 150, byte ^ 1);
}

/// A broker in which the second timer cannot be read, and all four have been due for hours.
fn postpone_one(run: &Rc<Run>) -> (Life, [Key; 4]) {
    let keys = store_timers(run);
    flip_a_bit(run, keys[1]);
    run.model.borrow_mut().step_clock(5 * HOUR_MS);
    run.model.borrow_mut().excuse_disorder();
    let mut life = begin(run, Flush::Sync);
    assert_eq!(life.finish(async move |process| process.delivered(keys).await), [true, false, true, true]);
    (life, keys)
}

#[test]
fn a_damaged_timer_holds_up_no_other_and_fires_once_it_can_be_read() {
    let run = new_run(1);
    let (mut life, keys) = postpone_one(&run);
    life.finish(async move |process| {
        // So that a snapshot holds it.
        process.fill_segments().await;
        let later = process.send_one(Order::After { ms: 100 }).await;
        assert_eq!(process.delivered([keys[1], later]).await, [false, true]);

        let handle =
            process.model().change(keys[1], |letter| letter.timer().handle.clone()).expect("a handle");
        let recalled = process.core().recall(&process.first_queue().topic, &handle).await;
        assert!(matches!(recalled, Err(BrokerError::Unreadable)), "{recalled:?}");
    });
    life.end(true);

    flip_a_bit(&run, keys[1]);
    let mut life = begin(&run, Flush::Sync);
    assert_eq!(life.finish(async move |process| process.delivered(keys).await), [true; 4]);
    life.end(true);
    live_in_peace(&run);
}

#[test]
fn a_damaged_timer_leaves_with_its_topic() {
    let run = new_run(2);
    postpone_one(&run).0.finish(async |process| {
        let shard = process.cores[0].shard(0);
        assert_eq!(shard.store.held_queue_count(), 1);
        assert!(process.core().delete_topic(&process.first_queue().topic).await.expect("a healthy catalog"));
        process.world.sleep(Duration::from_secs(30)).await;
        assert_eq!((shard.store.held_queue_count(), shard.store.machine().0.waits.records().count()), (0, 0));
    });
}

#[test]
fn a_timer_that_outgrows_the_segments_holds_up_no_other_and_fires_once_they_grow() {
    let run = new_run(3);
    let mut life = begin_with_segments(&run, Flush::Sync, 128 << 10);
    let keys = life.finish(async |process| {
        process.run.body_length.set(Some(40 << 10));
        let large = process.send_one(Order::After { ms: HOUR_MS }).await;
        process.run.body_length.set(Some(100));
        [large, process.send_one(Order::After { ms: HOUR_MS }).await]
    });
    life.end(false);
    run.model.borrow_mut().step_clock(2 * HOUR_MS);
    for (segment_bytes, expected) in [(24 << 10, [false, true]), (128 << 10, [true, true])] {
        let mut life = begin_with_segments(&run, Flush::Sync, segment_bytes);
        assert_eq!(life.finish(async move |process| process.delivered(keys).await), expected);
        life.end(true);
    }
}
