//! Non-blocking connections, and the sleep that waits for them.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroU64;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::Target;
use super::reply::{Reply, frame_bytes};
use super::shield::{Security, Shield};
use crate::interrupt;

/// How long a broker may leave every request unanswered.
pub const SILENCE_MAX: Duration = Duration::from_secs(30);
/// How long messages that are owed may fail to come. It outlasts a long poll, in case the broker missed
/// a wake-up. Tests that lose messages on purpose wait for less.
pub const PATIENCE: Duration = Duration::from_secs(if cfg!(test) { 2 } else { 21 });
const SLEEP_MAX_NS: u64 = 100_000_000;

/// The socket blocks.
pub fn connect(address: SocketAddr, security: &Security) -> Result<(TcpStream, Shield)> {
    let mut stream = TcpStream::connect_timeout(&address, Duration::from_secs(10))
        .with_context(|| format!("cannot connect to a broker at {address}"))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(SILENCE_MAX))?;
    let shield = Shield::raise(security, &mut stream)?;
    Ok((stream, shield))
}

/// Nanoseconds since the timed part began.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now_ns(self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }
}

pub struct Poller {
    epoll: OwnedFd,
    last_event: Instant,
}

/// The connections that a wait found ready.
#[derive(Default)]
pub struct Ready(Vec<epoll::Event>);

impl Ready {
    pub fn new() -> Self {
        Self(Vec::with_capacity(256))
    }

    pub fn tokens(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|event| event.data.u64() as usize)
    }
}

impl Poller {
    pub fn new() -> Result<Self> {
        // By default the kernel may oversleep by 50 µs, which would count as the broker's latency.
        rustix::thread::set_current_timer_slack(NonZeroU64::new(1))?;
        Ok(Self { epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, last_event: Instant::now() })
    }

    /// Sleeps until a connection is ready, or for at most `timeout_ns`.
    pub fn wait(&mut self, ready: &mut Ready, timeout_ns: u64) -> Result<()> {
        let timeout = Timespec { tv_sec: 0, tv_nsec: timeout_ns.min(SLEEP_MAX_NS) as _ };
        ready.0.clear();
        match epoll::wait(&self.epoll, spare_capacity(&mut ready.0), Some(&timeout)) {
            Ok(0) | Err(rustix::io::Errno::INTR) => ensure!(
                self.last_event.elapsed() < SILENCE_MAX,
                "the broker has answered nothing for {} s",
                SILENCE_MAX.as_secs()
            ),
            Ok(_) => self.last_event = Instant::now(),
            Err(error) => {
                return Err(error).context("cannot wait for sockets (Linux 5.11 or later is needed)");
            }
        }
        interrupt::check()
    }

    /// Says that the broker owes no answer just now.
    pub fn excuse_silence(&mut self) {
        self.last_event = Instant::now();
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        // Brokers that are started later would inherit the slack.
        let _ = rustix::thread::set_current_timer_slack(None);
    }
}

pub struct Connection {
    stream: TcpStream,
    token: EventData,
    /// Requests are encoded straight into this, and leave in one write.
    pub output: Vec<u8>,
    shield: Shield,
    /// So much of `output` is as it goes over the wire.
    sealed: usize,
    unsealed: Vec<u8>,
    written: usize,
    awaits_room: bool,
    input: Vec<u8>,
    filled: usize,
}

impl Connection {
    pub fn open(address: SocketAddr, poller: &Poller, token: usize, input_bytes: usize) -> Result<Self> {
        Self::watch(connect(address, &Security::default())?, poller, token, input_bytes)
    }

    /// For Remoting, with the target's security.
    pub fn to(target: &Target, poller: &Poller, token: usize, input_bytes: usize) -> Result<Self> {
        Self::watch(connect(target.address, &target.security)?, poller, token, input_bytes)
    }

    pub fn watch(
        (stream, shield): (TcpStream, Shield),
        poller: &Poller,
        token: usize,
        input_bytes: usize,
    ) -> Result<Self> {
        stream.set_nonblocking(true)?;
        let token = EventData::new_u64(token as u64);
        epoll::add(&poller.epoll, &stream, token, EventFlags::IN)?;
        let (input, output, unsealed) = (vec![0; input_bytes], Vec::new(), Vec::new());
        Ok(Self {
            stream,
            token,
            output,
            shield,
            sealed: 0,
            unsealed,
            written: 0,
            awaits_room: false,
            input,
            filled: 0,
        })
    }

    /// Writes what the socket takes. If some is left, the poller reports when there is room.
    pub fn flush(&mut self, poller: &Poller) -> Result<()> {
        if self.output.is_empty() {
            return Ok(());
        }
        if !self.shield.is_bare() {
            self.unsealed.clear();
            self.unsealed.extend_from_slice(&self.output[self.sealed..]);
            self.output.truncate(self.sealed);
            self.shield.seal(&self.unsealed, &mut self.output)?;
        }
        match self.stream.write(&self.output[self.written..]) {
            Ok(count) => self.written += count,
            Err(error) if is_transient(&error) => {}
            Err(error) => return Err(error).context("the connection to the broker failed"),
        }
        if self.written >= self.output.len() - self.written {
            self.output.drain(..self.written);
            self.written = 0;
        }
        self.sealed = self.output.len();
        if self.awaits_room == self.output.is_empty() {
            self.awaits_room = !self.awaits_room;
            let flags = if self.awaits_room { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
            epoll::modify(&poller.epoll, &self.stream, self.token, flags)?;
        }
        Ok(())
    }

    /// Reads once, and hands each whole reply to `handle` with the time at which it was read.
    pub fn receive(&mut self, clock: Clock, mut handle: impl FnMut(Reply, u64) -> Result<()>) -> Result<()> {
        loop {
            self.receive_frames(clock, frame_bytes, |frame, now_ns| {
                Reply::parse(&frame[4..])?.map_or(Ok(()), |reply| handle(reply, now_ns))
            })?;
            if !self.shield.holds_back() {
                return Ok(());
            }
        }
    }

    /// The same for any protocol in which a frame's first four bytes give its size.
    pub fn receive_frames(
        &mut self,
        clock: Clock,
        frame_bytes: impl Fn([u8; 4]) -> Result<usize>,
        mut handle: impl FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<()> {
        match self.shield.read(&mut self.stream, &mut self.input[self.filled..]) {
            Ok(0) => bail!("the broker closed the connection"),
            Ok(count) => self.filled += count,
            Err(error) if is_transient(&error) => return Ok(()),
            Err(error) => return Err(error).context("the connection to the broker failed"),
        }
        let now_ns = clock.now_ns();
        let mut start = 0;
        while let Some(prefix) = self.input[start..self.filled].first_chunk() {
            let size = frame_bytes(*prefix)?;
            if size > self.filled - start {
                self.input.resize(size.max(self.input.len()), 0);
                break;
            }
            handle(&self.input[start..start + size], now_ns)?;
            start += size;
        }
        if start > 0 {
            self.input.copy_within(start..self.filled, 0);
            self.filled -= start;
        }
        Ok(())
    }
}

fn is_transient(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
