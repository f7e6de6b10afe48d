//! A string in a header, as it was sent. Like Java, we replace bytes that are not UTF-8 instead of refusing them.

use std::borrow::Cow;

use super::json;
use crate::search;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Text<'a> {
    Plain(&'a [u8]),
    /// It may hold escapes.
    Json(&'a [u8]),
}

impl Default for Text<'_> {
    fn default() -> Self {
        Self::Plain(&[])
    }
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub fn raw(self) -> &'a [u8] {
        let (Self::Plain(bytes) | Self::Json(bytes)) = self;
        bytes
    }

    #[inline]
    pub fn decode(self) -> Cow<'a, str> {
        match self {
            Self::Json(bytes) if search::byte(bytes, b'\\').is_some() => {
                let mut text = Vec::with_capacity(bytes.len());
                json::unescape(bytes, &mut text);
                Cow::Owned(
                    String::from_utf8(text)
                        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
                )
            }
            _ => {
                str::from_utf8(self.raw()).map_or_else(|_| String::from_utf8_lossy(self.raw()), Cow::Borrowed)
            }
        }
    }

    /// A decimal number of up to 18 digits is read in place; anything else takes the long way.
    #[inline(always)]
    pub fn integer<T: TryFrom<i64>>(self) -> Option<T> {
        let digit =
            |number: i64, byte: &u8| byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0'));
        let short =
            (1..=18).contains(&self.raw().len()).then(|| self.raw().iter().try_fold(0, digit)).flatten();
        short.or_else(|| self.any_integer())?.try_into().ok()
    }

    #[cold]
    fn any_integer(self) -> Option<i64> {
        self.decode().parse().ok()
    }
}
