//! Packets of either version, all in the types of MQTT 5. A PUBLISH is read in place and written from its record,
//! since the codec's own would copy topic and payload.

use std::sync::Arc;

use mqtt_proto::v5::{self, DisconnectReasonCode as Reason, Packet};
use mqtt_proto::{Encodable, Pid, PollHeader, QoS, v3};
use rmq_broker::mqtt::{Parcel, Qos, topic};

use super::{End, properties};

/// Of any packet but a PUBLISH.
pub const CONTROL_BYTES_MAX: usize = 256 << 10;
const PUBLISH: u8 = 3;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
const SUBSCRIPTION_FAILED: u8 = 0x80;
/// More than any packet with a reason has beside it.
const REASON_OVERHEAD_BYTES: usize = 32;
const REASON_BYTES_MAX: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// 3.1 and 3.1.1.
    Three,
    Five,
}

/// A packet that has arrived whole.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    first_byte: u8,
    body: &'a [u8],
    pub length: usize,
}

pub struct Publish<'a> {
    pub topic: &'a str,
    pub qos: Qos,
    pub retain: bool,
    /// 0 at QoS 0.
    pub id: u16,
    /// With their length, and empty if there are none.
    pub properties: &'a [u8],
    pub payload: &'a [u8],
}

/// The variable integer that begins `bytes`, and its own length. `None` if it is cut short.
fn variable_integer(bytes: &[u8]) -> Result<Option<(usize, usize)>, End> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(4).enumerate() {
        value |= usize::from(byte & 0x7F) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((value, index + 1)));
        }
    }
    if bytes.len() < 4 { Ok(None) } else { Err(End::malformed("a length has more than four bytes")) }
}

/// The lengths of the fixed header and of all the packet that `bytes` begin, once they are known.
fn lengths(bytes: &[u8], publish_bytes_max: usize) -> Result<Option<(usize, usize)>, End> {
    let Some((first_byte, rest)) = bytes.split_first() else { return Ok(None) };
    let Some((remaining, length_bytes)) = variable_integer(rest)? else { return Ok(None) };
    let (length, limit) = (
        1 + length_bytes + remaining,
        if first_byte >> 4 == PUBLISH { publish_bytes_max } else { CONTROL_BYTES_MAX },
    );
    if length > limit {
        let cause = format!("a packet has {length} bytes, and the limit for its type is {limit}; send less");
        return Err(End::Fault(Reason::PacketTooLarge, cause));
    }
    Ok(Some((1 + length_bytes, length)))
}

pub fn length(bytes: &[u8], publish_bytes_max: usize) -> Result<Option<usize>, End> {
    Ok(lengths(bytes, publish_bytes_max)?.map(|(_, length)| length))
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn first(bytes: &'a [u8], publish_bytes_max: usize) -> Result<Option<Self>, End> {
        let Some((start, length)) = lengths(bytes, publish_bytes_max)? else { return Ok(None) };
        Ok(bytes.get(start..length).map(|body| Self { first_byte: bytes[0], body, length }))
    }

    pub fn is_publish(&self) -> bool {
        self.first_byte >> 4 == PUBLISH
    }

    /// The id in a PUBACK that has nothing else, as nearly all do.
    pub fn as_plain_puback(&self) -> Option<u16> {
        match (self.first_byte, self.body) {
            (PUBACK, &[high, low]) => Some(u16::from_be_bytes([high, low])),
            _ => None,
        }
    }

    /// The protocol level and the flags, if it is a CONNECT.
    pub fn connect_head(&self) -> Option<[u8; 2]> {
        let rest = self.body.strip_prefix(b"\0\x04MQTT").or(self.body.strip_prefix(b"\0\x06MQIsdp"))?;
        rest.first_chunk().copied().filter(|_| self.first_byte >> 4 == 1)
    }

    #[inline]
    pub fn publish(&self, version: Version) -> Result<Publish<'a>, End> {
        let (mut rest, cut_short) = (self.body, || End::malformed("a PUBLISH ends inside its header"));
        let number = |rest: &mut &[u8]| rest.split_off(..2).map(|it| u16::from_be_bytes([it[0], it[1]]));
        let qos = match (Qos::ALL.get(usize::from(self.first_byte >> 1 & 3)), self.first_byte & 8) {
            (None, _) | (Some(Qos::AtMostOnce), 8) => {
                return Err(End::malformed("a PUBLISH has illegal flags"));
            }
            (Some(&qos), _) => qos,
        };
        let topic =
            number(&mut rest).and_then(|length| rest.split_off(..length.into())).ok_or_else(cut_short)?;
        let topic = str::from_utf8(topic).map_err(|_| End::malformed("a topic is not UTF-8"))?;
        let id = if qos == Qos::AtMostOnce { 0 } else { number(&mut rest).ok_or_else(cut_short)? };
        if id == 0 && qos != Qos::AtMostOnce {
            return Err(End::malformed("a packet id is 0"));
        }
        let mut properties = &[][..];
        if version == Version::Five {
            let (length, length_bytes) = variable_integer(rest)?.ok_or_else(cut_short)?;
            let all = rest.split_off(..length_bytes + length).ok_or_else(cut_short)?;
            properties = if length > 0 { all } else { properties };
        }
        Ok(Publish { topic, qos, retain: self.first_byte & 1 != 0, id, properties, payload: rest })
    }

    pub fn decode(&self, version: Version) -> Result<Packet, End> {
        match version {
            Version::Five => self.decode_with::<v5::Header>(),
            Version::Three => self.decode_with::<v3::Header>().and_then(as_five),
        }
    }

    fn decode_with<H: PollHeader<Error: ToString>>(&self) -> Result<H::Packet, End> {
        let header = H::new_with(self.first_byte, self.body.len() as u32, self.length as u32)
            .map_err(End::malformed)?;
        let mut used = 0;
        let packet = match header.build_empty_packet() {
            Some(packet) => packet,
            None => {
                header.decode_buffer(self.body, &mut used).map_err(|error| match H::is_eof_error(&error) {
                    true => End::malformed("a packet ends inside a field"),
                    false => End::malformed(error),
                })?
            }
        };
        if used == self.body.len() {
            Ok(packet)
        } else {
            Err(End::malformed("a packet has bytes past its end"))
        }
    }
}

fn as_five(packet: v3::Packet) -> Result<Packet, End> {
    Ok(match packet {
        v3::Packet::Connect(it) => Packet::Connect(v5::Connect {
            protocol: it.protocol,
            clean_start: it.clean_session,
            keep_alive: it.keep_alive,
            properties: v5::ConnectProperties {
                session_expiry_interval: (!it.clean_session).then_some(rmq_broker::mqtt::NEVER),
                ..Default::default()
            },
            client_id: it.client_id,
            last_will: it.last_will.map(|will| v5::LastWill {
                qos: will.qos,
                retain: will.retain,
                topic_name: will.topic_name,
                payload: will.message,
                properties: Default::default(),
            }),
            username: it.username,
            password: it.password,
        }),
        v3::Packet::Puback(id) => v5::Puback::new_success(id).into(),
        v3::Packet::Pubrec(id) => v5::Pubrec::new_success(id).into(),
        v3::Packet::Pubrel(id) => v5::Pubrel::new_success(id).into(),
        v3::Packet::Pubcomp(id) => v5::Pubcomp::new_success(id).into(),
        v3::Packet::Subscribe(it) => {
            let options = |qos| v5::SubscriptionOptions {
                retain_as_published: false,
                ..v5::SubscriptionOptions::new(qos)
            };
            v5::Subscribe::new(
                it.pid,
                it.topics.into_iter().map(|(filter, qos)| (filter, options(qos))).collect(),
            )
            .into()
        }
        v3::Packet::Unsubscribe(it) => v5::Unsubscribe::new(it.pid, it.topics).into(),
        v3::Packet::Pingreq => Packet::Pingreq,
        v3::Packet::Disconnect => v5::Disconnect::new_normal().into(),
        _ => return Err(End::violation("only a server sends such a packet")),
    })
}

/// `None` for what MQTT 3 has no word for.
fn as_three(packet: &Packet) -> Option<v3::Packet> {
    use v3::{ConnectReturnCode as Old, SubscribeReturnCode as Granted};
    use v5::{ConnectReasonCode as New, SubscribeReasonCode as Subscribed};
    Some(match packet {
        Packet::Connack(it) => {
            let code = match it.reason_code {
                New::Success => Old::Accepted,
                New::UnsupportedProtocolVersion => Old::UnacceptableProtocolVersion,
                New::ClientIdentifierNotValid => Old::IdentifierRejected,
                New::BadUserNameOrPassword => Old::BadUserNameOrPassword,
                New::NotAuthorized => Old::NotAuthorized,
                New::ServerUnavailable | New::QuotaExceeded | New::UseAnotherServer => Old::ServerUnavailable,
                _ => return None,
            };
            v3::Connack::new(it.session_present, code).into()
        }
        Packet::Suback(it) => {
            let granted = it.topics.iter().map(|code| match code {
                Subscribed::GrantedQoS0 => Granted::MaxLevel0,
                Subscribed::GrantedQoS1 => Granted::MaxLevel1,
                Subscribed::GrantedQoS2 => Granted::MaxLevel2,
                _ => Granted::Failure,
            });
            v3::Suback::new(it.pid, granted.collect()).into()
        }
        Packet::Unsuback(it) => v3::Packet::Unsuback(it.pid),
        Packet::Pingresp => v3::Packet::Pingresp,
        _ => return None,
    })
}

impl Version {
    pub fn write(self, out: &mut Vec<u8>, packet: &Packet) {
        let encoded = match self {
            Self::Five => Some(packet.encode()),
            Self::Three => as_three(packet).map(|packet| packet.encode()),
        };
        encoded.into_iter().for_each(|bytes| out.extend_from_slice(bytes.expect("a short packet").as_ref()));
        // The codec writes MQTT 3's failure as 3.
        if let (Self::Three, Packet::Suback(suback)) = (self, packet) {
            let codes = out.iter_mut().rev().take(suback.topics.len());
            codes.filter(|code| **code > 2).for_each(|code| *code = SUBSCRIPTION_FAILED);
        }
    }

    /// `kind` is the first byte of a PUBACK, PUBREC, PUBREL or PUBCOMP.
    #[inline]
    pub fn write_ack(self, out: &mut Vec<u8>, kind: u8, id: u16, reason: u8) {
        let [high, low] = id.to_be_bytes();
        match (self, reason) {
            (Self::Five, 1..) => out.extend_from_slice(&[kind, 3, high, low, reason]),
            _ => out.extend_from_slice(&[kind, 2, high, low]),
        }
    }

    /// The properties of its PUBLISH, and the length after the fixed header.
    #[inline]
    fn measure(self, parcel: &Parcel) -> (Option<v5::PublishProperties>, usize) {
        let Parcel { letter, .. } = parcel;
        let properties = if self == Self::Five { properties::of_parcel(parcel) } else { None };
        let properties_bytes =
            properties.as_ref().map_or(usize::from(self == Self::Five), Encodable::encode_len);
        let id_bytes = if letter.qos == Qos::AtMostOnce { 0 } else { 2 };
        (properties, 2 + letter.topic.len() + id_bytes + properties_bytes + letter.body.len())
    }

    pub fn publish_length(self, parcel: &Parcel) -> usize {
        mqtt_proto::total_len(self.measure(parcel).1).unwrap_or(usize::MAX)
    }

    #[inline]
    pub fn write_publish(self, out: &mut Vec<u8>, parcel: &Parcel) {
        let (letter, (properties, mut remaining)) = (&parcel.letter, self.measure(parcel));
        out.push(
            PUBLISH << 4
                | u8::from(parcel.is_duplicate) << 3
                | (letter.qos as u8) << 1
                | u8::from(letter.retain),
        );
        while remaining >= 0x80 {
            out.push(remaining as u8 | 0x80);
            remaining >>= 7;
        }
        out.push(remaining as u8);
        out.extend_from_slice(&(letter.topic.len() as u16).to_be_bytes());
        out.extend_from_slice(letter.topic.as_bytes());
        if letter.qos != Qos::AtMostOnce {
            out.extend_from_slice(&parcel.id.to_be_bytes());
        }
        match properties {
            Some(properties) => properties.encode(out).expect("a write to memory"),
            None => out.extend((self == Self::Five).then_some(0)),
        }
        out.extend_from_slice(&letter.body);
    }
}

/// A PUBACK or PUBREC of MQTT 5 that refuses, and says why.
pub fn refusal(kind: u8, id: u16, reason: v5::PubackReasonCode, reason_string: Option<Arc<str>>) -> Packet {
    let id = Pid::try_from(id).expect("an id that was checked");
    if kind == PUBACK {
        let properties = v5::PubackProperties { reason_string, ..Default::default() };
        return v5::Puback { properties, ..v5::Puback::new(id, reason) }.into();
    }
    let reason = v5::PubrecReasonCode::from_u8(reason as u8).expect("the two have the same codes");
    let properties = v5::PubrecProperties { reason_string, ..Default::default() };
    v5::Pubrec { properties, ..v5::Pubrec::new(id, reason) }.into()
}

/// As text that every client accepts. `None` if it might not fit the packet.
pub fn reason_text(text: &str, packet_bytes_max: usize) -> Option<Arc<str>> {
    let text = text[..text.floor_char_boundary(REASON_BYTES_MAX)].replace(topic::is_forbidden, "?");
    (text.len() + REASON_OVERHEAD_BYTES <= packet_bytes_max).then(|| text.into())
}

pub fn qos(qos: QoS) -> Qos {
    Qos::ALL[qos as usize]
}
