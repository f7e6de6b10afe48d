//! The system's mosquitto, on loopback ports of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::server::Server;
use crate::support::ports::Ports;
use crate::support::process::Process;
use crate::support::security::certificates;
use crate::support::wait_until;

/// As root it would otherwise become a user who may not read the keys.
const SETTINGS: &str =
    "user root\nallow_anonymous true\npersistence true\nset_tcp_nodelay true\nmax_packet_size 4194304\n";

pub struct Mosquitto {
    process: Process,
    ports: Ports,
    folder: TempDir,
}

impl Mosquitto {
    pub fn started() -> Self {
        let (ports, folder) = (Ports::reserve(), tempfile::tempdir().unwrap());
        let tls = format!("certfile {0}/node.pem\nkeyfile {0}/node.key\n", certificates().display());
        let kinds = [("mqtt", ""), ("mqtt", &tls), ("websockets", ""), ("websockets", &tls)];
        let listeners = kinds.iter().zip(ports.first()..).map(|((protocol, tls), port)| {
            format!("listener {port} 127.0.0.1\nsocket_domain ipv4\nprotocol {protocol}\n{tls}")
        });
        let settings = SETTINGS.to_owned() + &String::from_iter(listeners);
        fs::write(folder.path().join("mosquitto.conf"), settings).unwrap();
        Self { process: launch(folder.path()), ports, folder }
    }

    /// It saves its state only when it is stopped gently.
    pub fn restart(&mut self) {
        self.process.signal(Signal::TERM);
        self.process.wait();
        self.process = launch(self.folder.path());
    }
}

impl Server for Mosquitto {
    const NAME: &str = "mosquitto";

    fn ports(&self) -> [u16; 4] {
        std::array::from_fn(|place| self.ports.first() + place as u16)
    }

    fn home(&self) -> &Path {
        self.folder.path()
    }
}

fn launch(folder: &Path) -> Process {
    // Debian keeps it outside an ordinary user's `PATH`.
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
    let mut process = Process::spawn(
        Command::new("mosquitto").env("PATH", path).args(["-c", "mosquitto.conf"]).current_dir(folder),
    );
    wait_until("mosquitto to start", || {
        assert_eq!(process.exit_status(), None, "mosquitto exited during its start");
        process.stderr().contains(" running")
    });
    process
}
