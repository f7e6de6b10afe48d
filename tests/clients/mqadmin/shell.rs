//! Upstream's `mqadmin`, in a JVM of its own, with a name server and a broker.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use crate::java::java;
use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::name_server::NameServer;
use crate::support::{PATIENCE, wait_until};

pub struct Mqadmin {
    jvm: Child,
    lines: Receiver<String>,
    pub is_5: bool,
    pub broker: Broker,
    pub names: NameServer,
}

impl Mqadmin {
    pub fn start(version: &str) -> Self {
        let names = NameServer::new().started();
        let broker = names.broker(2).set("traceTopicEnable", true).started();
        names.await_master(BROKER_NAME);
        Self::with(version, names.address(), names, broker)
    }

    /// It asks the name server at `address`, which may be another than `names`.
    pub fn with(version: &str, address: SocketAddr, names: NameServer, broker: Broker) -> Self {
        let home = broker.folder();
        fs::create_dir(home.join("conf")).unwrap();
        for name in ["conf/logback_tools.xml", "logback.xml"] {
            fs::write(home.join(name), "<configuration><root level='OFF'/></configuration>").unwrap();
        }
        let mut jvm = (java(version, Some("tools"), home).env("ROCKETMQ_HOME", home))
            .env("NAMESRV_ADDR", address.to_string())
            .arg(format!("-Djava.io.tmpdir={}", home.display()))
            .args([
                "-Drmq.logback.configurationFile=logback.xml",
                "-Drocketmq.client.rebalance.waitInterval=1000",
                "tools.Shell",
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, (sender, lines)) = (BufReader::new(jvm.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { jvm, lines, is_5: version.starts_with('5'), broker, names }
    }

    /// Gives what it printed, with one space between words. `BROKER` stands for the broker's address.
    #[track_caller]
    pub fn attempt(&mut self, command: &str) -> String {
        let command = command.replace("BROKER", &self.broker.address().to_string());
        writeln!(self.jvm.stdin.as_mut().unwrap(), "{command}").unwrap();
        let mut printed = String::new();
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) if line == "@end" => break,
                Ok(line) => printed += &(Vec::from_iter(line.split_whitespace()).join(" ") + "\n"),
                Err(error) => panic!("{command}: {error}, after:\n{printed}"),
            }
        }
        printed.replace(&self.broker.address().to_string(), "BROKER")
    }

    /// It must not fail, and must print each of `expected`.
    #[track_caller]
    pub fn run(&mut self, command: &str, expected: &[&str]) -> String {
        self.run_until(Instant::now(), command, expected)
    }

    /// Runs it until it does.
    #[track_caller]
    pub fn await_output(&mut self, command: &str, expected: &[&str]) -> String {
        self.run_until(Instant::now() + PATIENCE / 2, command, expected)
    }

    #[track_caller]
    fn run_until(&mut self, deadline: Instant, command: &str, expected: &[&str]) -> String {
        loop {
            let printed = self.attempt(command);
            if !printed.contains("\nat ") && expected.iter().all(|text| printed.contains(text)) {
                return printed;
            }
            assert!(
                Instant::now() < deadline,
                "{command} should print {expected:?}, and printed:\n{printed}"
            );
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// For what a command that never ends prints.
    #[track_caller]
    pub fn await_unasked(&mut self, expected: &str) {
        self.await_output("@consumed", &[expected]);
    }

    /// Waits for this many more bodies, and gives them in order.
    #[track_caller]
    pub fn consumed(&mut self, count: usize) -> Vec<String> {
        let mut bodies = Vec::new();
        wait_until("the consumer's messages", || {
            bodies.extend(self.attempt("@consumed").split_whitespace().map(String::from));
            bodies.len() >= count
        });
        bodies.sort();
        bodies
    }
}

impl Drop for Mqadmin {
    fn drop(&mut self) {
        let _ = self.jvm.kill();
        let _ = self.jvm.wait();
    }
}
