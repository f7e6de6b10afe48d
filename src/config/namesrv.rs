//! The stand-alone name server's settings, from a namesrv.conf and the command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::flat::{Flat, Key};
use super::value::Kind::{Bool, File, Integer};
use super::value::Value;
use super::{ConfigError, Loaded, Sources};

/// docs/name-server.md explains them.
const KEYS: &[Key] = &[
    Key::fixed("listenPort", Integer(1, 65535), Some("9876")),
    Key::fixed("kvConfigPath", File, None),
    Key::fixed("enableControllerInNamesrv", Bool, Some("false")),
    Key::live("scanNotActiveBrokerInterval", Integer(10, i32::MAX as i64), Some("5000")),
    Key::live("supportActingMaster", Bool, Some("false")),
    Key::live("notifyMinBrokerIdChanged", Bool, Some("false")),
    Key::live("orderMessageEnable", Bool, Some("false")),
    Key::live("returnOrderTopicConfigToBroker", Bool, Some("true")),
    Key::live("deleteTopicWithBrokerRegistration", Bool, Some("false")),
    Key::live("enableAllTopicList", Bool, Some("true")),
    Key::live("enableTopicList", Bool, Some("true")),
    Key::live("needWaitForService", Bool, Some("false")),
    Key::live("waitSecondsForService", Integer(0, i32::MAX as i64), Some("45")),
];

pub struct Config {
    pub listen: SocketAddr,
    pub idle_timeout: Duration,
    pub keys_path: PathBuf,
    pub controller: Option<super::controller::Config>,
    pub settings: Flat,
}

/// The settings that a request may change.
#[derive(Clone, Copy)]
pub struct Rules {
    pub scan_period: Duration,
    pub supports_acting_master: bool,
    pub notifies: bool,
    pub order_in_routes: bool,
    pub order_to_brokers: bool,
    pub registrations_are_whole: bool,
    pub lists_all_topics: bool,
    pub lists_topics: bool,
    /// How long after the start no route is given.
    pub warm_up: Duration,
}

impl Rules {
    pub fn new(settings: &Flat) -> Self {
        let waits = settings.bool("needWaitForService");
        Self {
            scan_period: Duration::from_millis(settings.integer("scanNotActiveBrokerInterval")),
            supports_acting_master: settings.bool("supportActingMaster"),
            notifies: settings.bool("notifyMinBrokerIdChanged"),
            order_in_routes: settings.bool("orderMessageEnable"),
            order_to_brokers: settings.bool("returnOrderTopicConfigToBroker"),
            registrations_are_whole: settings.bool("deleteTopicWithBrokerRegistration"),
            lists_all_topics: settings.bool("enableAllTopicList"),
            lists_topics: settings.bool("enableTopicList"),
            warm_up: Duration::from_secs(if waits { settings.integer("waitSecondsForService") } else { 0 }),
        }
    }
}

pub fn load(sources: &Sources) -> Result<Loaded<Config>, ConfigError> {
    let mut flat = Flat::read(KEYS, sources, "a namesrv.conf")?;
    match std::env::home_dir().map(|home| home.join("namesrv/kvConfig.json")) {
        Some(path) => flat.settings.default_to("kvConfigPath", Value::Text(path.to_string_lossy().into())),
        None if flat.origin("kvConfigPath").is_some() => {}
        None => flat.settings.refuse("kvConfigPath", "must be set, since there is no home folder"),
    }
    // Name servers on one machine may share the folder.
    let name = format!("{}.{}", flat.text("listenPort"), super::kept::NAME);
    flat.keep_changes_in(PathBuf::from(flat.text("kvConfigPath")).with_file_name(name));
    let is_host = flat.bool("enableControllerInNamesrv");
    let controller = if is_host { super::controller::take_from(&mut flat, sources)? } else { None };
    flat.finish(|settings| Config {
        listen: settings.listen(),
        idle_timeout: settings.idle_timeout(),
        keys_path: settings.text("kvConfigPath").into(),
        controller,
        settings,
    })
}

#[test]
fn the_manual_names_every_key_that_acts() {
    super::flat::assert_documented(KEYS, include_str!("../../docs/name-server.md"));
}
