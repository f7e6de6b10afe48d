//! Faults that were once in the product, each reduced to its cause.

use std::time::Duration;

use super::node::Outage;
use super::tests::tell;
use super::{Mode, Shape, stage};
use crate::Flush;

const PAIR: Shape = Shape { size: 2, mode: Mode::Fixed, ..Shape::TRIO };

#[test]
fn a_log_that_takes_seconds_to_open_is_still_cut() {
    tell("takes_seconds_to_open", 1, |seed, tracing| {
        stage(seed, tracing, Some(Shape::TRIO), async |group| {
            let [old] = group.form().await;
            old.disk_latency.set(Duration::from_millis(100));
            group.isolate(old);
            group.await_successor(old).await;
            group.make_peace().await;
        })
    });
}

/// Its retention waits for a commit, which waits for the follower, whose copy must not wait for retention.
#[test]
fn a_stalled_master_gives_a_wiped_follower_its_files() {
    tell("a_stalled_master_gives", 1, |seed, tracing| {
        let shape = Shape { size: 2, ..Shape::TRIO };
        stage(seed, tracing, Some(shape), async |group| {
            let [master, follower] = group.form().await;
            group.await_segments(master, 14).await;
            group.take_down(follower, Outage::Wipe, Duration::from_secs(3));
            group.age_all_messages();
            group.wait(3000).await;
            group.make_peace().await;
        })
    });
}

#[test]
fn a_full_follower_frees_its_disk_once_retention_has_passed_it() {
    tell("a_full_follower_frees", 2, |seed, tracing| {
        stage(seed, tracing, Some(Shape { mode: Mode::Alone, ..PAIR }), async |group| {
            let [_, slave] = group.form().await;
            slave.shard_bytes_max.set(Some(700 << 10));
            group.take_down(slave, Outage::Kill, Duration::ZERO);
            while !slave.life().is_some_and(|it| it.process.was_full()) {
                group.await_sends(50).await;
            }
            for _ in 0..2 {
                group.await_sends(300).await;
            }
            group.stop_clients();
            group.wait(1000).await;
            group.age_all_messages();
            group.until(async || group.compare_copies().await).await;
        })
    });
}

/// What the slave holds beyond its master was never durable there, so it may be given up.
#[test]
fn a_restarted_slave_follows_a_master_that_lost_its_unsynced_tail() {
    tell("a_restarted_slave_follows", 2, |seed, tracing| {
        let flush = Flush::Async { interval: Duration::from_secs(60) };
        stage(seed, tracing, Some(Shape { flush, ..PAIR }), async |group| {
            let [master, slave] = group.form().await;
            group.await_segments(slave, 10).await;
            group.cut_power(master, 3000);
            group.take_down(slave, Outage::Kill, Duration::ZERO);
            group.wait(3000).await;
            group.make_peace().await;
        })
    });
}
