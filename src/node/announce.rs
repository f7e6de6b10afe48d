//! What a broker says of itself when it first serves.

use rmq_broker::Broker;

use crate::config::{self, Config, Mode, NameServer};
use crate::listeners::ClientPorts;

pub fn ready(config: &Config, broker: &Broker, listeners: &ClientPorts) {
    retention(config);
    match config.flush {
        _ if config.in_memory => tracing::warn!(
            "storeMsgTrue=false: NOTHING IS KEPT. Messages, topics and offsets live only in memory and are lost at any \
             stop, and the oldest messages are dropped, read or not, when that memory is full"
        ),
        config::Flush::Sync => {
            tracing::info!("SYNC_FLUSH: a send is acknowledged once it is synced, and survives power loss")
        }
        config::Flush::Async => tracing::warn!(
            "ASYNC_FLUSH: an acknowledged send survives kill -9, but power loss takes about the last {:?} of them",
            config.flush_interval
        ),
    }
    copies(config);
    security(config);
    if config.listen.ip().is_loopback() {
        tracing::info!("only this machine can connect; to let others in, start with --listen 0.0.0.0");
    }
    if let (Some(grpc), Some((_, tls))) = (&config.grpc, &listeners.grpc) {
        tracing::info!("gRPC on {}, {tls}", grpc.listen);
        if grpc.listen.ip().is_loopback() && !config.listen.ip().is_loopback() {
            tracing::info!("only this machine can use gRPC; to let others in, set grpcBindAddress=0.0.0.0");
        }
    }
    for (_, port) in &listeners.mqtt {
        let over = if port.transport.is_websocket { " over WebSocket" } else { "" };
        tracing::info!("MQTT{over} on {}, {}", port.listen, port.transport.tls);
    }
    if listeners.mqtt.iter().any(|(_, port)| port.listen.ip().is_loopback())
        && !config.listen.ip().is_loopback()
    {
        tracing::info!("only this machine can use MQTT; to let others in, set mqttBindAddress=0.0.0.0");
    }
    let name_server = match (&config.name_server, &listeners.name_server) {
        (NameServer::Embedded { listen, .. }, Some(_)) => format!("name server on {listen}"),
        (NameServer::Embedded { .. }, None) => "no name server".into(),
        (NameServer::External { addresses, .. }, _) => format!("registering with {}", addresses.join(";")),
    };
    tracing::info!(
        "rmq-shard is ready: {name_server}, broker on {} (advertised as {}), {} shard(s) on cores {:?}, store in {}",
        config.listen,
        config.advertised_address,
        broker.catalog().shard_count(),
        config.cores,
        if config.in_memory { "memory".into() } else { config.store_root.to_string_lossy() },
    );
}

fn security(config: &Config) {
    let checks = match (config.access.authenticates, config.access.authorizes) {
        (true, true) => "each request needs a user and a permission",
        (true, false) => "each request needs a user, who may then do anything but manage users",
        _ => "whoever can connect may do anything; see docs/security.md",
    };
    tracing::info!("Remoting {}; {checks}", config.perimeter.tls);
    if config.access.authenticates && config.access.node.is_none() {
        tracing::info!("no slave or proxy can use this broker without innerClientAuthenticationCredentials");
    }
}

fn retention(config: &Config) {
    let retention = &config.retention;
    tracing::info!(
        "messages are kept for at least {} hours (fileReservedTime), unless their topic has its own reserve.time",
        config.tuning.get().expiry.age.as_secs() / 3600
    );
    if let Some(bytes) = retention.bytes_max {
        tracing::warn!(
            "logRetentionBytes: past {bytes} bytes the oldest messages are dropped, even if unexpired and unread"
        );
    }
    if let Some(percent) = retention.force_percent {
        tracing::warn!(
            "cleanFileForciblyEnable: on a disk over {percent}% full the oldest messages are dropped, even if unexpired and unread"
        );
    }
}

fn copies(config: &Config) {
    match &config.replication.mode {
        _ if config.in_memory => {}
        Mode::AsyncMaster => tracing::info!(
            "ASYNC_MASTER: a send is acknowledged with a single copy, on this broker's disk, and is lost with that disk; \
             for more, see docs/clustering.md"
        ),
        Mode::SyncMaster { copies: 1 } => tracing::warn!(
            "SYNC_MASTER: while no slave keeps up, a send is acknowledged with a single copy (minInSyncReplicas=1)"
        ),
        Mode::SyncMaster { copies } => tracing::info!("SYNC_MASTER: SEND_OK needs {copies} copies"),
        Mode::Slave { .. } => {}
        Mode::Elected(election) => {
            match rmq_engine::election::copies_min(election.replicas, election.copies_min) {
                1 => tracing::warn!(
                    "a group of fewer than three goes on with a single copy when a member is down; to stop instead, set \
                 minInSyncReplicas=2"
                ),
                copies => tracing::info!("a send is acknowledged with at least {copies} copies"),
            }
        }
    }
}
