//! The messages of a `SendMessageRequest`, read in place. Reading allocates nothing, whatever the bytes say.

use super::field::{Malformed, fields, repeated};
use super::{Encoding, MessageType, Time};

/// A text that the sender left out is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct SentMessage<'a> {
    pub topic: &'a str,
    pub body: &'a [u8],
    pub tag: &'a str,
    pub id: &'a str,
    /// `None` for one that the API did not have when this was written.
    pub encoding: Option<Encoding>,
    pub kind: MessageType,
    pub born_at: Option<Time>,
    pub born_host: &'a str,
    pub deliver_at: Option<Time>,
    pub group: &'a str,
    pub trace_context: &'a str,
    /// When to ask for a transaction's verdict.
    pub recover_after: Option<Time>,
    pub lite_topic: &'a str,
    pub priority: Option<i32>,
    whole: &'a [u8],
    system: &'a [u8],
}

pub fn sent_messages(request: &[u8]) -> impl Iterator<Item = Result<SentMessage<'_>, Malformed>> {
    repeated(request, 1).map(|message| SentMessage::decode(message?.bytes()?))
}

impl<'a> SentMessage<'a> {
    fn decode(whole: &'a [u8]) -> Result<Self, Malformed> {
        let mut message = Self { whole, encoding: Some(Encoding::Unspecified), ..Self::default() };
        for field in fields(whole) {
            match field? {
                (1, topic) => message.topic = pair(topic.bytes()?)?.1,
                (3, system) => message.system = system.bytes()?,
                (4, body) => message.body = body.bytes()?,
                _ => {}
            }
        }
        for field in fields(message.system) {
            match field? {
                (1, tag) => message.tag = tag.text()?,
                (3, id) => message.id = id.text()?,
                (5, encoding) => message.encoding = encoding.int32()?.try_into().ok(),
                (6, kind) => message.kind = kind.int32()?.try_into().map_err(|_| Malformed)?,
                (7, time) => message.born_at = Some(time.time()?),
                (8, host) => message.born_host = host.text()?,
                (11, time) => message.deliver_at = Some(time.time()?),
                (17, group) => message.group = group.text()?,
                (18, context) => message.trace_context = context.text()?,
                (19, time) => message.recover_after = Some(time.time()?),
                (21, topic) => message.lite_topic = topic.text()?,
                (22, priority) => message.priority = Some(priority.int32()?),
                _ => {}
            }
        }
        Ok(message)
    }

    pub fn keys(&self) -> impl Iterator<Item = Result<&'a str, Malformed>> + use<'a> {
        repeated(self.system, 2).map(|key| key?.text())
    }

    pub fn user_properties(&self) -> impl Iterator<Item = Result<(&'a str, &'a str), Malformed>> + use<'a> {
        repeated(self.whole, 2).map(|entry| pair(entry?.bytes()?))
    }
}

/// The texts 1 and 2 of a resource or a map's entry.
fn pair(message: &[u8]) -> Result<(&str, &str), Malformed> {
    let mut pair = ("", "");
    for field in fields(message) {
        match field? {
            (1, first) => pair.0 = first.text()?,
            (2, second) => pair.1 = second.text()?,
            _ => {}
        }
    }
    Ok(pair)
}
