//! A controller's settings, from a controller.conf or a namesrv.conf, and the command line.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use rmq_controller::{Keeper, ServerSettings, parse_peers};

use super::flat::{Flat, Key};
use super::value::Kind::{Bool, Folder, Name, OneOf, Words};
use super::value::{Value, parse_ip};
use super::{ConfigError, Loaded, Sources};

/// docs/controller.md explains them.
const KEYS: &[Key] = &[
    Key::fixed("controllerType", OneOf(&["DLedger", "jRaft"]), Some("DLedger")),
    Key::fixed("controllerDLegerGroup", Name, Some("group1")),
    Key::fixed("controllerDLegerPeers", Words, Some("n0-127.0.0.1:9878")),
    Key::fixed("controllerDLegerSelfId", Name, None),
    Key::fixed("controllerStorePath", Folder, Some("~/controller")),
    Key::live("enableElectUncleanMaster", Bool, Some("false")),
    Key::live("notifyBrokerRoleChanged", Bool, Some("true")),
    Key::fixed("jRaftGroupId", Name, Some("jRaft-Controller")),
    Key::fixed("jRaftServerId", Name, None),
    Key::fixed("jRaftInitConf", Words, None),
    Key::fixed("jRaftControllerRPCAddr", Words, None),
];

pub struct Config {
    pub listen: SocketAddr,
    pub server: ServerSettings,
    pub kept: super::kept::Kept,
}

impl Config {
    fn keeping_changes_of(mut self, flat: Flat) -> Self {
        let flat = Mutex::new(flat);
        self.server.keeper = Keeper(Some(Arc::new(move |text| {
            flat.lock().unwrap_or_else(PoisonError::into_inner).update(text).map_err(|refusal| refusal.remark)
        })));
        self
    }
}

pub fn load(sources: &Sources) -> Result<Loaded<Config>, ConfigError> {
    let mut flat = Flat::read(KEYS, sources, "a controller.conf")?;
    match resolve(&mut flat) {
        Some(config) => flat.finish(|flat| config.keeping_changes_of(flat)),
        None => Err(ConfigError(flat.settings.problems)),
    }
}

/// The controller inside a name server. Its keys leave `host`'s unknown ones, and its problems become `host`'s.
pub(super) fn take_from(host: &mut Flat, sources: &Sources) -> Result<Option<Config>, ConfigError> {
    let mut flat = Flat::read(KEYS, sources, "a namesrv.conf")?;
    let config = resolve(&mut flat);
    host.others.retain(|entry| !KEYS.iter().any(|key| key.name.eq_ignore_ascii_case(&entry.key)));
    flat.settings.problems.retain(|problem| !host.problems.contains(problem));
    host.settings.problems.append(&mut flat.settings.problems);
    Ok(config.map(|config| config.keeping_changes_of(flat)))
}

/// `None` comes with a problem in `flat`.
fn resolve(flat: &mut Flat) -> Option<Config> {
    if !flat.problems.is_empty() {
        return None;
    }
    build(flat).map_err(|(key, problem)| flat.settings.refuse(key, problem)).ok()
}

/// The key at fault, and the rest of the sentence.
type Problem = (&'static str, String);

fn build(flat: &mut Flat) -> Result<Config, Problem> {
    let (group_key, me_key, peers) = if flat.text("controllerType") == "jRaft" {
        ("jRaftGroupId", "jRaftServerId", jraft_peers(flat)?)
    } else {
        let key = "controllerDLegerPeers";
        let peers = parse_peers(&flat.text(key)).map_err(|problem| (key, format!("is wrong: {problem}")))?;
        ("controllerDLegerGroup", "controllerDLegerSelfId", peers)
    };
    if let [(only, _)] = peers.as_slice() {
        flat.settings.default_to(me_key, Value::Text(only.clone()));
    }
    let (me, store) = (flat.text(me_key), flat.text("controllerStorePath"));
    if !peers.iter().any(|(name, _)| *name == me) {
        let names = Vec::from_iter(peers.iter().map(|(name, _)| name.as_str())).join(", ");
        return Err((me_key, format!("must be one of the peers: {names}")));
    }
    let store = match Path::new(&store).strip_prefix("~") {
        Ok(below) => std::env::home_dir().map(|home| home.join(below)),
        Err(_) => Some(store.into()),
    };
    let store =
        store.ok_or(("controllerStorePath", "must be a full path, since there is no home folder".into()))?;
    // Members on one machine may share the path, as upstream's do.
    let folder = store.join(format!("raft-{}", me.replace('/', "_")));
    flat.keep_changes_in(folder.join(super::kept::NAME));
    let server = ServerSettings {
        perimeter: flat.perimeter.clone(),
        unclean_election: flat.bool("enableElectUncleanMaster"),
        notifies_brokers: flat.bool("notifyBrokerRoleChanged"),
        ..ServerSettings::new(flat.text(group_key), me, peers, folder)
    };
    let address = server.address().map_err(|problem| (group_key, format!("cannot be formed: {problem}")))?;
    let port = address.rsplit(':').next().and_then(|port| port.parse().ok()).expect("a peer has a port");
    let ip = parse_ip(&flat.text("bindAddress")).expect("the key's kind is an IP address");
    Ok(Config { listen: SocketAddr::new(ip, port), server, kept: flat.kept.clone() })
}

/// jRaft gives each member two addresses. The Raft one serves as its name, and only the other is bound.
fn jraft_peers(flat: &Flat) -> Result<Vec<(String, String)>, Problem> {
    let list = |key| Vec::from_iter(flat.text(key).split_terminator(',').map(|item| item.trim().to_owned()));
    let (names, addresses) = (list("jRaftInitConf"), list("jRaftControllerRPCAddr"));
    if names.is_empty() || names.len() != addresses.len() {
        return Err(("jRaftControllerRPCAddr", "must have one host:port for each in jRaftInitConf".into()));
    }
    Ok(names.into_iter().zip(addresses).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load_with(settings: &str) -> Result<Config, String> {
        let pairs = settings.split_whitespace().filter_map(|pair| pair.split_once('='));
        let overrides = pairs.map(|(key, value)| (key.into(), value.into())).collect();
        load(&Sources { overrides, ..Sources::default() }).map(|it| it.config).map_err(|it| it.to_string())
    }

    #[test]
    fn without_a_file_one_controller_listens_on_loopback() {
        let config = load_with("controllerStorePath=/data").unwrap();
        assert_eq!(config.listen.to_string(), "127.0.0.1:9878");
        assert_eq!(config.server.folder, Path::new("/data/raft-n0"));
    }

    #[test]
    fn a_jraft_member_serves_on_its_rpc_port() {
        let members = "controllerType=jRaft jRaftInitConf=a:9880,b:9881 jRaftControllerRPCAddr=a:9770,b:9771";
        assert_eq!(load_with(&format!("{members} jRaftServerId=b:9881")).unwrap().listen.port(), 9771);
    }

    #[test]
    fn a_wrong_group_is_refused_by_its_key() {
        for (settings, key) in [
            (
                "controllerDLegerPeers=n0-a:1;n1-b:1",
                "controllerDLegerSelfId must be one of the peers: n0, n1",
            ),
            ("controllerDLegerSelfId=n7", "controllerDLegerSelfId"),
            ("controllerDLegerPeers=n0-a", "controllerDLegerPeers"),
            ("controllerType=jRaft jRaftInitConf=a:1", "jRaftControllerRPCAddr"),
            ("controllerType=jRaft jRaftInitConf=a:1 jRaftControllerRPCAddr=a", "malformed"),
            ("bindAddress=here", "bindAddress"),
        ] {
            let problem = load_with(settings).err().unwrap();
            assert!(problem.contains(key), "{problem}");
        }
    }

    #[test]
    fn the_samples_load_without_a_warning() {
        for name in ["controller.conf", "controller-standalone.conf"] {
            let file = Some(Path::new(env!("CARGO_MANIFEST_DIR")).join("conf").join(name));
            assert_eq!(load(&Sources { file, ..Sources::default() }).unwrap().warnings, [""; 0]);
        }
    }

    #[test]
    fn the_manual_names_every_key() {
        super::super::flat::assert_documented(KEYS, include_str!("../../docs/controller.md"));
    }
}
