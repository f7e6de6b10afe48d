//! Requests as the Java client 5.5.0 writes them: the same fields, in the same order.

use std::fmt::Arguments;
use std::io::Write;

use anyhow::{Context, Result};

use super::body::Bodies;
use super::light::OWN_PREFIX;
use super::reply::{MSG_ID, QUEUE_OFFSET, Reply, TRANSACTION_ID};
use super::{Kind, TOPIC_DIGITS, Target};

pub const PULL: i32 = 11;
pub const SEND: i32 = 310;
const END_TRANSACTION: i32 = 37;
const ONE_WAY_FLAG: u8 = 2;
/// In a send's `sysFlag`.
const HALF_MESSAGE: u8 = 4;
/// The lowest `opaque` of a send. All have ten digits, so a header's length never changes.
pub const SEND_OPAQUE_MIN: i32 = 1_000_000_000;
pub const GROUP: &str = "rmq-bench";
const TIMESTAMP_DIGITS: usize = 13;
pub const SEQUENCE_DIGITS: usize = 12;
/// Keeps the `UNIQ_KEY` of a batch apart from those of its messages.
const BATCH_KEY_BIT: u64 = 1 << 47;
/// Every message has it once, and a broker stores it as it is.
pub const MESSAGE_MARK: &[u8] = b"KEYS\x01order-";

/// Appends a request frame that has no body. `fields` writes the inside of `extFields`.
pub fn write_request(out: &mut Vec<u8>, code: i32, opaque: i32, fields: Arguments) {
    write_flagged(out, code, 0, opaque, fields);
}

pub fn write_with_body(out: &mut Vec<u8>, code: i32, opaque: i32, fields: Arguments, body: Arguments) {
    let start = out.len();
    write_request(out, code, opaque, fields);
    out.write_fmt(body).expect("a Vec takes any write");
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

fn write_flagged(out: &mut Vec<u8>, code: i32, flag: u8, opaque: i32, fields: Arguments) {
    let start = out.len();
    out.extend_from_slice(&[0; 8]);
    write!(
        out,
        r#"{{"code":{code},"extFields":{{{fields}}},"flag":{flag},"language":"JAVA","opaque":{opaque},"serializeTypeCurrentRPC":"JSON","version":513}}"#
    )
    .expect("a Vec takes any write");
    let header_bytes = (out.len() - start - 8) as u32;
    out[start..start + 4].copy_from_slice(&(header_bytes + 4).to_be_bytes());
    out[start + 4..start + 8].copy_from_slice(&header_bytes.to_be_bytes());
}

pub struct Pull<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: usize,
    pub opaque: i32,
    pub offset: u64,
    pub messages_max: u64,
    pub hold_ms: u32,
}

impl<'a> Pull<'a> {
    /// From the start of the first queue, without waiting.
    pub fn first(topic: &'a str, messages_max: u64) -> Self {
        Self { group: GROUP, topic, queue: 0, opaque: 0, offset: 0, messages_max, hold_ms: 0 }
    }

    /// The subscription rides along, so no heartbeat is needed.
    pub fn write(&self, out: &mut Vec<u8>) {
        let Self { group, topic, queue, opaque, offset, messages_max, hold_ms } = self;
        let fields = format_args!(
            r#""queueId":"{queue}","maxMsgBytes":"262144","maxMsgNums":"{messages_max}","sysFlag":"6","suspendTimeoutMillis":"{hold_ms}","commitOffset":"0","subscription":"*","bname":"broker-a","topic":"{topic}","queueOffset":"{offset}","expressionType":"TAG","subVersion":"0","consumerGroup":"{group}""#
        );
        write_request(out, PULL, *opaque, fields);
    }
}

/// The size of one sent message in RocketMQ's record layout, before the broker adds properties.
pub fn record_bytes(topic: &str, body_bytes: usize) -> usize {
    91 + body_bytes + topic.len() + message_properties(0, Kind::Plain).len()
}

/// The size of one message inside a batch.
pub fn batched_bytes(body_bytes: usize) -> usize {
    batch_entry_bytes(body_bytes, message_properties(0, Kind::Plain).len())
}

/// An IPv4 address, twelve digits that name the run, and room for the sequence number.
fn unique_key(seed: u64) -> String {
    format!("7F000001{:012X}{:0SEQUENCE_DIGITS$}", seed >> 16, 0)
}

fn message_properties(seed: u64, kind: Kind) -> String {
    let (second, fourth) = match kind {
        Kind::Plain => Default::default(),
        Kind::Transaction => ("TRAN_MSG\x01true\x02".into(), format!("PGROUP\x01{GROUP}\x02")),
        Kind::Timer(_) => (format!("TIMER_DELIVER_MS\x01{:0TIMESTAMP_DIGITS$}\x02", 0), String::new()),
        Kind::Light(fan) => (format!("INNER_MULTI_DISPATCH\x01{}\x02", fan.list()), String::new()),
    };
    let key = unique_key(seed);
    format!(
        "KEYS\x01order-{:0SEQUENCE_DIGITS$}\x02{second}UNIQ_KEY\x01{key}\x02WAIT\x01true\x02{fourth}TAGS\x01TagA\x02",
        0
    )
}

/// Encoded bytes, and the places in them that take a message's sequence number.
struct Template {
    bytes: Vec<u8>,
    sequence_at: Vec<usize>,
}

impl Template {
    fn new(bytes: Vec<u8>, seed: u64) -> Self {
        let key = unique_key(seed);
        let prefixes = ["\x01order-", r"\u0001order-", OWN_PREFIX, &key[..key.len() - SEQUENCE_DIGITS]];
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
    /// Where a timer's due time goes.
    due_at: Option<usize>,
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
    kind: Kind,
    /// A `UNIQ_KEY` without its sequence number.
    key_stem: String,
}

impl SendEncoder {
    pub fn new(target: &Target, bodies: Bodies, batch: usize, kind: Kind) -> Self {
        assert!(batch == 1 || kind == Kind::Plain, "only plain messages go in batches");
        let flags = if kind == Kind::Transaction { HALF_MESSAGE } else { 0 };
        let topic = target.topic_name(0);
        let own = message_properties(bodies.seed, kind);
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
                r#""a":"{GROUP}","b":"{topic}","c":"TBW102","d":"4","e":"{queue}","f":"{flags}","g":"{:0TIMESTAMP_DIGITS$}","h":"0","i":{properties},"j":"0","k":"false","m":"{is_batch}","n":"broker-a""#,
                0
            );
            write_request(&mut bytes, code, SEND_OPAQUE_MIN, fields);
            let frame_bytes = (bytes.len() - 4 + body_bytes) as u32;
            bytes[..4].copy_from_slice(&frame_bytes.to_be_bytes());
            let place = |key| after(&bytes, key).expect("written above");
            let (timestamp_at, opaque_at) = (place(r#""g":""#), place(r#""opaque":"#));
            let topic_at = target.topics.map(|_| place(r#""b":""#) + target.topic.len());
            let due_at = after(&bytes, r"TIMER_DELIVER_MS\u0001");
            SendHeader {
                template: Template::new(bytes, bodies.seed),
                topic_at,
                timestamp_at,
                due_at,
                opaque_at,
            }
        };
        let headers = (0..target.queues).map(header).collect();
        let mut key_stem = unique_key(bodies.seed);
        key_stem.truncate(key_stem.len() - SEQUENCE_DIGITS);
        Self {
            headers,
            properties: Template::new(own.into_bytes(), bodies.seed),
            bodies,
            batch,
            kind,
            key_stem,
        }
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
        if let (Kind::Timer(due), Some(at)) = (self.kind, header.due_at) {
            let due_ms = due.time_ms(send.sequence, send.born_ms);
            write_digits::<10>(&mut copy[at..][..TIMESTAMP_DIGITS], due_ms);
            return self.write_body(out, send.sequence, due_ms);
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

    /// Appends the one-way commit of the half message that `reply` acknowledges.
    pub fn write_commit(&self, out: &mut Vec<u8>, topic: &str, sequence: u64, reply: &Reply) -> Result<()> {
        let position =
            reply.text(&MSG_ID).and_then(position_in).context("the broker's reply has no valid msgId")?;
        let (offset, key_stem) = (reply.field(&QUEUE_OFFSET)?, &self.key_stem);
        let [open, id, close] =
            reply.text(&TRANSACTION_ID).map_or([""; 3], |id| [r#""transactionId":""#, id, r#"","#]);
        let fields = format_args!(
            r#""producerGroup":"{GROUP}","bname":"broker-a","commitLogOffset":"{position}","topic":"{topic}","msgId":"{key_stem}{sequence:0SEQUENCE_DIGITS$X}","tranStateTableOffset":"{offset}","commitOrRollback":"8",{open}{id}{close}"fromTransactionCheck":"false""#
        );
        // No reply will name it, so it may share the send's number.
        write_flagged(out, END_TRANSACTION, ONE_WAY_FLAG, reply.opaque, fields);
        Ok(())
    }

    fn write_body(&self, out: &mut Vec<u8>, sequence: u64, start_ns: u64) {
        let start = out.len();
        out.resize(start + self.bodies.size, 0);
        self.bodies.fill(&mut out[start..], sequence, start_ns);
    }
}

/// An offset id is the broker's address and then the message's place in its log.
fn position_in(id: &str) -> Option<u64> {
    u64::from_str_radix(id.get(id.len().checked_sub(16)?..)?, 16).ok()
}

fn batch_entry_bytes(body_bytes: usize, properties_bytes: usize) -> usize {
    20 + body_bytes + 2 + properties_bytes
}
