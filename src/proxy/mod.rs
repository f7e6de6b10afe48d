//! Runs the stand-alone proxy until it is told to stop. This thread accepts connections, serves HTTP and watches for signals.

mod access_log;
mod routes;

use anyhow::Result;

use crate::config::proxy::Config;
use crate::listeners;
use crate::monitor::http;
use crate::monitor::metrics::Scraper;

pub fn run(config: Config) -> Result<()> {
    crate::serve::block_on(serve(config))
}

async fn serve(config: Config) -> Result<()> {
    let Config {
        grpc,
        cores,
        name_servers,
        cluster_name,
        memory_budget_bytes,
        relay_listen,
        relay,
        perimeter,
        checks,
        http,
        metrics,
        access_log,
    } = config;
    let (access_log, writer) = access_log.as_deref().map(access_log::Writer::start).transpose()?.unzip();
    let stop = crate::serve::stop_signal()?;
    let file_limit = listeners::raise_file_limit();
    let grpc_port = (listeners::bind(grpc.listen, "grpcServerPort")?, grpc.tls.clone());
    let relay_listener =
        relay_listen.map(|address| listeners::bind(address, "remotingListenPort")).transpose()?;
    let http_listener = http.and_then(|address| {
        let bound = listeners::bind(address, "metricsPromExporterPort");
        bound.inspect_err(|error| tracing::warn!("{error}. Going on without /metrics")).ok()
    });
    let settings = rmq_gateway::proxy::Settings {
        cores,
        name_servers,
        cluster_name,
        memory_budget_bytes,
        rules: grpc.rules,
        relay,
        perimeter,
        checks,
        access_log,
    };
    let gateway = rmq_gateway::proxy::start(&settings)?;
    let routes = routes::Routes {
        probe: gateway.probe(),
        scraper: Scraper::new(&metrics),
        authenticates: checks.is_some(),
        tls: [settings.perimeter.tls.clone(), grpc.tls.clone()],
        lost_count: settings.access_log.as_ref().map(|log| log.lost_count.clone()),
    };

    if relay_listen.iter().chain([&grpc.listen]).all(|address| address.ip().is_loopback()) {
        tracing::info!("only this machine can connect; to let others in, start with --listen 0.0.0.0");
    }
    tracing::info!(
        "rmq-shard is ready: a proxy for the brokers of {}, on cores {:?}; {}; gRPC on {}, {}",
        settings.name_servers.join(";"),
        settings.cores,
        relay_listen.map_or("no Remoting".into(), |address| format!("Remoting on {address}")),
        grpc.listen,
        grpc.tls,
    );
    // A client may need connections to brokers too.
    let connections_max = listeners::connections_max(file_limit, settings.cores.len()).0 / 2;
    let accept_remoting = async {
        match relay_listener {
            Some(listener) => listeners::accept(&listener, &gateway, connections_max).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = stop => {}
        never = listeners::accept_grpc(Some(&grpc_port), &gateway, connections_max) => match never {},
        never = accept_remoting => match never {},
        never = http::serve(&routes, &settings.perimeter.tls, http_listener) => match never {},
    }
    tracing::info!("stopping");
    gateway.stop().await;
    drop(settings);
    writer.into_iter().for_each(access_log::Writer::finish);
    tracing::info!("stopped");
    Ok(())
}
