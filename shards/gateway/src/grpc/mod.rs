//! RocketMQ 5's gRPC API. The rules are written once, over a [`Backend`], and keep nothing that another gateway
//! would need. To add a call, write its handler and give it a line in [`dispatch`].

mod absent;
mod backend;
mod call;
mod check;
mod clients;
mod compression;
mod deliver;
mod dispatch;
mod draft;
pub(crate) mod flow;
mod inbound;
mod link;
mod lite;
mod local;
mod logged;
mod permit;
mod pull;
mod receipts;
mod receive;
mod remote;
mod renew;
mod route;
mod send;
mod telemetry;
mod transport;

use std::cell::{Cell, RefCell};
use std::net::TcpStream;
use std::rc::Rc;
use std::time::Duration;

pub(crate) use absent::Absentees;
use backend::Backend;
pub(crate) use call::Failure;
use futures_lite::FutureExt;
use permit::Checker;
use rmq_guard::tls::Tls;
use rmq_runtime::Throttle;
pub(crate) use rmq_runtime::now_ms;

use crate::Seat;
use crate::memory::{Latch, Pools, Signal};
use crate::meters::Meters;
use crate::proxy::Commons;
use crate::proxy::directory::Directory;
use crate::proxy::voucher::Voucher;
use crate::site::{READ_BUFFER_BYTES, Site};

const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub body_bytes_max: usize,
    /// Whether a message must be of its topic's `message.type`.
    pub check_message_type: bool,
    pub lite_topic_bytes_max: usize,
    /// The least that a receive may ask for.
    pub invisible_min: Duration,
    /// How long a push consumer's messages are hidden at a time.
    pub renewal: Duration,
    /// A push consumer that is silent for this long gets no more renewals.
    pub heartbeat_timeout: Duration,
    pub idle_timeout: Option<Duration>,
}

pub(crate) struct Accepted {
    pub socket: TcpStream,
    pub tls: Tls,
    pub seat: Seat,
}

/// The gRPC side of one core.
struct Front<B> {
    backend: B,
    checker: Checker,
    rules: Rules,
    pools: Pools,
    meters: Rc<Meters>,
    /// Every connection reads into this.
    read_buffer: RefCell<Box<[u8]>>,
    inflater: compression::Inflater,
    absentees: Absentees,
    /// For warnings about single clients.
    warnings: Throttle,
    stopping: Latch,
    link_count: Cell<usize>,
    link_ended: Signal,
}

/// Serves the core's own broker, from the memory that its Remoting connections use too.
pub(crate) async fn serve_local(
    site: Rc<Site>,
    rules: Rules,
    absentees: Absentees,
    accepted: async_channel::Receiver<Accepted>,
) {
    let pools =
        Pools { requests: site.requests.clone(), replies: site.replies.clone(), parked: site.parked.clone() };
    serve(
        local::Local::new(site.core.clone()),
        Checker::Broker(site.warden.clone()),
        rules,
        (pools, site.meters.clone()),
        absentees,
        accepted,
    )
    .await;
}

/// Serves the brokers that the name servers know.
pub(crate) async fn serve_remote(
    (commons, meters): (Rc<Commons>, Rc<Meters>),
    directory: Rc<Directory>,
    voucher: Option<Rc<Voucher>>,
    rules: Rules,
    absentees: Absentees,
    accepted: async_channel::Receiver<Accepted>,
) {
    let pools = commons.pools.clone();
    let checker = voucher.map_or(Checker::Nobody, Checker::Proxy);
    serve(
        remote::Remote::new(commons, directory, rules),
        checker,
        rules,
        (pools, meters),
        absentees,
        accepted,
    )
    .await;
}

/// Serves the sockets that arrive until their channel closes, then ends every connection.
async fn serve<B: Backend>(
    backend: B,
    checker: Checker,
    rules: Rules,
    (pools, meters): (Pools, Rc<Meters>),
    absentees: Absentees,
    accepted: async_channel::Receiver<Accepted>,
) {
    let front = Rc::new(Front {
        backend,
        checker,
        rules,
        pools,
        meters,
        read_buffer: RefCell::new(vec![0; READ_BUFFER_BYTES].into()),
        inflater: compression::Inflater::default(),
        absentees,
        warnings: Throttle::default(),
        stopping: Latch::default(),
        link_count: Cell::new(0),
        link_ended: Signal::default(),
    });
    while let Ok(accepted) = accepted.recv().await {
        let front = front.clone();
        front.link_count.update(|count| count + 1);
        rmq_runtime::spawn(async move {
            link::converse(&front, accepted).await;
            front.link_count.update(|count| count - 1);
            front.link_ended.raise();
        });
    }
    front.stopping.set();
    let drained = async {
        while front.link_count.get() > 0 {
            front.link_ended.listen().await;
        }
    };
    drained.or(rmq_runtime::sleep(STOP_TIMEOUT)).await;
}
