//! The real binary as a group of controllers, which share one store path.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use rmq_client::{Connection, Reply, Request};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::broker::READY_LINE;
use super::ports::Ports;
use super::process::{Process, rmq_shard};
use super::{security, wait_for, wait_until};

const GET_METADATA_INFO: i32 = 1005;
const GET_SYNC_STATE_DATA: i32 = 1006;
const CALL_PATIENCE: Duration = Duration::from_secs(10);

/// Member `k` is `nk`.
pub struct Controllers {
    pub addresses: Vec<SocketAddr>,
    processes: Vec<Option<Process>>,
    _ports: Vec<Ports>,
    store: TempDir,
}

impl Controllers {
    pub fn started(count: usize) -> Self {
        let ports = Vec::from_iter((0..count).map(|_| Ports::reserve()));
        let mut controllers = Self {
            addresses: ports.iter().map(|ports| (Ipv4Addr::LOCALHOST, ports.broker()).into()).collect(),
            processes: (0..count).map(|_| None).collect(),
            _ports: ports,
            store: tempfile::tempdir().unwrap(),
        };
        (0..count).for_each(|index| controllers.start(index));
        controllers
    }

    pub fn start(&mut self, index: usize) {
        assert!(self.processes[index].is_none(), "the controller is already running");
        let peers = self.addresses.iter().enumerate().map(|(index, address)| format!("n{index}-{address}"));
        let settings = [
            format!("controllerDLegerPeers={}", Vec::from_iter(peers).join(";")),
            format!("controllerDLegerSelfId=n{index}"),
            format!("controllerStorePath={}", self.store.path().display()),
        ];
        let secured = security::node_settings().into_iter().map(|(key, value)| format!("{key}={value}"));
        let settings = Vec::from_iter(settings.into_iter().chain(secured));
        let arguments = settings.iter().flat_map(|setting| ["--set", setting]);
        let process =
            self.processes[index].insert(Process::spawn(rmq_shard().arg("controller").args(arguments)));
        wait_until("the ready line", || {
            assert_eq!(process.exit_status(), None, "the controller exited during its start");
            process.stderr().contains(READY_LINE)
        });
    }

    /// `kill -9`.
    pub fn kill(&mut self, index: usize) {
        self.stop_with(index, Signal::KILL);
    }

    /// Removes the folder of a stopped member.
    pub fn wipe(&self, index: usize) {
        std::fs::remove_dir_all(self.store.path().join(format!("raft-n{index}"))).unwrap();
    }

    /// Whether it ended with status 0.
    fn stop_with(&mut self, index: usize, signal: Signal) -> bool {
        let mut process = self.processes[index].take().expect("the controller was not started");
        assert_eq!(process.exit_status(), None, "the controller exited by itself");
        process.signal(signal);
        let finished = process.wait();
        assert!(!finished.stderr.contains("panicked"), "the controller panicked:\n{}", finished.stderr);
        finished.status.success()
    }

    /// The log of this run.
    pub fn log(&self, index: usize) -> String {
        self.processes[index].as_ref().map(Process::stderr).unwrap_or_default()
    }

    fn running(&self) -> impl Iterator<Item = usize> + use<> {
        Vec::from_iter((0..self.addresses.len()).filter(|&index| self.processes[index].is_some())).into_iter()
    }

    pub fn call(&self, index: usize, request: &Request) -> Reply {
        let address = self.addresses[index].to_string();
        Connection::connect_with(&address, CALL_PATIENCE, &security::operator())
            .unwrap()
            .call(request)
            .unwrap()
    }

    /// Waits until a member says that it leads.
    #[track_caller]
    pub fn active(&self) -> usize {
        let leads = |&index: &usize| {
            self.call(index, &Request::new(GET_METADATA_INFO)).boolean("isLeader") == Some(true)
        };
        wait_for("an active controller", || self.running().find(leads))
    }

    /// Waits until what `mqadmin getSyncStateSet` shows of the group yields a value.
    #[track_caller]
    pub fn await_group<T>(&self, broker_name: &str, mut probe: impl FnMut(&Value) -> Option<T>) -> T {
        let request = Request::new(GET_SYNC_STATE_DATA).json(&[broker_name]);
        wait_for(&format!("the state of {broker_name}"), || {
            let body = serde_json::from_slice::<Value>(&self.call(self.active(), &request).body).ok()?;
            probe(body["replicasInfoTable"].get(broker_name)?)
        })
    }
}

/// So every test also shows that a controller stops cleanly.
impl Drop for Controllers {
    fn drop(&mut self) {
        for index in self.running().filter(|_| !std::thread::panicking()) {
            assert!(self.stop_with(index, Signal::TERM), "SIGTERM did not end the controller with status 0");
        }
    }
}
