//! Runs a controller: alone, as `rmq-shard controller`, or inside a name server.

use anyhow::Result;
use rmq_controller::{Server, ServerSettings};

use crate::config::controller::Config;
use crate::listeners;

/// Files that connections must leave free, for the log and for calls to the other members.
const FILES_KEPT: u64 = 64;

pub fn run(config: Config) -> Result<()> {
    crate::serve::block_on(serve(config))
}

async fn serve(config: Config) -> Result<()> {
    let stop = crate::serve::stop_signal()?;
    let listen = config.listen;
    let server = start(config, listeners::raise_file_limit()).await?;
    tracing::info!("rmq-shard is ready: controller on {listen}");
    tokio::select! {
        () = stop => {}
        error = server.failure() => return Err(error.into()),
    }
    server.stop().await;
    tracing::info!("stopped");
    Ok(())
}

/// The controller runs until it is dropped, and opens at most about `files_max` files and sockets.
pub async fn start(Config { listen, server, kept }: Config, files_max: u64) -> Result<Server> {
    let listener = listeners::bind(listen, "this member's port among the controller's peers")?;
    kept.forget_overruled();
    tracing::info!(
        "controller {} of {} keeps its state in {}",
        server.me,
        server.group,
        server.folder.display()
    );
    if server.peers.len() < 3 {
        tracing::warn!(
            "with fewer than three controllers, losing one stops every failover, though masters go on serving; \
             list three in controllerDLegerPeers"
        );
    }
    if listen.ip().is_loopback() {
        tracing::info!(
            "only this machine can reach the controller; to let others in, start with --listen 0.0.0.0"
        );
    }
    let connections_max = files_max.saturating_sub(FILES_KEPT).max(16) as usize;
    Ok(Server::start(ServerSettings { connections_max, ..server }, listener).await?)
}
