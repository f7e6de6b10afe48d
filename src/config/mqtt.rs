//! The MQTT ports. Upstream's broker has none, so they stay on loopback until they are asked for elsewhere.

use std::net::SocketAddr;

use rmq_gateway::MqttTransport;
use rmq_guard::tls::{Mode, Tls};

use super::network::socket_address;
use super::settings::Settings;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MqttPort {
    pub key: &'static str,
    pub listen: SocketAddr,
    /// Whether a taken port stops the start. A default one does not: another MQTT server may have it.
    pub required: bool,
    pub transport: MqttTransport,
}

pub fn resolve(settings: &Settings, tls: &Tls) -> Vec<MqttPort> {
    let port = |key, default: u16, tls: Tls, is_websocket| {
        let listen = socket_address(settings, "mqttBindAddress", key);
        let transport = MqttTransport { tls, is_websocket };
        (listen.port() != 0).then_some(MqttPort {
            key,
            listen,
            required: listen.port() != default,
            transport,
        })
    };
    let has_certificate =
        tls.mode() != Mode::Disabled && tls.settings().is_some_and(|it| it.server.is_some());
    let ports = [
        port("mqttPort", 1883, tls.clone(), false),
        port("mqttTlsPort", 8883, tls.with_mode(Mode::Enforcing, "mqttTlsPort"), false)
            .filter(|_| has_certificate),
        port("mqttWsPort", 8888, tls.clone(), true),
    ];
    ports.into_iter().flatten().filter(|_| settings.bool("enableMqtt")).collect()
}
