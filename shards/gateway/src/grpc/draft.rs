//! Checks one sent message, and writes its properties as RocketMQ's proxy does, so that any client can read them.

use rmq_wire::grpc::property::{BORN_HOST, MESSAGE_GROUP, TRACE_CONTEXT, is_reserved};
use rmq_wire::grpc::{Code, MessageType, SentMessage, Status};
use rmq_wire::message::property::{self, push};

use super::backend::Answer;
use super::call::Fault;

/// As in RocketMQ.
const USER_PROPERTIES_MAX: usize = 128;
const USER_BYTES_MAX: usize = 16 << 10;
const GROUP_BYTES_MAX: usize = 63;
const RECOVERY_SECONDS_MAX: i64 = 3600;
/// For the id, the born host and the trace context.
const FIELD_BYTES_MAX: usize = 1024;

/// By what the message asks for, whatever it calls itself.
pub(super) fn kind(message: &SentMessage) -> Answer<MessageType> {
    if !message.lite_topic.is_empty() || message.kind == MessageType::Lite {
        if message.priority.is_some() {
            let text = "a message with a lite topic cannot have a priority";
            return Err(Status::new(Code::MessagePropertyConflictWithType, text));
        }
        return check_plain(message, "a lite topic").map(|()| MessageType::Lite);
    }
    if message.priority.is_some() || message.kind == MessageType::Priority {
        return match message.priority {
            Some(0..) => check_plain(message, "a priority").map(|()| MessageType::Priority),
            _ => Err(Status::new(Code::BadRequest, "give the message a priority of 0 or more")),
        };
    }
    Ok(match (message.kind, message.deliver_at) {
        (MessageType::Transaction, Some(_)) => {
            let text = "a transactional message cannot have a delivery time";
            return Err(Status::new(Code::MessagePropertyConflictWithType, text));
        }
        (MessageType::Transaction, None) => MessageType::Transaction,
        (_, Some(_)) => MessageType::Delay,
        _ if message.group.is_empty() => MessageType::Normal,
        _ => MessageType::Fifo,
    })
}

fn check_plain(message: &SentMessage, what: &str) -> Answer<()> {
    if message.group.is_empty() && message.deliver_at.is_none() && message.kind != MessageType::Transaction {
        return Ok(());
    }
    let text = format!("a message with {what} cannot have a message group, a delivery time or a transaction");
    Err(Status::new(Code::MessagePropertyConflictWithType, text))
}

pub(super) fn properties(message: &SentMessage, body_bytes_max: usize) -> Result<String, Fault> {
    check_body(message.body.len(), body_bytes_max)?;
    let mut out = String::with_capacity(256);
    push_user_parts(&mut out, message)?;

    if message.id.is_empty() {
        return Err(Status::new(Code::IllegalMessageId, "the message has no id; give it one").into());
    }
    for (name, value, code, what, bytes_max) in [
        (property::UNIQ_KEY, message.id, Code::IllegalMessageId, "the message id", FIELD_BYTES_MAX),
        (MESSAGE_GROUP, message.group, Code::IllegalMessageGroup, "the message group", GROUP_BYTES_MAX),
        (BORN_HOST, message.born_host.trim(), Code::BadRequest, "the born host", FIELD_BYTES_MAX),
        (TRACE_CONTEXT, message.trace_context, Code::BadRequest, "the trace context", FIELD_BYTES_MAX),
    ] {
        if value.len() > bytes_max {
            return Err(Status::new(
                code,
                format!("{what} has {} bytes; keep it to {bytes_max}", value.len()),
            )
            .into());
        }
        if !value.is_empty() {
            push(&mut out, name, word(value, code, what)?);
        }
    }
    if !message.lite_topic.is_empty() {
        push(&mut out, property::LITE_TOPIC, message.lite_topic);
    }
    if let Some(priority) = message.priority {
        push(&mut out, property::PRIORITY, &priority.to_string());
    }
    if let Some(time) = message.deliver_at {
        push(&mut out, property::TIMER_DELIVER_MS, &time.millis().to_string());
    }
    if message.kind == MessageType::Transaction {
        push(&mut out, property::TRAN_MSG, "true");
        // The API has no producer groups, so whoever sends to the topic may be asked.
        push(&mut out, property::PGROUP, message.topic);
        match message.recover_after.map(|time| time.seconds) {
            None => {}
            Some(seconds @ 0..=RECOVERY_SECONDS_MAX) => {
                push(&mut out, property::CHECK_IMMUNITY_TIME_IN_SECONDS, &seconds.to_string());
            }
            Some(_) => {
                let text =
                    format!("the transaction's recovery time must be from 0 to {RECOVERY_SECONDS_MAX} s");
                return Err(Status::new(Code::BadRequest, text).into());
            }
        }
    }
    Ok(out)
}

fn check_body(bytes: usize, bytes_max: usize) -> Answer<()> {
    if bytes > bytes_max {
        let text = format!(
            "the body has {bytes} bytes, and maxMessageSize is {bytes_max}; send less, or raise that setting"
        );
        return Err(Status::new(Code::MessageBodyTooLarge, text));
    }
    Ok(())
}

/// The user's properties, the tag and the keys, which share a limit.
fn push_user_parts(out: &mut String, message: &SentMessage) -> Result<(), Fault> {
    let mut user_bytes = 0;
    let mut count = |bytes: usize| {
        user_bytes += bytes;
        if user_bytes <= USER_BYTES_MAX {
            return Ok(());
        }
        let text = format!("keep the properties, the tag and the keys to {USER_BYTES_MAX} bytes in all");
        Err(Status::new(Code::MessagePropertiesTooLarge, text))
    };
    for (index, pair) in message.user_properties().enumerate() {
        let (name, value) = pair?;
        count(name.len() + value.len())?;
        if index == USER_PROPERTIES_MAX {
            let text = format!("a message may have {USER_PROPERTIES_MAX} properties");
            return Err(Status::new(Code::MessagePropertiesTooLarge, text).into());
        }
        if is_reserved(name) {
            let text = format!("the property {name} is RocketMQ's own; choose another name");
            return Err(Status::new(Code::IllegalMessagePropertyKey, text).into());
        }
        if has_control(name) || has_control(value) {
            let text =
                format!("the property {name:?} has a control character in its name or value; remove it");
            return Err(Status::new(Code::IllegalMessagePropertyKey, text).into());
        }
        push(out, name, value);
    }
    if !message.tag.is_empty() {
        count(message.tag.len())?;
        if message.tag.contains('|') {
            return Err(Status::new(Code::IllegalMessageTag, "the tag has a |; remove it").into());
        }
        push(out, property::TAGS, word(message.tag, Code::IllegalMessageTag, "the tag")?);
    }
    let mut keys = String::new();
    for key in message.keys() {
        let key = key?;
        count(key.len().max(1))?;
        if !key.is_empty() {
            keys.extend([
                if keys.is_empty() { "" } else { " " },
                word(key, Code::IllegalMessageKey, "a key")?,
            ]);
        }
    }
    if !keys.is_empty() {
        push(out, property::KEYS, &keys);
    }
    Ok(())
}

fn word<'a>(text: &'a str, code: Code, what: &str) -> Answer<&'a str> {
    if text.trim_start().is_empty() || has_control(text) {
        return Err(Status::new(
            code,
            format!("{what} is blank or has a control character; use printable text"),
        ));
    }
    Ok(text)
}

fn has_control(text: &str) -> bool {
    if text.is_ascii() {
        text.bytes().any(|byte| byte.is_ascii_control())
    } else {
        text.contains(char::is_control)
    }
}
