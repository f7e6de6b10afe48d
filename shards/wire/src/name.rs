//! The rules for topic and group names, and the names that RocketMQ reserves.

pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
pub const LIGHT_PREFIX: &str = "%LMQ%";
/// The topic whose route a producer borrows for a topic that does not exist yet.
pub const AUTO_CREATE_TEMPLATE: &str = "TBW102";

/// Where half messages go when their checks have run out.
pub const UNDECIDED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";

/// The audit trail, with one queue on each broker.
pub const AUDIT_TOPIC: &str = "rmq_sys_audit";

/// The groups that tools consume as, which exist even where groups are not created on first use.
pub const BUILT_IN_GROUPS: [&str; 2] = ["TOOLS_CONSUMER", "SELF_TEST_C_GROUP"];

/// Its offset in a topic of dead letters marks those that have been dealt with.
pub const DEAD_LETTER_MARK_GROUP: &str = BUILT_IN_GROUPS[0];

const TOPIC_BYTES_MAX: usize = 127;
pub(crate) const LIGHT_BYTES_MAX: usize = 1024;
const GROUP_TOPIC_BYTES_MAX: usize = 255;
/// The longest group whose retry topic is still a legal name. RocketMQ 4 allows such groups.
const GROUP_BYTES_MAX: usize = GROUP_TOPIC_BYTES_MAX - RETRY_PREFIX.len();

/// Topics that only a broker may write to.
const INTERNAL_TOPICS: [&str; 6] = [
    "SCHEDULE_TOPIC_XXXX",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    UNDECIDED_TOPIC,
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the {kind} name is empty; give one")]
    Empty { kind: &'static str },
    #[error("the {kind} name has {bytes} bytes; use at most {limit}")]
    TooLong { kind: &'static str, bytes: usize, limit: usize },
    #[error("the {kind} name {name:?} contains {character:?}; use only letters, digits, %, |, _ and -")]
    Character { kind: &'static str, name: String, character: char },
    #[error("{name:?} is no light queue's name; start it with %LMQ%, and use no comma or control character")]
    NotLight { name: String },
}

pub fn is_light(name: &str) -> bool {
    name.starts_with(LIGHT_PREFIX)
}

pub fn check_light(name: &str) -> Result<(), NameError> {
    if name.len() > LIGHT_BYTES_MAX {
        Err(NameError::TooLong { kind: "light queue", bytes: name.len(), limit: LIGHT_BYTES_MAX })
    } else if !is_light(name) || name.bytes().any(|byte| byte == b',' || byte.is_ascii_control()) {
        Err(NameError::NotLight { name: name.to_owned() })
    } else {
        Ok(())
    }
}

pub fn check_topic(name: &str) -> Result<(), NameError> {
    let of_group = name.starts_with(RETRY_PREFIX) || name.starts_with(DEAD_LETTER_PREFIX);
    check("topic", name, if of_group { GROUP_TOPIC_BYTES_MAX } else { TOPIC_BYTES_MAX })
}

pub fn check_group(name: &str) -> Result<(), NameError> {
    check("group", name, GROUP_BYTES_MAX)
}

pub fn is_internal_topic(name: &str) -> bool {
    INTERNAL_TOPICS.contains(&name) || name.starts_with("rmq_sys_")
}

fn check(kind: &'static str, name: &str, limit: usize) -> Result<(), NameError> {
    if name.is_empty() {
        return Err(NameError::Empty { kind });
    }
    if name.len() > limit {
        return Err(NameError::TooLong { kind, bytes: name.len(), limit });
    }
    match name.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '%' | '|' | '_' | '-')) {
        Some(character) => Err(NameError::Character { kind, name: name.to_owned(), character }),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_groups_topics_may_pass_127_bytes() {
        assert!(check_topic(&"t".repeat(127)).is_ok());
        assert!(check_topic(&"t".repeat(128)).is_err());
        let group = "g".repeat(GROUP_BYTES_MAX);
        assert!(check_group(&group).is_ok());
        assert!(check_topic(&format!("{RETRY_PREFIX}{group}")).is_ok());
        assert!(check_group(&format!("{group}g")).is_err());
    }

    #[test]
    fn a_refusal_shows_the_name_as_text() {
        let error = check_topic("a\nb").unwrap_err().to_string();
        assert!(error.contains(r#""a\nb" contains '\n'"#), "{error}");
        for name in ["", "../x", "a b", "订单"] {
            assert!(check_topic(name).is_err(), "{name}");
        }
    }
}
