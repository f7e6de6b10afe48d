//! A message that the caller may be shown. There is no other way for a handler to get one.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use rmq_broker::{Examined, Standing};
use rmq_guard::access::Resource;
use rmq_wire::message::{Message, position_in_offset_id, property, push_offset_id, sys_flag};
use rmq_wire::name::UNDECIDED_TOPIC;
use serde_json::{Value, json};

use crate::console::permission::{READ, need};
use crate::console::refusal::Refusal;
use crate::console::request::Request;

const PREVIEW_CHARACTERS: usize = 160;
const BODY_BYTES_MAX: usize = 256 << 10;
/// Inflating takes the control thread's time, so a list does little of it.
const PREVIEW_INFLATED_MAX: usize = 64 << 10;
const BODY_INFLATED_MAX: usize = 4 << 20;
const KEYS_MAX: usize = 8;

pub(super) struct Shown(Examined);

/// The position in an offset id.
pub(super) fn position(id: &str) -> Result<u64, Refusal> {
    let position = position_in_offset_id(id).filter(|_| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    position.ok_or_else(|| {
        Refusal::invalid("an offset id has 32 or 56 hex digits; search its topic for any other id")
    })
}

pub(super) fn id_of(message: &Message) -> String {
    let mut id = Vec::new();
    push_offset_id(&mut id, message.store_host, message.position);
    String::from_utf8_lossy(&id).into()
}

impl Shown {
    /// `None` if there is no message there. One that is found is checked against its own topic.
    pub async fn fetch(request: &Request<'_>, position: u64) -> Result<Option<Self>, Refusal> {
        let found = request.on_core(async move |agent| Ok(agent.core.examine(position).await?)).await?;
        let Some(found) = found.map(Self) else { return Ok(None) };
        let (message, stored_in) = (found.message(), found.message().topic.to_owned());
        // A transaction that was set aside still counts as its own topic's.
        let real = message.property(property::REAL_TOPIC).filter(|_| message.topic == UNDECIDED_TOPIC);
        request.allow(need(READ, Resource::Topic(real.unwrap_or(message.topic))))?;
        let count = async move |agent: rmq_gateway::Agent| {
            agent.await_turn(&stored_in).await?;
            agent.note_read("View", &stored_in, &found.0.message);
            Ok(Some(found))
        };
        request.on_core(count).await
    }

    /// For a list, in which a message that the caller may not read is as one that has gone.
    pub async fn if_allowed(request: &Request<'_>, position: u64) -> Result<Option<Self>, Refusal> {
        Self::fetch(request, position)
            .await
            .or_else(|refusal| refusal.denial.as_ref().map(|_| None).ok_or(refusal))
    }

    /// Another broker's id may have a position that this one has too.
    pub async fn by_id(request: &Request<'_>, id: &str) -> Result<Self, Refusal> {
        let found = Self::fetch(request, position(id)?).await?;
        found.filter(|it| id_of(&it.message()).eq_ignore_ascii_case(id)).ok_or_else(|| {
            Refusal::missing(
                "no message has this offset id: it has expired, is another broker's, or was a timer or a transaction \
                 that has been delivered since. Search its topic by key or unique id",
            )
        })
    }

    pub fn message(&self) -> Message<'_> {
        Message::decode(&mut &self.0.message[..]).expect("a stored message")
    }

    pub fn standing(&self) -> Standing {
        self.0.standing
    }

    /// `None` for a compressed body that is broken, or too large.
    fn plain_body(&self, inflated_max: usize) -> Option<Cow<'_, [u8]>> {
        match self.message() {
            Message { sys_flag, body, .. } if sys_flag & sys_flag::COMPRESSED == 0 => Some(body.into()),
            Message { sys_flag, body, .. } => {
                rmq_guard::mask::inflate(body, sys_flag, inflated_max).ok().map(Cow::from)
            }
        }
    }

    pub fn summary(&self) -> Value {
        let (message, body) = (self.message(), self.plain_body(PREVIEW_INFLATED_MAX));
        let text = body.as_deref().and_then(|body| text(body, 4 * PREVIEW_CHARACTERS));
        let keys = message.property(property::KEYS).unwrap_or_default().split_whitespace().take(KEYS_MAX);
        let (state, due_ms, checks) = match self.standing() {
            Standing::Queued => ("queued", None, None),
            Standing::Timer { due_ms } => ("timer", Some(due_ms), None),
            Standing::Half { check_at_ms, check_count } => ("half", Some(check_at_ms), Some(check_count)),
        };
        json!({
            "id": id_of(&message),
            "uniqueId": message.property(property::UNIQ_KEY),
            "topic": message.topic,
            "originTopic": message.property(property::RETRY_TOPIC),
            "queue": message.queue_id,
            "offset": due_ms.is_none().then_some(message.queue_offset),
            "shard": self.0.shard,
            "state": state,
            "dueMs": due_ms,
            "checks": checks,
            "producerGroup": message.property(property::PGROUP),
            "storedMs": message.stored_at_ms,
            "tag": message.property(property::TAGS),
            "keys": Vec::from_iter(keys),
            "failures": message.reconsume_times,
            "bodyBytes": message.body.len(),
            "preview": text.map(|text| String::from_iter(text.chars().take(PREVIEW_CHARACTERS))),
        })
    }

    pub fn properties(&self) -> BTreeMap<&str, &str> {
        property::pairs(self.message().properties).collect()
    }

    pub fn body(&self) -> Value {
        let (message, plain) = (self.message(), self.plain_body(BODY_INFLATED_MAX));
        let body = plain.as_deref().unwrap_or(message.body);
        let text = plain.as_deref().and_then(|body| text(body, BODY_BYTES_MAX));
        json!({
            "text": text,
            "base64": text.is_none().then(|| BASE64_STANDARD.encode(&body[..body.len().min(BODY_BYTES_MAX)])),
            "bytes": body.len(),
            "isCut": body.len() > BODY_BYTES_MAX,
            "isInflated": matches!(plain, Some(Cow::Owned(_))),
        })
    }
}

/// The start of `bytes`, in whole characters, if it is UTF-8 with no NUL.
fn text(bytes: &[u8], bytes_max: usize) -> Option<&str> {
    let start = &bytes[..bytes.len().min(bytes_max)];
    let text = match str::from_utf8(start) {
        Err(error) if error.error_len().is_none() && start.len() < bytes.len() => {
            str::from_utf8(&start[..error.valid_up_to()])
        }
        whole => whole,
    };
    text.ok().filter(|text| !text.contains('\0'))
}

#[test]
fn text_is_cut_between_characters_and_bytes_are_not_text() {
    assert_eq!(text("订单".as_bytes(), 4), Some("订"));
    assert_eq!(text(&"订单".as_bytes()[..4], 4), None);
    assert_eq!([text(b"a\xFFb", 9), text(b"a\0b", 9), text(b"", 9)], [None, None, Some("")]);
}
