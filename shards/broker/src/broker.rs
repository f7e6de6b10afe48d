//! Starting and stopping a broker. It is a value with no process globals, so a process can hold several.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use event_listener::{Event, EventListener};
use futures_channel::oneshot;
use futures_lite::FutureExt;
use futures_lite::future::block_on;
use futures_util::future::join_all;
use rmq_engine::catalog::Catalog;
use rmq_engine::conflicts::Disputes;
use rmq_engine::member::Progress;
use rmq_engine::membership::Membership;
use rmq_engine::producers::Producers;
use rmq_store::{Machine, Store, StoreError, StoreId};

use crate::core::HOME;
use crate::host::{self, Storage};
use crate::replication::{Replication, follower, master};
use crate::runtime::executor;
use crate::runtime::router::Job;
use crate::standby::SharedStandby;
use crate::{Core, ReplicationStatus, Role, RouteQuery, Settings, StartError};

/// How long a master that is stopping gives its followers to take the last batches.
const FOLLOWERS_WAIT: Duration = Duration::from_secs(2);

/// What all cores and the control thread see.
pub(crate) struct Shared {
    pub settings: Settings,
    pub storage: Storage,
    pub replication: Replication,
    pub standby: SharedStandby,
    pub mqtt: crate::mqtt::SharedMqtt,
    pub catalog: ArcSwap<Catalog>,
    pub catalog_changed: Event,
    pub quotas: rmq_guard::quota::Quotas,
    pub redriving: Arc<async_lock::Mutex<()>>,
    pub membership: ArcSwap<Membership>,
    pub guests: ArcSwap<Membership>,
    pub disputes: ArcSwap<Disputes>,
    pub producers: ArcSwap<Producers>,
    /// Absent while this broker is the whole cluster.
    pub route_queries: ArcSwapOption<async_channel::Sender<RouteQuery>>,
    failures: async_channel::Sender<StoreError>,
}

impl Shared {
    /// With the channel on which the first log that fails says why.
    pub fn new(
        settings: Settings,
        storage: Storage,
        role: Role,
    ) -> (Arc<Self>, async_channel::Receiver<StoreError>) {
        let (report_failure, failures) = async_channel::bounded(1);
        let shared = Arc::new(Self {
            settings,
            storage,
            replication: Replication::new(role),
            standby: SharedStandby::default(),
            mqtt: Default::default(),
            catalog: ArcSwap::default(),
            catalog_changed: Event::new(),
            quotas: Default::default(),
            redriving: Arc::default(),
            membership: ArcSwap::default(),
            guests: ArcSwap::default(),
            disputes: ArcSwap::default(),
            producers: ArcSwap::default(),
            route_queries: ArcSwapOption::empty(),
            failures: report_failure,
        });
        (shared, failures)
    }

    /// The first failure stops the broker, so further ones need no room.
    pub fn fail(&self, error: StoreError) {
        let _ = self.failures.try_send(error);
    }
}

pub struct Broker {
    pub(crate) shared: Arc<Shared>,
    /// One for each core. They are not the message path; closing one ends its core.
    commands: Vec<async_channel::Sender<Job>>,
    threads: Vec<JoinHandle<()>>,
    failures: async_channel::Receiver<StoreError>,
    /// It is closed once the broker has opened.
    start_errors: async_channel::Receiver<StartError>,
}

impl Broker {
    /// A master that waits for nobody. It blocks until every shard has recovered.
    pub fn start(settings: Settings) -> Result<Self, StartError> {
        let broker = Self::launch(settings, Role::lone())?;
        block_on(broker.opened()).map(|()| broker)
    }

    /// Claims the store and starts the cores, which go on to open it. The broker may be dropped at any moment.
    pub fn launch(settings: Settings, role: Role) -> Result<Self, StartError> {
        executor::probe_io_uring()?;
        let storage = Storage::claim(&settings, StoreId(host::random_id()))?;
        let cpus = settings.cores.clone();
        let ports = host::connect(cpus.len());
        let (shared, failures) = Shared::new(settings, storage, role);
        let (report_start, start_errors) = async_channel::bounded(1);

        let mut broker = Self { shared, commands: Vec::new(), threads: Vec::new(), failures, start_errors };
        let mut starts = Vec::new();
        for (port, &cpu) in ports.into_iter().zip(&cpus) {
            let (command, commands) = async_channel::unbounded();
            let shared = broker.shared.clone();
            let (thread, started) =
                executor::spawn(port.index, cpu, move || serve_core(Core::new(shared, port), commands))?;
            broker.commands.push(command);
            broker.threads.push(thread);
            starts.push(started);
        }
        for started in starts {
            started.recv().expect("a core reports before it ends")?;
        }
        drop(broker.run_on(HOME, async move |home| {
            if let Err(error) = open(home).await {
                let _ = report_start.try_send(error);
                std::future::pending::<()>().await;
            }
        }));
        Ok(broker)
    }

    /// Ends when it can serve clients: a master once its inherited tail is committed, and a follower once it has every log.
    /// Either may wait for the other for ever. An error is given only once.
    pub async fn opened(&self) -> Result<(), StartError> {
        let started = async { self.start_errors.recv().await.map_or(Ok(()), Err) };
        started.or(async { Err(self.failure().await.into()) }).await
    }

    /// What a follower that has no master found on its disk.
    pub async fn progress(&self) -> Result<Progress, StartError> {
        let read = self.shared.replication.until(|replication| replication.progress.get().copied().map(Ok));
        let failed = async {
            self.opened().await?;
            std::future::pending().await
        };
        read.or(failed).await
    }

    /// Takes a connection to the replication port, in non-blocking mode. A master needs its followers in order to open.
    pub fn adopt_follower(&self, socket: host::Socket) {
        drop(self.run_on(HOME, |home| master::admit(home, socket)));
    }

    /// Ends when a follower must be dropped and launched again, to bring a log into line with its master's.
    pub async fn relaunch_wanted(&self) {
        let is_wanted =
            |replication: &Replication| replication.wants_relaunch.load(Ordering::Acquire).then_some(());
        self.shared.replication.until(is_wanted).await;
    }

    /// For a broker that has opened.
    pub async fn replication(&self) -> ReplicationStatus {
        self.run_on(HOME, async |home| home.replication().await).await
    }

    /// Has a follower that has opened check this segment next, and fetch it again if it is damaged.
    pub async fn suspect_segment(&self, segment: u64) {
        self.run_on(HOME, async move |home| home.suspect_segment(segment).await).await;
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub fn is_follower(&self) -> bool {
        self.shared.replication.is_follower()
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.shared.catalog.load_full()
    }

    /// Ends at the first change to the catalog after this call.
    pub fn catalog_changed(&self) -> EventListener {
        self.shared.catalog_changed.listen()
    }

    /// Starts a task on a core, from any thread. It runs whether or not its result is awaited.
    pub fn run_on<S, F>(&self, core: usize, start: S) -> impl Future<Output = F::Output> + use<S, F>
    where
        S: FnOnce(Rc<Core>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        let (answer, answered) = oneshot::channel();
        let job = move |core: &Rc<Core>| {
            let work = start(core.clone());
            host::spawn(async { drop(answer.send(work.await)) });
        };
        assert!(self.commands[core].try_send(Box::new(job)).is_ok(), "a core runs as long as its broker");
        async { answered.await.expect("a core runs as long as its broker") }
    }

    /// Ends when a log cannot be written. That log acknowledges nothing more, and the broker must stop.
    pub async fn failure(&self) -> StoreError {
        self.failures.recv().await.expect("the broker holds a sender")
    }

    /// Syncs every log. Call it when requests have stopped, before dropping the broker.
    pub async fn flush(&self) -> Result<(), StoreError> {
        let flushes = join_all((0..self.commands.len()).map(|core| self.run_on(core, Core::flush)));
        async { flushes.await.into_iter().collect() }.or(async { Err(self.failure().await) }).await
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.commands.clear();
        for thread in self.threads.drain(..) {
            // A core that panicked has printed why.
            let _ = thread.join();
        }
    }
}

impl Core {
    pub(crate) async fn flush(self: Rc<Self>) -> Result<(), StoreError> {
        let (shards, catalog) = (self.shards.get().into_iter().flatten(), self.catalog_writer.get());
        let level = async {
            for shard in shards.clone() {
                shard.store.sync_to(shard.store.appended()).await;
                shard.tally.level().await;
            }
            if let Some(writer) = catalog {
                writer.tally.level().await;
            }
        };
        level.or(host::sleep(FOLLOWERS_WAIT)).await;
        for shard in shards {
            shard.store.flush().await?;
        }
        match catalog {
            Some(writer) => writer.store.flush().await,
            None => Ok(()),
        }
    }
}

async fn serve_core(core: Rc<Core>, commands: async_channel::Receiver<Job>) {
    let obey = async {
        while let Ok(job) = commands.recv().await {
            job(&core);
        }
    };
    rmq_runtime::set_busy_poll(core.shared.settings.busy_poll);
    core.serve_calls();
    obey.await;
}

/// On the home core.
pub(crate) async fn open(home: Rc<Core>) -> Result<(), StartError> {
    match &home.shared.replication.role {
        Role::Master(role) => master::open(&home, role).await,
        Role::Follower(role) => follower::open(&home, role).await,
    }
}

/// Runs a log's I/O on this core from now on.
pub(crate) fn run_store<M: Machine>(core: &Core, store: Store<host::Disk, M>) -> Rc<Store<host::Disk, M>> {
    let store = Rc::new(store);
    let (running, shared) = (store.clone(), core.shared.clone());
    host::spawn(async move { shared.fail(running.run().await) });
    store
}
