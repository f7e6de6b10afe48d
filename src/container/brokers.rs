//! The brokers that run in a container, and their shares of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow, ensure};
use tokio::sync::{oneshot, watch};
use tracing::Instrument;

use crate::config::container::{Broker, BrokerId};
use crate::node::{self, Host};
use crate::own_thread::OwnThread;

pub struct Brokers {
    /// A broker is here until it has let go of its ports and its share.
    running: Arc<Mutex<BTreeMap<BrokerId, Running>>>,
    count_max: usize,
    memory_bytes: u64,
    files_each: u64,
}

struct Running {
    memory_bytes: u64,
    /// Dropping it stops the broker.
    keep_alive: Option<oneshot::Sender<()>>,
    end: End,
}

/// Comes to hold how a broker ended.
#[derive(Clone)]
struct End(watch::Receiver<Option<Result<(), String>>>);

impl End {
    async fn outcome(mut self) -> Result<()> {
        let outcome = self.0.wait_for(Option::is_some).await?.clone();
        outcome.unwrap_or(Ok(())).map_err(|cause| anyhow!(cause))
    }
}

impl Brokers {
    pub fn new(count_max: usize, memory_bytes: u64, files: u64) -> Self {
        Self { running: Arc::default(), count_max, memory_bytes, files_each: files / count_max as u64 }
    }

    pub fn ids(&self) -> Vec<BrokerId> {
        lock(&self.running).keys().cloned().collect()
    }

    /// So that a mistake in the configuration stops the start before any broker has started.
    pub fn check_all_fit(&self, brokers: &[Broker]) -> Result<()> {
        let shares = Vec::from_iter(brokers.iter().map(|it| (&it.id, it.loaded.config.memory_budget_bytes)));
        brokers.iter().enumerate().try_for_each(|(index, broker)| self.check_fit(broker, &shares[..index]))
    }

    fn check_fit(&self, Broker { id, loaded }: &Broker, others: &[(&BrokerId, u64)]) -> Result<()> {
        ensure!(
            others.iter().all(|(other, _)| *other != id),
            "the container already has {id}; give each broker its own brokerName, brokerId or dLegerSelfId"
        );
        ensure!(others.len() < self.count_max, "the container is full, at maxBrokerCount={}", self.count_max);
        let free = self.memory_bytes - others.iter().map(|(_, bytes)| bytes).sum::<u64>();
        ensure!(
            loaded.config.memory_budget_bytes <= free,
            "{id} needs {} MiB, and {} MiB of the container's memoryBudget are left; raise that, or lower the broker's",
            loaded.config.memory_budget_bytes >> 20,
            free >> 20
        );
        Ok(())
    }

    /// Starts the broker now. The future, which may be dropped, ends once it has its ports and its store.
    pub fn add(&self, broker: Broker) -> Result<impl Future<Output = Result<()>> + use<>> {
        let mut running = lock(&self.running);
        self.check_fit(&broker, &Vec::from_iter(running.iter().map(|(id, it)| (id, it.memory_bytes))))?;
        let Broker { id, loaded } = broker;
        // At this level no RUST_LOG turns it off.
        let span = tracing::error_span!("broker", id = %id);
        let _named = span.enter();
        loaded.log_remarks();

        let ((started, has_started), (keep_alive, stop)) = (oneshot::channel(), oneshot::channel());
        let (config, host) = (loaded.config, Host { file_limit: self.files_each, started: Some(started) });
        let memory_bytes = config.memory_budget_bytes;
        let thread = OwnThread::spawn("broker", async move || {
            node::run(config, host, async { _ = stop.await }).await
        })?;
        let (report, end) = watch::channel(None);
        running.insert(
            id.clone(),
            Running { memory_bytes, keep_alive: Some(keep_alive), end: End(end.clone()) },
        );

        let all = self.running.clone();
        let reap = async move {
            let outcome = thread.await.map_err(|cause| format!("{cause:#}"));
            lock(&all).remove(&id);
            if let Err(cause) = &outcome {
                tracing::error!("this broker has stopped, and the container goes on without it: {cause:?}");
            }
            report.send_replace(Some(outcome));
        };
        tokio::spawn(reap.in_current_span());
        Ok(async {
            match has_started.await {
                Ok(()) => Ok(()),
                Err(_) => End(end).outcome().await.and(Err(anyhow!("it was stopped before it had started"))),
            }
        })
    }

    /// Stops the broker now, if there is one. The future, which may be dropped, ends when it has stopped.
    pub fn remove(&self, id: &BrokerId) -> Option<impl Future<Output = Result<()>> + use<>> {
        let mut running = lock(&self.running);
        let broker = running.get_mut(id)?;
        broker.keep_alive = None;
        Some(broker.end.clone().outcome())
    }

    pub async fn remove_all(&self) -> Result<()> {
        let stops = Vec::from_iter(self.ids().into_iter().filter_map(|id| Some((self.remove(&id)?, id))));
        let mut outcome = Ok(());
        for (stop, id) in stops {
            outcome = outcome.and(stop.await.map_err(|cause| cause.context(id)));
        }
        outcome
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
