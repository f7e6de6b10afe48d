//! The handle with which a producer takes a timed message back.
//!
//! It is RocketMQ's, whose first five words clients read, with the message's position as a sixth.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecallHandle {
    pub topic: String,
    pub broker_name: String,
    pub due_ms: i64,
    pub position: u64,
    pub unique_key: String,
}

impl RecallHandle {
    pub fn encode(&self) -> String {
        let Self { topic, broker_name, due_ms, position, unique_key } = self;
        URL_SAFE.encode(format!("v1 {topic} {broker_name} {due_ms} {unique_key} {position}"))
    }

    pub fn decode(text: &str) -> Option<Self> {
        let text = String::from_utf8(URL_SAFE.decode(text).ok()?).ok()?;
        let (rest, position) = text.strip_prefix("v1 ")?.rsplit_once(' ')?;
        let mut words = rest.splitn(4, ' ');
        Some(Self {
            topic: words.next()?.into(),
            broker_name: words.next()?.into(),
            due_ms: words.next()?.parse().ok()?,
            unique_key: words.next()?.into(),
            position: position.parse().ok()?,
        })
    }
}

/// The broker that gave a handle, whether it is ours or RocketMQ's.
pub fn broker_name(handle: &str) -> Option<String> {
    let text = String::from_utf8(URL_SAFE.decode(handle).ok()?).ok()?;
    Some(text.strip_prefix("v1 ")?.split(' ').nth(1)?.into())
}

#[test]
fn a_handle_reads_back_whatever_its_key() {
    let handle = RecallHandle {
        topic: "T".into(),
        broker_name: "b".into(),
        due_ms: 5,
        position: 7,
        unique_key: "a key".into(),
    };
    assert_eq!(RecallHandle::decode(&handle.encode()), Some(handle));
    assert_eq!(RecallHandle::decode(&URL_SAFE.encode("v1 T b 5 KEY")), None);
}
