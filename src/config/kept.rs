//! The file of settings that were changed at run time. A request never writes into the operator's own file.
//!
//! The later edit wins: a change holds until its key is given another value in the configuration.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::properties;
use super::settings::Settings;
use crate::durable;

pub const NAME: &str = "changed-settings.json";
const FORMAT_VERSION: u32 = 1;
const FILE_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
struct Change {
    value: String,
    /// What the configuration said at the time, if it named the key.
    configured: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Contents {
    format_version: u32,
    changes: BTreeMap<String, Change>,
}

#[derive(Clone, Default)]
pub struct Kept {
    /// `None` for a server that keeps nothing.
    path: Option<PathBuf>,
    /// The keys that may change, and what the configuration says of each.
    configured: BTreeMap<&'static str, Option<String>>,
    changes: BTreeMap<String, Change>,
    /// The file has changes that the configuration has since overruled.
    is_stale: bool,
}

impl Kept {
    pub fn load(
        path: Option<PathBuf>,
        settings: &Settings,
        keys: impl IntoIterator<Item = &'static str>,
    ) -> Result<Self, String> {
        let configured = BTreeMap::from_iter(
            keys.into_iter().map(|key| (key, settings.origin(key).map(|_| settings.text(key)))),
        );
        let mut changes = path.as_deref().map(read).transpose()?.unwrap_or_default();
        let count = changes.len();
        changes.retain(|key, change| configured.get(&**key) == Some(&change.configured));
        Ok(Self { path, configured, is_stale: changes.len() < count, changes })
    }

    /// Each key that was changed, and its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.changes.iter().map(|(key, change)| (&**key, &*change.value))
    }

    pub fn set(&mut self, key: &str, value: String) {
        self.changes
            .insert(key.into(), Change { value, configured: self.configured.get(key).cloned().flatten() });
    }

    /// For the log, if there are changes.
    pub fn note(&self) -> Option<String> {
        let list = Vec::from_iter(self.iter().map(|(key, value)| format!("{key}={}", value.escape_debug())));
        let path = self.path.as_ref().filter(|_| !list.is_empty())?.display();
        Some(format!(
            "{path} overrules the configuration, with what was changed at run time: {}",
            list.join(", ")
        ))
    }

    /// For a server that starts. Otherwise undoing an edit of the configuration would bring an old change back.
    pub fn forget_overruled(&self) {
        if self.is_stale
            && let Err(cause) = self.save()
        {
            tracing::warn!("{cause}");
        }
    }

    /// It blocks until they would survive a power cut.
    pub fn save(&self) -> Result<(), String> {
        let Some(path) = &self.path else { return Ok(()) };
        let contents = Contents { format_version: FORMAT_VERSION, changes: self.changes.clone() };
        let bytes = serde_json::to_vec_pretty(&contents).expect("a map with text keys");
        durable::replace(path, &bytes).map_err(|cause| format!("cannot write {}: {cause}", path.display()))
    }
}

fn read(path: &Path) -> Result<BTreeMap<String, Change>, String> {
    let shown = path.display();
    let bytes = match durable::read(path, FILE_BYTES_MAX) {
        // A store that cannot be entered is reported when it is opened.
        Err(_) if !path.exists() => return Ok(BTreeMap::new()),
        Err(cause) if cause.kind() == ErrorKind::FileTooLarge => Vec::new(),
        read => read.map_err(|cause| format!("cannot read {shown}: {cause}"))?,
    };
    let remedy = "Move it away, and put the settings that it held into broker.conf";
    durable::parse_versioned((path, properties::decode(&bytes).as_bytes()), FORMAT_VERSION, remedy)
        .map(|contents: Contents| contents.changes)
}
