//! What one core runs on: tasks, timers, sockets and files over one io_uring, and the measures of their time.
//!
//! A turn of the core polls the tasks that are ready, and then enters the kernel once: to submit what they began,
//! to collect what has ended and, if no task is ready, to sleep. Every future here may be dropped at any moment.

mod file;
mod helpers;
mod histogram;
mod prefetch;
mod ring;
mod runtime;
mod socket;
mod tasks;
#[cfg(test)]
mod tests;
mod throttle;
mod timers;

use std::time::Duration;

pub use file::File;
pub use helpers::offload;
pub use histogram::{Histogram, Latencies};
pub use prefetch::prefetch;
pub use ring::probe_io_uring;
pub use runtime::{Runtime, run, set_busy_poll, spawn, yield_now};
pub use socket::TcpStream;
pub use throttle::Throttle;
pub use timers::{sleep, sleep_until};

/// The wall clock, since 1970. It may step in either direction. What a simulation runs asks its host instead.
pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// What the calling thread has used since it began.
pub fn thread_cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
