//! Runs a broker until it is told to stop. This thread is the control thread: it accepts connections,
//! answers for the name server and watches for signals. No message passes through it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rmq_broker::{Broker, Catalog, Flush, Limit};
use rmq_gateway::Gateway;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::config::{self, Config, NameServer};
use crate::listeners::{self, Listeners};
use crate::namesrv;
use crate::registration::{Registration, answer_route_queries};
use crate::routes::{Identity, Routes};

/// Less than the 30 s after which Kubernetes kills a pod.
const STOP_TIMEOUT: Duration = Duration::from_secs(25);

pub fn run(config: Config) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(config));
    // A name server's address may still be resolving, and the stop need not wait for that.
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let file_limit = listeners::raise_file_limit();
    let listeners = Listeners::bind(&config)?;
    let broker = Arc::new(Broker::start(broker_settings(&config))?);
    let short_polling = (!config.long_polling).then_some(config.short_polling_time);
    let gateway = Gateway::start_with(
        &broker,
        rmq_gateway::Settings { idle_timeout: config.connection_idle_timeout, short_polling },
        config.grpc.as_ref().map(|grpc| grpc.rules),
    );

    let routes: Arc<dyn Routes> =
        Arc::new(BrokerRoutes { identity: Identity::new(&config), broker: broker.clone() });
    let (topics_changed, topic_changes) = watch::channel(());
    let registration = match &config.name_server {
        NameServer::External { addresses, register_period } => {
            tokio::spawn(answer_route_queries(
                addresses.clone(),
                Identity::new(&config),
                broker.route_queries(),
            ));
            Some(Registration::start(addresses, *register_period, &routes, &topic_changes))
        }
        NameServer::Embedded { .. } => None,
    };
    announce(&config, &broker, &listeners);

    let (connections_max, name_server_connections_max) =
        listeners::connections_max(file_limit, broker.catalog().shard_count());
    let name_server = async {
        match listeners.name_server {
            Some(listener) => namesrv::serve(listener, routes, name_server_connections_max).await,
            None => std::future::pending().await,
        }
    };
    let failure = tokio::select! {
        _ = terminate.recv() => None,
        _ = interrupt.recv() => None,
        failure = broker.failure() => Some(failure),
        never = listeners::accept(listeners.main, &gateway, connections_max) => match never {},
        never = listeners::accept(listeners.vip, &gateway, connections_max) => match never {},
        never = listeners::accept_grpc(listeners.grpc, &gateway, connections_max) => match never {},
        never = name_server => match never {},
        never = relay_changes(&broker, topics_changed) => match never {},
    };
    let outcome = match failure {
        // Sends in flight get no answer: their outcome is unknown, and closing says just that.
        Some(failure) => {
            Err(failure).context("stopping, since the log cannot be written; what was acknowledged is safe")
        }
        None => tokio::select! {
            stopped = stop(registration, gateway, &broker) => stopped,
            () = tokio::time::sleep(STOP_TIMEOUT) => Err(anyhow!("the disk has not finished its writes in {STOP_TIMEOUT:?}; stopping without them")),
        },
    };
    if outcome.is_err() {
        // Dropping it would wait for cores that may be waiting for the disk.
        std::mem::forget(broker);
    }
    outcome
}

async fn stop(registration: Option<Registration>, gateway: Gateway, broker: &Broker) -> Result<()> {
    tracing::info!("stopping");
    if let Some(registration) = registration {
        registration.stop().await;
    }
    gateway.stop().await;
    broker.flush().await.context("cannot sync the log")?;
    let kept = if broker.settings().in_memory { "and nothing is kept" } else { "with every message synced" };
    tracing::info!("stopped, {kept}");
    Ok(())
}

async fn relay_changes(broker: &Broker, changed: watch::Sender<()>) -> Infallible {
    let mut next_change = broker.catalog_changed();
    loop {
        next_change.await;
        // Listening again comes first, so that no change falls between two signals.
        next_change = broker.catalog_changed();
        changed.send_replace(());
    }
}

fn announce(config: &Config, broker: &Broker, listeners: &Listeners) {
    announce_retention(config);
    match config.flush {
        _ if config.in_memory => tracing::warn!(
            "storeMsgTrue=false: NOTHING IS KEPT. Messages, topics and offsets live only in memory and are lost at any \
             stop, and the oldest messages are dropped, read or not, when that memory is full"
        ),
        config::Flush::Sync => {
            tracing::info!("SYNC_FLUSH: a send is acknowledged once it is synced, and survives power loss")
        }
        config::Flush::Async => tracing::warn!(
            "ASYNC_FLUSH: an acknowledged send survives kill -9, but power loss takes about the last {:?} of them",
            config.flush_interval
        ),
    }
    if config.listen.ip().is_loopback() {
        tracing::info!("only this machine can connect; to let others in, start with --listen 0.0.0.0");
    }
    if let (Some(grpc), Some((_, certificate))) = (&config.grpc, &listeners.grpc) {
        tracing::info!("gRPC on {}, {certificate}", grpc.listen);
        if grpc.listen.ip().is_loopback() && !config.listen.ip().is_loopback() {
            tracing::info!("only this machine can use gRPC; to let others in, set grpcBindAddress=0.0.0.0");
        }
    }
    let name_server = match (&config.name_server, &listeners.name_server) {
        (NameServer::Embedded { listen, .. }, Some(_)) => format!("name server on {listen}"),
        (NameServer::Embedded { .. }, None) => "no name server".into(),
        (NameServer::External { addresses, .. }, _) => format!("registering with {}", addresses.join(";")),
    };
    tracing::info!(
        "rmq-shard is ready: {name_server}, broker on {} (advertised as {}), {} shard(s) on cores {:?}, store in {}",
        config.listen,
        config.advertised_address,
        broker.catalog().shard_count(),
        config.cores,
        if config.in_memory { "memory".into() } else { config.store_root.to_string_lossy() },
    );
}

fn announce_retention(config: &Config) {
    let retention = &config.retention;
    tracing::info!(
        "messages are kept for at least {} hours (fileReservedTime), unless their topic has its own reserve.time",
        retention.age.as_secs() / 3600
    );
    if let Some(bytes) = retention.bytes_max {
        tracing::warn!(
            "logRetentionBytes: past {bytes} bytes the oldest messages are dropped, even if unexpired and unread"
        );
    }
    if let Some(percent) = retention.force_percent {
        tracing::warn!(
            "cleanFileForciblyEnable: on a disk over {percent}% full the oldest messages are dropped, even if unexpired and unread"
        );
    }
}

fn broker_settings(config: &Config) -> rmq_broker::Settings {
    let limit = |limit: config::PullLimit| Limit { count: limit.count as usize, bytes: limit.bytes };
    rmq_broker::Settings {
        cores: config.cores.clone(),
        cluster_name: config.cluster_name.clone(),
        broker_name: config.broker_name.clone(),
        store_host: config.store_host,
        permission: config.broker_permission,
        region_id: config.region_id.clone(),
        trace_on: config.trace_on,
        store_replies: config.store_replies,
        auto_create_topics: config.auto_create_topics,
        default_topic_queues: config.default_topic_queues,
        auto_create_groups: config.auto_create_groups,
        cluster_topic: config.cluster_topic,
        broker_topic: config.broker_topic,
        trace_topic: config.trace_topic.clone(),
        store_root: config.store_root.clone(),
        commit_log_roots: config.commit_log_roots.clone(),
        in_memory: config.in_memory,
        retention: config.retention.clone(),
        waits: config.waits.clone(),
        segment_bytes: config.segment_bytes,
        flush: match config.flush {
            config::Flush::Sync => Flush::Sync,
            config::Flush::Async => Flush::Async { interval: config.flush_interval },
        },
        flush_timeout: config.sync_flush_timeout,
        sync_spacing: config.sync_spacing,
        message_bytes_max: config.message_bytes_max,
        memory_budget_bytes: config.memory_budget_bytes as usize,
        pull_from_memory: limit(config.pull_from_memory),
        pull_from_disk: limit(config.pull_from_disk),
        sql_filters: config.sql_filters,
        notify_rebalance: config.notify_consumer_ids_changed,
        heartbeat_timeout: config.heartbeat_timeout,
        request_mode: config.request_mode,
    }
}

struct BrokerRoutes {
    identity: Identity,
    broker: Arc<Broker>,
}

impl Routes for BrokerRoutes {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.broker.catalog()
    }
}
