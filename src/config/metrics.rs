//! The keys of `/metrics`, which a broker and a proxy share.

use std::net::{SocketAddr, ToSocketAddrs};

use super::network::socket_address;
use super::settings::Settings;
use super::value::{Value, parse_ip};

/// Those that some metric has already.
const TAKEN_LABELS: &str = "cache cluster consume_mode consumer_group core follower invocation_status is_long_polling \
    is_retry is_system language le message_type node_id node_type otel_metric_overflow pool protocol_type proxy_mode \
    request_code response_code result shard source storage_medium storage_type topic version";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metrics {
    /// On every series.
    pub labels: Vec<(String, String)>,
    /// Of each metric.
    pub series_max: usize,
}

/// `node` is the values of `cluster`, `node_type` and `node_id`. RocketMQ would serve its page on `upstream_host`,
/// unless the settings name another. Also gives the HTTP port's address, unless that is turned off.
pub fn resolve(
    settings: &mut Settings,
    node: [&str; 3],
    upstream_host: &str,
) -> (Option<SocketAddr>, Metrics) {
    match &*settings.text("metricsExporterType") {
        "PROM" if settings.origin("httpBindAddress").is_none() => bind_as_upstream(settings, upstream_host),
        kind @ ("OTLP_GRPC" | "LOG") => settings.warnings.push(format!(
            "metricsExporterType={kind} is not supported: nothing is pushed or logged; scrape /metrics instead"
        )),
        _ => {}
    }
    let own = ["cluster", "node_type", "node_id"].into_iter().zip(node);
    let mut labels = Vec::from_iter(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
    for pair in settings.text("metricsLabel").split(',').filter(|pair| !pair.trim().is_empty()) {
        // RocketMQ too starts in spite of these.
        match label(pair, &labels) {
            Ok(label) => labels.push(label),
            Err(fault) => settings.warnings.push(format!("{pair:?} in metricsLabel is left out: {fault}")),
        }
    }
    let http = Some(socket_address(settings, "httpBindAddress", "metricsPromExporterPort"))
        .filter(|it| it.port() != 0);
    (http, Metrics { labels, series_max: settings.integer("metricsOtelCardinalityLimit") })
}

fn bind_as_upstream(settings: &mut Settings, default_host: &str) {
    let host = Some(settings.text("metricsPromExporterHost")).filter(|host| !host.is_empty());
    let host = host.as_deref().unwrap_or(default_host);
    let resolved = || (host, 0).to_socket_addrs().ok()?.min_by_key(|it| it.is_ipv6());
    match parse_ip(host).or_else(|| Some(resolved()?.ip())) {
        Some(ip) => settings.replace("httpBindAddress", Value::Text(ip.to_string())),
        None => {
            settings.refuse("metricsPromExporterHost", "does not resolve on this machine; give an IP address")
        }
    }
}

fn label(pair: &str, earlier: &[(String, String)]) -> Result<(String, String), &'static str> {
    let (name, value) = pair.split_once(':').ok_or("write it as name:value")?;
    // As RocketMQ's exporter does with dots and dashes.
    let name = name.trim().replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    if !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        Err("its name must begin with a letter")
    } else if TAKEN_LABELS.split(' ').chain(earlier.iter().map(|it| &*it.0)).any(|taken| taken == name) {
        Err("its name is taken; choose another")
    } else {
        Ok((name, value.trim().to_owned()))
    }
}

#[test]
fn a_label_that_would_spoil_the_page_is_left_out() {
    let earlier = [("zone".to_owned(), "a".to_owned())];
    assert_eq!(label(" k8s.pod : a:b ", &earlier), Ok(("k8s_pod".into(), "a:b".into())));
    for pair in ["zone:b", "topic:t", "__name__:x", "9:x", ":x", "plain"] {
        assert!(label(pair, &earlier).is_err(), "{pair}");
    }
}
