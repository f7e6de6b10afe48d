//! Just enough of an MQTT 5 client to send many packets before it reads their answers.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;

use crate::support::PATIENCE;
use crate::support::broker::Broker;

pub const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x30;
const PUBACK: u8 = 0x40;
pub const SUBSCRIBE: u8 = 0x82;
pub const SUBACK: u8 = 0x90;
pub const DISCONNECT: u8 = 0xE0;
pub const QUOTA_EXCEEDED: u8 = 0x97;
/// The property of a session that never expires.
const LASTING: [u8; 5] = [0x11, 0xFF, 0xFF, 0xFF, 0xFF];

pub struct Device(BufReader<TcpStream>);

impl Device {
    /// It does not wait for the CONNACK.
    pub fn greeting(broker: &Broker, client_id: &str) -> Self {
        let socket = TcpStream::connect(broker.mqtt_address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut device = Self(BufReader::new(socket));
        device.send(&packet(0x10, &[&text("MQTT"), &[5, 0, 0, 0], &sized(&LASTING), &text(client_id)]));
        device
    }

    pub fn connect(broker: &Broker, client_id: &str) -> Self {
        let mut device = Self::greeting(broker, client_id);
        assert_eq!(device.expect(CONNACK)[1], 0);
        device
    }

    /// A server that has closed shows in the next read.
    pub fn send(&mut self, bytes: &[u8]) {
        let _ = self.0.get_mut().write_all(bytes);
    }

    /// The kind of the next packet and its body, or `None` if the server has closed.
    pub fn read(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut byte = || {
            let read = self.0.by_ref().bytes().next()?;
            read.inspect_err(|error| assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock)).ok()
        };
        let (kind, mut length) = (byte()? & 0xF0, 0);
        for shift in [0, 7, 14, 21] {
            let digit = byte()?;
            length |= usize::from(digit & 0x7F) << shift;
            if digit < 0x80 {
                break;
            }
        }
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).ok().map(|()| (kind, body))
    }

    #[track_caller]
    pub fn expect(&mut self, kind: u8) -> Vec<u8> {
        let (found, body) = self.read().expect("a packet");
        assert_eq!(found, kind, "{:?}", String::from_utf8_lossy(&body));
        body
    }

    /// Gives each one's reason code.
    pub fn publish_all(&mut self, packets: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
        let (mut packets, mut reasons) = (packets.peekable(), Vec::new());
        while packets.peek().is_some() {
            let count = packets.by_ref().take(500).map(|packet| self.send(&packet)).count();
            reasons.extend((0..count).map(|_| self.expect(PUBACK).get(2).copied().unwrap_or(0)));
        }
        reasons
    }

    /// The topic of the next message, which must end with `payload`.
    #[track_caller]
    pub fn delivery(&mut self, payload: &[u8]) -> String {
        let body = self.expect(PUBLISH);
        assert!(body.ends_with(payload));
        String::from_utf8(body[2..][..usize::from(u16::from_be_bytes([body[0], body[1]]))].into()).unwrap()
    }

    /// The server closes first, so that this end's port is free at once.
    pub fn leave(mut self) {
        self.send(&packet(DISCONNECT, &[]));
        while self.read().is_some() {}
    }
}

/// At QoS 1. Of those in flight together, each needs its own `number`.
pub fn publish(number: usize, topic: &str, is_retained: bool, properties: &[u8], payload: &[u8]) -> Vec<u8> {
    let id = (1 + number % 60_000) as u16;
    packet(
        PUBLISH | 2 | u8::from(is_retained),
        &[&text(topic), &id.to_be_bytes(), &sized(properties), payload],
    )
}

pub fn subscribe(filters: impl IntoIterator<Item = String>, qos: u8) -> Vec<u8> {
    let filters = Vec::from_iter(filters.into_iter().flat_map(|filter| [text(&filter), vec![qos]].concat()));
    packet(SUBSCRIBE, &[&[0, 1, 0], &filters])
}

fn packet(first_byte: u8, parts: &[&[u8]]) -> Vec<u8> {
    [vec![first_byte], sized(&parts.concat())].concat()
}

pub fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// After its length in groups of seven bits, as in Protocol Buffers too.
pub fn sized(bytes: &[u8]) -> Vec<u8> {
    let (mut sized, mut length) = (Vec::new(), bytes.len());
    while length >= 0x80 {
        sized.push(length as u8 | 0x80);
        length >>= 7;
    }
    sized.push(length as u8);
    sized.extend_from_slice(bytes);
    sized
}
