//! A simulation of a static topic on three brokers, whose queues move while clients use them, and while brokers and
//! the tool that moves them die. See `docs/testing.md`.

mod clients;
mod cluster;
mod tool;

use std::rc::Rc;
use std::time::Duration;

use cluster::{Cluster, NAMES, TOPIC};
use rmq_sim::seeds::Simulation;
use rmq_sim::{Executor, Tally};
use rmq_wire::body::TopicConfig;

use super::{Bug, hunt};

const QUEUE_COUNT: u32 = 3;
/// A seed that takes more polls than this will never end.
const STEPS_MAX: u64 = 5_000_000;

fn simulate(seed: u64, tracing: bool) -> Tally {
    let cluster = Cluster::new(seed, tracing);
    let mut executor = Executor::new(cluster.world.clone());
    let ended = executor.run(STEPS_MAX, cluster.clone().live());
    (0..NAMES.len()).for_each(|index| cluster.kill(index));
    drop(executor);
    assert!(ended.is_some(), "stuck: work that should have ended");
    cluster.world.tally.take()
}

impl Cluster {
    async fn live(self: Rc<Self>) {
        let world = &self.world;
        (0..NAMES.len()).for_each(|index| self.launch(index));
        self.create().await;
        for id in 0..QUEUE_COUNT {
            (0..2).for_each(|_| world.spawn(self.clone().produce(id)));
            world.spawn(self.clone().consume(id));
        }
        let faults = async {
            for _ in 0..world.pick(&[0, 2, 5]) {
                self.pause(400).await;
                self.crash(world.below(NAMES.len())).await;
            }
        };
        let moves = async {
            for _ in 0..4 {
                self.pause(150).await;
                self.remap().await;
            }
        };
        futures_lite::future::zip(faults, moves).await;

        self.is_ending.set(true);
        self.settled_mappings().await;
        self.until(async || self.ledger.borrow().is_all_seen().then_some(())).await;
        world.sleep(Duration::from_secs(1)).await;
        self.check_fences().await;
        for id in 0..QUEUE_COUNT {
            self.check_searches(id).await;
        }
        self.expire().await;
    }

    /// Once all messages have gone, each queue is one item, and a group that has been away is where it was.
    async fn expire(self: &Rc<Self>) {
        for name in NAMES {
            let shorten = async |core: &Rc<crate::Core>, _: &Rc<Self>| {
                let attributes = [("+reserve.time".into(), "1h".into())].into();
                core.put_topic(TopicConfig { attributes, ..core.topic_config(TOPIC)? }).await
            };
            self.on(name, shorten).await.expect("a broker at peace");
        }
        self.run.clock.step(2 * 3_600_000);
        let is_short = async || {
            let details = self.settled_mappings().await;
            details
                .iter()
                .flat_map(|it| it.1.hosted_queues.values())
                .all(|items| items.len() == 1)
                .then_some(())
        };
        self.until(is_short).await;
        for id in 0..QUEUE_COUNT {
            self.check_absentee(id).await;
        }
    }
}

const SIMULATION: Simulation = Simulation { package: "rmq-broker", test: "logical_queues_keep", simulate };

#[test]
fn logical_queues_keep_their_messages_in_order_through_moves() {
    let events = [
        "kills",
        "late messages forwarded",
        "moves finished",
        "moves abandoned",
        "pulls from another broker",
        "rewinds",
        "sends refused at a fence",
        "sends refused in a move",
    ];
    SIMULATION.check(0..4, &events);
}

#[test]
fn a_send_past_the_fence_is_caught() {
    hunt(&SIMULATION, 100, Bug::SkipFence);
}

#[test]
fn an_end_told_too_early_is_caught() {
    hunt(&SIMULATION, 100, Bug::ReadFenceEarly);
}

#[test]
fn a_timer_past_the_fence_is_caught() {
    hunt(&SIMULATION, 100, Bug::ReleasePastFence);
}
