//! Asks a broker's HTTP port what Prometheus and the console ask, while a load runs.

use std::io;
use std::net::SocketAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::harness::http;
use crate::latency::Latency;
use crate::machine;

/// What the console's first page polls. It asks for the last two less often than they are asked for here.
pub const CONSOLE_POLL: [&str; 3] = ["/api/v1/overview", "/api/v1/groups?limit=5", "/api/v1/cluster"];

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
        self.bytes =
            paths.iter().map(|path| http::get(address, path, &mut io::sink())).sum::<Result<u64>>()?;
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
            // It shares the load's core, and reading a large page must not pass for a stall of the broker.
            machine::give_way()?;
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

#[test]
fn a_page_that_fails_fails_the_run() {
    use std::io::{BufRead, BufReader, Write};

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = std::thread::spawn(move || {
        for status in ["200 OK", "404 Not Found"] {
            let (mut socket, _) = listener.accept().unwrap();
            BufReader::new(&socket).lines().map(Result::unwrap).find(String::is_empty);
            write!(socket, "HTTP/1.1 {status}\r\n\r\nbody").unwrap();
        }
    });
    let (mut looks, paths) = (Looks::default(), [http::METRICS.to_owned()]);
    let mut run = || {
        looks
            .during((address, &paths), Duration::from_secs(30), || Ok(7))
            .map_err(|error| format!("{error:#}"))
    };
    assert_eq!(run(), Ok(7));
    assert_eq!(run(), Err("GET /metrics: the broker answers \"HTTP/1.1 404 Not Found\"".into()));
    assert_eq!((looks.times.count(), looks.bytes), (1, 4));
    server.join().unwrap();
}
