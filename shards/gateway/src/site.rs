//! The gateway on one core: its connections, and what they share.

use std::cell::RefCell;
use std::net::TcpStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use rmq_broker::Core;
use rmq_guard::tls::Tls;
use rmq_runtime::{Throttle, sleep};
use rmq_wire::header::SendReplier;
use rustc_hash::FxHashMap;

use crate::connection::Connection;
use crate::memory::{Pool, Pools, Signal};
use crate::meters::Meters;
use crate::proxy::Commons;
use crate::warden::Warden;
use crate::{Seat, Settings, mqtt, remoting};

pub(crate) const READ_BUFFER_BYTES: usize = 256 << 10;
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// It speaks Remoting, unless it came by one of MQTT's ports.
pub(crate) type Accepted = (TcpStream, Seat, Option<mqtt::Transport>);

pub(crate) struct Site {
    pub core: Rc<Core>,
    pub settings: Settings,
    pub warden: Rc<Warden>,
    pub meters: Rc<Meters>,
    pub send_replier: SendReplier,
    /// For topics whose keys and tags a client must not trace.
    pub untraced_replier: SendReplier,
    /// Every connection reads into this, so an idle one needs no buffer.
    pub read_buffer: RefCell<Box<[u8]>>,
    /// Requests that are arriving or being served. They are apart from replies, so that neither can block the other for ever.
    pub requests: Rc<Pool>,
    pub replies: Rc<Pool>,
    /// Pulls that wait for a message.
    pub parked: Rc<Pool>,
    /// Only on a follower: what its connections to other brokers share.
    pub follower: Option<Rc<Commons>>,
    pub brokers: remoting::Brokers,
    pub lookups: async_lock::Mutex<()>,
    pub snapshots: remoting::Snapshots,
    /// Raised when a topic may have been deleted.
    retention_changed: Signal,
    /// For warnings about single clients.
    pub warnings: Throttle,
    connections: RefCell<FxHashMap<*const Connection, Rc<Connection>>>,
    connections_changed: Signal,
}

/// A connection and its site hold each other, until the conversation ends or the core stops.
struct Listed(Rc<Connection>);

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.site.connections.borrow_mut().remove(&Rc::as_ptr(&self.0));
        self.0.site.connections_changed.raise();
    }
}

impl Site {
    pub fn new(core: Rc<Core>, settings: Settings) -> Rc<Self> {
        let pools = Pools::sharing(core.settings().network_bytes_per_core());
        let follower = core
            .is_follower()
            .then(|| Commons::new(pools.clone(), core.settings().security.perimeter.clone()));
        let meters = Meters::new(&pools, None);
        let brokers = remoting::Brokers::new(&core, &pools);
        let Pools { requests, replies, parked } = pools;
        let broker = core.settings();
        Rc::new(Self {
            send_replier: SendReplier::new(broker.store_host, &broker.region_id, broker.trace_on),
            untraced_replier: SendReplier::new(broker.store_host, &broker.region_id, false),
            warden: Warden::new(&core, follower.as_ref()),
            meters,
            core,
            settings,
            read_buffer: RefCell::new(vec![0; READ_BUFFER_BYTES].into()),
            requests,
            replies,
            parked,
            follower,
            brokers,
            lookups: ().into(),
            snapshots: remoting::Snapshots::default(),
            retention_changed: Signal::default(),
            warnings: Throttle::default(),
            connections: RefCell::default(),
            connections_changed: Signal::default(),
        })
    }

    /// Serves the sockets that arrive until their channel closes, then ends every connection.
    pub async fn serve(self: Rc<Self>, accepted: async_channel::Receiver<Accepted>) {
        let accept = async {
            while let Ok((socket, seat, transport)) = accepted.recv().await {
                match transport {
                    None => rmq_runtime::spawn(self.clone().converse(socket, seat)),
                    Some(transport) => {
                        rmq_runtime::spawn(self.clone().converse_mqtt(socket, seat, transport))
                    }
                };
            }
        };
        let watch = self.watch_retention().or(self.snapshots.expire()).or(self.warden.watch());
        let stand_by = async {
            match &self.follower {
                Some(commons) => remoting::stand_by(&self.core, commons).await,
                None => self.core.keep_static_topics(&self.brokers).await,
            }
        };
        accept.or(self.close_idle()).or(self.close_stalled()).or(watch).or(stand_by).await;

        let drained = async {
            while !self.connections.borrow().is_empty() {
                self.connections.borrow().values().for_each(|connection| connection.finish());
                self.connections_changed.listen().await;
            }
        };
        drained.or(sleep(STOP_TIMEOUT)).await;
    }

    /// Ends when the topic that has this name now is deleted, or at once if none has and it is no light queue's.
    pub async fn topic_deleted(&self, name: &str) {
        let id = || self.core.catalog().topic(name).map(|topic| topic.id);
        let first = id();
        while first.is_some() || rmq_wire::name::is_light(name) {
            self.retention_changed.listen().await;
            if id() != first {
                return;
            }
        }
    }

    /// One listener for the whole core, so that a parked pull touches nothing that other cores do.
    async fn watch_retention(&self) {
        loop {
            let seen = self.core.catalog().retention_version();
            self.retention_changed.raise();
            self.core.await_catalog(|catalog| catalog.retention_version() != seen).await;
        }
    }

    async fn converse(self: Rc<Self>, socket: TcpStream, _seat: Seat) {
        if let Some(listed) = self.list(socket, &self.core.settings().security.perimeter.tls) {
            remoting::converse(&listed.0).await;
        }
    }

    async fn converse_mqtt(self: Rc<Self>, socket: TcpStream, _seat: Seat, transport: mqtt::Transport) {
        if let Some(listed) = self.list(socket, &transport.tls) {
            listed.0.may_idle.set(true);
            mqtt::converse(&listed.0, transport.is_websocket).await;
        }
    }

    /// `None` only if the client has already gone.
    fn list(self: &Rc<Self>, socket: TcpStream, tls: &Tls) -> Option<Listed> {
        let connection = Connection::new(self, socket, tls).ok()?;
        self.connections.borrow_mut().insert(Rc::as_ptr(&connection), connection.clone());
        self.connections_changed.raise();
        Some(Listed(connection))
    }

    async fn close_idle(&self) {
        let Some(timeout) = self.settings.idle_timeout else { return std::future::pending().await };
        loop {
            while self.connections.borrow().is_empty() {
                self.connections_changed.listen().await;
            }
            sleep(timeout / 4).await;
            let now = Instant::now();
            for connection in
                self.connections.borrow().values().filter(|connection| {
                    !connection.may_idle.get() && now - connection.last_active() >= timeout
                })
            {
                tracing::debug!("closing the idle connection from {}", connection.peer);
                connection.abort();
            }
        }
    }

    async fn close_stalled(&self) {
        let close_all = |now| {
            for connection in self.connections.borrow().values() {
                if let Some(fault) = connection.stalled(now) {
                    if self.warnings.allows() {
                        tracing::warn!("closing the connection from {}: {fault}", connection.peer);
                    }
                    connection.abort();
                }
            }
            None
        };
        crate::stall::watch(&self.requests, &self.replies, close_all).await
    }
}
