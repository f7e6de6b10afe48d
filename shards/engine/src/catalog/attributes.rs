//! The attributes of topics and groups.

use std::collections::BTreeMap;

use rmq_wire::body::TopicConfig;

use super::{CatalogError, MASK_PREFIX, RESERVE_TIME, Retention, SENSITIVITY, lite};

pub(super) type Attributes = BTreeMap<String, String>;

const MESSAGE_TYPES: [&str; 8] =
    ["UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "PRIORITY", "LITE", "MIXED"];

const RESERVE_TIMES: &str =
    "a whole number of hours, a whole number with ms, s, m, h or d, or -1 for the broker's default";

const KNOWN: &str = "only queue.type, cleanup.policy, message.type, reserve.time, lite.topic.expiration, sensitivity and mask.*";

/// Applies `+key` and `-key` edits. A bare key counts as `+key`, since tools send back what they have read.
pub(super) fn edit(old: Option<&Attributes>, edits: &Attributes) -> Result<Attributes, CatalogError> {
    let mut attributes = old.cloned().unwrap_or_default();
    for (key, value) in edits {
        match key.strip_prefix('-') {
            Some(key) => attributes.remove(key),
            None if value.is_empty() => return Err(invalid(key, value, "a value")),
            None => attributes.insert(key.trim_start_matches('+').to_owned(), value.clone()),
        };
    }
    Ok(attributes)
}

pub(super) fn check_topic(attributes: &Attributes) -> Result<(), CatalogError> {
    attributes.iter().try_for_each(|(key, value)| match (key.as_str(), value.as_str()) {
        ("queue.type", "SimpleCQ" | "BatchCQ") | ("cleanup.policy", "DELETE" | "COMPACTION") => Ok(()),
        ("queue.type", _) => Err(invalid(key, value, "SimpleCQ or BatchCQ")),
        ("cleanup.policy", _) => Err(invalid(key, value, "DELETE or COMPACTION")),
        ("message.type", _) if MESSAGE_TYPES.contains(&value.as_str()) => Ok(()),
        ("message.type", _) => Err(invalid(key, value, &MESSAGE_TYPES.join(", "))),
        (RESERVE_TIME, _) if Retention::parse(value).is_some() => Ok(()),
        (RESERVE_TIME, _) => Err(invalid(key, value, RESERVE_TIMES)),
        (lite::EXPIRATION, _) => lite::check_expiration(value),
        // The catalog knows the levels, and the broker reads the rules.
        _ if key == SENSITIVITY || key.starts_with(MASK_PREFIX) => Ok(()),
        _ => Err(invalid(key, value, KNOWN)),
    })
}

/// The policy is fixed, as in RocketMQ, and nothing else may remove a compacted topic's values or blur its keys.
pub(super) fn check_compaction(old: Option<&TopicConfig>, new: &TopicConfig) -> Result<(), CatalogError> {
    if old.is_some_and(|old| old.is_compacted() != new.is_compacted()) {
        let text =
            "cleanup.policy is fixed when a topic is created; make a new topic with the one that you want";
        return Err(CatalogError::Invalid(text.into()));
    }
    let conflicts = |(key, value): &(&String, &String)| match key.as_str() {
        RESERVE_TIME => Retention::parse(value) != Some(Retention::Default),
        SENSITIVITY => true,
        _ => key.eq_ignore_ascii_case("mask.property.KEYS") && !value.trim().eq_ignore_ascii_case("hash"),
    };
    match new.attributes.iter().find(conflicts).filter(|_| new.is_compacted()) {
        Some((key, _)) => Err(CatalogError::Invalid(format!(
            "{key} would cost a compacted topic the newest values of its keys; leave it out"
        ))),
        None => Ok(()),
    }
}

pub(super) fn invalid(key: &str, value: &str, allowed: &str) -> CatalogError {
    let short = |text: &str| text.chars().take(60).collect::<String>();
    CatalogError::Invalid(format!("the attribute {:?} is {:?}; use {allowed}", short(key), short(value)))
}
