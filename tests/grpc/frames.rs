//! Just enough of an HTTP/2 client to do what no library would.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use rmq_wire::grpc::{
    self, Code, MessageQueue, Protobuf, ReceiveMessageRequest, Resource, StatusResponse, Time,
};

use crate::support::PATIENCE;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RESET: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GO_AWAY: u8 = 7;
pub const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const CONTINUATION: u8 = 9;
const WINDOW_UPDATE: u8 = 8;
const FRAME_BYTES_MAX: usize = 16 << 10;
const WIDE_OPEN: u32 = 1 << 30;

pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

pub struct Peer {
    pub socket: TcpStream,
    next_stream: u32,
}

impl Peer {
    pub fn connect(address: SocketAddr) -> Self {
        Self::with_window(address, WIDE_OPEN)
    }

    /// `window` is how much of each reply the server may send.
    pub fn with_window(address: SocketAddr, window: u32) -> Self {
        let mut peer = Self { socket: TcpStream::connect(address).unwrap(), next_stream: 1 };
        peer.socket.set_read_timeout(Some(PATIENCE)).unwrap();
        peer.socket.set_nodelay(true).unwrap();
        peer.socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
        peer.write(SETTINGS, 0, 0, &[&[0, 4], &window.to_be_bytes()[..]].concat());
        peer.write(WINDOW_UPDATE, 0, 0, &WIDE_OPEN.to_be_bytes());
        peer.read_until(|frame| frame.kind == SETTINGS).unwrap();
        peer.write(SETTINGS, 1, 0, &[]);
        peer
    }

    /// A server that has closed shows in the next read.
    pub fn write(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        let _ =
            self.socket.write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
    }

    /// Sends a call's headers, and gives its stream.
    pub fn open(&mut self, method: &str, client_id: &str) -> u32 {
        self.open_with(method, client_id, &[])
    }

    pub fn open_with(&mut self, method: &str, client_id: &str, more: &[(&str, &str)]) -> u32 {
        let (stream, mut block) = (self.next_stream, Vec::new());
        self.next_stream += 2;
        let path = &*format!("/apache.rocketmq.v2.MessagingService/{method}");
        let usual =
            [(":method", "POST"), (":scheme", "http"), (":path", path), ("x-mq-client-id", client_id)];
        for (name, value) in usual.iter().chain(more) {
            block.push(0);
            [name, value].iter().for_each(|text| push_literal(&mut block, text));
        }
        let last = (block.len() - 1) / FRAME_BYTES_MAX;
        for (index, part) in block.chunks(FRAME_BYTES_MAX).enumerate() {
            let kind = if index == 0 { HEADERS } else { CONTINUATION };
            self.write(kind, if index == last { END_HEADERS } else { 0 }, stream, part);
        }
        stream
    }

    pub fn start(&mut self, method: &str, request: &impl Protobuf) -> u32 {
        let (stream, mut bytes) = (self.open(method, "peer"), Vec::new());
        grpc::push(&mut bytes, request);
        self.write(DATA, END_STREAM, stream, &bytes);
        stream
    }

    /// Leases for an hour, and waits for 20 s.
    pub fn start_receive(&mut self, topic: &str) -> u32 {
        let named = |name: &str| Some(Resource { name: name.into(), ..Resource::default() });
        let request = ReceiveMessageRequest {
            group: named("Simple"),
            queue: Some(MessageQueue { topic: named(topic), ..MessageQueue::default() }),
            batch_size: 1,
            invisible_duration: Some(Time::from_millis(3_600_000)),
            ..ReceiveMessageRequest::default()
        };
        self.start("ReceiveMessage", &request)
    }

    /// Skips other frames. `None` if the server closes first.
    pub fn read_until(&mut self, wanted: impl Fn(&Frame) -> bool) -> Option<Frame> {
        loop {
            let mut head = [0; 9];
            if let Err(error) = self.socket.read_exact(&mut head) {
                assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the server says nothing");
                return None;
            }
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            self.socket.read_exact(&mut payload).ok()?;
            let stream = u32::from_be_bytes(*head.last_chunk().unwrap());
            let frame = Frame { kind: head[3], flags: head[4], stream, payload };
            if wanted(&frame) {
                return Some(frame);
            }
        }
    }

    /// The status in the stream's first response.
    pub fn code(&mut self, stream: u32) -> Code {
        self.read_until(|frame| (frame.kind, frame.stream) == (DATA, stream)).expect("a response").code()
    }

    /// Ends when the server has read all that was written.
    pub fn ping(&mut self) {
        self.write(PING, 0, 0, &[0; 8]);
        self.read_until(|frame| frame.kind == PING).expect("an open connection");
    }

    pub fn wait_for_close(&mut self) {
        self.read_until(|_| false);
    }
}

impl Frame {
    pub fn code(&self) -> Code {
        let (prefix, rest) = self.payload.split_at(grpc::PREFIX_BYTES);
        let length = u32::from_be_bytes(*prefix.last_chunk().unwrap()) as usize;
        StatusResponse::decode(&rest[..length]).unwrap().status.unwrap().code()
    }
}

/// HPACK's string, without Huffman's code.
fn push_literal(block: &mut Vec<u8>, text: &str) {
    block.push(text.len().min(127) as u8);
    if let Some(mut rest) = text.len().checked_sub(127) {
        while rest >= 128 {
            block.push(rest as u8 | 128);
            rest >>= 7;
        }
        block.push(rest as u8);
    }
    block.extend(text.bytes());
}
