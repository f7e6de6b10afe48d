//! MQTT 5's properties of a message, and the RocketMQ properties that carry them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mqtt_proto::Encodable;
use mqtt_proto::v5::{DisconnectReasonCode as Reason, PacketType, PublishProperties, UserProperty};
use rmq_broker::mqtt::letter::{USER_PROPERTIES, WIRE_PROPERTIES};
use rmq_broker::mqtt::{Parcel, topic};
use rmq_wire::message::property;

use super::End;

/// With these two, a message's properties stay within RocketMQ's 32 KiB.
const WIRE_BYTES_MAX: usize = 16 << 10;
const JSON_BYTES_MAX: usize = 6 << 10;

pub fn decode(bytes: &[u8]) -> Result<PublishProperties, End> {
    check_length(bytes.len())?;
    PublishProperties::decode(bytes, &mut 0, PacketType::Publish).map_err(End::malformed)
}

fn check_length(bytes: usize) -> Result<(), End> {
    if bytes <= WIRE_BYTES_MAX {
        return Ok(());
    }
    let cause = format!("a message's properties take {bytes} bytes; keep them to {WIRE_BYTES_MAX}");
    Err(End::Fault(Reason::PacketTooLarge, cause))
}

/// Clients close the connection at such text, so one message could lock its subscribers out.
fn has_forbidden_text(properties: &PublishProperties) -> bool {
    let pairs = properties.user_properties.iter().flat_map(|it| [&*it.name, &*it.value]);
    let others = properties.content_type.as_deref().into_iter().chain(properties.response_topic.as_deref());
    pairs.chain(others).any(|text| text.contains(topic::is_forbidden))
}

/// Those that go on to subscribers unchanged, as a letter's `extra`.
pub fn to_extra(properties: PublishProperties) -> Result<String, End> {
    let kept = PublishProperties { message_expiry_interval: None, topic_alias: None, ..properties };
    let (mut extra, mut bytes) = (String::new(), Vec::new());
    if kept == PublishProperties::default() {
        return Ok(extra);
    }
    if kept.subscription_id.is_some() {
        return Err(End::violation("only a server gives a message a subscription identifier"));
    }
    if has_forbidden_text(&kept) {
        return Err(End::malformed("a property has a control character; remove it"));
    }
    check_length(kept.encode_len())?;
    kept.encode(&mut bytes).expect("a write to memory");
    property::push(&mut extra, WIRE_PROPERTIES, &STANDARD.encode(bytes));
    if !kept.user_properties.is_empty() {
        let pairs = BTreeMap::from_iter(kept.user_properties.iter().map(|it| (&*it.name, &*it.value)));
        let json = serde_json::to_string(&pairs).expect("a map of strings");
        if json.len() <= JSON_BYTES_MAX {
            property::push(&mut extra, USER_PROPERTIES, &json);
        }
    }
    Ok(extra)
}

/// `None` if it has none.
#[inline]
pub fn of_parcel(Parcel { letter, subscription, .. }: &Parcel) -> Option<PublishProperties> {
    (!letter.extra.is_empty() || letter.expiry_seconds.is_some() || *subscription > 0).then(|| {
        PublishProperties {
            message_expiry_interval: letter.expiry_seconds,
            topic_alias: None,
            subscription_id: (*subscription).try_into().ok().filter(|_| *subscription > 0),
            ..from_extra(&letter.extra).filter(|it| !has_forbidden_text(it)).unwrap_or_default()
        }
    })
}

/// A producer may have written anything there.
fn from_extra(extra: &str) -> Option<PublishProperties> {
    if let Some(text) = property::last(extra, WIRE_PROPERTIES) {
        return decode(&STANDARD.decode(text).ok()?).ok();
    }
    let pairs: BTreeMap<String, String> =
        serde_json::from_str(property::last(extra, USER_PROPERTIES)?).ok()?;
    let pairs =
        pairs.into_iter().map(|(name, value)| UserProperty { name: name.into(), value: value.into() });
    Some(PublishProperties { user_properties: pairs.collect(), ..Default::default() })
}
