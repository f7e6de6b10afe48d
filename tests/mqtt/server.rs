//! What the scenarios need of a server, and how they are run.

use std::path::Path;
use std::process::Command;

use crate::programs::python;
use crate::support::broker::Broker;
use crate::support::process::Process;
use crate::support::security::certificates;
use crate::support::wait_until;

pub trait Server {
    const NAME: &str;

    /// TCP, TLS, WebSocket, and WebSocket over TLS.
    fn ports(&self) -> [u16; 4];

    fn home(&self) -> &Path;

    /// Plays a file in `python/`. The variable `SCENARIO` chooses one of its scenarios.
    fn scenarios(&self, file: &str) -> Command {
        let mut command = python();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/mqtt/python/{file}.py"));
        command.arg(source).args(std::env::var("SCENARIO")).current_dir(self.home()).env("HOME", self.home());
        let ports = self.ports().map(|port| port.to_string());
        command.envs(["TCP_PORT", "TLS_PORT", "WS_PORT", "WSS_PORT"].into_iter().zip(ports));
        command.env("SERVER", Self::NAME).env("CA_FILE", certificates().join("ca.pem"));
        command
    }
}

impl Server for Broker {
    const NAME: &str = "rmq-shard";

    fn ports(&self) -> [u16; 4] {
        let websocket = self.mqtt_ws_address();
        [self.mqtt_address(), self.mqtt_tls_address(), websocket, websocket].map(|address| address.port())
    }

    fn home(&self) -> &Path {
        self.folder()
    }
}

/// On two shards, with a certificate.
pub fn broker() -> Broker {
    let file = |name| certificates().join(name).display().to_string();
    Broker::new(2)
        .with_mqtt()
        .set("tls.server.certPath", file("node.pem"))
        .set("tls.server.keyPath", file("node.key"))
}

/// Each scenario has its own patience, so a file of them may take longer than any one wait.
#[track_caller]
pub fn play(scenarios: &mut Command) {
    let finished = scenarios.output().unwrap();
    assert!(finished.status.success(), "{}", String::from_utf8_lossy(&finished.stderr));
}

/// Waits until a program has printed `text`.
#[track_caller]
pub fn await_output(program: &mut Process, text: &str) {
    wait_until(&format!("{text:?} from a client"), || {
        assert_eq!(program.exit_status(), None);
        program.stdout().contains(text)
    });
}
