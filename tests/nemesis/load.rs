//! The JVM that holds the official clients. It is also the test's only view of the cluster.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};

use crate::cluster::{
    BROKER_PORT, BROKERS, CLIENTS, Cluster, NAME_SERVER, NAME_SERVER_PORT, RAFT_PORT, addresses,
};
use crate::java::{VERSION_5, java};
use crate::support::{PATIENCE, security};

/// The file in a run's folder.
pub const HISTORY: &str = "history";

pub struct Load {
    jvm: Child,
    answers: Receiver<String>,
}

impl Load {
    /// `program` is a Maven profile and its main class.
    pub fn start(cluster: &Cluster, folder: &Path, (profile, class): (&str, &str), seed: u64) -> Self {
        let home = folder.join("clients");
        fs::create_dir(&home).unwrap();
        let mut command = java(VERSION_5, Some(profile), &home);
        command
            .args(["-Drocketmq.log.level=warn", "-Dcom.rocketmq.remoting.client.connect.timeout=1000"])
            .arg("-Drocketmq.client.rebalance.lockInterval=1000")
            .arg(format!("-Dtls.enable={}", security::is_on()))
            .envs(security::environment())
            .arg(class)
            .arg(folder.join(HISTORY))
            .arg(seed.to_string())
            .arg(addresses(&[NAME_SERVER], NAME_SERVER_PORT))
            .arg(addresses(&BROKERS, BROKER_PORT))
            .arg(addresses(&cluster.shape.voters(), RAFT_PORT));
        let mut command = cluster.network.on(CLIENTS, &command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(home.join("log")).unwrap());
        let mut jvm = command.spawn().unwrap();
        let lines = BufReader::new(jvm.stdout.take().unwrap()).lines();
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut load = Self { jvm, answers };
        // On a busy machine the JVM's start and first call take long, which is no fault of the cluster.
        let _ = load.ask("prepare");
        load
    }

    /// Gives one of `nemesis.Main`'s commands. The error says why it cannot be done yet.
    pub fn ask(&mut self, command: &str) -> Result<String, String> {
        writeln!(self.jvm.stdin.as_ref().unwrap(), "{command}").expect("the clients' JVM has ended");
        let answer = self.answers.recv_timeout(3 * PATIENCE).expect("the clients' JVM does not answer");
        answer.strip_prefix("ok ").map(str::to_owned).ok_or(answer)
    }
}

/// Closes its input, on which it writes out the history and ends.
impl Drop for Load {
    fn drop(&mut self) {
        drop(self.jvm.stdin.take());
        let _ = self.answers.recv_timeout(PATIENCE);
        let _ = self.jvm.kill();
        let _ = self.jvm.wait();
    }
}
