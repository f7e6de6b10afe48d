//! One core's part of the audit trail: it sums traffic, and stores that and each admin action.

use std::cell::{Cell, RefCell, RefMut};
use std::future::pending;
use std::net::SocketAddr;
use std::rc::Rc;

use futures_lite::FutureExt;
use rmq_broker::{Catalog, Core};
use rmq_guard::access::Denial;
use rmq_guard::audit::{Backlog, Kind, Meter, Outcome, Record, Subject, Sums, Trail};
use rmq_guard::quota::Usage;
use rmq_wire::code::request;
use rmq_wire::frame::FrameWriter;

use super::Visitor;
use crate::memory::Signal;
use crate::proxy::Commons;
use crate::proxy::line::{Lines, REPLY_TIMEOUT, successful};

/// It does nothing if neither the trail nor the alerts are on.
pub(crate) struct Scribe(Option<Desk>);

struct Desk {
    core: Rc<Core>,
    trail: Trail,
    sums: RefCell<Sums>,
    backlog: RefCell<Backlog>,
    storing: async_lock::Mutex<()>,
    /// An idle core keeps no timer.
    is_asleep: Cell<bool>,
    stirred: Signal,
    /// Only on a follower.
    to_master: Option<Lines>,
}

/// An admin action.
pub struct Deed<'a> {
    pub kind: Kind,
    pub action: &'static str,
    /// Such as `Topic:orders`.
    pub resource: String,
    /// What was asked for, without any secret.
    pub detail: &'a str,
}

impl Scribe {
    pub fn new(core: &Rc<Core>, follower: Option<&Rc<Commons>>) -> Self {
        Self(core.settings().security.trail.clone().map(|trail| Desk {
            core: core.clone(),
            sums: RefCell::default(),
            backlog: Backlog::new(trail.clone()).into(),
            trail,
            storing: ().into(),
            is_asleep: false.into(),
            stirred: Signal::default(),
            to_master: follower.map(|commons| Lines::new(commons, None)),
        }))
    }

    /// Where a send's outcome is to be added. `None` for a topic that does not exist.
    #[inline]
    pub fn send_meter(&self, catalog: &Catalog, visitor: &Visitor, topic: &str) -> Option<Meter> {
        let sums = &mut *self.0.as_ref()?.sums();
        sums.send(visitor.name(), visitor.caller.address.ip(), topic, || catalog.topic(topic).is_some())
    }

    /// For a send that was allowed, and refused before it had a meter's attention.
    pub fn note_failed_send(&self, visitor: &Visitor, topic: &str, bytes: usize) {
        self.refuse(Subject::send(visitor.name(), visitor.caller.address.ip(), topic), bytes);
    }

    pub(super) fn note_read(
        &self,
        visitor: &Visitor,
        action: &'static str,
        (topic, group): (&str, &str),
        usage: Usage,
    ) {
        if let Some(desk) = &self.0 {
            let subject =
                Subject::on_topic(Kind::Consume, action, visitor.name(), visitor.caller.address.ip(), topic);
            let meter = desk.sums().traffic(Subject { group, ..subject });
            meter.add(Outcome::Ok, usage.messages as u64, usage.bytes as u64);
        }
    }

    #[cold]
    pub fn deny(&self, denial: &Denial) {
        self.refuse(Subject::denial(denial), 0);
    }

    pub fn note_failed_handshake(&self, peer: SocketAddr) {
        let (kind, address) = (Kind::Denial, Some(peer.ip()));
        self.refuse(Subject { kind, action: "Connect", address, reason: "TLS", ..Subject::default() }, 0);
    }

    fn refuse(&self, subject: Subject, bytes: usize) {
        self.0.iter().for_each(|desk| desk.sums().refuse(subject, 1, bytes as u64));
    }

    /// Records that `work` begins, and then how it ended. Both records are synced before the next step, if the trail
    /// can be written. If not they wait, and the work is done all the same: it may be what frees the disk.
    pub async fn witness<T, E: ToString>(
        &self,
        visitor: &Visitor,
        Deed { kind, action, resource, detail }: Deed<'_>,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let Some(desk) = &self.0 else { return work.await };
        let (user, address) = (visitor.name(), Some(visitor.caller.address.ip()));
        let subject = Subject { kind, action, user, address, resource: &resource, ..Subject::default() };
        let begun = desk.record(Record::new(subject, Outcome::Begun).with_detail(detail)).await;
        let outcome = work.await;
        let ended = match &outcome {
            Ok(_) => Record::new(subject, Outcome::Ok).with_detail(detail),
            Err(error) => Record::new(subject, Outcome::Failed).with_detail(&error.to_string()),
        };
        desk.record(Record { begun, ..ended }).await;
        outcome
    }

    /// Ends a period now and then. It never ends.
    pub(super) async fn keep(&self) {
        let Some(desk) = &self.0 else { return pending().await };
        loop {
            if desk.sums.borrow().is_idle() && desk.backlog.borrow().is_empty() {
                desk.is_asleep.set(true);
                desk.stirred.listen().or(async { desk.queue(desk.trail.await_left().await) }).await;
            }
            rmq_runtime::sleep(desk.trail.settings().period).await;
            desk.end_period(false);
            desk.store().await;
        }
    }

    /// For a stop, once the last request is answered.
    pub async fn finish(&self) {
        if let Some(desk) = &self.0 {
            desk.end_period(true);
            desk.store().await;
        }
    }
}

impl Desk {
    #[inline]
    fn stir(&self) {
        if self.is_asleep.take() {
            self.stirred.raise();
        }
    }

    /// For adding to them.
    #[inline]
    fn sums(&self) -> RefMut<'_, Sums> {
        self.stir();
        self.sums.borrow_mut()
    }

    /// Gives its id.
    async fn record(&self, record: Record) -> String {
        let records = self.trail.publish(vec![record]);
        let id = records[0].id.clone();
        self.queue(records);
        self.stir();
        self.store().await;
        id
    }

    fn end_period(&self, is_last: bool) {
        self.queue(self.trail.publish(self.sums.borrow_mut().drain(is_last)));
        std::iter::from_fn(|| self.trail.take_left()).for_each(|records| self.queue(records));
    }

    fn queue(&self, records: Vec<Record>) {
        if self.trail.settings().is_stored {
            self.backlog.borrow_mut().extend(records);
        }
    }

    /// Stops at the first failure. An alert says when that lasts.
    async fn store(&self) {
        let _turn = self.storing.lock().await;
        loop {
            let batch = self.backlog.borrow().next_batch();
            if batch.is_empty() || !self.append(&batch).await {
                return;
            }
            self.backlog.borrow_mut().confirm(batch.len());
            self.trail.count_stored(batch.len());
        }
    }

    async fn append(&self, records: &[Record]) -> bool {
        let Some(lines) = &self.to_master else {
            return self
                .core
                .append_audit(records, records.iter().any(|it| !it.kind.is_summed()))
                .await
                .is_ok();
        };
        let Some(master) = self.core.master_address() else { return false };
        let body = Vec::from_iter(records.iter().map(Record::encode)).join(&b'\n');
        let write = |frame: FrameWriter| frame.finish(&body);
        lines
            .to(&master.to_string())
            .call(request::APPEND_AUDIT, REPLY_TIMEOUT, write)
            .await
            .and_then(successful)
            .is_ok()
    }
}

/// At a change of role, what is left goes to the broker's next life.
impl Drop for Desk {
    fn drop(&mut self) {
        self.queue(self.trail.publish(self.sums.borrow_mut().drain(true)));
    }
}
