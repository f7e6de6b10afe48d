//! One seed: many lives of one broker, each with its own settings, clients, faults and end.

use std::cell::Cell;
use std::rc::Rc;

use rmq_engine::catalog::RESERVE_TIME;
use rmq_sim::{Tally, fill_and_free};
use rmq_wire::body::TopicConfig;

use super::leases::Group;
use super::letter::Address;
use super::process::{Life, PATIENCE_STEPS, Process};
use super::readers::READER_GROUP;
use super::run::Run;
use crate::BrokerError;

/// One of them has a `reserve.time`, and the last is deleted now and then.
const TOPIC_COUNT: usize = 3;

/// Panics at the first broken promise.
pub fn simulate(seed: u64, tracing: bool) -> Tally {
    let run = Run::new(seed, tracing);
    run.dispatches.set(seed % 2 == 1);
    for _ in 0..run.world.number(3..14) {
        live_with_faults(&run);
    }
    live_in_peace(&run);
    run.world.tally.take()
}

fn live_with_faults(run: &Rc<Run>) {
    let (mut life, world) = (Life::begin(run, |_| {}), &run.world);
    let process = life.process.clone();
    match world.below(6) {
        0 | 1 => run.step_to_a_bucket(process.tick),
        2 => run.model.borrow_mut().step_clock(world.skewed(2 << 20) as i64),
        _ => {}
    }
    let (failure_odds, fills_up) = (world.pick(&[30, 300]), Rc::new(Cell::new(world.one_in(5))));
    for disk in process.disks().filter(|_| !world.one_in(3)) {
        world.spawn(fill_and_free(disk.clone(), fills_up.clone()));
    }
    drop(process);

    let steps = if world.one_in(10) { world.number(..300) } else { PATIENCE_STEPS };
    let has_started =
        life.run(steps, async |process| process.start().await && process.set_up().await.is_ok());
    if has_started == Some(true) {
        if world.one_in(5) {
            life.process.disks().for_each(|disk| disk.failure_odds.set(Some(failure_odds)));
        }
        if world.one_in(6) {
            life.process.disks().for_each(|disk| disk.read_failure_odds.set(Some(world.pick(&[1, 2, 6]))));
        }
        life.process.serve();
        let steps = world.number(..if world.one_in(3) { 400 } else { 4000 });
        life.run(steps, async |_| std::future::pending::<()>().await);
        if !life.process.has_failed() && world.one_in(5) {
            fills_up.set(false);
            life.finish(async |process| {
                process.wind_down().await;
                process.audit_queues().await;
                if process.world.one_in(2) {
                    process.audit_leases().await;
                }
            });
        }
    } else {
        world.count("lives that ended in their start");
    }
    life.end(world.one_in(2));
}

/// With no faults, the broker starts and gives all that it ever promised.
pub fn live_in_peace(run: &Rc<Run>) {
    Life::begin(run, |_| {}).finish(async |process| {
        assert!(process.start().await);
        process.set_up().await.expect("a healthy catalog");
        process.audit_all().await;
    });
}

impl Process {
    /// Finishes whatever change of the topics an earlier life had begun.
    pub async fn set_up(&self) -> Result<(), BrokerError> {
        let core = self.core();
        let changes = async {
            for group in Group::ALL.map(Group::name).into_iter().chain([READER_GROUP]) {
                core.ensure_group(group).await?;
            }
            let deleted = self.model().deleted_topics.clone();
            for topic in &deleted {
                core.delete_topic(topic).await?;
            }
            while (self.run.topic_count.get() as usize) < TOPIC_COUNT + deleted.len() {
                let number = self.run.topic_count.get();
                let (topic, queue_count) = (Rc::<str>::from(format!("topic-{number}")), 1 + (number + 2) % 3);
                let mut config = TopicConfig::new(&*topic, queue_count);
                if number == 1 {
                    config
                        .attributes
                        .insert(format!("+{RESERVE_TIME}"), format!("{}s", self.run.kept.as_secs()));
                }
                core.put_topic(config).await?;
                let queues = (0..queue_count as i32).map(|queue| Address { topic: topic.clone(), queue });
                self.run.addresses.borrow_mut().extend(queues);
                self.run.topic_count.set(number + 1);
            }
            Ok(())
        };
        changes.await.inspect_err(|error| self.excuse(error))
    }

    async fn replace_a_topic(&self) {
        let last = self.run.addresses.borrow().last().expect("a queue").topic.clone();
        if self.run.topic_count.get() as usize == TOPIC_COUNT + self.model().deleted_topics.len() {
            self.world.trace(format_args!("delete {last}"));
            self.world.count("topics deleted");
            self.run.addresses.borrow_mut().retain(|address| address.topic != last);
            self.model().deleted_topics.insert(last);
        }
        let _ = self.set_up().await;
    }

    fn step_the_clock(&self) {
        let world = &self.world;
        let by_ms = if world.one_in(6) { world.skewed(3 << 20) as i64 } else { self.span_ms(4000) };
        match world.below(8) {
            0 => self.run.step_to_a_bucket(self.tick),
            1..=3 => self.model().step_clock(-by_ms),
            _ => self.model().step_clock(by_ms),
        }
    }

    /// Starts this life's clients. Each kind is left out now and then, so that its work piles up for a later life.
    pub fn serve(self: &Rc<Self>) {
        let world = &self.world;
        let some = |count_max| 0..world.number(..=count_max);
        let pause = || world.pick(&[4, 16, 64]);
        some(3).for_each(|_| self.repeat(pause(), async |process| process.send_some().await));
        some(3).for_each(|_| self.repeat(pause(), async |process| process.give_a_verdict().await));
        some(2).for_each(|_| world.spawn(self.clone().answer_checks(world.pick(&[1, 3, 100]))));
        some(2).for_each(|_| self.repeat(2 * pause(), async |process| process.recall_one().await));
        some(2).for_each(|_| self.repeat(pause(), async |process| process.read_some().await));
        some(1).for_each(|_| self.repeat(pause(), async |process| process.look_one_up().await));
        some(1).for_each(|_| self.repeat(pause(), async |process| process.send_one_back().await));
        some(1).for_each(|_| self.repeat(pause(), async |process| process.resume_one().await));
        some(4).for_each(|_| self.repeat(pause(), async |process| process.receive_some().await));
        some(2).for_each(|_| self.repeat(pause(), async |process| process.ack_some().await));
        some(2).for_each(|_| self.repeat(pause(), async |process| process.renew_one().await));
        some(1).for_each(|_| self.repeat(world.pick(&[30, 300]), async |process| process.step_the_clock()));
        some(1).for_each(|_| self.repeat(200, async |process| process.flush().await));
        if self.run.dispatches.get() {
            some(2).for_each(|_| self.repeat(pause(), async |process| process.read_some_light().await));
        }
        if world.one_in(5) {
            self.repeat(300, async |process| process.replace_a_topic().await);
        }
    }
}
