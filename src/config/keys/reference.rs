//! Writes docs/settings.md from the table of keys.

use super::{Key, OLDER_SPELLINGS, Status, Upstream, in_effect, not_built, tuning};
use crate::config::value::{Kind, Value, show_bytes};

const OPENING: &str = "\
# Settings

<!-- `rmq-shard settings` prints this page from src/config/keys. Change it there. -->

Every key of `broker.conf`. [Configuration](configuration.md) explains the file and which source wins. The [name server](name-server.md),
[controller](controller.md), [container](container.md) and [proxy](proxy.md) list their own keys.

Times are in milliseconds unless the name says otherwise. † marks a key that upstream lacks. A secret is never printed or logged.
Some keys can be [changed at run time](configuration.md#changing-settings-at-run-time); the others need a restart.
";

pub fn page() -> String {
    let mut page = String::from(OPENING);
    for section in in_effect::sections() {
        page += &format!("\n## {}\n\n", section.title);
        if !section.preface.is_empty() {
            page += &format!("{}\n\n", section.preface.trim());
        }
        page += "| Key | Default | Values | Meaning |\n|---|---|---|---|\n";
        page.extend(section.keys.iter().map(|(key, meaning)| row(key, meaning.trim())));
    }
    page += "\n## Keys of features that are not built\n\nTheir types are checked, and one warning lists those that are set.\n\n";
    page += &names(not_built::keys());
    page += "\n## Keys without effect\n\nThey tune the JVM or upstream's internals. One log line lists those that are set.\n\n";
    page + &names(tuning::keys())
}

fn row(key: &Key, meaning: &str) -> String {
    let Status::InEffect { default, default_in_words, upstream, .. } = key.status else {
        unreachable!("a section holds only keys in effect")
    };
    let default = default.map_or(default_in_words.into(), |text| show(key.kind, text));
    let (mark, theirs) = match upstream {
        Upstream::Same => ("", String::new()),
        Upstream::Differs(text) => ("", format!(" (upstream: {})", show(key.kind, text))),
        Upstream::NoSuchKey => (" †", String::new()),
    };
    let older =
        OLDER_SPELLINGS.iter().filter(|(_, current, _)| *current == key.name).map(|(name, _, kind)| {
            let values = kind.map(|kind| format!(", {}", values(kind))).unwrap_or_default();
            format!(" Older spelling: `{name}`{values}.")
        });
    let (name, values, older) = (key.name, values(key.kind), String::from_iter(older));
    format!("| `{name}`{mark} | {default}{theirs} | {values} | {meaning}{older} |\n")
}

/// Text that is no value of the kind describes one.
fn show(kind: Kind, text: &str) -> String {
    match (kind, kind.parse(text)) {
        (Kind::Bytes(..), Some(Value::Integer(bytes @ 1..))) => show_bytes(bytes),
        (_, Some(Value::Text(_))) if !text.starts_with("the ") => format!("`{text}`"),
        _ => text.into(),
    }
}

fn values(kind: Kind) -> String {
    const JAVA_INT_MAX: i64 = i32::MAX as i64;
    match kind {
        Kind::Integer(i64::MIN, _) => "number".into(),
        Kind::Integer(min, JAVA_INT_MAX..) => format!("{min} or more"),
        Kind::Integer(min, max) => format!("{min} to {max}"),
        Kind::Bytes(0, i64::MAX) => "size".into(),
        Kind::Bytes(min, i64::MAX) => format!("{} or more", show_bytes(min)),
        Kind::Bytes(1, max) => format!("up to {}", show_bytes(max)),
        Kind::Bytes(min, max) => format!("{} to {}", show_bytes(min), show_bytes(max)),
        Kind::OneOf(names) => format!("`{}`", names.join("`, `")),
        Kind::Name => "name".into(),
        Kind::File => "file".into(),
        Kind::Folder => "folder".into(),
        Kind::Folders => "folders, with commas".into(),
        Kind::Ip => "IP address".into(),
        Kind::Host => "host".into(),
        Kind::Addresses => "`host:port;...`".into(),
        Kind::Words => "text".into(),
        Kind::Opaque => "secret".into(),
        _ => kind.allowed(),
    }
}

/// A line for each initial, so that a key that moves changes little.
fn names(keys: impl Iterator<Item = Key>) -> String {
    let mut names = Vec::from_iter(keys.map(|key| key.name));
    names.sort_by_key(|name| name.to_ascii_lowercase());
    names.chunk_by(|a, b| a[..1] == b[..1]).map(|names| format!("- `{}`\n", names.join("`, `"))).collect()
}
