//! A socket, with or without TLS, as h2 sees it: bytes in memory. So one read serves many calls, and all that
//! they answer leaves in one write and few TLS records.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncWrite, FutureExt};
use rmq_guard::access::Gate;
use rmq_guard::tls::{Secured, Tls};
use rmq_runtime::TcpStream;

use super::flow::Flow;
use crate::memory::Charge;

/// Past this, h2 waits for the socket. It then reads no more either.
const UNSENT_BYTES_MAX: usize = 256 << 10;
const SILENCE: Duration = Duration::from_millis(50);

pub(super) struct Transport<'a> {
    flow: &'a Flow,
    gate: &'a Gate,
    socket: RefCell<Secured<TcpStream>>,
    has_heard: Cell<bool>,
    /// A write of h2's has had to wait.
    has_refused: Cell<bool>,
    inbox: RefCell<Buffer>,
    outbox: RefCell<Buffer>,
    charge: RefCell<Charge>,
}

/// It holds no memory while it is empty.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    fn advance(&mut self, count: usize) {
        self.start += count;
        if self.rest().is_empty() {
            *self = Self::default();
        }
    }
}

impl<'a> Transport<'a> {
    pub fn new(flow: &'a Flow, gate: &'a Gate, socket: std::net::TcpStream, tls: &Tls) -> Self {
        Self {
            flow,
            gate,
            socket: RefCell::new(tls.accept_http2(socket.into())),
            has_heard: Cell::new(false),
            has_refused: Cell::new(false),
            inbox: RefCell::default(),
            outbox: RefCell::default(),
            charge: RefCell::new(flow.replies.charge(0)),
        }
    }

    pub fn has_heard(&self) -> bool {
        self.has_heard.get()
    }

    /// Whether h2 has taken all that was read.
    pub fn is_drained(&self) -> bool {
        self.inbox.borrow().rest().is_empty()
    }

    /// Makes one read through `buffer`, and gives its size: 0 if the client has gone. An error is the client's fault.
    pub fn poll_receive(&self, context: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let socket = &mut *self.socket.borrow_mut();
        let count = match ready!(Pin::new(&mut *socket).poll_read(context, buffer)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Poll::Ready(Err(error)),
            read => read.unwrap_or(0),
        };
        self.flow.receiving.moved(count);
        self.flow.last_active.set(Instant::now());
        if count > 0 && !self.has_heard.replace(true) {
            self.gate.certify(socket.certified_name().as_deref());
        }
        self.inbox.borrow_mut().bytes.extend_from_slice(&buffer[..count]);
        Poll::Ready(Ok(count))
    }

    /// Ready when nothing is left to send.
    pub fn poll_send(&self, context: &mut Context) -> Poll<io::Result<()>> {
        let (outbox, socket) = (&mut *self.outbox.borrow_mut(), &mut *self.socket.borrow_mut());
        loop {
            self.charge.borrow_mut().set(outbox.bytes.len());
            if outbox.rest().is_empty() {
                return Pin::new(socket).poll_flush(context);
            }
            let count = ready!(Pin::new(&mut *socket).poll_write(context, outbox.rest()))?;
            outbox.advance(count);
            self.flow.sending.moved(count);
            self.flow.last_active.set(Instant::now());
        }
    }

    /// Whether h2 has waited for the socket since the last such call.
    pub fn take_refusal(&self) -> bool {
        self.has_refused.take()
    }

    /// Whether the client has left so much unread that nothing more should be made for it.
    pub fn is_backed_up(&self) -> bool {
        self.outbox.borrow().bytes.len() >= UNSENT_BYTES_MAX
    }

    /// Closing a socket that has unread bytes resets it, and takes the last replies with it.
    /// So say goodbye first, and read until the client falls silent.
    pub async fn shut_down(&self) {
        let _ = poll_fn(|context| self.poll_send(context)).await;
        let _ = poll_fn(|context| self.socket.borrow_mut().poll_goodbye(context)).await;
        let _ = self.socket.borrow().socket().shut_down();
        let read = || {
            poll_fn(|context| Pin::new(&mut *self.socket.borrow_mut()).poll_read(context, &mut [0; 16 << 10]))
        };
        let silence = async || {
            rmq_runtime::sleep(SILENCE).await;
            Ok(0)
        };
        while matches!(read().or(silence()).await, Ok(1..)) {
            rmq_runtime::yield_now().await;
        }
    }
}

impl tokio::io::AsyncRead for &Transport<'_> {
    /// It needs no waker: the task that fills the inbox polls h2 next.
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context,
        out: &mut tokio::io::ReadBuf,
    ) -> Poll<io::Result<()>> {
        let inbox = &mut *self.inbox.borrow_mut();
        if inbox.rest().is_empty() {
            return Poll::Pending;
        }
        let count = inbox.rest().len().min(out.remaining());
        out.put_slice(&inbox.rest()[..count]);
        inbox.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl tokio::io::AsyncWrite for &Transport<'_> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if self.is_backed_up() && self.poll_send(context)?.is_pending() {
            self.has_refused.set(true);
            return Poll::Pending;
        }
        let out = &mut self.outbox.borrow_mut().bytes;
        let mut count = 0;
        for slice in slices {
            let taken = &slice[..slice.len().min(UNSENT_BYTES_MAX - count)];
            out.extend_from_slice(taken);
            count += taken.len();
        }
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// The connection's task sends before it next waits.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
