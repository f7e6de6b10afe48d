//! Building the scenario programs, into `target/`, and where they play.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::support::process::Process;
use crate::support::wait_until;

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients").join(name)
}

pub fn output(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("clients");
    fs::create_dir_all(&folder).unwrap();
    folder.join(name)
}

/// The test's own servers, unless `PEER` names others to compare them with.
pub fn servers(name_server: SocketAddr, broker: SocketAddr) -> [String; 2] {
    let Ok(peer) = std::env::var("PEER") else { return [name_server.to_string(), broker.to_string()] };
    let (name_server, broker) = peer.split_once(',').expect("PEER is NAME_SERVER,BROKER, each HOST:PORT");
    [name_server.into(), broker.into()]
}

/// Runs a build unless this process already has, and fails every test that needs a failed one.
pub fn build_once(command: &mut Command) {
    static FAILURES: Mutex<BTreeMap<String, Option<String>>> = Mutex::new(BTreeMap::new());
    let failure =
        FAILURES.lock().unwrap().entry(format!("{command:?}")).or_insert_with(|| run(command).err()).clone();
    if let Some(failure) = failure {
        panic!("{command:?} failed: {failure}");
    }
}

fn run(command: &mut Command) -> Result<(), String> {
    // Maven's local repository takes one writer at a time, and test processes may run side by side.
    let lock = File::create(output("build.lock")).unwrap();
    lock.lock().unwrap();
    let done = command.output().map_err(|error| format!("{error}; tests/run installs the tools"))?;
    if done.status.success() {
        return Ok(());
    }
    Err(String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned())
}

/// Runs one of Apache RocketMQ's servers, of the version that the benchmarks compare with, until it says that it is up.
pub fn start_apache(class: &str, heap: &str, home: &Path, settings: &str) -> Process {
    let class_path = output("apache-classpath");
    build_once(
        Command::new("mvn")
            .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("bench/peer"))
            .args([
                "--batch-mode",
                "--quiet",
                "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath",
            ])
            .args(["-DincludeScope=runtime", &format!("-Dmdep.outputFile={}", class_path.display())]),
    );
    let file = home.join(format!("{class}.properties"));
    fs::write(&file, format!("bindAddress=127.0.0.1 {settings}").replace(' ', "\n")).unwrap();
    let logging = home.join("logback.xml");
    fs::write(&logging, "<configuration><root level='OFF'/></configuration>").unwrap();
    let opened = ["java.nio", "sun.nio.ch", "jdk.internal.misc", "jdk.internal.ref"];
    let mut server = Process::spawn(
        Command::new("java")
            .args([
                heap,
                "-XX:+UseSerialGC",
                "-XX:TieredStopAtLevel=1",
                &format!("-Duser.home={}", home.display()),
            ])
            .arg(format!("-Drmq.logback.configurationFile={}", logging.display()))
            .args(opened.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")))
            .args([
                "-cp",
                &fs::read_to_string(class_path).unwrap(),
                &format!("org.apache.rocketmq.{class}"),
                "-c",
            ])
            .arg(file)
            .env("ROCKETMQ_HOME", home)
            .env_remove("NAMESRV_ADDR")
            .current_dir(home),
    );
    wait_until("Apache RocketMQ to start", || {
        assert_eq!(server.exit_status(), None, "{class} exited during its start");
        server.stdout().contains("boot success")
    });
    server
}
