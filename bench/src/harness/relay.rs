//! A TCP relay that delays every byte, as a long cable would, without limiting how many are on the way.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// In each direction of a connection. With more on the way, the relay stops reading.
const RING_BYTES: usize = 4 << 20;

/// Dropping it closes the port. A connection lasts until one of its ends closes.
pub struct Relay {
    listener: Arc<TcpListener>,
    carried: Arc<AtomicU64>,
}

impl Relay {
    /// `delay` applies in each direction.
    pub fn start(from: SocketAddr, to: SocketAddr, delay: Duration) -> Result<Self> {
        let listener = TcpListener::bind(from).with_context(|| format!("cannot relay from {from}"))?;
        let relay = Self { listener: Arc::new(listener), carried: Arc::default() };
        let (listener, carried) = (relay.listener.clone(), relay.carried.clone());
        thread::spawn(move || {
            while let Ok((near, _)) = listener.accept() {
                // If the far end is not there, the near one sees its connection close.
                let _ = join(near, to, delay, &carried);
            }
        });
        Ok(relay)
    }

    /// In both directions.
    pub fn carried_bytes(&self) -> u64 {
        self.carried.load(Ordering::Relaxed)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // Makes `accept` fail, which ends its thread.
        let socket = self.listener.try_clone().map(|listener| TcpStream::from(OwnedFd::from(listener)));
        let _ = socket.and_then(|socket| socket.shutdown(Shutdown::Read));
    }
}

fn join(near: TcpStream, to: SocketAddr, delay: Duration, carried: &Arc<AtomicU64>) -> io::Result<()> {
    let far = TcpStream::connect(to)?;
    for (input, output) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
        output.set_nodelay(true)?;
        let carried = carried.clone();
        thread::spawn(move || {
            let ended = carry(&input, &output, delay, &carried);
            let _ = output.shutdown(if ended.is_ok() { Shutdown::Write } else { Shutdown::Both });
        });
    }
    Ok(())
}

/// Returns once the input has ended and all of it is written.
fn carry(
    mut input: &TcpStream,
    mut output: &TcpStream,
    delay: Duration,
    carried: &AtomicU64,
) -> io::Result<()> {
    let (mut ring, mut is_open) = (vec![0; RING_BYTES], true);
    let mut waiting: VecDeque<(Range<usize>, Instant)> = VecDeque::new();
    while is_open || !waiting.is_empty() {
        let room = room(waiting.front().zip(waiting.back()).map(|(old, new)| (old.0.start, new.0.end)));
        let until_due = waiting.front().map(|(_, due)| due.saturating_duration_since(Instant::now()));
        if !is_open || room.is_empty() {
            thread::sleep(until_due.unwrap_or_default());
        } else if until_due.map_or(Ok(true), |limit| becomes_readable(input, limit))? {
            match input.read(&mut ring[room.clone()])? {
                0 => is_open = false,
                count => waiting.push_back((room.start..room.start + count, Instant::now() + delay)),
            }
        }
        while let Some((bytes, _)) = waiting.pop_front_if(|(_, due)| *due <= Instant::now()) {
            carried.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            output.write_all(&ring[bytes])?;
        }
    }
    Ok(())
}

/// The free stretch to read into. `used` is where the oldest waiting byte is, and where the newest ends.
fn room(used: Option<(usize, usize)>) -> Range<usize> {
    match used {
        None => 0..RING_BYTES,
        Some((start, end)) if end <= start => end..start,
        Some((start, RING_BYTES)) => 0..start,
        Some((_, end)) => end..RING_BYTES,
    }
}

fn becomes_readable(stream: &TcpStream, limit: Duration) -> io::Result<bool> {
    let limit = Timespec::try_from(limit).map_err(io::Error::other)?;
    match poll(&mut [PollFd::new(stream, PollFlags::IN)], Some(&limit)) {
        Err(rustix::io::Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::process::loopback;

    /// A relay to a server that sends everything back, and a connection through it.
    fn echo_behind_relay(delay: Duration) -> (Relay, TcpStream) {
        let echo = TcpListener::bind(loopback(0)).unwrap();
        let relay = Relay::start(loopback(0), echo.local_addr().unwrap(), delay).unwrap();
        thread::spawn(move || {
            let (stream, _) = echo.accept()?;
            io::copy(&mut &stream, &mut &stream)
        });
        let stream = TcpStream::connect(relay.listener.local_addr().unwrap()).unwrap();
        (relay, stream)
    }

    #[test]
    fn more_than_the_ring_holds_arrives_whole_and_in_order_and_then_the_end() {
        let mut sent = vec![0; 3 * RING_BYTES + 17];
        fastrand::Rng::with_seed(7).fill(&mut sent);
        for delay_ms in [0, 2, 50] {
            let (relay, stream) = echo_behind_relay(Duration::from_millis(delay_ms));
            let mut received = Vec::new();
            thread::scope(|scope| {
                scope.spawn(|| {
                    (&stream).write_all(&sent).unwrap();
                    stream.shutdown(Shutdown::Write).unwrap();
                });
                (&stream).read_to_end(&mut received).unwrap();
            });
            assert!(received == sent, "with {delay_ms} ms");
            assert_eq!(relay.carried_bytes(), 2 * sent.len() as u64);
        }
    }

    #[test]
    fn a_byte_is_held_in_each_direction() {
        let delay = Duration::from_millis(40);
        let (_relay, mut stream) = echo_behind_relay(delay);
        let started = Instant::now();
        stream.write_all(b"x").unwrap();
        stream.read_exact(&mut [0]).unwrap();
        // Load can only lengthen this.
        assert!(started.elapsed() >= 2 * delay);
    }

    #[test]
    fn reading_never_overwrites_bytes_that_wait() {
        assert_eq!(room(Some((10, 20))), 20..RING_BYTES);
        assert_eq!(room(Some((10, RING_BYTES))), 0..10);
        assert_eq!(room(Some((10, 4))), 4..10);
        assert!(room(Some((10, 10))).is_empty());
        assert!(room(Some((0, RING_BYTES))).is_empty());
    }
}
