//! `rmq-shard container`: several brokers in one process. Each has a control thread of its own, and this
//! thread only answers the container's port and watches for signals.

mod answer;
mod brokers;

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use brokers::Brokers;

use crate::config::container::{Broker, Config};
use crate::service::{self, Limits};
use crate::{listeners, serve};

/// Only operators connect to the container itself.
const CONNECTIONS_MAX: usize = 32;

struct Container {
    config: Mutex<Config>,
    brokers: Brokers,
}

/// `listed` are the brokers of `brokerConfigPaths`.
pub fn run(config: Config, listed: Vec<Broker>) -> Result<()> {
    serve::block_on(contain(config, listed))
}

async fn contain(config: Config, listed: Vec<Broker>) -> Result<()> {
    let (stop, listen) = (serve::stop_signal()?, config.settings.listen());
    let listener = listeners::bind(listen, "the container's listenPort")?;
    let limits = Limits { connections: CONNECTIONS_MAX, idle: config.settings.idle_timeout() };
    let files = listeners::raise_file_limit().saturating_sub(2 * CONNECTIONS_MAX as u64);
    let brokers = Brokers::new(config.brokers_max, config.memory_budget_bytes, files);
    brokers.check_all_fit(&listed)?;
    let perimeter = config.settings.perimeter.clone();
    let container = Arc::new(Container { config: Mutex::new(config), brokers });

    // All at once, so that a disk that hangs holds up no other.
    let starts =
        listed.into_iter().map(|broker| container.brokers.add(broker)).collect::<Result<Vec<_>>>()?;
    let announce = async {
        let (count, mut running) = (starts.len(), 0);
        for start in starts {
            running += usize::from(start.await.is_ok());
        }
        ensure!(running > 0 || count == 0, "no broker of brokerConfigPaths could start");
        tracing::info!("the container is ready, on {listen}: {running} of {count} broker(s) have started");
        std::future::pending().await
    };
    let outcome = tokio::select! {
        () = stop => Ok(()),
        failure = announce => failure,
        never = service::serve(listener, container.clone(), perimeter, limits) => match never {},
    };
    let stopped = container.brokers.remove_all().await;
    outcome.and(stopped)?;
    tracing::info!("the container has stopped");
    Ok(())
}
