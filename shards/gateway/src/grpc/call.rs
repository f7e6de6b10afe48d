//! One call: what its headers said, the memory that it holds, and the way back to its client.

use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Buf;
use futures_lite::FutureExt;
use h2::SendStream;
use h2::server::SendResponse;
use http::header::{CONTENT_TYPE, HeaderName};
use http::{HeaderMap, HeaderValue};
use rmq_guard::access::Caller;
use rmq_wire::grpc::{self, Code, Malformed, Protobuf, Status, StatusResponse};

use super::flow::{Flow, Mark};
use super::permit::Proof;
use crate::memory::Charge;
use crate::meters::{Details, Response, Visit};
use crate::warden::Visitor;

/// What a call costs beside its request: its stream, and the future that serves it.
pub(super) const CALL_BYTES: usize = 3 << 10;
const CLIENT_ID_BYTES_MAX: usize = 512;

static CLIENT_ID: HeaderName = HeaderName::from_static("x-mq-client-id");
static LANGUAGE: HeaderName = HeaderName::from_static("x-mq-language");
static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
static STATUS: HeaderName = HeaderName::from_static("grpc-status");
static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");

/// gRPC's own statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Failure {
    InvalidArgument = 3,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unavailable = 14,
    Unauthenticated = 16,
}

/// Why a call has no ordinary answer.
#[derive(Debug)]
pub(super) enum Fault {
    /// Said in the response, as the API says most things.
    Refused(Status),
    Failed(Failure, String),
    Cancelled,
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        Self::Refused(status)
    }
}

impl From<Malformed> for Fault {
    fn from(fault: Malformed) -> Self {
        Self::Failed(Failure::InvalidArgument, fault.to_string())
    }
}

/// Where clients differ in what they can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Language {
    Java,
    Node,
    Other,
}

/// What admin tools call the language.
fn remoting_name(language: &[u8]) -> &'static str {
    match language {
        b"JAVA" => "JAVA",
        b"CPP" => "CPP",
        b"DOT_NET" => "DOTNET",
        b"GOLANG" => "GO",
        b"RUST" => "RUST",
        b"PYTHON" => "PYTHON",
        b"HTTP" | b"NODE_JS" => "NODE_JS",
        _ => "OTHER",
    }
}

/// Responses on their way out. h2 holds them until the client's window is open.
pub(super) struct Reply {
    bytes: Vec<u8>,
    sent: usize,
    if_lost: Option<Box<dyn FnOnce()>>,
    _charge: Charge,
    _unsent: Mark,
}

impl Reply {
    /// `act` runs if the call or the connection ends before all of this has left. It must not touch any call.
    pub fn if_lost(mut self, act: impl FnOnce() + 'static) -> Self {
        self.if_lost = Some(Box::new(act));
        self
    }
}

impl Buf for Reply {
    fn remaining(&self) -> usize {
        self.bytes.len() - self.sent
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    fn advance(&mut self, count: usize) {
        self.sent += count;
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(act) = self.if_lost.take().filter(|_| self.has_remaining()) {
            act();
        }
    }
}

pub(super) struct Call<'a> {
    pub flow: &'a Flow,
    /// Empty if it is missing, or too long.
    pub client_id: Box<str>,
    pub language: Language,
    pub language_name: &'static str,
    pub deadline: Option<Instant>,
    /// Only where callers are checked.
    pub proof: Option<Box<Proof>>,
    /// Nobody, until it has been permitted.
    pub visitor: Visitor,
    pub visit: Visit,
    charge: Charge,
    respond: SendResponse<Reply>,
    /// Once the response's headers have gone.
    stream: Option<SendStream<Reply>>,
}

impl<'a> Call<'a> {
    pub fn new(
        flow: &'a Flow,
        peer: SocketAddr,
        headers: &HeaderMap,
        respond: SendResponse<Reply>,
        visit: Visit,
    ) -> Self {
        let header = |name| headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
        let client_id = Some(header(&CLIENT_ID).trim_ascii()).filter(|id| id.len() <= CLIENT_ID_BYTES_MAX);
        Self {
            flow,
            client_id: String::from_utf8_lossy(client_id.unwrap_or_default()).into(),
            language: match header(&LANGUAGE) {
                b"JAVA" => Language::Java,
                b"HTTP" | b"NODE_JS" => Language::Node,
                _ => Language::Other,
            },
            language_name: remoting_name(header(&LANGUAGE)),
            deadline: parse_timeout(header(&TIMEOUT))
                .and_then(|left| flow.last_active.get().checked_add(left)),
            proof: None,
            visitor: Visitor::direct(Caller::nobody(peer)),
            visit,
            charge: flow.requests.charge(0),
            respond,
            stream: None,
        }
    }

    /// Counts the call among those being served, with a request of `bytes`. Ask for room first.
    pub fn admit(&mut self, bytes: usize) {
        self.charge = self.flow.requests.charge(CALL_BYTES + bytes);
    }

    /// Counts the call among those that wait, so that it holds up no other.
    pub fn park(&mut self, bytes: usize) -> Result<(), Status> {
        self.charge.set(0);
        if !self.flow.parked.has_room(CALL_BYTES + bytes) {
            return Err(busy());
        }
        self.charge = self.flow.parked.charge(CALL_BYTES + bytes);
        Ok(())
    }

    /// What the call is charged beside [`CALL_BYTES`].
    pub fn bytes(&self) -> usize {
        self.charge.bytes().saturating_sub(CALL_BYTES)
    }

    /// Waits until a reply of about `bytes` may be made.
    pub async fn room_for_reply(&mut self, bytes: usize) -> Result<(), Fault> {
        let replies = &self.flow.replies;
        if !replies.has_room(bytes) {
            self.park(self.bytes())?;
            Box::pin(self.unless_cancelled(replies.room_for(bytes))).await?;
        }
        Ok(())
    }

    pub async fn unless_cancelled<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Fault> {
        let cancelled = async {
            let _ = poll_fn(|context| match &mut self.stream {
                Some(stream) => stream.poll_reset(context),
                None => self.respond.poll_reset(context),
            })
            .await;
            Err(Fault::Cancelled)
        };
        cancelled.or(async { Ok(work.await) }).await
    }

    pub async fn check_cancelled(&mut self) -> Result<(), Fault> {
        futures_lite::future::poll_once(self.unless_cancelled(pending::<()>())).await.unwrap_or(Ok(()))
    }

    /// `bytes` are whole responses, each with its prefix.
    pub fn raw_reply(&self, bytes: Vec<u8>) -> Reply {
        let (_charge, _unsent) = (self.flow.replies.charge(bytes.capacity()), self.flow.unsent.mark());
        Reply { bytes, sent: 0, if_lost: None, _charge, _unsent }
    }

    pub fn reply(&self, response: &impl Protobuf) -> Reply {
        let mut bytes = Vec::new();
        grpc::push(&mut bytes, response);
        self.raw_reply(bytes)
    }

    pub fn ok(&self) -> Reply {
        self.reply(&StatusResponse::from(Status::ok()))
    }

    /// Sends the response's headers, unless they have gone.
    pub fn begin(&mut self) -> Result<&mut SendStream<Reply>, Fault> {
        let stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                self.respond.send_response(head(HeaderMap::new()), false).map_err(|_| Fault::Cancelled)?
            }
        };
        Ok(self.stream.insert(stream))
    }

    pub fn send(&mut self, reply: Reply) -> Result<(), Fault> {
        self.begin()?.send_data(reply, false).map_err(|_| Fault::Cancelled)
    }

    /// Ends the call. If the client has gone, there is nobody to tell.
    pub fn end(mut self, outcome: Result<Option<Reply>, Fault>) {
        self.visit.note_response(match &outcome {
            Ok(_) => Response::Status(Code::Ok as i32),
            Err(Fault::Refused(status)) => Response::Status(status.code() as i32),
            Err(Fault::Failed(failure, _)) => Response::Failed(*failure),
            Err(Fault::Cancelled) => Response::None,
        });
        if self.visit.is_logged() {
            self.visit.describe(Details { user: Some(self.visitor.name()), ..Details::default() });
        }
        let (reply, failure) = match outcome {
            Ok(reply) => (reply, None),
            Err(Fault::Refused(status)) => (Some(self.reply(&StatusResponse::from(status))), None),
            Err(Fault::Failed(failure, text)) => (None, Some((failure, text))),
            Err(Fault::Cancelled) => return,
        };
        if reply.is_some_and(|reply| self.send(reply).is_err()) {
            return;
        }
        let mut trailers = HeaderMap::new();
        if let Some((failure, text)) = failure {
            trailers.insert(&STATUS, (failure as u16).into());
            trailers.insert(&MESSAGE, percent_encoded(&text));
        } else {
            trailers.insert(&STATUS, HeaderValue::from_static("0"));
        }
        let _ = match &mut self.stream {
            Some(stream) => stream.send_trailers(trailers),
            None => self.respond.send_response(head(trailers), true).map(drop),
        };
    }
}

pub(super) fn busy() -> Status {
    Status::new(Code::TooManyRequests, "too many calls are waiting; try again later, or raise memoryBudget")
}

fn head(mut headers: HeaderMap) -> http::Response<()> {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    let mut response = http::Response::new(());
    *response.headers_mut() = headers;
    response
}

fn percent_encoded(text: &str) -> HeaderValue {
    let encode = |byte| match byte {
        b' '..=b'~' if byte != b'%' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().take(1024).map(encode).collect::<String>().try_into().expect("printable ASCII")
}

fn parse_timeout(text: &[u8]) -> Option<Duration> {
    let (unit, digits) = text.split_last()?;
    let unit_ns: u64 = match unit {
        b'H' => 3_600_000_000_000,
        b'M' => 60_000_000_000,
        b'S' => 1_000_000_000,
        b'm' => 1_000_000,
        b'u' => 1_000,
        b'n' => 1,
        _ => return None,
    };
    Some(Duration::from_nanos(unit_ns.saturating_mul(str::from_utf8(digits).ok()?.parse().ok()?)))
}

#[test]
fn a_clients_text_stays_text_in_a_header() {
    assert_eq!(percent_encoded("50% é\r\nx: y"), "50%25 %C3%A9%0D%0Ax: y");
}

#[test]
fn timeouts_are_read_in_every_unit() {
    for text in ["2H", "120M", "7200S", "7200000m", "7200000000u", "7200000000000n"] {
        assert_eq!(parse_timeout(text.as_bytes()), Some(Duration::from_secs(7200)), "{text}");
    }
    assert_eq!([&b""[..], b"S", b"-1S", b"5x"].map(parse_timeout), [None; 4]);
}
