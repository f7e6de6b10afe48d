//! The ways in which fastjson's output differs from standard JSON.

use std::io::{self, Write};

use serde_json::ser::{CharEscape, CompactFormatter, Formatter};

use super::BodyError;

/// `{}` takes two bytes on the wire and a whole struct in memory, so past a small allowance a body
/// must spend this many bytes on each object. The smallest real one, `{"groupName":"g"}`, takes 17.
const BYTES_PER_OBJECT_MIN: usize = 12;
const OBJECTS_ALLOWED: usize = 256;

/// Quotes bare keys, and drops each member or element that is `null` or a `{"$ref":..}` back
/// reference, so that it takes its default. Anything malformed is passed on for the parser to refuse.
pub fn to_standard(input: &[u8]) -> Result<Vec<u8>, BodyError> {
    let mut output = Vec::with_capacity(input.len());
    let mut objects_left = OBJECTS_ALLOWED + input.len() / BYTES_PER_OBJECT_MIN;
    // Where the current member or element starts in `output`.
    let mut item_start = 0;
    let mut rest = input;
    while let Some((token, after)) = next_token(rest) {
        rest = after;
        match token {
            b"null" => output.truncate(item_start),
            b"{" if let Some(after) = skip_back_reference(rest) => {
                output.truncate(item_start);
                rest = after;
            }
            b"{" | b"[" => {
                objects_left = objects_left.checked_sub(1).ok_or(BodyError::TooDense)?;
                output.extend_from_slice(token);
                item_start = output.len();
            }
            b"," => {
                if output.len() > item_start {
                    output.push(b',');
                }
                item_start = output.len();
            }
            b"}" | b"]" => {
                output.pop_if(|last| *last == b',');
                item_start = item_start.min(output.len());
                output.extend_from_slice(token);
            }
            [b'"' | b':', ..] => output.extend_from_slice(token),
            _ if rest.trim_ascii_start().starts_with(b":") => {
                output.push(b'"');
                output.extend_from_slice(token);
                output.push(b'"');
            }
            _ => {
                output.extend_from_slice(token);
                // Keeps `1 2` from becoming `12`.
                output.extend(rest.first().filter(|byte| byte.is_ascii_whitespace()));
            }
        }
    }
    Ok(output)
}

/// Splits off one string, punctuation mark or bare word.
fn next_token(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let input = input.trim_ascii_start();
    let ends_word = |byte: &u8| b"{}[],:\"".contains(byte) || byte.is_ascii_whitespace();
    let length = match input.first()? {
        b'"' => string_length(input),
        first if ends_word(first) => 1,
        _ => input.iter().position(ends_word).unwrap_or(input.len()),
    };
    Some(input.split_at(length))
}

fn string_length(input: &[u8]) -> usize {
    let mut index = 1;
    while let Some(byte) = input.get(index) {
        match byte {
            b'"' => return index + 1,
            b'\\' => index += 2,
            _ => index += 1,
        }
    }
    input.len()
}

/// Given what follows a `{`, returns what follows the `}` if the object is a back reference.
fn skip_back_reference(input: &[u8]) -> Option<&[u8]> {
    let rest = input.trim_ascii_start().strip_prefix(b"\"$ref\"")?;
    let rest = rest.trim_ascii_start().strip_prefix(b":")?;
    let (_path, rest) = next_token(rest)?;
    rest.trim_ascii_start().strip_prefix(b"}")
}

/// Leaves the quotes off integer keys. serde_json opens a string before it says what the key
/// holds, so the opening quote waits for the first piece of text.
#[derive(Default)]
pub struct BareKeys {
    quote_pending: bool,
    bare: bool,
}

impl BareKeys {
    fn open_quote<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        if std::mem::take(&mut self.quote_pending) { writer.write_all(b"\"") } else { Ok(()) }
    }
}

macro_rules! bare_integers {
    ($($method:ident: $integer:ty),+) => {$(
        fn $method<W: ?Sized + Write>(&mut self, writer: &mut W, value: $integer) -> io::Result<()> {
            self.bare = std::mem::take(&mut self.quote_pending);
            CompactFormatter.$method(writer, value)
        }
    )+};
}

impl Formatter for BareKeys {
    fn begin_string<W: ?Sized + Write>(&mut self, _: &mut W) -> io::Result<()> {
        self.quote_pending = true;
        Ok(())
    }

    fn write_string_fragment<W: ?Sized + Write>(&mut self, writer: &mut W, text: &str) -> io::Result<()> {
        self.open_quote(writer)?;
        CompactFormatter.write_string_fragment(writer, text)
    }

    fn write_char_escape<W: ?Sized + Write>(&mut self, writer: &mut W, escape: CharEscape) -> io::Result<()> {
        self.open_quote(writer)?;
        CompactFormatter.write_char_escape(writer, escape)
    }

    bare_integers!(write_i8: i8, write_i16: i16, write_i32: i32, write_i64: i64, write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64);

    fn end_string<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        if std::mem::take(&mut self.bare) {
            return Ok(());
        }
        self.open_quote(writer)?;
        writer.write_all(b"\"")
    }
}
