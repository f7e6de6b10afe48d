//! RocketMQ's Remoting protocol. To add a request, write its handler and give it a line in [`table`].

mod admin;
mod clients;
mod follower;
mod inspect;
mod listing;
mod logical;
mod lookup;
mod needs;
mod nodes;
mod offsets;
mod permission;
mod pop;
mod pop_assignment;
mod pop_receipts;
mod pull;
mod questions;
mod quotas;
mod reader;
mod redrive;
mod replicas;
mod reply;
mod request_reply;
mod reset;
mod room;
mod send;
mod sent;
mod settings;
mod signed;
mod start;
mod table;
mod users;
mod waits;

use std::cell::Cell;
use std::net::SocketAddr;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use follower::Relay;
pub(crate) use follower::stand_by;
use futures_lite::FutureExt;
use futures_util::future::LocalBoxFuture;
pub(crate) use inspect::runtime::VERSION;
pub(crate) use listing::Snapshots;
pub(crate) use logical::Brokers;
pub(crate) use questions::Questions;
use reply::{Asker, Outcome, Refusal, Reply};
use rmq_broker::{Client, ConnectionId, Core, Handover, Introduction, Question};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{Encoding, Frame, FrameWriter};

use crate::connection::Connection;
use crate::in_flight::InFlight;
use crate::memory::Charge;
use crate::warden::{Visitor, Warden};

/// What a request costs beside its bytes and its decoded fields: the future that serves it.
const REQUEST_OVERHEAD_BYTES: usize = 2 << 10;

/// What rocketmq-client-go v2 calls itself.
const GO_CLIENT_VERSION: i32 = 317;

/// A connection that speaks Remoting.
#[derive(Clone, Copy)]
struct Session<'a> {
    connection: &'a Connection,
    core: &'a Rc<Core>,
    warden: &'a Warden,
    id: ConnectionId,
    /// Only on a follower.
    relay: Option<&'a Relay>,
}

/// Any request but a send, which takes a shorter way through [`send`].
struct Request {
    frame: Frame<'static>,
    visitor: Visitor,
    charge: Cell<Option<Charge>>,
    bytes: usize,
    read_at: Instant,
    has_waited: Cell<bool>,
}

impl Deref for Request {
    type Target = Frame<'static>;

    fn deref(&self) -> &Frame<'static> {
        &self.frame
    }
}

pub(crate) async fn converse(connection: &Rc<Connection>) {
    let core = &connection.site.core;
    let relay = connection.site.follower.as_ref().map(|commons| Relay::new(commons, connection));
    let warden = &*connection.site.warden;
    let session =
        Session { connection, core, warden, id: core.connect(connection.clone()), relay: relay.as_ref() };
    let in_flight = InFlight::default();
    let revoked = warden.revoked(&connection.passport);
    connection.drive(&in_flight, revoked.or(reader::read_requests(session, &in_flight))).await;
    core.disconnect(session.id);
}

async fn handle(session: Session<'_>, request: &Request) -> Outcome {
    match permission::check_message(session, request).await {
        Ok(()) if logical::concerns(session, request) => Box::pin(logical::dispatch(session, request)).await,
        Ok(()) => table::dispatch(session, request).await,
        Err(refusal) => {
            permission::refuse(session, request, refusal);
            Ok(Reply::Answered)
        }
    }
}

impl<'a> Session<'a> {
    #[inline]
    fn admit(self, frame: Frame, visitor: Visitor, frame_bytes: usize) -> Request {
        let bytes = frame_bytes + frame.fields.len() * 64 + REQUEST_OVERHEAD_BYTES;
        let charge = Cell::new(Some(self.connection.requests.charge(bytes)));
        let (read_at, has_waited) = (self.connection.last_active(), Cell::new(false));
        Request { frame: frame.into_owned(), visitor, charge, bytes, read_at, has_waited }
    }

    /// For a request that has been [screened](permission::screen).
    fn start(self, frame: Frame, visitor: Visitor, frame_bytes: usize, in_flight: &InFlight<'a>) {
        if frame.is_one_way() && table::LISTINGS.contains(&frame.code) {
            return;
        }
        let request = self.admit(frame, visitor, frame_bytes);
        let serving = async move {
            // A small request can have a large reply.
            self.connection.replies.room_for(0).await;
            let outcome = handle(self, &request).await;
            Asker::of(&request).answer(self.connection, outcome, request.read_at, request.has_waited.get());
        };
        debug_assert!(
            size_of_val(&serving) <= REQUEST_OVERHEAD_BYTES,
            "box a handler: {}",
            size_of_val(&serving)
        );
        in_flight.add(serving);
    }

    /// For a request that has waited.
    fn check_standing(self) -> Result<(), Refusal> {
        if self.warden.is_revoked(&self.connection.passport) {
            return Err(Refusal::new(
                response::NO_PERMISSION,
                "a permission of this connection has been revoked",
            ));
        }
        Ok(())
    }
}

impl Client for Connection {
    fn check_transaction(&self, check: rmq_broker::TransactionCheck) {
        waits::check_transaction(self, check);
    }

    fn rebalance(&self, group: &Arc<str>) {
        // A client that is this far behind in its reading will rebalance on its own timer.
        if self.outbox().admit_notice() {
            self.outbox().write(|out| {
                FrameWriter::one_way(out, Encoding::Json, request::NOTIFY_CONSUMER_IDS_CHANGED, 0)
                    .field("consumerGroup", group)
                    .finish(&[]);
            });
            self.wake();
        }
    }

    fn peer(&self) -> SocketAddr {
        self.peer
    }

    fn introduction(&self) -> Introduction {
        self.introduction.get()
    }

    fn ask(&self, question: Question) -> LocalBoxFuture<'_, Option<Frame<'static>>> {
        Box::pin(questions::ask(self, question))
    }

    fn take_reply(&self, record: Vec<u8>) -> LocalBoxFuture<'_, Handover> {
        Box::pin(request_reply::push(self, record))
    }
}
