//! Faults in a set order, each of which has cost some replicated log its data. The seed decides the rest.

use std::rc::Rc;
use std::time::Duration;

use rmq_sim::Tally;
use rmq_wire::body::TopicConfig;

use super::controller::CONTROLLER;
use super::node::Outage;
use super::{Mode, Shape, files, stage};
use crate::Flush;
use crate::sim::letter::Address;
use crate::sim::process::Process;
use crate::sim::producers::Order;

/// It goes on taking sends while another is elected. With two members, either may commit alone.
pub fn a_master_is_isolated(seed: u64, tracing: bool) -> Tally {
    let pair = Shape { size: 2, mode: Mode::Elected { copies_min: 1 }, ..Shape::TRIO };
    stage(seed, tracing, Some([pair, Shape::TRIO][seed as usize % 2]), async |group| {
        let [master] = group.form().await;
        group.isolate(master);
        group.await_successor(master).await;
        group.await_sends(8).await;
        group.make_peace().await;
    })
}

/// The new master cannot reach the third member, and dies too.
pub fn a_successor_is_alone(seed: u64, tracing: bool) -> Tally {
    stage(seed, tracing, Some(Shape::TRIO), async |group| {
        let [master, one, other] = group.form().await;
        group.part(one.host, other.host);
        group.take_down(master, Outage::Kill, Duration::from_secs(4));
        let successor = group.await_successor(master).await;
        group.wait(2000).await;
        group.cut_power(successor, 4000);
        group.wait(4000).await;
        group.make_peace().await;
    })
}

/// One member has missed the last sends, and then for a while it is the only one up.
pub fn only_a_laggard_is_left(seed: u64, tracing: bool) -> Tally {
    stage(seed, tracing, Some(Shape::TRIO), async |group| {
        let [master, follower, laggard] = group.form().await;
        group.part(master.host, laggard.host);
        group.wait(500).await;
        group.await_sends(8).await;
        [master, follower].into_iter().for_each(|node| group.cut_power(node, 4000));
        group.wait(4000).await;
        group.make_peace().await;
    })
}

/// All machines lose power, the controller's too, and the master is the last to return.
pub fn the_power_fails_everywhere(seed: u64, tracing: bool) -> Tally {
    stage(seed, tracing, Some(Shape::TRIO), async |group| {
        let [master, one, other] = group.form().await;
        [one, other].into_iter().for_each(|node| group.cut_power(node, 100));
        group.cut_power(master, 4000);
        group.controller.forget_voices();
        group.await_successor(master).await;
        group.await_sends(8).await;
        group.make_peace().await;
    })
}

/// The master is back at once with an empty disk, while the others are down.
pub fn a_wiped_master_returns_first(seed: u64, tracing: bool) -> Tally {
    stage(seed, tracing, Some(Shape::TRIO), async |group| {
        let [master, one, other] = group.form().await;
        [one, other].into_iter().for_each(|node| group.cut_power(node, 2000));
        group.take_down(master, Outage::Wipe, Duration::ZERO);
        group.wait(2000).await;
        group.make_peace().await;
    })
}

/// Under `ASYNC_FLUSH` it has lost what its followers still have.
pub fn a_master_that_never_synced_returns_at_once(seed: u64, tracing: bool) -> Tally {
    let flush = Flush::Async { interval: Duration::from_secs(5) };
    stage(seed, tracing, Some(Shape { flush, ..Shape::TRIO }), async |group| {
        let [master] = group.form().await;
        group.cut_power(master, 0);
        group.await_sends(8).await;
        group.make_peace().await;
    })
}

/// A member restarts, and hears first from a deposed controller, whose master still lives. Then it is elected.
pub fn an_old_term_comes_back(seed: u64, tracing: bool) -> Tally {
    stage(seed, tracing, Some(Shape::TRIO), async |group| {
        let [old, one, other] = group.form().await;
        let stale = old.supervisor().and_then(|it| it.assignment.borrow().clone()).expect("an assignment");
        group.isolate(old);
        group.freeze(old, Duration::from_secs(5));
        let new = group.await_successor(old).await;
        let member = if new.host == one.host { other } else { one };
        group.await_sends(8).await;

        group.cut_power(new, 9000);
        group.cut_power(member, 0);
        group.network.heal();
        [old, member].into_iter().for_each(|node| group.part(node.host, CONTROLLER));
        group.wait(10).await;
        member.supervisor().expect("a node that is up").assign(&stale);
        group.wait(4000).await;
        group.network.heal();
        group.wait(5000).await;
        group.make_peace().await;
    })
}

/// A deposed master loses power while it cuts its tail off, or just after. Then it leads again.
pub fn the_power_fails_in_a_cut(seed: u64, tracing: bool) -> Tally {
    stage(seed, tracing, Some(Shape::TRIO), async |group| {
        let [old] = group.form().await;
        group.isolate(old);
        group.await_successor(old).await;
        group.await_sends(8).await;
        group.network.heal();
        let (deadline, step) = (group.world.now() + Duration::from_secs(3), old.disk_latency.get());
        while group.world.now() < deadline {
            group.world.sleep(step).await;
            if files::any_ends_with(&old.media, ".cut") {
                group.world.sleep(step * group.world.skewed(100) as u32).await;
                group.world.count("crashes in a cut");
                group.cut_power(old, 0);
                break;
            }
        }
        group.form::<1>().await;
        while group.master().is_none_or(|master| master.host != old.host) {
            group.elect(Some(old.host.into()));
            group.wait(500).await;
        }
        group.await_sends(8).await;
        group.make_peace().await;
    })
}

/// The master is lost just after it has acknowledged a new topic.
pub fn a_topic_is_made_just_before_a_failover(seed: u64, tracing: bool) -> Tally {
    stage(seed, tracing, Some(Shape::TRIO), async |group| {
        let [master] = group.form().await;
        let made = master.life().expect("a master").ask(async |process| make_topic(process, "new").await);
        let address = made.await.expect("a healthy master");
        group.cut_power(master, 3000);
        group.run.addresses.borrow_mut().push(address);
        group.await_successor(master).await;
        group.make_peace().await;
    })
}

/// A slave's catalog lags behind its shards, and it is made the master. Its next topic takes the id of one that it missed.
pub fn a_slave_that_missed_a_topic_is_promoted(seed: u64, tracing: bool) -> Tally {
    stage(seed, tracing, Some(Shape { size: 2, mode: Mode::Alone, ..Shape::TRIO }), async |group| {
        let [master, slave] = group.form().await;
        group.stop_clients();
        let stall_end = group.world.now() + Duration::from_secs(60);
        slave.life().expect("a slave").process.machine.catalog.stalled_until.set(stall_end);
        let sent = master.life().expect("a master").ask(async |process| {
            process.send(vec![(make_topic(process, "missed").await, Order::Plain)]).await;
        });
        sent.await.expect("a healthy master");
        group.wait(500).await;

        group.cut_power(master, 60_000);
        group.cut_power(slave, 0);
        group.named_master.set(slave.host);
        group.await_that("the slave leads", || slave.life().is_some_and(|life| life.has_opened())).await;
        let bounds = slave.life().expect("a master").ask(async |process| {
            let (Address { topic, queue }, core) = (make_topic(process, "new").await, process.core());
            core.bounds(core.queue(&topic, queue).expect("a queue")).await
        });
        assert_eq!(
            bounds.await.expect("a healthy master").max_offset,
            0,
            "a new topic has another's messages"
        );
    })
}

async fn make_topic(process: &Rc<Process>, name: &str) -> Address {
    process.core().put_topic(TopicConfig::new(name, 1)).await.expect("a healthy catalog");
    Address { topic: name.into(), queue: 0 }
}
