//! Acks and changes of invisible time: requests 200051, 200151 and 200053.

use std::time::Duration;

use rmq_broker::{BrokerError, Handle};
use rmq_wire::body::{self, BatchAck, BatchAckMessageRequestBody};
use rmq_wire::code::response;
use rmq_wire::header::{ORDERED_REVIVE_QUEUE, ReceiptHeader};

use super::pop::lease_fields;
use super::reply::{Outcome, Refusal, Reply};
use super::{Request, Session};

const BATCH_ACKS_MAX: usize = 4096;
/// What an ack takes on its way to its shard. In the request it may be one bit.
const ACK_BYTES: usize = 256;

fn handle(request: &Request) -> Result<(Handle<'_>, i32), Refusal> {
    if request.field("liteTopic").is_some_and(|topic| !topic.is_empty()) {
        return Err(BrokerError::Unsupported("lite topics").into());
    }
    let ReceiptHeader { group, topic, queue_id, offset, popped_at_ms, revive_queue_id } =
        ReceiptHeader::decode(request)?;
    let ordered = revive_queue_id == ORDERED_REVIVE_QUEUE;
    Ok((Handle { group, topic, queue_id, offset, popped_at_ms, ordered }, revive_queue_id))
}

/// RocketMQ gives a receipt for a queue that does not exist another code than a receive.
fn refusal(error: BrokerError) -> Refusal {
    match error {
        BrokerError::NoQueue { .. } => Refusal::new(response::MESSAGE_ILLEGAL, error),
        _ => error.into(),
    }
}

pub(super) async fn ack(session: Session<'_>, request: &Request) -> Outcome {
    session.core.ack(handle(request)?.0).await.map_err(refusal)?;
    Ok(Reply::Done)
}

/// Each ack takes effect by itself, and the reply is the first refusal, if there is one.
pub(super) async fn batch_ack(session: Session<'_>, request: &Request) -> Outcome {
    let BatchAckMessageRequestBody { acks } = body::decode(&request.body)?;
    let count = acks.iter().map(BatchAck::count).sum();
    if !(1..=BATCH_ACKS_MAX).contains(&count) {
        let code = if count == 0 { response::NO_MESSAGE } else { response::INVALID_PARAMETER };
        return Err(Refusal::new(code, format!("the batch has {count} acks; send 1 to {BATCH_ACKS_MAX}")));
    }
    let replies = &session.connection.replies;
    replies.room_for(count * ACK_BYTES).await;
    let _charge = replies.charge(count * ACK_BYTES);
    let mut started = Vec::with_capacity(count);
    for ack in &acks {
        let &BatchAck { ref group, ref topic, queue_id, popped_at_ms, revive_queue_id, .. } = ack;
        let ordered = revive_queue_id == ORDERED_REVIVE_QUEUE;
        let handle = |offset| Handle { group, topic, queue_id, offset, popped_at_ms, ordered };
        started.extend(ack.offsets().map(|offset| session.core.ack(handle(offset))));
    }
    let mut outcome = Ok(());
    for ack in started {
        outcome = outcome.and(ack.await);
    }
    outcome.map(|()| Reply::Done).map_err(refusal)
}

pub(super) async fn change_invisible_time(session: Session<'_>, request: &Request) -> Outcome {
    let (handle, revive_queue_id) = handle(request)?;
    let invisible = Duration::from_millis(request.number("invisibleTime")?);
    let excused = request.boolean("suspend").unwrap_or(false);
    let renewal = session.core.change_invisible_time(handle, invisible, excused).await.map_err(refusal)?;
    let fields = lease_fields(renewal.popped_at_ms, renewal.invisible_ms, revive_queue_id);
    Ok(Reply::Fields { code: response::SUCCESS, fields, body: Vec::new() })
}
