//! A socket, with or without TLS, as h2 sees it: bytes in memory. So one read serves many calls, and all that
//! they answer leaves in one write and few TLS records.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncWrite, FutureExt};
use glommio::net::TcpStream;
use rustls::ServerConnection;

use super::Security;
use super::flow::Flow;
use crate::memory::Charge;

/// Past this, h2 waits for the socket. It then reads no more either.
const UNSENT_BYTES_MAX: usize = 256 << 10;
const TLS_HANDSHAKE: u8 = 0x16;
const SILENCE: Duration = Duration::from_millis(50);

pub(super) struct Transport<'a> {
    flow: &'a Flow,
    socket: RefCell<TcpStream>,
    /// Until the first byte has come.
    security: RefCell<Option<Security>>,
    tls: RefCell<Option<Box<ServerConnection>>>,
    inbox: RefCell<Buffer>,
    /// Not yet encrypted.
    plain: RefCell<Vec<u8>>,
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
    pub fn new(flow: &'a Flow, socket: std::net::TcpStream, security: Security) -> Self {
        Self {
            flow,
            // SAFETY: the descriptor is an open TCP socket, and `into_raw_fd` has given up its ownership.
            socket: RefCell::new(unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) }),
            security: RefCell::new(Some(security)),
            tls: RefCell::default(),
            inbox: RefCell::default(),
            plain: RefCell::default(),
            outbox: RefCell::default(),
            charge: RefCell::new(flow.replies.charge(0)),
        }
    }

    pub fn has_heard(&self) -> bool {
        self.security.borrow().is_none()
    }

    /// Whether h2 has taken all that was read.
    pub fn is_drained(&self) -> bool {
        self.inbox.borrow().rest().is_empty()
    }

    /// Makes one read through `buffer`, and gives its size: 0 if the client has gone. An error is the client's fault.
    pub fn poll_receive(&self, context: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut *self.socket.borrow_mut()).poll_read(context, buffer)).unwrap_or(0);
        self.flow.receiving.moved(count);
        self.flow.last_active.set(Instant::now());
        Poll::Ready(if count == 0 { Ok(0) } else { self.take_in(&buffer[..count]).map(|()| count) })
    }

    fn take_in(&self, mut bytes: &[u8]) -> io::Result<()> {
        let (tls, inbox) = (&mut *self.tls.borrow_mut(), &mut self.inbox.borrow_mut().bytes);
        match (self.security.take(), bytes[0] == TLS_HANDSHAKE) {
            (Some(Security::Either(config) | Security::Tls(config)), true) => {
                *tls = Some(config.accept().map_err(io::Error::other)?);
            }
            (Some(Security::Cleartext), true) => {
                return Err(io::Error::other("it speaks TLS, and grpcTlsMode is disabled"));
            }
            (Some(Security::Tls(_)), false) => {
                return Err(io::Error::other("it does not speak TLS, and grpcTlsMode is enforcing"));
            }
            _ => {}
        }
        let Some(tls) = tls else {
            inbox.extend_from_slice(bytes);
            return Ok(());
        };
        inbox.reserve(bytes.len());
        while !bytes.is_empty() && tls.read_tls(&mut bytes)? > 0 {
            let state =
                tls.process_new_packets().map_err(|error| io::Error::other(format!("TLS: {error}")))?;
            let start = inbox.len();
            inbox.resize(start + state.plaintext_bytes_to_read(), 0);
            tls.reader().read_exact(&mut inbox[start..])?;
        }
        Ok(())
    }

    /// Ready when nothing is left to send.
    pub fn poll_send(&self, context: &mut Context) -> Poll<io::Result<()>> {
        let outbox = &mut *self.outbox.borrow_mut();
        if let Some(tls) = &mut *self.tls.borrow_mut() {
            let plain = self.plain.take();
            outbox.bytes.reserve(plain.len() + plain.len() / 256);
            tls.writer().write_all(&plain)?;
            while tls.wants_write() {
                tls.write_tls(&mut outbox.bytes)?;
            }
        }
        loop {
            self.charge.borrow_mut().set(outbox.bytes.len());
            if outbox.rest().is_empty() {
                return Poll::Ready(Ok(()));
            }
            let count = ready!(Pin::new(&mut *self.socket.borrow_mut()).poll_write(context, outbox.rest()))?;
            outbox.advance(count);
            self.flow.sending.moved(count);
            self.flow.last_active.set(Instant::now());
        }
    }

    /// Whether the client has left so much unread that nothing more should be made for it.
    pub fn is_backed_up(&self) -> bool {
        self.outbox.borrow().bytes.len() + self.plain.borrow().len() >= UNSENT_BYTES_MAX
    }

    /// Closing a socket that has unread bytes resets it, and takes the last replies with it.
    /// So say goodbye first, and read until the client falls silent.
    pub async fn shut_down(&self) {
        if let Some(tls) = &mut *self.tls.borrow_mut() {
            tls.send_close_notify();
        }
        let _ = poll_fn(|context| self.poll_send(context)).await;
        let _ = poll_fn(|context| self.socket.borrow().poll_shutdown(context, Shutdown::Write)).await;
        let read = || {
            poll_fn(|context| Pin::new(&mut *self.socket.borrow_mut()).poll_read(context, &mut [0; 16 << 10]))
        };
        let silence = async || {
            rmq_clock::sleep(SILENCE).await;
            Ok(0)
        };
        while matches!(read().or(silence()).await, Ok(1..)) {
            rmq_clock::yield_now().await;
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
        if self.is_backed_up() {
            ready!(self.poll_send(context))?;
        }
        let (mut plain, mut outbox) = (self.plain.borrow_mut(), self.outbox.borrow_mut());
        let out = if self.tls.borrow().is_some() { &mut *plain } else { &mut outbox.bytes };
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
