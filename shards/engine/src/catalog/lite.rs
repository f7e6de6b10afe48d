//! The attributes that concern lite topics, under RocketMQ's names.

use std::time::Duration;

use rmq_wire::body::SubscriptionGroupConfig;
use rmq_wire::name;

use super::attributes::{Attributes, invalid};
use super::{CatalogError, Topic};

pub(super) const EXPIRATION: &str = "lite.topic.expiration";
const EXPIRATION_MINUTES_MAX: i64 = 30 * 24 * 60;

const PARENT: &str = "lite.bind.topic";
const MODEL: &str = "lite.sub.model";
const WILDCARD: &str = "lite.sub.wildcard";
const QUOTA: &str = "lite.sub.client.quota";
const RESET_ON_TAKEOVER: &str = "lite.sub.reset.offset.exclusive";
const RESET_ON_UNSUBSCRIBE: &str = "lite.sub.reset.offset.unsubscribe";

const QUOTA_DEFAULT: usize = 2000;

/// How a group that is bound to a parent topic reads its lite topics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiteRules {
    pub parent: Box<str>,
    /// A lite topic has one subscriber at most.
    pub is_exclusive: bool,
    /// The group reads every lite topic, and subscribes to none.
    pub is_wildcard: bool,
    /// Of one client's subscriptions.
    pub quota: usize,
    /// A lite topic is read from its start again when another client takes it over.
    pub resets_on_takeover: bool,
    pub resets_on_unsubscribe: bool,
}

impl LiteRules {
    /// A client repeats its whole set in one request, which a core deals with in one go.
    pub const QUOTA_MAX: usize = 15_000;

    /// `None` for an ordinary group.
    pub fn of(group: &SubscriptionGroupConfig) -> Option<Self> {
        let value = |key| group.attributes.get(key).map(String::as_str);
        let (parent, is_on) =
            (value(PARENT)?, |key| value(key).is_some_and(|it| it.eq_ignore_ascii_case("true")));
        let quota = value(QUOTA).and_then(|text| text.parse::<i64>().ok());
        Some(Self {
            parent: parent.into(),
            is_exclusive: value(MODEL) == Some("Exclusive"),
            is_wildcard: value(WILDCARD).is_some(),
            quota: quota
                .map_or(QUOTA_DEFAULT, |it| usize::try_from(it).unwrap_or(usize::MAX))
                .min(Self::QUOTA_MAX),
            resets_on_takeover: is_on(RESET_ON_TAKEOVER),
            resets_on_unsubscribe: is_on(RESET_ON_UNSUBSCRIBE),
        })
    }
}

impl Topic {
    /// How long one of its lite topics may go without a message before what is left in it is no longer delivered.
    pub fn lite_expiration(&self) -> Option<Duration> {
        let minutes = self.config.attributes.get(EXPIRATION)?.parse().ok().filter(|&minutes| minutes > 0)?;
        Some(Duration::from_secs(u64::saturating_mul(minutes, 60)))
    }
}

pub(super) fn check_expiration(text: &str) -> Result<(), CatalogError> {
    match text.parse() {
        Ok(-1..=EXPIRATION_MINUTES_MAX) => Ok(()),
        _ => Err(invalid(EXPIRATION, text, "1 to 43200 minutes, or -1 for never")),
    }
}

pub(super) fn check_group(attributes: &Attributes) -> Result<(), CatalogError> {
    attributes.iter().try_for_each(|(key, value)| {
        let (is_valid, allowed) = match key.as_str() {
            PARENT => (name::check_topic(value).is_ok(), "a topic's name"),
            MODEL => (matches!(value.as_str(), "Shared" | "Exclusive"), "Shared or Exclusive"),
            QUOTA => {
                (matches!(value.parse(), Ok(-1i64..)), "a whole number, or -1 for the most that is possible")
            }
            RESET_ON_TAKEOVER | RESET_ON_UNSUBSCRIBE => {
                (value.to_ascii_lowercase().parse::<bool>().is_ok(), "true or false")
            }
            _ => return Ok(()),
        };
        if is_valid { Ok(()) } else { Err(invalid(key, value, allowed)) }
    })
}
