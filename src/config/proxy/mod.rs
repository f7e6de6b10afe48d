//! The stand-alone proxy's settings: read from rmq-proxy.json and the command line, checked, and typed.

mod json;
mod keys;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rmq_gateway::proxy::{Checks, RelaySettings};
use rmq_guard::Perimeter;

use super::machine::Machine;
use super::settings::{Entry, Settings};
use super::value::{Kind, MIB, Value, parse_ip};
use super::{ConfigError, Grpc, Loaded, Metrics, Sources, cores, metrics, network, perimeter, sources};

const NAMED_KEYS_MAX: usize = 200;
const NAME_CHARACTERS_MAX: usize = 60;

/// docs/proxy.md explains the keys.
pub struct Config {
    pub cores: Vec<usize>,
    pub name_servers: Vec<String>,
    pub cluster_name: String,
    pub memory_budget_bytes: usize,
    pub grpc: Grpc,
    /// `None` if `remotingListenPort` is 0.
    pub relay_listen: Option<SocketAddr>,
    pub relay: RelaySettings,
    pub perimeter: Perimeter,
    pub checks: Option<Checks>,
    /// `None` if `metricsPromExporterPort` is 0.
    pub http: Option<SocketAddr>,
    pub metrics: Metrics,
    pub access_log: Option<PathBuf>,
}

pub fn load(sources: &Sources) -> Result<Loaded<Config>, ConfigError> {
    let refuse = |problem| ConfigError(vec![problem]);
    let machine = Machine::probe()
        .map_err(|error| refuse(format!("cannot read the process's CPU affinity: {error}")))?;
    let from_file = |path: &Path| json::entries(path, &sources::read(path, "an rmq-proxy.json")?);
    let entries = sources.entries_with(from_file, &["bindAddress", "grpcBindAddress", "httpBindAddress"]);
    let (shared, others): (Vec<_>, Vec<_>) = entries
        .map_err(refuse)?
        .into_iter()
        .partition(|entry| perimeter::is_key(&entry.key) || keys::SHARED.iter().any(|name| is(entry, name)));
    let mut settings = Settings::new(&shared);
    let (tuning, unused) = accept_own(&mut settings, &others);

    let cores = cores::choose(sources.cores.as_deref(), &machine.cores).unwrap_or_else(|problem| {
        settings.problems.push(problem);
        Vec::new()
    });
    derive(&mut settings, &machine, sources.file.is_some());
    let (perimeter, checks) = access_control(&mut settings);
    let grpc = super::grpc::resolve(&mut settings, &perimeter.tls);
    if grpc.is_none() {
        settings.refuse("grpcServerPort", "is 0, but the proxy always serves gRPC; give it a port");
    }
    let relay_listen = network::socket_address(&settings, "bindAddress", "remotingListenPort");
    let access_address = access_address(&mut settings, relay_listen.port());
    let [cluster, name] = ["proxyClusterName", "proxyName"].map(|key| settings.text(key));
    let (http, metrics) = metrics::resolve(&mut settings, [&cluster, "proxy", &name], "0.0.0.0");
    let Some(mut grpc) = grpc.filter(|_| settings.problems.is_empty()) else {
        return Err(ConfigError(settings.problems));
    };
    let relay = RelaySettings { access_address, idle_timeout: grpc.rules.idle_timeout };
    if settings.get("grpcClientIdleTimeMills").is_some() {
        let timeout = Duration::from_millis(settings.integer("grpcClientIdleTimeMills"));
        grpc.rules.idle_timeout = (!timeout.is_zero()).then_some(timeout);
    }
    let config = Config {
        cores,
        name_servers: settings.text("namesrvAddr").split(';').map(str::to_owned).collect(),
        cluster_name: settings.text("rocketMQClusterName"),
        memory_budget_bytes: settings.integer("memoryBudget"),
        grpc,
        relay_listen: (relay_listen.port() != 0).then_some(relay_listen),
        relay,
        perimeter,
        checks,
        http,
        metrics,
        access_log: settings.get("accessLogPath").map(|path| path.to_string().into()),
    };

    let listing = listing(&settings);
    let mut warnings = settings.warnings;
    warnings.extend(named("these keys are not in effect, as they are unknown or not built yet", &unused));
    let notes =
        Vec::from_iter(named("these keys have no effect, as they tune upstream's internals", &tuning));
    Ok(Loaded { config, warnings, notes, listing })
}

fn is(entry: &Entry, name: &str) -> bool {
    entry.key.eq_ignore_ascii_case(name)
}

/// Gives the entries that are left: those that need no effect, and the rest.
fn accept_own<'a>(settings: &mut Settings, entries: &'a [Entry]) -> (Vec<&'a Entry>, Vec<&'a Entry>) {
    let switches = keys::ACCESS_CONTROL.map(|name| (name, Kind::Bool, None));
    let own = || keys::OWN.iter().chain(&switches);
    for &(name, kind, default) in own() {
        // Upstream's own default for several texts is empty.
        if let Some(entry) =
            entries.iter().rfind(|entry| is(entry, name)).filter(|entry| !entry.value.is_empty())
        {
            settings.accept_as(name, kind, entry);
        }
        if let Some(default) = default {
            settings.default_to(name, kind.parse(default).expect("a default is an allowed value"));
        }
    }
    let is_left = |entry: &&Entry| !own().any(|(name, ..)| is(entry, name));
    entries.iter().filter(is_left).partition(|entry| keys::is_tuning(&entry.key))
}

/// Without a file nothing leaves loopback. With one the ports bind as upstream's proxy binds them.
fn derive(settings: &mut Settings, machine: &Machine, has_file: bool) {
    let text = |text: &str| Value::Text(text.into());
    settings.default_to("bindAddress", text(if has_file { "0.0.0.0" } else { "127.0.0.1" }));
    if settings.origin("grpcBindAddress").is_none() {
        settings.replace("grpcBindAddress", text(&settings.text("bindAddress")));
    }
    settings.default_to("proxyClusterName", text(&settings.text("rocketMQClusterName")));
    settings.default_to("proxyName", text(&machine.host_name));
    settings.default_to("namesrvAddr", text("127.0.0.1:9876"));
    settings.default_to("maxMessageSize", Value::Integer(4 * MIB));
    settings
        .default_to("memoryBudget", Value::Integer((machine.memory_bytes / 4).cast_signed().max(64 * MIB)));

    if settings.text("proxyMode") == "LOCAL" {
        let remedy = "run `rmq-shard -c broker.conf`, which serves gRPC itself, or set it to CLUSTER";
        settings
            .refuse("proxyMode", format_args!("is LOCAL, which is a broker and a proxy in one; {remedy}"));
    }
    if !settings.bool("useEndpointPortFromRequest") {
        settings.replace("useEndpointPortFromRequest", Value::Bool(true));
        settings.warnings.push("useEndpointPortFromRequest=false is not in effect: a route always names the port that the client used".into());
    }
    let has_paths = settings.get("tlsCertPath").or(settings.get("tlsKeyPath")).is_some();
    match settings.get("tlsTestModeEnable") {
        Some(Value::Bool(true)) if has_paths => {
            ["tlsCertPath", "tlsKeyPath"].into_iter().for_each(|name| settings.replace(name, text("")));
            settings
                .warnings
                .push("tlsCertPath and tlsKeyPath are not in effect while tlsTestModeEnable is true".into());
        }
        Some(Value::Bool(false)) if !has_paths && settings.get("tls.server.certPath").is_none() => {
            settings.refuse(
                "tlsTestModeEnable",
                "is false, which needs a certificate; set tlsCertPath and tlsKeyPath",
            );
        }
        _ => {}
    }
}

/// The nodes' secret lets its holder do anything, so a proxy that checks nobody does not take it.
fn access_control(settings: &mut Settings) -> (Perimeter, Option<Checks>) {
    let is_on = |name: &&str| settings.get(name) == Some(&Value::Bool(true));
    let asker = keys::ACCESS_CONTROL.into_iter().find(is_on);
    let checks = match keys::ACCESS_CONTROL[1..].iter().any(is_on) {
        true => Some(Checks::Permissions),
        false => asker.map(|_| Checks::Users),
    };
    let perimeter = perimeter::resolve(settings, checks.is_some());
    if let (Some(key), None) = (asker, &perimeter.node) {
        settings.refuse(
            key,
            format_args!("needs the brokers' {}, to ask them about callers; set it", perimeter::NODE_KEY),
        );
    }
    (
        Perimeter { node: perimeter.node.filter(|_| checks.is_some()), operator: None, tls: perimeter.tls },
        checks,
    )
}

/// Upstream takes a host. A port may follow it here, for a proxy behind a port mapping.
fn access_address(settings: &mut Settings, port: u16) -> Option<String> {
    let text = settings.get("remotingAccessAddr")?.to_string();
    match (Kind::Host.parse(&text), rmq_client::parse_addresses(&text).as_deref()) {
        (Some(_), _) => Some(
            parse_ip(&text)
                .map_or_else(|| format!("{text}:{port}"), |ip| SocketAddr::new(ip, port).to_string()),
        ),
        (None, Ok([address])) => Some(address.clone()),
        _ => {
            settings.refuse(
                "remotingAccessAddr",
                "must be the host, or the host:port, at which clients reach the proxy",
            );
            None
        }
    }
}

/// Only names are shown, since a value may be a secret.
fn named(title: &str, entries: &[&Entry]) -> Option<String> {
    let show = |entry: &&Entry| {
        let name = String::from_iter(entry.key.chars().take(NAME_CHARACTERS_MAX));
        let hint = keys::nearest(&name).map(|nearest| format!("; nearest: {nearest}")).unwrap_or_default();
        format!("{} ({}{hint})", name.escape_debug(), entry.origin)
    };
    let mut names = Vec::from_iter(entries.iter().take(NAMED_KEYS_MAX).map(show));
    names.extend(
        (entries.len() > NAMED_KEYS_MAX).then(|| format!("and {} more", entries.len() - NAMED_KEYS_MAX)),
    );
    (!names.is_empty()).then(|| format!("{title}: {}", names.join(", ")))
}

/// The effective settings, as an rmq-proxy.json.
fn listing(settings: &Settings) -> String {
    let names =
        keys::SHARED.into_iter().chain(keys::OWN.iter().map(|&(name, ..)| name)).chain(keys::ACCESS_CONTROL);
    let members = names.filter_map(|name| match settings.get(name)? {
        Value::Text(text) => Some(format!("  \"{name}\": {}", serde_json::Value::from(text.as_str()))),
        value => Some(format!("  \"{name}\": {value}")),
    });
    format!("{{\n{}\n}}\n", Vec::from_iter(members).join(",\n"))
}
