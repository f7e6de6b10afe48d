//! `rocketmq-client-go`, a process per scenario.

use std::net::SocketAddr;
use std::process::Command;

use crate::programs::{build_once, output, servers, source};
use crate::support::process::run;
use crate::support::security;

pub struct Go;

impl Go {
    /// It has no TLS.
    pub fn secure(&self) {
        security::turn_on_but_allow_cleartext();
    }

    pub fn play(&self, scenario: &str, name_server: SocketAddr, broker: SocketAddr) {
        let program = output("go-scenarios");
        build_once(
            Command::new("go")
                .current_dir(source("go"))
                .args(["build", "-buildvcs=false", "-o"])
                .arg(&program),
        );
        let home = tempfile::tempdir().unwrap();
        let finished = run(Command::new(program)
            .arg(scenario)
            .args(servers(name_server, broker))
            .envs(security::environment())
            .env("HOME", home.path())
            .env("ROCKETMQ_GO_LOG_LEVEL", "warn"));
        assert!(finished.status.success(), "{}{}", finished.stdout, finished.stderr);
    }
}
