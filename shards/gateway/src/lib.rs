//! Serves clients' connections on the broker's cores, translating their protocol into the broker's API.
//! No broker rule lives here.

mod agent;
mod connection;
pub mod grpc;
mod in_flight;
mod memory;
pub mod meters;
mod mqtt;
mod outbox;
pub mod proxy;
mod remoting;
mod site;
mod stall;
mod warden;

use std::net::TcpStream;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub use agent::{Agency, Agent};
use futures_lite::FutureExt;
use futures_util::future::OptionFuture;
pub use mqtt::Transport as MqttTransport;
use rmq_broker::Broker;
use rmq_guard::tls::Tls;
use site::Site;
pub use warden::Deed;

/// How long a stop waits for the audit trail.
const LAST_RECORDS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Settings {
    /// A connection that moves no bytes for this long is closed.
    pub idle_timeout: Option<Duration>,
    /// Without long polling, an empty pull waits this long instead of as long as it asks.
    pub short_polling: Option<Duration>,
    /// To whoever owns the configuration.
    pub requests: async_channel::Sender<SettingsRequest>,
}

/// Settings travel as properties files.
pub struct SettingsRequest {
    pub change: Option<String>,
    /// The settings that then hold, without their secrets; or why nothing was changed.
    pub answer: async_channel::Sender<Result<String, String>>,
}

/// Counts towards its core's load until it is dropped.
struct Seat(Arc<AtomicUsize>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

struct CoreHandle {
    sockets: async_channel::Sender<site::Accepted>,
    grpc_sockets: async_channel::Sender<grpc::Accepted>,
    questions: async_channel::Sender<meters::Question>,
    connection_count: Arc<AtomicUsize>,
    stopped: Pin<Box<dyn Future<Output = ()>>>,
}

/// The handle by which the thread that accepts connections passes them to the cores.
pub struct Gateway {
    cores: Vec<CoreHandle>,
    agency: Agency,
}

impl Gateway {
    /// For Remoting alone.
    pub fn start(broker: &Broker, settings: Settings) -> Self {
        Self::start_with(broker, settings, None)
    }

    pub fn start_with(broker: &Broker, settings: Settings, grpc: Option<grpc::Rules>) -> Self {
        let absentees = grpc::Absentees::default();
        let (agency, errands) = Agency::open();
        // It carries nothing, and closes when the last core has ended its connections.
        let (serving, all_served) = async_channel::bounded::<()>(1);
        let start = |index| {
            let (serving, all_served) = (serving.clone(), all_served.clone());
            let errands = (index == 0).then(|| errands.clone());
            let (absentees, settings) = (absentees.clone(), settings.clone());
            let (sockets, accepted) = async_channel::unbounded();
            let (grpc_sockets, grpc_accepted) = async_channel::unbounded();
            let (questions, asked) = meters::questions();
            let stopped = Box::pin(broker.run_on(index, move |core| async move {
                let site = Site::new(core, settings);
                let (warden, meters) = (site.warden.clone(), site.meters.clone());
                rmq_runtime::spawn(site.core.clone().employ_notary(warden.clone()));
                if let Some(errands) = errands {
                    rmq_runtime::spawn(agent::serve(site.clone(), errands));
                }
                let grpc = grpc.map(|rules| grpc::serve_local(site.clone(), rules, absentees, grpc_accepted));
                rmq_runtime::spawn(meters.answer(asked, None));
                futures_lite::future::zip(site.serve(accepted), OptionFuture::from(grpc)).await;
                // Another core's connections may leave their wills in this one's trail.
                drop(serving);
                let _ = all_served.recv().await;
                warden.scribe.finish().or(rmq_runtime::sleep(LAST_RECORDS_TIMEOUT)).await;
            }));
            CoreHandle { sockets, grpc_sockets, questions, connection_count: Arc::default(), stopped }
        };
        Self { cores: (0..broker.settings().cores.len()).map(start).collect(), agency }
    }

    pub fn agency(&self) -> &Agency {
        &self.agency
    }

    pub fn connection_count(&self) -> usize {
        self.cores.iter().map(|core| core.connection_count.load(Ordering::Relaxed)).sum()
    }

    pub fn probe(&self) -> meters::Probe {
        meters::Probe(
            self.cores.iter().map(|it| (it.questions.clone(), it.connection_count.clone())).collect(),
        )
    }

    /// Gives a Remoting connection, in non-blocking mode, to the core that has the fewest.
    pub fn adopt(&self, socket: TcpStream) {
        let (core, seat) = self.seat();
        // If the core has stopped, the socket just closes.
        let _ = core.sockets.try_send((socket, seat, None));
    }

    /// The same for an MQTT connection.
    pub fn adopt_mqtt(&self, socket: TcpStream, transport: MqttTransport) {
        let (core, seat) = self.seat();
        let _ = core.sockets.try_send((socket, seat, Some(transport)));
    }

    /// The same for a gRPC connection.
    pub fn adopt_grpc(&self, socket: TcpStream, tls: Tls) {
        let (core, seat) = self.seat();
        let _ = core.grpc_sockets.try_send(grpc::Accepted { socket, tls, seat });
    }

    fn seat(&self) -> (&CoreHandle, Seat) {
        let core = self
            .cores
            .iter()
            .min_by_key(|core| core.connection_count.load(Ordering::Relaxed))
            .expect("a core");
        core.connection_count.fetch_add(1, Ordering::Relaxed);
        (core, Seat(core.connection_count.clone()))
    }

    /// Stops reading requests, answers those that were read, and closes every connection.
    pub async fn stop(self) {
        self.agency.close();
        self.cores
            .iter()
            .for_each(|core| _ = (core.sockets.close(), core.grpc_sockets.close(), core.questions.close()));
        for core in self.cores {
            core.stopped.await;
        }
    }
}
