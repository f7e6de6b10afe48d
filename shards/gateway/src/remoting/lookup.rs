//! Requests 12 and 33: messages by key, and by offset id.

use async_lock::MutexGuard;
use rmq_broker::BrokerError;
use rmq_wire::code::response;
use rmq_wire::message::{Message, PROPERTIES_BYTES_MAX};

use super::quotas::await_turn;
use super::reply::{BODY_BYTES_MAX, Outcome, Refusal, Reply};
use super::{Request, Session};

/// RocketMQ's own cap, and the count that it uses for a unique key.
const COUNT_MAX: usize = 64;
const UNIQUE_KEY_COUNT: usize = 32;
const TAG_INDEX: &str = "T";

pub(super) async fn by_key(session: Session<'_>, request: &Request) -> Outcome {
    let (topic, key) = (request.required("topic")?, request.required("key")?);
    if key.len() > PROPERTIES_BYTES_MAX {
        return Err(Refusal::new(
            response::INVALID_PARAMETER,
            format!("a key has at most {PROPERTIES_BYTES_MAX} bytes"),
        ));
    }
    if request.field("indexType") == Some(TAG_INDEX) {
        let remark = "a look-up by tag is not supported; look up by key, or consume with a tag filter";
        return Err(Refusal::new(response::REQUEST_CODE_NOT_SUPPORTED, remark));
    }
    let stored_ms = request.number("beginTimestamp")?..=request.number("endTimestamp")?;
    let count_max = match request.boolean("_UNIQUE_KEY_QUERY") {
        Some(true) => UNIQUE_KEY_COUNT,
        _ => request.number::<usize>("maxNum")?.min(COUNT_MAX),
    };
    await_turn(session, request, (topic, ""), response::SYSTEM_BUSY).await?;
    let _turn = take_turn(session).await;
    let stamps = match session.core.find_by_key(topic, key, stored_ms, count_max).await {
        Err(BrokerError::NoTopic(_)) => Vec::new(),
        stamps => stamps?,
    };
    let Some(&newest) = stamps.first() else {
        return Err(Refusal::new(response::QUERY_NOT_FOUND, "no message has this key in this span of time"));
    };
    let mut messages = Vec::new();
    for stamp in stamps {
        let message = session.core.record_with_key(stamp.position, key).await?.unwrap_or_default();
        if messages.len() + message.len() > BODY_BYTES_MAX {
            break;
        }
        messages.extend_from_slice(&message);
    }
    session.warden.note_read(&request.visitor, "Query", (topic, ""), &messages);
    Ok(Reply::Query { newest, messages })
}

pub(super) async fn by_position(session: Session<'_>, request: &Request) -> Outcome {
    let position: i64 = request.number("offset")?;
    // Only the user's own quota can be known before the message is.
    await_turn(session, request, ("", ""), response::SYSTEM_BUSY).await?;
    let _turn = take_turn(session).await;
    let message = session.core.message_at(position as u64).await?.ok_or_else(|| {
        Refusal::new(response::SYSTEM_ERROR, format!("no message is stored at offset {position}"))
    })?;
    let topic = Message::decode(&mut &message[..]).map_or("", |message| message.topic);
    session.warden.note_read(&request.visitor, "View", (topic, ""), &message);
    Ok(Reply::Body(message))
}

/// The size of what will be found is unknown, so a core serves one look-up or listing at a time, to a client with room for a large reply.
pub(super) async fn take_turn<'a>(Session { connection, .. }: Session<'a>) -> MutexGuard<'a, ()> {
    loop {
        connection.replies.room_for(BODY_BYTES_MAX).await;
        let turn = connection.site.lookups.lock().await;
        if connection.replies.has_room(BODY_BYTES_MAX) {
            return turn;
        }
    }
}
