//! The Java properties format, in which broker.conf is written.

#[derive(Debug, PartialEq, Eq)]
pub struct Property {
    /// The line on which the key stands, counted from 1.
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// A byte order mark decides the encoding. Without one the file is UTF-8 or else, as for Java, Latin-1.
pub fn decode(bytes: &[u8]) -> String {
    let unmarked = if str::from_utf8(bytes).is_ok() { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    unmarked.decode(bytes).0.into_owned()
}

/// Every entry in file order, duplicates included. Unlike Java, this trims the end of a value.
pub fn parse(text: &str) -> Vec<Property> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(is_blank)).zip(1..);
    let mut properties = Vec::new();
    while let Some((first, line)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut entry = String::new();
        let mut part = first;
        loop {
            part = part.trim_end_matches(is_blank);
            entry.push_str(part);
            if part.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 0 {
                break;
            }
            entry.pop();
            part = lines.next().map_or("", |(next, _)| next);
        }
        let (key, value) = split(&entry);
        properties.push(Property { line, key: unescape(key), value: unescape(value.trim_matches(is_blank)) });
    }
    properties
}

/// Writes a value so that `parse` reads it back and a terminal shows it as text.
pub fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for character in value.chars() {
        match character {
            '\\' => escaped.push_str("\\\\"),
            _ if character.is_control() => escaped.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// White space, and the invisible characters that come with pasted or concatenated text.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}' | '\u{1a}')
}

fn split(entry: &str) -> (&str, &str) {
    let mut escaped = false;
    let key_end = entry.find(|character| {
        let ends_key = !escaped && (matches!(character, '=' | ':') || is_blank(character));
        escaped = !escaped && character == '\\';
        ends_key
    });
    let (key, rest) = entry.split_at(key_end.unwrap_or(entry.len()));
    let rest = rest.trim_start_matches(is_blank);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest))
}

fn unescape(text: &str) -> String {
    // `\uXXXX` names a UTF-16 unit, and two of them may make one character.
    let mut units = Vec::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(mut character) = characters.next() {
        if character == '\\' {
            let rest = characters.as_str();
            if let Some(unit) =
                rest.strip_prefix('u').and_then(|hex| u16::from_str_radix(hex.get(..4)?, 16).ok())
            {
                units.push(unit);
                characters = rest[5..].chars();
                continue;
            }
            character = match characters.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\u{c}',
                Some(other) => other,
                None => break,
            };
        }
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Vec<String> {
        parse(text).iter().map(|entry| format!("{} {}|{}", entry.line, entry.key, entry.value)).collect()
    }

    #[test]
    fn every_separator_and_line_ending_is_read() {
        let text = "a=1\r\n  b : 2 \rc\t3\n\n# no\\\nd\n! no\ne = =x # y";
        assert_eq!(pairs(text), ["1 a|1", "2 b|2", "3 c|3", "6 d|", "8 e|=x # y"]);
    }

    #[test]
    fn a_backslash_continues_a_line_unless_it_is_escaped() {
        assert_eq!(pairs("a=1;\\ \n   2\nb=x\\\\\nc=end\\"), ["1 a|1;2", "3 b|x\\", "4 c|end"]);
    }

    #[test]
    fn escapes_are_read_and_written() {
        assert_eq!(pairs(r"a\:b=\u4e2d\ud83d\ude00\:\t."), ["1 a:b|中😀:\t."]);
        let value = "a\\b\u{1b}[0m\nc";
        assert_eq!(parse(&format!("k={}", escape(value)))[0].value, value);
    }

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let utf16 = |to_bytes: fn(u16) -> [u8; 2]| "\u{feff}a=é".encode_utf16().flat_map(to_bytes).collect();
        let files: [Vec<u8>; 5] = [
            "a=é".into(),
            "\u{feff}a=é".into(),
            b"a=\xe9".into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for file in files {
            assert_eq!(decode(&file), "a=é");
        }
    }
}
