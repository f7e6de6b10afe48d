//! What goes wrong, and when.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use rmq_sim::{Host, fill_and_free};

use super::controller::CONTROLLER;
use super::node::{Node, Outage};
use super::{Group, Mode, files};
use crate::Flush;

/// No fault lasts this long, and the controller has acted on it by then.
pub const AFTERMATH: Duration = Duration::from_secs(8);

impl Group {
    pub async fn suffer(self: &Rc<Self>) {
        let world = &self.world;
        // Most seeds let the group form first.
        self.pause(if world.one_in(4) { 300 } else { 3000 }).await;
        for _ in 0..world.number(6..20) {
            self.strike().await;
            self.pause(world.pick(&[30, 300, 1500, 1500, 4000])).await;
            if world.one_in(3) {
                world.trace(format_args!("FAULT: the partitions heal"));
                self.network.heal();
            }
        }
    }

    async fn strike(self: &Rc<Self>) {
        let (world, node) = (&self.world, self.pick_node());
        match world.below(16) {
            0 | 1 => self.crash(node, Outage::Kill),
            2 | 3 => self.crash(node, Outage::PowerCut),
            4 => {
                world.count("power cuts on all nodes");
                self.nodes.iter().for_each(|node| self.crash(node, Outage::PowerCut));
            }
            5 | 6 => self.split(node),
            7 => self.freeze(node, self.span()),
            8 => self.network.reset_one_in(world.pick(&[1, 4])),
            9 if world.one_in(3) => self.stall_a_disk(node),
            9 => self.spoil_disks(node),
            10 | 11 => self.harm(node, world.pick(&[Outage::Damage, Outage::Wipe])),
            12 if self.is_elected() => self.elect(world.pick(&[None, Some(node.host.into())])),
            13 if self.is_elected() && world.one_in(4) => self.controller.forget_voices(),
            13 if self.is_elected() => self.hand_over(node),
            // It makes a master's log diverge.
            _ => {
                self.split(node);
                self.pause(4000).await;
                self.network.heal();
            }
        }
        if world.one_in(3) {
            self.ambush().await;
        }
    }

    /// The master, at least every other time.
    fn pick_node(&self) -> &Node {
        let master = self.master().filter(|_| self.world.one_in(2));
        master.unwrap_or(&self.nodes[self.world.below(self.nodes.len())])
    }

    fn span(&self) -> Duration {
        Duration::from_millis(self.world.number(..=self.world.pick(&[10, 500, 5000])))
    }

    /// Whether it is up, undamaged, and in the set as the copy that it is now.
    fn is_whole(&self, node: &Node) -> bool {
        let is_in_set = !self.is_elected() || self.controller.in_sync().contains(&node.member());
        is_in_set && !node.is_wounded() && node.outage.get().is_none()
    }

    /// Under `ASYNC_FLUSH` a power cut or a failed sync harms a copy too, so it waits while another is damaged or wiped.
    fn may_lose_unsynced(&self) -> bool {
        self.shape.flush == Flush::Sync
            || self.harmed.get().is_none_or(|index| self.is_whole(&self.nodes[index]))
    }

    fn crash(&self, node: &Node, outage: Outage) {
        self.take_down(node, if self.may_lose_unsynced() { outage } else { Outage::Kill }, self.span());
    }

    /// One node at a time, and only where the set always has a second copy.
    fn harm(&self, node: &Node, outage: Outage) {
        let has_second_copy = match self.shape.mode {
            Mode::Elected { copies_min } => copies_min > 1,
            _ => !self.is_named_master(node),
        };
        let is_sound = |node: &Node| {
            let has_bad_disks = node
                .life()
                .is_some_and(|life| life.process.disks().any(|it| it.failure_odds.get().is_some()));
            self.is_whole(node) && !has_bad_disks
        };
        let others_are_sound = match self.shape.flush {
            Flush::Sync => self.harmed.get().is_none_or(|index| self.is_whole(&self.nodes[index])),
            Flush::Async { .. } => self.nodes.iter().all(is_sound),
        };
        if has_second_copy && others_are_sound {
            self.harmed.set(self.nodes.iter().position(|other| other.host == node.host));
            self.take_down(node, outage, self.span());
        }
    }

    /// Crashes the first node that is found cutting or copying a log.
    async fn ambush(&self) {
        for _ in 0..400 {
            self.pause(10).await;
            for (ending, event) in [(".cut", "crashes in a cut"), (".intake", "crashes in a copy")] {
                let is_at_it =
                    |node: &&Node| node.life().is_some() && files::any_ends_with(&node.media, ending);
                if let Some(node) = self.nodes.iter().find(is_at_it).filter(|_| self.world.one_in(3)) {
                    self.world.count(event);
                    return self.crash(node, self.world.pick(&[Outage::Kill, Outage::PowerCut]));
                }
            }
        }
    }

    /// Cuts the node off from some of the others and the controller, in one direction or both.
    fn split(&self, node: &Node) {
        let (world, odds) = (&self.world, self.world.pick(&[1, 1, 2]));
        let (outward, inward) = world.pick(&[(true, true), (true, true), (true, false), (false, true)]);
        world.count(if outward == inward { "partitions" } else { "one-way partitions" });
        let others = (CONTROLLER..=self.nodes.len() as Host).filter(|&other| other != node.host);
        for other in others.filter(|_| world.one_in(odds)) {
            let directions = [(outward, node.host, other), (inward, other, node.host)];
            for (_, from, to) in directions.into_iter().filter(|direction| direction.0) {
                world.trace(format_args!("FAULT: nothing passes from {from} to {to}"));
                self.network.sever(from, to);
            }
        }
    }

    pub fn freeze(&self, node: &Node, span: Duration) {
        let Some(party) = node.supervisor().map(|supervisor| supervisor.party) else { return };
        let world = self.world.clone();
        world.trace(format_args!("FAULT: n{} is paused for {span:?}", node.host));
        world.count("pauses");
        world.set_paused(party, true);
        self.world.spawn(async move {
            world.sleep(span).await;
            world.set_paused(party, false);
        });
    }

    fn hand_over(&self, node: &Node) {
        let Some(supervisor) = node.supervisor() else { return };
        let world = self.world.clone();
        supervisor.is_leaving.set(true);
        self.world.spawn(async move {
            world.sleep(Duration::from_secs(1)).await;
            supervisor.is_leaving.set(false);
        });
    }

    fn stall_a_disk(&self, node: &Node) {
        let Some(life) = node.life() else { return };
        let (disks, span) = (Vec::from_iter(life.process.disks()), self.span());
        self.world.trace(format_args!("FAULT: a disk of n{} stalls for {span:?}", node.host));
        self.world.count("stalls of a disk");
        self.world.pick(&disks).stalled_until.set(self.world.now() + span);
    }

    /// They fail until its life ends, or fill up for a while.
    fn spoil_disks(&self, node: &Node) {
        let Some(life) = node.life().filter(|_| self.may_lose_unsynced()) else { return };
        let (world, span) = (self.world.clone(), self.span());
        if world.one_in(2) {
            world.trace(format_args!("FAULT: the disks of n{} fail", node.host));
            let odds = world.pick(&[10, 100]);
            return life.process.disks().for_each(|disk| disk.failure_odds.set(Some(odds)));
        }
        world.trace(format_args!("FAULT: the disks of n{} fill up for {span:?}", node.host));
        let (disks, goes_on) = (Vec::from_iter(life.process.disks().cloned()), Rc::new(Cell::new(true)));
        disks.iter().for_each(|disk| world.spawn(fill_and_free(disk.clone(), goes_on.clone())));
        self.world.spawn(async move {
            world.sleep(span).await;
            goes_on.set(false);
            disks.iter().for_each(|disk| disk.end_faults());
        });
    }
}
