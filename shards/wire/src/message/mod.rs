//! A message as it is stored and as it is pulled: one layout, so that a pull only copies bytes.

pub mod batch;
pub mod empty;
pub mod hollow;
pub mod inner;
pub mod light;
pub mod property;
pub mod redelivery;

use std::net::{IpAddr, SocketAddr};

use crate::cursor::Cursor;

const MAGIC_V1: u32 = 0xDAA3_20A7;
/// Used only for topics over 127 bytes, whose length takes two bytes. Old clients cannot read it.
const MAGIC_V2: u32 = 0xDAA3_20AB;

const QUEUE_OFFSET_AT: usize = 20;
const POSITION_AT: usize = 28;
const SYS_FLAG_AT: usize = 36;
/// When the born host is IPv4.
const STORED_AT: usize = 56;
const IPV6_EXTRA_BYTES: usize = 12;
/// All before the body.
const HEAD_BYTES_MAX: usize = 88 + 2 * IPV6_EXTRA_BYTES;

pub const PROPERTIES_BYTES_MAX: usize = i16::MAX as usize;

/// Bits of a message's `sysFlag`.
pub mod sys_flag {
    pub const COMPRESSED: i32 = 0x01;
    pub const MULTI_TAG: i32 = 0x02;
    pub const TRANSACTION_MASK: i32 = 0x0C;
    pub const TRANSACTION_PREPARED: i32 = 0x04;
    pub const TRANSACTION_COMMIT: i32 = 0x08;
    pub const TRANSACTION_ROLLBACK: i32 = 0x0C;
    pub const BORN_HOST_V6: i32 = 0x10;
    pub const STORE_HOST_V6: i32 = 0x20;
    /// The record is an [inner batch](super::inner).
    pub const INNER_BATCH: i32 = 0x80;
    /// With the flag that tells a client to unpack it.
    pub const INNER_BATCH_MASK: i32 = 0xC0;
    /// 0 or 0x300 is zlib, 0x100 LZ4, 0x200 zstd.
    pub const CODEC_MASK: i32 = 0x700;
    /// rmq-shard's own, which clients ignore: the message goes to the light queues that it names.
    pub const DISPATCHED: i32 = 1 << 29;
    /// rmq-shard's own, which no client sets or sees: the record is [hollow](super::hollow).
    pub const HOLLOW: i32 = 1 << 30;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub queue_id: i32,
    pub flag: i32,
    pub queue_offset: u64,
    /// What RocketMQ calls the physical or CommitLog offset.
    pub position: u64,
    pub sys_flag: i32,
    pub born_at_ms: i64,
    pub born_host: SocketAddr,
    pub stored_at_ms: i64,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_position: u64,
    pub body: &'a [u8],
    pub topic: &'a str,
    /// Read these with [`property::pairs`] or [`Message::property`].
    pub properties: &'a str,
}

impl Default for Message<'_> {
    fn default() -> Self {
        let nowhere = SocketAddr::from(([0; 4], 0));
        Self {
            queue_id: 0,
            flag: 0,
            queue_offset: 0,
            position: 0,
            sys_flag: 0,
            born_at_ms: 0,
            born_host: nowhere,
            stored_at_ms: 0,
            store_host: nowhere,
            reconsume_times: 0,
            prepared_position: 0,
            body: &[],
            topic: "",
            properties: "",
        }
    }
}

impl<'a> Message<'a> {
    /// Appends the record. The caller has checked the lengths of the topic and the properties.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.encode_with_crc(crc32fast::hash(self.body) & 0x7FFF_FFFF, out);
    }

    pub fn encode_with_crc(&self, body_crc: u32, out: &mut Vec<u8>) {
        assert!(self.properties.len() <= PROPERTIES_BYTES_MAX);
        let long_topic = self.topic.len() > i8::MAX as usize;
        let mut sys_flag = self.sys_flag & !(sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6);
        if self.born_host.is_ipv6() {
            sys_flag |= sys_flag::BORN_HOST_V6;
        }
        if self.store_host.is_ipv6() {
            sys_flag |= sys_flag::STORE_HOST_V6;
        }

        let start = out.len();
        let mut head = [0; HEAD_BYTES_MAX];
        let mut rest = &mut head[4..];
        let mut put = |bytes: &[u8]| {
            rest.split_off_mut(..bytes.len()).expect("room in the head").copy_from_slice(bytes)
        };
        put(&if long_topic { MAGIC_V2 } else { MAGIC_V1 }.to_be_bytes());
        put(&body_crc.to_be_bytes());
        put(&self.queue_id.to_be_bytes());
        put(&self.flag.to_be_bytes());
        put(&self.queue_offset.to_be_bytes());
        put(&self.position.to_be_bytes());
        put(&sys_flag.to_be_bytes());
        put(&self.born_at_ms.to_be_bytes());
        with_host_bytes(self.born_host, &mut put);
        put(&self.stored_at_ms.to_be_bytes());
        with_host_bytes(self.store_host, &mut put);
        put(&self.reconsume_times.to_be_bytes());
        put(&self.prepared_position.to_be_bytes());
        put(&(self.body.len() as u32).to_be_bytes());
        let head_bytes = HEAD_BYTES_MAX - rest.len();
        out.extend_from_slice(&head[..head_bytes]);
        out.extend_from_slice(self.body);
        if long_topic {
            out.push((self.topic.len() >> 8) as u8);
        }
        out.push(self.topic.len() as u8);
        out.extend_from_slice(self.topic.as_bytes());
        out.extend_from_slice(&(self.properties.len() as u16).to_be_bytes());
        out.extend_from_slice(self.properties.as_bytes());
        let size = (out.len() - start) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }

    /// Takes the first record off `records`, as in the body of a pull. `None` at the end or at a malformed one.
    pub fn decode(records: &mut &'a [u8]) -> Option<Self> {
        let (record, rest) = records.split_at_checked(size(records)?)?;
        let mut record = Cursor(record.get(4..)?);
        let magic = record.i32()? as u32;
        let _body_crc = record.i32()?;
        let (queue_id, flag) = (record.i32()?, record.i32()?);
        let (queue_offset, position) = (record.i64()? as u64, record.i64()? as u64);
        let sys_flag = record.i32()?;
        let message = Self {
            queue_id,
            flag,
            queue_offset,
            position,
            sys_flag,
            born_at_ms: record.i64()?,
            born_host: decode_host(&mut record, sys_flag & sys_flag::BORN_HOST_V6 != 0)?,
            stored_at_ms: record.i64()?,
            store_host: decode_host(&mut record, sys_flag & sys_flag::STORE_HOST_V6 != 0)?,
            reconsume_times: record.i32()?,
            prepared_position: record.i64()? as u64,
            body: record.bytes_after_i32()?,
            topic: str::from_utf8(match magic {
                MAGIC_V1 => record.u8().and_then(|count| record.bytes(count.into()))?,
                MAGIC_V2 => record.bytes_after_i16()?,
                _ => return None,
            })
            .ok()?,
            properties: str::from_utf8(record.bytes_after_i16()?).ok()?,
        };
        record.is_empty().then(|| {
            *records = rest;
            message
        })
    }

    /// The last of the name wins, as in Java.
    pub fn property(&self, name: &str) -> Option<&'a str> {
        property::last(self.properties, name)
    }
}

/// The size of the record that starts `records`.
pub fn size(records: &[u8]) -> Option<usize> {
    usize::try_from(Cursor(records).i32()?).ok()
}

#[inline]
pub fn sys_flag_of(record: &[u8]) -> Option<i32> {
    Cursor(record.get(SYS_FLAG_AT..)?).i32()
}

/// The bits of the `sysFlag` that any of the records has.
#[inline]
pub fn sys_flags_among(mut records: &[u8]) -> i32 {
    let flags = std::iter::from_fn(|| sys_flag_of(records.split_off(..size(records)?)?));
    flags.fold(0, |all, flags| all | flags)
}

/// The fields that only a queue's owner can fill in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub queue_offset: u64,
    pub position: u64,
    pub stored_at_ms: i64,
}

impl Stamp {
    /// Patches a record that [`Message::encode`] made.
    #[inline]
    pub fn write(&self, record: &mut [u8]) {
        let stored_at = stored_at(record).expect("an encoded record");
        record[QUEUE_OFFSET_AT..][..8].copy_from_slice(&self.queue_offset.to_be_bytes());
        record[POSITION_AT..][..8].copy_from_slice(&self.position.to_be_bytes());
        record[stored_at..][..8].copy_from_slice(&self.stored_at_ms.to_be_bytes());
    }

    pub fn read(record: &[u8]) -> Option<Self> {
        let at = |index: usize| Cursor(record.get(index..)?).i64();
        Some(Self {
            queue_offset: at(QUEUE_OFFSET_AT)? as u64,
            position: at(POSITION_AT)? as u64,
            stored_at_ms: at(stored_at(record)?)?,
        })
    }
}

#[inline]
fn stored_at(record: &[u8]) -> Option<usize> {
    let sys_flag = sys_flag_of(record)?;
    Some(STORED_AT + if sys_flag & sys_flag::BORN_HOST_V6 != 0 { IPV6_EXTRA_BYTES } else { 0 })
}

/// The bytes of a record's [`Message::prepared_position`].
pub fn prepared_position_mut(record: &mut [u8]) -> Option<&mut [u8; 8]> {
    let store_host_is_v6 = sys_flag_of(record)? & sys_flag::STORE_HOST_V6 != 0;
    // The store time, the store host and the count of retries come first.
    let start = stored_at(record)? + 20 + if store_host_is_v6 { IPV6_EXTRA_BYTES } else { 0 };
    record.get_mut(start..)?.first_chunk_mut()
}

/// The position in an id that [`push_offset_id`] made.
pub fn position_in_offset_id(id: &str) -> Option<u64> {
    u64::from_str_radix(id.get(id.len().checked_sub(16)?..)?, 16).ok().filter(|_| matches!(id.len(), 32 | 56))
}

/// Appends the id that names a message by its broker and position (`offsetMsgId`).
pub fn push_offset_id(out: &mut Vec<u8>, store_host: SocketAddr, position: u64) {
    with_host_bytes(store_host, |bytes| bytes.iter().for_each(|&byte| push_hex(out, [byte])));
    push_hex(out, position.to_be_bytes());
}

#[inline]
pub(crate) fn push_hex<const N: usize>(out: &mut Vec<u8>, bytes: [u8; N]) {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    out.extend_from_slice(
        bytes.map(|byte| [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]]).as_flattened(),
    );
}

#[inline(always)]
fn with_host_bytes(host: SocketAddr, mut put: impl FnMut(&[u8])) {
    match host.ip() {
        IpAddr::V4(ip) => put(&ip.octets()),
        IpAddr::V6(ip) => put(&ip.octets()),
    }
    put(&u32::from(host.port()).to_be_bytes());
}

fn decode_host(record: &mut Cursor, v6: bool) -> Option<SocketAddr> {
    let ip = if v6 { IpAddr::from(record.array::<16>()?) } else { IpAddr::from(record.array::<4>()?) };
    Some(SocketAddr::new(ip, record.i32()? as u16))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample<'a>(topic: &'a str, host: &str, sys_flag: i32) -> Message<'a> {
        Message {
            queue_id: 3,
            flag: -4,
            queue_offset: 5,
            position: 6,
            sys_flag,
            born_at_ms: 7,
            born_host: host.parse().unwrap(),
            stored_at_ms: 8,
            store_host: host.parse().unwrap(),
            reconsume_times: 9,
            prepared_position: 0,
            body: b"body",
            topic,
            properties: "TAGS\u{1}a\u{2}",
        }
    }

    #[test]
    fn stamps_land_in_their_fields_for_every_layout() {
        let long_topic = "t".repeat(200);
        for (message, size) in [
            (sample("t", "10.0.0.1:80", 0), 91 + 4 + 1 + 7),
            (sample("t", "[::1]:80", 0x30), 91 + 24 + 4 + 1 + 7),
            (sample(&long_topic, "10.0.0.1:80", 0), 92 + 4 + 200 + 7),
        ] {
            let mut record = Vec::new();
            message.encode(&mut record);
            assert_eq!(record.len(), size);
            let stamp = Stamp { queue_offset: 50, position: 60, stored_at_ms: 80 };
            stamp.write(&mut record);
            assert_eq!(Stamp::read(&record), Some(stamp));
            let expected = Message { queue_offset: 50, position: 60, stored_at_ms: 80, ..message };
            assert_eq!(Message::decode(&mut &record[..]), Some(expected));
            assert!((0..size).all(|cut| Message::decode(&mut &record[..cut]).is_none()));
        }
    }

    #[test]
    fn a_clients_host_flags_cannot_change_the_layout() {
        let mut record = Vec::new();
        sample("t", "10.0.0.1:80", 0x31).encode(&mut record);
        assert_eq!(Message::decode(&mut &record[..]).unwrap().sys_flag, 1);
    }

    #[test]
    fn an_offset_id_is_host_port_and_position_in_hex() {
        let mut id = Vec::new();
        push_offset_id(&mut id, "127.0.0.1:10911".parse().unwrap(), 0xAB);
        assert_eq!(id, b"7F00000100002A9F00000000000000AB");
    }
}
