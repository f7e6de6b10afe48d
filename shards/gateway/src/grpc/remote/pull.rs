//! Reading by offset, and a group's offsets.

use std::time::{Duration, Instant};

use rmq_wire::code::{request, response};
use rmq_wire::frame::{Frame, FrameWriter};
use rmq_wire::header::pull_flag;

use super::{Remote, count_within, number};
use crate::grpc::backend::{Answer, Backend, Expression, Place, Pull, Pulled, Queue};
use crate::proxy::line::{REPLY_TIMEOUT, Trouble, successful};

async fn ask(
    remote: &Remote,
    queue: Queue<'_>,
    (code, wait): (i32, Duration),
    fields: impl FnOnce(FrameWriter) -> FrameWriter,
) -> Result<Frame<'static>, Trouble> {
    let write = |frame: FrameWriter| {
        fields(frame.field("topic", queue.topic).number("queueId", queue.id)).finish(&[])
    };
    remote.ask(&remote.consuming, queue.broker, (code, wait + REPLY_TIMEOUT), write).await
}

async fn read(remote: &Remote, pull: &Pull<'_>, wait: Duration) -> Answer<Pulled> {
    let reply = ask(remote, pull.queue, (request::PULL_MESSAGE, wait), |frame| {
        remote
            .on_behalf(frame, pull.visitor)
            .field("consumerGroup", pull.group)
            .number("queueOffset", pull.offset)
            .number("maxMsgNums", pull.count_max)
            .number(
                "sysFlag",
                pull_flag::HAS_SUBSCRIPTION | if wait.is_zero() { 0 } else { pull_flag::MAY_WAIT },
            )
            .number("commitOffset", 0)
            .number("suspendTimeoutMillis", wait.as_millis())
            .number("subVersion", 0)
            .field("expressionType", pull.expression.kind)
            .field("subscription", pull.expression.text)
    });
    let reply = reply.await?;
    Ok(match reply.code {
        response::PULL_OFFSET_MOVED => Pulled::Moved { nearest: number(&reply, "nextBeginOffset")? },
        response::SUCCESS | response::PULL_NOT_FOUND | response::PULL_RETRY_IMMEDIATELY => Pulled::Records {
            next_offset: number(&reply, "nextBeginOffset")?,
            records: reply.body.into_owned(),
        },
        _ => return Err(Trouble::refused(&reply).into()),
    })
}

pub(super) async fn pull(remote: &Remote, pull: &Pull<'_>, bytes_granted: usize) -> Answer<Pulled> {
    remote.filter(pull.expression)?;
    read(remote, &Pull { count_max: count_within(pull.count_max, bytes_granted), ..*pull }, Duration::ZERO)
        .await
}

/// Remoting waits only as part of a pull. The message that ends it is not kept, since no room is set aside for it.
pub(super) async fn await_message(remote: &Remote, pull: &Pull<'_>, until: Instant) -> Answer<()> {
    let any = Pull { count_max: 1, expression: Expression { kind: "TAG", text: "*" }, ..*pull };
    read(remote, &any, until.saturating_duration_since(Instant::now())).await.map(drop)
}

pub(super) async fn group_offset(remote: &Remote, group: &str, queue: Queue<'_>) -> Answer<Option<u64>> {
    let reply = ask(remote, queue, (request::QUERY_CONSUMER_OFFSET, Duration::ZERO), |frame| {
        frame.field("consumerGroup", group).field("setZeroIfNotFound", "false")
    });
    match reply.await? {
        reply if reply.code == response::QUERY_NOT_FOUND => Ok(None),
        reply => Ok(Some(number(&successful(reply)?, "offset")?)),
    }
}

pub(super) async fn commit_offset(remote: &Remote, group: &str, queue: Queue<'_>, offset: u64) -> Answer<()> {
    // A commit does not create its group.
    remote.group(group).await?;
    let reply = ask(remote, queue, (request::UPDATE_CONSUMER_OFFSET, Duration::ZERO), |frame| {
        frame.field("consumerGroup", group).number("commitOffset", offset)
    });
    Ok(successful(reply.await?).map(drop)?)
}

pub(super) async fn offset(remote: &Remote, queue: Queue<'_>, place: Place) -> Answer<u64> {
    let (code, time_ms) = match place {
        Place::First => (request::GET_MIN_OFFSET, 0),
        Place::End => (request::GET_MAX_OFFSET, 0),
        Place::Time(ms) => (request::SEARCH_OFFSET_BY_TIMESTAMP, ms),
    };
    let reply =
        ask(remote, queue, (code, Duration::ZERO), |frame| frame.number("timestamp", time_ms)).await?;
    Ok(number(&successful(reply)?, "offset")?)
}
