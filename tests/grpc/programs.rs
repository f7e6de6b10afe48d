//! The scenario programs: each is built once, into `target/`, and run once for each scenario.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::builds::{build_once, output};
use crate::support::process::run;
use crate::support::security;

const QUICK_START: &str = "-XX:TieredStopAtLevel=1";

#[derive(Clone, Copy)]
pub enum Program {
    /// A file in `python/`.
    Python(&'static str),
    /// A version of `rocketmq-client-java`.
    Java(&'static str),
    Go,
    Node,
    Rust,
}

impl Program {
    /// Gives what the scenario printed.
    #[track_caller]
    pub fn play(self, scenario: &str, endpoint: SocketAddr, args: &[&str]) -> String {
        let home = tempfile::tempdir().unwrap();
        let mut command = self.command(home.path());
        command.args([scenario, &endpoint.to_string()]).args(args).envs(security::environment());
        let finished = run(command.env("HOME", home.path()).current_dir(home.path()));
        assert!(finished.status.success(), "{}\n{}{}", finished.status, finished.stdout, finished.stderr);
        finished.stdout
    }

    fn command(self, home: &Path) -> Command {
        let mut command;
        match self {
            Self::Python(file) => {
                command = python();
                command.arg(source("python").join(file));
            }
            Self::Java(version) => {
                command = java(&build_java(version), home);
                command.arg("scenarios.Scenarios");
            }
            Self::Go => {
                let program = output("grpc-go");
                let build = ["build", "-buildvcs=false", "-o"];
                build_once(Command::new("go").current_dir(source("go")).args(build).arg(&program));
                command = Command::new(program);
            }
            Self::Node => {
                build_once(Command::new(source("install")).arg("node").arg(output("")));
                command = Command::new("node");
                command.arg(output("grpc-node/scenarios.js"));
            }
            Self::Rust => {
                build_once(Command::new(source("install")).arg("rust").arg(output("")));
                command = Command::new(output("grpc-rust/debug/scenarios"));
            }
        }
        command
    }
}

pub fn python() -> Command {
    build_once(Command::new(source("install")).arg("python").arg(output("")));
    let mut command = Command::new(output("grpc-python/bin/python"));
    command.arg("-B");
    command
}

/// Gives where the programs are built for this version of the Java client.
pub fn build_java(version: &str) -> PathBuf {
    let built = output(&format!("grpc-java-{version}"));
    build_once(
        maven(&source("java"), &built).arg("compiler:compile").arg(format!("-Dclient.version={version}")),
    );
    built
}

/// Writes the project's class path into `built`.
pub fn maven(project: &Path, built: &Path) -> Command {
    let mut command = Command::new("mvn");
    command
        .current_dir(project)
        .args([
            "--batch-mode",
            "--quiet",
            "dependency:build-classpath",
            &format!("-Doutput={}", built.display()),
        ])
        .env("MAVEN_OPTS", format!("{} {QUICK_START}", std::env::var("MAVEN_OPTS").unwrap_or_default()));
    command
}

/// A small JVM with what [`maven`] has built.
pub fn java(built: &Path, home: &Path) -> Command {
    let libraries = fs::read_to_string(built.join("classpath")).unwrap();
    let mut command = Command::new("java");
    command
        .args(["-Xmx384m", "-XX:+UseSerialGC", QUICK_START])
        .arg(format!("-Duser.home={}", home.display()))
        .args(["-cp", &format!("{}:{libraries}", built.join("classes").display())]);
    command
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/grpc").join(name)
}
