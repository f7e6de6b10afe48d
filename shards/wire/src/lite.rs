//! Lite topics: their names, and how a client's subscriptions change. Each is the light queue `%LMQ%$parent$lite`.

use serde::{Deserialize, Serialize};

use crate::name::LIGHT_PREFIX;

/// The most that `maxLiteTopicSize` can be set to.
pub const NAME_BYTES_MAX: usize = 512;

/// A change of one client's subscriptions. It is also the body of SYNC_LITE_TOPICS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LiteSync {
    pub action: Action,
    /// With commas between them.
    pub lite_topics: String,
    /// It counts only for [`Action::Add`].
    pub seek: Seek,
}

impl LiteSync {
    pub fn new(action: Action, lite_topics: impl Into<String>) -> Self {
        Self { action, lite_topics: lite_topics.into(), seek: Seek::Stay }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Add,
    Remove,
    /// The names are all that the client subscribes to.
    Replace,
    Clear,
}

/// Where the group goes on in a lite topic. An offset outside it stands for the nearest inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seek {
    Stay,
    First,
    End,
    Offset(u64),
    /// So many before the group's offset or, if it has none, before the end.
    Back(u64),
    /// The first message stored at or after this time.
    Time(i64),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LiteNameError {
    #[error("the lite topic's name has {bytes} bytes; use 1 to {limit}")]
    Length { bytes: usize, limit: usize },
    #[error("the lite topic {name:?} contains {character:?}; use only letters, digits, _ and -")]
    Character { name: String, character: char },
}

pub fn check(name: &str, limit: usize) -> Result<(), LiteNameError> {
    if !(1..=limit).contains(&name.len()) {
        return Err(LiteNameError::Length { bytes: name.len(), limit });
    }
    match name.chars().find(|&c| !c.is_ascii_alphanumeric() && c != '_' && c != '-') {
        Some(character) => Err(LiteNameError::Character { name: name.to_owned(), character }),
        None => Ok(()),
    }
}

pub fn light_queue(parent: &str, lite_topic: &str) -> String {
    [LIGHT_PREFIX, "$", parent, "$", lite_topic].concat()
}

/// The parent and the lite topic, if the light queue is one.
pub fn split(light_queue: &str) -> Option<(&str, &str)> {
    light_queue.strip_prefix(LIGHT_PREFIX)?.strip_prefix('$')?.split_once('$')
}

#[test]
fn a_name_cannot_reach_into_another_light_queue() {
    assert_eq!(split(&light_queue("chat", "room-1_a")), Some(("chat", "room-1_a")));
    assert_eq!(split("%LMQ%chat"), None);
    assert_eq!(check("room-1_a", 8), Ok(()));
    for name in ["", "ninebytes", "a,%LMQ%b", "a$b", "a b", "é"] {
        assert!(check(name, 8).is_err(), "{name}");
    }
}
