use super::error::{Fault, Problem};
use super::{Order, Place};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    /// What stands between the quotes, with inner quotes still doubled.
    Text(&'a str),
    Integer(i64),
    Double(f64),
    Bool(bool),
    Null,
    Not,
    And,
    Or,
    Between,
    In,
    Is,
    Search(Place),
    Compare(Order),
    Equal,
    NotEqual,
    Plus,
    Minus,
    Open,
    Close,
    Comma,
    End,
}

const KEYWORDS: [(&str, Token); 12] = [
    ("TRUE", Token::Bool(true)),
    ("FALSE", Token::Bool(false)),
    ("NULL", Token::Null),
    ("NOT", Token::Not),
    ("AND", Token::And),
    ("OR", Token::Or),
    ("BETWEEN", Token::Between),
    ("IN", Token::In),
    ("IS", Token::Is),
    ("STARTSWITH", Token::Search(Place::Start)),
    ("CONTAINS", Token::Search(Place::Anywhere)),
    ("ENDSWITH", Token::Search(Place::End)),
];

pub(super) struct Lexer<'a> {
    text: &'a str,
    at: usize,
    /// No line break follows, so no later `--` needs to look for one.
    on_last_line: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, on_last_line: false }
    }

    /// The next token, and the byte at which it starts.
    pub fn next(&mut self) -> Result<(Token<'a>, usize), Fault> {
        self.skip_blanks()?;
        let (start, rest) = (self.at, &self.text[self.at..]);
        let (token, length) = match rest.as_bytes() {
            [] => (Token::End, 0),
            [b'<', b'>', ..] => (Token::NotEqual, 2),
            [b'<', b'=', ..] => (Token::Compare(Order::AtMost), 2),
            [b'>', b'=', ..] => (Token::Compare(Order::AtLeast), 2),
            [b'<', ..] => (Token::Compare(Order::Less), 1),
            [b'>', ..] => (Token::Compare(Order::Greater), 1),
            [b'=', ..] => (Token::Equal, 1),
            [b'+', ..] => (Token::Plus, 1),
            [b'-', ..] => (Token::Minus, 1),
            [b'(', ..] => (Token::Open, 1),
            [b')', ..] => (Token::Close, 1),
            [b',', ..] => (Token::Comma, 1),
            [b'\'', ..] => string(rest).ok_or(Fault(Problem::OpenString, start))?,
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                number(rest).ok_or(Fault(Problem::HugeNumber, start))?
            }
            [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$', ..] => word(rest),
            _ => return Err(Fault(Problem::Character, start)),
        };
        self.at += length;
        Ok((token, start))
    }

    /// On the last line `--` may be two signs, so there it is left to the parser.
    fn skip_blanks(&mut self) -> Result<(), Fault> {
        loop {
            let rest = &self.text[self.at..];
            self.at += match rest.as_bytes() {
                [blank, ..] if blank.is_ascii_whitespace() => 1,
                [b'/', b'*', ..] => rest[2..].find("*/").ok_or(Fault(Problem::OpenComment, self.at))? + 4,
                [b'-', b'-', ..] if !self.on_last_line => rest.find(['\n', '\r']).unwrap_or_else(|| {
                    self.on_last_line = true;
                    0
                }),
                _ => return Ok(()),
            };
        }
    }
}

fn string(text: &str) -> Option<(Token<'_>, usize)> {
    let mut end = 0;
    while text[end..].starts_with('\'') {
        end += text[end + 1..].find('\'')? + 2;
    }
    Some((Token::Text(&text[1..end - 1]), end))
}

fn word(text: &str) -> (Token<'_>, usize) {
    let length =
        text.bytes().take_while(|&byte| byte.is_ascii_alphanumeric() || b"_$".contains(&byte)).count();
    let keyword = KEYWORDS.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(&text[..length]));
    (keyword.map_or(Token::Name(&text[..length]), |&(_, token)| token), length)
}

/// `None` if it is out of range.
fn number(text: &str) -> Option<(Token<'_>, usize)> {
    let bytes = text.as_bytes();
    let after_digits =
        |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = after_digits(0);
    let fraction = if bytes.get(whole) == Some(&b'.') { after_digits(whole + 1) } else { whole };
    let end = match bytes[fraction..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            after_digits(fraction + 2)
        }
        _ => fraction,
    };
    if end > whole {
        return text[..end]
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite())
            .map(|value| (Token::Double(value), end));
    }
    // No integer starts with a zero but zero itself.
    let end = if bytes[0] == b'0' { 1 } else { whole };
    let suffix = usize::from(matches!(bytes.get(end), Some(b'l' | b'L')));
    Some((Token::Integer(text[..end].parse().ok()?), end + suffix))
}
