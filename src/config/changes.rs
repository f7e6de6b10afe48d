//! A broker's settings, with those that were changed at run time laid over them.

use std::fmt;
use std::path::Path;

use rmq_broker::Tunables;

use super::kept::{Kept, NAME};
use super::settings::{Entry, Origin, Settings};
use super::{keys, properties, report, tunables};

const VALUE_BYTES_MAX: usize = 1 << 10;

#[derive(Clone, Default)]
pub struct Changes {
    configured: Settings,
    memory_bytes: u64,
    pub kept: Kept,
}

impl PartialEq for Changes {
    fn eq(&self, other: &Self) -> bool {
        self.kept.iter().eq(other.kept.iter())
    }
}

impl Eq for Changes {}

/// The settings hold secrets.
impl fmt::Debug for Changes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_map().entries(self.kept.iter()).finish()
    }
}

impl Changes {
    pub(super) fn load(
        configured: &Settings,
        memory_bytes: u64,
        store: Option<&Path>,
    ) -> Result<Self, String> {
        let kept =
            Kept::load(store.map(|store| store.join(NAME)), configured, tunables::KEYS.iter().copied())?;
        let mut configured = configured.clone();
        configured.warnings.clear();
        Ok(Self { configured, memory_bytes, kept })
    }

    pub(super) fn in_effect(&self, origin: Origin) -> (Settings, Tunables) {
        let mut settings = self.configured.clone();
        for (key, value) in self.kept.iter() {
            let spelling = keys::find(key).expect("a tunable key");
            settings
                .accept(spelling, &Entry { origin: origin.clone(), key: key.into(), value: value.into() });
        }
        let tunables = tunables::resolve(&mut settings, self.memory_bytes);
        (settings, tunables)
    }

    pub fn tunables(&self) -> Tunables {
        self.in_effect(Origin::Named(NAME)).1
    }

    /// The keys in effect but the secret ones, as a properties file.
    pub fn properties(&self) -> String {
        report::properties(&self.in_effect(Origin::Named(NAME)).0)
    }

    /// With all of the changes in `text`, which is a properties file, or else with why not.
    pub fn with(&self, text: &str) -> Result<Self, String> {
        let (mut next, asked) = (self.clone(), properties::parse(text));
        if asked.is_empty() {
            return Err("the request names no setting; give key=value".into());
        }
        for properties::Property { key, value, .. } in asked {
            let key = tunable_key(&key)?;
            if value.len() > VALUE_BYTES_MAX {
                return Err(format!("the value of {key} is longer than {VALUE_BYTES_MAX} bytes; shorten it"));
            }
            next.kept.set(key, value);
        }
        // What a file would get away with for a warning is refused, since the caller would not see one.
        let Settings { problems, warnings, .. } = next.in_effect(Origin::Named("nothing was changed")).0;
        problems.into_iter().chain(warnings).next().map_or(Ok(next), Err)
    }
}

fn tunable_key(given: &str) -> Result<&'static str, String> {
    match keys::find(given).map(|spelling| spelling.key.name) {
        Some(name) if tunables::KEYS.contains(&name) => Ok(name),
        Some(name) => {
            Err(format!("{name} cannot be changed at run time; set it in broker.conf, and restart"))
        }
        None => {
            let start = String::from_iter(given.chars().take(80));
            Err(format!("there is no such key; the nearest is {}", keys::nearest(&start)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, store: &Path) -> Result<Changes, String> {
        let entry =
            |it: properties::Property| Entry { origin: Origin::Named("file"), key: it.key, value: it.value };
        let mut settings = Settings::new(&Vec::from_iter(properties::parse(file).into_iter().map(entry)));
        tunables::resolve(&mut settings, 1 << 30);
        Changes::load(&settings, 1 << 30, Some(store))
    }

    #[test]
    fn every_tunable_key_changes_something() {
        let store = tempfile::tempdir().unwrap();
        let before = load("slaveReadEnable=true", store.path()).unwrap();
        for key in tunables::KEYS {
            let tried = ["true", "false", "4", "17", "5000", "POP", "3s"]
                .map(|value| before.with(&format!("{key}={value}")));
            assert!(tried.iter().flatten().any(|after| after.tunables() != before.tunables()), "{key}");
        }
    }

    #[test]
    fn the_later_edit_wins() {
        let store = tempfile::tempdir().unwrap();
        let hours = |file| load(file, store.path()).unwrap().tunables().expiry.age.as_secs() / 3600;
        load("fileReservedTime=48", store.path())
            .unwrap()
            .with("FILERESERVEDTIME = 100")
            .unwrap()
            .kept
            .save()
            .unwrap();
        assert_eq!(["fileReservedTime=48", "fileReservedTime=200", ""].map(hours), [100, 200, 72]);
        let overruled = load("fileReservedTime=200", store.path()).unwrap();
        overruled.kept.forget_overruled();
        assert_eq!(hours("fileReservedTime=48"), 48);
    }

    #[test]
    fn a_file_that_cannot_be_read_stops_the_start() {
        let store = tempfile::tempdir().unwrap();
        for (text, remedy) in [("{", "Move it away"), (r#"{"formatVersion":2}"#, "run a later one")] {
            std::fs::write(store.path().join(NAME), text).unwrap();
            assert!(load("", store.path()).unwrap_err().contains(remedy));
        }
    }
}
