use std::net::SocketAddr;

use crate::frame::{FieldError, Frame, FrameWriter, is_true, parse_number};
use crate::message::{property, push_offset_id};

/// The header of requests 10 (long field names), 310 and 320 (one letter each).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendHeader<'a> {
    pub topic: &'a str,
    /// The topic that an auto-created one is modelled on.
    pub default_topic: &'a str,
    pub default_topic_queue_count: i32,
    /// A negative id asks for any queue.
    pub queue_id: i32,
    pub sys_flag: i32,
    pub born_at_ms: i64,
    pub flag: i32,
    pub properties: &'a str,
    pub reconsume_times: i32,
    /// The body is a series of [`BatchItem`](crate::message::batch::BatchItem)s.
    pub batch: bool,
}

impl<'a> SendHeader<'a> {
    pub fn decode(frame: &'a Frame) -> Result<Self, FieldError> {
        let mut header = Self::default();
        let (mut topic, mut queue_id) = (None, None);
        for (name, value) in frame.fields.iter().filter(|(_, value)| !value.is_empty()) {
            match &**name {
                "b" | "topic" => topic = Some(&**value),
                "c" | "defaultTopic" => header.default_topic = value,
                "d" | "defaultTopicQueueNums" => {
                    header.default_topic_queue_count = parse_number("defaultTopicQueueNums", value)?;
                }
                "e" | "queueId" => queue_id = Some(parse_number("queueId", value)?),
                "f" | "sysFlag" => header.sys_flag = parse_number("sysFlag", value)?,
                "g" | "bornTimestamp" => header.born_at_ms = parse_number("bornTimestamp", value)?,
                "h" | "flag" => header.flag = parse_number("flag", value)?,
                "i" | "properties" => header.properties = value,
                "j" | "reconsumeTimes" => header.reconsume_times = parse_number("reconsumeTimes", value)?,
                "m" | "batch" => header.batch = is_true(value),
                _ => {}
            }
        }
        // An empty topic goes on to the name check, whose refusal says more.
        header.topic = topic.unwrap_or_default();
        header.queue_id = queue_id.ok_or(FieldError::Missing("queueId"))?;
        Ok(header)
    }
}

/// The header that answers a stored send.
pub struct SendReply<'a> {
    pub store_host: SocketAddr,
    /// One for each message of the send.
    pub positions: &'a [u64],
    pub queue_id: u32,
    /// Of the first message.
    pub queue_offset: u64,
    pub region: &'a str,
    pub trace_on: bool,
}

impl SendReply<'_> {
    pub fn write(&self, frame: FrameWriter) {
        frame
            .plain_field("msgId", |out| {
                for (index, &position) in self.positions.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    push_offset_id(out, self.store_host, position);
                }
            })
            .number("queueId", self.queue_id)
            .number("queueOffset", self.queue_offset)
            .field(property::MSG_REGION, self.region)
            .field(property::TRACE_ON, if self.trace_on { "true" } else { "false" })
            .finish(&[]);
    }
}
