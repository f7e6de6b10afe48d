//! Works out the defaults that depend on the machine or on other keys, and builds the `Config`.

use std::path::PathBuf;
use std::time::Duration;

use super::machine::Machine;
use super::settings::Settings;
use super::value::{Kind, MIB, Value};
use super::{Config, Flush, Mode, Sources, access, cores, network, perimeter, retention};

/// The result is meaningful only if `settings.problems` is empty afterwards.
pub fn resolve(settings: &mut Settings, sources: &Sources, machine: &Machine) -> Config {
    let cores = cores::choose(sources.cores.as_deref(), &machine.cores).unwrap_or_else(|problem| {
        settings.problems.push(problem);
        Vec::new()
    });
    derive_identity(settings, machine);
    derive_sizes(settings, machine);
    let listen = network::listen(settings, sources.file.is_some());
    let (advertised_address, store_host) = network::advertised(settings, listen, machine);
    let name_server = network::name_server(settings, listen, sources.file.is_some());
    let mut replication = super::replication::resolve(settings, listen, &name_server);
    let perimeter =
        perimeter::resolve(settings, access::is_asked_for(settings) || replication.mode != Mode::AsyncMaster);
    let access = access::resolve(settings, &perimeter, sources.file.as_deref());
    access::guard_replication(settings, &access, &mut replication);
    let monitoring = super::monitoring::resolve(settings);
    let standby = super::standby::resolve(settings, &replication.mode, &name_server);
    let grpc = super::grpc::resolve(settings, &perimeter.tls);
    let store_root = folders(settings, "storePathRootDir", machine).pop().unwrap_or_default();
    let commit_log_roots = folders(settings, "storePathCommitLog", machine);
    let archive = folders(settings, "storePathArchive", machine).pop();
    let retention = retention::resolve(settings, archive);
    let sensitive = super::sensitive::resolve(settings);
    let tunables = super::tunables::resolve(settings, machine.memory_bytes);

    let milliseconds = |name| Duration::from_millis(settings.integer(name));
    let idle_timeout = Duration::from_secs(settings.integer("serverChannelMaxIdleTimeSeconds"));
    Config {
        cores,
        tuning: tunables.into(),
        changes: Default::default(),
        cluster_name: settings.text("brokerClusterName"),
        broker_name: settings.text("brokerName"),
        broker_id: settings.integer("brokerId"),
        replication,
        standby,
        listen,
        advertised_address,
        store_host,
        name_server,
        grpc,
        mqtt: super::mqtt::resolve(settings, &perimeter.tls),
        perimeter,
        access,
        monitoring,
        cluster_topic: settings.bool("clusterTopicEnable"),
        broker_topic: settings.bool("brokerTopicEnable"),
        trace_topic: settings.bool("traceTopicEnable").then(|| settings.text("msgTraceTopicName")),
        trace_on: settings.bool("traceOn"),
        region_id: settings.text("regionId"),
        store_replies: settings.bool("storeReplyMessageEnable"),
        store_root,
        commit_log_roots,
        in_memory: !settings.bool("storeMsgTrue"),
        retention,
        sensitive,
        segment_bytes: settings.integer("mappedFileSizeCommitLog"),
        flush: if settings.text("flushDiskType") == "ASYNC_FLUSH" { Flush::Async } else { Flush::Sync },
        sync_flush_timeout: milliseconds("syncFlushTimeout"),
        sync_spacing: Duration::from_micros(settings.integer("syncSpacingMicros")),
        busy_poll: Duration::from_micros(settings.integer("busyPollMicros")),
        flush_interval: milliseconds("flushIntervalCommitLog"),
        message_bytes_max: settings.integer("maxMessageSize"),
        memory_budget_bytes: settings.integer("memoryBudget"),
        memory_limit_bytes: settings.integer("memoryLimit"),
        long_polling: settings.bool("longPollingEnable"),
        short_polling_time: milliseconds("shortPollingTimeMills"),
        connection_idle_timeout: (!idle_timeout.is_zero()).then_some(idle_timeout),
        heartbeat_timeout: milliseconds("channelExpiredTimeout"),
    }
}

fn derive_identity(settings: &mut Settings, machine: &Machine) {
    let host_name = Kind::Name.parse(&machine.host_name);
    settings.default_to("brokerName", host_name.unwrap_or(Value::Text("DEFAULT_BROKER".into())));
}

fn derive_sizes(settings: &mut Settings, machine: &Machine) {
    let segment_bytes: i64 = settings.integer("mappedFileSizeCommitLog");
    settings.default_to("maxMessageSize", Value::Integer((4 * MIB).min(segment_bytes / 2)));
    let needed_bytes = 2 * settings.integer::<i64>("maxMessageSize");
    if segment_bytes < needed_bytes {
        let reason = format!(
            "is {segment_bytes}, but must be at least twice maxMessageSize; raise it to {needed_bytes}, or \
             lower maxMessageSize"
        );
        settings.refuse("mappedFileSizeCommitLog", reason);
    }

    settings.default_to("memoryLimit", Value::Integer(machine.memory_bytes.cast_signed()));
    let quarter = settings.integer::<i64>("memoryLimit") / 4;
    settings.default_to("memoryBudget", Value::Integer(quarter.max(64 * MIB)));
}

/// The key's folders, with a leading `~` replaced by the home folder.
fn folders(settings: &mut Settings, name: &'static str, machine: &Machine) -> Vec<PathBuf> {
    let expand = |text| {
        let path = PathBuf::from(text);
        path.strip_prefix("~").map_or(Some(path.clone()), |below| Some(machine.home.as_ref()?.join(below)))
    };
    let Some(paths) = settings.text(name).split_terminator(',').map(expand).collect::<Option<Vec<_>>>()
    else {
        settings.refuse(
            name,
            format_args!("is under ~, but this user has no home folder; pass --set {name}=PATH"),
        );
        return Vec::new();
    };
    if !paths.is_empty() {
        let texts: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        settings.replace(name, Value::Text(texts.join(",")));
    }
    paths
}
