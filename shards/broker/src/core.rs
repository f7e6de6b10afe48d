//! What lives on one core. The API's methods are in `api/`, by subject.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::SocketAddr;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use rmq_engine::catalog::Catalog;
use rmq_engine::membership::ConnectionId;
use rmq_wire::frame::Frame;
use rustc_hash::FxHashMap;

use crate::api::compose::Composer;
use crate::api::pop::CorePop;
use crate::broker::Shared;
use crate::catalog::CatalogWriter;
use crate::filters::FilterCache;
use crate::gauges::CoreMeter;
use crate::guests::GuestsWriter;
use crate::host::Port;
use crate::members::MembersWriter;
use crate::producers::ProducersWriter;
use crate::replies::Handover;
use crate::runtime::router::{Job, Router};
use crate::sensitive::CoreMasking;
use crate::shard::Shard;
use crate::standby::CoreStandby;
use crate::traffic::CoreTraffic;
use crate::tuning::CoreTuning;
use crate::{Introduction, Question, Settings, TransactionCheck};

/// The core that writes the catalog and the membership, which all cores read.
pub(crate) const HOME: usize = 0;

/// A connected client, as far as the broker speaks to it unasked. What its protocol lacks, it passes over.
pub trait Client {
    fn peer(&self) -> SocketAddr;
    /// `record` is the reply to one of the client's request messages, in the layout of a pull.
    fn take_reply(&self, _record: Vec<u8>) -> LocalBoxFuture<'_, Handover> {
        Box::pin(std::future::ready(Handover::Closed))
    }
    /// The group's members or topics have changed, so its queues must be divided again.
    fn rebalance(&self, _group: &Arc<str>) {}
    /// The answer comes as a verdict. A client that is not reading may be left out.
    fn check_transaction(&self, _: TransactionCheck) {}

    /// Another client of its group has taken the lite topic over.
    fn lose_lite_topic(&self, _: &str) {}

    fn introduction(&self) -> Introduction {
        Introduction::default()
    }

    /// `None` if it gives no answer, as a gRPC client cannot.
    fn ask(&self, _: Question) -> LocalBoxFuture<'_, Option<Frame<'static>>> {
        Box::pin(std::future::ready(None))
    }
}

/// The broker's API, for tasks on one core. Any core can serve any request.
pub struct Core {
    pub(crate) shared: Arc<Shared>,
    pub(crate) router: Router,
    pub(crate) composer: Composer,
    pub(crate) masking: CoreMasking,
    pub(crate) filters: FilterCache,
    pub(crate) pop: CorePop,
    pub(crate) mqtt: crate::mqtt::CoreMqtt,
    pub(crate) standby: CoreStandby,
    pub(crate) traffic: CoreTraffic,
    pub(crate) meter: CoreMeter,
    pub(crate) tuning: RefCell<CoreTuning>,
    /// Shard `n` is on core `n % cores`, at `n / cores`.
    pub(crate) shards: OnceCell<Vec<Rc<Shard>>>,
    /// These four are used only on [`HOME`].
    pub(crate) catalog_writer: OnceCell<CatalogWriter>,
    pub(crate) members_writer: MembersWriter,
    pub(crate) guests_writer: GuestsWriter,
    pub(crate) producers_writer: ProducersWriter,
    pub(crate) clients: RefCell<FxHashMap<u64, Rc<dyn Client>>>,
    pub(crate) abandon_notices: rmq_runtime::Throttle,
    pub(crate) link_notices: rmq_runtime::Throttle,
    next_connection: Cell<u64>,
}

impl Core {
    pub(crate) fn new(shared: Arc<Shared>, port: Port<Job>) -> Rc<Self> {
        Rc::new(Self {
            composer: Composer::new(&shared.settings),
            tuning: CoreTuning::new(&shared.settings.tuning),
            masking: CoreMasking::default(),
            filters: FilterCache::default(),
            shared,
            router: Router::new(port),
            pop: CorePop::default(),
            mqtt: Default::default(),
            standby: CoreStandby::default(),
            traffic: CoreTraffic::default(),
            meter: CoreMeter::default(),
            shards: OnceCell::new(),
            catalog_writer: OnceCell::new(),
            members_writer: MembersWriter::default(),
            guests_writer: GuestsWriter::default(),
            producers_writer: ProducersWriter::default(),
            clients: RefCell::default(),
            abandon_notices: rmq_runtime::Throttle::default(),
            link_notices: rmq_runtime::Throttle::default(),
            next_connection: Cell::new(0),
        })
    }

    pub fn index(&self) -> usize {
        self.router.port.index
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// The committed catalog. Reading it writes no shared memory, as long as it is not held across a wait.
    pub fn catalog(&self) -> impl Deref<Target = Arc<Catalog>> + use<> {
        self.shared.catalog.load()
    }

    /// Every connection must end with [`Core::disconnect`].
    pub fn connect(&self, client: Rc<dyn Client>) -> ConnectionId {
        let number = self.next_connection.replace(self.next_connection.get() + 1);
        self.clients.borrow_mut().insert(number, client);
        ConnectionId { core: self.index() as u16, number }
    }

    /// Runs `job` on the connection's core, if the connection is still there.
    pub fn with_client(
        self: &Rc<Self>,
        connection: ConnectionId,
        job: impl FnOnce(&dyn Client) + Send + 'static,
    ) {
        self.post(connection.core.into(), move |there| {
            if let Some(client) = there.client(connection) {
                job(&*client);
            }
        });
    }

    /// On the connection's own core.
    pub(crate) fn client(&self, connection: ConnectionId) -> Option<Rc<dyn Client>> {
        self.clients.borrow().get(&connection.number).cloned()
    }

    pub(crate) fn core_of(&self, shard: u8) -> usize {
        usize::from(shard) % self.settings().cores.len()
    }

    pub(crate) fn shard(&self, shard: u8) -> Rc<Shard> {
        self.shards.get().expect("a started broker")[usize::from(shard) / self.settings().cores.len()].clone()
    }
}
