//! The real binary as a stand-alone proxy, on ports of its own.

use std::net::{Ipv4Addr, SocketAddr};

use rustix::process::Signal;

use super::broker::{READY_LINE, cores_for};
use super::ports::Ports;
use super::process::{Process, rmq_shard};
use super::security;

pub struct Proxy {
    process: Option<Process>,
    args: Vec<String>,
    ports: Ports,
}

impl Proxy {
    /// On this many cores, and not yet started.
    pub fn new(name_servers: impl ToString, cores: usize) -> Self {
        let cores = Vec::from_iter(cores_for(cores).iter().map(usize::to_string)).join(",");
        let args = vec!["-n".into(), name_servers.to_string(), "--cores".into(), cores];
        let ports = Ports::reserve();
        let (grpc, remoting, http) = (ports.grpc(), ports.broker(), ports.http());
        let proxy = Self { process: None, args, ports }
            .set("grpcServerPort", grpc)
            .set("metricsPromExporterPort", http)
            .set("remotingListenPort", remoting);
        let secured = security::settings_with(&["authenticationEnabled", "authorizationEnabled"]);
        secured.iter().fold(proxy, |proxy, (key, value)| proxy.set(key, value))
    }

    pub fn set(mut self, key: &str, value: impl std::fmt::Display) -> Self {
        self.args.extend(["--set".into(), format!("{key}={value}")]);
        self
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn start(&mut self) {
        self.process
            .insert(Process::spawn(rmq_shard().arg("proxy").args(&self.args)))
            .await_ready(READY_LINE);
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.stop_with(Signal::KILL);
    }

    /// Whether it ended with status 0.
    fn stop_with(&mut self, signal: Signal) -> bool {
        self.process.take().expect("the proxy was not started").stop_with(signal).success()
    }

    pub fn remoting_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.broker()).into()
    }

    pub fn http_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.http()).into()
    }

    pub fn grpc_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.grpc()).into()
    }
}

/// So every test also shows that the proxy stops cleanly.
impl Drop for Proxy {
    fn drop(&mut self) {
        if self.process.is_some() && !std::thread::panicking() {
            assert!(self.stop_with(Signal::TERM), "SIGTERM did not end the proxy with status 0");
        }
    }
}
