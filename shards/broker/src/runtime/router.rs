//! Calls from one core to another. A call to the caller's own core is a plain call.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_channel::oneshot;
use futures_lite::FutureExt;
use futures_util::future::{Either, join_all};
use rustc_hash::FxHashMap;

use crate::Core;
use crate::host::{self, Port};
use crate::shard::Shard;

pub(crate) type Job = Box<dyn FnOnce(&Rc<Core>) + Send>;

pub(crate) struct Router {
    pub port: Port<Job>,
    next_ticket: Cell<u64>,
    /// Other cores' waits that run here, by core and ticket. Dropping one's sender ends it.
    waits: RefCell<FxHashMap<(usize, u64), oneshot::Sender<()>>>,
}

impl Router {
    pub fn new(port: Port<Job>) -> Self {
        Self { port, next_ticket: Cell::new(0), waits: RefCell::default() }
    }
}

impl Core {
    /// Runs what the other cores post, from now on.
    pub(crate) fn serve_calls(self: &Rc<Self>) {
        let serving = Serving(self.clone());
        host::spawn(async move {
            let Serving(core) = &serving;
            core.router.port.receive(|job| job(core)).await
        });
    }

    /// Runs `job` on another core or, at once, on this one.
    pub(crate) fn post(self: &Rc<Self>, core: usize, job: impl FnOnce(&Rc<Core>) + Send + 'static) {
        if core == self.index() { job(self) } else { self.router.port.send(core, Box::new(job)) }
    }

    /// Calls `start` on `core`, and gives what its future gives. Calls from one core to another start
    /// in the order in which they were made, whether or not their results are awaited.
    pub(crate) fn call<S, F>(
        self: &Rc<Self>,
        core: usize,
        start: S,
    ) -> impl Future<Output = F::Output> + use<S, F>
    where
        S: FnOnce(Rc<Core>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        let origin = self.index();
        if core == origin {
            return Either::Left(start(self.clone()));
        }
        let (answer, answered) = oneshot::channel();
        self.post(core, move |there| {
            let (work, there) = (start(there.clone()), there.clone());
            // The answer travels home before it is given, so that the caller's waker stays on its core.
            let reply = async move {
                let output = work.await;
                there.post(origin, move |_| drop(answer.send(output)));
            };
            host::spawn(reply);
        });
        Either::Right(async {
            match answered.await {
                Ok(output) => output,
                // The other core has stopped, and this one is about to.
                Err(oneshot::Canceled) => std::future::pending().await,
            }
        })
    }

    pub(crate) fn call_shard<S, F>(
        self: &Rc<Self>,
        shard: u8,
        start: S,
    ) -> impl Future<Output = F::Output> + use<S, F>
    where
        S: FnOnce(Rc<Shard>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        self.call(self.core_of(shard), move |there| start(there.shard(shard)))
    }

    /// Calls `start` on every shard of the catalog, all at once.
    pub(crate) async fn on_shards<F: Future<Output: Send> + 'static>(
        self: &Rc<Self>,
        start: impl FnOnce(Rc<Shard>) -> F + Clone + Send + 'static,
    ) -> Vec<F::Output> {
        let shards = 0..self.catalog().shard_count() as u8;
        join_all(shards.map(|shard| self.call_shard(shard, start.clone()))).await
    }

    /// Like [`Core::call_shard`], for a wait that may never end: dropping the future ends it on the shard too.
    pub(crate) async fn wait_on_shard<F: Future<Output = ()> + 'static>(
        self: &Rc<Self>,
        shard: u8,
        start: impl FnOnce(Rc<Shard>) -> F + Send + 'static,
    ) {
        let core = self.core_of(shard);
        if core == self.index() {
            return start(self.shard(shard)).await;
        }
        let ticket = (self.index(), self.router.next_ticket.replace(self.router.next_ticket.get() + 1));
        let mut cancel = CancelOnDrop { here: self, remote: Some((core, ticket)) };
        self.call(core, move |there| {
            let (keep, cancelled) = oneshot::channel();
            there.router.waits.borrow_mut().insert(ticket, keep);
            async move {
                start(there.shard(shard)).or(async { _ = cancelled.await }).await;
                there.router.waits.borrow_mut().remove(&ticket);
            }
        })
        .await;
        cancel.remote = None;
    }
}

/// Dropped when the core stops. A core's clients hold the core, so it must let go of them to be freed.
struct Serving(Rc<Core>);

impl Drop for Serving {
    fn drop(&mut self) {
        drop(self.0.clients.take());
    }
}

struct CancelOnDrop<'a> {
    here: &'a Rc<Core>,
    remote: Option<(usize, (usize, u64))>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some((core, ticket)) = self.remote {
            self.here.post(core, move |there| drop(there.router.waits.borrow_mut().remove(&ticket)));
        }
    }
}
