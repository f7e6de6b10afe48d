//! One socket, with replies matched to their requests.

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use futures_lite::io::AssertAsync;
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use rmq_guard::access::Credentials;
use rmq_guard::tls::{Secured, Tls};
use rmq_wire::frame::{self, Encoding, FRAME_BYTES_MAX, Frame, FrameWriter};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{Error, Request, Result};

/// When the caller does not read the server's requests, the oldest beyond this many are dropped.
const SERVER_REQUESTS_MAX: usize = 1024;
const READ_BYTES: usize = 64 << 10;

pub type Reply = Frame<'static>;

/// Names a request whose reply has not been taken yet. It holds the frame's `opaque`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub i32);

/// What a server may ask of its clients. The default is cleartext, and no user.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub tls: Tls,
    pub credentials: Option<Credentials>,
}

/// Its socket blocks, so its futures are ready at once.
struct Stream(Secured<AssertAsync<TcpStream>>);

impl Stream {
    fn socket(&self) -> &TcpStream {
        self.0.socket().get_ref()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.socket().fmt(formatter)
    }
}

#[derive(Debug)]
pub struct Connection {
    stream: Stream,
    credentials: Option<Credentials>,
    encoding: Encoding,
    timeout: Duration,
    last_opaque: i32,
    input: Vec<u8>,
    /// How much of `input` has been decoded.
    input_start: usize,
    awaited: HashSet<Ticket>,
    replies: VecDeque<Reply>,
    server_requests: VecDeque<Frame<'static>>,
}

impl Connection {
    /// Connects to `host:port`. `timeout` also bounds each later write and each wait for a reply.
    pub fn connect(address: &str, timeout: Duration) -> Result<Self> {
        Self::connect_with(address, timeout, &Access::default())
    }

    pub fn connect_with(address: &str, timeout: Duration, access: &Access) -> Result<Self> {
        let stream =
            open(address, timeout).and_then(|socket| block_on(access.tls.dial(AssertAsync::new(socket))));
        Ok(Self {
            stream: Stream(stream.map_err(|cause| Error::Connect { address: address.to_owned(), cause })?),
            credentials: access.credentials.clone(),
            encoding: Encoding::Json,
            timeout,
            last_opaque: 0,
            input: Vec::new(),
            input_start: 0,
            awaited: HashSet::new(),
            replies: VecDeque::new(),
            server_requests: VecDeque::new(),
        })
    }

    /// How later requests' headers are written. Both encodings are always read.
    pub fn set_encoding(&mut self, encoding: Encoding) {
        self.encoding = encoding;
    }

    /// How long later calls wait for a reply.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Sends a request and returns its reply, whatever the response code.
    pub fn call(&mut self, request: &Request) -> Result<Reply> {
        self.call_held(request, Duration::ZERO)
    }

    /// For a request that the server may hold for `hold`.
    pub(crate) fn call_held(&mut self, request: &Request, hold: Duration) -> Result<Reply> {
        let ticket = self.submit(request)?;
        let reply = self.receive_within(ticket, self.timeout + hold);
        self.awaited.remove(&ticket);
        reply
    }

    /// Sends a request without waiting. Nothing is read meanwhile, so keep the number in flight
    /// bounded: a server stops reading from a client that does not take its replies.
    pub fn submit(&mut self, request: &Request) -> Result<Ticket> {
        let ticket = self.write(request, false)?;
        self.awaited.insert(ticket);
        Ok(ticket)
    }

    /// Sends a request that gets no reply.
    pub fn one_way(&mut self, request: &Request) -> Result<()> {
        self.write(request, true).map(drop)
    }

    /// Waits for one request's reply, and keeps those that come before it.
    pub fn receive(&mut self, ticket: Ticket) -> Result<Reply> {
        self.receive_within(ticket, self.timeout)
    }

    /// Waits for the next reply to any submitted request.
    pub fn receive_any(&mut self) -> Result<(Ticket, Reply)> {
        let reply = self.read_until(self.timeout, |this| this.replies.pop_front())?;
        Ok((Ticket(reply.opaque), reply))
    }

    /// The next request from the server, such as a rebalance notice, or `None` if none comes in time.
    pub fn server_request(&mut self, wait: Duration) -> Result<Option<Frame<'static>>> {
        match self.read_until(wait, |this| this.server_requests.pop_front()) {
            Err(Error::Timeout(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Whether the server has closed the connection, as it does with an idle one. This does not wait.
    pub fn is_closed(&self) -> bool {
        // A peek would take TLS's farewell for data.
        let mut watched = [PollFd::new(self.stream.socket(), PollFlags::RDHUP)];
        poll(&mut watched, Some(&Timespec::default())).is_ok_and(|count| count > 0)
    }

    fn receive_within(&mut self, ticket: Ticket, wait: Duration) -> Result<Reply> {
        self.read_until(wait, |this| {
            let index = this.replies.iter().position(|reply| reply.opaque == ticket.0)?;
            this.replies.remove(index)
        })
    }

    fn write(&mut self, request: &Request, one_way: bool) -> Result<Ticket> {
        request.check_size()?;
        self.last_opaque = self.last_opaque.wrapping_add(1);
        let mut bytes = Vec::with_capacity(512 + request.body.len());
        let open = if one_way { FrameWriter::one_way } else { FrameWriter::request };
        let signed = self.credentials.as_ref().map(|credentials| request.clone().signed(credentials));
        signed.as_ref().unwrap_or(request).write(open(
            &mut bytes,
            self.encoding,
            request.code,
            self.last_opaque,
        ));
        let stream = &mut self.stream.0;
        if let Err(error) = block_on(stream.write_all(&bytes)).and_then(|()| block_on(stream.flush())) {
            // Part of a frame may have left, so nothing more can follow it.
            let _ = self.stream.socket().shutdown(Shutdown::Write);
            return Err(Error::Io(error));
        }
        Ok(Ticket(self.last_opaque))
    }

    fn read_until<T>(&mut self, wait: Duration, mut take: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        let start = Instant::now();
        loop {
            if let Some(found) = take(self) {
                return Ok(found);
            }
            if self.decode_frame()? {
                continue;
            }
            let left = wait.saturating_sub(start.elapsed());
            if left.is_zero() {
                return Err(Error::Timeout(wait));
            }
            self.fill(left)?;
        }
    }

    /// Files the next frame, if the whole of it has arrived.
    fn decode_frame(&mut self) -> Result<bool> {
        let input = &self.input[self.input_start..];
        let length = frame::length(input, FRAME_BYTES_MAX).map_err(Error::Frame)?;
        let Some(bytes) = length.and_then(|length| input.get(..length)) else {
            return Ok(false);
        };
        let frame = Frame::decode(bytes).map_err(Error::Frame)?;
        if !frame.is_response() {
            if self.server_requests.len() == SERVER_REQUESTS_MAX {
                self.server_requests.pop_front();
            }
            self.server_requests.push_back(frame.into_owned());
        } else if self.awaited.remove(&Ticket(frame.opaque)) {
            self.replies.push_back(frame.into_owned());
        }
        self.input_start += bytes.len();
        Ok(true)
    }

    fn fill(&mut self, wait: Duration) -> Result<()> {
        self.input.drain(..std::mem::take(&mut self.input_start));
        self.stream.socket().set_read_timeout(Some(wait)).map_err(Error::Io)?;
        let mut chunk = [0; READ_BYTES];
        match block_on(self.stream.0.read(&mut chunk)) {
            Ok(0) => return Err(Error::Closed),
            Ok(count) => self.input.extend_from_slice(&chunk[..count]),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) if error.kind() == ErrorKind::ConnectionReset => return Err(Error::Closed),
            Err(error) => return Err(Error::Io(error)),
        }
        Ok(())
    }
}

fn open(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut stream = Err(io::Error::new(ErrorKind::NotFound, "the name has no address"));
    for candidate in address.to_socket_addrs()? {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
    }
    let stream = stream?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}
