//! A Remoting server on the control thread, for requests that are small and seldom.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmq_guard::Perimeter;
use rmq_runtime::Throttle;
use rmq_wire::body::{self, BodyError};
use rmq_wire::code::response;
use rmq_wire::frame::{FRAME_BYTES_MAX, FieldError, Frame, FrameWriter};
use serde::Serialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use crate::link::Link;

/// Further connections wait in the kernel's backlog.
const CONNECTIONS_MAX: usize = 16_384;
/// Every connection may hold a request and a reply of this size. Larger ones wait for shared room.
const SMALL_BYTES_MAX: usize = 8 << 10;
/// The room for large requests, and again for large replies.
const ROOM_BYTES: usize = 4 * FRAME_BYTES_MAX;
const BODY_BYTES_MAX: usize = FRAME_BYTES_MAX - 4096;
/// A peer that takes longer to finish a large request, or to accept a reply, is dropped.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_secs(1);

pub trait Service: Send + Sync + 'static {
    /// As the log calls it.
    const NAME: &str;
    /// A longer request closes its connection.
    const REQUEST_BYTES_MAX: usize;

    /// The requests that anybody may make. Once nodes have a secret, every other needs a node's or the operator's key.
    const PUBLIC: &[i32];

    /// A request with a large reply may be asked twice, so it must be idempotent.
    fn answer(&self, request: &Frame, from: ConnectionId) -> impl Future<Output = Outcome> + Send;

    fn closed(&self, _connection: ConnectionId) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId(pub u64);

pub type Outcome = Result<Answer, Refusal>;

#[derive(Default)]
pub struct Answer {
    pub fields: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn body(body: impl Into<Vec<u8>>) -> Self {
        Self { fields: Vec::new(), body: body.into() }
    }

    pub fn json(value: &impl Serialize) -> Self {
        Self::body(body::encode(value))
    }

    pub fn field(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }
}

#[derive(Debug)]
pub struct Refusal {
    pub code: i32,
    pub remark: String,
}

impl Refusal {
    pub fn new(code: i32, remark: impl ToString) -> Self {
        Self { code, remark: remark.to_string() }
    }

    pub fn error(remark: impl ToString) -> Self {
        Self::new(response::SYSTEM_ERROR, remark)
    }
}

impl From<FieldError> for Refusal {
    fn from(error: FieldError) -> Self {
        Self::error(error)
    }
}

impl From<BodyError> for Refusal {
    fn from(error: BodyError) -> Self {
        Self::error(error)
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub idle: Duration,
}

struct Server<S> {
    service: Arc<S>,
    perimeter: Perimeter,
    warnings: Mutex<Throttle>,
    idle: Duration,
    request_room: Semaphore,
    reply_room: Semaphore,
}

/// Serves until it is dropped, which closes the connections too.
pub async fn serve<S: Service>(
    listener: TcpListener,
    service: Arc<S>,
    perimeter: Perimeter,
    limits: Limits,
) -> Infallible {
    let (request_room, reply_room) = (Semaphore::new(ROOM_BYTES), Semaphore::new(ROOM_BYTES));
    let server = Arc::new(Server {
        service,
        perimeter,
        warnings: Mutex::default(),
        idle: limits.idle,
        request_room,
        reply_room,
    });
    let (mut connections, mut last_id) = (JoinSet::new(), 0);
    loop {
        let accepted = tokio::select! {
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if connections.len() < limits.connections.clamp(1, CONNECTIONS_MAX) => accepted,
        };
        match accepted {
            Ok((stream, peer)) => {
                last_id += 1;
                let (server, id) = (server.clone(), ConnectionId(last_id));
                let conversation = async move {
                    let Err(cause) = server.converse(stream, id).await;
                    match format!("{}'s connection from {peer} ended: {cause}", S::NAME) {
                        text if cause.kind() == io::ErrorKind::InvalidData => server.warn(text),
                        text => tracing::debug!("{text}"),
                    }
                    server.service.closed(id);
                };
                connections.spawn(conversation.in_current_span());
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("{} cannot accept a connection: {error}; check ulimit -n", S::NAME);
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

impl<S: Service> Server<S> {
    fn warn(&self, text: impl std::fmt::Display) {
        if self.warnings.lock().is_ok_and(|warnings| warnings.allows()) {
            tracing::warn!("{text}");
        }
    }

    async fn converse(&self, stream: TcpStream, id: ConnectionId) -> io::Result<Infallible> {
        let mut link = Link::accept(stream, &self.perimeter.tls, S::REQUEST_BYTES_MAX)?;
        loop {
            let length = timeout(self.idle, link.next_length()).await??;
            let (request_room, patience) = match length {
                ..=SMALL_BYTES_MAX => (None, self.idle),
                _ => (Some(take(&self.request_room, length).await), TRANSFER_TIMEOUT),
            };
            let request = timeout(patience, link.read()).await??;
            if request.is_response() {
                continue;
            }
            let mut reply = self.reply(&request, id).await;
            if request.is_one_way() {
                continue;
            }
            let _reply_room = match self.reply_room.try_acquire_many(reply.len() as u32) {
                _ if reply.len() <= SMALL_BYTES_MAX => None,
                Ok(room) => Some(room),
                // Those who wait must hold nothing, so the reply is made again.
                Err(_) => {
                    let length = std::mem::take(&mut reply).len();
                    let room = take(&self.reply_room, length).await;
                    reply = self.reply(&request, id).await;
                    Some(room)
                }
            };
            drop((request, request_room));
            link.output = reply;
            timeout(TRANSFER_TIMEOUT, link.flush()).await??;
        }
    }

    async fn reply(&self, request: &Frame<'_>, id: ConnectionId) -> Vec<u8> {
        let outcome =
            match if S::PUBLIC.contains(&request.code) { Ok(()) } else { self.perimeter.admit(request) } {
                Ok(()) => self.service.answer(request, id).await,
                Err(remedy) => {
                    self.warn(format_args!("{} refused request {} for want of a key", S::NAME, request.code));
                    Err(Refusal::new(response::NO_PERMISSION, remedy))
                }
            };
        let outcome = outcome.and_then(|answer| match answer.body.len() {
            ..=BODY_BYTES_MAX => Ok(answer),
            _ => Err(Refusal::error("the answer is longer than the 16 MiB that a client accepts")),
        });
        let (code, remark, answer) = match outcome {
            Ok(answer) => (response::SUCCESS, None, answer),
            // A remark may quote the request.
            Err(Refusal { code, remark }) => {
                (code, Some(String::from_iter(remark.chars().take(SMALL_BYTES_MAX / 4))), Answer::default())
            }
        };
        let mut out = Vec::new();
        let frame =
            FrameWriter::response(&mut out, request.encoding, code, request.opaque, remark.as_deref());
        answer
            .fields
            .iter()
            .fold(frame, |frame, (name, value)| frame.field(name, value))
            .finish(&answer.body);
        out
    }
}

async fn take(room: &Semaphore, bytes: usize) -> SemaphorePermit<'_> {
    room.acquire_many(bytes as u32).await.expect("the room is never closed")
}
