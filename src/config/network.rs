//! Which addresses are bound and which are advertised. An old broker.conf never exposes more than
//! it did under upstream, and without a file nothing leaves loopback unless asked.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use super::NameServer;
use super::machine::Machine;
use super::settings::Settings;
use super::value::{Value, parse_ip};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub fn listen(settings: &mut Settings, has_file: bool) -> SocketAddr {
    settings.default_to("bindAddress", Value::Text(if has_file { "0.0.0.0" } else { "127.0.0.1" }.into()));
    socket_address(settings, "bindAddress", "listenPort")
}

/// The advertised `host:port`, and what it resolves to.
pub fn advertised(settings: &mut Settings, listen: SocketAddr, machine: &Machine) -> (String, SocketAddr) {
    let reachable = match listen.ip() {
        bound if !bound.is_unspecified() => bound,
        // A socket bound to 0.0.0.0 takes no IPv6 connection.
        bound => machine.address.filter(|ip| ip.is_ipv4() || bound.is_ipv6()).unwrap_or(LOOPBACK),
    };
    settings.default_to("brokerIP1", Value::Text(reachable.to_string()));
    settings.default_to("advertisedPort", Value::Integer(listen.port().into()));
    let (host, port) = (settings.text("brokerIP1"), settings.integer("advertisedPort"));
    if let Some(ip) = parse_ip(&host) {
        let address = SocketAddr::new(ip, port);
        return (address.to_string(), address);
    }
    let resolved =
        (host.as_str(), port).to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    if resolved.is_none() {
        let reason = "does not resolve on this machine; message ids hold its address, so add it to /etc/hosts \
                      or give an IP address";
        settings.refuse("brokerIP1", format_args!("is {host}, which {reason}"));
    }
    (format!("{host}:{port}"), resolved.unwrap_or(listen))
}

pub fn name_server(settings: &mut Settings, broker: SocketAddr, has_file: bool) -> NameServer {
    // Upstream's bounds. A name server forgets a broker after 120 s of silence.
    let period = settings.integer::<i64>("registerNameServerPeriod").clamp(10_000, 60_000);
    settings.replace("registerNameServerPeriod", Value::Integer(period));

    let external = settings.text("namesrvAddr");
    if !external.is_empty() {
        return NameServer::External {
            addresses: external.split(';').map(str::to_owned).collect(),
            register_period: Duration::from_millis(settings.integer("registerNameServerPeriod")),
        };
    }
    let listen = socket_address(settings, "namesrvBindAddress", "namesrvListenPort");
    let required = !has_file || settings.origin("namesrvListenPort").is_some();
    if required && [broker.port(), broker.port() - 2].contains(&listen.port()) {
        let reason = format!(
            "is {}, but the broker takes listenPort ({}) and the VIP port two below it; choose another port",
            listen.port(),
            broker.port()
        );
        settings.refuse("namesrvListenPort", reason);
    }
    NameServer::Embedded { listen, required }
}

pub fn socket_address(settings: &Settings, ip_key: &str, port_key: &str) -> SocketAddr {
    let ip = parse_ip(&settings.text(ip_key)).expect("the key's kind is an IP address");
    SocketAddr::new(ip, settings.integer(port_key))
}
