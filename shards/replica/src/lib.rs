//! Ships one log to its followers. Each follower opens one connection for each log. `docs/replication.md` has the rules.

mod catalog_gate;
mod follow;
mod lead;
mod link;
mod message;
mod roster;
mod tally;

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

pub use follow::{Ending, Following, Meeting, Opened};
use futures_lite::{AsyncRead, AsyncWrite};
pub use lead::Leading;
pub use link::{Link, LinkError};
use rmq_guard::Perimeter;
pub use roster::Roster;
pub use tally::{Standing, Tally};

/// The clock and the network, so that the same code runs on a core and in a simulation.
#[expect(async_fn_in_trait, reason = "a link never leaves its core, so its futures need not be Send")]
pub trait Host: 'static {
    type Stream: AsyncRead + AsyncWrite + Unpin;

    fn now() -> Instant;
    async fn sleep(duration: Duration);
    async fn yield_now();
    /// It gives up after a few seconds.
    async fn dial(address: SocketAddr, perimeter: &Perimeter) -> io::Result<Self::Stream>;
}
