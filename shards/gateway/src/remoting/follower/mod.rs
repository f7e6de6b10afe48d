//! What a follower does with each request: serve it, pass it to the master, or refuse it.

mod envoy;
mod relay;

use std::rc::Rc;

pub(crate) use envoy::stand_by;
pub(super) use envoy::write_send;
pub(super) use relay::Relay;
use rmq_broker::{BrokerError, Core};
use rmq_wire::body::{self, HeartbeatData};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{Frame, FrameError};

use super::reply::{Asker, Outcome, Refusal, Reply};
use super::{Request, Session, permission};
use crate::in_flight::InFlight;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Nothing,
    /// It stores a message.
    Send,
    /// It changes topics, groups, users or quotas, or resets offsets.
    Catalog,
    /// It reads or changes consumers' progress, or a wait. A slave serves some of these while the master is away.
    State,
    /// The same, and the master may hold it.
    Poll,
    /// The master must know the producer, to check its transactions and bring it replies.
    Introduction,
}

fn need(frame: &Frame) -> Need {
    use request::*;
    match widened(frame.code, frame.encoding) {
        SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE | SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => {
            Need::Send
        }
        UPDATE_AND_CREATE_TOPIC | DELETE_TOPIC_IN_BROKER | SET_MESSAGE_REQUEST_MODE => Need::Catalog,
        UPDATE_AND_CREATE_TOPIC_LIST | UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => Need::Catalog,
        INVOKE_BROKER_TO_RESET_OFFSET | UPDATE_AND_CREATE_STATIC_TOPIC => Need::Catalog,
        UPDATE_AND_CREATE_SUBSCRIPTIONGROUP | DELETE_SUBSCRIPTIONGROUP => Need::Catalog,
        AUTH_CREATE_USER..=AUTH_DELETE_USER | AUTH_CREATE_ACL..=AUTH_DELETE_ACL | UPDATE_QUOTA => {
            Need::Catalog
        }
        QUERY_CONSUMER_OFFSET | UPDATE_CONSUMER_OFFSET | LOCK_BATCH_MQ | UNLOCK_BATCH_MQ => Need::State,
        CONSUMER_SEND_MSG_BACK | END_TRANSACTION | RESUME_CHECK_HALF_MESSAGE | RECALL_MESSAGE => Need::State,
        ACK_MESSAGE | BATCH_ACK_MESSAGE | CHANGE_MESSAGE_INVISIBLETIME | PEEK_MESSAGE | POLLING_INFO => {
            Need::State
        }
        REDRIVE_DEAD_LETTERS => Need::Catalog,
        SYNC_LITE_TOPICS | GET_BROKER_LITE_INFO..=TRIGGER_LITE_DISPATCH => Need::State,
        POP_MESSAGE | NOTIFICATION | POP_LITE_TOPICS | AWAIT_LITE_TOPICS => Need::Poll,
        // A client with a consumer greets every member of the group itself. One without greets only its master.
        HEART_BEAT
            if body::decode::<HeartbeatData>(&frame.body)
                .is_ok_and(|beat| beat.consumer_data_set.is_empty()) =>
        {
            Need::Introduction
        }
        _ => Need::Nothing,
    }
}

/// Starts the request in `bytes`, which is one whole frame.
pub(super) fn start<'a>(
    session: Session<'a>,
    relay: &'a Relay,
    bytes: &[u8],
    in_flight: &InFlight<'a>,
) -> Result<(), FrameError> {
    let (frame, core) = (Frame::decode(bytes)?, session.core);
    let Some(visitor) = permission::screen(session, &frame, bytes) else { return Ok(()) };
    let need = need(&frame);
    if frame.code == request::RELAYED_CLIENT {
        relay.forbid();
    }
    if frame.code == request::UNREGISTER_CLIENT {
        relay.tell(bytes);
    }
    let is_for_master = match need {
        Need::Nothing | Need::Catalog => false,
        Need::Send | Need::Introduction => core.settings().standby.is_elected,
        Need::State if frame.code == request::QUERY_CONSUMER_OFFSET => core.may_have_master(),
        Need::State | Need::Poll => core.settings().standby.is_elected || core.master_address().is_some(),
    };
    if is_for_master && relay.is_allowed() {
        relay.start(session, (frame, visitor), bytes, need, in_flight);
    } else if let Some(refusal) = refusal(core, &frame, need) {
        Asker::of(&frame).refuse(session.connection, refusal);
    } else {
        session.start(frame, visitor, bytes.len(), in_flight);
    }
    Ok(())
}

/// For a request that the master has certainly not seen.
async fn without_master(session: Session<'_>, request: &Request, need: Need) -> Outcome {
    match refusal(session.core, request, need) {
        Some(refusal) => Err(refusal),
        // The master may have a later offset, and RocketMQ 4 clients take a refusal for "none". Silence makes them ask again.
        None if request.code == request::QUERY_CONSUMER_OFFSET && session.core.may_have_master() => {
            Ok(Reply::Answered)
        }
        None => super::handle(session, request).await,
    }
}

/// Under RocketMQ's codes, which differ by request. The broker refuses the other writes itself.
fn refusal(core: &Rc<Core>, frame: &Frame, need: Need) -> Option<Refusal> {
    let settings = &core.settings().standby;
    let code = match (need, frame.code) {
        (Need::Send, _) if settings.is_elected || settings.acting_master => response::SERVICE_NOT_AVAILABLE,
        (Need::Send, _) => response::SYSTEM_BUSY,
        (Need::Catalog, _) => response::SYSTEM_ERROR,
        (Need::State, request::END_TRANSACTION) if core.is_acting_master() && settings.remote_escape => {
            return None;
        }
        (Need::State, request::END_TRANSACTION | request::RECALL_MESSAGE) => response::SLAVE_NOT_AVAILABLE,
        _ => return None,
    };
    let error = BrokerError::NotMaster;
    Some(match core.master_address() {
        Some(master) => Refusal::new(code, format!("{error} (the master is {master})")),
        None => Refusal::new(code, format!("{error} (it has no link to a master now)")),
    })
}

/// The master's side of [`envoy`]: a parcel, or word that there are no more.
pub(super) async fn take_back(session: Session<'_>, request: &Request) -> Outcome {
    if request.body.is_empty() {
        session.core.note_handed_back(request.number("brokerId")?);
    } else {
        session.core.take_back(&request.body).await?;
    }
    Ok(Reply::Done)
}
