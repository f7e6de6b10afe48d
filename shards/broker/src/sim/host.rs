//! `host.rs` for the simulation. All cores are tasks of one executor, on the thread of the test.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rmq_sim::{Host, Network, Party, World};
pub(crate) use rmq_sim::{SimDisk as Disk, Socket, Stream};
use rmq_store::{LogId, Options, RootError, StoreError, StoreId};

use crate::Settings;
use crate::cleanup::volume::Volume;
use crate::sim::clock::WallClock;

const SLEEP_MAX: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// What one process runs on.
pub(crate) struct Machine {
    pub world: Rc<World>,
    pub clock: Rc<WallClock>,
    pub catalog: Disk,
    pub shards: Vec<Disk>,
    /// The longest that a yield or a hop between cores takes.
    pub lag: Duration,
    /// Of the broker's own tasks.
    pub party: Party,
    /// Its network, and its place there.
    pub plug: Option<(Rc<Network>, Host)>,
}

thread_local! {
    /// The machine whose tasks are being run.
    pub(crate) static MACHINE: RefCell<Option<Rc<Machine>>> = const { RefCell::new(None) };
    #[expect(clippy::disallowed_methods, reason = "there is no other way to make one")]
    static ORIGIN: Instant = Instant::now();
}

fn machine() -> Rc<Machine> {
    MACHINE.with_borrow(Clone::clone).expect("in this crate's unit tests, a broker runs only in `crate::sim`")
}

pub(crate) fn spawn(task: impl Future<Output = ()> + 'static) {
    let Machine { world, party, .. } = &*machine();
    world.spawn_in(*party, task);
}

pub(crate) async fn sleep(duration: Duration) {
    if !duration.is_zero() {
        machine().world.sleep(duration.min(SLEEP_MAX)).await;
    }
}

pub(crate) async fn sleep_until(deadline: Instant) {
    sleep(deadline.saturating_duration_since(now())).await;
}

pub(crate) async fn yield_now() {
    let Machine { world, lag, .. } = &*machine();
    world.sleep(Duration::from_nanos(1 + world.skewed(lag.as_nanos() as u64))).await;
}

pub(crate) async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    yield_now().await;
    work()
}

pub(crate) fn now() -> Instant {
    ORIGIN.with(|origin| *origin + machine().world.now())
}

pub(crate) fn wall_time() -> Duration {
    machine().clock.now()
}

pub(crate) fn random_id() -> u64 {
    machine().world.number(..)
}

/// Items from one core to another arrive in the order sent, and late.
pub(crate) struct Port<T> {
    pub index: usize,
    outbound: Vec<async_channel::Sender<T>>,
    inbound: Vec<async_channel::Receiver<T>>,
}

pub(crate) fn connect<T>(count: usize) -> Vec<Port<T>> {
    let mut ports = Vec::from_iter((0..count).map(|index| Port { index, outbound: vec![], inbound: vec![] }));
    for (from, to) in (0..count).flat_map(|from| (0..count).map(move |to| (from, to))) {
        let (sender, receiver) = async_channel::unbounded();
        ports[from].outbound.push(sender);
        ports[to].inbound.push(receiver);
    }
    ports
}

impl<T> Port<T> {
    pub fn send(&self, to: usize, item: T) {
        // The other core is gone only while the process dies.
        let _ = self.outbound[to].try_send(item);
    }

    pub async fn receive(&self, deliver: impl Fn(T)) -> ! {
        let relay = async |inbound: &async_channel::Receiver<T>| {
            while let Ok(first) = inbound.recv().await {
                yield_now().await;
                deliver(first);
                (0..inbound.len()).filter_map(|_| inbound.try_recv().ok()).for_each(&deliver);
            }
        };
        futures_util::future::join_all(self.inbound.iter().map(relay)).await;
        std::future::pending().await
    }
}

/// The disks are the machine's. They are on no volume, and there is no archive.
pub(crate) struct Storage(StoreId);

impl Storage {
    pub fn claim(_: &Settings, id: StoreId) -> Result<Self, RootError> {
        Ok(Self(id))
    }

    pub fn id(&self) -> StoreId {
        self.0
    }

    pub fn has_shards(&self) -> bool {
        machine().shards.iter().any(|disk| !disk.media.borrow().visible.is_empty())
    }

    pub fn log_folder(&self, log: LogId) -> PathBuf {
        log.0.to_string().into()
    }

    pub fn open(&self, options: &Options, _: &Settings, _: u64) -> Result<Disk, StoreError> {
        Ok(match options.log {
            LogId::CATALOG => machine().catalog.clone(),
            LogId(shard) => machine().shards[usize::from(shard)].clone(),
        })
    }

    pub async fn open_archive(&self, _: &Path, _: LogId) -> Result<Disk, StoreError> {
        unreachable!("the simulation sets no archive")
    }

    pub async fn volume(&self, _: LogId) -> Option<Volume> {
        None
    }
}

/// Every machine has its replication port here.
const PORT: u16 = 10912;

pub(crate) fn address_of(host: Host) -> SocketAddr {
    ([10, 0, 0, host], PORT).into()
}

fn plug() -> io::Result<(Rc<Network>, Host)> {
    machine().plug.clone().ok_or(io::ErrorKind::NetworkUnreachable.into())
}

pub(crate) fn stream(socket: &Socket) -> io::Result<Stream> {
    Ok(plug()?.0.stream(socket))
}

pub(crate) fn peer(socket: &Socket) -> io::Result<SocketAddr> {
    Ok(address_of(socket.peer()))
}

pub(crate) async fn dial(address: SocketAddr) -> io::Result<Stream> {
    let (network, from) = plug()?;
    let to = (0..=Host::MAX).find(|&host| address_of(host) == address).expect("a simulated machine");
    Ok(network.stream(&network.dial(from, to).await?))
}
