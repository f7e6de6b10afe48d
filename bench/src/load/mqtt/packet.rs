//! The few MQTT 5 packets that the loads need, all at QoS 1.

use anyhow::{Context, Result, bail, ensure};

const CONNECT: u8 = 0x10;
const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x32;
const PUBACK: u8 = 0x40;
const SUBSCRIBE: u8 = 0x82;
const SUBACK: u8 = 0x90;
const DUPLICATE_FLAG: u8 = 8;
const CLEAN_START: u8 = 2;
const RECEIVE_MAXIMUM: u8 = 0x21;
const REFUSAL_MIN: u8 = 0x80;
/// Longer than any row, so that no client has to ping.
const KEEP_ALIVE_SECONDS: u16 = 600;

#[derive(Debug, PartialEq)]
pub enum Packet<'a> {
    Connected { receive_maximum: u16 },
    Subscribed,
    Acknowledged { id: u16 },
    Message { id: u16, payload: &'a [u8] },
}

pub fn connect(out: &mut Vec<u8>, client: &str, receive_maximum: u16) {
    let (keep_alive, window) = (KEEP_ALIVE_SECONDS.to_be_bytes(), receive_maximum.to_be_bytes());
    let properties = [3, RECEIVE_MAXIMUM, window[0], window[1]];
    write(
        out,
        CONNECT,
        &[b"\0\x04MQTT\x05", &[CLEAN_START], &keep_alive, &properties, &length(client), client.as_bytes()],
    );
}

pub fn subscribe(out: &mut Vec<u8>, filter: &str) {
    write(out, SUBSCRIBE, &[&[0, 1, 0], &length(filter), filter.as_bytes(), &[1]]);
}

pub fn publish(out: &mut Vec<u8>, topic: &str, id: u16, payload: &[u8]) {
    write(out, PUBLISH, &[&length(topic), topic.as_bytes(), &id.to_be_bytes(), &[0], payload]);
}

pub fn acknowledge(out: &mut Vec<u8>, id: u16) {
    write(out, PUBACK, &[&id.to_be_bytes()]);
}

fn length(text: &str) -> [u8; 2] {
    (text.len() as u16).to_be_bytes()
}

fn write(out: &mut Vec<u8>, first_byte: u8, parts: &[&[u8]]) {
    out.push(first_byte);
    let mut remaining: usize = parts.iter().map(|part| part.len()).sum();
    while remaining >= 0x80 {
        out.push(remaining as u8 | 0x80);
        remaining >>= 7;
    }
    out.push(remaining as u8);
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// The whole size of the packet that starts with these four bytes. None that the loads expect is shorter.
pub fn frame_bytes(prefix: [u8; 4]) -> Result<usize> {
    let mut rest = &prefix[1..];
    let remaining = take_variable(&mut rest).context("the server announced a packet of over 2 MiB")?;
    Ok(prefix.len() - rest.len() + remaining)
}

impl<'a> Packet<'a> {
    /// A refusal is an error.
    pub fn parse(frame: &'a [u8]) -> Result<Self> {
        let Some((packet, reason)) = Self::split(frame) else {
            bail!("the server sent an unexpected packet, which begins {:02X?}", &frame[..frame.len().min(8)]);
        };
        ensure!(
            reason < REFUSAL_MIN,
            "the server refused, with reason {reason:#04X} in packet {:#04X}",
            frame[0]
        );
        Ok(packet)
    }

    fn split(frame: &'a [u8]) -> Option<(Self, u8)> {
        let (first_byte, mut rest) = frame.split_first()?;
        take_variable(&mut rest)?;
        match first_byte & !DUPLICATE_FLAG {
            CONNACK => {
                let reason = rest.split_off(..2)?[1];
                Some((
                    Self::Connected { receive_maximum: receive_maximum(take_properties(&mut rest)?)? },
                    reason,
                ))
            }
            SUBACK => rest.last().filter(|&&granted| granted != 0).map(|&reason| (Self::Subscribed, reason)),
            PUBACK => {
                Some((Self::Acknowledged { id: take_u16(&mut rest)? }, rest.first().copied().unwrap_or(0)))
            }
            PUBLISH => {
                take_text(&mut rest)?;
                let id = take_u16(&mut rest)?;
                take_properties(&mut rest)?;
                Some((Self::Message { id, payload: rest }, 0))
            }
            _ => None,
        }
    }
}

/// Steps over the other properties that a CONNACK may have, by their types.
fn receive_maximum(mut properties: &[u8]) -> Option<u16> {
    while let Some(&kind) = properties.split_off_first() {
        match kind {
            RECEIVE_MAXIMUM => return take_u16(&mut properties),
            0x24 | 0x25 | 0x28..=0x2A => properties.split_off(..1)?,
            0x13 | 0x22 => properties.split_off(..2)?,
            0x11 | 0x27 => properties.split_off(..4)?,
            0x26 => take_text(&mut properties).and_then(|_| take_text(&mut properties))?,
            _ => take_text(&mut properties)?,
        };
    }
    Some(u16::MAX)
}

fn take_u16(input: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(*input.split_off(..2)?.first_chunk()?))
}

fn take_text<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_u16(input)?;
    input.split_off(..usize::from(length))
}

fn take_properties<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_variable(input)?;
    input.split_off(..length)
}

fn take_variable(input: &mut &[u8]) -> Option<usize> {
    let last = input.iter().take(4).position(|byte| byte & 0x80 == 0)?;
    Some(input.split_off(..=last)?.iter().rfold(0, |value, byte| value << 7 | usize::from(byte & 0x7F)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_reads_back_on_both_sides_of_a_longer_length() {
        for size in 115..125 {
            let (mut frame, payload) = (Vec::new(), vec![7; size]);
            publish(&mut frame, "a/b", 258, &payload);
            assert_eq!(frame_bytes(*frame.first_chunk().unwrap()).unwrap(), frame.len());
            assert_eq!(Packet::parse(&frame).unwrap(), Packet::Message { id: 258, payload: &payload });
        }
    }

    #[test]
    fn the_servers_window_is_found_behind_other_properties() {
        let connack = b"\x20\x10\0\0\x0d\x22\0\x21\x26\0\x01!\0\x01!\x21\0\x14";
        assert_eq!(Packet::parse(connack).unwrap(), Packet::Connected { receive_maximum: 20 });
    }

    #[test]
    fn a_refusal_or_a_lower_qos_is_an_error() {
        for frame in
            [&b"\x40\x03\0\x01\x97"[..], b"\x20\x03\0\x87\0", b"\x90\x04\0\x01\0\0", b"\x30\x04\0\x01a\0"]
        {
            assert!(Packet::parse(frame).is_err(), "{frame:?}");
        }
    }
}
