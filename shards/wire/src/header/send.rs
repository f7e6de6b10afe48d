use std::borrow::Cow;
use std::net::SocketAddr;

use crate::code::{request, response};
use crate::frame::{self, Encoding, FieldError, FrameError, FrameWriter, SignedFields, Text};
use crate::message::{property, push_hex, push_offset_id};

/// Requests 10 (long field names), 310 and 320 (one letter each). They are most of a broker's traffic,
/// so they are read straight from the header's bytes and not through a [`Frame`](frame::Frame).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SendFrame<'a> {
    pub code: i32,
    pub encoding: Encoding,
    pub opaque: i32,
    pub one_way: bool,
    pub header: Result<SendHeader<'a>, FieldError>,
    pub body: &'a [u8],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SendHeader<'a> {
    pub topic: Cow<'a, str>,
    /// A negative id asks for any queue.
    pub queue_id: i32,
    pub sys_flag: i32,
    pub born_at_ms: i64,
    pub flag: i32,
    pub properties: Cow<'a, str>,
    pub reconsume_times: i32,
    /// The body is a series of [`BatchItem`](crate::message::batch::BatchItem)s.
    pub batch: bool,
    default_topic: Text<'a>,
    default_topic_queue_count: Text<'a>,
    reconsume_times_max: Text<'a>,
}

/// Each field, at the place of its one-letter name in the alphabet.
type Fields<'a> = [Text<'a>; 13];

impl<'a> SendFrame<'a> {
    /// Decodes exactly one frame, as [`Frame::decode`](frame::Frame::decode) does. `None` if it is not a send,
    /// which does not say that it is well formed.
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Option<Self>, FrameError> {
        Self::decode_showing(bytes, |_, _| Some(()))
    }

    /// The same, and in the same pass it gathers what the signature covers.
    pub fn decode_signed(bytes: &'a [u8], signed: &mut SignedFields<'a>) -> Result<Option<Self>, FrameError> {
        Self::decode_showing(
            bytes,
            #[inline(always)]
            |name, value| signed.add(name, value),
        )
    }

    #[inline(always)]
    fn decode_showing(
        bytes: &'a [u8],
        mut show: impl FnMut(Text<'a>, Text<'a>) -> Option<()>,
    ) -> Result<Option<Self>, FrameError> {
        if frame::peek_code(bytes).is_some_and(|code| !is_send(code)) {
            return Ok(None);
        }
        let mut fields = Fields::default();
        let (head, body) = frame::scan(
            bytes,
            true,
            #[inline(always)]
            |name, value| {
                let letter = if let &[letter] = name.raw() { letter } else { short_name(name.raw()) };
                if let Some(field) = fields.get_mut(usize::from(letter.wrapping_sub(b'a'))) {
                    *field = value;
                }
                show(name, value)
            },
        )?;
        if !is_send(head.code) || head.flag & frame::FLAG_RESPONSE != 0 {
            return Ok(None);
        }
        let one_way = head.flag & frame::FLAG_ONE_WAY != 0;
        Ok(Some(Self {
            code: head.code,
            encoding: head.encoding,
            opaque: head.opaque,
            one_way,
            header: SendHeader::new(&fields),
            body,
        }))
    }
}

fn is_send(code: i32) -> bool {
    matches!(code, request::SEND_MESSAGE_V2 | request::SEND_BATCH_MESSAGE | request::SEND_MESSAGE)
}

fn short_name(name: &[u8]) -> u8 {
    match name {
        b"topic" => b'b',
        b"defaultTopic" => b'c',
        b"defaultTopicQueueNums" => b'd',
        b"queueId" => b'e',
        b"sysFlag" => b'f',
        b"bornTimestamp" => b'g',
        b"flag" => b'h',
        b"properties" => b'i',
        b"reconsumeTimes" => b'j',
        b"maxReconsumeTimes" => b'l',
        b"batch" => b'm',
        _ => 0,
    }
}

impl<'a> SendHeader<'a> {
    /// For the requests that have a send's fields but are not sends: 324 and 325.
    pub fn of_frame(frame: &'a frame::Frame) -> Result<Self, FieldError> {
        let mut fields = Fields::default();
        for (name, value) in &frame.fields {
            let letter = if let &[letter] = name.as_bytes() { letter } else { short_name(name.as_bytes()) };
            if let Some(field) = fields.get_mut(usize::from(letter.wrapping_sub(b'a'))) {
                *field = Text::Plain(value.as_bytes());
            }
        }
        Self::new(&fields)
    }

    #[inline(always)]
    fn new(fields: &Fields<'a>) -> Result<Self, FieldError> {
        let field = |letter: u8| fields[usize::from(letter - b'a')];
        if field(b'e').raw().is_empty() {
            return Err(FieldError::Missing("queueId"));
        }
        Ok(Self {
            // An empty topic goes on to the name check, whose refusal says more.
            topic: field(b'b').decode(),
            default_topic: field(b'c'),
            default_topic_queue_count: field(b'd'),
            reconsume_times_max: field(b'l'),
            queue_id: number("queueId", field(b'e'))?,
            sys_flag: number("sysFlag", field(b'f'))?,
            born_at_ms: number("bornTimestamp", field(b'g'))?,
            flag: number("flag", field(b'h'))?,
            properties: field(b'i').decode(),
            reconsume_times: number("reconsumeTimes", field(b'j'))?,
            batch: field(b'm').raw().eq_ignore_ascii_case(b"true"),
        })
    }

    /// For a send to a retry topic.
    pub fn reconsume_times_max(&self) -> Option<i32> {
        self.reconsume_times_max.integer()
    }

    /// For a topic that does not exist: the topic to model it on, and how many queues the client wants.
    pub fn template(&self) -> (Cow<'a, str>, u32) {
        (self.default_topic.decode(), self.default_topic_queue_count.integer().unwrap_or(0))
    }
}

/// An absent field is 0.
#[inline(always)]
fn number<T: TryFrom<i64> + Default>(name: &'static str, text: Text) -> Result<T, FieldError> {
    if text.raw().is_empty() {
        return Ok(T::default());
    }
    text.integer().ok_or_else(|| FieldError::not_a_number(name, &text.decode()))
}

/// Where a send was stored.
#[derive(Clone, Copy, Debug)]
pub struct SendReply<'a> {
    /// One for each message of the send.
    pub positions: &'a [u64],
    pub queue_id: u32,
    /// Of the first message.
    pub queue_offset: u64,
    pub recall_handle: Option<&'a str>,
}

/// Writes one broker's answers to stored sends.
pub struct SendReplier {
    store_host: SocketAddr,
    region: String,
    trace_on: bool,
    /// The usual answer, from its start to where its one position begins.
    usual_start: Vec<u8>,
}

impl SendReplier {
    pub fn new(store_host: SocketAddr, region: &str, trace_on: bool) -> Self {
        let mut usual_start = vec![0; frame::PREFIX_BYTES];
        let (region_json, version) = (serde_json::Value::from(region), frame::VERSION);
        let start = format!(
            r#"{{"code":0,"flag":1,"language":"JAVA","version":{version},"extFields":{{"MSG_REGION":{region_json},"TRACE_ON":"{trace_on}","msgId":""#
        );
        usual_start.extend_from_slice(start.as_bytes());
        push_offset_id(&mut usual_start, store_host, 0);
        usual_start.truncate(usual_start.len() - 2 * size_of::<u64>());
        Self { store_host, region: region.to_owned(), trace_on, usual_start }
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, encoding: Encoding, code: i32, opaque: i32, reply: SendReply) {
        let (Encoding::Json, response::SUCCESS, &[position], None) =
            (encoding, code, reply.positions, reply.recall_handle)
        else {
            return self.write_any(FrameWriter::response(out, encoding, code, opaque, None), reply);
        };
        let start = out.len();
        out.extend_from_slice(&self.usual_start);
        push_hex(out, position.to_be_bytes());
        out.extend_from_slice(br#"","queueId":""#);
        frame::push_integer(out, reply.queue_id);
        out.extend_from_slice(br#"","queueOffset":""#);
        frame::push_integer(out, reply.queue_offset);
        out.extend_from_slice(br#""},"opaque":"#);
        frame::push_integer(out, opaque);
        out.push(b'}');
        frame::fill_prefix(&mut out[start..], encoding, 0);
    }

    /// With one more field: a half message's `transactionId`, or an inner batch's `batchUniqId`.
    pub fn write_with(
        &self,
        out: &mut Vec<u8>,
        encoding: Encoding,
        code: i32,
        opaque: i32,
        reply: SendReply,
        (name, value): (&str, &str),
    ) {
        self.write_any(FrameWriter::response(out, encoding, code, opaque, None).field(name, value), reply);
    }

    fn write_any(&self, frame: FrameWriter, reply: SendReply) {
        reply
            .recall_handle
            .iter()
            .fold(frame, |frame, handle| frame.field("recallHandle", handle))
            .field(property::MSG_REGION, &self.region)
            .field(property::TRACE_ON, if self.trace_on { "true" } else { "false" })
            .plain_field("msgId", |out| {
                for (index, &position) in reply.positions.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    push_offset_id(out, self.store_host, position);
                }
            })
            .number("queueId", reply.queue_id)
            .number("queueOffset", reply.queue_offset)
            .finish(&[]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Frame;

    #[test]
    fn the_usual_reply_says_what_the_general_one_does() {
        let replier = SendReplier::new("[::1]:10911".parse().unwrap(), "east \"1\"", true);
        let reply = SendReply {
            positions: &[0x0123_4567_89AB_CDEF],
            queue_id: 7,
            queue_offset: 1 << 40,
            recall_handle: None,
        };
        let (mut usual, mut general) = (Vec::new(), Vec::new());
        replier.write(&mut usual, Encoding::Json, 0, -5, reply);
        replier.write_any(FrameWriter::response(&mut general, Encoding::Json, 0, -5, None), reply);
        assert_eq!(frame::length(&usual, usize::MAX), Ok(Some(usual.len())));
        assert_eq!(Frame::decode(&usual), Frame::decode(&general));
    }

    #[test]
    fn a_header_reads_alike_whether_or_not_it_is_shaped_as_javas() {
        let java = r#"{"code":310,"extFields":{"b":"T","e":"3"},"flag":2,"language":"JAVA","opaque":-7,"serializeTypeCurrentRPC":"JSON","version":513}"#;
        for header in [
            java.to_owned(),
            java.replace("JAVA", "GO"),
            java.replace(',', " , "),
            java.replace("513", r#"513,"x":1"#),
        ] {
            let mut bytes = [&[0; frame::PREFIX_BYTES], header.as_bytes()].concat();
            frame::fill_prefix(&mut bytes, Encoding::Json, 0);
            let send = SendFrame::decode(&bytes).unwrap().unwrap();
            let fields = send.header.unwrap();
            assert_eq!(
                (send.opaque, send.one_way, &*fields.topic, fields.queue_id),
                (-7, true, "T", 3),
                "{header}"
            );
        }
    }

    #[test]
    fn long_and_short_names_read_alike_in_both_encodings() {
        let frame = |encoding, code, [topic, queue, born, properties]: [&str; 4]| {
            let mut out = Vec::new();
            let writer =
                FrameWriter::one_way(&mut out, encoding, code, 9).field(topic, "T").number(queue, -1);
            writer
                .number(born, i64::MAX)
                .field(properties, "k\u{1}\"é\\\u{2}")
                .field("bname", "x")
                .finish(b"body");
            out
        };
        for encoding in [Encoding::Json, Encoding::Binary] {
            for bytes in [
                frame(encoding, 310, ["b", "e", "g", "i"]),
                frame(encoding, 10, ["topic", "queueId", "bornTimestamp", "properties"]),
            ] {
                let send = SendFrame::decode(&bytes).unwrap().unwrap();
                let header = send.header.unwrap();
                assert_eq!((send.opaque, send.one_way, send.body), (9, true, &b"body"[..]));
                assert_eq!((&*header.topic, header.queue_id, header.born_at_ms), ("T", -1, i64::MAX));
                assert_eq!(header.properties, "k\u{1}\"é\\\u{2}");
            }
            assert_eq!(SendFrame::decode(&frame(encoding, 11, ["b", "e", "g", "i"])), Ok(None));
            let too_large = frame(encoding, 310, ["b", "g", "e", "i"]);
            assert!(matches!(
                SendFrame::decode(&too_large).unwrap().unwrap().header,
                Err(FieldError::NotANumber { name: "queueId", .. })
            ));
        }
    }
}
