//! Faults that a seed once found, each reduced to its cause. A seed takes another course whenever
//! the store's I/O changes; these do not.

use super::executor::World;
use super::life::PATIENCE_STEPS;
use super::process::Process;
use super::scenario::Scenario;
use crate::file::Kind;

/// One life with no faults but those that `work` causes, in which each group of messages fills a segment.
fn live(scenario: &mut Scenario, work: impl AsyncFnOnce(&Process) + 'static) {
    let mut life = scenario.begin_life();
    scenario.options.segment_entries_max = 1;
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
