//! Checksums over messages, by which they are counted, compared and known again.

use std::net::{IpAddr, SocketAddr};

use rmq_wire::message::{Message, property, sys_flag};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

/// The flags that describe the record's layout, and not the message.
const LAYOUT_FLAGS: i32 = sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6 | sys_flag::HOLLOW;

/// A sequence of messages in brief. It covers every field but those that name the store: the position and the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub count: u64,
    /// Of the bodies and the properties.
    pub bytes: u64,
    checksum: u64,
}

impl Tally {
    pub fn add(&mut self, message: &Message) {
        self.add_with(message.queue_offset, message);
    }

    /// A message that waits has no offset yet, but a due time.
    pub fn add_waiting(&mut self, message: &Message) {
        self.add_with(message.prepared_position, message);
    }

    fn add_with(&mut self, place: u64, message: &Message) {
        let numbers = [
            place as i64,
            message.queue_id.into(),
            message.flag.into(),
            (message.sys_flag & !LAYOUT_FLAGS).into(),
            message.born_at_ms,
            message.stored_at_ms,
            message.reconsume_times.into(),
        ];
        let (numbers, host) = (numbers.map(i64::to_le_bytes), host_bytes(message.born_host));
        let (topic, properties) = (message.topic.as_bytes(), message.properties.as_bytes());
        let parts = [numbers.as_flattened(), &host, topic, properties, message.body];
        self.checksum = parts.iter().fold(self.checksum, |seed, part| xxh3_64_with_seed(part, seed));
        self.count += 1;
        self.bytes += (message.body.len() + properties.len()) as u64;
    }
}

/// What stays the same when RocketMQ stores a message again. Distinct messages may share it, as when a client
/// sends one twice in a millisecond, so whoever matches by it pairs them off one to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity(u128);

impl Identity {
    /// Of a message that is for `topic`, wherever it is kept.
    pub fn of(message: &Message, topic: &str) -> Self {
        let terms = [property::UNIQ_KEY, property::TAGS, property::KEYS];
        let terms = terms.map(|name| message.property(name).unwrap_or_default());
        let content = Self::of_text(topic).and(message.born_at_ms.to_le_bytes()).and(message.body);
        terms.iter().fold(content, |identity, term| identity.and(term))
    }

    /// The same for copies that keep their queue and the producer's address.
    pub fn in_queue(message: &Message, (topic, queue_id): (&str, i32)) -> Self {
        Self::of(message, topic).and(queue_id.to_le_bytes()).and(host_bytes(message.born_host))
    }

    pub fn of_text(text: &str) -> Self {
        Self(0).and(text)
    }

    pub fn and(self, more: impl AsRef<[u8]>) -> Self {
        Self(self.0.rotate_left(64) ^ xxh3_128_with_seed(more.as_ref(), self.0 as u64))
    }
}

fn host_bytes(host: SocketAddr) -> [u8; 18] {
    let ip = match host.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let mut bytes = [0; 18];
    bytes[..16].copy_from_slice(&ip.octets());
    bytes[16..].copy_from_slice(&host.port().to_le_bytes());
    bytes
}
