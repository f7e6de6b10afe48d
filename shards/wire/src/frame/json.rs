//! Reads the JSON header.
//!
//! Every message passes through here, so this is a parser for that one shape, which borrows each
//! string that has no escapes. A property test holds it to serde_json's results.

use std::borrow::Cow;

use super::Frame;

/// A send from the Java client has 13 fields, and 16 with ACL.
const USUAL_FIELD_COUNT: usize = 16;

pub(super) fn decode(header: &[u8]) -> Option<Frame<'_>> {
    match str::from_utf8(header) {
        Ok(text) => Parser { text, at: 0 }.header(),
        // Java replaces bad bytes instead of refusing them.
        Err(_) => Parser { text: &String::from_utf8_lossy(header), at: 0 }.header().map(Frame::into_owned),
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    fn header(mut self) -> Option<Frame<'a>> {
        let mut frame = Frame::default();
        let mut code = None;
        self.object(|parser, key| {
            match &*key {
                "code" => code = Some(parser.integer()?),
                "flag" => frame.flag = parser.integer()?,
                "opaque" => frame.opaque = parser.integer()?,
                "version" => frame.version = parser.integer()?,
                "remark" => frame.remark = parser.value()?,
                "extFields" if parser.peek()? == b'{' => {
                    frame.fields.reserve(USUAL_FIELD_COUNT);
                    parser.fields(&mut frame)?;
                }
                _ => drop(parser.value()?),
            }
            Some(())
        })?;
        frame.code = code?;
        self.text.get(self.at..)?.trim_ascii().is_empty().then_some(frame)
    }

    fn fields(&mut self, frame: &mut Frame<'a>) -> Option<()> {
        self.object(
            #[inline(always)]
            |parser, name| match parser.value()? {
                Some(value) => frame.push_field(name, value),
                None => Some(()),
            },
        )
    }

    /// Calls `member` with each key, positioned at its value.
    #[inline(always)]
    fn object(&mut self, mut member: impl FnMut(&mut Self, Cow<'a, str>) -> Option<()>) -> Option<()> {
        self.expect(b'{')?;
        if self.peek()? != b'}' {
            loop {
                let key = self.string()?;
                self.expect(b':')?;
                member(self, key)?;
                if self.expect(b',').is_none() {
                    break;
                }
            }
        }
        self.expect(b'}')
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    fn integer(&mut self) -> Option<i32> {
        self.value()??.parse().ok()
    }

    /// A value as text, since some clients leave numbers and booleans unquoted. Null and nested values give `None`.
    #[inline(always)]
    fn value(&mut self) -> Option<Option<Cow<'a, str>>> {
        match self.peek()? {
            b'"' => self.string().map(Some),
            b'{' | b'[' => self.skip_nested().map(|()| None),
            _ => self.word().map(|word| (word != "null").then_some(Cow::Borrowed(word))),
        }
    }

    fn word(&mut self) -> Option<&'a str> {
        let rest = self.text.get(self.at..)?;
        let end = rest
            .bytes()
            .position(|byte| !byte.is_ascii_alphanumeric() && !matches!(byte, b'+' | b'-' | b'.'))?;
        self.at += end;
        (end > 0).then(|| &rest[..end])
    }

    /// Counts depth instead of recursing, so that nesting cannot overflow the stack.
    #[cold]
    fn skip_nested(&mut self) -> Option<()> {
        let mut depth = 0_usize;
        loop {
            match self.peek()? {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return Some(());
            }
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Option<Cow<'a, str>> {
        self.expect(b'"')?;
        match self.literal_run()? {
            (run, b'"') => Some(Cow::Borrowed(run)),
            (run, _) => self.unescape(run).map(Cow::Owned),
        }
    }

    /// Consumes the text up to the next quote or backslash, and that byte.
    #[inline(always)]
    fn literal_run(&mut self) -> Option<(&'a str, u8)> {
        let start = self.at;
        let end = start + find_quote_or_backslash(self.text.as_bytes().get(start..)?)?;
        self.at = end + 1;
        Some((self.text.get(start..end)?, self.text.as_bytes()[end]))
    }

    /// Finishes a string whose first backslash has just been consumed.
    fn unescape(&mut self, start: &str) -> Option<String> {
        let mut text = String::with_capacity(start.len() + (self.text.len() - self.at).min(256));
        text.push_str(start);
        loop {
            text.push(self.escape()?);
            let (run, end) = self.literal_run()?;
            text.push_str(run);
            if end == b'"' {
                return Some(text);
            }
        }
    }

    #[inline]
    fn escape(&mut self) -> Option<char> {
        // The two separators of message properties are nearly all the escapes that there are.
        if let Some([b'u', b'0', b'0', b'0', digit @ (b'1' | b'2')]) =
            self.text.as_bytes().get(self.at..)?.first_chunk()
        {
            self.at += 5;
            return Some(char::from(digit - b'0'));
        }
        let letter = *self.text.as_bytes().get(self.at)?;
        self.at += 1;
        Some(match letter {
            b'u' => {
                let unit = self.utf16_unit()?;
                char::from_u32(unit.into()).unwrap_or_else(|| self.surrogate_pair(unit))
            }
            b'"' | b'\\' | b'/' => letter.into(),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            _ => return None,
        })
    }

    #[inline]
    fn utf16_unit(&mut self) -> Option<u16> {
        let digits = self.text.as_bytes().get(self.at..self.at + 4)?;
        self.at += 4;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    }

    /// A surrogate without its partner becomes U+FFFD.
    #[cold]
    fn surrogate_pair(&mut self, high: u16) -> char {
        let after_high = self.at;
        if self.text.as_bytes()[self.at..].starts_with(b"\\u") {
            self.at += 2;
            if let Some(Ok(pair)) = self.utf16_unit().and_then(|low| char::decode_utf16([high, low]).next()) {
                return pair;
            }
        }
        self.at = after_high;
        char::REPLACEMENT_CHARACTER
    }
}

/// Looks at eight bytes a step: header strings are too short to repay a call to memchr.
#[inline(always)]
fn find_quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    // The lowest set bit marks the first byte of `word` that equals `byte`.
    let matches = |word: u64, byte: u8| {
        let difference = word ^ (ONES * u64::from(byte));
        difference.wrapping_sub(ONES) & !difference & (ONES << 7)
    };
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, &word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(word);
        let found = matches(word, b'"') | matches(word, b'\\');
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|byte| matches!(byte, b'"' | b'\\')).map(|index| words.len() * 8 + index)
}
