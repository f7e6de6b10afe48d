//! The keys that change what the broker does, in the order in which `-p` prints them.
//!
//! To add one, give it a line and a doc comment in its section. The comments are the text of docs/settings.md, which
//! `cargo run -- settings > docs/settings.md` writes again.

/// Defines `SECTIONS`. A key without a doc comment does not compile.
macro_rules! sections {
    ($($(#[doc = $preface:literal])* $title:literal {
        $($(#[doc = $meaning:literal])+ $make:ident $arguments:tt $(.$method:ident $more:tt)*,)+
    })+) => {
        pub const SECTIONS: &[Section] = &[$(Section {
            title: $title,
            preface: concat!($($preface),*),
            keys: &[$(($make $arguments $(.$method $more)*, concat!($($meaning),+))),+],
        }),+];
    };
}

mod messages;
mod node;
mod protection;

use super::{Key, Status, Upstream};
use crate::config::value::Kind::{
    self, Addresses, Bool, Bytes, Folder, Host, Integer, Ip, Name, OneOf, Opaque,
};
use crate::config::value::{GIB, KIB, MIB};
use crate::config::waits::DELAY_LEVELS;

const JAVA_INT_MAX: i64 = i32::MAX as i64;
const POSITIVE: Kind = Integer(1, JAVA_INT_MAX);
/// `config::retention` brings the value into range, as upstream does.
const ANY: Kind = Integer(i64::MIN, i64::MAX);
/// 0 turns its alert off.
const LIMIT: Kind = Integer(0, i64::MAX);
const TLS_MODE: Kind = OneOf(&["disabled", "permissive", "enforcing"]);
const HOUR_MS: i64 = 3_600_000;
const PORT: Kind = Integer(1, 65535);
/// The VIP port lies two below.
const BROKER_PORT: Kind = Integer(3, 65535);
/// Clients refuse frames over 16 MiB, and headers need room too.
const FRAME_PAYLOAD_MAX: i64 = 15 * MIB;

pub struct Section {
    pub title: &'static str,
    pub preface: &'static str,
    /// Each with its meaning, in Markdown.
    pub keys: &'static [(Key, &'static str)],
}

pub fn sections() -> impl Iterator<Item = &'static Section> {
    [node::SECTIONS, protection::SECTIONS, messages::SECTIONS].into_iter().flatten()
}

pub fn keys() -> impl Iterator<Item = Key> {
    sections().flat_map(|section| section.keys).map(|&(key, _)| key)
}

const fn fixed(name: &'static str, kind: Kind, default: &'static str) -> Key {
    in_effect(name, kind, Some(default))
}

/// A key whose default `config::resolve` works out.
const fn derived(name: &'static str, kind: Kind) -> Key {
    in_effect(name, kind, None)
}

const fn in_effect(name: &'static str, kind: Kind, default: Option<&'static str>) -> Key {
    Key {
        name,
        kind,
        status: Status::InEffect { default, default_in_words: "none", upstream: Upstream::Same },
    }
}

impl Key {
    /// Says what a derived key's default is.
    const fn by_default(mut self, words: &'static str) -> Self {
        if let Status::InEffect { default_in_words, .. } = &mut self.status {
            *default_in_words = words;
        }
        self
    }

    const fn upstream(self, default: &'static str) -> Self {
        self.with(Upstream::Differs(default))
    }

    const fn ours(self) -> Self {
        self.with(Upstream::NoSuchKey)
    }

    const fn with(mut self, theirs: Upstream) -> Self {
        if let Status::InEffect { upstream, .. } = &mut self.status {
            *upstream = theirs;
        }
        self
    }
}
