//! RocketMQ's Remoting protocol. To add a request, write its handler and give it a line in [`handle`].

mod admin;
mod clients;
mod follower;
mod listing;
mod lookup;
mod offsets;
mod pop;
mod pop_assignment;
mod pop_receipts;
mod pull;
mod reader;
mod replicas;
mod reply;
mod request_reply;
mod room;
mod send;
mod waits;

use std::cell::Cell;
use std::net::SocketAddr;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use follower::Relay;
pub(crate) use follower::stand_by;
use futures_util::future::LocalBoxFuture;
pub(crate) use listing::Snapshots;
use reply::{Asker, Outcome, Refusal, Reply};
use rmq_broker::{Client, ConnectionId, Core, Handover};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{Encoding, Frame, FrameWriter};

use crate::connection::{Connection, InFlight};
use crate::memory::Charge;

/// What a request costs beside its bytes: its decoded fields, and the future that serves it.
const REQUEST_OVERHEAD_BYTES: usize = 2 << 10;

/// What rocketmq-client-go v2 calls itself.
const GO_CLIENT_VERSION: i32 = 317;

/// A connection that speaks Remoting.
#[derive(Clone, Copy)]
struct Session<'a> {
    connection: &'a Connection,
    core: &'a Rc<Core>,
    id: ConnectionId,
    /// Only on a follower.
    relay: Option<&'a Relay>,
}

/// Any request but a send, which takes a shorter way through [`send`].
struct Request {
    frame: Frame<'static>,
    charge: Cell<Option<Charge>>,
    bytes: usize,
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
    let session = Session { connection, core, id: core.connect(connection.clone()), relay: relay.as_ref() };
    let in_flight = InFlight::default();
    connection.drive(&in_flight, reader::read_requests(session, &in_flight)).await;
    core.disconnect(session.id);
}

async fn handle(session: Session<'_>, request: &Request) -> Outcome {
    match request::widened(request.code, request.encoding) {
        request::PULL_MESSAGE | request::LITE_PULL_MESSAGE => pull::pull(session, request).await,

        // Boxed, since every pull and ack would otherwise carry the largest of these futures.
        request::POP_MESSAGE => Box::pin(pop::receive(session, request)).await,
        request::PEEK_MESSAGE => Box::pin(pop::peek(session, request)).await,
        request::NOTIFICATION => Box::pin(pop::notification(session, request)).await,
        request::POLLING_INFO => Box::pin(pop::polling_info(session, request)).await,
        request::ACK_MESSAGE => pop_receipts::ack(session, request).await,
        request::BATCH_ACK_MESSAGE => Box::pin(pop_receipts::batch_ack(session, request)).await,
        request::CHANGE_MESSAGE_INVISIBLETIME => {
            Box::pin(pop_receipts::change_invisible_time(session, request)).await
        }
        request::QUERY_ASSIGNMENT => Box::pin(pop_assignment::query(session, request)).await,
        request::SET_MESSAGE_REQUEST_MODE => Box::pin(pop_assignment::set_mode(session, request)).await,

        request::QUERY_CONSUMER_OFFSET => offsets::group_offset(session, request).await,
        request::UPDATE_CONSUMER_OFFSET => offsets::commit(session, request).await,
        request::GET_MIN_OFFSET | request::GET_MAX_OFFSET => offsets::bound(session, request).await,
        request::SEARCH_OFFSET_BY_TIMESTAMP => offsets::at_time(session, request).await,
        request::GET_EARLIEST_MSG_STORETIME => offsets::earliest_time(session, request).await,

        request::CONSUMER_SEND_MSG_BACK => waits::send_back(session, request).await,
        request::END_TRANSACTION => waits::end_transaction(session, request).await,
        request::RESUME_CHECK_HALF_MESSAGE => waits::resume_checks(session, request).await,
        request::RECALL_MESSAGE => waits::recall(session, request).await,

        request::QUERY_MESSAGE => lookup::by_key(session, request).await,
        request::VIEW_MESSAGE_BY_ID => lookup::by_position(session, request).await,

        request::SEND_REPLY_MESSAGE | request::SEND_REPLY_MESSAGE_V2 => {
            Box::pin(request_reply::reply(session, request)).await
        }

        request::HEART_BEAT => clients::heartbeat(session, request).await,
        request::UNREGISTER_CLIENT => clients::unregister(session, request).await,
        request::GET_CONSUMER_LIST_BY_GROUP => clients::consumer_list(session, request),
        request::CHECK_CLIENT_CONFIG => clients::check_config(session, request),
        request::LOCK_BATCH_MQ => clients::lock(session, request).await,
        request::UNLOCK_BATCH_MQ => clients::unlock(session, request).await,

        request::UPDATE_AND_CREATE_TOPIC => admin::put_topic(session, request).await,
        request::GET_TOPIC_CONFIG => admin::topic(session, request),
        // A table is dear to build, and only its reply's memory holds back a client that asks without end.
        request::GET_ALL_TOPIC_CONFIG | request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG if request.is_one_way() => {
            Ok(Reply::Done)
        }
        request::GET_ALL_TOPIC_CONFIG => listing::topics(session, request).await,
        request::DELETE_TOPIC_IN_BROKER => admin::delete_topic(session, request).await,
        request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => admin::put_group(session, request).await,
        request::GET_SUBSCRIPTIONGROUP_CONFIG => admin::group(session, request).await,
        request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG => listing::groups(session, request).await,
        request::DELETE_SUBSCRIPTIONGROUP => admin::delete_group(session, request).await,

        request::GET_BROKER_HA_STATUS => Box::pin(replicas::status(session)).await,
        request::GET_BROKER_EPOCH_CACHE => Box::pin(replicas::epochs(session)).await,
        request::HAND_BACK => Box::pin(follower::take_back(session, request)).await,
        // A broker asks the name servers for its group's members itself, and only a follower heeds the other notice.
        request::NOTIFY_MIN_BROKER_ID_CHANGE | request::RELAYED_CLIENT => Ok(Reply::Done),

        code => Err(Refusal::new(
            response::REQUEST_CODE_NOT_SUPPORTED,
            format!("request code {code} is not supported"),
        )),
    }
}

impl<'a> Session<'a> {
    #[inline]
    fn admit(self, frame: Frame, frame_bytes: usize) -> Request {
        let bytes = frame_bytes + frame.fields.len() * 64 + REQUEST_OVERHEAD_BYTES;
        let charge = Cell::new(Some(self.connection.requests.charge(bytes)));
        Request { frame: frame.into_owned(), charge, bytes }
    }

    fn start(self, frame: Frame, frame_bytes: usize, in_flight: &InFlight<'a>) {
        // We ask clients nothing that they answer.
        if frame.is_response() {
            return;
        }
        let request = self.admit(frame, frame_bytes);
        in_flight.add(async move {
            // A small request can have a large reply.
            self.connection.replies.room_for(0).await;
            let outcome = handle(self, &request).await;
            Asker::of(&request).answer(self.connection, outcome);
        });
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

    fn take_reply(&self, record: Vec<u8>) -> LocalBoxFuture<'_, Handover> {
        Box::pin(request_reply::push(self, record))
    }
}
