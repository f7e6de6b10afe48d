//! Writes a stored record as the API's `Message`.

use super::field::{Writer, delimited_bytes};
use super::property::{
    BORN_HOST, DLQ_ORIGIN_MESSAGE_ID, DLQ_ORIGIN_TOPIC, MESSAGE_GROUP, TRACE_CONTEXT, is_reserved,
};
use super::{Encoding, MessageType, Resource, push_prefix};
use crate::message::{Message, property, push_hex, push_offset_id, sys_flag};
use crate::name;

const DIGEST_SHA1: i64 = 3;

pub struct Delivered<'a> {
    /// As the client named it.
    pub topic: &'a Resource,
    pub message: Message<'a>,
    /// Of the body. Clients spell a CRC in three ways, and this in one.
    pub sha1: [u8; 20],
    /// Empty for a message that is not leased.
    pub receipt_handle: &'a str,
    pub invisible_ms: Option<i64>,
}

/// The properties that the API has fields for.
#[derive(Default)]
struct Known<'a> {
    tag: Option<&'a str>,
    keys: &'a str,
    id: Option<&'a str>,
    born_host: Option<&'a str>,
    group: Option<&'a str>,
    trace_context: Option<&'a str>,
    due_ms: Option<i64>,
    priority: Option<i32>,
    lite_topic: Option<&'a str>,
    is_delayed: bool,
    is_half: bool,
    origin_topic: Option<&'a str>,
    origin_id: Option<&'a str>,
}

impl Delivered<'_> {
    /// Appends one response of a receive or a pull. `scratch` only saves allocations.
    pub fn push(&self, out: &mut Vec<u8>, scratch: &mut Vec<u8>) {
        let length = self.write_head(scratch);
        push_prefix(out, delimited_bytes(length));
        self.write(Writer(out), 2, length, scratch);
    }

    /// Appends the telemetry command that asks for a half message's verdict.
    pub fn push_check(&self, out: &mut Vec<u8>, transaction_id: &str) {
        let mut head = Vec::new();
        let length = self.write_head(&mut head);
        let command_length = delimited_bytes(length) + delimited_bytes(transaction_id.len());
        push_prefix(out, delimited_bytes(command_length));
        Writer(out).begin(5, command_length);
        self.write(Writer(out), 1, length, &head);
        Writer(out).bytes(2, transaction_id);
    }

    fn write(&self, mut out: Writer, field: u64, length: usize, head: &[u8]) {
        out.begin(field, length);
        out.0.extend_from_slice(head);
        out.bytes(4, self.message.body);
    }

    /// Writes all but the body, and gives the length with it.
    fn write_head(&self, head: &mut Vec<u8>) -> usize {
        head.clear();
        let (mut out, mut known) = (Writer(head), Known::default());
        out.nested(1, |topic| {
            topic.bytes(1, &self.topic.namespace);
            topic.bytes(2, &self.topic.name);
        });
        for (name, value) in property::pairs(self.message.properties) {
            if !known.note(name, value) && !is_reserved(name) {
                out.nested(2, |entry| {
                    entry.bytes(1, name);
                    entry.bytes(2, value);
                });
            }
        }
        out.nested(3, |system| self.write_system_properties(system, &known));
        head.len() + delimited_bytes(self.message.body.len())
    }

    fn write_system_properties(&self, out: &mut Writer, known: &Known) {
        let message = &self.message;
        let write_id = |out: &mut Writer, field, id: Option<&str>| match id {
            Some(id) => out.bytes(field, id),
            None => out.nested(field, |id| push_offset_id(id.0, message.store_host, message.position)),
        };
        for (field, text) in
            [(1, known.tag), (17, known.group), (18, known.trace_context), (21, known.lite_topic)]
        {
            text.inspect(|text| out.bytes(field, text));
        }
        property::keys(known.keys).filter(|key| !key.is_empty()).for_each(|key| out.bytes(2, key));
        write_id(out, 3, known.id);
        out.nested(4, |digest| {
            digest.number(1, DIGEST_SHA1);
            digest.nested(2, |checksum| push_hex(checksum.0, self.sha1));
        });
        let is_compressed = message.sys_flag & sys_flag::COMPRESSED != 0;
        out.number(5, if is_compressed { Encoding::Gzip } else { Encoding::Identity } as i64);
        out.number(6, known.kind(message) as i64);
        out.time(7, message.born_at_ms);
        match known.born_host {
            Some(host) => out.bytes(8, host),
            None => out.nested(8, |host| push_address(host.0, message.born_host, false)),
        }
        out.time(9, message.stored_at_ms);
        out.nested(10, |host| push_address(host.0, message.store_host, true));
        known.due_ms.inspect(|&due_ms| out.time(11, due_ms));
        if !self.receipt_handle.is_empty() {
            out.bytes(12, self.receipt_handle);
        }
        out.number(13, message.queue_id.into());
        out.number(14, message.queue_offset as i64);
        self.invisible_ms.inspect(|&invisible_ms| out.time(15, invisible_ms));
        out.number(16, message.reconsume_times.saturating_add(1).into());
        known.priority.inspect(|&priority| out.number(22, priority.into()));
        if let Some(topic) =
            known.origin_topic.filter(|_| message.topic.starts_with(name::DEAD_LETTER_PREFIX))
        {
            out.nested(20, |origin| {
                origin.bytes(1, topic);
                write_id(origin, 2, known.origin_id.or(known.id));
            });
        }
    }
}

impl<'a> Known<'a> {
    /// Says whether the property is one of these.
    fn note(&mut self, name: &str, value: &'a str) -> bool {
        match name {
            property::TAGS => self.tag = Some(value),
            property::KEYS => self.keys = value,
            property::UNIQ_KEY => self.id = Some(value),
            BORN_HOST => self.born_host = Some(value),
            MESSAGE_GROUP => self.group = Some(value),
            TRACE_CONTEXT => self.trace_context = Some(value),
            property::TIMER_DELIVER_MS => (self.due_ms, self.is_delayed) = (value.parse().ok(), true),
            property::TIMER_OUT_MS => self.due_ms = self.due_ms.or(value.parse().ok()),
            property::TIMER_DELAY_SEC | property::TIMER_DELAY_MS => self.is_delayed = true,
            property::PRIORITY => self.priority = value.parse().ok().filter(|&priority| priority >= 0),
            property::LITE_TOPIC => self.lite_topic = Some(value),
            property::INNER_MULTI_DISPATCH if crate::lite::split(value).is_some() => {}
            property::TRAN_MSG => self.is_half = crate::frame::is_true(value),
            property::RETRY_TOPIC | DLQ_ORIGIN_TOPIC => self.origin_topic = Some(value),
            DLQ_ORIGIN_MESSAGE_ID => self.origin_id = Some(value),
            property::CHECK_IMMUNITY_TIME_IN_SECONDS
            | property::TRANSACTION_CHECK_TIMES
            | property::TRANSACTION_ID => {}
            _ => return false,
        }
        true
    }

    fn kind(&self, message: &Message) -> MessageType {
        if self.is_half || message.sys_flag & sys_flag::TRANSACTION_MASK != 0 {
            MessageType::Transaction
        } else if self.is_delayed {
            MessageType::Delay
        } else if self.group.is_some() {
            MessageType::Fifo
        } else if self.priority.is_some() {
            MessageType::Priority
        } else if self.lite_topic.is_some() {
            MessageType::Lite
        } else {
            MessageType::Normal
        }
    }
}

fn push_address(out: &mut Vec<u8>, address: std::net::SocketAddr, with_port: bool) {
    let mut number = itoa::Buffer::new();
    let std::net::IpAddr::V4(ip) = address.ip() else {
        let text = if with_port { address.to_string() } else { address.ip().to_string() };
        return out.extend_from_slice(text.as_bytes());
    };
    for (index, octet) in ip.octets().into_iter().enumerate() {
        out.extend((index > 0).then_some(b'.'));
        out.extend_from_slice(number.format(octet).as_bytes());
    }
    if with_port {
        out.push(b':');
        out.extend_from_slice(number.format(address.port()).as_bytes());
    }
}
