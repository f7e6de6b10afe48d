//! The gRPC port. Upstream's broker has none, so it stays on loopback until it is asked for elsewhere.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rmq_gateway::grpc::Rules;

use super::network::socket_address;
use super::settings::Settings;

const DEFAULT_PORT: u16 = 8081;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grpc {
    pub listen: SocketAddr,
    /// Whether a taken port stops the start. The default one does not: a RocketMQ proxy may have it.
    pub required: bool,
    pub tls_mode: TlsMode,
    /// `tlsCertPath` and `tlsKeyPath`.
    pub certificate: Option<[PathBuf; 2]>,
    pub rules: Rules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsMode {
    Disabled,
    Permissive,
    Enforcing,
}

pub fn resolve(settings: &mut Settings) -> Option<Grpc> {
    let paths = ["tlsCertPath", "tlsKeyPath"].map(|key| settings.text(key));
    match paths.each_ref().map(String::is_empty) {
        [false, true] => settings.refuse("tlsCertPath", "needs its key; set tlsKeyPath too"),
        [true, false] => settings.refuse("tlsKeyPath", "needs its certificate; set tlsCertPath too"),
        _ => {}
    }
    let milliseconds = |key| Duration::from_millis(settings.integer(key));
    let idle_timeout = Duration::from_secs(settings.integer("serverChannelMaxIdleTimeSeconds"));
    let grpc = Grpc {
        listen: socket_address(settings, "grpcBindAddress", "grpcServerPort"),
        required: settings.integer::<u16>("grpcServerPort") != DEFAULT_PORT,
        tls_mode: match &*settings.text("grpcTlsMode") {
            "disabled" => TlsMode::Disabled,
            "enforcing" => TlsMode::Enforcing,
            _ => TlsMode::Permissive,
        },
        certificate: (!paths[0].is_empty()).then(|| paths.map(PathBuf::from)),
        rules: Rules {
            body_bytes_max: settings.integer("maxMessageSize"),
            check_message_type: settings.bool("enableTopicMessageTypeCheck"),
            invisible_min: milliseconds("minInvisibleTimeMillsForRecv"),
            renewal: milliseconds("defaultInvisibleTimeMills"),
            heartbeat_timeout: milliseconds("channelExpiredTimeout"),
            idle_timeout: (!idle_timeout.is_zero()).then_some(idle_timeout),
        },
    };
    (grpc.listen.port() != 0).then_some(grpc)
}
