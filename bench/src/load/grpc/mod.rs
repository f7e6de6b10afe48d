//! Loads on RocketMQ 5's gRPC API, in the manner of the Java client's producer and simple consumer.
//!
//! Each run needs a topic that does not exist yet: a broker may keep the long polls of clients that have gone,
//! and lease them the next run's messages.

mod api;
mod books;
mod channel;
mod client;
mod headers;
mod protobuf;
mod session;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
pub use api::{INVISIBLE_TIME, POLL_TIME};
use books::Books;
pub use headers::CLIENT_VERSION;
#[cfg(test)]
pub(super) use protobuf::{Fields, Writer};
use session::{Next, Session};

use super::admin::Admin;
use super::consumer::read_ranges;
use super::net::PATIENCE;
use super::pop::await_offsets;
use super::run::Meter;
use super::schedule::Schedule;
use super::send::CATCH_UP_NS;
use super::waiting::POLL;
use super::{Run, Target};
use crate::interrupt;
use crate::progress::Progress;

/// Long enough for a consumer's next receive to have found nothing, and to be waiting.
const IDLE: Duration = Duration::from_millis(20);

pub struct Endpoint {
    /// The gRPC port.
    pub address: SocketAddr,
    /// The same broker's Remoting port, where a run is set up and checked.
    pub target: Target,
}

/// Each producer and each consumer has a connection of its own.
#[derive(Clone, Copy)]
pub struct Plan {
    /// At most 15 KiB.
    pub body_bytes: usize,
    pub producers: usize,
    /// Sends, on each connection.
    pub in_flight: usize,
    pub consumers: usize,
}

/// Sends flat out, and then reads every message back by Remoting.
pub fn send(endpoint: &Endpoint, plan: &Plan, seconds: f64, label: &str) -> Result<Run> {
    let mut session = begin(endpoint, &Plan { consumers: 0, ..*plan })?;
    let meter = Meter::start(endpoint.target.pid)?;
    let pace = |_: &Books, now_ns| if now_ns < nanos(seconds) { Next::At(now_ns) } else { Next::Never };
    session.drive(Progress::new(label, Some(seconds), None), pace)?;
    let (times, mut books) = (meter.stop()?, session.close());
    let ranges = await_stored(&endpoint.target, books.acknowledged)?;
    read_ranges(&endpoint.target, ranges, |_, record| books.census.see(record))?;
    let run = books.report(times);
    Ok(Run { latency: books.sends, ..run })
}

/// Stores `count` messages, and then times their receives and acks.
pub fn receive(endpoint: &Endpoint, plan: &Plan, count: u64, label: &str) -> Result<Run> {
    let mut session = begin(endpoint, plan)?;
    let pace = |books: &Books, now_ns| if books.sent < count { Next::At(now_ns) } else { Next::Never };
    session.drive(Progress::new("filling", None, Some(count)), pace)?;
    await_stored(&endpoint.target, session.books.acknowledged)?;
    let (run, books) = consume(endpoint, session, Progress::new(label, None, Some(count)), pace)?;
    Ok(Run { latency: books.receives, ..run })
}

/// Sends on a fixed schedule to consumers that wait. The first tenth, in which the broker makes the new topic's
/// files, has no part in the latencies.
pub fn follow(endpoint: &Endpoint, plan: &Plan, per_second: u64, seconds: f64, label: &str) -> Result<Run> {
    let (mut session, schedule) = (begin(endpoint, plan)?, Schedule { messages_per_second: per_second });
    let (count, stop_ns) = (schedule.count_before(nanos(seconds)), nanos(seconds) + CATCH_UP_NS);
    session.books.lead_in_ns = nanos(seconds) / 10;
    let pace = |books: &Books, now_ns| match books.sent < count && now_ns < stop_ns {
        true => Next::At(schedule.due_ns(books.sent)),
        false => Next::Never,
    };
    let (run, books) = consume(endpoint, session, Progress::new(label, Some(seconds), None), pace)?;
    let (offered_per_second, unsent) = (Some(per_second), count - books.sent);
    Ok(Run { offered_per_second, unsent, latency: books.sends, end_to_end: Some(books.end_to_end), ..run })
}

/// Sends one message at a time to one idle consumer, so that no later message can make up for a missed wake-up.
/// It goes on for `seconds`, and until a message has come from every queue.
pub fn wake(endpoint: &Endpoint, plan: &Plan, seconds: f64, label: &str) -> Result<Run> {
    let (session, queues) = (begin(endpoint, &Plan { consumers: 1, ..*plan })?, endpoint.target.queues);
    let give_up_ns = nanos(seconds) + PATIENCE.as_nanos() as u64;
    let pace = |books: &Books, now_ns| {
        if now_ns >= if books.queues_seen.len() < queues { give_up_ns } else { nanos(seconds) } {
            Next::Never
        } else if books.awaits_messages() {
            Next::NotYet
        } else {
            Next::At(books.last_news_ns + IDLE.as_nanos() as u64)
        }
    };
    let (run, books) = consume(endpoint, session, Progress::new(label, Some(seconds), None), pace)?;
    let seen = books.queues_seen.len();
    ensure!(seen >= queues || !run.faults().is_empty(), "messages came from only {seen} of {queues} queues");
    Ok(Run { latency: books.sends, end_to_end: Some(books.end_to_end), ..run })
}

fn nanos(seconds: f64) -> u64 {
    (seconds * 1e9) as u64
}

/// Creates the topic and the group, and starts the clients.
fn begin(endpoint: &Endpoint, plan: &Plan) -> Result<Session> {
    let (target, mut admin) = (&endpoint.target, Admin::connect(endpoint.target.address)?);
    admin.put_topic(target, "+message.type=NORMAL")?;
    admin.put_group()?;
    // A group that is new to a queue might start at its end.
    (0..target.queues).try_for_each(|queue| admin.set_group_offset(target, queue, 0))?;
    Session::open(endpoint, plan)
}

/// The timed part of a run with consumers.
fn consume(
    endpoint: &Endpoint,
    mut session: Session,
    progress: Progress,
    pace: impl Fn(&Books, u64) -> Next,
) -> Result<(Run, Books)> {
    let meter = Meter::start(endpoint.target.pid)?;
    session.is_consuming = true;
    session.drive(progress, pace)?;
    let (times, mut books) = (meter.stop()?, session.close());
    let run = books.report(times);
    if run.faults().is_empty() {
        await_offsets(&endpoint.target)?;
    }
    Ok((run, books))
}

/// Apache RocketMQ indexes a message after it acknowledges it. Gives the queues' offsets once they add up to
/// `count`, or after `PATIENCE`.
fn await_stored(target: &Target, count: u64) -> Result<Vec<std::ops::Range<u64>>> {
    let (mut admin, started) = (Admin::of(target)?, Instant::now());
    loop {
        let ranges = admin.stored_ranges(target)?;
        if ranges.iter().map(|range| range.end).sum::<u64>() >= count || started.elapsed() > PATIENCE {
            return Ok(ranges);
        }
        interrupt::check()?;
        std::thread::sleep(POLL);
    }
}
