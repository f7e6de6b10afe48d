//! Rewrites a JSON body in one pass, after serde_json has found it well formed. No tree is built, so a name that occurs
//! twice is masked twice, and numbers keep their digits.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::rules::{Action, Place};
use super::{MaskError, Masker, REDACTED};

/// It applies where a rule could still match. Elsewhere values are copied without recursion.
pub(super) const DEPTH_MAX: usize = 64;
/// What JSON inside a string counts as. Each such level reads its text again.
const INNER_DEPTH: usize = 16;

type Masked<T> = Result<T, MaskError>;

pub(super) fn mask(masker: Masker, body: &[u8], bytes_max: usize) -> Masked<Vec<u8>> {
    let text = str::from_utf8(body).map_err(|_| MaskError::NotJson)?;
    let walker = Walker::over(masker, text.trim_start_matches('\u{FEFF}'), bytes_max);
    walker.ok_or(MaskError::NotJson)?.run(masker.rules.root(), 0).map(String::into_bytes)
}

struct Walker<'a> {
    masker: Masker<'a>,
    /// What is left of a well-formed document.
    rest: &'a str,
    out: String,
    bytes_max: usize,
}

impl<'a> Walker<'a> {
    fn over(masker: Masker<'a>, text: &'a str, bytes_max: usize) -> Option<Self> {
        let is_document = text.trim_ascii_start().starts_with(['{', '['])
            && serde_json::from_str::<IgnoredAny>(text).is_ok();
        is_document.then(|| Self { masker, rest: text, out: String::with_capacity(text.len()), bytes_max })
    }

    fn run(mut self, place: Place, depth: usize) -> Masked<String> {
        self.value(place, depth).map(|()| self.out)
    }

    fn value(&mut self, place: Place, depth: usize) -> Masked<()> {
        match self.peek() {
            _ if place.is_beyond_rules() => self.copy(),
            b'{' | b'[' if depth >= DEPTH_MAX => Err(MaskError::TooDeep),
            b'{' => self.object(place, depth + 1),
            b'[' => self.array(place, depth + 1),
            b'"' => self.string(place, depth),
            _ => self.copy(),
        }
    }

    fn object(&mut self, place: Place, depth: usize) -> Masked<()> {
        let mut separator = "";
        self.write("{")?;
        while self.has_item() {
            let name = self.token();
            self.peek();
            self.rest = &self.rest[":".len()..];
            let (inner, action) = self.masker.rules.field(place, &unquoted(name)?);
            if action == Some(Action::Drop) {
                self.token();
                continue;
            }
            self.out.extend([std::mem::replace(&mut separator, ","), name, ":"]);
            match action {
                Some(action) => self.replace(action)?,
                None => self.value(inner, depth)?,
            }
        }
        self.write("}")
    }

    fn array(&mut self, place: Place, depth: usize) -> Masked<()> {
        let mut separator = "";
        self.write("[")?;
        while self.has_item() {
            self.write(std::mem::replace(&mut separator, ","))?;
            self.value(place, depth)?;
        }
        self.write("]")
    }

    /// Producers often put one document inside a string of another. A path goes on into it.
    fn string(&mut self, place: Place, depth: usize) -> Masked<()> {
        let token = self.token();
        let text = unquoted(token)?;
        let inside = text.trim_start_matches(|c: char| c == '[' || c.is_ascii_whitespace()).strip_prefix('{');
        if !inside.is_some_and(|inside| inside.trim_ascii_start().starts_with('"')) {
            return self.write(token);
        }
        let walker = Walker::over(self.masker, &text, self.bytes_max).ok_or(MaskError::BrokenInnerJson)?;
        let masked = walker.run(place, depth + INNER_DEPTH)?;
        self.write(&serde_json::Value::String(masked).to_string())
    }

    fn replace(&mut self, action: Action) -> Masked<()> {
        let token = self.token();
        let text = match action {
            Action::Hash if token.starts_with('"') => self.masker.hash(unquoted(token)?.as_bytes())?.into(),
            Action::Hash => self.masker.hash(token.as_bytes())?.into(),
            Action::Redact | Action::Drop => Cow::Borrowed(REDACTED),
        };
        self.out.extend(["\"", &*text]);
        self.write("\"")
    }

    fn copy(&mut self) -> Masked<()> {
        let token = self.token();
        self.write(token)
    }

    fn write(&mut self, text: &str) -> Masked<()> {
        self.out.push_str(text);
        if self.out.len() > self.bytes_max { Err(MaskError::TooLarge) } else { Ok(()) }
    }

    /// Passes white space.
    fn peek(&mut self) -> u8 {
        self.rest = self.rest.trim_ascii_start();
        self.rest.as_bytes()[0]
    }

    /// At an opening bracket or after an item: moves to the next item, or past the closing bracket.
    fn has_item(&mut self) -> bool {
        if !matches!(self.peek(), b'}' | b']') {
            self.rest = &self.rest[1..];
        }
        let is_end = matches!(self.peek(), b'}' | b']');
        self.rest = &self.rest[usize::from(is_end)..];
        !is_end
    }

    /// Takes one whole name or value.
    fn token(&mut self) -> &'a str {
        self.peek();
        let (bytes, mut end, mut depth) = (self.rest.as_bytes(), 0, 0);
        loop {
            match bytes[end] {
                b'"' => end = closing_quote(bytes, end),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            end += 1;
            let is_whole =
                |next: &u8| matches!(next, b',' | b':' | b'}' | b']') || next.is_ascii_whitespace();
            if depth == 0 && bytes.get(end).is_none_or(is_whole) {
                let token;
                (token, self.rest) = self.rest.split_at(end);
                return token;
            }
        }
    }
}

fn closing_quote(bytes: &[u8], opening: usize) -> usize {
    let mut at = opening + 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', &bytes[at..]).expect("a well-formed string");
        if bytes[at] == b'"' {
            return at;
        }
        at += 2;
    }
}

fn unquoted(token: &str) -> Masked<Cow<'_, str>> {
    if token.contains('\\') {
        serde_json::from_str(token).map(Cow::Owned).map_err(|_| MaskError::BrokenText)
    } else {
        Ok(token[1..token.len() - 1].into())
    }
}
