//! As much of Protocol Buffers as the generator needs.

const NUMBER: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

/// Appends fields to a buffer.
pub struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    /// Zero is left out, as by any proto3 encoder.
    pub fn number(&mut self, field: u64, value: u64) -> &mut Self {
        if value != 0 {
            self.varint(field << 3 | NUMBER).varint(value);
        }
        self
    }

    pub fn float(&mut self, field: u64, value: f32) -> &mut Self {
        self.varint(field << 3 | FIXED_32).0.extend_from_slice(&value.to_le_bytes());
        self
    }

    pub fn bytes(&mut self, field: u64, value: impl AsRef<[u8]>) -> &mut Self {
        let value = value.as_ref();
        self.varint(field << 3 | DELIMITED).varint(value.len() as u64).0.extend_from_slice(value);
        self
    }

    /// A field of `length` bytes, for the caller to fill.
    pub fn blank(&mut self, field: u64, length: usize) -> &mut [u8] {
        let start = self.varint(field << 3 | DELIMITED).varint(length as u64).0.len();
        self.0.resize(start + length, 0);
        &mut self.0[start..]
    }

    pub fn nested(&mut self, field: u64, write: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.varint(field << 3 | DELIMITED).0.len();
        let end = write(self).0.len();
        let length_bytes = self.varint((end - start) as u64).0.len() - end;
        self.0[start..].rotate_right(length_bytes);
        self
    }

    pub fn varint(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }
}

/// A message to read. It ends at its first malformed field.
#[derive(Clone, Copy, Default)]
pub struct Fields<'a>(pub &'a [u8]);

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Fields<'a> {
    /// Zero if it is absent.
    pub fn number(self, field: u64) -> u64 {
        match self.values(field).next() {
            Some(Value::Number(number)) => number,
            _ => 0,
        }
    }

    /// A nested message or a string, which is empty if it is absent.
    pub fn part(self, field: u64) -> Self {
        self.parts(field).next().unwrap_or_default()
    }

    pub fn parts(self, field: u64) -> impl Iterator<Item = Self> {
        self.values(field).filter_map(|value| match value {
            Value::Bytes(bytes) => Some(Self(bytes)),
            Value::Number(_) => None,
        })
    }

    fn values(mut self, field: u64) -> impl Iterator<Item = Value<'a>> {
        std::iter::from_fn(move || self.take()).filter(move |found| found.0 == field).map(|found| found.1)
    }

    fn take(&mut self) -> Option<(u64, Value<'a>)> {
        let key = self.varint()?;
        let length = match key & 7 {
            NUMBER => return Some((key >> 3, Value::Number(self.varint()?))),
            FIXED_64 => 8,
            DELIMITED => self.varint()? as usize,
            FIXED_32 => 4,
            _ => return None,
        };
        Some((key >> 3, Value::Bytes(self.0.split_off(..length)?)))
    }

    fn varint(&mut self) -> Option<u64> {
        let length = self.0.iter().take(10).position(|&byte| byte < 0x80)? + 1;
        Some(self.0.split_off(..length)?.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7F)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_length_takes_as_few_bytes_as_it_can() {
        for (body_bytes, prefix) in [(125, &b"\x0a\x7f\x12\x7d"[..]), (126, b"\x0a\x80\x01\x12\x7e")] {
            let (mut out, body) = (Vec::new(), vec![7; body_bytes]);
            Writer(&mut out).nested(1, |inner| inner.bytes(2, &body));
            assert_eq!(out, [prefix, &body].concat());
        }
    }

    #[test]
    fn a_field_is_found_among_others_and_not_in_a_truncated_message() {
        let mut out = Vec::new();
        Writer(&mut out).float(1, 1.0).number(2, u64::MAX).nested(20, |inner| inner.number(3, 300));
        assert_eq!((Fields(&out).number(2), Fields(&out).part(20).number(3)), (u64::MAX, 300));
        for length in 0..out.len() {
            assert_eq!(Fields(&out[..length]).parts(20).count(), 0, "{length}");
        }
    }
}
