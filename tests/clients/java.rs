//! `rocketmq-client`. A JVM is slow to start, so each kind of client has one for all its scenarios.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock};

use crate::programs::{build_once, output, servers, source};
use crate::support::{PATIENCE, security};

pub const VERSION_5: &str = "5.5.0";
pub const VERSION_4: &str = "4.9.8";

const QUICK_START: &str = "-XX:TieredStopAtLevel=1";
const BINARY_HEADERS_AND_VIP_PORT: &[&str] =
    &["-Drocketmq.serialize.type=ROCKETMQ", "-Dcom.rocketmq.sendMessageWithVIPChannel=true"];

pub static V5: Java = Java::new("java_5", VERSION_5, &[]);
pub static V4: Java = Java::new("java_4", VERSION_4, &[]);
pub static V5_BINARY_VIP: Java = Java::new("java_5_binary_vip", VERSION_5, BINARY_HEADERS_AND_VIP_PORT);
pub static V4_BINARY_VIP: Java = Java::new("java_4_binary_vip", VERSION_4, BINARY_HEADERS_AND_VIP_PORT);

/// With the version of the client that the starter itself asks for.
pub static SPRING: Java =
    Java::new("spring", "5.3.2", &["-Dscenarios=SpringScenarios,SpringWaits,SpringFailures"])
        .with_profile("spring");

pub struct Java {
    name: &'static str,
    version: &'static str,
    profile: Option<&'static str>,
    options: &'static [&'static str],
    /// Spring has a second for secured servers, as it takes that from its environment.
    jvms: [OnceLock<Jvm>; 2],
}

/// A running `scenarios.Main`. It ends with this process, which holds its stdin.
struct Jvm {
    requests: Mutex<ChildStdin>,
    waiting: Arc<Mutex<Waiting>>,
    home: PathBuf,
}

/// Who waits for each verdict; `None` once the JVM has ended.
type Waiting = Option<HashMap<String, Sender<String>>>;

impl Java {
    const fn new(name: &'static str, version: &'static str, options: &'static [&'static str]) -> Self {
        Self { name, version, profile: None, options, jvms: [const { OnceLock::new() }; 2] }
    }

    const fn with_profile(mut self, profile: &'static str) -> Self {
        self.profile = Some(profile);
        self
    }

    pub fn secure(&self) {
        security::turn_on();
    }

    pub fn play(&self, scenario: &str, name_server: SocketAddr, broker: SocketAddr) {
        let is_apart = self.profile.is_some() && security::is_on();
        let jvm = self.jvms[usize::from(is_apart)].get_or_init(|| self.start(is_apart));
        let keys = if security::is_on() { security::keys().join(" ") } else { String::new() };
        let logs = jvm.home.display();
        let id = format!("{scenario}@{broker}");
        let (sender, verdict) = mpsc::channel();
        if let Some(waiting) = jvm.waiting.lock().unwrap().as_mut() {
            waiting.insert(id.clone(), sender);
        }
        let [name_server, broker] = servers(name_server, broker);
        let sent = writeln!(jvm.requests.lock().unwrap(), "{id} {scenario} {name_server} {broker} {keys}");
        sent.unwrap_or_else(|error| panic!("the JVM has ended ({error}); see {logs}"));
        let verdict = verdict
            .recv_timeout(3 * PATIENCE)
            .unwrap_or_else(|error| panic!("no verdict ({error}); see {logs}"));
        assert!(verdict == "ok", "{}\nThe client's logs are in {logs}", verdict.replace("\\n", "\n"));
    }

    fn start(&self, is_secured: bool) -> Jvm {
        let home = output(&format!("{}{}-home", self.name, if is_secured { "-secured" } else { "" }));
        let _ = fs::remove_dir_all(&home);
        fs::create_dir_all(&home).unwrap();
        let mut child = java(self.version, self.profile, &home)
            .args(self.options)
            .envs(is_secured.then_some(("SECURED", "true")))
            // No periodic rebalance, which would hide a notice that the broker failed to send.
            .arg("-Drocketmq.client.rebalance.waitInterval=3600000")
            .args(["-Drocketmq.client.rebalance.minInterval=100", "scenarios.Main"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(home.join("stderr.log")).unwrap())
            .spawn()
            .expect("cannot run java; tests/run installs it");
        let requests = Mutex::new(child.stdin.take().unwrap());
        let jvm = Jvm { requests, waiting: Arc::new(Mutex::new(Some(HashMap::new()))), home };
        let waiting = Arc::clone(&jvm.waiting);
        std::thread::spawn(move || {
            for line in BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok) {
                if let Some((id, verdict)) = line.split_once(' ')
                    && let Some(sender) = waiting.lock().unwrap().as_mut().unwrap().remove(id)
                {
                    let _ = sender.send(verdict.to_owned());
                }
            }
            *waiting.lock().unwrap() = None;
            child.wait().unwrap();
        });
        jvm
    }
}

/// A small JVM with the scenarios and RocketMQ `version` on its class path, built under a Maven
/// profile if one is named. RocketMQ keeps its logs and offset files under `home`.
pub fn java(version: &str, profile: Option<&str>, home: &Path) -> Command {
    let built = output(&format!("{}-{version}", profile.unwrap_or("java")));
    build_once(
        Command::new("mvn")
            .current_dir(source("java"))
            .args(["--batch-mode", "--quiet", "compiler:compile", "dependency:build-classpath"])
            .args([format!("-Drocketmq.version={version}"), format!("-Doutput={}", built.display())])
            .args(
                (version != VERSION_5)
                    .then_some("-Dleft.out=%regex[.*(Pop[A-Za-z]*|Controllers|Users).java]"),
            )
            .args(profile.map(|profile| format!("-P{profile}")))
            .env("MAVEN_OPTS", format!("{} {QUICK_START}", std::env::var("MAVEN_OPTS").unwrap_or_default())),
    );
    let libraries = fs::read_to_string(built.join("classpath")).unwrap();
    let mut command = Command::new("java");
    command
        .current_dir(home)
        .env_remove("NAMESRV_ADDR")
        .args(["-Xmx384m", "-XX:+UseSerialGC", QUICK_START, &format!("-Duser.home={}", home.display())])
        .args(["-cp", &format!("{}:{libraries}", built.join("classes").display())]);
    command
}
