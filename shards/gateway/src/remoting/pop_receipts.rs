//! Acks and changes of invisible time: requests 200051, 200151 and 200053.

use std::time::Duration;

use rmq_broker::{BrokerError, Handle};
use rmq_wire::body::{self, BatchAck, BatchAckMessageRequestBody};
use rmq_wire::code::response;
use rmq_wire::header::{ORDERED_REVIVE_QUEUE, ReceiptHeader};
use rmq_wire::{lite, name};

use super::pop::lease_fields;
use super::reply::{Outcome, Refusal, Reply};
use super::{Request, Session};

const BATCH_ACKS_MAX: usize = 4096;
/// What an ack takes on its way to its shard. In the request it may be one bit.
const ACK_BYTES: usize = 256;

/// For a message of a lite topic, whatever queue of the parent the request names.
fn light_queue(request: &Request) -> Result<Option<String>, Refusal> {
    let Some(lite_topic) = request.field("liteTopic").filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    let parent = request.required("topic")?;
    name::check_topic(parent).map_err(BrokerError::from)?;
    lite::check(lite_topic, lite::NAME_BYTES_MAX).map_err(|error| BrokerError::Lite(error.into()))?;
    Ok(Some(lite::light_queue(parent, lite_topic)))
}

fn handle<'a>(request: &'a Request, light_queue: &'a Option<String>) -> Result<(Handle<'a>, i32), Refusal> {
    let ReceiptHeader { group, topic, queue_id, offset, popped_at_ms, revive_queue_id } =
        ReceiptHeader::decode(request)?;
    let (topic, queue_id) = light_queue.as_deref().map_or((topic, queue_id), |name| (name, 0));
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
    let light_queue = light_queue(request)?;
    session.core.ack(handle(request, &light_queue)?.0).await.map_err(refusal)?;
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
    let light_queue = light_queue(request)?;
    let (handle, revive_queue_id) = handle(request, &light_queue)?;
    let invisible = Duration::from_millis(request.number("invisibleTime")?);
    let excused = request.boolean("suspend").unwrap_or(false);
    let renewal = session.core.change_invisible_time(handle, invisible, excused).await.map_err(refusal)?;
    let fields = lease_fields(renewal.popped_at_ms, renewal.invisible_ms, revive_queue_id);
    Ok(Reply::Fields { code: response::SUCCESS, fields, body: Vec::new() })
}
