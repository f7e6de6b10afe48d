//! Passes one client's requests to the master unchanged, on a connection that stands for that client.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use futures_lite::FutureExt;
use rmq_runtime::sleep;
use rmq_wire::code::{request, response};
use rmq_wire::frame::{Encoding, Frame, FrameWriter};

use super::{Need, without_master};
use crate::connection::Connection;
use crate::in_flight::InFlight;
use crate::proxy::Commons;
use crate::proxy::line::{Line, Lines, Trouble};
use crate::proxy::voucher::introduction;
use crate::remoting::pull::WAIT_MAX;
use crate::remoting::reply::{Asker, Outcome, Refusal, Reply};
use crate::remoting::room::park;
use crate::remoting::{Request, Session};
use crate::warden::Visitor;

/// How long a request waits for a master to be linked. A Java send has 3 s for all its tries.
const HOLD_MAX: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(5);
/// Longer than clients wait, beside the time for which a poll asks to be held.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a connection that is ending waits for the master, which may be frozen while this broker is to replace it.
const GRACE: Duration = Duration::from_millis(500);

pub(in crate::remoting) struct Relay {
    lines: Lines,
    line: RefCell<Option<Rc<Line>>>,
    /// Closes once the latest request has left, or given up. The next waits for that, to keep their order.
    turn: Cell<Option<oneshot::Receiver<()>>>,
    /// The client is itself a follower that relays, so going on could make a loop.
    is_forbidden: Cell<bool>,
}

impl Relay {
    pub fn new(commons: &Rc<Commons>, connection: &Rc<Connection>) -> Self {
        let client = Rc::downgrade(connection);
        // Checks of transactions, and replies to request messages. None is answered, and each may be lost.
        let pass_down = move |_: &Rc<Line>, _: &Frame, bytes: &[u8]| {
            if let Some(client) = client.upgrade() {
                client.outbox().push(bytes.to_vec());
                client.wake();
            }
        };
        let lines = Lines::new(commons, Some(Rc::new(pass_down)));
        Self {
            lines: lines.charged_to(&connection.requests, &connection.replies),
            line: RefCell::default(),
            turn: Cell::new(None),
            is_forbidden: Cell::new(false),
        }
    }

    pub(super) fn forbid(&self) {
        self.is_forbidden.set(true);
    }

    pub(super) fn is_allowed(&self) -> bool {
        !self.is_forbidden.get()
    }

    /// Gives the master a copy of a request, if it knows this client. Its answer is dropped.
    pub(super) fn tell(&self, bytes: &[u8]) {
        self.line.borrow().iter().for_each(|line| line.forward(bytes.to_vec()));
    }

    pub(super) fn start<'a>(
        &'a self,
        session: Session<'a>,
        (frame, visitor): (Frame, Visitor),
        bytes: &[u8],
        need: Need,
        in_flight: &InFlight<'a>,
    ) {
        let asker = Asker::of(&frame);
        // A send is never served here, so its message is not kept twice.
        let frame = if need == Need::Send {
            Frame { fields: Vec::new(), body: [][..].into(), ..frame }
        } else {
            frame
        };
        let (request, bytes) = (session.admit(frame, visitor, bytes.len()), bytes.to_vec());
        let (own_turn, next_turn) = oneshot::channel();
        let (earlier, deadline) = (self.turn.replace(Some(next_turn)), Instant::now() + HOLD_MAX);
        in_flight.add(async move {
            if let Some(earlier) = earlier {
                let _ = earlier.await;
            }
            let master = await_master(session, deadline).await;
            // The next request runs only once this one waits, by when it is on the line.
            drop(own_turn);
            let outcome = match master {
                Some(master) => self.exchange(session, master, &request, bytes, need).await,
                None => None,
            };
            let outcome = match outcome {
                Some(outcome) => outcome,
                None => Box::pin(without_master(session, &request, need)).await,
            };
            asker.answer(session.connection, outcome, request.read_at, request.has_waited.get());
        });
    }

    /// `None` if the request has certainly not reached the master.
    async fn exchange(
        &self,
        session: Session<'_>,
        master: SocketAddr,
        request: &Request,
        bytes: Vec<u8>,
        need: Need,
    ) -> Option<Outcome> {
        let (connection, mut timeout, mut grace) = (session.connection, TIMEOUT, GRACE);
        if need == Need::Poll {
            if !park(session, request, 0) {
                let remark = "too many receives are waiting for messages; raise memoryBudget";
                return Some(Err(Refusal::new(response::POLLING_FULL, remark)));
            }
            timeout += Duration::from_millis(request.number("pollTime").unwrap_or(0)).min(WAIT_MAX);
            grace = Duration::ZERO;
        }
        let line = self.line_to(connection, master);
        line.forward(bytes);
        if request.is_one_way() {
            return Some(Ok(Reply::Answered));
        }
        let given_up = async {
            connection.finishing().await;
            sleep(grace).await;
            Err(Trouble::Unanswered(String::new()))
        };
        match line.expect(request.opaque).reply(timeout).or(given_up).await {
            Ok(reply) => connection.outbox().push(reply.0),
            Err(Trouble::NotSent(_)) => return None,
            // No response code says "unknown". A closed connection does, as if the client had asked the master itself.
            Err(_) => connection.finish(),
        }
        Some(Ok(Reply::Answered))
    }

    fn line_to(&self, connection: &Connection, master: SocketAddr) -> Rc<Line> {
        let commons = self.lines.commons();
        self.lines.introduce(|| introduction(commons, &connection.passport.gate, None));
        let line = self.lines.to(&master.to_string());
        if self.line.replace(Some(line.clone())).is_none_or(|last| !Rc::ptr_eq(&last, &line)) {
            let mut notice = Vec::new();
            FrameWriter::one_way(&mut notice, Encoding::Binary, request::RELAYED_CLIENT, 0).finish(&[]);
            line.forward(commons.perimeter.signed(notice));
        }
        line
    }
}

async fn await_master(
    Session { core, connection, .. }: Session<'_>,
    deadline: Instant,
) -> Option<SocketAddr> {
    loop {
        let master = core.relay_target();
        if master.is_some() || connection.is_finishing() || Instant::now() >= deadline {
            return master;
        }
        sleep(LOOK_INTERVAL).await;
    }
}
