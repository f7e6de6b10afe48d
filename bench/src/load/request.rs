//! Requests as the Java client 5.5.0 writes them: the same fields, in the same order.

use std::io::Write;

use super::body::Bodies;
use super::{TOPIC_DIGITS, Target};

pub const SEND: i32 = 310;
/// The lowest `opaque` of a send. All have ten digits, so a header's length never changes.
pub const SEND_OPAQUE_MIN: i32 = 1_000_000_000;
const GROUP: &str = "rmq-bench";
const TIMESTAMP_DIGITS: usize = 13;
const SEQUENCE_DIGITS: usize = 12;
/// Keeps the `UNIQ_KEY` of a batch apart from those of its messages.
const BATCH_KEY_BIT: u64 = 1 << 47;

/// Appends a request frame that has no body. `fields` writes the inside of `extFields`.
pub fn write_request(out: &mut Vec<u8>, code: i32, opaque: i32, fields: std::fmt::Arguments) {
    let start = out.len();
    out.extend_from_slice(&[0; 8]);
    write!(
        out,
        r#"{{"code":{code},"extFields":{{{fields}}},"flag":0,"language":"JAVA","opaque":{opaque},"serializeTypeCurrentRPC":"JSON","version":513}}"#
    )
    .expect("a Vec takes any write");
    let header_bytes = (out.len() - start - 8) as u32;
    out[start..start + 4].copy_from_slice(&(header_bytes + 4).to_be_bytes());
    out[start + 4..start + 8].copy_from_slice(&header_bytes.to_be_bytes());
}

pub struct Pull<'a> {
    pub topic: &'a str,
    pub queue: usize,
    pub opaque: i32,
    pub offset: u64,
    pub messages_max: u64,
    pub hold_ms: u32,
}

impl Pull<'_> {
    /// The subscription rides along, so no heartbeat is needed.
    pub fn write(&self, out: &mut Vec<u8>) {
        let Self { topic, queue, opaque, offset, messages_max, hold_ms } = self;
        let fields = format_args!(
            r#""queueId":"{queue}","maxMsgBytes":"262144","maxMsgNums":"{messages_max}","sysFlag":"6","suspendTimeoutMillis":"{hold_ms}","commitOffset":"0","subscription":"*","bname":"broker-a","topic":"{topic}","queueOffset":"{offset}","expressionType":"TAG","subVersion":"0","consumerGroup":"{GROUP}""#
        );
        write_request(out, 11, *opaque, fields);
    }
}

/// The size of one sent message in RocketMQ's record layout, before the broker adds properties.
pub fn record_bytes(topic: &str, body_bytes: usize) -> usize {
    91 + body_bytes + topic.len() + message_properties(0).len()
}

/// An IPv4 address, twelve digits that name the run, and room for the sequence number.
fn unique_key(seed: u64) -> String {
    format!("7F000001{:012X}{:0SEQUENCE_DIGITS$}", seed >> 16, 0)
}

fn message_properties(seed: u64) -> String {
    let key = unique_key(seed);
    format!("KEYS\x01order-{:0SEQUENCE_DIGITS$}\x02UNIQ_KEY\x01{key}\x02WAIT\x01true\x02TAGS\x01TagA\x02", 0)
}

/// Encoded bytes, and the places in them that take a message's sequence number.
struct Template {
    bytes: Vec<u8>,
    sequence_at: Vec<usize>,
}

impl Template {
    fn new(bytes: Vec<u8>, seed: u64) -> Self {
        let key = unique_key(seed);
        let prefixes = ["\x01order-", r"\u0001order-", &key[..key.len() - SEQUENCE_DIGITS]];
        let sequence_at = prefixes.iter().filter_map(|prefix| after(&bytes, prefix)).collect();
        Self { bytes, sequence_at }
    }

    fn append<'a>(&self, out: &'a mut Vec<u8>, sequence: u64) -> &'a mut [u8] {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        let copy = &mut out[start..];
        let mut digits = [0; SEQUENCE_DIGITS];
        write_digits::<16>(&mut digits, sequence);
        for &at in &self.sequence_at {
            copy[at..at + SEQUENCE_DIGITS].copy_from_slice(&digits);
        }
        copy
    }
}

fn after(bytes: &[u8], text: &str) -> Option<usize> {
    memchr::memmem::rfind(bytes, text.as_bytes()).map(|at| at + text.len())
}

fn write_digits<const BASE: u64>(digits: &mut [u8], mut value: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789ABCDEF"[(value % BASE) as usize];
        value /= BASE;
    }
}

struct SendHeader {
    template: Template,
    /// Where the number in the topic's name goes, if it has one.
    topic_at: Option<usize>,
    timestamp_at: usize,
    opaque_at: usize,
}

/// What differs from one send request to the next.
pub struct Send {
    /// The topic's number, and the queue's id in it.
    pub topic: usize,
    pub queue: usize,
    pub opaque: i32,
    /// Of the first message.
    pub sequence: u64,
    pub start_ns: u64,
    pub born_ms: u64,
}

/// Writes send requests by copying a header that was encoded once per queue id, and patching it.
pub struct SendEncoder {
    headers: Vec<SendHeader>,
    properties: Template,
    bodies: Bodies,
    batch: usize,
}

impl SendEncoder {
    pub fn new(target: &Target, bodies: Bodies, batch: usize) -> Self {
        let topic = target.topic_name(0);
        let own = message_properties(bodies.seed);
        let is_batch = batch > 1;
        let (code, properties, body_bytes) = if is_batch {
            let properties = format!("UNIQ_KEY\x01{}\x02WAIT\x01true\x02", unique_key(bodies.seed));
            (320, properties, batch * batch_entry_bytes(bodies.size, own.len()))
        } else {
            (SEND, own.clone(), bodies.size)
        };
        let properties = serde_json::Value::String(properties);
        let header = |queue| {
            let mut bytes = Vec::new();
            let fields = format_args!(
                r#""a":"{GROUP}","b":"{topic}","c":"TBW102","d":"4","e":"{queue}","f":"0","g":"{:0TIMESTAMP_DIGITS$}","h":"0","i":{properties},"j":"0","k":"false","m":"{is_batch}","n":"broker-a""#,
                0
            );
            write_request(&mut bytes, code, SEND_OPAQUE_MIN, fields);
            let frame_bytes = (bytes.len() - 4 + body_bytes) as u32;
            bytes[..4].copy_from_slice(&frame_bytes.to_be_bytes());
            let place = |key| after(&bytes, key).expect("written above");
            let (timestamp_at, opaque_at) = (place(r#""g":""#), place(r#""opaque":"#));
            let topic_at = target.topics.map(|_| place(r#""b":""#) + target.topic.len());
            SendHeader { template: Template::new(bytes, bodies.seed), topic_at, timestamp_at, opaque_at }
        };
        let headers = (0..target.queues).map(header).collect();
        Self { headers, properties: Template::new(own.into_bytes(), bodies.seed), bodies, batch }
    }

    pub fn write(&self, out: &mut Vec<u8>, send: &Send) {
        let header = &self.headers[send.queue];
        let key = if self.batch > 1 { send.sequence | BATCH_KEY_BIT } else { send.sequence };
        let copy = header.template.append(out, key);
        write_digits::<10>(&mut copy[header.timestamp_at..][..TIMESTAMP_DIGITS], send.born_ms);
        write_digits::<10>(&mut copy[header.opaque_at..][..10], send.opaque as u64);
        if let Some(at) = header.topic_at {
            write_digits::<10>(&mut copy[at..][..TOPIC_DIGITS], send.topic as u64);
        }
        if self.batch == 1 {
            return self.write_body(out, send.sequence, send.start_ns);
        }
        let properties_bytes = self.properties.bytes.len();
        let entry_bytes = batch_entry_bytes(self.bodies.size, properties_bytes);
        for sequence in send.sequence..send.sequence + self.batch as u64 {
            for word in [entry_bytes, 0, 0, 0, self.bodies.size] {
                out.extend_from_slice(&(word as u32).to_be_bytes());
            }
            self.write_body(out, sequence, send.start_ns);
            out.extend_from_slice(&(properties_bytes as u16).to_be_bytes());
            self.properties.append(out, sequence);
        }
    }

    fn write_body(&self, out: &mut Vec<u8>, sequence: u64, start_ns: u64) {
        let start = out.len();
        out.resize(start + self.bodies.size, 0);
        self.bodies.fill(&mut out[start..], sequence, start_ns);
    }
}

fn batch_entry_bytes(body_bytes: usize, properties_bytes: usize) -> usize {
    20 + body_bytes + 2 + properties_bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patched_send_reads_like_the_java_clients() {
        let address = ([127, 0, 0, 1], 0).into();
        let target = Target { address, topic: "order-x".into(), topics: None, queues: 16, pid: None };
        let encoder = SendEncoder::new(&target, Bodies { seed: 0xABCD_0000, size: 20 }, 1);
        let send = Send {
            topic: 0,
            queue: 12,
            opaque: 1_000_000_042,
            sequence: 255,
            start_ns: 0,
            born_ms: 1_700_000_000_123,
        };
        let mut frame = Vec::new();
        encoder.write(&mut frame, &send);
        let header = concat!(
            r#"{"code":310,"extFields":{"a":"rmq-bench","b":"order-x","c":"TBW102","d":"4","e":"12","f":"0","#,
            r#""g":"1700000000123","h":"0","i":"KEYS\u0001order-0000000000FF\u0002"#,
            r#"UNIQ_KEY\u00017F00000100000000ABCD0000000000FF\u0002WAIT\u0001true\u0002TAGS\u0001TagA\u0002","#,
            r#""j":"0","k":"false","m":"false","n":"broker-a"},"flag":0,"language":"JAVA","#,
            r#""opaque":1000000042,"serializeTypeCurrentRPC":"JSON","version":513}"#
        );
        assert_eq!(str::from_utf8(&frame[8..frame.len() - 20]).unwrap(), header);
        assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());
        assert_eq!(frame[4..8], (header.len() as u32).to_be_bytes());
    }
}
