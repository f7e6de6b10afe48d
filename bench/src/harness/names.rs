//! A stand-alone name server, ours or the peer's.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::process::{OUTPUT, Scratch, Server, free_port, loopback, write_properties};
use super::rig::{Ours, Rig};

/// Runs on the load's core, and is not measured.
pub struct NameServer {
    _server: Server,
    _home: Scratch,
    pub address: SocketAddr,
}

impl NameServer {
    /// `command` takes the server's folder. Both programs read the same file.
    pub fn start(rig: &Rig, command: impl FnOnce(&Path) -> Command) -> Result<Self> {
        let (home, port) = (Scratch::create(&rig.data)?, free_port()?);
        let mut command = command(home.path());
        command.arg("-c").arg(write_properties(home.path(), &format!("listenPort={port}"))?);
        let mut server = Server::spawn(command, &[rig.load_core], home.path().join(OUTPUT))?;
        server.await_answer(loopback(port))?;
        Ok(Self { _server: server, _home: home, address: loopback(port) })
    }

    pub fn ours(rig: &Rig, ours: &Ours) -> Result<Self> {
        let command = |home: &Path| {
            let mut command = Command::new(&ours.binary);
            command.arg("namesrv").env("HOME", home).current_dir(home);
            command
        };
        Self::start(rig, command).context("rmq-shard's name server did not start")
    }
}
