//! One request from its arrival to its answer, and the proxy's record of it. A core only gathers the records:
//! another thread formats and writes them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant, SystemTime};

use super::{CallKind, Called, Meters, Response, TraceParent};

/// A core passes its records on when it has this many, or this long after the first.
const BATCH_RECORDS_MAX: usize = 512;
const BATCH_WAIT: Duration = Duration::from_millis(100);
/// Further batches are dropped, and counted: a slow disk holds up no request.
const BATCHES_MAX: usize = 64;
/// Of each text that a client chose.
const TEXT_BYTES_MAX: usize = 256;

/// A text is empty if the request has none.
pub struct Access {
    pub answered_at: SystemTime,
    pub took: Duration,
    pub peer: SocketAddr,
    pub user: String,
    pub client_id: String,
    pub topic: String,
    pub group: String,
    pub request_bytes: usize,
    pub trace: Option<TraceParent>,
    /// Only with a `trace`.
    pub trace_state: String,
    called: Called,
}

impl Access {
    pub fn kind(&self) -> CallKind {
        self.called.kind()
    }
}

/// The cores' end of the way to the writer.
#[derive(Clone, Debug)]
pub struct AccessLog {
    batches: SyncSender<Vec<Access>>,
    /// The writer adds those that it cannot write.
    pub lost_count: Arc<AtomicU64>,
}

impl AccessLog {
    /// The channel closes once the cores have stopped, and every clone is dropped.
    pub fn new() -> (Self, Receiver<Vec<Access>>) {
        let (batches, received) = mpsc::sync_channel(BATCHES_MAX);
        (Self { batches, lost_count: Arc::default() }, received)
    }
}

pub(super) struct Buffer {
    log: AccessLog,
    records: RefCell<Vec<Access>>,
}

impl Buffer {
    pub fn new(log: AccessLog) -> Self {
        Self { log, records: RefCell::default() }
    }
}

impl Meters {
    fn record(self: &Rc<Self>, access: Access) {
        let Some(Buffer { records, .. }) = &self.access else { return };
        records.borrow_mut().push(access);
        let count = records.borrow().len();
        if count == BATCH_RECORDS_MAX {
            self.pass_records_on();
        } else if count == 1 {
            let meters = self.clone();
            rmq_runtime::spawn(async move {
                rmq_runtime::sleep(BATCH_WAIT).await;
                meters.pass_records_on();
            });
        }
    }

    pub fn pass_records_on(&self) {
        let Some(Buffer { log, records }) = &self.access else { return };
        let count = records.borrow().len();
        if count > 0 && log.batches.try_send(records.take()).is_err() {
            log.lost_count.fetch_add(count as u64, Ordering::Relaxed);
        }
    }
}

/// What a request says of itself. Whatever is left out stays as it was.
#[derive(Default)]
pub(crate) struct Details<'a> {
    pub user: Option<&'a str>,
    pub client_id: Option<&'a str>,
    pub topic: Option<&'a str>,
    pub group: Option<&'a str>,
    pub request_bytes: Option<usize>,
    /// The first valid one holds, with the state that came beside it.
    pub trace_parent: Option<&'a str>,
    pub trace_state: Option<&'a str>,
}

/// It is counted, and logged, when it is dropped.
pub(crate) struct Visit {
    meters: Rc<Meters>,
    since: Instant,
    called: Cell<Called>,
    access: RefCell<Option<Box<Access>>>,
}

impl Visit {
    #[inline]
    pub fn new(meters: &Rc<Meters>, called: Called, peer: SocketAddr, since: Instant) -> Self {
        let access = meters.access.as_ref().map(|_| {
            let (took, user, client_id, topic, group, request_bytes, trace, trace_state) = Default::default();
            let answered_at = SystemTime::UNIX_EPOCH;
            Box::new(Access {
                answered_at,
                took,
                peer,
                user,
                client_id,
                topic,
                group,
                request_bytes,
                trace,
                trace_state,
                called,
            })
        });
        Self { meters: meters.clone(), since, called: called.into(), access: access.into() }
    }

    pub fn name(&self, called: Called) {
        self.called.set(called);
    }

    pub fn note_poll(&self) {
        self.called.update(|called| Called { is_long_polling: true, ..called });
    }

    pub fn note_response(&self, response: Response) {
        self.called.update(|called| Called { response, ..called });
    }

    #[inline]
    pub fn is_logged(&self) -> bool {
        self.access.borrow().is_some()
    }

    pub fn describe(&self, details: Details) {
        let Some(access) = &mut *self.access.borrow_mut() else { return };
        let set = |field: &mut String, text: Option<&str>| {
            text.inspect(|text| *field = text[..text.floor_char_boundary(TEXT_BYTES_MAX)].into());
        };
        set(&mut access.user, details.user);
        set(&mut access.client_id, details.client_id);
        set(&mut access.topic, details.topic);
        set(&mut access.group, details.group);
        access.request_bytes = details.request_bytes.unwrap_or(access.request_bytes);
        if let (None, Some(trace)) = (access.trace, details.trace_parent.and_then(TraceParent::parse)) {
            access.trace = Some(trace);
            // A state that is cut would be a wrong one.
            set(&mut access.trace_state, details.trace_state.filter(|state| state.len() <= TEXT_BYTES_MAX));
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let called = self.called.get();
        let took = self.meters.note(called, self.since, 1);
        if let Some(access) = self.access.take() {
            self.meters.record(Access { answered_at: SystemTime::now(), took, called, ..*access });
        }
    }
}
