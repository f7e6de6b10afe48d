//! A broker in one role, from its launch until it is dropped.

use std::future::pending;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use futures_channel::oneshot;
use futures_lite::FutureExt;
use rmq_sim::{Lie, Party, SimDisk};
use rmq_store::{StoreError, StoreId};

use super::node::Node;
use super::supervisor::Supervisor;
use super::{Group, files};
use crate::host::{self, MACHINE, Machine};
use crate::replication::{Replication, master};
use crate::sim::Bug;
use crate::sim::process::Process;
use crate::{BrokerError, Role, StartError, broker};

pub struct Life {
    pub process: Rc<Process>,
    /// Of the clients that talk only to the newest master.
    pub clients: Party,
}

/// Why a life ended by itself.
pub enum Ending {
    Relaunch,
    Damaged(StartError),
    /// A disk failed, which ends the process.
    Failed,
}

impl Life {
    pub fn replication(&self) -> &Replication {
        &self.process.cores[0].shared.replication
    }

    pub fn has_opened(&self) -> bool {
        self.process.has_started.get()
    }

    pub fn abandon_writes(&self) {
        self.process.disks().for_each(|disk| disk.killed.set(true));
    }

    /// Runs `work` as a client. Gives `None` if the life ends first, or another master takes its clients.
    pub fn ask<T: 'static, W: AsyncFnOnce(&Rc<Process>) -> T + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = Option<T>> + use<T, W> {
        self.run_in(self.clients, work)
    }

    /// Gives `None` if the party ends first.
    pub fn run_in<T: 'static, W: AsyncFnOnce(&Rc<Process>) -> T + 'static>(
        &self,
        party: Party,
        work: W,
    ) -> impl Future<Output = Option<T>> + use<T, W> {
        let (process, (answer, answered)) = (self.process.clone(), oneshot::channel());
        self.process.world.spawn_in(party, async move { drop(answer.send(work(&process).await)) });
        async { answered.await.ok() }
    }

    fn judge(&self, error: StartError) -> Ending {
        let process = &self.process;
        match error {
            StartError::Store(StoreError::Io { .. }) if process.has_failed() || process.was_full() => {}
            StartError::Catalog(BrokerError::NoSpace(_)) if process.was_full() => {}
            error if error.is_damage() => return Ending::Damaged(error),
            error => panic!("unprovoked: the broker ended: {error}"),
        }
        process.world.count("brokers ended by a failure");
        Ending::Failed
    }
}

impl Group {
    /// The node's last life must have ended, and its tasks must have been dropped.
    pub fn launch(&self, supervisor: &Supervisor, role: Role) -> Rc<Life> {
        let (world, node) = (&self.world, supervisor.node());
        world.trace(format_args!("LAUNCH {role:?}"));
        assert!(
            node.media.iter().all(|media| media.borrow().open.is_empty()),
            "the last life has a file open"
        );
        let catalog = SimDisk::with_latency(world.clone(), node.media[0].clone(), node.disk_latency.get());
        let shards = node.media[1..].iter().map(|media| catalog.beside(media.clone())).collect();
        let term = if let Role::Master(role) = &role { Some(role.term) } else { None };
        let machine = Rc::new(Machine {
            world: world.clone(),
            clock: self.run.clock.clone(),
            catalog,
            shards,
            lag: node.disk_latency.get() * world.pick(&[1, 10, 80]) / 20,
            party: world.party(supervisor.party, if term.is_some() { "master" } else { "follower" }),
            plug: Some((self.network.clone(), node.host)),
        });
        let entered = machine.clone();
        world.on_entry(machine.party, move || MACHINE.set(Some(entered.clone())));
        let id = files::store_id(&node.media).unwrap_or_else(|| StoreId(world.number(..)));
        let life = Rc::new(Life {
            clients: world.party(machine.party, "client"),
            process: Process::new(&self.run, machine, self.tick, supervisor.settings.clone(), id, role),
        });
        node.life.replace(Some(life.clone()));

        let lie = match term {
            None if Bug::AcknowledgeBeforeSync.is_planted() => Some(Lie::SkipSync),
            None if Bug::SkipCut.is_planted() => Some(Lie::Lose(".cut")),
            _ => None,
        };
        life.process.disks().for_each(|disk| disk.lie.set(lie));
        life.process.machine.shards.iter().for_each(|disk| disk.capacity.set(node.shard_bytes_max.get()));
        if let Some(term) = term.filter(|&term| term >= self.newest_term.get()) {
            if self.dismiss_clients() {
                world.count("masters replaced while they lived");
            }
            self.newest_term.set(term);
            self.newest.replace(Some(life.clone()));
        }
        life
    }

    /// Opens the broker, and serves its followers and its clients.
    pub async fn live(self: &Rc<Self>, node: &Node, life: &Rc<Life>) -> Ending {
        let (process, (refuse, refused)) = (&life.process, oneshot::channel());
        let (party, home) = (process.machine.party, &process.cores[0]);
        let (group, opening, host) = (self.clone(), life.clone(), node.host);
        self.world.spawn_in(party, async move {
            // A follower opens its shards together, and one that is refused ends the others' work.
            let Process { cores, world, has_started, .. } = &*opening.process;
            opening.process.disks().for_each(|disk| disk.killed.set(cores[0].is_follower()));
            let began = world.now();
            if let Err(error) = broker::open(cores[0].clone()).await {
                return drop(refuse.send(error));
            }
            opening.process.disks().for_each(|disk| disk.killed.set(false));
            world.trace(format_args!("OPENED"));
            has_started.set(true);
            if !group.is_elected() && !cores[0].is_follower() {
                // A start syncs whatever it finds.
                opening.process.model().durable_before = began;
            }
            group.admit_clients(host, &opening);
        });
        let (network, home) = (self.network.clone(), home.clone());
        self.world.spawn_in(party, async move {
            loop {
                host::spawn(master::admit(home.clone(), network.accept(host).await));
            }
        });

        let refused = async {
            let Ok(error) = refused.await else { return pending().await };
            life.judge(error)
        };
        let failed = async { life.judge(process.failures.recv().await.expect("a sender").into()) };
        let relaunch = life.replication().until(|replication| {
            replication.wants_relaunch.load(Ordering::Acquire).then_some(Ending::Relaunch)
        });
        failed.or(relaunch).or(refused).await
    }

    /// Its tasks are dropped before the next one runs.
    pub fn end_life(&self, node: &Node) {
        let Some(life) = node.life.take() else { return };
        if self.is_newest(&life) {
            self.dismiss_clients();
        }
        life.abandon_writes();
        self.world.end(life.process.machine.party);
    }

    /// The node of the newest master.
    pub fn master(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| node.life().is_some_and(|life| self.is_newest(&life)))
    }

    pub fn is_newest(&self, life: &Rc<Life>) -> bool {
        self.newest.borrow().as_ref().is_some_and(|newest| Rc::ptr_eq(newest, life))
    }

    /// To the newest master's clients it is as if it had crashed. Says whether there was one.
    fn dismiss_clients(&self) -> bool {
        let Some(life) = self.newest.take() else { return false };
        self.world.end(life.clients);
        let mut model = life.process.model();
        if life.process.has_failed() {
            model.excuse_disorder();
        }
        model.crash(false);
        true
    }
}
