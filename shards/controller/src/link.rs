//! A Remoting connection on tokio.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Poll, ready};

use futures_lite::{AsyncRead, AsyncWriteExt};
use rmq_guard::tls::{Secured, Tls};
use rmq_guard::{NODE_MAGIC, Perimeter};
use rmq_wire::frame::{self, Frame};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

const READ_BYTES: usize = 512;
/// So that little of the next frame is buffered with a large one.
const READ_BYTES_MAX: usize = 8 << 10;
/// The buffer that a large frame leaves behind.
const KEPT_BYTES: usize = 4 << 10;

/// Every call may be cancelled and made again without losing a byte.
pub struct Link {
    stream: Secured<Compat<TcpStream>>,
    pub frame_bytes_max: usize,
    input: Vec<u8>,
    /// Append frames here, then call [`flush`](Self::flush).
    pub output: Vec<u8>,
    written: usize,
}

impl Link {
    pub fn accept(socket: TcpStream, tls: &Tls, frame_bytes_max: usize) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self::over(tls.accept(socket.compat()), frame_bytes_max))
    }

    pub async fn dial(socket: TcpStream, tls: &Tls, frame_bytes_max: usize) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self::over(tls.dial(socket.compat()).await?, frame_bytes_max))
    }

    fn over(stream: Secured<Compat<TcpStream>>, frame_bytes_max: usize) -> Self {
        Self { stream, frame_bytes_max, input: Vec::new(), output: Vec::new(), written: 0 }
    }

    /// Before the first frame. It cannot be made again once it is cancelled.
    pub(crate) async fn prove(&mut self, perimeter: &Perimeter) -> io::Result<()> {
        perimeter.prove(&mut self.stream).await
    }

    /// The other side of that. Says whether the caller counts as a node, as all do while nodes have no secret.
    pub(crate) async fn challenge(&mut self, perimeter: &Perimeter) -> io::Result<bool> {
        while self.input.len() < NODE_MAGIC.len() && NODE_MAGIC.starts_with(&self.input) {
            self.fill().await?;
        }
        if !self.input.starts_with(&NODE_MAGIC) {
            return Ok(perimeter.node.is_none());
        }
        perimeter.challenge(&std::mem::take(&mut self.input), &mut self.stream).await.map(|()| true)
    }

    pub async fn read(&mut self) -> io::Result<Frame<'static>> {
        let length = self.next_length().await?;
        while self.input.len() < length {
            self.fill().await?;
        }
        let frame = Frame::decode(&self.input[..length]).map_err(io::Error::other)?.into_owned();
        self.input.drain(..length);
        self.input.shrink_to(KEPT_BYTES);
        Ok(frame)
    }

    /// The length of the frame that [`read`](Self::read) will give, before the rest of it is buffered.
    pub async fn next_length(&mut self) -> io::Result<usize> {
        loop {
            match frame::length(&self.input, self.frame_bytes_max).map_err(io::Error::other)? {
                Some(length) => return Ok(length),
                None => self.fill().await?,
            }
        }
    }

    async fn fill(&mut self) -> io::Result<()> {
        let read = poll_fn(|context| {
            let buffer = &mut [0; READ_BYTES_MAX][..self.input.len().clamp(READ_BYTES, READ_BYTES_MAX)];
            let count = ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
            self.input.extend_from_slice(&buffer[..count]);
            Poll::Ready(io::Result::Ok(count))
        });
        if read.await? == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        while self.written < self.output.len() {
            self.written += self.stream.write(&self.output[self.written..]).await?;
        }
        (self.output, self.written) = (Vec::new(), 0);
        self.stream.flush().await
    }
}
