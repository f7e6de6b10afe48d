//! The broker's settings: read from broker.conf and the command line, checked, and typed.

mod access;
mod changes;
pub mod container;
pub mod controller;
mod cores;
pub mod flat;
mod grpc;
mod kept;
mod keys;
mod machine;
mod metrics;
mod monitoring;
mod mqtt;
pub mod namesrv;
mod network;
mod perimeter;
mod properties;
pub mod proxy;
mod replication;
#[cfg(test)]
mod replication_tests;
mod report;
mod resolve;
mod retention;
mod sensitive;
mod settings;
mod sources;
mod standby;
#[cfg(test)]
mod tests;
mod tunables;
mod value;
mod waits;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use changes::Changes;
pub use grpc::Grpc;
pub use keys::reference::page as reference;
use machine::Machine;
pub use metrics::Metrics;
pub use monitoring::{Monitoring, Webhook};
pub use mqtt::MqttPort;
pub use properties::escape;
pub use replication::{Election, Mode, Peer, Replication};
use settings::Settings;
pub use sources::Sources;

/// Fields are named after their keys, which docs/settings.md explains.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// One entry per shard, from 1 to 255 of them. A core may repeat.
    pub cores: Vec<usize>,
    /// What can change at run time, and what had when the broker started.
    pub tuning: rmq_broker::Tuning,
    pub changes: Changes,
    pub cluster_name: String,
    pub broker_name: String,
    /// 0 but for a `SLAVE`.
    pub broker_id: i64,
    pub replication: Replication,
    pub standby: rmq_broker::StandbySettings,

    /// The main listener. The VIP listener's port is two lower, and at least 1.
    pub listen: SocketAddr,
    /// The `host:port` that routes give to clients.
    pub advertised_address: String,
    /// `advertised_address`, resolved, for records and message ids.
    pub store_host: SocketAddr,
    pub name_server: NameServer,
    /// `None` if `grpcServerPort` is 0.
    pub grpc: Option<Grpc>,
    /// Empty unless `enableMqtt` is on.
    pub mqtt: Vec<MqttPort>,
    pub perimeter: rmq_guard::Perimeter,
    pub access: rmq_guard::access::Settings,
    pub monitoring: Monitoring,

    pub cluster_topic: bool,
    pub broker_topic: bool,
    /// `msgTraceTopicName`, if `traceTopicEnable` is on.
    pub trace_topic: Option<String>,
    pub trace_on: bool,
    pub region_id: String,
    /// `storeReplyMessageEnable`.
    pub store_replies: bool,

    pub store_root: PathBuf,
    /// Where the shards' logs live, if not under `store_root`.
    pub commit_log_roots: Vec<PathBuf>,
    /// `storeMsgTrue=false`.
    pub in_memory: bool,
    pub retention: rmq_broker::RetentionSettings,
    pub sensitive: rmq_broker::SensitiveSettings,
    /// `mappedFileSizeCommitLog`: at least twice `message_bytes_max`, and not rounded to blocks.
    pub segment_bytes: u64,
    pub flush: Flush,
    pub sync_flush_timeout: Duration,
    pub sync_spacing: Duration,
    pub busy_poll: Duration,
    pub flush_interval: Duration,
    pub message_bytes_max: usize,
    pub memory_budget_bytes: u64,
    pub memory_limit_bytes: u64,

    pub long_polling: bool,
    pub short_polling_time: Duration,
    /// `serverChannelMaxIdleTimeSeconds`; `None` keeps idle connections for ever.
    pub connection_idle_timeout: Option<Duration>,
    /// `channelExpiredTimeout`: how long a client stays in its groups without a heartbeat.
    pub heartbeat_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NameServer {
    Embedded {
        listen: SocketAddr,
        /// Whether a taken port stops the start. It does not when a file leaves the port at its
        /// default, since upstream would not have opened it for that file.
        required: bool,
    },
    External {
        /// Each a `host:port`; at least one.
        addresses: Vec<String>,
        register_period: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    Sync,
    Async,
}

pub struct Loaded<C = Config> {
    pub config: C,
    /// To be logged once: settings that do not do what they say.
    pub warnings: Vec<String>,
    /// To be logged once: settings that have no effect and need none.
    pub notes: Vec<String>,
    /// What `-p` prints: the effective settings, as a configuration file.
    pub listing: String,
}

impl<C> Loaded<C> {
    pub fn log_remarks(&self) {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.notes.iter().for_each(|note| tracing::info!("{note}"));
    }
}

/// Every reason found not to start, one a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct ConfigError(Vec<String>);

pub fn load(sources: &Sources) -> Result<Loaded, ConfigError> {
    let machine = Machine::probe()
        .map_err(|error| ConfigError(vec![format!("cannot read the process's CPU affinity: {error}")]))?;
    load_on(&machine, sources)
}

fn load_on(machine: &Machine, sources: &Sources) -> Result<Loaded, ConfigError> {
    let mut settings = Settings::new(&sources.entries().map_err(|problem| ConfigError(vec![problem]))?);
    let config = resolve::resolve(&mut settings, sources, machine);
    if !settings.problems.is_empty() {
        return Err(ConfigError(settings.problems));
    }
    let store = Some(&*config.store_root).filter(|_| !config.in_memory);
    let changes = Changes::load(&settings, machine.memory_bytes, store)
        .map_err(|problem| ConfigError(vec![problem]))?;
    let (changed, tunables) = changes.in_effect(settings::Origin::Named("a change at run time"));
    if !changed.problems.is_empty() {
        return Err(ConfigError(changed.problems));
    }
    let notes = report::tuning(&settings).into_iter().chain(changes.kept.note()).collect();
    let config = Config { tuning: tunables.into(), changes, ..config };
    let listing = report::listing(&changed, &config);
    let not_built = report::not_built(&settings);
    let mut warnings = settings.warnings;
    warnings.extend(not_built);
    Ok(Loaded { config, warnings, notes, listing })
}
