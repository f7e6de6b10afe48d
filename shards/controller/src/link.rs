//! A Remoting connection on the control thread.

use std::io;

use rmq_wire::frame::{self, Frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const READ_BYTES: usize = 512;

/// Both calls may be cancelled and made again without losing a byte.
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
        loop {
            let length = frame::length(&self.input, self.frame_bytes_max).map_err(io::Error::other)?;
            if let Some(bytes) = length.and_then(|length| self.input.get(..length)) {
                let frame = Frame::decode(bytes).map_err(io::Error::other)?.into_owned();
                self.input.drain(..bytes.len());
                return Ok(frame);
            }
            self.input.reserve(READ_BYTES);
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
            }
        }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        while self.written < self.output.len() {
            self.written += self.stream.write(&self.output[self.written..]).await?;
        }
        (self.output, self.written) = (Vec::new(), 0);
        Ok(())
    }
}
