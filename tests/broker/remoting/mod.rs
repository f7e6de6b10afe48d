//! A blocking Remoting connection that, unlike a real client, sends whatever it is told to.

pub mod compacted;
pub mod listing;
pub mod requests;

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use rmq_wire::frame::{self, Encoding, FRAME_BYTES_MAX, Frame, FrameWriter};
use rmq_wire::message::Message;
use serde_json::Value;

use crate::support::PATIENCE;
use crate::support::broker::Broker;

/// The topic and the consumer group of every request that names no other.
pub const TOPIC: &str = "orders";
pub const GROUP: &str = "readers";

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub code: i32,
    pub one_way: bool,
    fields: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Request {
    pub fn new(code: i32) -> Self {
        Self { code, ..Self::default() }
    }

    /// Sets a header field, in place of any earlier value.
    pub fn with(self, name: &'static str, value: impl Display) -> Self {
        let mut request = self.without(name);
        request.fields.push((name, value.to_string()));
        request
    }

    pub fn without(mut self, name: &str) -> Self {
        self.fields.retain(|(key, _)| *key != name);
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn one_way(self) -> Self {
        Self { one_way: true, ..self }
    }

    pub fn encode(&self, encoding: Encoding, opaque: i32) -> Vec<u8> {
        let mut bytes = Vec::new();
        let open = if self.one_way { FrameWriter::one_way } else { FrameWriter::request };
        let frame = open(&mut bytes, encoding, self.code, opaque);
        self.fields.iter().fold(frame, |frame, (name, value)| frame.field(name, value)).finish(&self.body);
        bytes
    }
}

/// A frame from the server.
pub struct Reply(pub Frame<'static>);

impl Reply {
    pub fn code(&self) -> i32 {
        self.0.code
    }

    pub fn remark(&self) -> &str {
        self.0.remark.as_deref().unwrap_or_default()
    }

    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code(), code, "unexpected response code; the remark is {:?}", self.remark());
        self
    }

    #[track_caller]
    pub fn number(&self, name: &'static str) -> u64 {
        self.0.number(name).unwrap()
    }

    pub fn messages(&self) -> Vec<Message<'_>> {
        let mut records = &*self.0.body;
        let messages = std::iter::from_fn(|| Message::decode(&mut records)).collect();
        assert!(records.is_empty(), "a pull's body holds whole records only");
        messages
    }

    pub fn bodies(&self) -> Vec<String> {
        self.messages().iter().map(|message| String::from_utf8_lossy(message.body).into_owned()).collect()
    }

    /// The body, with fastjson's bare broker id quoted.
    pub fn json(&self) -> Value {
        let text = String::from_utf8_lossy(&self.0.body).replace("{0:", "{\"0\":");
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in {text}"))
    }
}

pub struct Connection {
    pub stream: TcpStream,
    pub encoding: Encoding,
    last_opaque: i32,
    /// Frames that arrived while another was awaited.
    early: VecDeque<Reply>,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, encoding: Encoding::Json, last_opaque: 0, early: VecDeque::new() }
    }

    /// Sends a request without waiting, and returns its `opaque`.
    pub fn try_post(&mut self, request: &Request) -> io::Result<i32> {
        self.last_opaque += 1;
        self.stream.write_all(&request.encode(self.encoding, self.last_opaque))?;
        Ok(self.last_opaque)
    }

    /// With the version by which the broker knows the Go client.
    pub fn post_as_go(&mut self, request: &Request) -> i32 {
        self.last_opaque += 1;
        let mut frame = request.encode(Encoding::Json, self.last_opaque);
        let name = br#""version":"#;
        let version = frame.windows(name.len()).position(|text| text == name).unwrap() + name.len();
        frame[version..][..3].copy_from_slice(b"317");
        self.stream.write_all(&frame).unwrap();
        self.last_opaque
    }

    pub fn post(&mut self, request: &Request) -> i32 {
        self.try_post(request).expect("the server takes the request")
    }

    /// The next frame that `wanted` accepts.
    pub fn try_receive(&mut self, wanted: impl Fn(&Frame) -> bool) -> io::Result<Reply> {
        if let Some(index) = self.early.iter().position(|reply| wanted(&reply.0)) {
            return Ok(self.early.remove(index).unwrap());
        }
        loop {
            let mut bytes = vec![0; 8];
            self.stream.read_exact(&mut bytes)?;
            bytes.resize(frame::length(&bytes, FRAME_BYTES_MAX).unwrap().unwrap(), 0);
            self.stream.read_exact(&mut bytes[8..])?;
            let reply = Reply(Frame::decode(&bytes).unwrap().into_owned());
            if wanted(&reply.0) {
                return Ok(reply);
            }
            self.early.push_back(reply);
        }
    }

    pub fn try_call(&mut self, request: &Request) -> io::Result<Reply> {
        let opaque = self.try_post(request)?;
        self.try_receive(|frame| frame.is_response() && frame.opaque == opaque)
    }

    #[track_caller]
    pub fn reply_to(&mut self, opaque: i32) -> Reply {
        self.try_receive(|frame| frame.is_response() && frame.opaque == opaque).expect("a reply")
    }

    #[track_caller]
    pub fn call(&mut self, request: &Request) -> Reply {
        self.try_call(request).expect("a reply")
    }

    /// Makes a call that must succeed.
    #[track_caller]
    pub fn ok(&mut self, request: &Request) -> Reply {
        self.call(request).expect(0)
    }

    /// Makes calls that must succeed, many at a time.
    pub fn all_ok(&mut self, requests: impl Iterator<Item = Request>) {
        let mut requests = requests.peekable();
        while requests.peek().is_some() {
            let count = requests.by_ref().take(500).map(|request| self.post(&request)).count();
            for _ in 0..count {
                self.try_receive(|frame| frame.is_response()).expect("a reply").expect(0);
            }
        }
    }

    /// The next request from the server.
    #[track_caller]
    pub fn notice(&mut self) -> Frame<'static> {
        self.try_receive(|frame| !frame.is_response()).expect("a request from the server").0
    }

    /// Fails if the server sends anything unasked within a short while.
    #[track_caller]
    pub fn assert_silent(&mut self) {
        std::thread::sleep(std::time::Duration::from_millis(200));
        self.call(&Request::new(requests::UNKNOWN_CODE));
        let frames: Vec<_> = self.early.iter().map(|reply| (reply.code(), reply.remark())).collect();
        assert!(frames.is_empty(), "expected silence, got {frames:?}");
    }

    /// Reads until the server closes the connection.
    #[track_caller]
    pub fn assert_closed(&mut self, why: &str) {
        if let Err(error) = io::copy(&mut self.stream, &mut io::sink()) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the connection is still open after {why}");
        }
    }

    /// Passes every message of a queue to `visit`, checking that the offsets run from 0 without a gap.
    pub fn read_queue(&mut self, topic: &str, queue: u32, mut visit: impl FnMut(&Message)) {
        let mut offset = 0;
        loop {
            let reply = self.call(&requests::pull(queue, offset).with("topic", topic));
            if reply.code() == rmq_wire::code::response::PULL_NOT_FOUND {
                return;
            }
            let reply = reply.expect(0);
            assert!(!reply.messages().is_empty(), "a successful pull holds a message");
            for message in reply.messages() {
                assert_eq!(
                    (message.topic, message.queue_id, message.queue_offset),
                    (topic, queue as i32, offset)
                );
                visit(&message);
                offset += 1;
            }
            assert_eq!(reply.number("nextBeginOffset"), offset);
        }
    }

    pub fn bodies_of(&mut self, topic: &str, queue: u32) -> Vec<String> {
        let mut bodies = Vec::new();
        self.read_queue(topic, queue, |message| {
            bodies.push(String::from_utf8_lossy(message.body).into_owned())
        });
        bodies
    }
}

pub fn connect(broker: &Broker) -> Connection {
    Connection::open(broker.address())
}

/// Starts the broker, creates [`TOPIC`] with four queues and [`GROUP`], and returns the connection that did so.
pub fn start_with_topic(broker: Broker) -> (Broker, Connection) {
    let broker = broker.started();
    let mut connection = connect(&broker);
    connection.ok(&requests::create_topic(TOPIC, 4));
    connection.ok(&requests::create_group(GROUP));
    (broker, connection)
}
