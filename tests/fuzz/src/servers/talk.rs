//! Connections, and Remoting requests as text, in which a mutation changes one thing.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::time::{Duration, Instant};

use rmq_wire::code::request::{CONSUME_MESSAGE_DIRECTLY, GET_CONSUMER_RUNNING_INFO, SEND_REPLY_MESSAGE};
use rmq_wire::code::response::*;
use rmq_wire::frame::{self, Encoding, FRAME_BYTES_MAX, Frame, FrameWriter};
use rmq_wire::message::position_in_offset_id;

use crate::input::{cut_at, parts, text};

/// A server that is silent for this long has hung.
pub const PATIENCE: Duration = Duration::from_secs(40);

pub struct Line(pub TcpStream);

impl Line {
    /// It waits for a server that is starting.
    pub fn to(port: u16) -> Self {
        let began = Instant::now();
        let socket = loop {
            match TcpStream::connect((Ipv4Addr::LOCALHOST, port)) {
                Ok(socket) => break socket,
                Err(error) => assert!(began.elapsed() < PATIENCE, "no server: {error}"),
            }
            std::thread::sleep(Duration::from_millis(5));
        };
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    /// A server that has closed shows in the next read.
    pub fn write(&mut self, bytes: &[u8]) {
        _ = self.0.write_all(bytes);
    }

    /// `None` if the server closes first.
    pub fn read(&mut self, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        let outcome = self.0.read_exact(&mut bytes);
        outcome.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::WouldBlock, "no answer")).ok()?;
        Some(bytes)
    }

    /// Ends this side, and gives all that the server still says.
    pub fn finish(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        _ = self.0.shutdown(Shutdown::Write);
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "the server does not close");
        }
        bytes
    }

    fn reply_to(&mut self, opaque: i32) -> Option<Frame<'static>> {
        loop {
            let mut bytes = self.read(8)?;
            bytes.extend(self.read(frame::length(&bytes, FRAME_BYTES_MAX).unwrap().unwrap() - 8)?);
            let frame = Frame::decode(&bytes).expect("a well-formed reply");
            if frame.is_response() && frame.opaque == opaque {
                return Some(frame.into_owned());
            }
        }
    }
}

/// A request is a line with its code, and `b` after it for a binary header; a line `name=value` for each field; and
/// after an empty line its body. `$name` stands for that field of an earlier reply.
///
/// `fields` has them with spaces between, and `~` for a space within.
pub fn request(code: i32, fields: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let fields =
        String::from_iter(fields.split_whitespace().map(|field| format!("\n{}", field.replace('~', " "))));
    [format!("{code}{fields}\n\n").as_bytes(), body.as_ref()].concat()
}

/// Makes each part's request in turn, and says whether none was refused.
pub fn converse(port: u16, input: &[u8]) -> bool {
    let (mut line, mut known, mut is_accepted) = (Line::to(port), BTreeMap::<String, String>::new(), true);
    for (part, opaque) in parts(input).take(32).zip(1..) {
        let (head, body) = cut_at(part, b"\n\n");
        let head =
            known.iter().rfold(text(head).into_owned(), |head, (name, value)| head.replace(name, value));
        let (code, fields) = head.split_once('\n').unwrap_or((&head, ""));
        let encoding = if code.ends_with('b') { Encoding::Binary } else { Encoding::Json };
        let (Ok(code), mut bytes) = (code.trim_end_matches('b').parse(), Vec::new()) else { return false };
        let fields = fields.split('\n').filter_map(|field| field.split_once('='));
        let fields = fields.filter(|(name, _)| !name.contains(['"', '\\']));
        let frame = FrameWriter::request(&mut bytes, encoding, code, opaque);
        fields.fold(frame, |frame, (name, value)| frame.field(name, value)).finish(body);
        line.write(&bytes);

        let asks_a_client =
            [GET_CONSUMER_RUNNING_INFO, CONSUME_MESSAGE_DIRECTLY, SEND_REPLY_MESSAGE, SEND_REPLY_MESSAGE + 1];
        let asks_a_client = asks_a_client.map(|code| code as i16).contains(&(code as i16));
        if asks_a_client || ["\npollTime=", "\nsuspendTimeoutMillis="].iter().any(|wait| head.contains(wait))
        {
            continue;
        }
        let Some(reply) = line.reply_to(opaque) else { return false };
        is_accepted &= matches!(
            reply.code,
            SUCCESS | PULL_NOT_FOUND | PULL_RETRY_IMMEDIATELY | POLLING_TIMEOUT | NO_MESSAGE
        );
        if !is_accepted && std::env::var_os("FUZZ_TRACE").is_some() {
            eprintln!("{code}: {} {:?}", reply.code, reply.remark);
        }
        let position = reply.field("msgId").and_then(position_in_offset_id);
        known.extend(position.map(|position| ("$position".into(), position.to_string())));
        known.extend(reply.fields.iter().map(|(name, value)| (format!("${name}"), value.to_string())));
    }
    line.finish();
    is_accepted
}
