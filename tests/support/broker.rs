//! The real binary on a store and ports of its own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rmq_client::{Access, Connection};
use rustix::process::Signal;
use rustix::thread::{CpuSet, sched_getaffinity};
use tempfile::TempDir;

use super::ports::Ports;
use super::process::{Process, memory_bytes, rmq_shard, run_refused};
use super::{security, wait_until};

pub const BROKER_NAME: &str = "broker-a";
pub const CLUSTER_NAME: &str = "DefaultCluster";
pub const READY_LINE: &str = "rmq-shard is ready";

/// A broker that can be stopped and started again on the same store and ports. Dropping it kills
/// the process and deletes the store; if the test is failing, it prints the log first.
///
/// ```ignore
/// let mut broker = Broker::new(2).set("flushDiskType", "ASYNC_FLUSH").started();
/// broker.kill();
/// broker.start();
/// ```
pub struct Broker {
    process: Option<Process>,
    is_frozen: bool,
    earlier_logs: String,
    cores: Vec<usize>,
    settings: BTreeMap<String, String>,
    args: Vec<OsString>,
    /// A command that ends by executing the broker.
    launcher: Vec<String>,
    operator: Access,
    ports: Ports,
    folder: TempDir,
}

impl Broker {
    /// A broker with this many shards, not yet started.
    pub fn new(shards: usize) -> Self {
        // Not /tmp: it is often a tmpfs, and the store needs O_DIRECT.
        let folder = tempfile::Builder::new().prefix("broker-").tempdir_in(env!("CARGO_TARGET_TMPDIR"));
        let (folder, ports) = (folder.unwrap(), Ports::reserve());
        let settings = [
            ("storePathRootDir", folder.path().join("store").display().to_string()),
            ("listenPort", ports.broker().to_string()),
            ("namesrvListenPort", ports.name_server().to_string()),
            ("grpcServerPort", ports.grpc().to_string()),
            ("haListenPort", ports.replication().to_string()),
            ("metricsPromExporterPort", ports.http().to_string()),
            ("brokerIP1", Ipv4Addr::LOCALHOST.to_string()),
            ("brokerName", BROKER_NAME.to_owned()),
            ("brokerClusterName", CLUSTER_NAME.to_owned()),
        ];
        let secured =
            security::settings_with(&["authenticationEnabled", "authorizationEnabled", "auditEnable"]);
        Self {
            process: None,
            is_frozen: false,
            earlier_logs: String::new(),
            cores: cores_for(shards),
            settings: settings
                .into_iter()
                .chain(secured)
                .map(|(key, value)| (key.to_owned(), value))
                .collect(),
            args: Vec::new(),
            launcher: Vec::new(),
            operator: security::operator(),
            ports,
            folder,
        }
    }

    /// Passes `--set key=value`, in place of any earlier value.
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.configure(key, value);
        self
    }

    /// Turns MQTT on, at ports of its own.
    pub fn with_mqtt(mut self) -> Self {
        self.enable_mqtt();
        self
    }

    pub fn enable_mqtt(&mut self) {
        let [tcp, tls, websocket] = self.ports.mqtt();
        self.configure("enableMqtt", true);
        self.configure("mqttPort", tcp);
        self.configure("mqttTlsPort", tls);
        self.configure("mqttWsPort", websocket);
    }

    /// [`Broker::set`] in place. It takes effect at the next start.
    pub fn configure(&mut self, key: &str, value: impl Display) {
        self.settings.insert(key.to_owned(), value.to_string());
    }

    /// Leaves out a `--set` that the harness would pass.
    pub fn unset(mut self, key: &str) -> Self {
        self.settings.remove(key);
        self
    }

    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn launched_by(mut self, launcher: Vec<String>) -> Self {
        self.launcher = launcher;
        self
    }

    /// Takes effect at the next start.
    pub fn use_cores(&mut self, count: usize) {
        self.cores = cores_for(count);
    }

    /// A secured one gets the application's user.
    pub fn started(mut self) -> Self {
        self.start();
        if self.operator.credentials.is_some() {
            security::create_application(&mut self.connect());
        }
        self
    }

    /// The command line of the next start.
    pub fn command(&self) -> Command {
        let cores: Vec<String> = self.cores.iter().map(usize::to_string).collect();
        let mut command = rmq_shard();
        if let Some((program, args)) = self.launcher.split_first() {
            let broker = std::mem::replace(&mut command, Command::new(program));
            command.args(args).arg(broker.get_program());
            for (name, value) in broker.get_envs() {
                match value {
                    Some(value) => command.env(name, value),
                    None => command.env_remove(name),
                };
            }
        }
        command.env("HOME", self.folder()).current_dir(self.folder()).args(["--cores", &cores.join(",")]);
        for (key, value) in &self.settings {
            command.args(["--set", &format!("{key}={value}")]);
        }
        command.args(&self.args);
        command
    }

    /// Starts the process and waits for its ready line.
    pub fn start(&mut self) {
        self.launch();
        self.await_ready();
    }

    pub fn await_ready(&mut self) {
        self.process.as_mut().unwrap().await_ready(READY_LINE);
    }

    /// Starts the process without waiting for it.
    pub fn launch(&mut self) {
        assert!(self.process.is_none(), "the broker is already running");
        self.process = Some(Process::spawn(&mut self.command()));
    }

    /// Tries a start that must be refused, and returns the explanation.
    #[track_caller]
    pub fn refused_start(&self) -> String {
        run_refused(&mut self.command())
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.stop_with(Signal::KILL);
    }

    /// SIGSTOP.
    pub fn freeze(&mut self) {
        self.process.as_mut().unwrap().signal(Signal::STOP);
        self.is_frozen = true;
    }

    pub fn thaw(&mut self) {
        self.process.as_mut().unwrap().signal(Signal::CONT);
        self.is_frozen = false;
    }

    /// Whether it was started, and has been neither stopped nor frozen.
    pub fn is_running(&self) -> bool {
        self.process.is_some() && !self.is_frozen
    }

    /// Gives a stopped broker an empty disk.
    pub fn wipe(&self) {
        std::fs::remove_dir_all(self.store()).unwrap();
    }

    /// Waits until the running process has logged `text`.
    #[track_caller]
    pub fn await_log(&mut self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || {
            self.assert_running();
            self.process.as_ref().unwrap().stderr().contains(text)
        });
    }

    /// SIGTERM, which must end the process with status 0.
    #[track_caller]
    pub fn terminate(&mut self) {
        let status = self.stop_with(Signal::TERM);
        assert!(status.success(), "SIGTERM ended the broker with {status}");
    }

    /// Signals the process, which must still be running, and waits for it to end.
    pub fn stop_with(&mut self, signal: Signal) -> ExitStatus {
        self.assert_running();
        self.is_frozen = false;
        let mut process = self.process.take().unwrap();
        process.signal(signal);
        let finished = process.wait();
        self.earlier_logs += &format!("{}[{}]\n", finished.stderr, finished.status);
        finished.status
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        let process = self.process.as_mut().expect("the broker was not started");
        assert_eq!(process.exit_status(), None, "the broker exited by itself");
        assert!(!process.stderr().contains("panicked"), "a thread of the broker panicked");
    }

    /// The log of every start so far.
    pub fn log(&self) -> String {
        self.earlier_logs.clone() + &self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the broker is not running").id()
    }

    /// The largest resident set that the running process has had.
    /// Without the pages of mapped files, most of which are a debug build's code.
    pub fn peak_rss_bytes(&self) -> usize {
        memory_bytes(self.pid(), "VmHWM").saturating_sub(memory_bytes(self.pid(), "RssFile"))
    }

    pub fn cores(&self) -> &[usize] {
        &self.cores
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.broker()).into()
    }

    /// As the operator, if it is secured.
    pub fn connect(&self) -> Connection {
        security::connect(self.address(), &self.operator)
    }

    pub fn vip_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.vip()).into()
    }

    pub fn name_server_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.name_server()).into()
    }

    pub fn grpc_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.grpc()).into()
    }

    pub fn mqtt_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.mqtt()[0]).into()
    }

    pub fn mqtt_tls_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.mqtt()[1]).into()
    }

    pub fn mqtt_ws_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.mqtt()[2]).into()
    }

    pub fn replication_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.replication()).into()
    }

    pub fn http_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.http()).into()
    }

    pub fn raft_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.raft()).into()
    }

    /// The process's home and working folder, where a test may put files of its own.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn store(&self) -> PathBuf {
        self.folder().join("store")
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            if self.process.is_some() {
                self.assert_running();
            }
        } else if !self.earlier_logs.is_empty() {
            eprintln!("---- log of the broker's finished runs ----\n{}", self.earlier_logs);
        }
    }
}

/// `count` of the cores that this process may use, repeating them if there are too few. The first
/// is picked at random, so that tests running side by side do not all share one core.
pub fn cores_for(count: usize) -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    cores.iter().copied().cycle().skip(fastrand::usize(..cores.len())).take(count).collect()
}
