//! `rmq-shard namesrv`: its state, its start and its stop. It runs on one thread.

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Result;
use rmq_runtime::Throttle;
use tokio::sync::{oneshot, watch};

use super::kv;
use super::notices::{self, Notifier};
use super::table::Table;
use crate::config::controller;
use crate::config::flat::Flat;
use crate::config::namesrv::{Config, Rules};
use crate::listeners;
use crate::own_thread::OwnThread;
use crate::service::{self, Limits, Refusal};

/// Files that connections must leave free, for the keys and notices.
const FILES_KEPT: u64 = 64 + notices::UNDER_WAY_MAX as u64;

pub struct NameServer {
    pub keys: kv::Store,
    pub started_at: Instant,
    pub warnings: Mutex<Throttle>,
    table: Mutex<Table>,
    settings: Arc<Mutex<Flat>>,
    rules: watch::Sender<Rules>,
    notifier: Notifier,
}

impl NameServer {
    fn open(keys_path: &Path, settings: Flat) -> Result<Arc<Self>> {
        settings.kept.forget_overruled();
        Ok(Arc::new(Self {
            keys: kv::Store::open(keys_path)?,
            started_at: Instant::now(),
            warnings: Mutex::default(),
            table: Mutex::default(),
            rules: watch::Sender::new(Rules::new(&settings)),
            notifier: Notifier::new(settings.perimeter.clone()),
            settings: Arc::new(Mutex::new(settings)),
        }))
    }

    pub fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn settings(&self) -> MutexGuard<'_, Flat> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn rules(&self) -> Rules {
        *self.rules.borrow()
    }

    pub async fn update_settings(&self, text: &[u8]) -> Result<(), Refusal> {
        let (settings, rules, text) = (self.settings.clone(), self.rules.clone(), text.to_vec());
        let update = move || {
            let mut settings = settings.lock().unwrap_or_else(PoisonError::into_inner);
            settings.update(&text).map(|()| _ = rules.send_replace(Rules::new(&settings)))
        };
        tokio::task::spawn_blocking(update).await.map_err(Refusal::error)?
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
    crate::serve::block_on(serve(config))
}

async fn serve(config: Config) -> Result<()> {
    let stop = crate::serve::stop_signal()?;
    let mut files = listeners::raise_file_limit();
    let (stop_controller, stopped) = oneshot::channel();
    let mut controller = match config.controller {
        Some(controller) => {
            files /= 2;
            Some(start_controller(controller, files, stopped).await?)
        }
        None => None,
    };
    let connections = files.saturating_sub(FILES_KEPT).max(16) as usize;
    let perimeter = config.settings.perimeter.clone();
    let server = NameServer::open(&config.keys_path, config.settings)?;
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
        () = stop => {}
        never = service::serve(listener, server.clone(), perimeter, Limits { connections, idle: config.idle_timeout }) => match never {},
        Some(failure) = async { Some(controller.as_mut()?.await) } => return failure,
        never = server.expire_silent_brokers() => match never {},
    }
    drop(stop_controller);
    if let Some(controller) = controller {
        controller.await?;
    }
    tracing::info!("stopped");
    Ok(())
}

/// It has its own thread, since reading large registrations would delay the heartbeats by which it judges brokers.
async fn start_controller(
    config: controller::Config,
    files: u64,
    stop: oneshot::Receiver<()>,
) -> Result<OwnThread> {
    let (started, has_started) = oneshot::channel();
    let mut thread = OwnThread::spawn("controller", async move || {
        let server = crate::controller::start(config, files).await?;
        let _ = started.send(());
        tokio::select! {
            _ = stop => {}
            error = server.failure() => return Err(error.into()),
        }
        server.stop().await;
        Ok(())
    })?;
    if has_started.await.is_err() {
        (&mut thread).await?;
    }
    Ok(thread)
}

/// Gives its address. It ends with the runtime.
#[cfg(test)]
pub async fn start_for_test() -> String {
    let config = crate::config::namesrv::load(&Default::default()).unwrap().config;
    let server =
        NameServer::open(&tempfile::tempdir().unwrap().path().join("keys"), config.settings).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(service::serve(
        listener,
        server,
        Default::default(),
        Limits { connections: 64, idle: config.idle_timeout },
    ));
    address
}
