//! The real binary as a stand-alone name server, on a port and a folder of its own.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use rmq_client::{Access, Connection};
use rmq_wire::body::BrokerData;
use rustix::process::Signal;
use tempfile::TempDir;

use super::broker::{Broker, READY_LINE};
use super::ports::Ports;
use super::process::{Process, rmq_shard};
use super::{security, wait_for};

/// ```ignore
/// let names = NameServer::new().set("supportActingMaster", true).started();
/// let broker = names.broker(2).started();
/// assert_eq!(names.await_master(BROKER_NAME), broker.address().to_string());
/// ```
pub struct NameServer {
    process: Option<Process>,
    args: Vec<String>,
    operator: Access,
    ports: Ports,
    home: TempDir,
}

impl NameServer {
    /// Not yet started.
    pub fn new() -> Self {
        let (ports, home) = (Ports::reserve(), tempfile::tempdir().unwrap());
        let port = ports.name_server();
        let server = Self { process: None, args: Vec::new(), operator: security::operator(), ports, home };
        security::node_settings()
            .iter()
            .fold(server.set("listenPort", port), |it, (key, value)| it.set(key, value))
    }

    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.args.extend(["--set".into(), format!("{key}={value}")]);
        self
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// The command line of the next start.
    pub fn command(&self) -> Command {
        let mut command = rmq_shard();
        command.env("HOME", self.home.path()).current_dir(self.home.path()).arg("namesrv").args(&self.args);
        command
    }

    pub fn start(&mut self) {
        assert!(self.process.is_none(), "the name server is already running");
        let process = Process::spawn(&mut self.command());
        self.process.insert(process).await_ready(READY_LINE);
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.stop_with(Signal::KILL);
    }

    /// Whether it ended with status 0.
    fn stop_with(&mut self, signal: Signal) -> bool {
        self.process.take().expect("the name server was not started").stop_with(signal).success()
    }

    /// The log of this run.
    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }

    pub fn peak_rss_bytes(&self) -> usize {
        super::process::memory_bytes(self.process.as_ref().expect("a running name server").id(), "VmHWM")
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.name_server()).into()
    }

    /// A free port, for a controller in this process.
    pub fn spare_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.broker()).into()
    }

    /// The default `kvConfigPath`.
    pub fn keys_file(&self) -> PathBuf {
        self.home.path().join("namesrv/kvConfig.json")
    }

    pub fn connect(&self) -> Connection {
        security::connect(self.address(), &self.operator)
    }

    /// A broker that registers here, not yet started.
    pub fn broker(&self, shards: usize) -> Broker {
        Broker::new(shards).unset("namesrvListenPort").set("namesrvAddr", self.address())
    }

    /// Waits until the group, which is empty while it is unknown, yields a value.
    #[track_caller]
    pub fn await_group<T>(&self, broker_name: &str, mut probe: impl FnMut(BrokerData) -> Option<T>) -> T {
        let mut connection = self.connect();
        wait_for(&format!("the members of {broker_name}"), || {
            probe(
                connection.cluster_info().unwrap().broker_addr_table.remove(broker_name).unwrap_or_default(),
            )
        })
    }

    /// The address of the group's master, once it has one.
    #[track_caller]
    pub fn await_master(&self, broker_name: &str) -> String {
        self.await_group(broker_name, |group| group.master_address().map(str::to_owned))
    }
}

/// So every test also shows that the name server stops cleanly.
impl Drop for NameServer {
    fn drop(&mut self) {
        if self.process.is_some() && !std::thread::panicking() {
            assert!(self.stop_with(Signal::TERM), "SIGTERM did not end the name server with status 0");
        }
    }
}
