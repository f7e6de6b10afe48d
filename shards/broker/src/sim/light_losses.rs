//! Short lives of two shards that lose their unsynced tails apart, which the full workload seldom brings about.

use std::rc::Rc;
use std::time::Duration;

use rmq_sim::Tally;
use rmq_sim::seeds::Simulation;

use super::process::Life;
use super::producers::Order;
use super::run::Run;
use super::{Bug, hunt};
use crate::Flush;

const SIMULATION: Simulation = Simulation { package: "rmq-broker", test: "light_queues_outlast", simulate };

fn simulate(seed: u64, tracing: bool) -> Tally {
    let mut run = Run::new(seed, tracing);
    Rc::get_mut(&mut run).expect("no process yet").kept = Duration::from_secs(1 << 24);
    run.body_length.set(Some(100));
    run.dispatches.set(true);
    for life in (0..12).rev() {
        let is_last = life == 0;
        let mut life = Life::begin(&run, |settings| {
            (settings.cores, settings.flush) =
                (vec![0; 2], Flush::Async { interval: Duration::from_secs(3600) });
            (settings.flush_timeout, settings.memory_budget_bytes) = (Duration::from_secs(3600), 4 << 20);
            (settings.segment_bytes, settings.retention.period) = (128 << 10, Duration::from_secs(3600));
        });
        life.finish(async move |process| {
            assert!(process.start().await && process.set_up().await.is_ok());
            let address = process.run.addresses.borrow()[0].clone();
            for _ in 0..process.world.number(1..6) {
                // With the next id, which names no light queue, left out.
                process.send(vec![(address.clone(), Order::Plain)]).await;
                process.model().new_key(0);
            }
            if process.world.one_in(4) {
                process.world.sleep(Duration::from_millis(400)).await;
            }
            if is_last {
                process.audit_queues().await;
            }
        });
        life.end(!run.world.one_in(4));
    }
    run.world.tally.take()
}

#[test]
fn light_queues_outlast_power_losses_under_async_flush() {
    SIMULATION.check(0..12, &["answers put in doubt", "messages read from light queues"]);
}

#[test]
fn each_planted_bug_of_light_queues_is_caught() {
    use Bug::*;
    for bug in
        [AnswerBeforePointers, RepeatPointers, TrustLostPositions, ReleaseBeforeSync, FollowStalePointer]
    {
        hunt(&SIMULATION, 150, bug);
    }
}
