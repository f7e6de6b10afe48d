//! A running broker on a store of its own, ours, the peer or the limit.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::http::Metrics;
use super::names::NameServer;
use super::peer::Peer;
use super::process::{OUTPUT, Scratch, Server, free_port, grpc_port, http_port, loopback};
use super::rig::{Ours, Rig};
use super::workload::{QUEUES, TOPIC, flat_out};
use crate::load::admin::Admin;
use crate::load::shield::Security;
use crate::load::{self, SendPlan, Target};
use crate::{interrupt, machine};

/// How long after its first answer a broker counts as idle.
const SETTLE: Duration = Duration::from_secs(2);
/// A broker that uses next to no CPU for this long has finished its background work.
const QUIET: Duration = Duration::from_millis(100);
const QUIET_WAIT_MAX: Duration = Duration::from_secs(5);
const FILL_BODY_BYTES: usize = 64 << 10;

/// How a broker is started.
#[derive(Clone)]
pub struct Recipe<'a> {
    pub program: Program<'a>,
    pub cores: Vec<usize>,
    pub flush_disk_type: &'static str,
}

#[derive(Clone)]
pub enum Program<'a> {
    Ours(Ours),
    Peer(&'a Peer, &'a NameServer),
    Limit,
}

impl<'a> Recipe<'a> {
    /// With `SYNC_FLUSH`, on one core. `fixed` are the settings that define a row.
    pub fn ours(rig: &Rig, fixed: &[String]) -> Result<Self> {
        Ok(Self::of(rig, &rig.ours.with_fixed(fixed)?))
    }

    /// The same for another build, or other settings.
    pub fn of(rig: &Rig, ours: &Ours) -> Self {
        Self {
            program: Program::Ours(ours.clone()),
            cores: vec![rig.broker_core],
            flush_disk_type: "SYNC_FLUSH",
        }
    }

    /// With its default, `ASYNC_FLUSH`, on one core.
    pub fn peer(rig: &Rig, peer: &'a Peer, names: &'a NameServer) -> Self {
        Self {
            program: Program::Peer(peer, names),
            cores: vec![rig.broker_core],
            flush_disk_type: "ASYNC_FLUSH",
        }
    }

    fn spawn(&self, home: &Path, port: u16) -> Result<Server> {
        let command = match &self.program {
            Program::Peer(peer, names) => peer.broker_command(home, port, self.flush_disk_type, names)?,
            Program::Ours(ours) => our_command(ours, home, port, self.flush_disk_type, &self.cores),
            Program::Limit => {
                let mut command = Command::new(std::env::current_exe()?);
                command.args(["limit", "--port", &port.to_string(), "--file"]).arg(home.join("log"));
                command
            }
        };
        Server::spawn(command, &self.cores, home.join(OUTPUT))
    }
}

/// Dropping it stops the process and then deletes the store.
pub struct Broker {
    pub server: Server,
    pub home: Scratch,
    pub target: Target,
    first_answer: Duration,
}

#[derive(Clone, Copy, serde::Serialize)]
pub struct Launch {
    pub first_answer_us: f64,
    pub idle_anonymous_mib: f64,
    pub idle_resident_mib: f64,
}

pub struct StoreFile {
    pub path: PathBuf,
    pub length_bytes: u64,
    pub allocated_bytes: u64,
}

impl Broker {
    /// On an empty store.
    pub fn launch(rig: &Rig, recipe: &Recipe) -> Result<Self> {
        Self::launch_with(rig, recipe, Security::default())
    }

    /// Does `work` on a broker of its own.
    pub fn on_fresh<T>(rig: &Rig, recipe: &Recipe, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut broker = Self::launch(rig, recipe)?;
        let outcome = work(&mut broker);
        broker.explain(outcome)
    }

    /// For a recipe whose broker needs `security` of its clients.
    pub fn launch_with(rig: &Rig, recipe: &Recipe, security: Security) -> Result<Self> {
        let (home, port) = (Scratch::create(&rig.data)?, free_port()?);
        let mut server = recipe.spawn(home.path(), port)?;
        let first_answer = server.await_ok(|| Admin::open(loopback(port), &security)?.ping())?;
        if matches!(recipe.program, Program::Peer(peer, _) if peer.has_proxy()) {
            server.await_listener(loopback(grpc_port(port)))?;
        }
        let target = Target { security, ..Target::new(loopback(port), TOPIC, QUEUES, Some(server.pid())) };
        Ok(Self { server, home, target, first_answer })
    }

    pub fn grpc_address(&self) -> SocketAddr {
        loopback(grpc_port(self.target.address.port()))
    }

    /// Of ours, once it listens.
    pub fn http(&mut self) -> Result<SocketAddr> {
        let address = loopback(http_port(self.target.address.port()));
        self.server.await_listener(address)?;
        Ok(address)
    }

    /// Brings ours to its steady state. Until its logs' caches are full, each new page of them costs a fault.
    pub fn fill_caches(&mut self) -> Result<()> {
        let cache_bytes = Metrics::of(self.http()?)?.total("cache_limit_bytes", r#"cache="tail""#)?;
        let count = (1.05 * cache_bytes) as usize / FILL_BODY_BYTES;
        let plan = SendPlan { in_flight: 16, ..flat_out(FILL_BODY_BYTES, count as u64) };
        load::send(&Target { topic: "Fill".into(), ..self.target.clone() }, &plan, "filling the caches")?
            .sound()?;
        self.await_quiet()?;
        self.home.settle();
        Ok(())
    }

    /// Returns the CPU time that it has had since its launch.
    pub fn await_quiet(&self) -> Result<Duration> {
        let (pid, started) = (self.server.pid(), Instant::now());
        loop {
            let before = machine::process_cpu(pid)?;
            std::thread::sleep(QUIET);
            interrupt::check()?;
            let spent = machine::process_cpu(pid)?;
            if spent - before < QUIET / 20 || started.elapsed() > QUIET_WAIT_MAX {
                return Ok(spent);
            }
        }
    }

    /// Kills the broker if it still runs, and starts it on the same store and port. Returns the time
    /// from that launch until `ask` succeeded.
    pub fn restart(&mut self, recipe: &Recipe, ask: impl Fn(&mut Admin) -> Result<()>) -> Result<Duration> {
        self.server.kill();
        self.server = recipe.spawn(self.home.path(), self.target.address.port())?;
        self.target.pid = Some(self.server.pid());
        self.first_answer = self.server.await_success(self.target.address, ask)?;
        Ok(self.first_answer)
    }

    /// For a broker that has had no load since it started.
    pub fn measure_launch(&self) -> Result<Launch> {
        std::thread::sleep(SETTLE);
        Ok(Launch {
            first_answer_us: self.first_answer.as_secs_f64() * 1e6,
            idle_anonymous_mib: machine::process_mib(self.server.pid(), "RssAnon")?,
            idle_resident_mib: machine::process_mib(self.server.pid(), "VmRSS")?,
        })
    }

    /// If the broker died, its last words say more than the broken connection does.
    pub fn explain<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            std::thread::sleep(Duration::from_millis(300));
            self.server.ensure_running()?;
        }
        outcome
    }

    /// A file that goes away during the walk is left out.
    pub fn files(&self) -> Vec<StoreFile> {
        let (mut files, mut folders) = (Vec::new(), vec![self.home.path().join("store")]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.metadata() {
                    Ok(found) if found.is_dir() => folders.push(entry.path()),
                    Ok(found) => files.push(StoreFile {
                        path: entry.path(),
                        length_bytes: found.len(),
                        allocated_bytes: found.blocks() * 512,
                    }),
                    Err(_) => {}
                }
            }
        }
        files
    }
}

pub(super) fn our_command(ours: &Ours, folder: &Path, port: u16, flush: &str, cores: &[usize]) -> Command {
    let cores: Vec<String> = cores.iter().map(usize::to_string).collect();
    let own = [
        format!("storePathRootDir={}", folder.join("store").display()),
        format!("listenPort={port}"),
        format!("namesrvListenPort={}", port + 2),
        format!("grpcServerPort={}", grpc_port(port)),
        format!("metricsPromExporterPort={}", http_port(port)),
        format!("flushDiskType={flush}"),
    ];
    let mut command = Command::new(&ours.binary);
    command.args(["--cores", &cores.join(",")]).current_dir(folder);
    // These come last, so that no override can move the store or falsify a label.
    command.args(ours.settings.iter().chain(&own).flat_map(|setting| ["--set", setting]));
    command
}
