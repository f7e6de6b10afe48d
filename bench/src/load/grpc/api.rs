//! Requests as the Java client 5.2.2 writes them, and the few fields that the generator needs of responses.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use super::headers::CLIENT_VERSION;
use super::protobuf::{Fields, Writer};
use crate::load::body::Bodies;
use crate::load::request::GROUP;

/// The Java client's default.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
pub const POLL_TIME: Duration = Duration::from_secs(15);
pub const INVISIBLE_TIME: Duration = Duration::from_secs(15);
pub const HOST: &str = "bench";
const MESSAGES_PER_RECEIVE: u64 = 32;

const OK: u64 = 20_000;
pub const MESSAGE_NOT_FOUND: i32 = 40_401;
/// Stands for the code of a call that had no status.
const NO_STATUS: i32 = -1;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Producer = 1,
    SimpleConsumer = 3,
}

pub struct Requests {
    pub address: SocketAddr,
    pub topic: String,
    pub bodies: Bodies,
}

pub struct Send {
    pub queue: u64,
    pub sequence: u64,
    pub start_ns: u64,
    pub born: Duration,
}

impl Requests {
    pub fn route(&self, out: &mut Writer) {
        resource(out, 1, &self.topic);
        self.endpoints(out, 2);
    }

    pub fn settings(&self, out: &mut Writer, role: Role) {
        out.nested(2, |settings| {
            self.endpoints(settings.number(1, role as u64), 2);
            if role == Role::Producer {
                settings.nested(3, |retries| {
                    retries.number(1, 3).nested(2, |backoff| backoff.bytes(1, "").bytes(2, "").float(3, 1.0))
                });
            }
            time(settings, 4, REQUEST_TIMEOUT);
            match role {
                Role::Producer => {
                    settings.nested(5, |sending| resource(sending, 1, &self.topic).number(3, 1))
                }
                Role::SimpleConsumer => settings.nested(6, |subscription| {
                    resource(subscription, 1, GROUP)
                        .nested(2, |entry| any_tag(resource(entry, 1, &self.topic), 2));
                    time(subscription, 5, POLL_TIME)
                }),
            };
            settings.nested(7, |agent| {
                agent.number(1, 1).bytes(2, CLIENT_VERSION).bytes(3, "Linux").bytes(4, HOST)
            })
        });
    }

    /// One normal message, with a tag and a key.
    pub fn send(&self, out: &mut Writer, send: &Send) {
        out.nested(1, |message| {
            resource(message, 1, &self.topic).nested(3, |system| {
                system.bytes(1, "TagA");
                write!(system.blank(2, 15), "key{:012}", send.sequence).expect("twelve digits are enough");
                write!(system.blank(3, 34), "01{:016X}{:016X}", self.bodies.seed, send.sequence)
                    .expect("the numbers fit");
                let identity_and_normal = system.number(5, 1).number(6, 1);
                time(identity_and_normal, 7, send.born).bytes(8, HOST).number(13, send.queue)
            });
            self.bodies.fill(message.blank(4, self.bodies.size), send.sequence, send.start_ns);
            message
        });
    }

    /// `queue` is as the route gave it.
    pub fn receive(&self, out: &mut Writer, queue: &[u8]) {
        any_tag(resource(out, 1, GROUP).bytes(2, queue), 3).number(4, MESSAGES_PER_RECEIVE);
        time(time(out, 5, INVISIBLE_TIME), 7, POLL_TIME);
    }

    pub fn ack(&self, out: &mut Writer, message: &Message) {
        resource(resource(out, 1, GROUP), 2, &self.topic)
            .nested(3, |entry| entry.bytes(1, message.id).bytes(2, message.receipt_handle));
    }

    fn endpoints(&self, out: &mut Writer, field: u64) {
        let (host, port) = (self.address.ip().to_string(), self.address.port().into());
        let scheme = if self.address.is_ipv4() { 1 } else { 2 };
        out.nested(field, |all| all.number(1, scheme).nested(2, |one| one.bytes(1, host).number(2, port)));
    }
}

fn resource<'a, 'b>(out: &'a mut Writer<'b>, field: u64, name: &str) -> &'a mut Writer<'b> {
    out.nested(field, |resource| resource.bytes(2, name))
}

fn any_tag<'a, 'b>(out: &'a mut Writer<'b>, field: u64) -> &'a mut Writer<'b> {
    out.nested(field, |filter| filter.number(1, 1).bytes(2, "*"))
}

/// The Java client's times are whole milliseconds.
fn time<'a, 'b>(out: &'a mut Writer<'b>, field: u64, time: Duration) -> &'a mut Writer<'b> {
    let nanos = u64::from(time.subsec_millis()) * 1_000_000;
    out.nested(field, |out| out.number(1, time.as_secs()).number(2, nanos))
}

pub struct Refusal {
    pub code: i32,
    /// Safe to print.
    pub text: String,
}

pub struct Message<'a> {
    id: &'a [u8],
    receipt_handle: &'a [u8],
    pub queue: u64,
    pub body: &'a [u8],
}

/// All that one call was told.
#[derive(Clone, Copy)]
pub struct Responses<'a>(pub &'a [u8]);

impl<'a> Responses<'a> {
    /// Those that are whole.
    pub fn each(self) -> impl Iterator<Item = Fields<'a>> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let length = u32::from_be_bytes(*rest.split_off(..5)?.last_chunk()?);
            rest.split_off(..length as usize).map(Fields)
        })
    }

    pub fn status(self) -> Result<(), Refusal> {
        let Some(status) = self.each().find_map(|response| response.parts(1).next()) else {
            let text = "the call ended without a status, as it does past its deadline".into();
            return Err(Refusal { code: NO_STATUS, text });
        };
        match status.number(1) {
            OK => Ok(()),
            code => Err(Refusal {
                code: code as i32,
                text: format!("code {code}, {:?}", String::from_utf8_lossy(status.part(2).0)),
            }),
        }
    }

    /// Of a route.
    pub fn queues(self) -> impl Iterator<Item = &'a [u8]> {
        self.each().flat_map(|response| response.parts(2)).map(|queue| queue.0)
    }

    /// Of a receive.
    pub fn messages(self) -> impl Iterator<Item = Message<'a>> {
        self.each().filter_map(|response| response.parts(2).next()).map(|message| {
            let system = message.part(3);
            Message {
                id: system.part(3).0,
                receipt_handle: system.part(12).0,
                queue: system.number(13),
                body: message.part(4).0,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected bytes are the Java client's, with this generator's names and times put in.
    fn assert_writes(write: impl FnOnce(&Requests, &mut Writer), expected: &[u8]) {
        let (address, bodies) = ("127.0.0.1:17782".parse().unwrap(), Bodies { seed: 0, size: 16 });
        let mut out = Vec::new();
        write(&Requests { address, topic: "Bench".into(), bodies }, &mut Writer(&mut out));
        assert_eq!(out.escape_ascii().to_string(), expected.escape_ascii().to_string());
    }

    #[test]
    fn the_settings_are_the_java_clients() {
        assert_writes(
            |requests, out| requests.settings(out, Role::Producer),
            b"\x12\x50\x08\x01\x12\x13\x08\x01\x12\x0f\n\t127.0.0.1\x10\xf6\x8a\x01\
              \x1a\r\x08\x03\x12\t\n\x00\x12\x00\x1d\x00\x00\x80?\"\x02\x08\x03*\x0b\n\x07\x12\x05Bench\x18\x01\
              :\x17\x08\x01\x12\x055.2.2\x1a\x05Linux\"\x05bench",
        );
        assert_writes(
            |requests, out| requests.settings(out, Role::SimpleConsumer),
            b"\x12\x59\x08\x03\x12\x13\x08\x01\x12\x0f\n\t127.0.0.1\x10\xf6\x8a\x01\"\x02\x08\x03\
              2#\n\x0b\x12\trmq-bench\x12\x10\n\x07\x12\x05Bench\x12\x05\x08\x01\x12\x01**\x02\x08\x0f\
              :\x17\x08\x01\x12\x055.2.2\x1a\x05Linux\"\x05bench",
        );
    }

    #[test]
    fn a_send_a_receive_and_an_ack_are_the_java_clients() {
        let send =
            Send { queue: 1, sequence: 2, start_ns: 3, born: Duration::new(1_798_230_221, 332_000_999) };
        assert_writes(
            |requests, out| requests.send(out, &send),
            b"\n\x73\n\x07\x12\x05Bench\x1a\x56\n\x04TagA\x12\x0fkey000000000002\
              \x1a\"0100000000000000000000000000000002(\x010\x01\
              :\x0c\x08\xcd\xa1\xbb\xd9\x06\x10\x80\xd6\xa7\x9e\x01B\x05benchh\x01\
              \"\x10\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03",
        );
        assert_writes(
            |requests, out| requests.receive(out, b"queue"),
            b"\n\x0b\x12\trmq-bench\x12\x05queue\x1a\x05\x08\x01\x12\x01*  *\x02\x08\x0f:\x02\x08\x0f",
        );
        let message = Message { id: b"id", receipt_handle: b"handle", queue: 0, body: b"" };
        assert_writes(
            |requests, out| requests.ack(out, &message),
            b"\n\x0b\x12\trmq-bench\x12\x07\x12\x05Bench\x1a\x0c\n\x02id\x12\x06handle",
        );
    }
}
