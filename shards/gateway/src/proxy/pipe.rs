//! Remoting frames to and from one socket. Any task may add to what leaves, and all that has gathered leaves in one write.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncWrite, FutureExt};
use rmq_guard::tls::Secured;
use rmq_runtime::TcpStream;
use rmq_wire::frame::{self, FRAME_BYTES_MAX};

use super::Commons;
use crate::grpc::flow::Flow;
use crate::memory::{ALLOWANCE_BYTES, Account, Signal};
use crate::outbox::Outbox;
use crate::site::READ_BUFFER_BYTES;

/// A peer that takes no byte for this long is given up.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) type Socket = RefCell<Secured<TcpStream>>;

/// Says that nothing more will be written.
pub(super) async fn shut_down(socket: &Socket) -> io::Result<()> {
    poll_fn(|context| socket.borrow_mut().poll_goodbye(context)).await?;
    socket.borrow().socket().shut_down()
}

pub(super) struct Pipe {
    pub flow: Flow,
    outbox: RefCell<Outbox>,
    added: Signal,
    queued_bytes: Cell<u64>,
    sent_bytes: Cell<u64>,
}

impl Pipe {
    /// What waits to leave is charged to `account`.
    pub fn new(flow: Flow, account: &Rc<Account>) -> Self {
        let outbox = RefCell::new(Outbox::new(account.charge(0)));
        Self { flow, outbox, added: Signal::default(), queued_bytes: Cell::new(0), sent_bytes: Cell::new(0) }
    }

    /// Adds what `write` appends.
    pub fn write(&self, write: impl FnOnce(&mut Vec<u8>)) {
        self.outbox.borrow_mut().write(|out| {
            let before = out.len();
            write(out);
            self.note_added(out.len() - before);
        });
    }

    pub fn push(&self, frame: Vec<u8>) {
        self.note_added(frame.len());
        self.outbox.borrow_mut().push(frame);
    }

    fn note_added(&self, bytes: usize) {
        self.queued_bytes.update(|queued| queued + bytes as u64);
        self.added.raise();
    }

    /// Since the pipe was made.
    pub fn queued_bytes(&self) -> u64 {
        self.queued_bytes.get()
    }

    /// How many of those may have left.
    pub fn sent_bytes(&self) -> u64 {
        self.sent_bytes.get()
    }

    pub fn clear(&self) {
        self.outbox.borrow_mut().clear();
    }

    /// Sends whatever is added. It may be dropped without losing a byte.
    pub async fn pump(&self, socket: &Socket) -> io::Result<Infallible> {
        loop {
            self.flush(socket).await?;
            self.added.listen().await;
        }
    }

    pub async fn flush(&self, socket: &Socket) -> io::Result<()> {
        loop {
            let send = poll_fn(|context| {
                let (outbox, socket) = (&mut *self.outbox.borrow_mut(), &mut *socket.borrow_mut());
                match outbox.is_empty() {
                    true => Pin::new(socket).poll_flush(context).map_ok(|()| None),
                    false => outbox.poll_send(socket, context).map_ok(Some),
                }
            });
            let given_up = async {
                self.flow.sending.begin();
                rmq_runtime::sleep(WRITE_TIMEOUT).await;
                Err(io::Error::other(format!("it has read nothing for {WRITE_TIMEOUT:?}")))
            };
            let Some(count) = send.or(given_up).await? else { break };
            self.sent_bytes.update(|sent| sent + count as u64);
            self.flow.sending.moved(count);
            self.flow.last_active.set(Instant::now());
        }
        self.flow.sending.end();
        Ok(())
    }
}

/// Cuts what arrives into frames. It reads ahead by a connection's allowance at most.
pub(super) struct Frames<'a> {
    commons: &'a Commons,
    flow: &'a Flow,
    socket: &'a Socket,
    /// What was read and not yet taken, from `start` on.
    stash: Vec<u8>,
    start: usize,
    bytes_since_wait: usize,
}

impl<'a> Frames<'a> {
    pub fn new(commons: &'a Commons, flow: &'a Flow, socket: &'a Socket) -> Self {
        Self { commons, flow, socket, stash: Vec::new(), start: 0, bytes_since_wait: 0 }
    }

    /// Of the next frame, before the rest of it is read. A fault of the peer's is `InvalidData`.
    pub async fn length(&mut self) -> io::Result<usize> {
        loop {
            if let Some(length) =
                frame::length(&self.stash[self.start..], FRAME_BYTES_MAX).map_err(invalid)?
            {
                return Ok(length);
            }
            self.compact();
            self.fill(ALLOWANCE_BYTES).await?;
        }
    }

    pub async fn take(&mut self, length: usize) -> io::Result<Vec<u8>> {
        if let Some(frame) = self.stash[self.start..].get(..length) {
            self.start += length;
            return Ok(frame.to_vec());
        }
        self.compact();
        self.stash.reserve_exact(length - self.stash.len());
        while self.stash.len() < length {
            self.flow.receiving.begin();
            self.fill(length - self.stash.len()).await?;
        }
        self.flow.receiving.end();
        Ok(std::mem::take(&mut self.stash))
    }

    /// Reads until the peer closes.
    pub async fn discard(mut self) -> io::Result<()> {
        loop {
            self.stash.clear();
            self.fill(ALLOWANCE_BYTES).await?;
        }
    }

    fn compact(&mut self) {
        self.stash = self.stash[std::mem::take(&mut self.start)..].to_vec();
    }

    async fn fill(&mut self, limit: usize) -> io::Result<()> {
        // A peer that never lets its socket run dry must not keep the core to itself.
        if self.bytes_since_wait >= READ_BUFFER_BYTES {
            self.bytes_since_wait = 0;
            rmq_runtime::yield_now().await;
        }
        poll_fn(|context| {
            let bytes_since_wait = std::mem::take(&mut self.bytes_since_wait);
            let buffer = &mut self.commons.read_buffer.borrow_mut()[..limit.min(READ_BUFFER_BYTES)];
            let count = ready!(Pin::new(&mut *self.socket.borrow_mut()).poll_read(context, buffer))?;
            if count == 0 {
                return Poll::Ready(Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "it closed the connection",
                )));
            }
            self.stash.extend_from_slice(&buffer[..count]);
            self.bytes_since_wait = bytes_since_wait + count;
            self.flow.receiving.moved(count);
            self.flow.last_active.set(Instant::now());
            Poll::Ready(Ok(()))
        })
        .await
    }
}

pub(super) fn invalid(fault: frame::FrameError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, fault)
}
