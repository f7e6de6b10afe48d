//! The system's mosquitto, on its defaults.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};

use super::process::{OUTPUT, Scratch, Server, free_port, loopback};
use super::rig::Rig;

/// Debian keeps it outside an ordinary user's `PATH`.
const PLACES: [&str; 2] = ["mosquitto", "/usr/sbin/mosquitto"];

pub struct Mosquitto {
    program: &'static str,
    pub version: String,
}

pub struct Running {
    pub server: Server,
    pub address: SocketAddr,
    _home: Scratch,
}

impl Mosquitto {
    pub fn find() -> Result<Self> {
        let ask = |program| {
            let help = Command::new(program).arg("-h").output().ok()?.stdout;
            let version = String::from_utf8_lossy(&help).lines().next()?.rsplit(' ').next()?.into();
            Some(Self { program, version })
        };
        PLACES.into_iter().find_map(ask).context("cannot run mosquitto; install it, or use --without peer")
    }

    /// On the brokers' core. With no configuration file it listens only on loopback, and stores nothing.
    pub fn launch(&self, rig: &Rig) -> Result<Running> {
        let (home, address) = (Scratch::create(&rig.data)?, loopback(free_port()?));
        let mut command = Command::new(self.program);
        command.args(["-p", &address.port().to_string()]).current_dir(home.path());
        let mut server = Server::spawn(command, &[rig.broker_core], home.path().join(OUTPUT))?;
        server.await_listener(address)?;
        Ok(Running { server, address, _home: home })
    }
}
