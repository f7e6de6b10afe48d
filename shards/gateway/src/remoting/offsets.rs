//! Requests 14, 15 and 29 to 32. Like RocketMQ, those that only ask treat an unknown queue as an empty one.

use rmq_broker::{Boundary, BrokerError, Queue};
use rmq_wire::code::{request, response};
use rmq_wire::frame::FieldError;

use super::reply::{Outcome, Refusal, Reply};
use super::{Request, Session};

fn queue(session: Session, request: &Request) -> Result<Result<Queue, BrokerError>, FieldError> {
    Ok(session.core.queue(request.required("topic")?, request.number("queueId")?))
}

fn offset(offset: u64) -> Outcome {
    Ok(Reply::Number("offset", offset as i64))
}

/// RocketMQ 4 clients take any error here for "not found", and may jump to the queue's end. So it has no other failure.
pub(super) async fn group_offset(session: Session<'_>, request: &Request) -> Outcome {
    let group = request.required("consumerGroup")?;
    let found = match queue(session, request)? {
        Ok(queue) => session.core.group_offset(group, queue, from_start(request)).await,
        Err(_) => None,
    };
    offset(found.ok_or_else(not_found)?)
}

pub(super) fn from_start(request: &Request) -> bool {
    request.boolean("setZeroIfNotFound").unwrap_or(true)
}

pub(super) fn not_found() -> Refusal {
    Refusal::new(response::QUERY_NOT_FOUND, "the group has no offset in this queue")
}

pub(super) async fn commit(session: Session<'_>, request: &Request) -> Outcome {
    let offset = to_commit(request)?;
    session.core.commit_offset(request.required("consumerGroup")?, queue(session, request)??, offset).await?;
    Ok(Reply::Done)
}

pub(super) fn to_commit(request: &Request) -> Result<u64, Refusal> {
    u64::try_from(request.number::<i64>("commitOffset")?)
        .map_err(|_| Refusal::new(response::INVALID_PARAMETER, "commitOffset must not be negative"))
}

pub(super) async fn bound(session: Session<'_>, request: &Request) -> Outcome {
    let Ok(queue) = queue(session, request)? else { return offset(0) };
    let bounds = session.core.bounds(queue).await;
    offset(if request.code == request::GET_MIN_OFFSET { bounds.min_offset } else { bounds.max_offset })
}

pub(super) async fn at_time(session: Session<'_>, request: &Request) -> Outcome {
    let time_ms = request.number("timestamp")?;
    let Ok(queue) = queue(session, request)? else { return offset(0) };
    offset(session.core.offset_at_time(queue, time_ms, boundary(request)).await?)
}

pub(super) fn boundary(request: &Request) -> Boundary {
    let upper = request.field("boundaryType").is_some_and(|boundary| boundary.eq_ignore_ascii_case("UPPER"));
    if upper { Boundary::Upper } else { Boundary::Lower }
}

pub(super) async fn earliest_time(session: Session<'_>, request: &Request) -> Outcome {
    let time_ms = match queue(session, request)? {
        Ok(queue) => session.core.earliest_store_time(queue).await?,
        Err(_) => None,
    };
    Ok(Reply::Number("timestamp", time_ms.unwrap_or(-1)))
}
