//! WebSocket as a stream of bytes. MQTT's packets need not line up with its frames, so no frame is ever held whole.

use std::io::Cursor;

use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::server::{Request, create_response, write_response};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::End;

const HEADER_BYTES_MAX: usize = 14;
const CONTROL_BYTES_MAX: u64 = 125;
/// Clients of MQTT 3.1 ask for the second.
const PROTOCOLS: [&str; 2] = ["mqtt", "mqttv3.1"];
const PROTOCOL_HEADER: &str = "Sec-WebSocket-Protocol";
pub const REFUSAL: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: text/plain\r\n\r\n\
This port takes MQTT over WebSocket, with the subprotocol mqtt.\n";

/// The length of the HTTP request that `bytes` begin, and the answer to it. `None` until it is whole.
pub fn upgrade(bytes: &[u8]) -> Result<Option<(usize, Vec<u8>)>, End> {
    let Some((length, request)) = Request::try_parse(bytes).map_err(End::malformed)? else { return Ok(None) };
    let mut response = create_response(&request).map_err(End::malformed)?;
    let offered = request.headers().get_all(PROTOCOL_HEADER).iter().filter_map(|value| value.to_str().ok());
    let offered = Vec::from_iter(offered.flat_map(|list| list.split(',')).map(str::trim));
    let protocol = PROTOCOLS.into_iter().find(|protocol| offered.contains(protocol));
    let protocol =
        protocol.ok_or_else(|| End::violation("it does not offer the WebSocket subprotocol mqtt"))?;
    response.headers_mut().insert(PROTOCOL_HEADER, http::HeaderValue::from_static(protocol));
    let mut answer = Vec::new();
    write_response(&mut answer, &response).expect("a write to memory");
    Ok(Some((length, answer)))
}

pub fn write_header(out: &mut Vec<u8>, opcode: OpCode, length: usize) {
    FrameHeader { opcode, ..FrameHeader::default() }.format(length as u64, out).expect("a write to memory");
}

#[derive(Default)]
pub struct Unframer {
    /// A header, or a control frame's payload, that has begun to arrive.
    partial: Vec<u8>,
    frame: Option<Frame>,
    /// The payload of the last ping that has not been answered.
    pub ping: Option<Vec<u8>>,
    pub is_closed: bool,
}

struct Frame {
    opcode: OpCode,
    mask: [u8; 4],
    remaining: u64,
}

impl Unframer {
    /// Appends the data that `bytes` carry to `out`.
    pub fn feed(&mut self, mut bytes: &[u8], out: &mut Vec<u8>) -> Result<(), End> {
        while !self.is_closed {
            if self.frame.is_none() {
                self.frame = self.read_header(&mut bytes)?;
            }
            let Some(frame) = &mut self.frame else { break };
            let piece = bytes
                .split_off(..frame.remaining.min(bytes.len() as u64) as usize)
                .expect("within the bytes");
            let target = if matches!(frame.opcode, OpCode::Data(_)) { &mut *out } else { &mut self.partial };
            target.extend(piece.iter().enumerate().map(|(index, byte)| byte ^ frame.mask[index % 4]));
            frame.mask.rotate_left(piece.len() % 4);
            frame.remaining -= piece.len() as u64;
            if frame.remaining > 0 {
                break;
            }
            match frame.opcode {
                OpCode::Control(Control::Ping) => self.ping = Some(self.partial.clone()),
                OpCode::Control(Control::Close) => self.is_closed = true,
                _ => {}
            }
            self.partial.clear();
            self.frame = None;
        }
        Ok(())
    }

    fn read_header(&mut self, bytes: &mut &[u8]) -> Result<Option<Frame>, End> {
        let known = self.partial.len();
        self.partial.extend(bytes.iter().take(HEADER_BYTES_MAX - known));
        let mut cursor = Cursor::new(&self.partial);
        let Some((header, remaining)) = FrameHeader::parse(&mut cursor).map_err(End::malformed)? else {
            return Ok(None);
        };
        *bytes = &bytes[cursor.position() as usize - known..];
        self.partial.clear();
        let is_legal = match header.opcode {
            OpCode::Data(data) => matches!(data, Data::Binary | Data::Continue),
            OpCode::Control(_) => header.is_final && remaining <= CONTROL_BYTES_MAX,
        };
        match header.mask.filter(|_| is_legal && !(header.rsv1 || header.rsv2 || header.rsv3)) {
            Some(mask) => Ok(Some(Frame { opcode: header.opcode, mask, remaining })),
            None => Err(End::malformed(
                "a WebSocket frame is not masked, or is neither binary nor a control frame",
            )),
        }
    }
}
