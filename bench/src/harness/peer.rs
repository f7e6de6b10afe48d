//! Apache RocketMQ: fetched by name, and set up to do its best on one core.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::process::{Scratch, Server, free_port, grpc_port, loopback};
use super::rig::Rig;

pub const VERSION: &str = "5.5.0";
/// How long it takes on one core to stop getting faster.
pub const WARM_UP_SECONDS: f64 = 170.0;
const POM: &str = include_str!("../../peer/pom.xml");
const POM_WITH_PROXY: &str = include_str!("../../peer/with-proxy.xml");

/// Those of upstream's `runbroker.sh`, with a smaller heap that is not touched in advance.
const JVM_FLAGS: &str = "-Xms2g -Xmx2g -XX:+UseG1GC -XX:G1HeapRegionSize=16m -XX:G1ReservePercent=25 \
                             -XX:InitiatingHeapOccupancyPercent=30 -XX:SoftRefLRUPolicyMSPerMB=0";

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

/// Runs on the load's core, and is not measured.
pub struct NameServer {
    _server: Server,
    _scratch: Scratch,
    address: SocketAddr,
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
        let (scratch, port) = (Scratch::create(&rig.data)?, free_port()?);
        let flags = "-Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";
        let mut command = self.command("namesrv.NamesrvStartup", flags, scratch.path());
        command.arg("-c").arg(write_properties(scratch.path(), &format!("listenPort={port}"))?);
        let mut server = Server::spawn(command, &[rig.load_core], scratch.path().join("output.log"))?;
        server.await_answer(loopback(port)).context("the peer's name server did not start")?;
        Ok(NameServer { _server: server, _scratch: scratch, address: loopback(port) })
    }

    /// The store goes under `home`, as `user.home` points there.
    pub fn broker_command(&self, home: &Path, port: u16, flush: &str, names: &NameServer) -> Result<Command> {
        let properties = format!(
            "brokerName=broker-a\nbrokerIP1=127.0.0.1\nbrokerIP2=127.0.0.1\nlistenPort={port}\nhaListenPort={}\n\
             namesrvAddr={}\nflushDiskType={flush}\n{}",
            port + 1,
            names.address,
            BROKER_SETTINGS.join("\n")
        );
        let properties = write_properties(home, &properties)?;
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

    fn command(&self, class: &str, flags: &str, home: &Path) -> Command {
        let opened = ["java.nio", "sun.nio.ch", "jdk.internal.misc", "jdk.internal.ref"];
        let mut command = Command::new("java");
        command
            .args(flags.split_whitespace())
            .args(opened.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")))
            .arg(format!("-Duser.home={}", home.display()))
            .arg("-cp")
            .arg(self.libraries.join("*"))
            .arg(format!("org.apache.rocketmq.{class}"))
            .env("ROCKETMQ_HOME", home)
            .current_dir(home);
        command
    }
}

fn write_properties(home: &Path, properties: &str) -> Result<PathBuf> {
    let path = home.join("server.properties");
    fs::write(&path, format!("bindAddress=127.0.0.1\n{properties}\n"))?;
    Ok(path)
}
