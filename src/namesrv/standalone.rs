//! `rmq-shard namesrv`: its state, its start and its stop. It runs on one thread.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::kv;
use super::notices::{self, Notifier};
use super::table::Table;
use crate::config::flat::Flat;
use crate::config::namesrv::{Config, Rules};
use crate::listeners;
use crate::service::{self, Limits, Refusal};

/// Files that connections must leave free, for the keys and notices.
const FILES_KEPT: u64 = 64 + notices::UNDER_WAY_MAX as u64;

pub struct NameServer {
    pub keys: kv::Store,
    pub started_at: Instant,
    table: Mutex<Table>,
    settings: Mutex<Flat>,
    rules: watch::Sender<Rules>,
    notifier: Notifier,
}

impl NameServer {
    pub fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn settings(&self) -> MutexGuard<'_, Flat> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn rules(&self) -> Rules {
        *self.rules.borrow()
    }

    pub fn update_settings(&self, text: &[u8]) -> Result<(), Refusal> {
        let mut settings = self.settings();
        settings.update(text)?;
        self.rules.send_replace(Rules::new(&settings));
        Ok(())
    }

    /// For a change to the members of groups.
    pub fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.table();
        let outcome = change(&mut table);
        for notice in table.take_notices().into_iter().filter(|_| self.rules().notifies) {
            self.notifier.send(notice);
        }
        outcome
    }

    async fn expire_silent_brokers(&self) -> Infallible {
        let mut rules = self.rules.subscribe();
        loop {
            let _ = tokio::time::timeout(self.rules().scan_period, rules.changed()).await;
            self.change(|table| table.expire(Instant::now()));
        }
    }
}

pub fn run(config: Config) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(config));
    // A broker's address may still be resolving, and the stop need not wait for that.
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut files = listeners::raise_file_limit();
    let controller = match config.controller {
        Some(controller) => {
            files /= 2;
            Some(crate::controller::start(controller, files).await?)
        }
        None => None,
    };
    let connections = files.saturating_sub(FILES_KEPT).max(16) as usize;
    let server = Arc::new(NameServer {
        keys: kv::Store::open(&config.keys_path)?,
        started_at: Instant::now(),
        table: Mutex::default(),
        rules: watch::Sender::new(Rules::new(&config.settings)),
        settings: Mutex::new(config.settings),
        notifier: Notifier::default(),
    });
    let listener = listeners::bind(config.listen, "listenPort")?;
    if config.listen.ip().is_loopback() {
        tracing::info!("only this machine can connect; to let others in, start with --listen 0.0.0.0");
    }
    tracing::info!(
        "rmq-shard is ready: name server on {}, keys in {}",
        config.listen,
        config.keys_path.display()
    );
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        never = service::serve(listener, server.clone(), Limits { connections, idle: config.idle_timeout }) => match never {},
        Some(error) = async { Some(controller.as_ref()?.failure().await) } => return Err(error.into()),
        never = server.expire_silent_brokers() => match never {},
    }
    tracing::info!("stopped");
    Ok(())
}
