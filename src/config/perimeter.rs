//! The keys that every kind of node has: TLS, and the nodes' secret.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rmq_guard::Perimeter;
use rmq_guard::access::{Credentials, Secret};
use rmq_guard::tls::{self, ClientAuth, File, Mode, Pair, Tls};

use super::settings::{Entry, Origin, Settings};
use super::value::Value;
use super::{properties, sources};

pub const NODE_KEY: &str = "innerClientAuthenticationCredentials";
const OPERATOR_KEY: &str = "initAuthenticationUser";
const MODE_KEY: &str = "tls.server.mode";
/// Upstream reads it unasked.
const USUAL_TLS_FILE: &str = "/etc/rocketmq/tls.properties";

pub fn is_key(name: &str) -> bool {
    let is_tls = name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("tls."));
    is_tls
        || ["sslEnabled", "useTLS", NODE_KEY, OPERATOR_KEY].iter().any(|key| key.eq_ignore_ascii_case(name))
}

/// Adds the entries of `tls.config.file`. As in upstream they win over a file's, but not over a flag's.
pub fn add_tls_file(entries: &mut Vec<Entry>, has_file: bool) -> Result<(), String> {
    let named = entries.iter().rfind(|entry| entry.key.eq_ignore_ascii_case("tls.config.file"));
    let path = match named.map(|entry| &*entry.value) {
        None if has_file && Path::new(USUAL_TLS_FILE).exists() => PathBuf::from(USUAL_TLS_FILE),
        None | Some("") => return Ok(()),
        Some(path) => path.into(),
    };
    let read =
        properties::parse(&sources::read(&path, "a tls.properties")?).into_iter().map(|property| Entry {
            origin: Origin::File { path: path.clone(), line: property.line },
            key: property.key,
            value: property.value,
        });
    let after_files = entries.iter().rposition(|entry| matches!(entry.origin, Origin::File { .. }));
    let after_files = after_files.map_or(0, |last| last + 1);
    entries.splice(after_files..after_files, read);
    Ok(())
}

/// Reads the certificates. Unless `is_strict`, credentials that cannot be read are only warned of.
pub fn resolve(settings: &mut Settings, is_strict: bool) -> Perimeter {
    let [node, operator] = [NODE_KEY, OPERATOR_KEY].map(|key| credentials(settings, key, is_strict));
    let mode = mode(settings);
    settings.default_to("tls.enable", Value::Bool(mode == Mode::Enforcing || settings.bool("useTLS")));
    let own = tls_settings(settings);
    Perimeter { tls: open(settings, own, mode, MODE_KEY), node, operator }
}

/// The same certificates, unless gRPC has a pair of its own.
pub fn for_grpc(settings: &mut Settings, others: &Tls) -> Tls {
    let usual = if others.mode() == Mode::Enforcing { "enforcing" } else { "permissive" };
    settings.default_to("grpcTlsMode", Value::Text(usual.into()));
    let mode = parse_mode(&settings.text("grpcTlsMode"));
    let key = if settings.origin("grpcTlsMode").is_some() { "grpcTlsMode" } else { MODE_KEY };
    let Some(theirs) = others.settings() else { return Tls::default() };
    match grpc_pair(settings).filter(|own| Some(own) != theirs.server.as_ref()) {
        Some(own) => open(settings, tls::Settings { server: Some(own), ..theirs.clone() }, mode, key),
        None => others.with_mode(mode, key),
    }
}

fn open(settings: &mut Settings, own: tls::Settings, mode: Mode, mode_key: &'static str) -> Tls {
    for Pair { key: File { path, key }, .. } in own.server.iter().chain(&own.client) {
        warn_if_public(settings, path, key);
    }
    Tls::open(own, mode, mode_key)
        .map_err(|error| settings.problems.push(error.to_string()))
        .unwrap_or_default()
}

fn warn_if_public(settings: &mut Settings, path: &Path, key: &str) {
    let warning =
        format!("{} has the secret of {key}, and all users can open it; run chmod 600 on it", path.display());
    if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o007 != 0)
        && !settings.warnings.contains(&warning)
    {
        settings.warnings.push(warning);
    }
}

fn credentials(settings: &mut Settings, key: &'static str, is_strict: bool) -> Option<Credentials> {
    let text = Some(settings.text(key)).filter(|text| !text.is_empty())?;
    if let Some(Origin::File { path, .. }) = settings.origin(key).cloned() {
        warn_if_public(settings, &path, key);
    }
    let is_legal =
        |it: &Credentials| rmq_guard::access::edit::full_name(&format!("User:{}", it.access_key)).is_ok();
    let credentials = Credentials::parse(&text).filter(is_legal);
    let form = match key {
        NODE_KEY => r#"must be {"accessKey":"NAME","secretKey":"SECRET"}, with a name of one word"#,
        _ => r#"must be {"username":"NAME","password":"SECRET"}, with a name of one word"#,
    };
    match credentials {
        None if is_strict => settings.refuse(key, form),
        None => settings.warnings.push(format!("{key} is ignored: it {form}")),
        Some(_) => {}
    }
    credentials
}

fn parse_mode(text: &str) -> Mode {
    match text {
        "disabled" => Mode::Disabled,
        "enforcing" => Mode::Enforcing,
        _ => Mode::Permissive,
    }
}

fn mode(settings: &mut Settings) -> Mode {
    if settings.bool("sslEnabled") {
        if settings.origin(MODE_KEY).is_some() && settings.text(MODE_KEY) != "enforcing" {
            settings.refuse(
                "sslEnabled",
                "means tls.server.mode=enforcing, which is set otherwise; remove one of them",
            );
        }
        settings.replace(MODE_KEY, Value::Text("enforcing".into()));
    }
    parse_mode(&settings.text(MODE_KEY))
}

fn file(settings: &Settings, key: &'static str) -> Option<File> {
    Some(settings.text(key)).filter(|path| !path.is_empty()).map(|path| File { path: path.into(), key })
}

fn pair(settings: &mut Settings, [chain, key, password]: [&'static str; 3]) -> Option<Pair> {
    let (set, missing, what) = match (file(settings, chain), file(settings, key)) {
        (Some(chain), Some(key)) => {
            return Some(Pair { chain, key, password: Secret::new(settings.text(password)) });
        }
        (None, None) => return None,
        (Some(_), None) => (chain, key, "key"),
        (None, Some(_)) => (key, chain, "certificate"),
    };
    let reason = format!("needs its {what}; set {missing} too");
    if !settings.problems.iter().any(|problem| problem.ends_with(&reason)) {
        settings.refuse(set, reason);
    }
    None
}

fn grpc_pair(settings: &mut Settings) -> Option<Pair> {
    pair(settings, ["tlsCertPath", "tlsKeyPath", "tls.server.keyPassword"])
}

/// `switch` says whether the other side is verified, and does so by default once there is a CA.
fn trust(settings: &mut Settings, switch: &'static str, path: &'static str) -> Option<File> {
    let file = file(settings, path);
    settings.default_to(switch, Value::Bool(file.is_some()));
    if settings.bool(switch) && file.is_none() {
        settings.refuse(switch, format_args!("needs a CA; set {path}"));
    }
    file.filter(|_| settings.bool(switch))
}

fn tls_settings(settings: &mut Settings) -> tls::Settings {
    let server = pair(settings, ["tls.server.certPath", "tls.server.keyPath", "tls.server.keyPassword"]);
    let server = server.or_else(|| grpc_pair(settings));
    let is_test = Value::Bool(server.is_none());
    if settings.get("tls.test.mode.enable").is_some_and(|asked| *asked != is_test) {
        let fact = "the certificate is self-signed just when tls.server.certPath is not set";
        settings.warnings.push(format!("tls.test.mode.enable is not in effect: {fact}"));
    }
    settings.replace("tls.test.mode.enable", is_test);
    let client_trust = trust(settings, "tls.server.authClient", "tls.server.trustCertPath");
    let client_auth = match &*settings.text("tls.server.need.client.auth") {
        "require" => ClientAuth::Require,
        "optional" => ClientAuth::Optional,
        _ => ClientAuth::None,
    };
    if client_auth != ClientAuth::None && client_trust.is_none() {
        let remedy = "set tls.server.trustCertPath and tls.server.authClient=true";
        settings.warnings.push(format!("any client certificate passes, and none is an identity; {remedy}"));
    }
    if client_auth == ClientAuth::Require && settings.text(MODE_KEY) != "enforcing" {
        settings
            .warnings
            .push("a client in cleartext needs no certificate; set tls.server.mode=enforcing".into());
    }
    let client = pair(settings, ["tls.client.certPath", "tls.client.keyPath", "tls.client.keyPassword"]);
    let server_trust = trust(settings, "tls.client.authServer", "tls.client.trustCertPath");
    let [protocols, ciphers] = ["tls.protocols", "tls.ciphers"].map(|key| {
        settings.text(key).split([',', ' ']).filter(|it| !it.is_empty()).map(String::from).collect()
    });
    let dials = settings.bool("tls.enable");
    tls::Settings { server, client_auth, client_trust, dials, client, server_trust, protocols, ciphers }
}
