//! Topics and filters, and the RocketMQ topic and light queue that each one has.

use rmq_wire::name::{self, LIGHT_PREFIX};

/// Stores the messages whose first level cannot name a topic of their own.
pub(crate) const OTHER_TOPIC: &str = "MQTT_OTHER";
const SHARE_PREFIX: &str = "$share/";
/// That of a light queue's name.
const NAME_BYTES_MAX: usize = 1024;
const TOPIC_BYTES_MAX: usize = 127;
/// A leading `$`, in a light queue's name.
pub(super) const ESCAPED_DOLLAR: &str = "\\24";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("the MQTT topic is empty; give one")]
    Empty,
    #[error("the MQTT topic does not fit a light queue's name of {NAME_BYTES_MAX} bytes; shorten it")]
    TooLong,
    #[error("the MQTT topic has a control character; remove it")]
    Control,
    #[error("+ and # may only be whole levels of a filter, and # only its last; remove or move them")]
    Wildcard,
    #[error("a shared subscription is written $share/GROUP/FILTER, with no + or # in the group")]
    Share,
}

pub fn check_topic(topic: &str) -> Result<(), TopicError> {
    if has_wildcard(topic) { Err(TopicError::Wildcard) } else { check_text(topic) }
}

/// As a client writes it: it may be shared.
pub fn check_filter(written: &str) -> Result<(), TopicError> {
    check_text(written)?;
    if let Some(rest) = written.strip_prefix(SHARE_PREFIX) {
        let (group, filter) = rest.split_once('/').ok_or(TopicError::Share)?;
        if group.is_empty() || filter.is_empty() || has_wildcard(group) {
            return Err(TopicError::Share);
        }
    }
    let mut levels = unshared(written).rsplit('/').enumerate();
    let is_legal =
        levels.all(|(back, level)| !has_wildcard(level) || level == "+" || (level, back) == ("#", 0));
    if is_legal { Ok(()) } else { Err(TopicError::Wildcard) }
}

fn check_text(text: &str) -> Result<(), TopicError> {
    let escapes =
        || text.bytes().filter(|byte| b"%,\\".contains(byte)).count() + usize::from(text.starts_with('$'));
    let is_too_long = |escapes| LIGHT_PREFIX.len() + text.len() + 2 * escapes + 1 > NAME_BYTES_MAX;
    if text.is_empty() {
        Err(TopicError::Empty)
    } else if is_too_long(text.len()) && is_too_long(escapes()) {
        Err(TopicError::TooLong)
    } else if text.contains(is_forbidden) {
        Err(TopicError::Control)
    } else {
        Ok(())
    }
}

/// Control characters and non-characters, at which a client may close its connection.
pub fn is_forbidden(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{FDD0}'..='\u{FDEF}')
        || u32::from(character) & 0xFFFE == 0xFFFE
}

pub fn has_wildcard(text: &str) -> bool {
    text.bytes().any(|byte| matches!(byte, b'+' | b'#'))
}

pub fn is_shared(written: &str) -> bool {
    written.starts_with(SHARE_PREFIX)
}

/// The filter without its `$share/GROUP/`.
pub fn unshared(written: &str) -> &str {
    written
        .strip_prefix(SHARE_PREFIX)
        .and_then(|rest| rest.split_once('/'))
        .map_or(written, |(_, filter)| filter)
}

pub fn matches(filter: &str, topic: &str) -> bool {
    if filter == topic {
        return true;
    }
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.as_bytes().split(|&byte| byte == b'/');
    for wanted in filter.as_bytes().split(|&byte| byte == b'/') {
        match (wanted, levels.next()) {
            (b"#", _) => return true,
            (b"+", Some(_)) => {}
            (_, level) if level == Some(wanted) => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

/// What every topic that the filter matches begins with.
pub fn fixed_prefix(filter: &str) -> &str {
    match filter.find(['+', '#']) {
        Some(wildcard) => {
            &filter[..wildcard.saturating_sub(usize::from(filter[wildcard..].starts_with('#')))]
        }
        None => filter,
    }
}

/// The RocketMQ topic that stores an MQTT topic's messages.
pub fn parent_of(topic: &str) -> &str {
    parent_of_level(&topic[..topic.bytes().position(|byte| byte == b'/').unwrap_or(topic.len())])
}

pub fn spans_parents(filter: &str) -> bool {
    filter.starts_with(['+', '#'])
}

/// `None` if the filter spans them all.
pub fn parent_of_filter(filter: &str) -> Option<&str> {
    (!spans_parents(filter)).then(|| parent_of(filter))
}

/// `%` is left out, so that no device writes to a group's retries or dead letters. Escaping a level does not change this.
pub(super) fn parent_of_level(level: &str) -> &str {
    let is_plain =
        level.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'|' | b'_' | b'-'));
    let is_reserved = name::is_internal_topic(level) || level == name::AUTO_CREATE_TEMPLATE;
    if is_plain && !is_reserved && (1..=TOPIC_BYTES_MAX).contains(&level.len()) { level } else { OTHER_TOPIC }
}

/// Appends the light queue's name of a topic or filter that has been checked. No two have the same.
pub(crate) fn push_light_name(name: &mut String, topic: &str) {
    name.push_str(LIGHT_PREFIX);
    let (mut start, mut has_levels) = (0, false);
    for (index, byte) in topic.bytes().enumerate() {
        let replacement = match byte {
            b'/' => "%",
            b'%' => "\\25",
            b',' => "\\2C",
            b'\\' => "\\5C",
            // Such names are those of lite topics.
            b'$' if index == 0 => ESCAPED_DOLLAR,
            _ => continue,
        };
        name.push_str(&topic[start..index]);
        name.push_str(replacement);
        (start, has_levels) = (index + 1, has_levels || byte == b'/');
    }
    name.push_str(&topic[start..]);
    if has_levels {
        name.push('%');
    }
}

pub fn light_name(topic: &str) -> String {
    let mut name = String::with_capacity(topic.len() + 8);
    push_light_name(&mut name, topic);
    name
}

/// `None` if no topic has this light queue.
pub fn topic_of_light(name: &str) -> Option<String> {
    let levels = name.strip_prefix(LIGHT_PREFIX)?;
    let topic = levels.strip_suffix('%').unwrap_or(levels).replace('%', "/");
    let escapes = [("\\25", "%"), ("\\2C", ","), (ESCAPED_DOLLAR, "$"), ("\\5C", "\\")];
    let topic = match topic.contains('\\') {
        true => escapes.iter().fold(topic, |topic, (escape, plain)| topic.replace(escape, plain)),
        false => topic,
    };
    (check_topic(&topic).is_ok() && light_name(&topic) == name).then_some(topic)
}
