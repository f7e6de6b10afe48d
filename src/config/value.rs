//! The types that a setting can have: how each is read, and how its allowed values are described.

use std::fmt;
use std::net::IpAddr;

use rmq_client::parse_addresses;

pub const KIB: i64 = 1 << 10;
pub const MIB: i64 = 1 << 20;
pub const GIB: i64 = 1 << 30;

const NAME_BYTES_MAX: usize = 127;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Bool,
    /// Between two inclusive bounds.
    Integer(i64, i64),
    /// A size between two inclusive bounds, with an optional binary suffix.
    Bytes(i64, i64),
    OneOf(&'static [&'static str]),
    Name,
    File,
    Folder,
    /// Separated by `,`.
    Folders,
    Ip,
    Host,
    Addresses,
    /// Hours of the day, separated by `;`.
    Hours,
    /// Any text, which its key reads further.
    Words,
    /// Neither checked nor ever printed, which makes it the kind for secrets.
    Opaque,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Bool(bool),
    Integer(i64),
    Text(String),
}

impl Kind {
    /// The value in its canonical spelling, or `None` if `text` is not allowed.
    pub fn parse(self, text: &str) -> Option<Value> {
        let text_if = |allowed: bool| allowed.then(|| Value::Text(text.to_owned()));
        let within = |number: i64, min, max| (min..=max).contains(&number).then_some(Value::Integer(number));
        match self {
            Self::Bool => text.to_ascii_lowercase().parse().ok().map(Value::Bool),
            Self::Integer(min, max) => within(text.parse().ok()?, min, max),
            Self::Bytes(min, max) => within(parse_bytes(text)?, min, max),
            Self::OneOf(names) => names
                .iter()
                .find(|name| name.eq_ignore_ascii_case(text))
                .map(|&name| Value::Text(name.into())),
            Self::Name => text_if(is_plain(text) && text.len() <= NAME_BYTES_MAX),
            Self::File => text_if(is_plain(text)),
            Self::Folder => text_if(is_plain(text) && !text.contains(',')),
            Self::Folders => {
                let folders: Vec<_> =
                    text.split(',').map(str::trim).filter(|folder| !folder.is_empty()).collect();
                let allowed = !folders.is_empty() && folders.iter().all(|folder| is_plain(folder));
                allowed.then(|| Value::Text(folders.join(",")))
            }
            Self::Ip => parse_ip(text).map(|ip| Value::Text(ip.to_string())),
            Self::Host => match parse_ip(text) {
                Some(ip) => (!ip.is_unspecified()).then(|| Value::Text(ip.to_string())),
                None => text_if(rmq_client::is_host_name(text)),
            },
            Self::Addresses => parse_addresses(text).ok().map(|list| Value::Text(list.join(";"))),
            Self::Hours => {
                text_if(text.split_terminator(';').all(|hour| matches!(hour.trim().parse(), Ok(0..=23u8))))
            }
            Self::Words => Some(Value::Text(Vec::from_iter(text.split_whitespace()).join(" "))),
            Self::Opaque => text_if(true),
        }
    }

    /// Completes "... must be".
    pub fn allowed(self) -> String {
        match self {
            Self::Bool => "true or false".into(),
            Self::Integer(i64::MIN, i64::MAX) => "a whole number".into(),
            Self::Integer(min, i64::MAX) => format!("a whole number, {min} or more"),
            Self::Integer(min, max) => format!("a whole number from {min} to {max}"),
            Self::Bytes(min, max) => {
                let upper = if max == i64::MAX { "up".into() } else { format!("to {}", show_bytes(max)) };
                format!("a size from {} {upper}, in bytes or with K, M, G, KiB, MiB or GiB", show_bytes(min))
            }
            Self::OneOf(names) => format!("one of {}", names.join(", ")),
            Self::Name => format!("a name of 1 to {NAME_BYTES_MAX} bytes"),
            Self::File => "the path of a file".into(),
            Self::Folder => "the path of one folder (a list with commas is not supported)".into(),
            Self::Folders => "the path of a folder, or several separated by commas".into(),
            Self::Ip => "an IP address of this machine, such as 127.0.0.1, or 0.0.0.0 for all of them".into(),
            Self::Host => {
                "the IP address or host name, without a port, at which clients reach the broker".into()
            }
            Self::Addresses => "host:port, or several of them separated by ;".into(),
            Self::Hours => "hours from 00 to 23, separated by ;".into(),
            Self::Words | Self::Opaque => "any text".into(),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(formatter),
            Self::Integer(value) => value.fmt(formatter),
            Self::Text(value) => value.fmt(formatter),
        }
    }
}

/// Explains a refused value that would be right in another file format.
pub fn habit_hint(text: &str) -> &'static str {
    if has_comment(text) {
        " (a comment needs a line of its own)"
    } else if text.starts_with(is_quote) {
        " (leave the quotes out)"
    } else if text.contains("${") {
        " (variables are not expanded)"
    } else {
        ""
    }
}

pub fn parse_ip(text: &str) -> Option<IpAddr> {
    text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text).parse().ok()
}

/// Upstream would take quotes and a trailing comment for part of the value, which nobody means.
fn is_plain(text: &str) -> bool {
    !text.is_empty() && !text.starts_with(is_quote) && !has_comment(text) && !text.contains(char::is_control)
}

fn is_quote(character: char) -> bool {
    matches!(character, '"' | '\'' | '“' | '”' | '‘' | '’')
}

fn has_comment(text: &str) -> bool {
    text.split_whitespace().any(|word| word.starts_with('#'))
}

fn parse_bytes(text: &str) -> Option<i64> {
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match suffix.trim_start().to_ascii_lowercase().as_str() {
        "" => 1,
        "k" | "kib" => KIB,
        "m" | "mib" => MIB,
        "g" | "gib" => GIB,
        _ => return None,
    };
    digits.parse::<i64>().ok()?.checked_mul(unit)
}

pub fn show_bytes(bytes: i64) -> String {
    [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")]
        .into_iter()
        .find(|(unit, _)| bytes % unit == 0)
        .map_or_else(|| bytes.to_string(), |(unit, name)| format!("{} {name}", bytes / unit))
}
