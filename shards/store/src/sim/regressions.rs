//! Faults that a seed once found, each reduced to its cause. A seed takes another course whenever
//! the store's I/O changes; these do not.

use std::pin::pin;
use std::time::Duration;

use futures_lite::future::poll_once;
use rmq_sim::World;

use super::life::PATIENCE_STEPS;
use super::orders::Orders;
use super::process::Process;
use super::scenario::Scenario;
use crate::checkpoint::Resume;
use crate::file::Kind;
use crate::replication::{Intake, ShipError};
use crate::{Drafts, Flush, Limit, QueueKey, ReadRequest, Rule, StoreError};

const QUEUE: QueueKey = QueueKey { topic: 0, queue: 0 };

/// One life with no faults but those that `work` causes, in which each group of messages fills a segment.
pub fn live(scenario: &mut Scenario, work: impl AsyncFnOnce(&Process) + 'static) {
    live_with(scenario, 1, work);
}

fn live_with(
    scenario: &mut Scenario,
    segment_entries_max: usize,
    work: impl AsyncFnOnce(&Process) + 'static,
) {
    let mut life = scenario.begin_life();
    (scenario.options.segment_entries_max, scenario.options.index_cache_bytes) =
        (segment_entries_max, 16 << 20);
    (scenario.options.segment_bytes, scenario.options.flush) = (128 << 10, Flush::Sync);
    let process = scenario.open(&mut life, PATIENCE_STEPS).unwrap().unwrap();
    let server = process.clone();
    process.world.spawn(async move { panic!("the store ended: {}", server.store.run().await) });
    life.finish("a regression test", async move {
        process.acknowledge(process.begin_epoch()).await;
        work(&process).await;
    });
}

#[test]
fn store_times_do_not_go_back_after_a_restart_into_an_empty_segment() {
    let mut scenario = Scenario::new(World::new(0, false));
    live(&mut scenario, async |process| {
        process.append_messages_at(5000).unwrap();
        process.acknowledge(process.append_state().unwrap()).await;
    });
    live(&mut scenario, async |process| {
        process.acknowledge(process.append_messages_at(4000).unwrap()).await;
        process.read_back(0, |error| panic!("{error}")).await;
    });
}

#[test]
fn a_mark_that_was_cut_short_can_be_written_on_a_full_disk() {
    let mut scenario = Scenario::new(World::new(0, false));
    live(&mut scenario, async |_| {});
    let mark = Kind::Mark.name(scenario.options.log.first_position());
    scenario.media.borrow().visible[&mark].borrow_mut().cut(100);
    live(&mut scenario, async |process| {
        process.disk.full.set(true);
        process.store.flush().await.unwrap();
    });
}

/// Stores messages in [`QUEUE`], and seals their segments.
async fn send_and_seal(process: &Process) {
    while process.run.model.borrow().queues[&QUEUE].is_empty() {
        process.append_messages_at(5000).unwrap();
    }
    process.store.derived.hasten_snapshot();
    process.acknowledge(process.append_state().unwrap()).await;
    process.store.checkpoints_saved().await;
}

fn orders_at(process: &Process, now_ms: i64) -> Orders {
    Orders::new(now_ms, process.run.rules.borrow().clone())
}

#[test]
fn a_flush_ends_after_retention_has_ended_the_open_segment() {
    live(&mut Scenario::new(World::new(0, false)), async |process| {
        process.append_messages().unwrap();
        process.run.all_queues().iter().for_each(|queue| process.run.set_rule(queue.topic, Rule::Deleted));
        process.store.checkpoints_saved().await;
        assert!(process.clean(orders_at(process, 0)).await.is_waiting);
        process.store.flush().await.unwrap();
    });
}

#[test]
fn a_message_that_a_reader_saw_expire_during_a_round_is_not_archived() {
    let mut scenario = Scenario::new(World::new(0, false));
    std::rc::Rc::get_mut(&mut scenario.run).unwrap().has_archive = true;
    live_with(&mut scenario, usize::MAX, async |process| {
        process.group_bytes_max.set(1024);
        process.run.queues.replace(vec![QUEUE]);
        for now_ms in [5000, 5500] {
            process.append_messages_at(now_ms).unwrap();
        }
        process.store.roll();
        process.store.checkpoints_saved().await;
        process.run.set_rule(QUEUE.topic, Rule::Own(Duration::from_secs(1)));
        process.hide_expired(QUEUE, 0).await.unwrap();
        assert_eq!(process.floor(QUEUE), process.store.bounds(QUEUE).max_offset);
        assert!(process.clean(orders_at(process, 6000)).await.cleaned.segments_rewritten > 0);
        assert_eq!(process.archive.media.borrow().names(), [""; 0]);
    });
}

#[test]
fn a_read_gives_nothing_if_its_queue_is_forgotten_and_waited_for_meanwhile() {
    let mut scenario = Scenario::new(World::new(0, false));
    live(&mut scenario, send_and_seal);
    live(&mut scenario, async |process| {
        let store = &process.store;
        store.first_stored_from(QUEUE, 0).await.unwrap();
        let limit = Limit { count: 1, bytes: 1 };
        let request = ReadRequest {
            queue: QUEUE,
            offset: 0,
            from_memory: limit,
            from_disk: limit,
            bytes_granted: usize::MAX,
        };
        let mut read = pin!(store.read(request, |_| true));
        assert!(poll_once(&mut read).await.is_none());
        process.run.set_rule(QUEUE.topic, Rule::Deleted);
        process.clean_until_done().await;
        assert_eq!(store.bounds(QUEUE).max_offset, 0);
        assert!(poll_once(store.message_committed(QUEUE, 0)).await.is_none());
        assert!(read.await.unwrap().messages.is_empty());
    });
}

#[test]
fn a_damaged_base_is_made_again_though_nothing_was_removed_yet() {
    let mut scenario = Scenario::new(World::new(0, false));
    live(&mut scenario, async |process| {
        send_and_seal(process).await;
        assert!(process.store.derived.cover(0).await.unwrap());
    });
    let cut_all = |scenario: &Scenario, extension| {
        let media = scenario.media.borrow();
        media
            .visible
            .iter()
            .filter(|file| file.0.ends_with(extension))
            .for_each(|file| file.1.borrow_mut().cut(9));
    };
    cut_all(&scenario, ".base");
    live(&mut scenario, async |process| _ = process.clean(orders_at(process, 0)).await);
    cut_all(&scenario, ".snapshot");
    live(&mut scenario, async |process| process.read_back(0, |error| panic!("{error}")).await);
}

#[test]
fn damage_before_the_record_of_a_drop_is_not_reported_as_a_lost_segment() {
    let mut scenario = Scenario::new(World::new(0, false));
    live(&mut scenario, async |process| {
        send_and_seal(process).await;
        let round = process.clean(Orders { aged_before_ms: 6000, ..orders_at(process, 6000) }).await;
        assert!(round.cleaned.segments_dropped > 0);
        process.store.flush().await.unwrap();
    });
    let open = Kind::Segment.name(Kind::Snapshot.positions(&scenario.media.borrow().names()).pop().unwrap());
    scenario.media.borrow().visible[&open].borrow_mut().cut(4100);
    let mut life = scenario.begin_life();
    let error = scenario.open(&mut life, PATIENCE_STEPS).unwrap().err().unwrap();
    assert!(matches!(&error, StoreError::Damaged { path, .. } if path.ends_with(&open)), "{error}");
}

#[test]
fn the_loss_of_the_only_segment_is_not_blamed_on_one_that_was_dropped() {
    let mut scenario = Scenario::new(World::new(0, false));
    live(&mut scenario, async |process| {
        send_and_seal(process).await;
        process.clean(Orders { aged_before_ms: 6000, ..orders_at(process, 6000) }).await;
    });
    let open = Kind::Segment.name(Kind::Snapshot.positions(&scenario.media.borrow().names()).pop().unwrap());
    scenario.media.borrow_mut().visible.retain(|name, _| !name.ends_with(".log"));
    let mut life = scenario.begin_life();
    let error = scenario.open(&mut life, PATIENCE_STEPS).unwrap().err().unwrap();
    assert!(matches!(&error, StoreError::Missing { path } if path.ends_with(&open)), "{error}");
}

#[test]
fn a_spare_segment_does_not_take_the_room_that_was_lent_to_retention() {
    live(&mut Scenario::new(World::new(0, false)), async |process| {
        let (world, disk, store) = (&process.world, &process.disk, &process.store);
        let used_bytes = || disk.media.borrow().used_bytes();
        // The first roll brings the reserve, and the second finds no room for a spare.
        for _ in 0..2 {
            store.roll();
            world.sleep(Duration::from_secs(30)).await;
            disk.capacity.set(Some(used_bytes()));
        }
        assert!(store.is_out_of_space());
        let full_bytes = used_bytes();
        for _ in 0..100 {
            let work = async {
                world.sleep(Duration::from_secs(30)).await;
                Ok(used_bytes())
            };
            assert!(store.log.lend_reserve(work).await.unwrap() < full_bytes);
            world.sleep(disk.latency * world.number(..16) as u32).await;
        }
    });
}

/// Zeros that landed later would grow the file again, and on a full disk end the store.
#[test]
fn a_segment_is_not_cut_to_size_while_zeros_are_on_their_way_to_it() {
    live(&mut Scenario::new(World::new(0, false)), async |process| {
        for _ in 0..300 {
            for _ in 0..8 {
                process.acknowledge(process.append_state().unwrap()).await;
            }
            // This much moves the zeros on.
            (0..64).for_each(|_| _ = process.append_state().unwrap());
            process.acknowledge(process.append_state().unwrap()).await;
            process.store.roll();
            process.store.checkpoints_saved().await;
        }
    });
}

/// Seals a segment whose one message is held, and gives that message's queue.
async fn hold_and_seal(process: &Process) -> QueueKey {
    let mut drafts = Drafts::default();
    drafts.begin_group(QUEUE);
    drafts.hold_group(0);
    process.draft_message(&mut drafts, QUEUE, false, b"held");
    process.store.append_messages(&mut drafts, 5000).unwrap();
    process.store.roll();
    process.store.checkpoints_saved().await;
    QueueKey::held(QUEUE.topic, 0)
}

fn has_first_segment(process: &Process) -> bool {
    process.disk.media.borrow().names().contains(&Kind::Segment.name(process.options.log.first_position()))
}

#[test]
fn a_topic_that_has_only_released_messages_is_still_erased_after_a_restart() {
    let mut scenario = Scenario::new(World::new(0, false));
    live_with(&mut scenario, usize::MAX, async |process| {
        let store = &process.store;
        store.release(hold_and_seal(process).await, u64::MAX).unwrap();
        let capture = store.derived.capture(Resume { segment: 0, chain: 0, epoch: store.epoch() });
        let queues = &store.derived.finish(&capture).await[2];
        assert_eq!(queues[..], [&[0, 0, 0, 0x80][..], &[0; 16]].concat(), "the stored form is frozen");
        store.derived.hasten_snapshot();
        store.roll();
        store.checkpoints_saved().await;
    });
    live(&mut scenario, async |process| {
        process.run.set_rule(QUEUE.topic, Rule::Deleted);
        process.clean(orders_at(process, 5000)).await;
        assert!(!has_first_segment(process));
        let queues = process.store.derived.queues.borrow();
        assert!(queues.topics.is_empty() && queues.held_topics.is_empty());
    });
}

#[test]
fn force_and_a_full_disk_do_not_wait_out_an_erase_delay_to_notice_a_release() {
    let erase_delay = Duration::from_secs(300);
    for (forced_before, later_delay) in [(u64::MAX, erase_delay), (0, Duration::ZERO)] {
        live_with(&mut Scenario::new(World::new(0, false)), usize::MAX, async move |process| {
            let queue = hold_and_seal(process).await;
            let orders = Orders { aged_before_ms: 6000, erase_delay, ..orders_at(process, 6000) };
            process.clean(orders.clone()).await;
            assert!(has_first_segment(process));
            process.store.release(queue, u64::MAX).unwrap();
            process.clean(Orders { forced_before, erase_delay: later_delay, ..orders }).await;
            assert!(!has_first_segment(process));
        });
    }
}

#[test]
fn a_follower_that_names_a_position_in_the_gap_after_an_early_roll_is_refused() {
    let mut scenario = Scenario::new(World::new(0, false));
    let mut life = scenario.begin_life();
    (scenario.options.segment_bytes, scenario.options.log_cache_bytes) = (128 << 10, 256 << 10);
    let process = scenario.open(&mut life, PATIENCE_STEPS).unwrap().unwrap();
    let server = process.clone();
    process.world.spawn(async move { panic!("the store ended: {}", server.store.run().await) });
    life.finish("a regression test", async move {
        let store = &process.store;
        process.acknowledge(process.begin_epoch()).await;
        let gap = store.appended() + 4096..store.holdings().await.segment.end;
        store.roll();
        store.sync_to(store.appended()).await;
        for position in gap.step_by(1000) {
            let mut cursor = store.cursor(position).await.unwrap();
            let read = store.read_batches(&mut cursor, &mut Vec::new()).await;
            assert!(matches!(read, Err(ShipError::Gone)), "{read:?} at {position}");
        }
    });
}

#[test]
fn a_new_shard_that_was_half_copied_opens_empty() {
    let mut scenario = Scenario::new(World::new(0, false));
    let mut life = scenario.begin_life();
    let (disk, store, log) = (life.disk.clone(), scenario.options.store, scenario.options.log);
    life.finish("a copy", async move { drop(Intake::begin(disk, store, log, 1, 0, &[]).await.unwrap()) });
    live(&mut scenario, async |process| process.acknowledge(process.append_messages_at(1).unwrap()).await);
}
