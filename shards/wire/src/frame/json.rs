//! Scans the JSON header.
//!
//! Every message passes through here, so this is a scanner for that one shape, which copies nothing.
//! Each step takes the unread bytes and gives back the rest. A property test holds it to serde_json's results.

use super::{Head, Text};
use crate::search;

type Step<'a, T> = Option<(T, &'a [u8])>;

/// The header exactly as Java clients write it, where no key has to be searched for.
/// On any other it gives up, perhaps after showing `field` the fields.
#[inline(always)]
pub(super) fn scan_java<'a>(
    header: &'a [u8],
    field: &mut impl FnMut(Text<'a>, Text<'a>) -> Option<()>,
) -> Option<Head<'a>> {
    let (code, rest) = leading_code(header)?;
    let rest = fields(rest.strip_prefix(br#","extFields":"#)?, field)?;
    let (flag, rest) = integer(rest.strip_prefix(br#","flag":"#)?)?;
    let (opaque, rest) = integer(rest.strip_prefix(br#","language":"JAVA","opaque":"#)?)?;
    let (version, rest) = integer(rest.strip_prefix(br#","serializeTypeCurrentRPC":"JSON","version":"#)?)?;
    (rest == b"}").then_some(Head { code, version, opaque, flag, ..Head::default() })
}

#[inline(always)]
pub(super) fn leading_code(header: &[u8]) -> Step<'_, i32> {
    integer(header.strip_prefix(br#"{"code":"#)?)
}

pub(super) fn scan<'a>(
    header: &'a [u8],
    field: &mut impl FnMut(Text<'a>, Text<'a>) -> Option<()>,
) -> Option<Head<'a>> {
    let mut head = Head::default();
    let mut code = None;
    let rest = object(header, |member| {
        let (key, rest) = key(member)?;
        let number = if key == b"extFields" && rest.first() == Some(&b'{') {
            return fields(rest, field);
        } else if key == b"code" {
            code.insert(0)
        } else if key == b"flag" {
            &mut head.flag
        } else if key == b"opaque" {
            &mut head.opaque
        } else if key == b"version" {
            &mut head.version
        } else {
            let (text, rest) = value(rest)?;
            head.remark = if key == b"remark" { text } else { head.remark };
            return Some(rest);
        };
        let after;
        (*number, after) = integer(rest)?;
        Some(after)
    })?;
    head.code = code?;
    rest.trim_ascii().is_empty().then_some(head)
}

#[inline(never)]
fn fields<'a>(bytes: &'a [u8], field: &mut impl FnMut(Text<'a>, Text<'a>) -> Option<()>) -> Option<&'a [u8]> {
    object(
        bytes,
        #[inline(always)]
        |member| {
            // Most of a send's fields have a name of one letter.
            let (name, (text, rest)) = match member {
                [b'"', b'a'..=b'z', b'"', b':', b'"', rest @ ..] => {
                    let (text, rest) = string(rest)?;
                    return field(Text::Plain(&member[1..2]), Text::Json(text)).map(|()| rest);
                }
                _ => key(member).and_then(|(name, rest)| Some((name, value(rest)?)))?,
            };
            text.map_or(Some(()), |text| field(Text::Json(name), text)).map(|()| rest)
        },
    )
}

/// Calls `member` with the bytes from each member on, to take that member.
#[inline(always)]
fn object<'a>(bytes: &'a [u8], mut member: impl FnMut(&'a [u8]) -> Option<&'a [u8]>) -> Option<&'a [u8]> {
    let mut rest = expect(bytes, b'{')?;
    if let Some(rest) = expect(rest, b'}') {
        return Some(rest);
    }
    loop {
        rest = match member(rest)? {
            [b',', after @ ..] => after,
            after => match skip_space(after) {
                [b',', after @ ..] => after,
                [b'}', after @ ..] => return Some(after),
                _ => return None,
            },
        };
    }
}

/// A member's key as it was written, and the bytes from its value on.
#[inline(always)]
fn key(member: &[u8]) -> Step<'_, &[u8]> {
    let (key, rest) = string(expect(member, b'"')?)?;
    Some((key, skip_space(expect(rest, b':')?)))
}

#[inline(always)]
fn integer(bytes: &[u8]) -> Step<'_, i32> {
    // Eleven digits are out of range already, and cannot overflow.
    let (mut number, mut count) = (0_u64, 0);
    for digit in bytes.iter().take(11).map(|byte| byte.wrapping_sub(b'0')).take_while(|&digit| digit < 10) {
        (number, count) = (number * 10 + u64::from(digit), count + 1);
    }
    if count > 0 {
        return Some((number.try_into().ok()?, &bytes[count..]));
    }
    value(bytes).and_then(|(text, rest)| Some((text?.integer()?, rest)))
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
#[inline(never)]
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
    if let Some(window) = bytes.first_chunk() {
        let (quotes, backslashes) = (search::mask(window, b'"'), search::mask(window, b'\\'));
        if quotes.trailing_zeros() < backslashes.trailing_zeros() {
            let (text, rest) = bytes.split_at(quotes.trailing_zeros() as usize);
            return Some((text, &rest[1..]));
        }
    }
    long_string(bytes)
}

#[inline(never)]
fn long_string(bytes: &[u8]) -> Step<'_, &[u8]> {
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
    while let Some(at) = copy_to_backslash(rest, out) {
        let after = &rest[at + 1..];
        // The two separators of message properties are nearly all the escapes that there are.
        rest = if let Some([digit @ (b'1' | b'2'), after @ ..]) = after.strip_prefix(b"u000") {
            out.push(digit - b'0');
            after
        } else {
            let (character, after) = escape(after).unwrap_or((char::REPLACEMENT_CHARACTER, after));
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            after
        };
    }
}

/// Appends all before the first backslash, and says where that is.
#[inline(always)]
fn copy_to_backslash(bytes: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let found = search::byte(bytes, b'\\');
    match (found, bytes.first_chunk::<{ search::WINDOW }>()) {
        // A copy of fixed size is one instruction, where any other is a call.
        (Some(at @ ..search::WINDOW), Some(window)) => {
            out.extend_from_slice(window);
            out.truncate(out.len() - search::WINDOW + at);
        }
        _ => out.extend_from_slice(&bytes[..found.unwrap_or(bytes.len())]),
    }
    found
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
