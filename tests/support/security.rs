//! Servers with TLS, users and an audit trail, and the keys that fit them.

use std::cell::Cell;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use rmq_client::{Access, Connection, Request};
use rmq_guard::access::{Credentials, Secret};
use rmq_guard::tls::{self, File, Issued, Issuer, Mode, Pair, Tls};
use rmq_wire::code::request::{AUTH_CREATE_USER, AUTH_UPDATE_ACL};
use serde_json::json;

use super::PATIENCE;
use super::process::{rmq_shard, run};

/// The first Super user.
pub const OPERATOR: &str = "operator";
/// It may send and consume, and no more.
pub const APPLICATION: &str = "application";
pub const NODE: &str = "node";
/// Every password ends so.
pub const SECRET: &str = "-hunter2";

thread_local!(static MODE: Cell<Option<&'static str>> = const { Cell::new(None) });

/// From now on, the servers that this test makes are secured, and the clients that it runs have keys.
pub fn turn_on() {
    MODE.set(Some("enforcing"));
}

/// The same, for a client that cannot speak TLS.
pub fn turn_on_but_allow_cleartext() {
    MODE.set(Some("permissive"));
}

pub fn is_on() -> bool {
    MODE.get().is_some()
}

/// What `rmq-shard cert` has made for this test binary.
pub fn certificates() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(concat!("certs-", env!("CARGO_CRATE_NAME")));
        let _ = fs::remove_dir_all(&folder);
        let made = run(rmq_shard().args(["cert", "--user", APPLICATION, "--out"]).arg(&folder));
        assert!(made.status.success(), "{made:?}");
        folder
    })
}

/// The settings of any kind of node. There are none until security is turned on.
pub fn node_settings() -> Vec<(&'static str, String)> {
    let Some(mode) = MODE.get() else { return Vec::new() };
    vec![
        ("tls.config.file", certificates().join("tls.properties").display().to_string()),
        ("tls.server.mode", mode.into()),
        ("tls.enable", "true".into()),
        (
            "initAuthenticationUser",
            json!({ "username": OPERATOR, "password": password(OPERATOR) }).to_string(),
        ),
        ("innerClientAuthenticationCredentials", node_secret(&password(NODE))),
    ]
}

pub fn node_secret(password: &str) -> String {
    json!({ "accessKey": NODE, "secretKey": password }).to_string()
}

/// Those, and these switches on.
pub fn settings_with(switches: &[&'static str]) -> Vec<(&'static str, String)> {
    let switches = switches.iter().filter(|_| is_on()).map(|&key| (key, "true".into()));
    node_settings().into_iter().chain(switches).collect()
}

pub fn password(user: &str) -> String {
    format!("{user}{SECRET}")
}

/// The variables that a scenario program finds its keys and its CA in.
pub fn environment() -> Vec<(&'static str, String)> {
    if !is_on() {
        return Vec::new();
    }
    let ca = certificates().join("ca.pem").display().to_string();
    let [application, operator] = keys();
    let roots = ["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "SSL_CERT_FILE"].map(|name| (name, ca.clone()));
    [[("APPLICATION_KEYS", application), ("OPERATOR_KEYS", operator)], roots].concat()
}

/// The application's and the operator's `NAME:PASSWORD`.
pub fn keys() -> [String; 2] {
    [APPLICATION, OPERATOR].map(|user| format!("{user}:{}", password(user)))
}

/// Trusts the CA in `ca`, and shows the certificate in `shown`, whose key is beside it.
pub fn tls(ca: &Path, shown: Option<&Path>) -> Tls {
    let file = |path: PathBuf| File { path, key: "a test" };
    let client = shown.map(|path| Pair {
        chain: file(path.into()),
        key: file(path.with_extension("key")),
        password: Secret::default(),
    });
    let settings =
        tls::Settings { dials: true, client, server_trust: Some(file(ca.into())), ..Default::default() };
    Tls::open(settings, Mode::Disabled, "").unwrap()
}

/// TLS, and no user.
pub fn anonymous() -> Access {
    static TLS: OnceLock<Tls> = OnceLock::new();
    Access { tls: TLS.get_or_init(|| tls(&certificates().join("ca.pem"), None)).clone(), credentials: None }
}

pub fn signing(user: &str, password: &str) -> Access {
    Access { credentials: Some(Credentials::new(user, password)), ..anonymous() }
}

pub fn user(name: &str) -> Access {
    signing(name, &password(name))
}

/// What the harness itself calls with.
pub fn operator() -> Access {
    if is_on() { user(OPERATOR) } else { Access::default() }
}

#[track_caller]
pub fn connect(address: SocketAddr, access: &Access) -> Connection {
    Connection::connect_with(&address.to_string(), PATIENCE, access).unwrap()
}

/// Each rule is a resource, and actions with commas between.
#[track_caller]
pub fn create_user(operator: &mut Connection, name: &str, rules: &[(&str, &str)]) {
    let user = json!({ "username": name, "password": password(name), "userType": "Normal" });
    operator.call_ok(&Request::new(AUTH_CREATE_USER).field("username", name).json(&user)).unwrap();
    rules.iter().for_each(|(resource, actions)| grant(operator, &format!("User:{name}"), resource, actions));
}

#[track_caller]
pub fn grant(operator: &mut Connection, subject: &str, resource: &str, actions: &str) {
    let entry =
        json!({ "resource": resource, "actions": Vec::from_iter(actions.split(',')), "decision": "Allow" });
    let acl = json!({ "subject": subject, "policies": [{ "entries": [entry] }] });
    operator.call_ok(&Request::new(AUTH_UPDATE_ACL).field("subject", subject).json(&acl)).unwrap();
}

pub fn create_application(operator: &mut Connection) {
    create_user(operator, APPLICATION, &[("Topic:*", "Pub,Sub"), ("Group:*", "Sub")]);
}

/// Makes two certificates in the application's name: an expired one of our CA, and one of another CA.
pub fn strangers(folder: &Path) -> [PathBuf; 2] {
    let (now, hour) = (SystemTime::now(), Duration::from_secs(3600));
    [("expired", issuer(), now - hour), ("foreign", Issuer::create(now + hour).unwrap().0, now + hour)]
        .map(|(name, issuer, until)| save(&folder.join(name), &issuer.user(APPLICATION, until).unwrap()))
}

pub fn issuer() -> Issuer {
    Issuer::resume(&fs::read_to_string(certificates().join("ca.key")).unwrap()).unwrap()
}

/// Writes `STEM.key`, and `STEM.pem`, which it gives.
pub fn save(stem: &Path, issued: &Issued) -> PathBuf {
    fs::write(stem.with_extension("key"), &issued.key).unwrap();
    fs::write(stem.with_extension("pem"), &issued.certificate).unwrap();
    stem.with_extension("pem")
}
