//! The broker's ports. They are bound without SO_REUSEPORT, so a second broker cannot silently share one.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rmq_broker::Broker;
use rmq_gateway::Gateway;
use rmq_guard::tls::Tls;
use rmq_runtime::Throttle;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};

use crate::config::{Config, Election, Mode, MqttPort, NameServer, Peer};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
pub const VIP_PORT_DISTANCE: u16 = 2;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A log that cannot open its next file stops the broker, so connections must leave these free.
const FILES_PER_LOG: u64 = 64;

pub struct Listeners {
    pub clients: ClientPorts,
    /// `haListenPort`.
    pub followers: Option<TcpListener>,
    /// This member's port in `dLegerPeers`.
    pub raft: Option<TcpListener>,
    pub http: Option<TcpListener>,
}

pub struct ClientPorts {
    main: TcpListener,
    vip: TcpListener,
    pub name_server: Option<TcpListener>,
    pub grpc: Option<(TcpListener, Tls)>,
    pub mqtt: Vec<(TcpListener, MqttPort)>,
}

impl Listeners {
    pub fn bind(config: &Config) -> Result<Self> {
        let main = bind(config.listen, "listenPort")?;
        let vip = bind(
            SocketAddr::new(config.listen.ip(), config.listen.port() - VIP_PORT_DISTANCE),
            "listenPort (the VIP port is 2 lower)",
        )?;
        let name_server = match config.name_server {
            NameServer::External { .. } => None,
            NameServer::Embedded { listen, required } => match bind(listen, "namesrvListenPort") {
                Err(error) if !required => {
                    tracing::warn!(
                        "{error}. Going on without a name server: to register with one, set namesrvAddr"
                    );
                    None
                }
                bound => Some(bound?),
            },
        };
        let grpc = match &config.grpc {
            None => None,
            Some(grpc) => match bind(grpc.listen, "grpcServerPort") {
                Err(error) if !grpc.required => {
                    tracing::warn!("{error}. Going on without gRPC");
                    None
                }
                bound => Some((bound?, grpc.tls.clone())),
            },
        };
        let mut mqtt = Vec::new();
        for port in &config.mqtt {
            match bind(port.listen, port.key) {
                Err(error) if !port.required => tracing::warn!("{error}. Going on without this MQTT port"),
                bound => mqtt.push((bound?, port.clone())),
            }
        }
        let raft = match &config.replication.mode {
            Mode::Elected(Election { peer: Some(Peer { listen, .. }), .. }) => {
                Some(bind(*listen, "dLegerPeers")?)
            }
            _ => None,
        };
        // It comes after those, as a broker without slaves may have given its default port to another listener.
        let followers = match config.replication.listen.map(|listen| bind(listen, "haListenPort")).transpose()
        {
            Err(error) if config.replication.mode == Mode::AsyncMaster => {
                tracing::warn!("{error}. Going on without it: no slave can follow this broker");
                None
            }
            bound => bound?,
        };
        let http = config.monitoring.http.and_then(|listen| {
            bind(listen, "metricsPromExporterPort")
                .inspect_err(|error| tracing::warn!("{error}. Going on without /metrics"))
                .ok()
        });
        Ok(Self { clients: ClientPorts { main, vip, name_server, grpc, mqtt }, followers, raft, http })
    }
}

pub fn bind(address: SocketAddr, key: &str) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use; stop the process that has it, or change {key}")
        }
        _ => anyhow!("cannot listen on {address}: {error}; check bindAddress, --listen and {key}"),
    })
}

/// Raises the limit on open files as far as it may go, and gives it.
pub fn raise_file_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    if raised.is_ok() { limit.maximum } else { limit.current }.unwrap_or(u64::MAX)
}

pub fn files_reserved(shard_count: usize) -> u64 {
    FILES_PER_LOG * (shard_count as u64 + 2)
}

/// The broker's connections, and the name server's.
pub fn connections_max(file_limit: u64, shard_count: usize) -> (usize, usize) {
    let free = file_limit.saturating_sub(files_reserved(shard_count)).max(16) as usize;
    (free - free / 4, free / 4)
}

impl ClientPorts {
    pub async fn accept(&self, gateway: &Gateway, connections_max: usize) -> Infallible {
        tokio::select! {
            never = accept(&self.main, gateway, connections_max) => never,
            never = accept(&self.vip, gateway, connections_max) => never,
            never = accept_grpc(self.grpc.as_ref(), gateway, connections_max) => never,
            never = self.on_mqtt_ports(async |listener, port| {
                let adopt = |socket| gateway.adopt_mqtt(socket, port.transport.clone());
                pass_on(listener, || limit_reached(gateway, connections_max), adopt).await
            }) => never,
        }
    }

    async fn on_mqtt_ports(&self, serve: impl AsyncFn(&TcpListener, &MqttPort) -> Infallible) -> Infallible {
        futures_util::future::join_all(self.mqtt.iter().map(|(listener, port)| serve(listener, port))).await;
        pending().await
    }

    /// Closes every connection that arrives.
    pub async fn turn_away(&self) -> Infallible {
        let close = async |listener: Option<&TcpListener>| match listener {
            Some(listener) => pass_on(listener, || None, drop).await,
            None => pending().await,
        };
        tokio::select! {
            never = close(Some(&self.main)) => never,
            never = close(Some(&self.vip)) => never,
            never = close(self.grpc.as_ref().map(|(listener, _)| listener)) => never,
            never = self.on_mqtt_ports(async |listener, _| close(Some(listener)).await) => never,
        }
    }
}

pub async fn accept(listener: &TcpListener, gateway: &Gateway, connections_max: usize) -> Infallible {
    pass_on(listener, || limit_reached(gateway, connections_max), |socket| gateway.adopt(socket)).await
}

pub async fn accept_grpc(
    listener: Option<&(TcpListener, Tls)>,
    gateway: &Gateway,
    connections_max: usize,
) -> Infallible {
    let Some((listener, tls)) = listener else { return pending().await };
    let adopt = |socket| gateway.adopt_grpc(socket, tls.clone());
    pass_on(listener, || limit_reached(gateway, connections_max), adopt).await
}

fn limit_reached(gateway: &Gateway, connections_max: usize) -> Option<usize> {
    (gateway.connection_count() >= connections_max).then_some(connections_max)
}

pub async fn accept_followers(listener: Option<&TcpListener>, broker: &Broker) -> Infallible {
    let Some(listener) = listener else { return pending().await };
    pass_on(listener, || None, |socket| broker.adopt_follower(socket)).await
}

/// Passes connections to the cores. While `is_full` gives a limit, new ones wait in the kernel's backlog.
async fn pass_on(
    listener: &TcpListener,
    is_full: impl Fn() -> Option<usize>,
    mut adopt: impl FnMut(std::net::TcpStream),
) -> Infallible {
    let warnings = Throttle::default();
    loop {
        let trouble = if let Some(connections_max) = is_full() {
            format!("{connections_max} are open")
        } else {
            match listener.accept().await.and_then(|(socket, _)| socket.into_std()) {
                Ok(socket) => {
                    adopt(socket);
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => error.to_string(),
            }
        };
        if warnings.allows() {
            tracing::warn!(
                "cannot accept more connections: {trouble}; raise the limit on open files (ulimit -n)"
            );
        }
        tokio::time::sleep(ACCEPT_RETRY).await;
    }
}
