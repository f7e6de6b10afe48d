//! Asks a broker's HTTP port what Prometheus and the console ask, while a load runs.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::latency::Latency;

pub const SCRAPE: &str = "/metrics";
/// What the console's first page polls. It asks for the last two less often than they are asked for here.
pub const CONSOLE_POLL: [&str; 3] = ["/api/v1/overview", "/api/v1/groups?limit=5", "/api/v1/cluster"];
const TIMEOUT: Duration = Duration::from_secs(30);

/// Of rounds, each of which asks for every path in turn.
#[derive(Default)]
pub struct Looks {
    pub times: Latency,
    /// Of the last round.
    pub bytes: u64,
}

impl Looks {
    pub fn once(&mut self, address: SocketAddr, paths: &[String]) -> Result<()> {
        let started = Instant::now();
        let fetch =
            |path: &String| fetch(address, path, &mut io::sink()).with_context(|| format!("GET {path}"));
        self.bytes = paths.iter().map(fetch).sum::<Result<u64>>()?;
        self.times.record(started.elapsed().as_nanos() as u64);
        Ok(())
    }

    /// Looks once a `period` while `work` runs, and at least once. With no paths it only runs `work`.
    pub fn during<T>(
        &mut self,
        (address, paths): (SocketAddr, &[String]),
        period: Duration,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if paths.is_empty() {
            return work();
        }
        let (working, ended) = mpsc::channel::<()>();
        let look = move || {
            stand_back()?;
            let mut next = Instant::now() + period / 2;
            let _ = ended.recv_timeout(period / 2);
            loop {
                self.once(address, paths)?;
                next += period;
                if ended.recv_timeout(next.saturating_duration_since(Instant::now()))
                    != Err(RecvTimeoutError::Timeout)
                {
                    return anyhow::Ok(());
                }
            }
        };
        std::thread::scope(|scope| {
            let (looker, outcome) = (scope.spawn(look), work());
            drop(working);
            looker.join().expect("the watcher has printed why it panicked").and(outcome)
        })
    }
}

/// The watcher shares the load's core, and reading a large page must not pass for a stall of the broker.
fn stand_back() -> io::Result<()> {
    // SAFETY: the parameter is valid for the call, and all zeros is a valid `sched_param`. Id 0 is the calling thread.
    let outcome = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
    if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn json(address: SocketAddr, path: &str) -> Result<serde_json::Value> {
    let mut response = Vec::new();
    fetch(address, path, &mut response).with_context(|| format!("GET {path}"))?;
    let body = memchr::memmem::find(&response, b"\r\n\r\n").context("a response without a body")?;
    Ok(serde_json::from_slice(&response[body..])?)
}

/// Copies what follows the status line of a successful response, and counts it.
fn fetch(address: SocketAddr, path: &str, rest: &mut impl Write) -> Result<u64> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(
        format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    let (mut response, mut status) = (BufReader::with_capacity(256 << 10, socket), String::new());
    response.read_line(&mut status)?;
    ensure!(status.starts_with("HTTP/1.1 200"), "the broker answers {:?}", status.trim());
    Ok(io::copy(&mut response, rest)?)
}

#[test]
fn a_page_that_fails_fails_the_run() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = std::thread::spawn(move || {
        for status in ["200 OK", "404 Not Found"] {
            let (mut socket, _) = listener.accept().unwrap();
            BufReader::new(&socket).lines().map(Result::unwrap).find(String::is_empty);
            write!(socket, "HTTP/1.1 {status}\r\n\r\nbody").unwrap();
        }
    });
    let (mut looks, paths) = (Looks::default(), [SCRAPE.to_owned()]);
    let mut run = || looks.during((address, &paths), TIMEOUT, || Ok(7)).map_err(|error| format!("{error:#}"));
    assert_eq!(run(), Ok(7));
    assert_eq!(run(), Err("GET /metrics: the broker answers \"HTTP/1.1 404 Not Found\"".into()));
    assert_eq!((looks.times.count(), looks.bytes), (1, 6));
    server.join().unwrap();
}
