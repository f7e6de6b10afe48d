//! TCP. The ring only says when a socket is ready, and the bytes move in a plain call. So a quiet connection holds
//! no buffer, and one that is not being read holds its sender back.

use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_lite::{AsyncRead, AsyncWrite, FutureExt};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::ring::Operation;
use crate::runtime::on_core;

const SEND: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// It wakes the task that read last, and the one that wrote last.
pub struct TcpStream {
    /// Present while the socket is known to have nothing to read.
    readable: Option<Operation<()>>,
    /// Present while it is known to be full.
    writable: Option<Operation<()>>,
    socket: std::net::TcpStream,
}

impl From<std::net::TcpStream> for TcpStream {
    fn from(socket: std::net::TcpStream) -> Self {
        Self { readable: None, writable: None, socket }
    }
}

impl TcpStream {
    /// With `TCP_NODELAY`.
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = std::net::TcpStream::from(net::socket_with(family, SocketType::STREAM, flags, None)?);
        socket.set_nodelay(true)?;
        match net::connect(&socket, &address) {
            Err(Errno::INPROGRESS) => drop(watch(&socket, libc::POLLOUT).await.0?),
            connected => connected?,
        }
        socket.take_error()?.map_or(Ok(socket.into()), Err)
    }

    /// Says that nothing more will be written.
    pub fn shut_down(&self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Write)
    }

    /// Ends both directions. What has arrived can still be read.
    pub fn hang_up(&self) {
        // It fails only on a socket that has ended already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn watch(socket: &std::net::TcpStream, events: libc::c_short) -> Operation<()> {
    on_core(|core| core.ring.poll(socket.as_raw_fd(), events))
}

/// Tries `call` whenever the socket may be ready for it.
#[inline]
fn attempt(
    socket: &std::net::TcpStream,
    (wait, events): (&mut Option<Operation<()>>, libc::c_short),
    context: &mut Context,
    mut call: impl FnMut() -> rustix::io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        let mut is_false_alarm = false;
        if let Some(operation) = wait {
            let (outcome, ()) = ready!(operation.poll(context));
            *wait = None;
            is_false_alarm = match outcome {
                Ok(seen) => seen as libc::c_short & events == 0,
                Err(error) if error.raw_os_error() == Some(libc::ETIME) => false,
                Err(error) => return Poll::Ready(Err(error)),
            };
        }
        match call() {
            // Once the peer has shut its side down, the kernel ends every poll at once, whatever it asks for.
            Err(Errno::WOULDBLOCK) if is_false_alarm => *wait = Some(on_core(|core| core.ring.pause())),
            Err(Errno::WOULDBLOCK) => *wait = Some(watch(socket, events)),
            Err(Errno::INTR) => {}
            outcome => return Poll::Ready(Ok(outcome?)),
        }
    }
}

impl AsyncRead for TcpStream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let Self { socket, readable, .. } = self.get_mut();
        let receive = || net::recv(&*socket, &mut *buffer, RecvFlags::DONTWAIT).map(|(count, _)| count);
        let count = ready!(attempt(socket, (readable, libc::POLLIN), context, receive))?;
        // A short read has emptied the socket, so the next would be wasted.
        if (1..buffer.len()).contains(&count) {
            *readable = Some(watch(socket, libc::POLLIN));
        }
        Poll::Ready(Ok(count))
    }
}

impl AsyncWrite for TcpStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { socket, writable, .. } = self.get_mut();
        attempt(socket, (writable, libc::POLLOUT), context, || net::send(&*socket, bytes, SEND))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, writable, .. } = self.get_mut();
        let send = || net::sendmsg(&*socket, slices, &mut Default::default(), SEND);
        attempt(socket, (writable, libc::POLLOUT), context, send)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.shut_down())
    }
}
