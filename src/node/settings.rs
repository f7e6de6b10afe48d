//! The configuration, as the broker and the gateway take it.

use rmq_broker::Flush;
use rmq_gateway::SettingsRequest;
use rmq_guard::audit::Trail;

use crate::config::{self, Config};

pub fn for_gateway(
    config: &Config,
    requests: async_channel::Sender<SettingsRequest>,
) -> rmq_gateway::Settings {
    let short_polling = (!config.long_polling).then_some(config.short_polling_time);
    rmq_gateway::Settings { idle_timeout: config.connection_idle_timeout, short_polling, requests }
}

pub fn for_broker(config: &Config, trail: Option<&Trail>) -> rmq_broker::Settings {
    rmq_broker::Settings {
        cores: config.cores.clone(),
        cluster_name: config.cluster_name.clone(),
        broker_name: config.broker_name.clone(),
        store_host: config.store_host,
        tuning: config.tuning.clone(),
        region_id: config.region_id.clone(),
        trace_on: config.trace_on,
        store_replies: config.store_replies,
        cluster_topic: config.cluster_topic,
        broker_topic: config.broker_topic,
        trace_topic: config.trace_topic.clone(),
        store_root: config.store_root.clone(),
        commit_log_roots: config.commit_log_roots.clone(),
        in_memory: config.in_memory,
        retention: config.retention.clone(),
        security: rmq_broker::SecuritySettings {
            perimeter: config.perimeter.clone(),
            access: config.access.clone(),
            trail: trail.cloned(),
            audit_time: config.monitoring.audit_time,
        },
        sensitive: config.sensitive.clone(),
        standby: config.standby.clone(),
        segment_bytes: config.segment_bytes,
        flush: match config.flush {
            config::Flush::Sync => Flush::Sync,
            config::Flush::Async => Flush::Async { interval: config.flush_interval },
        },
        flush_timeout: config.sync_flush_timeout,
        sync_spacing: config.sync_spacing,
        busy_poll: config.busy_poll,
        message_bytes_max: config.message_bytes_max,
        memory_budget_bytes: config.memory_budget_bytes as usize,
        memory_limit_bytes: config.memory_limit_bytes as usize,
        heartbeat_timeout: config.heartbeat_timeout,
    }
}
