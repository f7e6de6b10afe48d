//! Standard output, and other people's text on it.

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::Result;

/// The reader of our output has had enough, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct OutputClosed;

/// Returns once the bytes have left the process.
pub fn print(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(output_error)
}

pub fn output_error(cause: io::Error) -> anyhow::Error {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => OutputClosed.into(),
        _ => anyhow::Error::new(cause).context("cannot write to standard output"),
    }
}

pub fn print_line(text: &str) -> Result<()> {
    print((printable(text.as_bytes()) + "\n").as_bytes())
}

/// One line of text that cannot move the cursor, set colours or reorder what is shown.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character != '\t' && steers_terminal(character) {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

pub fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_kept_and_everything_else_is_spelled_out() {
        assert_eq!(printable("订单\t{\"a\":\"\\n\"}".as_bytes()), "订单\t{\"a\":\"\\n\"}");
        assert_eq!(printable("\u{1b}[2J\r\n\u{9b}\u{202e}".as_bytes()), r"\u{1b}[2J\r\n\u{9b}\u{202e}");
        assert_eq!(printable(b"a\xff\x9b"), r"a\xff\x9b");
    }
}
