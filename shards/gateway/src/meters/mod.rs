//! What one core's gateway counts, on a broker or on a proxy, and how another thread reads it.

mod access;
mod calls;
mod trace;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

pub use access::{Access, AccessLog};
pub(crate) use access::{Details, Visit};
pub use calls::CallKind;
pub(crate) use calls::{Called, Response};
use futures_channel::oneshot;
use futures_util::future::join_all;
use rmq_runtime::Latencies;
use rustc_hash::FxHashMap;
pub use trace::TraceParent;

use crate::memory::Pools;
use crate::proxy::probe::Servers;

pub(crate) struct Meters {
    calls: RefCell<FxHashMap<Called, Latencies>>,
    grpc_clients: RefCell<BTreeMap<Rc<GrpcClient>, u64>>,
    access: Option<access::Buffer>,
    pools: Pools,
}

/// What a gRPC client says that it is. Its texts are short.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GrpcClient {
    /// A consumer's group, and `push` or `pull`.
    pub consumer: Option<(String, &'static str)>,
    pub language: String,
    pub version: String,
}

/// The client counts until this is dropped.
pub(crate) struct Enrolment(Rc<Meters>, Rc<GrpcClient>);

impl Drop for Enrolment {
    fn drop(&mut self) {
        let clients = &mut *self.0.grpc_clients.borrow_mut();
        match clients.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(clients.remove(&self.1)),
        }
    }
}

impl Meters {
    pub fn new(pools: &Pools, access_log: Option<AccessLog>) -> Rc<Self> {
        let (calls, grpc_clients) = Default::default();
        Rc::new(Self {
            calls,
            grpc_clients,
            access: access_log.map(access::Buffer::new),
            pools: pools.clone(),
        })
    }

    /// `count` requests that were read at `since` have had their answers.
    #[inline]
    pub fn note(&self, called: Called, since: Instant, count: u64) -> Duration {
        let took = since.elapsed();
        self.note_time(called, took, count);
        took
    }

    #[inline]
    pub fn note_time(&self, called: Called, took: Duration, count: u64) {
        self.calls.borrow_mut().entry(called).or_default().note(took, count);
    }

    pub fn enrol(self: &Rc<Self>, client: GrpcClient) -> Enrolment {
        let client = Rc::new(client);
        *self.grpc_clients.borrow_mut().entry(client.clone()).or_default() += 1;
        Enrolment(self.clone(), client)
    }

    /// Ends when the gateway stops. Only a proxy has `servers`.
    pub async fn answer(
        self: Rc<Self>,
        questions: async_channel::Receiver<Question>,
        servers: Option<Servers>,
    ) {
        while let Ok(question) = questions.recv().await {
            match question {
                Question::Gauges(answer) => drop(answer.send(self.read())),
                Question::OnProxy(job) => servers.clone().map_or((), job),
            }
        }
    }

    fn read(&self) -> Reading {
        let Pools { requests, replies, parked } = &self.pools;
        let pools = [("requests", requests), ("replies", replies), ("polls", parked)];
        Reading {
            load: CoreLoad {
                busy: rmq_runtime::thread_cpu_time(),
                connection_count: 0,
                memory: pools.map(|(name, pool)| (name, pool.gauges())),
            },
            calls: self.calls.borrow().clone(),
            grpc_clients: self
                .grpc_clients
                .borrow()
                .iter()
                .map(|(it, &count)| ((**it).clone(), count))
                .collect(),
        }
    }
}

pub(crate) enum Question {
    Gauges(oneshot::Sender<Reading>),
    OnProxy(Box<dyn FnOnce(Servers) + Send>),
}

pub(crate) struct Reading {
    load: CoreLoad,
    calls: FxHashMap<Called, Latencies>,
    grpc_clients: Vec<(GrpcClient, u64)>,
}

#[derive(Clone, Debug)]
pub struct CoreLoad {
    /// What its thread has used.
    pub busy: Duration,
    pub connection_count: usize,
    /// For each part that connections draw on: its name, the bytes in use, and its bound.
    pub memory: [(&'static str, [usize; 2]); 3],
}

#[derive(Debug, Default)]
pub struct GatewayGauges {
    pub cores: Vec<CoreLoad>,
    /// From a request's arrival until its answer is ready to be written.
    pub calls: BTreeMap<CallKind, Latencies>,
    pub grpc_clients: BTreeMap<GrpcClient, u64>,
}

/// Asks a gateway's cores, from any thread. It does not keep them running.
#[derive(Clone)]
pub struct Probe(pub(crate) Vec<(async_channel::Sender<Question>, Arc<AtomicUsize>)>);

impl Probe {
    /// `None` once the gateway is stopping.
    pub async fn gauges(&self) -> Option<GatewayGauges> {
        let readings = join_all((0..self.0.len()).map(|core| self.ask(core, Question::Gauges))).await;
        let mut gauges = GatewayGauges::default();
        for (reading, (_, connection_count)) in readings.into_iter().zip(&self.0) {
            let Reading { load, calls, grpc_clients } = reading?;
            gauges
                .cores
                .push(CoreLoad { connection_count: connection_count.load(Ordering::Relaxed), ..load });
            calls.iter().for_each(|(called, times)| *gauges.calls.entry(called.kind()).or_default() += times);
            for (client, count) in grpc_clients {
                *gauges.grpc_clients.entry(client).or_default() += count;
            }
        }
        Some(gauges)
    }

    pub(crate) async fn ask<T>(
        &self,
        core: usize,
        question: impl FnOnce(oneshot::Sender<T>) -> Question,
    ) -> Option<T> {
        let ((answer, answered), questions) = (oneshot::channel(), &self.0[core].0);
        questions.send(question(answer)).await.ok()?;
        answered.await.ok()
    }
}

/// Further askers wait.
const QUESTIONS_MAX: usize = 8;

pub(crate) fn questions() -> (async_channel::Sender<Question>, async_channel::Receiver<Question>) {
    async_channel::bounded(QUESTIONS_MAX)
}
