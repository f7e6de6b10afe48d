//! Apache RocketMQ's broker, of any version, on small files.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use rmq_client::Connection;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::java::java;
use crate::support::ports::Ports;
use crate::support::process::Process;
use crate::support::{PATIENCE, wait_until};

pub const LOG_FILE_BYTES: u64 = 1 << 20;

/// Every level but the first outlasts the test. Timers are stored again every two seconds, as distant ones are every two days.
const SETTINGS: &str = "brokerName=broker-a;bindAddress=127.0.0.1;brokerIP1=127.0.0.1;brokerIP2=127.0.0.1;\
    maxMessageSize=262144;mappedFileSizeConsumeQueue=400;mappedFileSizeTimerLog=1048576;maxHashSlotNum=1000;\
    maxIndexNum=40000;brokerFastFailureEnable=false;osPageCacheBusyTimeOutMills=60000;diskMaxUsedSpaceRatio=95;\
    messageDelayLevel=1s 1h 1h 1h;timerRollWindowSlot=2;recallMessageEnable=true;transactionTimeOut=500;\
    transactionCheckInterval=1000;transactionCheckMax=1000;transactionOpBatchInterval=100;reviveQueueNum=1;\
    flushConsumerOffsetInterval=200";

/// A JVM that has Apache's broker and client, and logs nothing.
pub fn quiet_java(version: &str, home: &Path) -> Command {
    let logging = "conf/logback_broker.xml";
    fs::create_dir_all(home.join("conf")).unwrap();
    fs::write(home.join(logging), "<configuration><root level='OFF'/></configuration>").unwrap();
    let mut command = java(version, Some("migration"), home);
    command.arg(format!("-Drmq.logback.configurationFile={logging}"));
    command
}

pub struct Apache {
    pub process: Process,
    ports: Ports,
    home: TempDir,
}

impl Apache {
    /// `more` gives further settings, separated by semicolons, and so does the variable `APACHE_SETTINGS`.
    pub fn start(version: &str, name_server: SocketAddr, more: impl Fn(&Ports) -> String) -> Self {
        let (home, ports) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), Ports::reserve());
        let settings = format!(
            "{SETTINGS};mappedFileSizeCommitLog={LOG_FILE_BYTES};namesrvAddr={name_server};listenPort={};\
             haListenPort={};{};{}",
            ports.broker(),
            ports.grpc(),
            more(&ports),
            std::env::var("APACHE_SETTINGS").unwrap_or_default()
        );
        fs::write(home.path().join("broker.conf"), settings.replace(';', "\n")).unwrap();
        let opened = ["java.nio", "sun.nio.ch", "jdk.internal.misc", "jdk.internal.ref"];
        let mut process = Process::spawn(
            quiet_java(version, home.path())
                .env("ROCKETMQ_HOME", home.path())
                .args(opened.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")))
                .args(["org.apache.rocketmq.broker.BrokerStartup", "-c", "broker.conf"]),
        );
        wait_until("Apache RocketMQ to start", || {
            assert_eq!(process.exit_status(), None, "Apache RocketMQ exited during its start");
            process.stdout().contains("boot success")
        });
        Self { process, ports, home }
    }

    pub fn connect(&self) -> Connection {
        Connection::connect(&format!("{}:{}", Ipv4Addr::LOCALHOST, self.ports.broker()), PATIENCE).unwrap()
    }

    pub fn store(&self) -> PathBuf {
        self.home.path().join("store")
    }

    pub fn stop_with(&mut self, signal: Signal) {
        self.process.signal(signal);
        self.process.wait();
    }
}
