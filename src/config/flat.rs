//! A small properties file with a table of its own, some of whose keys may be changed while it runs.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rmq_guard::Perimeter;
use rmq_wire::code::response::NO_PERMISSION;

use super::kept::Kept;
use super::settings::{Entry, Origin, Settings};
use super::value::{Kind, Value};
use super::{ConfigError, Loaded, Sources, network, perimeter, properties, sources};
use crate::service::Refusal;

const NAMED_KEYS_MAX: usize = 30;
const NAME_CHARACTERS_MAX: usize = 60;
const UPDATE_BYTES_MAX: usize = 64 << 10;

/// Upstream's keys that have a part like this tune its threads, queues and Netty.
const TUNING_PARTS: [&str; 14] = [
    "thread",
    "queuecapacity",
    "semaphore",
    "socket",
    "watermark",
    "epoll",
    "netty",
    "bytebuf",
    "shutdown",
    "client",
    "connecttimeout",
    "rocketmqhome",
    "configstorepath",
    "productenvname",
];

pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    /// Whether a request may change it. No path and no listener is.
    pub is_live: bool,
}

impl Key {
    pub const fn fixed(name: &'static str, kind: Kind, default: Option<&'static str>) -> Self {
        Self { name, kind, default, is_live: false }
    }

    pub const fn live(name: &'static str, kind: Kind, default: Option<&'static str>) -> Self {
        Self { name, kind, default, is_live: true }
    }
}

/// What every such server has, besides its `listenPort`.
const COMMON: &[Key] = &[
    Key::fixed("bindAddress", Kind::Ip, None),
    Key::fixed("serverChannelMaxIdleTimeSeconds", Kind::Integer(0, i32::MAX as i64), Some("120")),
    Key::fixed("configBlackList", Kind::Words, None),
];

pub struct Flat {
    own: &'static [Key],
    pub(super) settings: Settings,
    /// The entries that the table lacks.
    pub(super) others: Vec<Entry>,
    /// Those of its keys that every kind of node has.
    pub(super) perimeter_entries: Vec<Entry>,
    pub perimeter: Perimeter,
    pub kept: Kept,
}

impl Deref for Flat {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}

impl Flat {
    /// Without a file nothing leaves loopback. With one the port binds as upstream binds it.
    pub(super) fn read(own: &'static [Key], sources: &Sources, kind: &str) -> Result<Self, ConfigError> {
        let from_file = |path: &Path| {
            let origin = |line| Origin::File { path: path.into(), line };
            Ok(entries(&sources::read(path, kind)?, origin))
        };
        let all = sources.entries_with(from_file, &["bindAddress"]).map_err(|it| ConfigError(vec![it]))?;
        let (perimeter_entries, all): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|entry| perimeter::is_key(&entry.key));
        let mut shared = Settings::new(&perimeter_entries);
        let perimeter = perimeter::resolve(&mut shared, true);
        let mut flat = Self {
            own,
            settings: Settings::default(),
            others: Vec::new(),
            perimeter_entries,
            perimeter,
            kept: Kept::default(),
        };
        (flat.settings.problems, flat.settings.warnings) = (shared.problems, shared.warnings);
        for key in flat.keys() {
            let last = all.iter().rfind(|entry| entry.key.eq_ignore_ascii_case(key.name));
            if let Some(entry) = last.filter(|entry| !entry.value.is_empty()) {
                flat.settings.accept_as(key.name, key.kind, entry);
            }
            if let Some(default) = key.default {
                flat.settings
                    .default_to(key.name, key.kind.parse(default).expect("a default is an allowed value"));
            }
        }
        let bound = if sources.file.is_some() { "0.0.0.0" } else { "127.0.0.1" };
        flat.settings.default_to("bindAddress", Value::Text(bound.into()));
        flat.others = all.into_iter().filter(|entry| flat.find(&entry.key).is_none()).collect();
        Ok(flat)
    }

    /// Lays over the configuration what requests have changed, which is kept in this file.
    pub(super) fn keep_changes_in(&mut self, path: PathBuf) {
        let live = self.keys().filter(|key| key.is_live).map(|key| key.name);
        match Kept::load(Some(path), &self.settings, live) {
            Ok(kept) => self.adopt(kept),
            Err(problem) => self.settings.problems.push(problem),
        }
    }

    fn adopt(&mut self, kept: Kept) {
        for (name, value) in kept.iter() {
            let (key, origin) = (self.find(name).expect("a live key"), Origin::Named("a change at run time"));
            self.settings.accept_as(
                key.name,
                key.kind,
                &Entry { origin, key: name.into(), value: value.into() },
            );
        }
        self.kept = kept;
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        self.own.iter().chain(COMMON)
    }

    fn find(&self, name: &str) -> Option<&'static Key> {
        self.keys().find(|key| key.name.eq_ignore_ascii_case(name))
    }

    pub fn listen(&self) -> SocketAddr {
        network::socket_address(self, "bindAddress", "listenPort")
    }

    pub fn idle_timeout(&self) -> Duration {
        match self.integer("serverChannelMaxIdleTimeSeconds") {
            0 => Duration::MAX,
            seconds => Duration::from_secs(seconds),
        }
    }

    pub(super) fn finish<C>(mut self, config: impl FnOnce(Self) -> C) -> Result<Loaded<C>, ConfigError> {
        if !self.problems.is_empty() {
            return Err(ConfigError(self.settings.problems));
        }
        let is_tuning =
            |entry: &&Entry| TUNING_PARTS.iter().any(|it| entry.key.to_ascii_lowercase().contains(it));
        let (tuning, unknown): (Vec<_>, Vec<_>) = self.others.iter().partition(is_tuning);
        let notes = Vec::from_iter(
            self.named("these keys have no effect, as they tune upstream's internals", &tuning)
                .into_iter()
                .chain(self.kept.note()),
        );
        let unknown = self.named("these keys are not in effect, as they are unknown or not built", &unknown);
        let warnings = std::mem::take(&mut self.settings.warnings).into_iter().chain(unknown).collect();
        Ok(Loaded { warnings, notes, listing: self.listing(), config: config(self) })
    }

    /// Only names are shown, since a value may be a secret.
    fn named(&self, title: &str, entries: &[&Entry]) -> Option<String> {
        let show = |entry: &&Entry| {
            let name = String::from_iter(entry.key.chars().take(NAME_CHARACTERS_MAX));
            let distance = |key: &&Key| strsim::damerau_levenshtein(&name, key.name);
            let nearest = self.keys().min_by_key(distance).filter(|key| distance(key) <= 3);
            let hint = nearest.map(|key| format!("; nearest: {}", key.name)).unwrap_or_default();
            format!("{} ({}{hint})", name.escape_debug(), entry.origin)
        };
        let mut names = Vec::from_iter(entries.iter().take(NAMED_KEYS_MAX).map(show));
        names.extend(
            (entries.len() > NAMED_KEYS_MAX).then(|| format!("and {} more", entries.len() - NAMED_KEYS_MAX)),
        );
        (!names.is_empty()).then(|| format!("{title}: {}", names.join(", ")))
    }

    /// The effective settings, as a properties file.
    pub fn listing(&self) -> String {
        self.keys()
            .map(|key| format!("{}={}\n", key.name, properties::escape(&self.text(key.name))))
            .collect()
    }

    /// Applies all of a request's properties or none. It blocks until they are synced.
    pub fn update(&mut self, text: &[u8]) -> Result<(), Refusal> {
        if text.len() > UPDATE_BYTES_MAX {
            return Err(Refusal::error("an update may have 64 KiB at most"));
        }
        let barred = self.text("configBlackList");
        let is_allowed =
            |key: &&Key| key.is_live && !barred.split(';').any(|it| it.trim().eq_ignore_ascii_case(key.name));
        let mut changes = Settings::default();
        for entry in entries(&properties::decode(text), |_| Origin::Named("the request")) {
            let Some(key) = self.find(&entry.key).filter(is_allowed) else {
                let allowed = Vec::from_iter(self.keys().filter(is_allowed).map(|key| key.name)).join(", ");
                let name = String::from_iter(entry.key.chars().take(NAME_CHARACTERS_MAX));
                return Err(Refusal::new(
                    NO_PERMISSION,
                    format!("a request cannot set {name:?}, only these: {allowed}"),
                ));
            };
            changes.accept_as(key.name, key.kind, &entry);
        }
        if let Some(problem) = changes.problems.first() {
            return Err(Refusal::error(problem));
        }
        let mut kept = self.kept.clone();
        let changes = Vec::from_iter(self.keys().filter_map(|key| Some((key.name, changes.get(key.name)?))));
        changes.iter().for_each(|(name, value)| kept.set(name, value.to_string()));
        kept.save().map_err(Refusal::error)?;
        changes.iter().for_each(|(name, value)| tracing::info!("changed on request: {name}={value}"));
        self.adopt(kept);
        Ok(())
    }
}

fn entries(text: &str, origin: impl Fn(usize) -> Origin) -> Vec<Entry> {
    let entry = |it: properties::Property| Entry { origin: origin(it.line), key: it.key, value: it.value };
    properties::parse(text).into_iter().map(entry).collect()
}

#[cfg(test)]
pub(super) fn assert_documented(own: &[Key], manual: &str) {
    for Key { name, .. } in own.iter().chain(COMMON) {
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
}
