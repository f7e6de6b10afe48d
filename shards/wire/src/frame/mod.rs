//! Remoting frames: `i32 length | u8 encoding | u24 header length | header | body`.
//!
//! Read with [`length`] and [`Frame::decode`]; write with [`FrameWriter`].

mod binary;
mod json;
mod signed;
#[cfg(test)]
mod tests;
mod text;
mod writer;

use std::borrow::Cow;
use std::str::FromStr;

pub use signed::{ACCESS_KEY, SIGNATURE, SignedFields};
pub(crate) use text::Text;
pub use writer::FrameWriter;
pub(crate) use writer::{VERSION, fill_prefix, push_integer};

/// The largest frame that Java clients send or accept, length prefix included.
pub const FRAME_BYTES_MAX: usize = 16 << 20;
/// Room for the largest legal properties even when JSON escapes every byte.
pub const HEADER_BYTES_MAX: usize = 1 << 20;
const FIELD_COUNT_MAX: usize = 256;
const USUAL_FIELD_COUNT: usize = 16;
pub(crate) const PREFIX_BYTES: usize = 8;

pub(crate) const FLAG_RESPONSE: i32 = 1;
pub(crate) const FLAG_ONE_WAY: i32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json = 0,
    /// What RocketMQ calls the `ROCKETMQ` serialize type.
    Binary = 1,
}

/// After any of these the stream has no known frame boundary, so the connection must close.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {bytes} bytes is outside the limits of 8 to {limit}")]
    Length { bytes: u64, limit: usize },
    #[error("the peer speaks TLS, which is not supported; turn TLS off in the client")]
    Tls,
    #[error("header encoding {0} is neither JSON (0) nor ROCKETMQ (1)")]
    Encoding(u8),
    #[error("a header of {0} bytes is longer than its frame or than {HEADER_BYTES_MAX}")]
    HeaderLength(usize),
    #[error("the frame's header is malformed or has more than {FIELD_COUNT_MAX} fields")]
    Header,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    #[error("the header field {0} is missing")]
    Missing(&'static str),
    #[error("the header field {name} is {value:?}, which is not a number in its range")]
    NotANumber { name: &'static str, value: String },
}

impl FieldError {
    pub(crate) fn not_a_number(name: &'static str, value: &str) -> Self {
        Self::NotANumber { name, value: value.chars().take(40).collect() }
    }
}

/// The whole length of the frame that starts `buffer`, or `None` until eight bytes have arrived.
/// A frame that cannot be valid is refused here, before the rest of it is buffered.
#[inline]
pub fn length(buffer: &[u8], limit: usize) -> Result<Option<usize>, FrameError> {
    let Some(&prefix) = buffer.first_chunk::<4>() else { return Ok(None) };
    let bytes = u64::from(u32::from_be_bytes(prefix)) + 4;
    if !(PREFIX_BYTES as u64..=limit as u64).contains(&bytes) {
        return Err(if prefix[..2] == [0x16, 0x03] {
            FrameError::Tls
        } else {
            FrameError::Length { bytes, limit }
        });
    }
    let Some(prefix) = buffer.first_chunk() else { return Ok(None) };
    header_shape(prefix, bytes as usize)?;
    Ok(Some(bytes as usize))
}

#[inline]
fn header_shape(prefix: &[u8; PREFIX_BYTES], frame_bytes: usize) -> Result<(Encoding, usize), FrameError> {
    let encoding = match prefix[4] {
        0 => Encoding::Json,
        1 => Encoding::Binary,
        other => return Err(FrameError::Encoding(other)),
    };
    let header_bytes = u32::from_be_bytes([0, prefix[5], prefix[6], prefix[7]]) as usize;
    if header_bytes > HEADER_BYTES_MAX.min(frame_bytes - PREFIX_BYTES) {
        return Err(FrameError::HeaderLength(header_bytes));
    }
    Ok((encoding, header_bytes))
}

/// A header without its fields.
#[derive(Default)]
pub(crate) struct Head<'a> {
    pub encoding: Encoding,
    pub code: i32,
    pub version: i32,
    pub opaque: i32,
    pub flag: i32,
    remark: Option<Text<'a>>,
}

/// The language of a frame that has been decoded, by RocketMQ's name. One that RocketMQ 4 lacks is `OTHER`.
pub fn language(bytes: &[u8], encoding: Encoding) -> &'static str {
    const NAMES: [&str; 12] =
        ["JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS"];
    const KEY: &[u8] = br#""language":""#;
    let found = match encoding {
        Encoding::Binary => bytes.get(PREFIX_BYTES + 2).and_then(|&code| NAMES.get(usize::from(code))),
        Encoding::Json => (bytes.windows(KEY.len()).position(|window| window == KEY))
            .and_then(|at| NAMES.iter().find(|name| bytes[at + KEY.len()..].starts_with(name.as_bytes()))),
    };
    found.unwrap_or(&"OTHER")
}

/// The code of a frame whose header begins with it, as most do.
#[inline(always)]
pub fn peek_code(bytes: &[u8]) -> Option<i32> {
    let (prefix, header) = bytes.split_first_chunk()?;
    match header_shape(prefix, bytes.len()).ok()?.0 {
        Encoding::Json => json::leading_code(header).map(|(code, _)| code),
        Encoding::Binary => Some(i16::from_be_bytes(*header.first_chunk()?).into()),
    }
}

/// Shows each of a frame's fields to `field`, which may refuse it, and gives the rest of the header and the body.
/// `as_java_first` is quicker for most frames, but may show the fields twice.
#[inline(always)]
pub(crate) fn scan<'a>(
    bytes: &'a [u8],
    as_java_first: bool,
    mut field: impl FnMut(Text<'a>, Text<'a>) -> Option<()>,
) -> Result<(Head<'a>, &'a [u8]), FrameError> {
    let (prefix, rest) = bytes.split_first_chunk().ok_or(FrameError::Header)?;
    let (encoding, header_bytes) = header_shape(prefix, bytes.len())?;
    let (header, body) = rest.split_at(header_bytes);
    let head = match encoding {
        Encoding::Json if as_java_first => {
            json::scan_java(header, &mut field).or_else(|| json::scan(header, &mut field))
        }
        Encoding::Json => json::scan(header, &mut field),
        Encoding::Binary => binary::scan(header, field),
    };
    Ok((Head { encoding, ..head.ok_or(FrameError::Header)? }, body))
}

/// One request or response. It borrows from the buffer that it was decoded from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    pub encoding: Encoding,
    pub code: i32,
    pub version: i32,
    pub opaque: i32,
    pub flag: i32,
    pub remark: Option<Cow<'a, str>>,
    /// The header's `extFields`, in the order sent.
    pub fields: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub body: Cow<'a, [u8]>,
}

impl<'a> Frame<'a> {
    /// Decodes exactly one frame, length prefix included, as measured by [`length`].
    pub fn decode(bytes: &'a [u8]) -> Result<Self, FrameError> {
        let mut fields = Vec::with_capacity(USUAL_FIELD_COUNT);
        let (head, body) = scan(bytes, false, |name, value| {
            (fields.len() < FIELD_COUNT_MAX).then(|| fields.push((name.decode(), value.decode())))
        })?;
        let Head { encoding, code, version, opaque, flag, remark } = head;
        Ok(Self {
            encoding,
            code,
            version,
            opaque,
            flag,
            remark: remark.map(Text::decode),
            fields,
            body: body.into(),
        })
    }

    pub fn into_owned(self) -> Frame<'static> {
        let own = |text: Cow<str>| Cow::Owned(text.into_owned());
        Frame {
            encoding: self.encoding,
            code: self.code,
            version: self.version,
            opaque: self.opaque,
            flag: self.flag,
            remark: self.remark.map(own),
            fields: self.fields.into_iter().map(|(name, value)| (own(name), own(value))).collect(),
            body: Cow::Owned(self.body.into_owned()),
        }
    }

    pub fn is_response(&self) -> bool {
        self.flag & FLAG_RESPONSE != 0
    }

    pub fn is_one_way(&self) -> bool {
        self.flag & FLAG_ONE_WAY != 0
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    pub fn required(&self, name: &'static str) -> Result<&str, FieldError> {
        self.field(name).ok_or(FieldError::Missing(name))
    }

    pub fn number<T: FromStr>(&self, name: &'static str) -> Result<T, FieldError> {
        parse_number(name, self.required(name)?)
    }

    /// `default` stands in for an absent or empty field, never for a malformed one.
    pub fn number_or<T: FromStr>(&self, name: &'static str, default: T) -> Result<T, FieldError> {
        match self.field(name) {
            None | Some("") => Ok(default),
            Some(value) => parse_number(name, value),
        }
    }

    pub fn boolean(&self, name: &str) -> Option<bool> {
        self.field(name).map(is_true)
    }
}

/// Java's `Boolean.parseBoolean`.
pub fn is_true(value: &str) -> bool {
    value.eq_ignore_ascii_case("true")
}

fn parse_number<T: FromStr>(name: &'static str, value: &str) -> Result<T, FieldError> {
    value.parse().map_err(|_| FieldError::not_a_number(name, value))
}
