//! Runs the stand-alone proxy until it is told to stop. This thread only accepts connections and watches for signals.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::certificate::Certificate;
use crate::config::proxy::Config;
use crate::listeners;

pub fn run(config: Config) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(config))
}

async fn serve(
    Config { grpc, cores, name_servers, cluster_name, memory_budget_bytes }: Config,
) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let file_limit = listeners::raise_file_limit();
    let (certificate, listener) =
        (Certificate::load(&grpc)?, listeners::bind(grpc.listen, "grpcServerPort")?);
    let settings = rmq_gateway::proxy::Settings {
        cores,
        name_servers,
        cluster_name,
        memory_budget_bytes,
        rules: grpc.rules,
    };
    let gateway = rmq_gateway::proxy::start(&settings)?;

    if grpc.listen.ip().is_loopback() {
        tracing::info!("only this machine can connect; to let others in, start with --listen 0.0.0.0");
    }
    tracing::info!(
        "rmq-shard is ready: a proxy for the brokers of {}, on cores {:?}; gRPC on {}, {certificate}",
        settings.name_servers.join(";"),
        settings.cores,
        grpc.listen,
    );
    // A client may need connections to brokers too.
    let connections_max = listeners::connections_max(file_limit, settings.cores.len()).0 / 2;
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        never = listeners::accept_grpc(Some((listener, certificate)), &gateway, connections_max) => match never {},
    }
    tracing::info!("stopping");
    gateway.stop().await;
    tracing::info!("stopped");
    Ok(())
}
