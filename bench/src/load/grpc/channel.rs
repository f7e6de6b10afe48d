//! gRPC calls on one cleartext HTTP/2 connection. A response's headers are not decoded, since this API gives
//! its status in the response itself: a call that ends without one has failed.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::headers::{Headers, Method, Stamp, TABLE_BYTES};
use super::protobuf::Writer;
use crate::load::net::{Clock, Connection, Poller};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 32;

const SETTING_TABLE_SIZE: u16 = 1;
const SETTING_STREAM_WINDOW: u16 = 4;

const HEAD_BYTES: usize = 9;
/// HTTP/2's default. A request must fit in one frame.
const PAYLOAD_BYTES_MAX: usize = 16 << 10;
const FIRST_WINDOW_BYTES: usize = 65_535;
/// Of the connection and of each stream. A stream's is never renewed, which bounds its responses.
const WINDOW_BYTES: usize = 1 << 20;
/// The Java client's: no push, no streams from the server, that window, and 8 KiB of headers.
const OWN_SETTINGS: &[u8] = b"\0\x02\0\0\0\0\0\x03\0\0\0\0\0\x04\0\x10\0\0\0\x06\0\0\x20\0";
const DEFAULT_PRIORITY: &[u8] = b"\0\0\0\0\x0f";
const INPUT_BYTES: usize = 256 << 10;
const MALFORMED: &str = "the server sent a malformed frame; is this a broker's gRPC port, without TLS?";

/// What the caller wants back when a call ends.
#[derive(Clone, Copy, Default)]
pub struct Note {
    pub sequence: u64,
    pub start_ns: u64,
}

pub struct Call {
    pub method: Method,
    pub note: Note,
    /// Each has gRPC's prefix.
    pub responses: Vec<u8>,
}

pub struct Channel {
    connection: Connection,
    headers: Headers,
    next_stream: u32,
    /// Requests that wait for the broker's window, as whole frames.
    held: VecDeque<Vec<u8>>,
    inbound: Inbound,
}

/// What the broker's frames change.
#[derive(Default)]
struct Inbound {
    open: HashMap<u32, Call>,
    ended: VecDeque<Call>,
    spare_buffers: Vec<Vec<u8>>,
    send_window: usize,
    /// Received, and not yet given back to the broker's window.
    consumed: usize,
    /// Frames that are written while the connection is being read.
    answers: Vec<u8>,
}

impl Channel {
    pub fn open(address: SocketAddr, client_id: &str, poller: &Poller, token: usize) -> Result<Self> {
        let mut connection = Connection::open(address, poller, token, INPUT_BYTES)?;
        connection.output.extend_from_slice(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        write_frame(&mut connection.output, SETTINGS, 0, 0, |out| out.extend_from_slice(OWN_SETTINGS));
        write_window_update(&mut connection.output, WINDOW_BYTES - FIRST_WINDOW_BYTES);
        let inbound = Inbound { send_window: FIRST_WINDOW_BYTES, ..Inbound::default() };
        Ok(Self {
            connection,
            headers: Headers::new(client_id),
            next_stream: 3,
            held: VecDeque::new(),
            inbound,
        })
    }

    /// Queues a call, and gives its stream. Only telemetry's stays open for more requests.
    pub fn call(
        &mut self,
        method: Method,
        timeout: Duration,
        note: Note,
        request: impl FnOnce(&mut Writer),
    ) -> u32 {
        let (out, stream) = (&mut self.connection.output, self.next_stream);
        self.next_stream += 2;
        // The Java client says what is left of the timeout, in at most eight digits.
        let left_us = timeout.as_micros() as u64 - fastrand::u64(1..1000);
        let stamp = Stamp {
            unix_seconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            request_id: fastrand::u128(..),
            timeout: if left_us < 100_000_000 { (left_us, 'u') } else { (left_us / 60_000_000, 'M') },
        };
        write_frame(out, HEADERS, END_HEADERS | PRIORITY, stream, |out| {
            out.extend_from_slice(DEFAULT_PRIORITY);
            self.headers.write(out, method, &stamp);
        });
        let start = out.len();
        write_frame(out, DATA, if method == Method::Telemetry { 0 } else { END_STREAM }, stream, |out| {
            let prefix = out.len();
            out.extend_from_slice(&[0; 5]);
            request(&mut Writer(out));
            let length = (out.len() - prefix - 5) as u32;
            out[prefix + 1..prefix + 5].copy_from_slice(&length.to_be_bytes());
        });
        if !(self.held.is_empty() && self.inbound.admits(&out[start..])) {
            self.held.push_back(out.split_off(start));
        }
        let responses = self.inbound.spare_buffers.pop().unwrap_or_default();
        self.inbound.open.insert(stream, Call { method, note, responses });
        stream
    }

    pub fn flush(&mut self, poller: &Poller) -> Result<()> {
        self.connection.flush(poller)
    }

    /// Reads once. The calls that this ends are then to be taken.
    pub fn read(&mut self, clock: Clock) -> Result<()> {
        self.connection.receive_frames(clock, frame_bytes, |frame, _| self.inbound.handle(frame))?;
        self.connection.output.append(&mut self.inbound.answers);
        while let Some(frame) = self.held.pop_front_if(|frame| self.inbound.admits(frame)) {
            self.connection.output.extend_from_slice(&frame);
        }
        Ok(())
    }

    pub fn take_ended(&mut self) -> Option<Call> {
        self.inbound.ended.pop_front()
    }

    /// Keeps the call's memory for another.
    pub fn recycle(&mut self, mut call: Call) {
        call.responses.clear();
        self.inbound.spare_buffers.push(call.responses);
    }

    /// What a call that is still open has been told.
    pub fn responses_so_far(&self, stream: u32) -> &[u8] {
        self.inbound.open.get(&stream).map_or(&[], |call| &call.responses)
    }
}

impl Inbound {
    /// Takes a data frame's room from the window, if it is there.
    fn admits(&mut self, frame: &[u8]) -> bool {
        self.send_window.checked_sub(frame.len() - HEAD_BYTES).map(|left| self.send_window = left).is_some()
    }

    fn handle(&mut self, frame: &[u8]) -> Result<()> {
        let (kind, flags, payload) = (frame[3], frame[4], &frame[HEAD_BYTES..]);
        let stream = number(&frame[5..])?;
        match kind {
            DATA => self.data(stream, flags, payload)?,
            SETTINGS if flags & ACK == 0 => {
                payload.chunks_exact(6).try_for_each(check_setting)?;
                write_frame(&mut self.answers, SETTINGS, ACK, 0, |_| {});
            }
            PING if flags & ACK == 0 => {
                write_frame(&mut self.answers, PING, ACK, 0, |out| out.extend_from_slice(payload));
            }
            WINDOW_UPDATE if stream == 0 => self.send_window += number(payload)? as usize,
            GO_AWAY => bail!(
                "the broker is closing the connection: HTTP/2 error {}, {:?}",
                number(payload.get(4..).unwrap_or_default())?,
                String::from_utf8_lossy(&payload[8..])
            ),
            _ => {}
        }
        if kind == RESET || (matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0) {
            self.ended.extend(self.open.remove(&stream));
        }
        Ok(())
    }

    fn data(&mut self, stream: u32, flags: u8, payload: &[u8]) -> Result<()> {
        let unpadded = || payload.get(1..payload.len().checked_sub(usize::from(*payload.first()?))?);
        let data = if flags & PADDED == 0 { payload } else { unpadded().context(MALFORMED)? };
        // Apache RocketMQ may still answer a call that it has reset at its deadline.
        if let Some(call) = self.open.get_mut(&stream) {
            call.responses.extend_from_slice(data);
            ensure!(call.responses.len() <= WINDOW_BYTES, "the broker overran a stream's window");
        }
        self.consumed += payload.len();
        if self.consumed >= WINDOW_BYTES / 2 {
            write_window_update(&mut self.answers, std::mem::take(&mut self.consumed));
        }
        Ok(())
    }
}

fn frame_bytes(prefix: [u8; 4]) -> Result<usize> {
    let length = (u32::from_be_bytes(prefix) >> 8) as usize;
    ensure!(length <= PAYLOAD_BYTES_MAX, MALFORMED);
    Ok(HEAD_BYTES + length)
}

/// A 31-bit number at the start of `bytes`.
fn number(bytes: &[u8]) -> Result<u32> {
    Ok(u32::from_be_bytes(*bytes.first_chunk().context(MALFORMED)?) & (u32::MAX >> 1))
}

fn check_setting(setting: &[u8]) -> Result<()> {
    let (id, value) = (u16::from_be_bytes([setting[0], setting[1]]), number(&setting[2..])? as usize);
    let least = match id {
        SETTING_TABLE_SIZE => TABLE_BYTES,
        SETTING_STREAM_WINDOW => PAYLOAD_BYTES_MAX,
        _ => 0,
    };
    ensure!(value >= least, "the broker's HTTP/2 setting {id} is {value}, and the generator needs {least}");
    Ok(())
}

fn write_frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0, 0, 0, kind, flags]);
    out.extend_from_slice(&stream.to_be_bytes());
    payload(out);
    let length = out.len() - start - HEAD_BYTES;
    assert!(length <= PAYLOAD_BYTES_MAX);
    out[start..start + 3].copy_from_slice(&(length as u32).to_be_bytes()[1..]);
}

fn write_window_update(out: &mut Vec<u8>, bytes: usize) {
    write_frame(out, WINDOW_UPDATE, 0, 0, |out| out.extend_from_slice(&(bytes as u32).to_be_bytes()));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inbound() -> Inbound {
        let call = Call { method: Method::SendMessage, note: Note::default(), responses: Vec::new() };
        Inbound { open: [(3, call)].into(), ..Inbound::default() }
    }

    fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        write_frame(&mut out, kind, flags, stream, |out| out.extend_from_slice(payload));
        out
    }

    #[test]
    fn padding_is_dropped_and_a_ping_is_answered() {
        let mut inbound = inbound();
        inbound.handle(&frame(DATA, PADDED | END_STREAM, 3, b"\x02abc\0\0")).unwrap();
        inbound.handle(&frame(PING, 0, 0, b"12345678")).unwrap();
        assert_eq!(inbound.ended[0].responses, b"abc");
        assert_eq!(inbound.answers, frame(PING, ACK, 0, b"12345678"));
    }

    #[test]
    fn an_answer_after_a_reset_counts_only_against_the_window() {
        let mut inbound = inbound();
        inbound.handle(&frame(RESET, 0, 3, b"\0\0\0\x08")).unwrap();
        inbound.handle(&frame(DATA, END_STREAM, 3, b"late")).unwrap();
        assert_eq!((inbound.ended.len(), inbound.ended[0].responses.len(), inbound.consumed), (1, 0, 4));
    }

    #[test]
    fn a_frame_that_cannot_be_followed_is_an_error() {
        for bad in [
            frame(DATA, PADDED, 3, b""),
            frame(DATA, PADDED, 3, b"\x02a"),
            frame(WINDOW_UPDATE, 0, 0, b"abc"),
            frame(GO_AWAY, 0, 0, b"1234567"),
            frame(GO_AWAY, 0, 0, b"12345678"),
            frame(SETTINGS, 0, 0, b"\0\x01\0\0\0\0"),
        ] {
            assert!(inbound().handle(&bad).is_err(), "{bad:?}");
        }
        assert!(frame_bytes(*b"HTTP").is_err());
    }
}
