//! Protobuf's fields, read in place and written without an intermediate value.

use super::{Protobuf, Time};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;
/// The years 1 to 9999. For any other time the Java client drops the whole reply.
const TIME_MS_MIN: i64 = -62_135_596_800_000;
const TIME_MS_MAX: i64 = 253_402_300_799_999;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the request is not the protobuf message that this call takes")]
pub struct Malformed;

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Fixed,
}

impl<'a> Value<'a> {
    pub fn int32(self) -> Result<i32, Malformed> {
        if let Self::Number(number) = self { Ok(number as i32) } else { Err(Malformed) }
    }

    pub fn bytes(self) -> Result<&'a [u8], Malformed> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Malformed) }
    }

    pub fn text(self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed)
    }

    pub fn time(self) -> Result<Time, Malformed> {
        Time::decode(self.bytes()?).map_err(|_| Malformed)
    }
}

/// Each field's number and value. Nothing follows a fault.
pub(super) fn fields(mut rest: &[u8]) -> impl Iterator<Item = Result<(u64, Value<'_>), Malformed>> {
    std::iter::from_fn(move || {
        let field = (!rest.is_empty()).then(|| next_field(&mut rest))?;
        if field.is_none() {
            rest = &[];
        }
        Some(field.ok_or(Malformed))
    })
}

/// The values of one repeated field.
pub(super) fn repeated(message: &[u8], wanted: u64) -> impl Iterator<Item = Result<Value<'_>, Malformed>> {
    fields(message)
        .filter_map(move |field| field.map(|(number, value)| (number == wanted).then_some(value)).transpose())
}

#[inline]
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let key = next_varint(rest)?;
    let value = match key & 7 {
        VARINT => Value::Number(next_varint(rest)?),
        DELIMITED => {
            let length = usize::try_from(next_varint(rest)?).ok()?;
            Value::Bytes(rest.split_off(..length)?)
        }
        FIXED_64 => rest.split_off(..8).map(|_| Value::Fixed)?,
        FIXED_32 => rest.split_off(..4).map(|_| Value::Fixed)?,
        _ => return None,
    };
    Some((key >> 3, value))
}

#[inline]
fn next_varint(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Appends fields to a message.
pub(super) struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    #[inline]
    pub fn number(&mut self, field: u64, value: i64) {
        self.varint(field << 3 | VARINT);
        self.varint(value as u64);
    }

    #[inline]
    pub fn bytes(&mut self, field: u64, value: impl AsRef<[u8]>) {
        self.begin(field, value.as_ref().len());
        self.0.extend_from_slice(value.as_ref());
    }

    pub fn time(&mut self, field: u64, millis: i64) {
        let Time { seconds, nanos } = Time::from_millis(millis.clamp(TIME_MS_MIN, TIME_MS_MAX));
        self.nested(field, |time| {
            time.number(1, seconds);
            time.number(2, nanos.into());
        });
    }

    /// For a small message: one of over 127 bytes is moved, to make room for its length.
    #[inline]
    pub fn nested(&mut self, field: u64, write: impl FnOnce(&mut Self)) {
        self.begin(field, 0);
        let start = self.0.len();
        write(self);
        let length = self.0.len() - start;
        if length < 0x80 {
            self.0[start - 1] = length as u8;
        } else {
            self.0[start - 1] = length as u8 | 0x80;
            self.varint(length as u64 >> 7);
            let added = self.0.len() - start - length;
            self.0[start..].rotate_right(added);
        }
    }

    /// The caller appends `length` bytes.
    #[inline]
    pub fn begin(&mut self, field: u64, length: usize) {
        self.varint(field << 3 | DELIMITED);
        self.varint(length as u64);
    }

    #[inline]
    fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }
}

/// What `length` bytes take as a field whose number is under 16.
pub(super) fn delimited_bytes(length: usize) -> usize {
    1 + prost::length_delimiter_len(length) + length
}
