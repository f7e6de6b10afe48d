//! The levels that a topic's `sensitivity` can name, each with the time for which its messages are kept.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Catalog, CatalogError, Change, Retention, Topic};

pub const SENSITIVITY: &str = "sensitivity";
/// Begins the name of each attribute that is a masking rule.
pub const MASK_PREFIX: &str = "mask.";

/// Milliseconds, by a name in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sensitivities(Arc<BTreeMap<String, u64>>);

impl Sensitivities {
    /// A catalog has these until a record says otherwise, so they can never change.
    pub const DEFAULT: &str = "internal:72h confidential:24h restricted:1h";

    /// Reads `LEVEL:TIME` pairs, with times as in `reserve.time`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut levels = BTreeMap::new();
        let text = Vec::from_iter(text.split(':').map(str::trim)).join(":").to_ascii_lowercase();
        for pair in text.split([' ', ',', ';']).filter(|pair| !pair.is_empty()) {
            let (name, time) = pair.split_once(':')?;
            let Retention::Own(time) = Retention::parse(time)? else { return None };
            rmq_wire::name::check_topic(name).ok()?;
            if levels.insert(name.to_owned(), time.as_millis() as u64).is_some() {
                return None;
            }
        }
        Some(Self(Arc::new(levels)))
    }
}

impl Default for Sensitivities {
    fn default() -> Self {
        Self::parse(Self::DEFAULT).expect("a default that reads")
    }
}

impl Topic {
    pub fn sensitivity(&self) -> Option<&str> {
        self.config.attributes.get(SENSITIVITY).map(String::as_str)
    }

    /// Whether it has a sensitivity or a masking rule.
    pub fn is_guarded(&self) -> bool {
        let mut later =
            self.config.attributes.range::<str, _>((Bound::Included(MASK_PREFIX), Bound::Unbounded));
        later.any(|(key, _)| key.starts_with(MASK_PREFIX) || key == SENSITIVITY)
    }
}

impl Catalog {
    /// While there are none, a send need not look at its topic's attributes.
    #[inline]
    pub fn has_guarded_topics(&self) -> bool {
        self.guarded_count > 0
    }

    pub fn is_guarded(&self, topic_id: u32) -> bool {
        self.topics_by_id.get(&topic_id).is_some_and(|topic| topic.is_guarded())
    }

    /// A level that a topic has stays, even if `levels` lacks it.
    pub fn put_sensitivities(&self, mut levels: Sensitivities) -> Option<Change> {
        for level in self.topics().filter_map(Topic::sensitivity) {
            if let Some(&time_ms) = self.sensitivities.0.get(level) {
                Arc::make_mut(&mut levels.0).entry(level.to_owned()).or_insert(time_ms);
            }
        }
        (levels != self.sensitivities).then_some(Change::Sensitivities(levels))
    }

    /// Brings a topic's level into lower case, and checks that there is one of that name.
    pub(super) fn settle_sensitivity(
        &self,
        attributes: &mut BTreeMap<String, String>,
    ) -> Result<(), CatalogError> {
        let Some(level) = attributes.get_mut(SENSITIVITY) else { return Ok(()) };
        *level = level.trim().to_ascii_lowercase();
        if self.sensitivities.0.contains_key(level) {
            return Ok(());
        }
        let known = Vec::from_iter(self.sensitivities.0.keys().map(String::as_str)).join(", ");
        Err(super::attributes::invalid(
            SENSITIVITY,
            level,
            &format!("a level of sensitivityRetention: {known}"),
        ))
    }

    /// `reserve.time` can shorten a level's time, and never lengthen it.
    pub(super) fn retention_for(&self, topic: &Topic) -> Retention {
        let Some(level) = topic.sensitivity() else { return topic.retention() };
        // Only a repair of the catalog can lose a level.
        let time = Duration::from_millis(self.sensitivities.0.get(level).copied().unwrap_or(i64::MAX as u64));
        Retention::Sensitive(if let Retention::Own(own) = topic.retention() { own.min(time) } else { time })
    }
}

#[cfg(test)]
mod tests {
    use rmq_wire::body::TopicConfig;

    use super::*;

    fn apply(catalog: &mut Catalog, change: Option<Change>) {
        catalog.apply(&change.unwrap().encode()).unwrap();
    }

    fn edit(catalog: &mut Catalog, key: &str, value: &str) -> Result<Retention, CatalogError> {
        let attributes = [(key.to_owned(), value.to_owned())].into();
        let change = catalog.put_topic(TopicConfig { attributes, ..TopicConfig::new("t", 1) })?;
        apply(catalog, change);
        Ok(catalog.retention_of(catalog.topic("t").unwrap().id))
    }

    #[test]
    fn a_level_caps_a_topics_time_and_stays_while_it_is_used() {
        let (mut catalog, hours) = (Catalog::default(), |count: u64| Duration::from_secs(count * 3600));
        apply(&mut catalog, Some(Change::Shards { count: 1 }));
        assert_eq!(catalog.put_sensitivities(Sensitivities::default()), None);
        let refusal = edit(&mut catalog, SENSITIVITY, "high").unwrap_err().to_string();
        assert!(refusal.contains("confidential, internal, restricted"), "{refusal}");
        assert_eq!(edit(&mut catalog, SENSITIVITY, "Confidential"), Ok(Retention::Sensitive(hours(24))));
        assert_eq!(edit(&mut catalog, "reserve.time", "48"), Ok(Retention::Sensitive(hours(24))));
        assert_eq!(edit(&mut catalog, "reserve.time", "2"), Ok(Retention::Sensitive(hours(2))));

        let (version, change) = (
            catalog.retention_version(),
            catalog.put_sensitivities(Sensitivities::parse("high : 1H,").unwrap()),
        );
        apply(&mut catalog, change);
        assert_eq!(catalog.sensitivities, Sensitivities::parse("high:1h confidential:1d").unwrap());
        assert!(catalog.retention_version() > version && catalog.has_guarded_topics());

        let mut rebuilt = Catalog::default();
        catalog.changes().for_each(|change| apply(&mut rebuilt, Some(change)));
        assert_eq!(rebuilt, catalog);
        assert_eq!(edit(&mut catalog, "-sensitivity", ""), Ok(Retention::Own(hours(2))));
        assert!(!catalog.has_guarded_topics());
    }

    #[test]
    fn a_level_needs_one_time() {
        for text in ["high", "high:0", "high:-1", "high:1w", ":1h", "high:1h high:2h"] {
            assert_eq!(Sensitivities::parse(text), None, "{text}");
        }
    }
}
