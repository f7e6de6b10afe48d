//! The steps of which stories are made.

use std::time::Duration;

use rmq_sim::Host;

use super::controller::CONTROLLER;
use super::node::{Node, Outage};
use super::{Group, files};

impl Group {
    pub async fn wait(&self, ms: u64) {
        self.world.sleep(Duration::from_millis(ms)).await;
    }

    /// Waits until all are in sync and the clients have been at work. Gives the master, and then its followers.
    pub async fn form<const SIZE: usize>(&self) -> [&Node; SIZE] {
        self.until(async || self.settled_lives().await.map(drop)).await;
        self.await_sends(8).await;
        let master = self.master().expect("a master");
        let followers = self.nodes.iter().filter(|node| node.host != master.host);
        let nodes = Vec::from_iter([master].into_iter().chain(followers));
        std::array::from_fn(|index| nodes[index])
    }

    /// Until so many more are acknowledged.
    pub async fn await_sends(&self, count: usize) {
        let acknowledged =
            || self.run.model.borrow().letters.values().filter(|it| it.stored.is_certain()).count();
        let goal = acknowledged() + count;
        self.await_that("sends are acknowledged", || acknowledged() >= goal).await;
    }

    pub async fn await_that(&self, what: &str, is_so: impl Fn() -> bool) {
        self.until(async || is_so().then_some(()).ok_or_else(|| format!("waited until {what}"))).await;
    }

    /// Until another than `old` has been launched as the master.
    pub async fn await_successor(&self, old: &Node) -> &Node {
        self.await_that("there is a new master", || self.master().is_some_and(|new| new.host != old.host))
            .await;
        self.master().expect("a master")
    }

    /// Until the node has so many segments, over all its shards.
    pub async fn await_segments(&self, node: &Node, count: usize) {
        self.await_that("segments fill up", || files::segment_count(&node.media[1..]) >= count).await;
    }

    /// In both directions.
    pub fn part(&self, one: Host, other: Host) {
        self.world.trace(format_args!("FAULT: nothing passes between {one} and {other}"));
        self.network.sever(one, other);
        self.network.sever(other, one);
    }

    /// From all but its clients.
    pub fn isolate(&self, node: &Node) {
        let others = (CONTROLLER..=self.nodes.len() as Host).filter(|&other| other != node.host);
        others.for_each(|other| self.part(node.host, other));
    }

    pub fn cut_power(&self, node: &Node, for_ms: u64) {
        self.take_down(node, Outage::PowerCut, Duration::from_millis(for_ms));
    }

    /// Every message that has been sent is due for removal.
    pub fn age_all_messages(&self) {
        self.run.model.borrow_mut().step_clock(2 * self.shape.kept.as_millis() as i64);
    }
}
