//! Reads the few fields that the generator needs from a reply, without decoding the rest.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem::Finder;

const FRAME_BYTES_MAX: usize = 32 << 20;
const RESPONSE_FLAG: i64 = 1;
/// In a record's `sysFlag`: its body is a batch, which the client must unpack.
const PACKED_FLAGS: u8 = 0xC0;

/// The name of a header field, with a searcher for its JSON form.
pub struct Key {
    name: &'static str,
    json: LazyLock<Finder<'static>>,
}

macro_rules! key {
    ($name:literal) => {
        Key { name: $name, json: LazyLock::new(|| Finder::new(concat!('"', $name, "\":"))) }
    };
}

static CODE: Key = key!("code");
static FLAG: Key = key!("flag");
static OPAQUE: Key = key!("opaque");
pub static QUEUE_ID: Key = key!("queueId");
pub static QUEUE_OFFSET: Key = key!("queueOffset");
pub static NEXT_BEGIN_OFFSET: Key = key!("nextBeginOffset");
pub static OFFSET: Key = key!("offset");
pub static MSG_ID: Key = key!("msgId");
pub static TRANSACTION_ID: Key = key!("transactionId");
pub static POP_TIME: Key = key!("popTime");
pub static INVISIBLE_TIME: Key = key!("invisibleTime");
pub static REVIVE_QID: Key = key!("reviveQid");
pub static START_OFFSET_INFO: Key = key!("startOffsetInfo");

enum Header<'a> {
    Json(&'a [u8]),
    Binary { remark: &'a [u8], fields: &'a [u8] },
}

pub struct Reply<'a> {
    pub code: i32,
    pub opaque: i32,
    pub body: &'a [u8],
    header: Header<'a>,
}

/// The whole size of the frame that starts with these four bytes.
pub fn frame_bytes(prefix: [u8; 4]) -> Result<usize> {
    let length = u32::from_be_bytes(prefix) as usize;
    ensure!(
        (4..=FRAME_BYTES_MAX).contains(&length),
        "the server announced a frame of {length} bytes; is this a broker's Remoting port?"
    );
    Ok(4 + length)
}

impl<'a> Reply<'a> {
    /// Takes a frame without its length. A request from the broker gives `None`.
    pub fn parse(frame: &'a [u8]) -> Result<Option<Self>> {
        let Some((reply, flag)) = Self::split(frame) else {
            bail!("the server sent a malformed header; is this a broker's Remoting port?");
        };
        Ok((flag & RESPONSE_FLAG != 0).then_some(reply))
    }

    fn split(mut frame: &'a [u8]) -> Option<(Self, i64)> {
        let encoding = take_number::<1>(&mut frame)?;
        let mut header = take_sized::<3>(&mut frame)?;
        let (code, opaque, flag, header) = match encoding {
            0 => {
                let number = |key| json_number(header, key);
                (number(&CODE)?, number(&OPAQUE)?, number(&FLAG)?, Header::Json(header))
            }
            1 => {
                let code = take_number::<2>(&mut header)? as i64;
                let _language_and_version = take_number::<3>(&mut header)?;
                let opaque = take_number::<4>(&mut header)? as i64;
                let flag = take_number::<4>(&mut header)? as i64;
                let (remark, fields) = (take_sized::<4>(&mut header)?, take_sized::<4>(&mut header)?);
                (code, opaque, flag, Header::Binary { remark, fields })
            }
            _ => return None,
        };
        Some((Self { code: code as i32, opaque: opaque as i32, body: frame, header }, flag))
    }

    pub fn field(&self, key: &Key) -> Result<u64> {
        let value = match self.header {
            Header::Json(header) => json_number(header, key),
            Header::Binary { fields, .. } => binary_value(fields, key).and_then(leading_number),
        };
        value
            .and_then(|value| u64::try_from(value).ok())
            .with_context(|| format!("the broker's reply has no valid {}", key.name))
    }

    /// A field that needs no escapes in JSON.
    pub fn text(&self, key: &Key) -> Option<&'a str> {
        let text = match self.header {
            Header::Json(header) => {
                let value = json_value(header, key)?.strip_prefix(b"\"")?;
                &value[..memchr::memchr(b'"', value)?]
            }
            Header::Binary { fields, .. } => binary_value(fields, key)?,
        };
        str::from_utf8(text).ok()
    }

    /// The code and the remark, safe to print.
    pub fn refusal(&self) -> String {
        let remark = match self.header {
            Header::Json(header) => serde_json::from_slice::<serde_json::Value>(header)
                .ok()
                .and_then(|header| header["remark"].as_str().map(str::to_owned))
                .unwrap_or_default(),
            Header::Binary { remark, .. } => String::from_utf8_lossy(remark).into_owned(),
        };
        format!("code {}, {remark:?}", self.code)
    }
}

/// Quotes inside a JSON string are escaped, so a remark cannot pass for a key.
fn json_value<'a>(header: &'a [u8], key: &Key) -> Option<&'a [u8]> {
    Some(header[key.json.find(header)? + key.json.needle().len()..].trim_ascii_start())
}

fn json_number(header: &[u8], key: &Key) -> Option<i64> {
    let value = json_value(header, key)?;
    leading_number(value.strip_prefix(b"\"").unwrap_or(value))
}

fn binary_value<'a>(mut fields: &'a [u8], key: &Key) -> Option<&'a [u8]> {
    loop {
        let (name, value) = (take_sized::<2>(&mut fields)?, take_sized::<4>(&mut fields)?);
        if name == key.name.as_bytes() {
            return Some(value);
        }
    }
}

fn leading_number(text: &[u8]) -> Option<i64> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
    text.first().filter(|first| first.is_ascii_digit())?;
    let mut digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.try_fold(0i64, |value, digit| value.checked_mul(10)?.checked_add(sign * i64::from(digit - b'0')))
}

fn take_number<const BYTES: usize>(input: &mut &[u8]) -> Option<u64> {
    Some(input.split_off(..BYTES)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn take_sized<'a, const LENGTH_BYTES: usize>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_number::<LENGTH_BYTES>(input)?;
    input.split_off(..length as usize)
}

/// One message of a pull or a receive.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub queue: usize,
    pub offset: u64,
    /// Of the whole message, as the broker stores and serves it.
    pub size: usize,
    pub stored_ms: u64,
    pub reconsumed: u64,
    pub body: &'a [u8],
    /// The topic and the properties.
    pub tail: &'a [u8],
    pub is_packed: bool,
}

impl<'a> Record<'a> {
    /// Takes the first record off `records`; `None` if it is malformed.
    pub fn take(records: &mut &'a [u8]) -> Option<Self> {
        let size = u32::from_be_bytes(*records.first_chunk()?);
        let record = records.split_off(..size as usize)?;
        let fixed: &[u8; 40] = record.first_chunk()?;
        let ipv6_bytes = |hosts: u8| 12 * (fixed[39] & hosts).count_ones() as usize;
        let mut rest = record.get(72 + ipv6_bytes(0x30)..)?;
        let (reconsumed, _prepared) = (take_number::<4>(&mut rest)?, take_number::<8>(&mut rest)?);
        Some(Self {
            queue: take_number::<4>(&mut &fixed[12..])? as usize,
            offset: take_number::<8>(&mut &fixed[20..])?,
            size: record.len(),
            stored_ms: take_number::<8>(&mut &record[56 + ipv6_bytes(0x10)..])?,
            reconsumed,
            body: take_sized::<4>(&mut rest)?,
            tail: rest,
            is_packed: fixed[39] & PACKED_FLAGS == PACKED_FLAGS,
        })
    }

    /// Visits the record, or each message that a batch queue has packed in it; `None` if those are malformed.
    pub fn unpack(self, mut visit: impl FnMut(&Self)) -> Option<()> {
        if !self.is_packed {
            visit(&self);
            return Some(());
        }
        let (mut batch, mut offset) = (self.body, self.offset);
        while !batch.is_empty() {
            let size = u32::from_be_bytes(*batch.first_chunk()?) as usize;
            let mut tail = batch.split_off(..size)?.get(16..)?;
            let body = take_sized::<4>(&mut tail)?;
            visit(&Self { offset, size, body, tail, is_packed: false, ..self });
            offset += 1;
        }
        Some(())
    }

    /// The value of the first property whose name ends in `name`.
    pub fn property(&self, name: &str) -> Option<&'a str> {
        let is_named = |&at: &usize| self.tail[..at].ends_with(name.as_bytes());
        let value = &self.tail[memchr::memchr_iter(1, self.tail).find(is_named)? + 1..];
        str::from_utf8(&value[..memchr::memchr(2, value).unwrap_or(value.len())]).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(encoding: u8, header: &[u8]) -> Vec<u8> {
        [&[encoding, 0, 0, header.len() as u8], header, b"body"].concat()
    }

    #[test]
    fn a_remark_cannot_pass_for_a_field_or_reach_the_terminal_raw() {
        let header = br#"{"remark":"\"code\":9 \u001b[2J","code": 2,"extFields":{"offset":"71"},"flag":1,"opaque":-5}"#;
        let frame = frame(0, header);
        let reply = Reply::parse(&frame).unwrap().unwrap();
        assert_eq!((reply.code, reply.opaque, reply.body), (2, -5, &b"body"[..]));
        assert_eq!(reply.field(&OFFSET).unwrap(), 71);
        assert_eq!((reply.text(&OFFSET), reply.text(&MSG_ID)), (Some("71"), None));
        assert!(reply.field(&QUEUE_OFFSET).is_err());
        assert!(!reply.refusal().contains('\x1b'));
    }

    #[test]
    fn a_binary_header_is_read_and_every_truncation_of_it_refused() {
        let header = b"\0\x13\0\x01\xdf\0\0\0\x07\0\0\0\x01\0\0\0\x02no\0\0\0\x0e\0\x06offset\0\0\0\x0242";
        let whole = frame(1, header);
        let reply = Reply::parse(&whole).unwrap().unwrap();
        assert_eq!((reply.opaque, reply.field(&OFFSET).unwrap()), (7, 42));
        assert_eq!(reply.text(&OFFSET), Some("42"));
        assert_eq!(reply.refusal(), r#"code 19, "no""#);
        for length in 0..header.len() {
            assert!(Reply::parse(&frame(1, &header[..length])).is_err(), "{length}");
        }
    }

    #[test]
    fn a_request_from_the_broker_is_not_a_reply() {
        assert!(Reply::parse(&frame(0, br#"{"code":40,"flag":2,"opaque":1}"#)).unwrap().is_none());
    }

    #[test]
    fn another_protocols_greeting_is_not_taken_for_a_length() {
        assert!(frame_bytes(*b"HTTP").is_err());
    }
}
