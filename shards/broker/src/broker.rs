//! Starting and stopping a broker. It is a value with no process globals, so a process can hold several.

use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;

use arc_swap::{ArcSwap, ArcSwapOption};
use event_listener::{Event, EventListener};
use futures_channel::oneshot;
use futures_lite::FutureExt;
use futures_lite::future::block_on;
use futures_util::future::join_all;
use rmq_engine::catalog::Catalog;
use rmq_engine::conflicts::Disputes;
use rmq_engine::membership::Membership;
use rmq_engine::producers::Producers;
use rmq_store::{Epoch, LogId, Machine, Options, Store, StoreError, StoreId};

use rmq_wire::name;

use crate::catalog::CatalogWriter;
use crate::core::HOME;
use crate::host::{self, Storage};
use crate::runtime::executor;
use crate::runtime::router::Job;
use crate::shard::Shard;
use crate::{Core, RouteQuery, Settings, StartError, cleanup, waits};

/// What all cores and the control thread see.
pub(crate) struct Shared {
    pub settings: Settings,
    pub storage: Storage,
    pub catalog: ArcSwap<Catalog>,
    pub catalog_changed: Event,
    pub membership: ArcSwap<Membership>,
    pub disputes: ArcSwap<Disputes>,
    pub producers: ArcSwap<Producers>,
    /// Absent while this broker is the whole cluster.
    pub route_queries: ArcSwapOption<async_channel::Sender<RouteQuery>>,
    failures: async_channel::Sender<StoreError>,
}

impl Shared {
    /// With the channel on which the first log that fails says why.
    pub fn new(settings: Settings, storage: Storage) -> (Arc<Self>, async_channel::Receiver<StoreError>) {
        let (report_failure, failures) = async_channel::bounded(1);
        let shared = Arc::new(Self {
            settings,
            storage,
            catalog: ArcSwap::default(),
            catalog_changed: Event::new(),
            membership: ArcSwap::default(),
            disputes: ArcSwap::default(),
            producers: ArcSwap::default(),
            route_queries: ArcSwapOption::empty(),
            failures: report_failure,
        });
        (shared, failures)
    }
}

pub struct Broker {
    pub(crate) shared: Arc<Shared>,
    /// One for each core. They are not the message path; closing one ends its core.
    commands: Vec<async_channel::Sender<Job>>,
    threads: Vec<JoinHandle<()>>,
    failures: async_channel::Receiver<StoreError>,
}

impl Broker {
    /// Blocks until every shard has recovered.
    pub fn start(settings: Settings) -> Result<Self, StartError> {
        executor::probe_io_uring()?;
        let storage = Storage::claim(&settings, StoreId(host::random_id()))?;
        let cpus = settings.cores.clone();
        let ports = host::connect(cpus.len())
            .map_err(|error| StartError::Core { cpu: cpus[0], cause: error.to_string() })?;
        let (shared, failures) = Shared::new(settings, storage);

        let mut broker = Self { shared, commands: Vec::new(), threads: Vec::new(), failures };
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
        block_on(broker.run_on(HOME, open).or(async { Err(broker.failure().await.into()) }))?;
        Ok(broker)
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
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
        for shard in self.shards.get().into_iter().flatten() {
            shard.store.flush().await?;
        }
        match self.catalog_writer.get() {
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
    core.serve_calls();
    obey.await;
}

/// On the home core: the catalog first, then all shards at once, and only then the catalog's record of new shards.
pub(crate) async fn open(home: Rc<Core>) -> Result<(), StartError> {
    let (settings, storage) = (home.settings(), &home.shared.storage);
    let writer =
        CatalogWriter::open(&home, settings.catalog_options(storage.id(), !storage.has_shards())).await?;
    let epoch = Epoch { counter: writer.store.epoch().counter + 1, id: host::random_id() };
    let known = writer.store.machine().0.shard_count();
    assert!(home.catalog_writer.set(writer).is_ok());

    let (core_count, shard_count) = (settings.cores.len(), known.max(settings.cores.len()));
    let open_shards = move |core: Rc<Core>| async move {
        let mut shards = Vec::new();
        for shard in (core.index()..shard_count).step_by(core_count) {
            let options = core.settings().shard_options(
                core.shared.storage.id(),
                LogId(shard as u8),
                shard >= known,
                shard_count,
            );
            shards.push(Shard::open(&core, options, epoch, shard_count).await?);
        }
        assert!(core.shards.set(shards).is_ok());
        Ok::<_, StoreError>(())
    };
    join_all((0..core_count).map(|core| home.call(core, open_shards)))
        .await
        .into_iter()
        .collect::<Result<(), _>>()?;

    // Not before the shards have been checked, or refused starts would bring a stale catalog up to their epoch.
    let writer = home.catalog_writer();
    writer.store.committed(writer.store.begin_epoch(epoch)).await;
    let begin_epoch = move |core: Rc<Core>| {
        core.shards.get().into_iter().flatten().for_each(|shard| _ = shard.store.begin_epoch(epoch));
        std::future::ready(())
    };
    join_all((0..core_count).map(|core| home.call(core, begin_epoch))).await;
    writer.append(|catalog| Ok(catalog.grow_shards(shard_count as u8)))?;
    for topic in settings.built_in_topics() {
        writer.append(|catalog| catalog.put_built_in(topic))?;
    }
    for group in name::BUILT_IN_GROUPS {
        writer.append(|catalog| catalog.ensure_group(group))?;
    }
    writer.publish(&home.shared).await;
    cleanup::start(&home).await;
    (0..core_count).for_each(|core| home.post(core, waits::start));
    Ok(())
}

/// Recovers a log, and runs its I/O on this core from now on.
pub(crate) async fn open_store<M: Machine>(
    core: &Core,
    disk: host::Disk,
    machine: M,
    options: Options,
) -> Result<Rc<Store<host::Disk, M>>, StoreError> {
    let store = Rc::new(Store::open(disk, machine, options).await?);
    let (running, failures) = (store.clone(), core.shared.failures.clone());
    // The first failure stops the broker, so further ones need no room.
    host::spawn(async move { drop(failures.try_send(running.run().await)) });
    Ok(store)
}
