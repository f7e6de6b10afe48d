//! Writes a frame straight into an output buffer.

use super::{Encoding, FLAG_ONE_WAY, FLAG_RESPONSE, PREFIX_BYTES};

/// RocketMQ 5.3.3's ordinal. Clients turn features on by the version that they see.
pub(crate) const VERSION: i16 = 479;
/// Old Java clients cannot decode a language that they do not know, so we always say JAVA.
const LANGUAGE_JAVA: u8 = 0;

/// Appends one frame to a buffer: open it, add fields, then finish it with the body.
#[must_use = "the frame is incomplete until it is finished"]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    encoding: Encoding,
    frame_start: usize,
    fields_start: usize,
}

impl<'a> FrameWriter<'a> {
    pub fn request(out: &'a mut Vec<u8>, encoding: Encoding, code: i32, opaque: i32) -> Self {
        Self::open(out, encoding, code, opaque, 0, None)
    }

    pub fn one_way(out: &'a mut Vec<u8>, encoding: Encoding, code: i32, opaque: i32) -> Self {
        Self::open(out, encoding, code, opaque, FLAG_ONE_WAY, None)
    }

    #[inline]
    pub fn response(
        out: &'a mut Vec<u8>,
        encoding: Encoding,
        code: i32,
        opaque: i32,
        remark: Option<&str>,
    ) -> Self {
        Self::open(out, encoding, code, opaque, FLAG_RESPONSE, remark)
    }

    fn open(
        out: &'a mut Vec<u8>,
        encoding: Encoding,
        code: i32,
        opaque: i32,
        flag: i32,
        remark: Option<&str>,
    ) -> Self {
        let frame_start = out.len();
        out.extend_from_slice(&[0; PREFIX_BYTES]);
        match encoding {
            Encoding::Json => {
                out.extend_from_slice(br#"{"code":"#);
                push_integer(out, code);
                out.extend_from_slice(br#","flag":"#);
                push_integer(out, flag);
                out.extend_from_slice(br#","language":"JAVA","opaque":"#);
                push_integer(out, opaque);
                out.extend_from_slice(br#","version":"#);
                push_integer(out, VERSION);
                if let Some(remark) = remark {
                    out.extend_from_slice(br#","remark":""#);
                    push_escaped(out, remark);
                    out.push(b'"');
                }
                out.extend_from_slice(br#","extFields":{"#);
            }
            Encoding::Binary => {
                let remark = remark.unwrap_or_default();
                out.extend_from_slice(&(code as i16).to_be_bytes());
                out.push(LANGUAGE_JAVA);
                out.extend_from_slice(&VERSION.to_be_bytes());
                out.extend_from_slice(&opaque.to_be_bytes());
                out.extend_from_slice(&flag.to_be_bytes());
                out.extend_from_slice(&(remark.len() as u32).to_be_bytes());
                out.extend_from_slice(remark.as_bytes());
                out.extend_from_slice(&[0; 4]);
            }
        }
        Self { fields_start: out.len(), out, encoding, frame_start }
    }

    /// `name` is one of the protocol's identifiers, and is written as it is.
    #[inline]
    pub fn field(self, name: &str, value: &str) -> Self {
        match self.encoding {
            Encoding::Json => self.plain_field(name, |out| push_escaped(out, value)),
            Encoding::Binary => self.plain_field(name, |out| out.extend_from_slice(value.as_bytes())),
        }
    }

    #[inline]
    pub fn number(self, name: &str, value: impl itoa::Integer) -> Self {
        self.plain_field(name, |out| push_integer(out, value))
    }

    /// A field whose value `write` appends. It must be ASCII that JSON does not escape.
    #[inline]
    pub(crate) fn plain_field(self, name: &str, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let out = &mut *self.out;
        match self.encoding {
            Encoding::Json => {
                if out.len() > self.fields_start {
                    out.push(b',');
                }
                out.push(b'"');
                out.extend_from_slice(name.as_bytes());
                out.extend_from_slice(br#"":""#);
                write(out);
                out.push(b'"');
            }
            Encoding::Binary => {
                out.extend_from_slice(&(name.len() as u16).to_be_bytes());
                out.extend_from_slice(name.as_bytes());
                out.extend_from_slice(&[0; 4]);
                let value_start = out.len();
                write(out);
                fill_length_before(out, value_start);
            }
        }
        self
    }

    #[inline]
    pub fn finish(mut self, body: &[u8]) {
        self.close_header(body.len());
        self.out.extend_from_slice(body);
    }

    /// Ends the header of a frame whose body the caller sends next, from a buffer of its own.
    pub fn finish_before(mut self, body_bytes: usize) {
        self.close_header(body_bytes);
    }

    fn close_header(&mut self, body_bytes: usize) {
        match self.encoding {
            Encoding::Json => self.out.extend_from_slice(b"}}"),
            Encoding::Binary => fill_length_before(self.out, self.fields_start),
        }
        fill_prefix(&mut self.out[self.frame_start..], self.encoding, body_bytes);
    }
}

/// `head` is room for the prefix, then the whole header.
#[inline]
pub(crate) fn fill_prefix(head: &mut [u8], encoding: Encoding, body_bytes: usize) {
    let header_bytes = head.len() - PREFIX_BYTES;
    assert!(header_bytes < 1 << 24, "a header's length has 24 bits");
    let prefix =
        ((4 + header_bytes + body_bytes) as u64) << 32 | (encoding as u64) << 24 | header_bytes as u64;
    head[..PREFIX_BYTES].copy_from_slice(&prefix.to_be_bytes());
}

/// Fills the four bytes before `start` with the length of all that follows them.
fn fill_length_before(out: &mut [u8], start: usize) {
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

#[inline]
pub(crate) fn push_integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn push_escaped(out: &mut Vec<u8>, text: &str) {
    let mut rest = text.as_bytes();
    while let Some(index) = rest.iter().position(|&byte| byte < 0x20 || byte == b'"' || byte == b'\\') {
        out.extend_from_slice(&rest[..index]);
        match rest[index] {
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            byte => {
                out.extend_from_slice(b"\\u00");
                crate::message::push_hex(out, [byte]);
            }
        }
        rest = &rest[index + 1..];
    }
    out.extend_from_slice(rest);
}
