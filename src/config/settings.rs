//! Lays the sources over each other and checks each value against the table of keys.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::keys::{self, KEYS, Key, Spelling, Status};
use super::value::{Kind, Value, habit_hint};

/// How much of a user's key or value a message repeats.
const QUOTED_CHARACTERS_MAX: usize = 80;
/// A file with more unknown keys than this is most likely not a broker.conf.
const UNKNOWN_LISTED_MAX: usize = 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File {
        path: PathBuf,
        line: usize,
    },
    /// A flag or an environment variable.
    Named(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(formatter, "{}:{line}", path.display()),
            Self::Named(name) => formatter.write_str(name),
        }
    }
}

/// One `key=value` as the user wrote it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub origin: Origin,
    pub key: String,
    pub value: String,
}

/// The value of each key that was set, and of each key in effect that has its default.
#[derive(Clone, Default)]
pub struct Settings {
    values: BTreeMap<&'static str, Value>,
    origins: BTreeMap<&'static str, Origin>,
    /// Reasons not to start.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

impl Settings {
    /// A later entry replaces an earlier one, which is then not checked.
    pub fn new(entries: &[Entry]) -> Self {
        let mut settings = Self::default();
        let mut winners: Vec<(Spelling, &Entry)> = Vec::new();
        let mut unknown = Vec::new();
        for entry in entries {
            let Some(spelling) = keys::find(&entry.key) else {
                unknown.push(entry);
                continue;
            };
            if let Some(index) = winners.iter().position(|(other, _)| other.key.name == spelling.key.name) {
                settings.check_agreement(winners.remove(index), (spelling, entry));
            }
            winners.push((spelling, entry));
        }
        for (spelling, entry) in winners {
            settings.accept(spelling, entry);
        }
        settings.report_unknown(&unknown);
        for key in KEYS.iter() {
            if let Status::InEffect { default: Some(text), .. } = key.status {
                settings.default_to(key.name, key.kind.parse(text).expect("a default is an allowed value"));
            }
        }
        settings
    }

    /// Upstream reads only one spelling of a key, so where a file has two the last need not be the one meant.
    fn check_agreement(&mut self, (old, first): (Spelling, &Entry), (new, second): (Spelling, &Entry)) {
        let in_one_file =
            matches!((&first.origin, &second.origin), (Origin::File { .. }, Origin::File { .. }));
        if in_one_file && first.key != second.key && old.parse(&first.value) != new.parse(&second.value) {
            self.problems.push(format!(
                "{}: {} contradicts {} at {}; they are one setting, so remove one of them",
                second.origin, second.key, first.key, first.origin
            ));
        }
    }

    pub fn accept(&mut self, spelling: Spelling, Entry { origin, value: text, .. }: &Entry) {
        let Spelling { name, kind, key } = spelling;
        let may_be_empty = matches!(
            key.name,
            "brokerIP1"
                | "brokerIP2"
                | "dLegerGroup"
                | "storePathCommitLog"
                | "storePathArchive"
                | "logRetentionBytes"
                | "namesrvAddr"
        );
        if text.is_empty() && (may_be_empty || matches!(kind, Kind::File)) {
            return;
        }
        let Some(value) = spelling.parse(text) else {
            let (allowed, hint) = (kind.allowed(), habit_hint(text));
            self.problems.push(format!("{origin}: {name} is {}, but must be {allowed}{hint}", quote(text)));
            return;
        };
        self.values.insert(key.name, value);
        self.origins.insert(key.name, origin.clone());
    }

    /// For a key that a broker.conf does not have.
    pub fn accept_as(&mut self, name: &'static str, kind: Kind, Entry { origin, value: text, .. }: &Entry) {
        self.origins.insert(name, origin.clone());
        match kind.parse(text) {
            Some(value) => self.replace(name, value),
            None => self.refuse(name, format_args!("is {}, but must be {}", quote(text), kind.allowed())),
        }
    }

    /// Only a key's leading word is repeated: in a malformed line the rest may be a secret.
    fn report_unknown(&mut self, entries: &[&Entry]) {
        let is_foreign = |character: char| !character.is_ascii_alphanumeric() && !"._-".contains(character);
        let mut listed: Vec<(&str, String)> = Vec::new();
        let mut unlisted = 0;
        for Entry { origin, key, value } in entries {
            let word = key.split(is_foreign).find(|word| !word.is_empty()).unwrap_or_default();
            let word = &word[..word.len().min(QUOTED_CHARACTERS_MAX)];
            if let Some(Spelling { name, .. }) = keys::find(word).filter(|_| !key.starts_with([';', '/'])) {
                self.problems.push(format!("{origin}: stray characters surround {name}; write {name}=VALUE"));
            } else if listed.len() == UNKNOWN_LISTED_MAX {
                unlisted += 1;
            } else if word != key || value.is_empty() {
                listed.push(("", format!("the text at {origin} (not key=value)")));
            } else if listed.iter().all(|(seen, _)| *seen != word) {
                listed.push((word, format!("{word} ({origin}; nearest: {})", keys::nearest(word))));
            }
        }
        let mut list: Vec<_> = listed.into_iter().map(|(_, description)| description).collect();
        list.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
        if !list.is_empty() {
            self.warnings.push(format!("unknown keys are ignored: {}", list.join(", ")));
        }
    }

    /// Where the user set the key; `None` if it has its default.
    pub fn origin(&self, name: &str) -> Option<&Origin> {
        self.origins.get(name)
    }

    /// The keys of one status that the user set.
    pub fn set_with(&self, status: Status) -> impl Iterator<Item = &'static Key> {
        KEYS.iter().filter(move |key| key.status == status && self.origins.contains_key(key.name))
    }

    pub fn default_to(&mut self, name: &'static str, value: Value) {
        self.values.entry(name).or_insert(value);
    }

    pub fn replace(&mut self, name: &'static str, value: Value) {
        self.values.insert(name, value);
    }

    /// Records a problem with a value that is allowed on its own.
    pub fn refuse(&mut self, name: &str, reason: impl fmt::Display) {
        let place = self.origin(name).map(|origin| format!("{origin}: ")).unwrap_or_default();
        self.problems.push(format!("{place}{name} {reason}"));
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values.get(name)
    }

    pub fn bool(&self, name: &str) -> bool {
        match self.get(name) {
            Some(Value::Bool(value)) => *value,
            _ => panic!("{name} is not a switch with a default"),
        }
    }

    /// `T` must hold the key's whole range.
    pub fn integer<T: TryFrom<i64>>(&self, name: &str) -> T {
        match self.get(name) {
            Some(&Value::Integer(value)) if let Ok(value) = T::try_from(value) => value,
            _ => panic!("{name} is not a number with a default"),
        }
    }

    /// Empty for a key that has no value.
    pub fn text(&self, name: &str) -> String {
        self.get(name).map(Value::to_string).unwrap_or_default()
    }
}

fn quote(text: &str) -> String {
    let shown: String = text.chars().take(QUOTED_CHARACTERS_MAX).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}
