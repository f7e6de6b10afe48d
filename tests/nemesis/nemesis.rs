//! Strikes a whole group with one fault after another, and lets it become whole again in between.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;

use crate::cluster::{BROKERS, CLIENTS, Cluster, NAME_SERVER, Shape};
use crate::load::Load;
use crate::network::Host;
use crate::support::PATIENCE;

/// Unless its name says otherwise, a fault strikes the master.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    Pause,
    Stop,
    /// It is back at once, with an empty disk.
    Wipe,
    /// Clients and the name server still reach it.
    Isolate,
    Unplug,
    /// Only what it sends to the other nodes is dropped.
    Mute,
    Deafen,
    CutFromControllers,
    CutFromFollowers,
    KillAndRestart,
    KillWithRaftLeader,
    KillWithNameServer,
    /// Its successor is killed as soon as it serves, while the first master returns.
    KillTwice,
    /// One follower has missed the last writes, and may have left the in-sync set.
    KillWhileFollowerLags,
    /// Both followers have missed the last writes, which it must cut from its log on its return.
    KillWithUncopiedTail,
    KillAll,
    PauseRaftLeader,
    WipeFollower,
    KillFollower,
    StopFollower,
    PauseFollower,
    IsolateFollower,
}

pub fn deck(shape: Shape) -> Vec<Fault> {
    use Fault::*;
    let mut deck = vec![Kill, Kill, Kill, Pause, Stop, Wipe, Isolate, Unplug, Mute, Deafen, KillAndRestart];
    deck.extend([KillWithRaftLeader, KillWithNameServer, KillTwice, KillTwice, KillWhileFollowerLags]);
    deck.extend([KillWithUncopiedTail, KillWithUncopiedTail, KillAll, WipeFollower, PauseRaftLeader]);
    if shape == Shape::Controller {
        deck.extend([CutFromControllers, CutFromFollowers]);
    }
    deck
}

pub struct Nemesis {
    load: Load,
    pub cluster: Cluster,
    pub random: Rng,
    pub master: Host,
    leader: Host,
    pub failovers: usize,
}

impl Nemesis {
    pub fn new(cluster: Cluster, load: Load, seed: u64) -> Self {
        let random = Rng::with_seed(seed);
        let mut nemesis =
            Self { load, cluster, random, master: BROKERS[0], leader: BROKERS[0], failovers: 0 };
        nemesis.insist("prepare");
        nemesis.load.ask("start").unwrap();
        nemesis.make_whole();
        nemesis.failovers = 0;
        nemesis
    }

    pub fn cause_failovers(&mut self, count: usize) {
        let mut faults = Vec::new();
        while self.failovers < count {
            if faults.is_empty() {
                faults = deck(self.cluster.shape);
                self.random.shuffle(&mut faults);
            }
            let follower = BROKERS[(self.master.0 + self.random.usize(1..BROKERS.len())) % BROKERS.len()];
            self.inflict(faults.pop().unwrap(), follower);
        }
    }

    /// Ends when the group is whole again. `follower` is for a fault that takes one.
    pub fn inflict(&mut self, fault: Fault, follower: Host) {
        let (master, leader) = (self.master.ip(), self.leader.ip());
        self.mark(&format!("{fault:?}: the master is {master}, and {leader} leads Raft"));
        self.load.ask("rush").unwrap();
        self.strike(fault, follower);
        self.make_whole();
    }

    /// Ends the load with the final reads. An error says what was left undone, which the checker may explain.
    pub fn finish(&mut self) -> Result<(), String> {
        let drained = self.wait(|nemesis| nemesis.load.ask("drain"));
        let finished = self.wait(|nemesis| nemesis.load.ask("finish"));
        self.cluster.assert_no_panic();
        drained.and(finished).map(drop)
    }

    /// Wherever a majority is left, another master must serve while the fault lasts.
    fn strike(&mut self, fault: Fault, follower: Host) {
        let (master, leader, nodes) = (self.master, self.leader, self.cluster.shape.nodes());
        let cluster = &mut self.cluster;
        match fault {
            Fault::Kill => cluster.kill(&[master]),
            Fault::Pause => cluster.server(master).signal(Signal::STOP),
            Fault::Stop => cluster.stop(master),
            Fault::Isolate => cluster.separate(master, &nodes),
            Fault::Unplug => cluster.separate(master, &[nodes, vec![NAME_SERVER, CLIENTS]].concat()),
            Fault::Mute => cluster.cut(&[master], &nodes),
            Fault::Deafen => cluster.cut(&nodes, &[master]),
            Fault::CutFromControllers => cluster.separate(master, &cluster.shape.voters()),
            Fault::Wipe => {
                cluster.kill(&[master]);
                return cluster.server(master).wipe();
            }
            Fault::KillWithRaftLeader => {
                cluster.kill(&[master, leader]);
                if leader != master && cluster.shape == Shape::DLedger {
                    cluster.server(leader).revive();
                }
            }
            Fault::KillWithNameServer => {
                cluster.kill(&[master, NAME_SERVER]);
                cluster.server(NAME_SERVER).revive();
            }
            Fault::KillTwice => {
                cluster.kill(&[master]);
                self.await_successor();
                self.cluster.kill(&[self.master]);
                self.cluster.server(master).revive();
            }
            Fault::KillWhileFollowerLags => {
                cluster.separate(master, &[follower]);
                self.linger(4000);
                self.cluster.kill(&[master]);
            }
            Fault::KillWithUncopiedTail => {
                cluster.cut(&[master], &BROKERS);
                self.linger(300);
                self.cluster.kill(&[master]);
            }
            Fault::KillAndRestart => return cluster.kill(&[master]),
            Fault::KillAll => return cluster.kill(&nodes),
            Fault::WipeFollower => {
                cluster.kill(&[follower]);
                return cluster.server(follower).wipe();
            }
            Fault::KillFollower => {
                cluster.kill(&[follower]);
                return self.linger(3000);
            }
            Fault::StopFollower => return cluster.stop(follower),
            Fault::PauseFollower => {
                cluster.server(follower).signal(Signal::STOP);
                return self.linger(3000);
            }
            Fault::IsolateFollower => {
                cluster.separate(follower, &nodes);
                return self.linger(3000);
            }
            Fault::CutFromFollowers => {
                cluster.separate(master, &BROKERS);
                return self.linger(5000);
            }
            Fault::PauseRaftLeader => {
                cluster.server(leader).signal(Signal::STOP);
                return self.linger(3000);
            }
        }
        self.await_successor();
        self.linger(300);
    }

    fn linger(&mut self, millis_max: u64) {
        sleep(Duration::from_millis(self.random.u64(..millis_max)));
    }

    fn await_successor(&mut self) {
        self.mark("struck");
        let successor = self.wait(|nemesis| {
            let server = nemesis.load.ask("server")?;
            let successor = nemesis.cluster.host_at(&server).filter(|&host| host != nemesis.master);
            successor.ok_or(format!("sends are acknowledged by {server}"))
        });
        self.note_master(successor.unwrap_or_else(|state| panic!("no other master took over: {state}")));
    }

    fn note_master(&mut self, master: Host) {
        self.failovers += usize::from(master != self.master);
        self.master = master;
    }

    fn make_whole(&mut self) {
        self.cluster.heal();
        self.mark("healed");
        let answer = self.insist("whole");
        let hosts = Vec::from_iter(answer.split(' ').filter_map(|address| self.cluster.host_at(address)));
        let [master, leader] = hosts[..] else { panic!("not a master and a leader: {answer}") };
        self.note_master(master);
        self.leader = leader;
        self.cluster.assert_no_panic();
    }

    /// The history's file then has all that came before.
    pub fn mark(&mut self, text: &str) {
        self.load.ask(&format!("mark {text}")).unwrap();
    }

    fn insist(&mut self, command: &str) -> String {
        let answer = self.wait(|nemesis| nemesis.load.ask(command));
        answer.unwrap_or_else(|state| panic!("after {PATIENCE:?}, the answer to `{command}` is: {state}"))
    }

    /// Tries until it succeeds or [`PATIENCE`] is over.
    pub fn wait<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, String>) -> Result<T, String> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.cluster.assert_no_exit();
            let result = attempt(self);
            if result.is_ok() || Instant::now() > deadline {
                return result;
            }
            sleep(Duration::from_millis(50));
        }
    }
}
