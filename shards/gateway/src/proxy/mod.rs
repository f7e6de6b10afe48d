//! The gateway as a process of its own, in front of any brokers that speak Remoting. It keeps only what it can ask
//! for again, and each core asks for itself.

pub(crate) mod cache;
mod dial;
pub(crate) mod directory;
pub(crate) mod line;
mod pipe;
pub(crate) mod probe;
mod relay;
pub(crate) mod voucher;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use directory::Directory;
use futures_channel::oneshot;
use rmq_broker::StartError;
use rmq_guard::Perimeter;
use rmq_guard::quota::Quotas;
use rmq_runtime::Throttle;
use voucher::Voucher;
pub use voucher::{Checks, Objection};

use crate::memory::Pools;
use crate::meters::{self, AccessLog, Meters};
use crate::site::READ_BUFFER_BYTES;
use crate::{CoreHandle, Gateway, grpc};

#[derive(Clone, Debug)]
pub struct Settings {
    /// A core may repeat.
    pub cores: Vec<usize>,
    /// Each a `host:port`; at least one.
    pub name_servers: Vec<String>,
    /// The cluster whose brokers are asked first about a group.
    pub cluster_name: String,
    pub memory_budget_bytes: usize,
    pub rules: grpc::Rules,
    pub relay: RelaySettings,
    /// It has the nodes' secret only if there are `checks`: with it, the proxy may do anything.
    pub perimeter: Perimeter,
    pub checks: Option<Checks>,
    pub access_log: Option<AccessLog>,
}

/// For Remoting clients.
#[derive(Clone, Debug)]
pub struct RelaySettings {
    /// The `host:port` that routes name. Without it, a client is given the address that it reached.
    pub access_address: Option<String>,
    /// A connection that moves no bytes for this long is closed.
    pub idle_timeout: Option<Duration>,
}

/// What the connections of one core share.
pub(crate) struct Commons {
    pub pools: Pools,
    pub perimeter: Perimeter,
    /// Every Remoting connection reads into this, so an idle one needs no buffer.
    read_buffer: RefCell<Box<[u8]>>,
    pub warnings: Throttle,
}

impl Commons {
    pub fn new(pools: Pools, perimeter: Perimeter) -> Rc<Self> {
        let read_buffer = RefCell::new(vec![0; READ_BUFFER_BYTES].into());
        Rc::new(Self { pools, perimeter, read_buffer, warnings: Throttle::default() })
    }
}

/// Blocks until every core runs. No server has been asked anything yet.
pub fn start(settings: &Settings) -> Result<Gateway, StartError> {
    let (absentees, quotas) = (grpc::Absentees::default(), Arc::<Quotas>::default());
    let start = |(index, &cpu)| -> Result<_, StartError> {
        let (sockets, accepted) = async_channel::unbounded();
        let (grpc_sockets, grpc_accepted) = async_channel::unbounded();
        let (settings, (ended, stopped)) = (settings.clone(), oneshot::channel());
        let (absentees, quotas, (questions, asked)) =
            (absentees.clone(), quotas.clone(), meters::questions());
        rmq_broker::start_bare_core(index, cpu, move || async move {
            // The other half is for what is not charged: caches, sockets' own buffers, and the allocator's slack.
            let pools = Pools::sharing(settings.memory_budget_bytes / 2 / settings.cores.len());
            let meters = Meters::new(&pools, settings.access_log);
            let commons = Commons::new(pools, settings.perimeter);
            let directory = Directory::asking(&commons, &settings.name_servers, &settings.cluster_name);
            let voucher = settings.checks.map(|checks| Voucher::new(&commons, &directory, checks, quotas));
            if let Some(voucher) = voucher.clone().filter(|_| index == 0) {
                rmq_runtime::spawn(voucher.follow_quotas());
            }
            let servers = probe::Servers { directory: directory.clone(), voucher: voucher.clone() };
            rmq_runtime::spawn(meters.clone().answer(asked, Some(servers)));
            let grpc = grpc::serve_remote(
                (commons.clone(), meters.clone()),
                directory.clone(),
                voucher.clone(),
                settings.rules,
                absentees,
                grpc_accepted,
            );
            futures_lite::future::zip(
                grpc,
                relay::serve((commons, meters.clone()), directory, voucher, settings.relay, accepted),
            )
            .await;
            meters.pass_records_on();
            let _ = ended.send(());
        })?;
        let stopped = Box::pin(async { _ = stopped.await });
        Ok(CoreHandle { sockets, grpc_sockets, questions, connection_count: Arc::default(), stopped })
    };
    let cores = settings.cores.iter().enumerate().map(start).collect::<Result<_, _>>()?;
    Ok(Gateway { cores, agency: crate::Agency::default() })
}
