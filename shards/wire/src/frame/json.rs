//! Scans the JSON header.
//!
//! Every message passes through here, so this is a scanner for that one shape, which copies nothing.
//! Each step takes the unread bytes and gives back the rest. A property test holds it to serde_json's results.

use super::{Head, Text};
use crate::search;

type Step<'a, T> = Option<(T, &'a [u8])>;

#[inline(always)]
pub(super) fn scan<'a>(
    header: &'a [u8],
    mut field: impl FnMut(&'a [u8], Text<'a>) -> Option<()>,
) -> Option<Head<'a>> {
    let mut head = Head::default();
    let mut code = None;
    let rest = object(
        header,
        #[inline(always)]
        |key, rest| {
            if key == b"extFields" && rest.first() == Some(&b'{') {
                return object(
                    rest,
                    #[inline(always)]
                    |name, rest| {
                        let (text, rest) = value(rest)?;
                        if let Some(text) = text {
                            field(name, text)?;
                        }
                        Some(rest)
                    },
                );
            }
            let (text, rest) = value(rest)?;
            match key {
                b"code" => code = Some(text?.integer()?),
                b"flag" => head.flag = text?.integer()?,
                b"opaque" => head.opaque = text?.integer()?,
                b"version" => head.version = text?.integer()?,
                b"remark" => head.remark = text,
                _ => {}
            }
            Some(rest)
        },
    )?;
    head.code = code?;
    rest.trim_ascii().is_empty().then_some(head)
}

/// Calls `member` with each key, as it was written, and the bytes from its value on.
#[inline(always)]
fn object<'a>(
    bytes: &'a [u8],
    mut member: impl FnMut(&'a [u8], &'a [u8]) -> Option<&'a [u8]>,
) -> Option<&'a [u8]> {
    let mut rest = expect(bytes, b'{')?;
    if let Some(rest) = expect(rest, b'}') {
        return Some(rest);
    }
    loop {
        let (key, after) = match rest {
            // Most of a send's keys are one letter.
            [b'"', b'a'..=b'z', b'"', b':', after @ ..] => (&rest[1..2], after),
            _ => string(expect(rest, b'"')?).and_then(|(key, after)| Some((key, expect(after, b':')?)))?,
        };
        match skip_space(member(key, skip_space(after))?) {
            [b',', after @ ..] => rest = after,
            [b'}', after @ ..] => return Some(after),
            _ => return None,
        }
    }
}

#[inline(always)]
fn skip_space(bytes: &[u8]) -> &[u8] {
    if bytes.first().is_some_and(|&byte| byte <= b' ') { bytes.trim_ascii_start() } else { bytes }
}

#[inline(always)]
fn expect(bytes: &[u8], wanted: u8) -> Option<&[u8]> {
    skip_space(bytes).strip_prefix(&[wanted])
}

/// A value as text, since some clients leave numbers and booleans unquoted. Null and nested values give `None`.
#[inline(always)]
fn value(bytes: &[u8]) -> Step<'_, Option<Text<'_>>> {
    match bytes {
        [b'"', rest @ ..] => string(rest).map(|(text, rest)| (Some(Text::Json(text)), rest)),
        [b'{' | b'[', ..] => skip_nested(bytes).map(|rest| (None, rest)),
        _ => match bytes.split_at(bytes.iter().position(|&byte| matches!(byte, 0..=b' ' | b',' | b'}'))?) {
            (b"", _) => None,
            (b"null", rest) => Some((None, rest)),
            (word, rest) => Some((Some(Text::Plain(word)), rest)),
        },
    }
}

/// Takes the bytes after an opening quote, and gives those before the closing one, still escaped.
#[inline(always)]
fn string(bytes: &[u8]) -> Step<'_, &[u8]> {
    let mut end = search::byte(bytes, b'"')?;
    while bytes[..end].last() == Some(&b'\\') && ends_in_escape(&bytes[..end]) {
        end += 1 + search::byte(&bytes[end + 1..], b'"')?;
    }
    Some((&bytes[..end], &bytes[end + 1..]))
}

#[cold]
fn ends_in_escape(text: &[u8]) -> bool {
    text.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// Counts depth instead of recursing, so that nesting cannot overflow the stack.
#[cold]
fn skip_nested(mut rest: &[u8]) -> Option<&[u8]> {
    let mut depth = 0_usize;
    loop {
        match *rest.split_off_first()? {
            b'"' => rest = string(rest)?.1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            return Some(rest);
        }
    }
}

/// Appends a JSON string's text. A bad escape, or half a surrogate pair, becomes U+FFFD.
pub(super) fn unescape(mut rest: &[u8], out: &mut Vec<u8>) {
    out.reserve(rest.len());
    while let Some(at) = search::byte(rest, b'\\') {
        out.extend_from_slice(&rest[..at]);
        rest = match &rest[at + 1..] {
            // The two separators of message properties are nearly all the escapes that there are.
            [b'u', b'0', b'0', b'0', digit @ (b'1' | b'2'), after @ ..] => {
                out.push(digit - b'0');
                after
            }
            after => {
                let (character, after) = escape(after).unwrap_or((char::REPLACEMENT_CHARACTER, after));
                out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                after
            }
        };
    }
    out.extend_from_slice(rest);
}

/// Takes the bytes after a backslash.
#[cold]
fn escape(bytes: &[u8]) -> Step<'_, char> {
    let (&letter, rest) = bytes.split_first()?;
    let character = match letter {
        b'u' => {
            let (unit, rest) = utf16_unit(rest)?;
            let pair = || {
                let (low, rest) = utf16_unit(rest.strip_prefix(b"\\u")?)?;
                Some((char::decode_utf16([unit, low]).next()?.ok()?, rest))
            };
            let single = char::from_u32(unit.into()).map(|character| (character, rest));
            return single.or_else(pair).or(Some((char::REPLACEMENT_CHARACTER, rest)));
        }
        b'"' | b'\\' | b'/' => letter.into(),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => return None,
    };
    Some((character, rest))
}

fn utf16_unit(bytes: &[u8]) -> Step<'_, u16> {
    let (digits, rest) = bytes.split_first_chunk::<4>()?;
    let unit =
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))?;
    Some((unit, rest))
}
