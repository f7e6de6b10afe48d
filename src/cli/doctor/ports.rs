//! Whether each listener could be bound.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use rustix::fs::{major, minor};

use super::Finding;
use crate::config::{Config, Election, Mode, NameServer, Peer};
use crate::listeners::{VIP_PORT_DISTANCE, bind};

pub const PORTS: &str = "ports";

pub fn check(config: &Config) -> Result<Vec<Finding>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _entered = runtime.enter();
    if let Some(pid) = holder(&config.store_root) {
        return Ok(vec![Finding::skip(
            PORTS,
            &format!("process {pid} has the store, so the broker runs already"),
        )]);
    }
    // They stay bound, so that two keys with one port are noticed.
    let (mut bound, mut free, mut findings) = (Vec::new(), Vec::new(), Vec::new());
    for (key, address, is_required) in listeners(config) {
        match bind(address, key).map_err(|error| error.to_string()) {
            Ok(listener) => {
                bound.push(listener);
                free.push(address.to_string());
            }
            Err(error) => {
                let (found, remedy) = error.rsplit_once("; ").unwrap_or((&error, key));
                findings.push(match is_required {
                    true => Finding::ok(PORTS, found).fail(remedy),
                    false => {
                        Finding::ok(PORTS, format!("{found}; the broker would go on without it")).warn(remedy)
                    }
                });
            }
        }
    }
    findings.extend((!free.is_empty()).then(|| Finding::ok(PORTS, format!("free: {}", free.join(", ")))));
    Ok(findings)
}

/// In the order of a start: each one's key and address, and whether the broker needs it.
fn listeners(config: &Config) -> Vec<(&'static str, SocketAddr, bool)> {
    let vip = SocketAddr::new(config.listen.ip(), config.listen.port() - VIP_PORT_DISTANCE);
    let mut all =
        vec![("listenPort", config.listen, true), ("listenPort (the VIP port is 2 lower)", vip, true)];
    if let NameServer::Embedded { listen, required } = config.name_server {
        all.push(("namesrvListenPort", listen, required));
    }
    all.extend(config.grpc.as_ref().map(|grpc| ("grpcServerPort", grpc.listen, grpc.required)));
    all.extend(config.mqtt.iter().map(|port| (port.key, port.listen, port.required)));
    let mode = &config.replication.mode;
    if let Mode::Elected(Election { peer: Some(Peer { listen, .. }), .. }) = mode {
        all.push(("dLegerPeers", *listen, true));
    }
    all.extend(config.replication.listen.map(|listen| ("haListenPort", listen, *mode != Mode::AsyncMaster)));
    all.extend(config.monitoring.http.map(|listen| ("metricsPromExporterPort", listen, false)));
    all
}

/// The process that has locked a store. Trying the lock instead could make a broker's start fail.
fn holder(store: &Path) -> Option<String> {
    let folder = store.metadata().ok()?;
    let id = format!("{:02x}:{:02x}:{}", major(folder.dev()), minor(folder.dev()), folder.ino());
    std::fs::read_to_string("/proc/locks").ok()?.lines().find_map(|line| {
        match Vec::from_iter(line.split_whitespace())[..] {
            [_, "FLOCK", _, _, pid, file, ..] if file == id => Some(pid.to_owned()),
            _ => None,
        }
    })
}
