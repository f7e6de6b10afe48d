//! A DLedger group of three and its name server, ours or the peer's.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use super::broker::our_command;
use super::names::NameServer;
use super::peer::Peer;
use super::process::{LAUNCH_MAX, OUTPUT, Scratch, Server, free_port, ha_port, loopback};
use super::rig::Rig;
use super::workload::{BROKER_NAME, QUEUES, TOPIC};
use crate::load::admin::Admin;
use crate::load::{self, End, Run, SendPlan, Target};
use crate::{interrupt, machine};

pub const MEMBERS: usize = 3;
/// Every broker has it from the start.
const DEFAULT_TOPIC: &str = "TBW102";
const ASK_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Side<'a> {
    Ours,
    Peer(&'a Peer),
}

impl Side<'_> {
    /// A name and a title.
    pub fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::Ours => ("ours-sync", "rmq-shard SYNC_FLUSH"),
            Self::Peer(_) => ("peer-async", "RocketMQ ASYNC_FLUSH"),
        }
    }
}

/// Where the members will listen.
pub struct Addresses {
    listen_ports: [u16; MEMBERS],
    election_ports: [u16; MEMBERS],
    /// The host at which ours tell followers to find their `haListenPort`. They bind 127.0.0.1 regardless.
    pub ha_host: Ipv4Addr,
}

impl Addresses {
    pub fn pick() -> Result<Self> {
        let mut ports: Vec<u16> = Vec::new();
        while ports.len() < 2 * MEMBERS {
            let port = free_port()?;
            // None is bound yet, so their neighbours must be kept apart here.
            if ports.iter().all(|taken| taken.abs_diff(port) > 5) {
                ports.push(port);
            }
        }
        Ok(Self {
            listen_ports: std::array::from_fn(|member| ports[member]),
            election_ports: std::array::from_fn(|member| ports[MEMBERS + member]),
            ha_host: Ipv4Addr::LOCALHOST,
        })
    }

    pub fn ha_ports(&self) -> [u16; MEMBERS] {
        self.listen_ports.map(ha_port)
    }

    fn group_settings(&self, member: usize) -> Vec<String> {
        let peer = |(member, &port)| format!("n{member}-{}", loopback(port));
        let peers: Vec<String> = self.election_ports.iter().enumerate().map(peer).collect();
        vec![
            "enableDLegerCommitLog=true".into(),
            format!("dLegerGroup={BROKER_NAME}"),
            format!("dLegerPeers={}", peers.join(";")),
            format!("dLegerSelfId=n{member}"),
        ]
    }
}

/// Dropping it stops the processes and then deletes the stores. Members are known by their index.
pub struct Group<'a> {
    servers: Vec<Server>,
    homes: Vec<Scratch>,
    pub names: NameServer,
    addresses: Addresses,
    side: Side<'a>,
    rig: &'a Rig,
}

impl<'a> Group<'a> {
    /// On empty stores, with the topic. Ours share the broker's core, and the peer's also have the load's.
    pub fn launch(rig: &'a Rig, side: Side<'a>) -> Result<Self> {
        Self::launch_at(rig, side, Addresses::pick)
    }

    /// `addresses` is called once the name server has taken its port.
    pub fn launch_at(
        rig: &'a Rig,
        side: Side<'a>,
        addresses: impl FnOnce() -> Result<Addresses>,
    ) -> Result<Self> {
        let names = match side {
            Side::Ours => NameServer::ours(rig, &rig.ours)?,
            Side::Peer(peer) => peer.start_name_server(rig)?,
        };
        let homes = (0..MEMBERS).map(|_| Scratch::create(&rig.data)).collect::<Result<_>>()?;
        let mut group = Self { servers: Vec::new(), homes, names, addresses: addresses()?, side, rig };
        group.servers = (0..MEMBERS).map(|member| group.spawn(member)).collect::<Result<_>>()?;
        group.await_success("the group did not form", Self::create_topic)?;
        group.await_whole()?;
        if matches!(side, Side::Peer(_)) {
            eprintln!("  RocketMQ's group is up");
        }
        Ok(group)
    }

    fn spawn(&self, member: usize) -> Result<Server> {
        let (home, port) = (self.homes[member].path(), self.addresses.listen_ports[member]);
        let (mut settings, mut cores) = (self.addresses.group_settings(member), vec![self.rig.broker_core]);
        let command = match self.side {
            Side::Peer(peer) => {
                cores.push(self.rig.load_core);
                peer.member_command(home, port, &self.names, &settings)?
            }
            Side::Ours => {
                settings.extend([
                    format!("brokerName={BROKER_NAME}"),
                    format!("namesrvAddr={}", self.names.address),
                    "bindAddress=127.0.0.1".into(),
                    format!("brokerIP2={}", self.addresses.ha_host),
                    format!("haListenPort={}", ha_port(port)),
                ]);
                our_command(&self.rig.ours.with_fixed(&settings)?, home, port, "SYNC_FLUSH", &cores)
            }
        };
        Server::spawn(command, &cores, home.join(OUTPUT))
    }

    fn create_topic(&self) -> Result<()> {
        let master = self.routed_master(DEFAULT_TOPIC)?;
        // The peer's followers would copy it only on a timer, and a failover may come first.
        let is_told = |&member: &usize| member == master || matches!(self.side, Side::Peer(_));
        (0..MEMBERS)
            .filter(is_told)
            .try_for_each(|member| self.admin(member)?.put_topic(&self.target(member), ""))
    }

    /// Waits until the master takes sends and every member has all its messages. Returns the master.
    pub fn await_whole(&mut self) -> Result<usize> {
        let (master, ends) = self.await_success("the group has no master with two followers", |group| {
            let master = group.routed_master(TOPIC)?;
            group.admin(master)?.send_one(&group.target(master), load::BODY_BYTES_MIN)?;
            Ok((master, group.queue_ends(master)?))
        })?;
        for member in 0..MEMBERS {
            self.await_success("a follower did not catch up", |group| {
                let own = group.queue_ends(member)?;
                let has_all = own.iter().zip(&ends).all(|(own, end)| own >= end);
                ensure!(has_all, "n{member}'s queues end at {own:?}, and the master's at {ends:?}");
                Ok(())
            })?;
        }
        if matches!(self.side, Side::Ours) {
            self.await_success("a follower did not join the in-sync set", Self::ensure_in_sync)?;
        }
        Ok(master)
    }

    /// Fails unless all the members are in the route.
    fn routed_master(&self, topic: &str) -> Result<usize> {
        let route = Admin::connect(self.names.address)?.route(topic)?;
        let master = route.get(&0).filter(|_| route.len() == MEMBERS);
        master.and_then(|&master| self.member_at(master)).with_context(|| format!("the route is {route:?}"))
    }

    fn queue_ends(&self, member: usize) -> Result<Vec<u64>> {
        let (mut admin, target) = (self.admin(member)?, self.target(member));
        (0..QUEUES).map(|queue| admin.max_offset(&target, queue)).collect()
    }

    /// Only the member that leads the elections answers.
    fn ensure_in_sync(&self) -> Result<()> {
        let ask = |port| Admin::connect(loopback(port))?.in_sync_count(BROKER_NAME);
        let counts =
            self.addresses.election_ports.map(|port| ask(port).map_err(|error| format!("{error:#}")));
        ensure!(counts.contains(&Ok(MEMBERS)), "the members give its size as {counts:?}");
        Ok(())
    }

    fn await_success<T>(&mut self, failure: &'static str, ask: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            let outcome = ask(self);
            if outcome.is_ok() || started.elapsed() > LAUNCH_MAX {
                return self.explain(outcome.context(failure));
            }
            interrupt::check()?;
            self.servers.iter_mut().try_for_each(Server::ensure_running)?;
            std::thread::sleep(ASK_EVERY);
        }
    }

    /// Adds what our members logged last to an error. The peer logs elsewhere.
    pub fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| {
            let words = |(member, server): (usize, &Server)| format!(" [n{member}: {}]", server.last_words());
            let words: String = self.servers.iter().enumerate().map(words).collect();
            if matches!(self.side, Side::Ours) { anyhow::anyhow!("{error:#}{words}") } else { error }
        })
    }

    pub fn member_at(&self, address: SocketAddr) -> Option<usize> {
        self.addresses.listen_ports.iter().position(|&port| loopback(port) == address)
    }

    pub fn target(&self, member: usize) -> Target {
        let address = loopback(self.addresses.listen_ports[member]);
        Target::new(address, TOPIC, QUEUES, None)
    }

    pub fn admin(&self, member: usize) -> Result<Admin> {
        Admin::connect(self.target(member).address)
    }

    /// A run on the whole group, with the CPU time of all its members. Every follower must then hold it.
    pub fn send(&mut self, plan: &SendPlan, label: &str) -> Result<Run> {
        let master = self.await_whole()?;
        let (target, cpu_before) = (self.target(master), self.cpu()?);
        let run = load::send_until(&target, plan, label, End::AsPlanned).and_then(|sent| {
            let broker_cpu_seconds = Some((self.cpu()? - cpu_before).as_secs_f64());
            Ok(Run { broker_cpu_seconds, ..sent.read_back(&target)? })
        });
        let run = self.explain(run)?;
        ensure!(self.await_whole()? == master, "the master changed during a run");
        Ok(run)
    }

    fn cpu(&self) -> Result<Duration> {
        self.servers.iter().map(|server| machine::process_cpu(server.pid())).sum()
    }

    /// Takes the load's core away from the members, and writes out what they have left in the page cache.
    pub fn confine(&self) -> Result<()> {
        self.homes[0].settle();
        self.servers.iter().try_for_each(|server| server.move_to(&[self.rig.broker_core]))
    }

    pub fn signal(&self, member: usize, signal: Signal) -> Result<()> {
        self.servers[member].signal(signal)
    }

    /// Kills the member if it still runs, and starts it on the same store and ports. Does not wait for it.
    pub fn restart(&mut self, member: usize) -> Result<()> {
        self.servers[member].kill();
        self.servers[member] = self.spawn(member)?;
        Ok(())
    }
}
