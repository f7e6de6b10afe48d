//! One machine: its disks, its identity, and one process after another.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;
use rmq_engine::member::{CopyId, Member};
use rmq_sim::{Host, Media, Party, World};

use super::Group;
use super::files::Wound;
use super::life::Life;
use super::supervisor::Supervisor;
use crate::Flush;
use crate::sim::Bug;
use crate::sim::run::CORES_MAX;

/// What befalls a node while it is down, from the least to the worst. Each takes the power too, but for the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outage {
    Kill,
    PowerCut,
    Damage,
    Wipe,
}

pub struct Node {
    /// Its id too.
    pub host: Host,
    /// The catalog's, and then each shard's.
    pub media: [Rc<RefCell<Media>>; 1 + CORES_MAX],
    pub disk_latency: Cell<Duration>,
    /// The size of each shard's disk, from the next life on.
    pub shard_bytes_max: Cell<Option<usize>>,
    pub copy: Cell<CopyId>,
    /// The last in which it led or followed. It is on the disk, as `copy` is.
    pub term: Cell<u64>,
    pub supervisor: RefCell<Option<Rc<Supervisor>>>,
    pub life: RefCell<Option<Rc<Life>>>,
    /// Until it is up again.
    pub outage: Cell<Option<Outage>>,
    down_until: Cell<Duration>,
    went_down: Event,
    pub wound: RefCell<Option<Wound>>,
}

impl Node {
    pub fn new(world: &World, host: Host) -> Self {
        Self {
            host,
            media: Default::default(),
            disk_latency: Duration::from_micros(world.pick(&[50, 1000, 4000])).into(),
            shard_bytes_max: Cell::default(),
            term: Cell::default(),
            copy: CopyId { disk: world.number(..), generation: 0 }.into(),
            supervisor: RefCell::default(),
            life: RefCell::default(),
            outage: Cell::default(),
            down_until: Cell::default(),
            went_down: Event::new(),
            wound: RefCell::default(),
        }
    }

    pub fn member(&self) -> Member {
        Member { id: self.host.into(), copy: self.copy.get() }
    }

    pub fn raise_generation(&self) {
        self.copy.update(|copy| CopyId { generation: copy.generation + 1, ..copy });
    }

    pub fn supervisor(&self) -> Option<Rc<Supervisor>> {
        self.supervisor.borrow().clone()
    }

    pub fn life(&self) -> Option<Rc<Life>> {
        self.life.borrow().clone()
    }

    pub fn is_wounded(&self) -> bool {
        self.wound.borrow().as_ref().is_some_and(Wound::is_open)
    }

    pub fn forget_process(&self) {
        self.life.take().inspect(|life| life.abandon_writes());
        self.supervisor.take();
    }
}

impl Group {
    /// Starts the node's process, and again after each outage.
    pub async fn keep_running(self: Rc<Self>, index: usize) {
        let node = &self.nodes[index];
        loop {
            let went_down = node.went_down.listen();
            let party = self.world.party(Party::ROOT, &format!("n{}", node.host));
            self.network.listen(node.host);
            node.supervisor.replace(Some(Supervisor::start(&self, index, party)));
            went_down.await;
            while self.world.now() < node.down_until.get() {
                self.world.sleep(node.down_until.get() - self.world.now()).await;
            }
            self.boot(node);
        }
    }

    /// The node may be down already.
    pub fn take_down(&self, node: &Node, outage: Outage, downtime: Duration) {
        self.world.trace(format_args!("FAULT {outage:?} of n{} for {downtime:?}", node.host));
        node.outage.update(|before| before.max(Some(outage)));
        node.down_until.set(self.world.now() + downtime + Duration::from_micros(1));
        if outage == Outage::Kill {
            self.network.stop_listening(node.host);
        } else {
            self.network.cut_power(node.host);
        }
        self.end_life(node);
        if let Some(supervisor) = node.supervisor.take() {
            self.world.end(supervisor.party);
            if outage == Outage::Kill {
                supervisor.hang_up();
            }
            node.went_down.notify(1);
        }
    }

    /// Does to the disks what the outage did, and decides which copy they are now.
    fn boot(&self, node: &Node) {
        let (world, outage) = (&self.world, node.outage.take().expect("a node that was down"));
        world.count(if outage == Outage::Kill { "kills" } else { "power losses" });
        let mut may_have_lost = false;
        for mut media in node.media.iter().map(|media| media.borrow_mut()) {
            assert!(media.open.is_empty(), "a file of a dead process is still open");
            if outage != Outage::Kill {
                media.lose_power(world);
            }
            may_have_lost |= std::mem::take(&mut media.may_have_lost_unsynced);
        }
        if may_have_lost && self.shape.flush != Flush::Sync {
            if !Bug::KeepGeneration.is_planted() {
                node.raise_generation();
            }
            if self.is_named_master(node) {
                self.lose_unsynced();
            }
        }
        if outage == Outage::Wipe {
            world.count("disks wiped");
            node.media.iter().for_each(|media| drop(media.take()));
            node.term.take();
        } else if outage == Outage::Damage {
            node.wound.replace(Wound::inflict(world, &node.media[1..]));
        }
        if Bug::ForgetTerm.is_planted() {
            node.term.take();
        }
        if node.media[0].borrow().visible.is_empty() && !Bug::KeepIdentity.is_planted() {
            node.copy.set(CopyId { disk: world.number(..), generation: 0 });
        }
    }
}
