//! The real binary as a container, with a port and a folder of its own.

use std::fmt::Display;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use rmq_client::{Connection, Request};
use rustix::process::Signal;
use tempfile::TempDir;

use super::broker::{CLUSTER_NAME, cores_for};
use super::ports::Ports;
use super::process::{Process, rmq_shard};
use super::{PATIENCE, security};

pub struct Container {
    process: Option<Process>,
    args: Vec<String>,
    ip: IpAddr,
    ports: Ports,
    folder: TempDir,
}

impl Container {
    /// With one shard for each broker, and not yet started.
    pub fn new() -> Self {
        Self::on(Ipv4Addr::LOCALHOST.into())
    }

    /// Containers on different loopback addresses may give their brokers the same ports, as machines do.
    pub fn on(ip: IpAddr) -> Self {
        let folder = tempfile::Builder::new().prefix("container-").tempdir_in(env!("CARGO_TARGET_TMPDIR"));
        let args = vec!["--cores".into(), cores_for(1)[0].to_string(), "--listen".into(), ip.to_string()];
        let ports = Ports::reserve();
        let port = ports.broker();
        let container = Self { process: None, args, ip, ports, folder: folder.unwrap() };
        (security::node_settings().iter().fold(container, |it, (key, value)| it.set(key, value)))
            .set("listenPort", port)
            .set("memoryBudget", "384MiB")
            .set("mappedFileSizeCommitLog", "1MiB")
    }

    pub fn set(self, key: &str, value: impl Display) -> Self {
        self.arg("--set").arg(format!("{key}={value}"))
    }

    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Writes `brokers/NAME.conf`, for a broker whose store is `NAME`. Spaces separate `settings`.
    pub fn write_broker(&self, name: &str, ports: &Ports, settings: &str) {
        let own = format!(
            "brokerName={name} listenPort={} grpcServerPort=0 metricsPromExporterPort=0 storePathRootDir={name}",
            ports.broker()
        );
        fs::create_dir_all(self.folder().join("brokers")).unwrap();
        fs::write(
            self.folder().join(format!("brokers/{name}.conf")),
            format!("{own} {settings}").replace(' ', "\n"),
        )
        .unwrap();
    }

    /// The command line of the next start.
    pub fn command(&self) -> Command {
        let mut command = rmq_shard();
        command.env("HOME", self.folder()).current_dir(self.folder()).arg("container").args(&self.args);
        command
    }

    pub fn start(&mut self) {
        assert!(self.process.is_none(), "the container is already running");
        let process = Process::spawn(&mut self.command());
        self.process.insert(process).await_ready("the container is ready");
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.stop_with(Signal::KILL);
    }

    fn stop_with(&mut self, signal: Signal) {
        let status = self.process.take().expect("the container was not started").stop_with(signal);
        assert!(signal == Signal::KILL || status.success(), "it stopped with {status}");
    }

    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the container is not running").id()
    }

    pub fn address(&self) -> SocketAddr {
        (self.ip, self.ports.broker()).into()
    }

    /// The process's home and working folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Gives the reply's body.
    pub fn call(&self, request: &Request) -> rmq_client::Result<String> {
        let reply = Connection::connect(&self.address().to_string(), PATIENCE).unwrap().call_ok(request)?;
        Ok(String::from_utf8_lossy(&reply.body).into_owned())
    }

    pub fn add(&self, path: &str) -> rmq_client::Result<()> {
        self.call(&Request::new(902).field("configPath", path)).map(drop)
    }

    pub fn remove(&self, name: &str, id: i64) -> rmq_client::Result<()> {
        let request = Request::new(903).field("brokerClusterName", CLUSTER_NAME).field("brokerName", name);
        self.call(&request.field("brokerId", id)).map(drop)
    }

    /// Each as `NAME:ID`.
    pub fn running(&self) -> Vec<String> {
        let listing = self.call(&Request::new(26)).unwrap();
        let ids = listing.lines().find_map(|line| line.strip_prefix("runningBrokers=")).unwrap();
        ids.split_terminator(';').map(|id| id.split_once(':').unwrap().1.to_owned()).collect()
    }
}

/// So every test also shows that the container stops cleanly.
impl Drop for Container {
    fn drop(&mut self) {
        if self.process.is_some() && !std::thread::panicking() {
            self.stop_with(Signal::TERM);
        }
    }
}
