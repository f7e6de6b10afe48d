//! A running broker on a fresh store, ours or the peer.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::matrix::{QUEUES, Subject, TOPIC};
use super::options::Settings;
use super::peer::{NameServer, Peer};
use super::process::{Scratch, Server, free_port, loopback};
use crate::load::Target;
use crate::machine;

/// How long after its first answer a broker counts as idle.
const SETTLE: Duration = Duration::from_secs(2);

/// Dropping it stops the process and then deletes the store.
pub struct Broker {
    pub server: Server,
    _store: Scratch,
    pub target: Target,
    first_answer: Duration,
}

#[derive(Clone, Copy, serde::Serialize)]
pub struct Launch {
    pub first_answer_us: f64,
    pub idle_anonymous_mib: f64,
    pub idle_resident_mib: f64,
}

impl Broker {
    /// Starts the peer if there is one, and otherwise ours.
    pub fn launch(subject: Subject, settings: &Settings, peer: Option<(&Peer, &NameServer)>) -> Result<Self> {
        let (store, port) = (Scratch::create(&settings.data)?, free_port()?);
        let cores = match subject {
            Subject::OursTwoShards => vec![settings.broker_core; 2],
            Subject::OursTwoCores => vec![settings.broker_core, settings.load_core],
            _ => vec![settings.broker_core],
        };
        let flush = subject.flush_disk_type();
        let command = match peer {
            Some((peer, names)) => peer.broker_command(store.path(), port, flush, names)?,
            None => our_command(settings, store.path(), port, flush, &cores),
        };
        let mut server = Server::spawn(command, &cores, store.path().join("output.log"))?;
        let first_answer = server.await_answer(loopback(port))?;
        let target =
            Target { address: loopback(port), topic: TOPIC.into(), queues: QUEUES, pid: Some(server.pid()) };
        Ok(Self { server, _store: store, target, first_answer })
    }

    /// For a broker that has had no load yet.
    pub fn measure_launch(&self) -> Result<Launch> {
        std::thread::sleep(SETTLE);
        Ok(Launch {
            first_answer_us: self.first_answer.as_secs_f64() * 1e6,
            idle_anonymous_mib: machine::process_mib(self.server.pid(), "RssAnon")?,
            idle_resident_mib: machine::process_mib(self.server.pid(), "VmRSS")?,
        })
    }
}

fn our_command(settings: &Settings, folder: &Path, port: u16, flush: &str, cores: &[usize]) -> Command {
    let cores: Vec<String> = cores.iter().map(usize::to_string).collect();
    let own = [
        format!("storePathRootDir={}", folder.join("store").display()),
        format!("listenPort={port}"),
        format!("namesrvListenPort={}", port + 2),
        format!("flushDiskType={flush}"),
    ];
    let mut command = Command::new(&settings.broker_binary);
    command.args(["--cores", &cores.join(",")]).current_dir(folder);
    // Ours come last, so that no override can move the store or falsify a label.
    command.args(settings.overrides.iter().chain(&own).flat_map(|setting| ["--set", setting]));
    command
}
