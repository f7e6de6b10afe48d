//! Every key that a broker.conf may hold. Parsing, messages, hints, `-p` and the reference all come from here.

mod in_effect;
mod not_built;
pub mod reference;
mod tuning;

use std::sync::LazyLock;

use super::value::{Kind, Value};

#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    InEffect {
        /// `None` where the default depends on the machine or on other keys.
        default: Option<&'static str>,
        /// What the reference says where `default` is `None`.
        default_in_words: &'static str,
        upstream: Upstream,
    },
    /// Tunes the JVM, or a mechanism of upstream's that has no counterpart here.
    Tuning,
    /// Belongs to a feature that is not built yet.
    NotBuilt,
}

/// Upstream's default for a key that is in effect here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upstream {
    Same,
    Differs(&'static str),
    NoSuchKey,
}

/// One way to write a key, with the type that its value has when written that way.
#[derive(Clone, Copy)]
pub struct Spelling {
    pub name: &'static str,
    pub kind: Kind,
    pub key: &'static Key,
}

impl Spelling {
    pub fn parse(&self, text: &str) -> Option<Value> {
        match (self.name, self.kind.parse(text)?) {
            ("syncFlush", Value::Bool(true)) => self.key.kind.parse("SYNC_FLUSH"),
            ("syncFlush", Value::Bool(false)) => self.key.kind.parse("ASYNC_FLUSH"),
            (_, value) => Some(value),
        }
    }
}

/// The older name, the current one, and the older one's type if it differs.
const OLDER_SPELLINGS: &[(&str, &str, Option<Kind>)] = &[
    ("messageStorePath", "storePathRootDir", None),
    ("messageStoreFlushInterval", "flushIntervalCommitLog", None),
    ("syncFlush", "flushDiskType", Some(Kind::Bool)),
];

/// Keys in effect come first, so that they win a tie between hints.
pub static KEYS: LazyLock<Vec<Key>> =
    LazyLock::new(|| in_effect::keys().chain(not_built::keys()).chain(tuning::keys()).collect());

fn spellings() -> impl Iterator<Item = Spelling> {
    KEYS.iter().flat_map(|key| {
        let older = OLDER_SPELLINGS.iter().filter(|(_, current, _)| *current == key.name);
        let older = older.map(move |&(name, _, kind)| Spelling { name, kind: kind.unwrap_or(key.kind), key });
        [Spelling { name: key.name, kind: key.kind, key }].into_iter().chain(older)
    })
}

/// Looks a key up in any letter case.
pub fn find(name: &str) -> Option<Spelling> {
    spellings().find(|spelling| spelling.name.eq_ignore_ascii_case(name))
}

/// The known key that is fewest edits away.
pub fn nearest(name: &str) -> &'static str {
    let name = name.to_ascii_lowercase();
    let similarity = |known: &str| strsim::normalized_damerau_levenshtein(&name, &known.to_ascii_lowercase());
    let scored = spellings().map(|spelling| (similarity(spelling.name), spelling.name));
    scored.min_by(|a, b| b.0.total_cmp(&a.0)).expect("the table has keys").1
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_two_keys_share_a_name() {
        let mut seen = HashSet::new();
        for spelling in spellings() {
            assert!(seen.insert(spelling.name.to_ascii_lowercase()), "{} is listed twice", spelling.name);
        }
    }
}
