//! A container's settings, and those of each broker in it.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::flat::{Flat, Key};
use super::machine::Machine;
use super::settings::{Entry, Origin};
use super::value::Kind::{Addresses, Bytes, Folder, Integer, Opaque};
use super::value::{MIB, Value};
use super::{ConfigError, Loaded, Mode, Sources, cores, keys};

const SHARE_BYTES_MIN: i64 = 64 * MIB;
const BROKERS_MAX: i64 = 64;
const BROKERS_DEFAULT: i64 = 4;

/// docs/container.md explains them.
const KEYS: &[Key] = &[
    Key::fixed("listenPort", Integer(1, 65535), Some("10811")),
    Key::fixed("brokerConfigPaths", Opaque, None),
    Key::fixed("brokerConfigFolder", Folder, None),
    Key::fixed("maxBrokerCount", Integer(1, BROKERS_MAX), None),
    Key::fixed("memoryBudget", Bytes(SHARE_BYTES_MIN, i64::MAX), None),
    Key::live("namesrvAddr", Addresses, None),
];

pub struct Config {
    pub settings: Flat,
    /// `brokerConfigPaths`.
    pub listed: Vec<PathBuf>,
    /// `brokerConfigFolder`.
    pub folder: Option<PathBuf>,
    pub brokers_max: usize,
    pub memory_budget_bytes: u64,
    cores: Option<String>,
    listen: Option<IpAddr>,
    defaults: Vec<Entry>,
}

/// What REMOVE_BROKER calls a broker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BrokerId {
    pub cluster: String,
    pub name: String,
    pub id: i64,
}

impl fmt::Display for BrokerId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}:{}", self.cluster, self.name, self.id)
    }
}

pub struct Broker {
    pub id: BrokerId,
    pub loaded: Loaded,
}

pub fn load(sources: &Sources) -> Result<Loaded<Config>, ConfigError> {
    let refuse = |problem| ConfigError(vec![problem]);
    let machine = Machine::probe()
        .map_err(|error| refuse(format!("cannot read the process's CPU affinity: {error}")))?;
    let mut flat = Flat::read(KEYS, sources, "a container.conf")?;
    flat.settings.problems.extend(cores::choose(sources.cores.as_deref(), &machine.cores).err());
    let paths = flat.text("brokerConfigPaths");
    let listed =
        Vec::from_iter(paths.split(':').map(str::trim).filter(|it| !it.is_empty()).map(PathBuf::from));
    let folder = flat.get("brokerConfigFolder").map(|folder| PathBuf::from(folder.to_string()));
    if listed.is_empty() && folder.is_none() {
        let reason =
            "names no broker.conf, and without brokerConfigFolder none can be added; set one of them";
        flat.settings.refuse("brokerConfigPaths", reason);
    }

    let count = listed.len() as i64;
    let room = if folder.is_some() { count.max(BROKERS_DEFAULT) } else { count };
    flat.settings.default_to("maxBrokerCount", Value::Integer(room.clamp(1, BROKERS_MAX)));
    let brokers_max: i64 = flat.integer("maxBrokerCount");
    if count > brokers_max {
        flat.settings.refuse("maxBrokerCount", format_args!("is less than the {count} in brokerConfigPaths"));
    }
    let least = brokers_max * SHARE_BYTES_MIN;
    flat.settings
        .default_to("memoryBudget", Value::Integer((machine.memory_bytes / 4).cast_signed().max(least)));
    let share = flat.integer::<i64>("memoryBudget") / brokers_max;
    if share < SHARE_BYTES_MIN {
        let reason =
            format!("must give 64 MiB to each of {brokers_max} brokers; raise it, or lower maxBrokerCount");
        flat.settings.refuse("memoryBudget", reason);
    }

    let mut defaults = Vec::from_iter(flat.others.extract_if(.., |entry| keys::find(&entry.key).is_some()));
    defaults.append(&mut flat.perimeter_entries);
    let limit = (machine.memory_bytes.cast_signed() / brokers_max).max(share);
    for (key, value) in [
        ("memoryBudget", share.to_string()),
        ("memoryLimit", limit.to_string()),
        ("bindAddress", flat.text("bindAddress")),
    ] {
        defaults.push(Entry { origin: Origin::Named("the container"), key: key.into(), value });
    }
    flat.finish(|settings| Config {
        listed,
        folder,
        brokers_max: brokers_max as usize,
        memory_budget_bytes: settings.integer("memoryBudget"),
        cores: sources.cores.clone(),
        listen: sources.listen,
        defaults,
        settings,
    })
}

impl Config {
    /// What [`load_broker`] takes, for this broker.conf.
    pub fn sources_for(&self, file: &Path) -> Sources {
        Sources {
            defaults: self.defaults.clone(),
            file: Some(file.into()),
            namesrv: self.settings.get("namesrvAddr").map(Value::to_string),
            listen: self.listen,
            cores: self.cores.clone(),
            ..Sources::default()
        }
    }
}

/// It reads a file, and may resolve a name.
pub fn load_broker(sources: &Sources) -> Result<Broker, ConfigError> {
    let loaded = super::load(sources)?;
    let config = &loaded.config;
    // As upstream's container numbers them. An elected broker's id in the routes is another, and changes.
    let id = match &config.replication.mode {
        Mode::Elected(election) => match &election.peer {
            Some(peer) => peer.id as i64 - 1,
            None => configured_id(sources),
        },
        _ => config.broker_id,
    };
    Ok(Broker {
        id: BrokerId { cluster: config.cluster_name.clone(), name: config.broker_name.clone(), id },
        loaded,
    })
}

fn configured_id(sources: &Sources) -> i64 {
    let entries = sources.entries().unwrap_or_default();
    let entry = entries.iter().rfind(|entry| entry.key.eq_ignore_ascii_case("brokerId"));
    entry.and_then(|entry| entry.value.parse().ok()).unwrap_or(0)
}

#[test]
fn the_manual_names_every_key_that_acts() {
    super::flat::assert_documented(KEYS, include_str!("../../docs/container.md"));
}
