//! A Remoting connection on tokio.

use std::io;

use rmq_wire::frame::{self, Frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const READ_BYTES: usize = 512;
/// So that little of the next frame is buffered with a large one.
const READ_BYTES_MAX: usize = 8 << 10;
/// The buffer that a large frame leaves behind.
const KEPT_BYTES: usize = 4 << 10;

/// Every call may be cancelled and made again without losing a byte.
pub struct Link {
    stream: TcpStream,
    pub frame_bytes_max: usize,
    input: Vec<u8>,
    /// Append frames here, then call [`flush`](Self::flush).
    pub output: Vec<u8>,
    written: usize,
}

impl Link {
    pub fn new(stream: TcpStream, frame_bytes_max: usize) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream, frame_bytes_max, input: Vec::new(), output: Vec::new(), written: 0 })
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
        self.input.reserve(READ_BYTES);
        let bytes_max = self.input.len().clamp(READ_BYTES, READ_BYTES_MAX) as u64;
        if (&mut self.stream).take(bytes_max).read_buf(&mut self.input).await? == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        while self.written < self.output.len() {
            self.written += self.stream.write(&self.output[self.written..]).await?;
        }
        (self.output, self.written) = (Vec::new(), 0);
        Ok(())
    }
}
