//! An MQTT client's packets, each a part without its length; or all that it sends to the WebSocket port.

use mqtt_proto::{v3, v5};

use super::stage::on_stage;
use super::talk::Line;
use crate::input::{cut_at, join, parts};

const PING: [u8; 2] = [0xC0, 0];
const PONG: u8 = 0xD0;

pub fn play(input: &[u8]) -> bool {
    on_stage(|ports| {
        if input.starts_with(b"GET") {
            let (mut line, (head, frames)) = (Line::to(ports.mqtt()[2]), cut_at(input, b"\r\n\r\n"));
            line.write(&[head, b"\r\n\r\n"].concat());
            let is_upgraded = line.read(12).is_some_and(|status| status == b"HTTP/1.1 101");
            line.write(frames);
            line.finish();
            return is_upgraded;
        }
        let mut line = Line::to(ports.mqtt()[0]);
        line.write(&[framed(input), PING.into()].concat());
        let is_five = input.starts_with(b"\x10\0\x04MQTT\x05");
        while let Some(packet) = read_packet(&mut line) {
            if packet[0] == PONG {
                line.finish();
                return true;
            }
            // A refusal of the version may be in either.
            match is_five {
                _ if packet[0] == 0x20 && packet.len() == 4 => {}
                true => drop(v5::Packet::decode(&packet).expect("a well-formed packet")),
                // The codec reads no failure in a SUBACK.
                false if packet[0] == 0x90 || packet[0] == 0x20 => {}
                false => drop(v3::Packet::decode(&packet).expect("a well-formed packet")),
            }
        }
        false
    })
}

fn framed(input: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    for (&kind, body) in parts(input).filter_map(<[u8]>::split_first) {
        out.push(kind);
        prost::encode_length_delimiter(body.len(), &mut out).unwrap();
        out.extend_from_slice(body);
    }
    out
}

fn read_packet(line: &mut Line) -> Option<Vec<u8>> {
    let mut packet = line.read(2)?;
    while packet.last() >= Some(&0x80) {
        packet.extend(line.read(1)?);
    }
    packet.extend(line.read(prost::decode_length_delimiter(&packet[1..]).unwrap())?);
    Some(packet)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let three: [&[u8]; 9] = [
        b"\x10\0\x04MQTT\x04\xcc\0\x3c\0\x01c\0\x03t/w\0\x04will\0\x01u\0\x01p",
        b"\x82\0\x01\0\x03t/+\x02\0\x0c$share/g/t/#\x01",
        b"\x30\0\x03t/amost once",
        b"\x33\0\x03t/b\0\x02retained",
        b"\x34\0\x03t/c\0\x03once",
        b"\x62\0\x03",
        b"\x40\0\x01",
        b"\x50\0\x02",
        b"\xa2\0\x04\0\x03t/+",
    ];
    let five: [&[u8]; 7] = [
        b"\x10\0\x04MQTT\x05\x0c\0\x3c\x10\x11\0\0\0\x09\x21\0\x05\x27\0\0\x10\0\x22\0\x04\0\x01d\x05\x18\0\0\0\x01\0\x03t/w\0\x01w",
        b"\x82\0\x01\x02\x0b\x07\0\x03t/#\x2a",
        b"\x33\0\x03t/a\0\x02\x1f\x01\x01\x02\0\0\0\x09\x23\0\x01\x08\0\x01r\x09\0\x01c\x26\0\x01k\0\x01v\x03\0\x03a/bbody",
        b"\x34\0\0\0\x03\x03\x23\0\x01by alias",
        b"\x62\0\x03\0\0",
        b"\x70\0\x01\0\0",
        b"\xa2\0\x04\0\0\x03t/#",
    ];
    let upgrade = "GET /mqtt HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n";
    let mut websocket = Vec::from(upgrade);
    let packets = framed(&join(&three[..3]));
    for (first, payload) in [(0x02, &packets[..9]), (0x89, b"ping"), (0x80, &packets[9..]), (0x88, b"")] {
        websocket.extend([&[first, 0x80 | payload.len() as u8, 0, 0, 0, 0], payload].concat());
    }
    vec![join(three), join(five), join([b"\x10\0\x06MQIsdp\x03\x02\0\0\0\x01e"]), websocket]
}
