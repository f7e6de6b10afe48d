//! A connection between two nodes: a greeting each way, and then frames of
//! `u32 payload length, u32 message length, payload, message`.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::{AsyncRead, AsyncWrite, FutureExt};
use rmq_guard::{NODE_MAGIC, Perimeter};
use rmq_store::replication::{CopyError, ShipError};
use rmq_store::{LogId, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Host;

/// Apache RocketMQ's master takes any eight bytes for a slave's offset. Both halves of a greeting read as negative
/// numbers there, so it never counts one as an acknowledgement.
const MAGIC: [u8; 9] = *b"\xffRMQSHRD\xff";
const GREETING_BYTES: usize = 16;
/// Version 2 carries the records of store format 3. A follower reads the older ones too, but a master cannot write them.
const FOLLOWER_VERSIONS: (u8, u8) = (1, 2);
const MASTER_VERSIONS: (u8, u8) = (2, 2);

/// A stream carries a frame each way at least this often, and ends after a much longer silence.
pub(crate) const HEARTBEAT: Duration = Duration::from_millis(500);
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(3);
/// For steps that wait on the other side's disk.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

const PREFIX_BYTES: usize = 8;
const MESSAGE_BYTES_MAX: usize = 1 << 20;
/// Above the largest batch, which ends with the largest send.
const PAYLOAD_BYTES_MAX: usize = 64 << 20;
/// A buffer that has grown past this for one large frame is given back.
const BUFFER_BYTES_KEPT: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the connection was closed")]
    Closed,
    #[error("nothing has moved for {0:?}")]
    Silent(Duration),
    #[error(
        "the other side is not rmq-shard's replication port. Apache RocketMQ and rmq-shard cannot replicate to each \
         other: run all of a broker group on one of them, and migrate group by group"
    )]
    Stranger,
    #[error(
        "the other side speaks link versions {0} to {1}, and this broker's is {newest}; upgrade the older broker",
        newest = MASTER_VERSIONS.1
    )]
    Version(u8, u8),
    #[error(
        "it has innerClientAuthenticationCredentials, and this broker has none; give every node the same"
    )]
    NoSecret,
    #[error("the other side sent a frame that is too large, malformed or out of turn")]
    Malformed,
    #[error("the master refuses: {0:?}")]
    Refused(String),
    #[error(
        "this slave holds {0} committed bytes that its master lacks, and keeps them. Either make this broker the \
         master, or give them up: stop it, move its store away, and start it again"
    )]
    Ahead(u64),
    #[error("this broker's disk is full; free some space, and it goes on by itself")]
    Full,
    #[error(transparent)]
    Ship(#[from] ShipError),
    #[error(transparent)]
    Copy(#[from] CopyError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl LinkError {
    /// Whether a caller was turned away for what it is.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Io(error) => {
                matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData)
            }
            _ => matches!(self, Self::Stranger | Self::NoSecret | Self::Version(..)),
        }
    }
}

pub struct Link<H: Host> {
    pub(crate) reader: Reader<H>,
    pub(crate) writer: Writer<H>,
}

impl<H: Host> Link<H> {
    /// The master's side of a stream that has been [greeted](Link::answer).
    pub fn new(stream: H::Stream) -> Self {
        Self::with_limits(stream, 0, 256)
    }

    fn with_limits(stream: H::Stream, payload_bytes_max: usize, read_bytes: usize) -> Self {
        let stream = Rc::new(RefCell::new(stream));
        let writer = Writer { stream: stream.clone(), frame: vec![0; PREFIX_BYTES] };
        let reader = Reader { stream, buffer: Vec::new(), start: 0, end: 0, payload_bytes_max, read_bytes };
        Self { reader, writer }
    }

    pub(crate) async fn dial(
        address: SocketAddr,
        perimeter: &Perimeter,
        log: LogId,
    ) -> Result<Self, LinkError> {
        let stream = H::dial(address, perimeter).await?;
        let link = Self::with_limits(stream, PAYLOAD_BYTES_MAX, 512 << 10);
        write_all::<H>(&link.writer.stream, &greeting(log, FOLLOWER_VERSIONS)).await?;
        read_greeting::<H>(&link.reader.stream, FOLLOWER_VERSIONS).await?;
        Ok(link)
    }

    /// Exchanges greetings with a caller, and gives the log that it wants. It reads no byte more, so the socket may move on to that log's core.
    pub async fn answer(stream: &mut H::Stream) -> Result<LogId, LinkError> {
        let stream = RefCell::new(stream);
        let greeted = read_greeting::<H>(&stream, MASTER_VERSIONS).await;
        if matches!(greeted, Ok(_) | Err(LinkError::Version(..))) {
            write_all::<H>(&stream, &greeting(LogId::CATALOG, MASTER_VERSIONS)).await?;
        }
        greeted
    }
}

fn greeting(log: LogId, (oldest, newest): (u8, u8)) -> [u8; GREETING_BYTES] {
    let mut bytes = [0; GREETING_BYTES];
    bytes[..MAGIC.len()].copy_from_slice(&MAGIC);
    bytes[MAGIC.len()..][..3].copy_from_slice(&[oldest, newest, log.0]);
    bytes
}

async fn read_greeting<H: Host>(
    stream: &RefCell<impl AsyncRead + Unpin>,
    spoken: (u8, u8),
) -> Result<LogId, LinkError> {
    let (mut bytes, mut count) = ([0; GREETING_BYTES], 0);
    while count < GREETING_BYTES {
        count += read::<H>(stream, &mut bytes[count..], SILENCE_MAX).await?;
        if bytes[..count].iter().zip(MAGIC).any(|(&byte, magic)| byte != magic) {
            let is_proof = bytes[..count].iter().zip(NODE_MAGIC).all(|(&byte, magic)| byte == magic);
            return Err(if is_proof { LinkError::NoSecret } else { LinkError::Stranger });
        }
    }
    let [oldest, newest, log] = [0, 1, 2].map(|index| bytes[MAGIC.len() + index]);
    if oldest > spoken.1 || newest < spoken.0 {
        Err(LinkError::Version(oldest, newest))
    } else {
        Ok(LogId(log))
    }
}

pub(crate) struct Reader<H: Host> {
    stream: Rc<RefCell<H::Stream>>,
    buffer: Vec<u8>,
    /// What has been read and not yet given out.
    start: usize,
    end: usize,
    payload_bytes_max: usize,
    read_bytes: usize,
}

impl<H: Host> Reader<H> {
    /// The next message and its payload. It fails if no byte comes for `silence`.
    pub async fn receive<T: DeserializeOwned>(&mut self, silence: Duration) -> Result<(T, &[u8]), LinkError> {
        self.fill(PREFIX_BYTES, silence).await?;
        let length = |at: usize| {
            u32::from_le_bytes(*self.buffer[self.start + at..].first_chunk().expect("a whole prefix"))
                as usize
        };
        let (payload_bytes, message_bytes) = (length(0), length(4));
        if payload_bytes > self.payload_bytes_max || message_bytes > MESSAGE_BYTES_MAX {
            return Err(LinkError::Malformed);
        }
        let frame_bytes = PREFIX_BYTES + payload_bytes + message_bytes;
        self.fill(frame_bytes, silence).await?;
        let (payload, message) = self.buffer[self.start..][PREFIX_BYTES..frame_bytes].split_at(payload_bytes);
        self.start += frame_bytes;
        Ok((postcard::from_bytes(message).map_err(|_| LinkError::Malformed)?, payload))
    }

    async fn fill(&mut self, count: usize, silence: Duration) -> Result<(), LinkError> {
        while self.end - self.start < count {
            if self.start == self.end || self.start + count > self.buffer.len() {
                self.buffer.copy_within(self.start..self.end, 0);
                (self.start, self.end) = (0, self.end - self.start);
            }
            if self.end == 0 && self.buffer.len() > BUFFER_BYTES_KEPT {
                self.buffer = Vec::new();
            }
            // It grows with what has come, not with what was announced.
            if self.end == self.buffer.len() {
                let grown = (2 * self.end).clamp(256, count.max(self.read_bytes));
                self.buffer.resize(grown, 0);
            }
            self.end += read::<H>(&self.stream, &mut self.buffer[self.end..], silence).await?;
            if self.end == self.buffer.len() && self.end < self.read_bytes {
                self.buffer.resize(2 * self.end, 0);
            }
        }
        Ok(())
    }
}

pub(crate) struct Writer<H: Host> {
    stream: Rc<RefCell<H::Stream>>,
    frame: Vec<u8>,
}

impl<H: Host> Writer<H> {
    /// What is added to this is the next message's payload.
    pub fn payload(&mut self) -> &mut Vec<u8> {
        &mut self.frame
    }

    /// Gives the payload's length.
    pub async fn send(&mut self, message: &impl Serialize) -> Result<usize, LinkError> {
        let payload_bytes = self.frame.len() - PREFIX_BYTES;
        self.frame =
            postcard::to_extend(message, std::mem::take(&mut self.frame)).expect("a vector takes any length");
        let message_bytes = self.frame.len() - PREFIX_BYTES - payload_bytes;
        self.frame[..4].copy_from_slice(&(payload_bytes as u32).to_le_bytes());
        self.frame[4..PREFIX_BYTES].copy_from_slice(&(message_bytes as u32).to_le_bytes());
        write_all::<H>(&self.stream, &self.frame).await?;
        self.frame.truncate(PREFIX_BYTES);
        if payload_bytes == 0 {
            self.frame.shrink_to(BUFFER_BYTES_KEPT / 4);
        }
        Ok(payload_bytes)
    }
}

async fn read<H: Host>(
    stream: &RefCell<impl AsyncRead + Unpin>,
    buffer: &mut [u8],
    silence: Duration,
) -> Result<usize, LinkError> {
    let read = poll_fn(|context| Pin::new(&mut *stream.borrow_mut()).poll_read(context, buffer));
    match within::<H, _>(silence, async { Ok(read.await?) }).await? {
        0 => Err(LinkError::Closed),
        count => Ok(count),
    }
}

async fn write_all<H: Host>(
    stream: &RefCell<impl AsyncWrite + Unpin>,
    mut bytes: &[u8],
) -> Result<(), LinkError> {
    while !bytes.is_empty() {
        let write = poll_fn(|context| Pin::new(&mut *stream.borrow_mut()).poll_write(context, bytes));
        match within::<H, _>(PATIENCE, async { Ok(write.await?) }).await? {
            0 => return Err(LinkError::Closed),
            count => bytes = &bytes[count..],
        }
    }
    let flush = poll_fn(|context| Pin::new(&mut *stream.borrow_mut()).poll_flush(context));
    within::<H, _>(PATIENCE, async { Ok(flush.await?) }).await
}

pub(crate) async fn within<H: Host, T>(
    limit: Duration,
    work: impl Future<Output = Result<T, LinkError>>,
) -> Result<T, LinkError> {
    let timeout = async {
        H::sleep(limit).await;
        Err(LinkError::Silent(limit))
    };
    work.or(timeout).await
}
