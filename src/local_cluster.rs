//! A name server and a DLedger group of three on loopback, each a process of its own, so that one can be killed.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rmq_client::Connection;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use crate::logging;

const MEMBER_COUNT: u16 = 3;
/// VIP, Raft, `listenPort`, `haListenPort` and gRPC.
const PORTS_PER_MEMBER: u16 = 5;
pub const PORT_COUNT: u16 = 1 + MEMBER_COUNT * PORTS_PER_MEMBER;
const BROKER_NAME: &str = "broker-a";
const POLL_PERIOD: Duration = Duration::from_millis(100);
/// Long enough to watch the others take over.
const RESTART_AFTER: Duration = Duration::from_secs(3);

pub struct Plan {
    pub folder: PathBuf,
    /// The name server's. The members' follow it.
    pub port: u16,
    /// For every member.
    pub broker_arguments: Vec<String>,
}

/// A process that is started again if a signal ends it. Dropping it stops the process, and waits for it.
struct Part {
    name: String,
    command: Command,
    child: Option<Child>,
    start_at: Instant,
}

pub fn run(plan: &Plan) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let stop = runtime.block_on(async { crate::serve::stop_signal() })?;
    let (mut stop, mut parts, mut is_ready) = (std::pin::pin!(stop), parts(plan)?, false);
    let name_server = format!("127.0.0.1:{}", plan.port);
    while runtime.block_on(async { tokio::time::timeout(POLL_PERIOD, &mut stop).await.is_err() }) {
        parts.iter_mut().try_for_each(Part::keep_running)?;
        if !is_ready && let Some(master) = master_of_whole_group(plan) {
            is_ready = true;
            tracing::info!(
                "the cluster is ready: name server on {name_server}, master on {master}, stores in {}",
                plan.folder.display()
            );
        }
    }
    Ok(())
}

impl Plan {
    fn member_port(&self, member: u16, place: u16) -> u16 {
        self.port + 1 + member * PORTS_PER_MEMBER + place
    }
}

/// The name server comes last, so that it stops last.
fn parts(plan: &Plan) -> Result<Vec<Part>> {
    let peers =
        (0..MEMBER_COUNT).map(|member| format!("n{member}-127.0.0.1:{}", plan.member_port(member, 1)));
    let peers = Vec::from_iter(peers).join(";");
    let set =
        |settings: &[String]| Vec::from_iter(settings.iter().flat_map(|it| ["--set".into(), it.clone()]));
    let mut parts = Vec::new();
    for member in 0..MEMBER_COUNT {
        let name = format!("n{member}");
        let settings = [
            format!("brokerName={BROKER_NAME}"),
            format!("namesrvAddr=127.0.0.1:{}", plan.port),
            format!("storePathRootDir={}", plan.folder.join(&name).display()),
            format!("listenPort={}", plan.member_port(member, 2)),
            format!("grpcServerPort={}", plan.member_port(member, 4)),
            "metricsPromExporterPort=0".into(),
            "enableDLegerCommitLog=true".into(),
            format!("dLegerPeers={peers}"),
            format!("dLegerSelfId={name}"),
        ];
        parts.push(Part::new(name, [set(&settings), plan.broker_arguments.clone()].concat())?);
    }
    let keys = plan.folder.join("kvConfig.json");
    let settings = [format!("listenPort={}", plan.port), format!("kvConfigPath={}", keys.display())];
    parts.push(Part::new("namesrv".into(), [vec!["namesrv".into()], set(&settings)].concat())?);
    Ok(parts)
}

/// Another program may have the name server's port, so only the members' own addresses count.
fn master_of_whole_group(plan: &Plan) -> Option<String> {
    let mut connection = Connection::connect(&format!("127.0.0.1:{}", plan.port), POLL_PERIOD).ok()?;
    let group = connection.cluster_info().ok()?.broker_addr_table.remove(BROKER_NAME)?;
    let is_listed = |member| {
        let address = format!("127.0.0.1:{}", plan.member_port(member, 2));
        group.broker_addrs.values().any(|listed| *listed == address)
    };
    group.master_address().filter(|_| (0..MEMBER_COUNT).all(is_listed)).map(str::to_owned)
}

impl Part {
    fn new(name: String, arguments: Vec<String>) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe().context("cannot find this program's file")?);
        command.env(logging::FORMAT_VARIABLE, logging::format());
        // In a group of its own it does not get the terminal's Ctrl-C, and so stops in its turn.
        command.args(arguments).stdin(Stdio::null()).stderr(Stdio::piped()).process_group(0);
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
        Ok(Self { name, command, child: None, start_at: Instant::now() })
    }

    fn keep_running(&mut self) -> Result<()> {
        let name = self.name.clone();
        if let Some(child) = &mut self.child {
            let Some(status) = child.try_wait()? else { return Ok(()) };
            (self.child, self.start_at) = (None, Instant::now() + RESTART_AFTER);
            if status.code().is_some_and(|code| code != 0) {
                bail!(
                    "{name} cannot go on, as its lines above say; --port and --folder move the whole cluster"
                );
            }
            tracing::warn!("{name} has ended ({status}), and starts again in {RESTART_AFTER:?}");
        } else if Instant::now() >= self.start_at {
            let child =
                self.child.insert(self.command.spawn().with_context(|| format!("cannot start {name}"))?);
            tracing::info!("{name} is process {}", child.id());
            let log = BufReader::new(child.stderr.take().expect("a pipe"));
            std::thread::spawn(move || {
                for line in log.lines().map_while(Result::ok) {
                    let _ = io::stderr().write_all(logging::relayed(&name, &line).as_bytes());
                }
            });
        }
        Ok(())
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = kill_process(Pid::from_child(child), Signal::TERM);
            let _ = child.wait();
        }
    }
}
