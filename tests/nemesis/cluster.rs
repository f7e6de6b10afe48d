//! A name server, three brokers and whatever elects their master, each on a host of its own.

use std::collections::BTreeMap;
use std::path::Path;

use rustix::process::Signal;

use crate::network::{Host, Network};
use crate::server::Server;
use crate::support::broker::cores_for;
use crate::support::security;

pub const BROKERS: [Host; 3] = [Host(0), Host(1), Host(2)];
const CONTROLLERS: [Host; 3] = [Host(3), Host(4), Host(5)];
pub const NAME_SERVER: Host = Host(6);
pub const CLIENTS: Host = Host(7);

pub const BROKER_PORT: u16 = 10911;
pub const NAME_SERVER_PORT: u16 = 9876;
pub const RAFT_PORT: u16 = 9878;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    DLedger,
    Controller,
}

impl Shape {
    /// Where Raft runs.
    pub fn voters(self) -> [Host; 3] {
        match self {
            Self::DLedger => BROKERS,
            Self::Controller => CONTROLLERS,
        }
    }

    /// The brokers and the voters.
    pub fn nodes(self) -> Vec<Host> {
        match self {
            Self::DLedger => BROKERS.to_vec(),
            Self::Controller => [BROKERS, CONTROLLERS].concat(),
        }
    }

    fn peers(self) -> String {
        let peer = |(index, host): (usize, &Host)| format!("n{index}-{}:{RAFT_PORT}", host.ip());
        Vec::from_iter(self.voters().iter().enumerate().map(peer)).join(";")
    }
}

pub fn addresses(hosts: &[Host], port: u16) -> String {
    Vec::from_iter(hosts.iter().map(|host| format!("{}:{port}", host.ip()))).join(";")
}

pub struct Cluster {
    pub shape: Shape,
    servers: BTreeMap<Host, Server>,
    pub network: Network,
}

impl Cluster {
    /// `settings` are the brokers' further ones. All nodes are secured if the test has turned that on.
    pub fn start(shape: Shape, folder: &Path, settings: &str) -> Self {
        let secured = security::node_settings().into_iter().map(|(key, value)| format!("{key}={value}\n"));
        let secured = String::from_iter(secured);
        let network = Network::new(CLIENTS.0 + 1);
        let mut servers = BTreeMap::new();
        let mut add = |host: Host, kind: &str, args: &[&str], config: String| {
            let folder = folder.join(format!("{kind}-{}", host.ip()));
            servers.insert(host, Server::new(&network, host, folder, args, &(config + &secured)));
        };
        add(NAME_SERVER, "namesrv", &["namesrv"], format!("listenPort={NAME_SERVER_PORT}\n"));
        for (index, host) in BROKERS.into_iter().enumerate() {
            // Members need not have the same number of cores.
            let cores = Vec::from_iter(cores_for([2, 2, 1][index]).iter().map(usize::to_string)).join(",");
            add(host, "broker", &["--cores", &cores], broker_config(shape, index) + settings);
        }
        if shape == Shape::Controller {
            for (index, host) in CONTROLLERS.into_iter().enumerate() {
                add(host, "controller", &["controller"], controller_config(index));
            }
        }
        let mut cluster = Self { shape, servers, network };
        cluster.heal();
        cluster
    }

    pub fn server(&mut self, host: Host) -> &mut Server {
        self.servers.get_mut(&host).unwrap()
    }

    pub fn host_at(&self, address: &str) -> Option<Host> {
        let (ip, _) = address.split_once(':')?;
        self.servers.keys().copied().find(|host| host.ip() == ip)
    }

    /// `kill -9`, for all at the same moment.
    pub fn kill(&mut self, hosts: &[Host]) {
        let mut victims = Vec::from_iter(self.servers.iter_mut().filter(|(host, _)| hosts.contains(host)));
        victims.iter_mut().for_each(|(_, server)| server.signal(Signal::KILL));
        for (_, server) in victims {
            server.reap();
        }
    }

    pub fn stop(&mut self, host: Host) {
        let server = self.server(host);
        server.signal(Signal::TERM);
        let status = server.reap();
        assert!(status.success(), "SIGTERM ended {} with {status}", server.name);
    }

    /// Drops what any of `from` sends to any other of `to`.
    pub fn cut(&mut self, from: &[Host], to: &[Host]) {
        for &from in from {
            to.iter().filter(|&&to| to != from).for_each(|&to| self.network.cut(from, to));
        }
    }

    pub fn separate(&mut self, host: Host, others: &[Host]) {
        self.cut(&[host], others);
        self.cut(others, &[host]);
    }

    pub fn heal(&mut self) {
        self.network.heal();
        self.servers.values_mut().for_each(Server::revive);
    }

    pub fn assert_no_exit(&mut self) {
        self.servers.values_mut().for_each(Server::assert_no_exit);
    }

    pub fn assert_no_panic(&self) {
        self.servers.values().for_each(Server::assert_no_panic);
    }
}

/// Timeouts keep their defaults. Segments are small, so that they roll and snapshots are taken.
fn broker_config(shape: Shape, index: usize) -> String {
    let election = match shape {
        Shape::DLedger => format!(
            "enableDLegerCommitLog=true\ndLegerGroup=broker-a\ndLegerPeers={}\ndLegerSelfId=n{index}",
            shape.peers()
        ),
        Shape::Controller => format!(
            "enableControllerMode=true\ncontrollerAddr={}\ntotalReplicas=3",
            addresses(&CONTROLLERS, RAFT_PORT)
        ),
    };
    format!(
        "brokerName=broker-a\nbrokerIP1={}\nlistenPort={BROKER_PORT}\nnamesrvAddr={}\n\
         metricsPromExporterPort=0\n\
         storePathRootDir=~/store\nmappedFileSizeCommitLog=1MiB\nmemoryBudget=64MiB\nslaveReadEnable=true\n\
         {election}\n",
        BROKERS[index].ip(),
        addresses(&[NAME_SERVER], NAME_SERVER_PORT),
    )
}

fn controller_config(index: usize) -> String {
    format!(
        "controllerDLegerGroup=controllers\ncontrollerDLegerPeers={}\ncontrollerDLegerSelfId=n{index}\n\
         controllerStorePath=~/store\n",
        Shape::Controller.peers()
    )
}
