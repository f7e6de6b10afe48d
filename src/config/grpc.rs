//! The gRPC port. Upstream's broker has none, so it stays on loopback until it is asked for elsewhere.

use std::net::SocketAddr;
use std::time::Duration;

use rmq_gateway::grpc::Rules;
use rmq_guard::tls::Tls;

use super::network::socket_address;
use super::settings::Settings;

const DEFAULT_PORT: u16 = 8081;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grpc {
    pub listen: SocketAddr,
    /// Whether a taken port stops the start. The default one does not: a RocketMQ proxy may have it.
    pub required: bool,
    pub tls: Tls,
    pub rules: Rules,
}

pub fn resolve(settings: &mut Settings, others: &Tls) -> Option<Grpc> {
    let tls = super::perimeter::for_grpc(settings, others);
    let milliseconds = |key| Duration::from_millis(settings.integer(key));
    let idle_timeout = Duration::from_secs(settings.integer("serverChannelMaxIdleTimeSeconds"));
    let grpc = Grpc {
        listen: socket_address(settings, "grpcBindAddress", "grpcServerPort"),
        required: settings.integer::<u16>("grpcServerPort") != DEFAULT_PORT,
        tls,
        rules: Rules {
            body_bytes_max: settings.integer("maxMessageSize"),
            check_message_type: settings.bool("enableTopicMessageTypeCheck"),
            lite_topic_bytes_max: settings.integer("maxLiteTopicSize"),
            invisible_min: milliseconds("minInvisibleTimeMillsForRecv"),
            renewal: milliseconds("defaultInvisibleTimeMills"),
            heartbeat_timeout: milliseconds("channelExpiredTimeout"),
            idle_timeout: (!idle_timeout.is_zero()).then_some(idle_timeout),
        },
    };
    (grpc.listen.port() != 0).then_some(grpc)
}
