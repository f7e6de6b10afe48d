//! An MQTT message, and how it is stored as a RocketMQ one. The tag and the first properties are rocketmq-mqtt's.

use std::borrow::Cow;

use rmq_wire::message::{Message, property};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Qos, topic};

pub const TAG: &str = "MQTT_COMMON";
const TOPIC: &str = "originMqttTopic";
const QOS: &str = "qosLevel";
const CLIENT: &str = "clientId";
const IS_EMPTY: &str = "IS_EMPTY_MSG";
/// MQTT 5's user properties, as a JSON object.
pub const USER_PROPERTIES: &str = "extData";
/// MQTT 5's properties that go on to subscribers, as they are on the wire, in Base64.
pub const WIRE_PROPERTIES: &str = "mqttProperties";
const RETAIN: &str = "mqttRetain";
const EXPIRY: &str = "mqttExpirySeconds";

/// Stored as postcard, by position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Letter<'a> {
    pub topic: Cow<'a, str>,
    #[serde(serialize_with = "write_bytes", deserialize_with = "read_bytes")]
    pub body: Cow<'a, [u8]>,
    pub qos: Qos,
    pub retain: bool,
    /// Its publisher's id, if that is a device.
    pub client: Cow<'a, str>,
    pub expiry_seconds: Option<u32>,
    /// RocketMQ properties, among which are [`USER_PROPERTIES`] and [`WIRE_PROPERTIES`] if it has them.
    pub extra: Cow<'a, str>,
}

/// In one piece, where serde would go byte by byte.
fn write_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

fn read_bytes<'de, 'a, D: Deserializer<'de>>(deserializer: D) -> Result<Cow<'a, [u8]>, D::Error> {
    <&[u8]>::deserialize(deserializer).map(|bytes| bytes.to_vec().into())
}

impl<'a> Letter<'a> {
    /// `None` unless the message has a topic that `filter` matches, and came through that topic's own parent. So the
    /// permissions on a first level hold for all below it.
    pub fn of(message: &Message<'a>, filter: &str) -> Option<Self> {
        // A producer that names no QoS leaves it to the subscription.
        let mut letter = Self { body: message.body.into(), qos: Qos::ExactlyOnce, ..Self::default() };
        let mut names = "";
        for (name, value) in property::pairs(message.properties) {
            match name {
                TOPIC => letter.topic = value.into(),
                QOS => {
                    letter.qos = value
                        .parse()
                        .ok()
                        .and_then(|level: usize| Qos::ALL.get(level).copied())
                        .unwrap_or(letter.qos)
                }
                CLIENT => letter.client = value.into(),
                RETAIN => letter.retain = value == "true",
                EXPIRY => letter.expiry_seconds = value.parse().ok(),
                USER_PROPERTIES | WIRE_PROPERTIES => letter.extra = message.properties.into(),
                property::INNER_MULTI_DISPATCH => names = value,
                _ => {}
            }
        }
        let fits = |topic: &str| topic::matches(filter, topic) && topic::parent_of(topic) == message.topic;
        if !fits(&letter.topic) || topic::check_topic(&letter.topic).is_err() {
            letter.topic =
                names.split(',').filter_map(topic::topic_of_light).find(|topic| fits(topic))?.into();
        }
        Some(letter)
    }

    /// Appends the properties that it is stored with. Its topic has been checked.
    pub fn push_properties(&self, properties: &mut String) {
        property::push(properties, property::TAGS, TAG);
        property::push(properties, TOPIC, &self.topic);
        property::push(properties, QOS, ["0", "1", "2"][self.qos as usize]);
        property::push(properties, CLIENT, &self.client);
        properties.push_str(property::INNER_MULTI_DISPATCH);
        properties.push('\u{1}');
        topic::push_light_name(properties, &self.topic);
        properties.push('\u{2}');
        if self.body.is_empty() {
            property::push(properties, IS_EMPTY, "true");
        }
        if self.retain {
            property::push(properties, RETAIN, "true");
        }
        if let Some(seconds) = self.expiry_seconds {
            property::push(properties, EXPIRY, &seconds.to_string());
        }
        properties.push_str(&self.extra);
    }

    pub fn has_expired(&self, waited_ms: i64) -> bool {
        self.expiry_seconds.is_some_and(|seconds| waited_ms >= i64::from(seconds.max(1)) * 1000)
    }

    /// Takes the time that it has waited off its expiry.
    pub fn age(&mut self, waited_ms: i64) {
        let waited = u32::try_from(waited_ms.max(0) / 1000).unwrap_or(u32::MAX);
        self.expiry_seconds = self.expiry_seconds.map(|seconds| seconds.saturating_sub(waited));
    }

    pub fn byte_count(&self) -> usize {
        self.topic.len() + self.body.len() + self.client.len() + self.extra.len()
    }

    pub fn borrowed(&self) -> Letter<'_> {
        Letter {
            topic: (&*self.topic).into(),
            body: (&*self.body).into(),
            client: (&*self.client).into(),
            extra: (&*self.extra).into(),
            ..*self
        }
    }

    pub fn into_owned(self) -> Letter<'static> {
        Letter {
            topic: self.topic.into_owned().into(),
            body: self.body.into_owned().into(),
            client: self.client.into_owned().into(),
            extra: self.extra.into_owned().into(),
            qos: self.qos,
            retain: self.retain,
            expiry_seconds: self.expiry_seconds,
        }
    }
}
