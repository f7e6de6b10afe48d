//! Apache RocketMQ: fetched by name, and set up to do its best on one core.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::names::NameServer;
use super::process::{grpc_port, ha_port, write_properties};
use super::rig::Rig;
use super::workload::BROKER_NAME;

pub const VERSION: &str = "5.5.0";
/// How long it takes on one core to stop getting faster.
pub const WARM_UP_SECONDS: f64 = 170.0;
const POM: &str = include_str!("../../peer/pom.xml");
const POM_WITH_PROXY: &str = include_str!("../../peer/with-proxy.xml");

/// Those of upstream's `runbroker.sh`, with a smaller heap that is not touched in advance.
const JVM_FLAGS: &str = "-Xms2g -Xmx2g -XX:+UseG1GC -XX:G1HeapRegionSize=16m -XX:G1ReservePercent=25 \
                             -XX:InitiatingHeapOccupancyPercent=30 -XX:SoftRefLRUPolicyMSPerMB=0";

/// For a program that is not measured.
const LIGHT_JVM_FLAGS: &str = "-Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";

/// With its defaults the peer refuses sends as soon as they queue up.
const BROKER_SETTINGS: [&str; 3] = [
    "brokerFastFailureEnable=false",
    "sendThreadPoolQueueCapacity=100000",
    "osPageCacheBusyTimeOutMills=60000",
];

pub struct Peer {
    libraries: PathBuf,
    java_version: String,
    has_proxy: bool,
}

impl Peer {
    /// `without` is the option that would spare the user the peer.
    pub fn fetch(cache: &Path, without: &str) -> Result<Self> {
        Self::fetch_named(POM, cache, without)
    }

    /// The broker and the proxy in one JVM. Their libraries are kept apart, to leave the plain broker as it is.
    pub fn fetch_with_proxy(cache: &Path, without: &str) -> Result<Self> {
        Ok(Self { has_proxy: true, ..Self::fetch_named(POM_WITH_PROXY, &cache.join("with-proxy"), without)? })
    }

    fn fetch_named(pom: &str, cache: &Path, without: &str) -> Result<Self> {
        let java = Command::new("java").arg("-version").output();
        let java =
            java.with_context(|| format!("cannot run java; install a JDK, 17 or later, or use {without}"))?;
        let java = String::from_utf8_lossy(&java.stderr);
        let java_version =
            java.lines().find(|line| line.contains(" version ")).unwrap_or("Java").replace('"', "");

        // The marker is written last, so an interrupted download is done again.
        let (libraries, marker) = (cache.join("lib"), cache.join("fetched.xml"));
        if !fs::read_to_string(&marker).is_ok_and(|fetched| fetched == pom) {
            eprintln!("Fetching Apache RocketMQ {VERSION} with Maven");
            let _ = fs::remove_dir_all(&libraries);
            fs::create_dir_all(cache)?;
            fs::write(cache.join("pom.xml"), pom)?;
            let status = Command::new("mvn")
                .args([
                    "-q",
                    "-B",
                    "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies",
                ])
                .args(["-DincludeScope=runtime", "-DoutputDirectory=lib"])
                .current_dir(cache)
                .stdout(std::io::stderr())
                .status()
                .with_context(|| format!("cannot run mvn; install Maven, or use {without}"))?;
            ensure!(status.success(), "Maven could not fetch Apache RocketMQ {VERSION}");
            fs::write(marker, pom)?;
        }
        Ok(Self { libraries, java_version, has_proxy: false })
    }

    pub fn has_proxy(&self) -> bool {
        self.has_proxy
    }

    /// Rows for a report's setup.
    pub fn describe(&self) -> [(String, String); 2] {
        let proxy = if self.has_proxy { " with its proxy in local mode" } else { "" };
        [
            ("RocketMQ".into(), format!("{VERSION}{proxy}, {}", BROKER_SETTINGS.join(", "))),
            ("JVM".into(), format!("{}, {JVM_FLAGS}", self.java_version)),
        ]
    }

    pub fn start_name_server(&self, rig: &Rig) -> Result<NameServer> {
        NameServer::start(rig, |home| self.command("namesrv.NamesrvStartup", LIGHT_JVM_FLAGS, home))
            .context("the peer's name server did not start")
    }

    /// The store goes under `home`, as `user.home` points there.
    pub fn broker_command(&self, home: &Path, port: u16, flush: &str, names: &NameServer) -> Result<Command> {
        let properties = broker_properties(home, port, names, &[format!("flushDiskType={flush}")])?;
        if !self.has_proxy {
            let mut command = self.command("broker.BrokerStartup", JVM_FLAGS, home);
            command.arg("-c").arg(properties);
            return Ok(command);
        }
        let settings = serde_json::json!({
            "rocketMQClusterName": "DefaultCluster",
            "namesrvAddr": names.address,
            "localServeAddr": "127.0.0.1",
            "grpcServerPort": grpc_port(port),
            "remotingListenPort": port + 2,
        });
        let config = home.join("rmq-proxy.json");
        fs::write(&config, settings.to_string())?;
        let mut command = self.command("proxy.ProxyStartup", JVM_FLAGS, home);
        command.args(["-pm", "local", "-pc"]).arg(config).arg("-bc").arg(properties);
        Ok(command)
    }

    /// A member of a group, with its default flush. It sizes its pools for one core, wherever it starts.
    pub fn member_command(
        &self,
        home: &Path,
        port: u16,
        names: &NameServer,
        group: &[String],
    ) -> Result<Command> {
        let flags = format!("{JVM_FLAGS} -XX:ActiveProcessorCount=1");
        let mut command = self.command("broker.BrokerStartup", &flags, home);
        command.arg("-c").arg(broker_properties(home, port, names, group)?);
        Ok(command)
    }

    /// Runs a program of one source file, which may use the official client.
    pub fn client_command(&self, source: &Path, home: &Path) -> Command {
        let mut command = self.java(LIGHT_JVM_FLAGS, home);
        command.arg(source);
        command
    }

    fn command(&self, class: &str, flags: &str, home: &Path) -> Command {
        let mut command = self.java(flags, home);
        command.arg(format!("org.apache.rocketmq.{class}"));
        command
    }

    fn java(&self, flags: &str, home: &Path) -> Command {
        let opened = ["java.nio", "sun.nio.ch", "jdk.internal.misc", "jdk.internal.ref"];
        let mut command = Command::new("java");
        command
            .args(flags.split_whitespace())
            .args(opened.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")))
            .arg(format!("-Duser.home={}", home.display()))
            .arg("-cp")
            .arg(self.libraries.join("*"))
            .env("ROCKETMQ_HOME", home)
            .current_dir(home);
        command
    }
}

fn broker_properties(home: &Path, port: u16, names: &NameServer, more: &[String]) -> Result<PathBuf> {
    let properties = format!(
        "brokerName={BROKER_NAME}\nbrokerIP1=127.0.0.1\nbrokerIP2=127.0.0.1\nlistenPort={port}\nhaListenPort={}\n\
         namesrvAddr={}\n{}\n{}",
        ha_port(port),
        names.address,
        BROKER_SETTINGS.join("\n"),
        more.join("\n"),
    );
    write_properties(home, &properties)
}
