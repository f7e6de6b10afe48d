//! What a request's signature covers: its fields' values in the order of their names, and then its body.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{FIELD_COUNT_MAX, Frame, Text, json};

pub const ACCESS_KEY: &str = "AccessKey";
pub const SIGNATURE: &str = "Signature";

struct Field<'a> {
    /// The name's first two bytes, which nearly always decide the order.
    rank: u16,
    name: &'a [u8],
    value: Text<'a>,
}

/// A request's fields, as they were received. A send's fit without an allocation, even when each comes twice.
#[derive(Default)]
pub struct SignedFields<'a> {
    fields: SmallVec<[Field<'a>; 40]>,
    access_key: Option<Text<'a>>,
    signature: Text<'a>,
}

impl<'a> SignedFields<'a> {
    pub fn of(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut signed = Self::default();
        for (name, value) in fields {
            signed.push(name.as_bytes(), Text::Plain(value.as_bytes()));
        }
        signed
    }

    pub fn of_frame(frame: &'a Frame) -> Self {
        Self::of(frame.fields.iter().map(|(name, value)| (&**name, &**value)))
    }

    /// `None` once there are more than a frame may have. A scan may show each twice.
    #[inline(always)]
    pub(crate) fn add(&mut self, name: Text<'a>, value: Text<'a>) -> Option<()> {
        (self.fields.len() < 2 * FIELD_COUNT_MAX).then(|| self.push(name.raw(), value))
    }

    #[inline(always)]
    fn push(&mut self, name: &'a [u8], value: Text<'a>) {
        if name == SIGNATURE.as_bytes() {
            self.signature = value;
            return;
        }
        if name == ACCESS_KEY.as_bytes() {
            self.access_key = Some(value);
        }
        let byte = |index: usize| name.get(index).copied().unwrap_or(0);
        self.fields.push(Field { rank: u16::from_be_bytes([byte(0), byte(1)]), name, value });
    }

    pub fn access_key(&self) -> Option<Cow<'a, str>> {
        self.access_key.map(Text::decode)
    }

    pub fn field(&self, name: &str) -> Option<Cow<'a, str>> {
        self.fields.iter().find(|field| field.name == name.as_bytes()).map(|field| field.value.decode())
    }

    /// In Base64, and empty if there is none.
    pub fn signature(&self) -> Cow<'a, str> {
        self.signature.decode()
    }

    /// Says whether there was such a field.
    pub fn leave_out(&mut self, name: &str) -> bool {
        let count = self.fields.len();
        self.fields.retain(|field| field.name != name.as_bytes());
        self.fields.len() < count
    }

    /// Appends the values. The Java client's binary header repeats fields, and signs each once. False if a field
    /// comes with two values, since the one that is used might not be the one that was signed.
    #[must_use]
    pub fn write_values(&mut self, out: &mut Vec<u8>) -> bool {
        self.fields.sort_unstable_by(|a, b| a.rank.cmp(&b.rank).then_with(|| a.name.cmp(b.name)));
        let mut last: Option<&Field> = None;
        for field in &self.fields {
            match (last.replace(field), field.value) {
                (Some(last), value) if last.rank == field.rank && last.name == field.name => {
                    if last.value != value {
                        return false;
                    }
                }
                (_, Text::Plain(&[byte]) | Text::Json(&[byte])) => out.push(byte),
                (_, Text::Plain(bytes)) => out.extend_from_slice(bytes),
                (_, Text::Json(bytes)) => json::unescape(bytes, out),
            }
        }
        true
    }
}
