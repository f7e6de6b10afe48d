//! What one connection holds of its core's memory, and whether it is moving.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::memory::{Account, Latch, Pools};
use crate::stall::{self, Stall};

pub(crate) struct Flow {
    /// Requests that are being served, or that have been given room to arrive. The socket waits for this.
    pub requests: Rc<Account>,
    pub replies: Rc<Account>,
    /// Whatever waits for the client, or for long. The socket never waits for this, since HTTP/2 must be read
    /// for a reply to leave; past its bound, calls are refused.
    pub parked: Rc<Account>,
    /// Requests that have their room, and are not all here.
    pub arriving: Tally,
    /// Replies that the client's window has not let out.
    pub unsent: Tally,
    pub receiving: Stall,
    pub sending: Stall,
    pub last_active: Cell<Instant>,
    /// The connection is ending, so nothing should wait any more.
    pub closing: Latch,
}

impl Flow {
    pub fn new(pools: &Pools) -> Self {
        Self {
            requests: Account::new(&pools.requests),
            replies: Account::new(&pools.replies),
            parked: Account::new(&pools.parked),
            arriving: Tally::default(),
            unsent: Tally::default(),
            receiving: Stall::default(),
            sending: Stall::default(),
            last_active: Cell::new(Instant::now()),
            closing: Latch::default(),
        }
    }

    /// Ends when the client has moved no bytes for `timeout`.
    pub async fn idle(&self, timeout: Duration) {
        while let Some(left) = timeout.checked_sub(self.last_active.get().elapsed()) {
            rmq_runtime::sleep(left).await;
        }
    }

    /// Ends when the client keeps others waiting, and says how.
    pub async fn stalled(&self, pools: &Pools) -> &'static str {
        let look = |now| stall::fault(now, (&self.requests, &self.receiving), (&self.replies, &self.sending));
        stall::watch(&pools.requests, &pools.replies, look).await
    }
}

/// Counts its [`Mark`]s.
#[derive(Default)]
pub(crate) struct Tally(Rc<()>);

pub(crate) struct Mark(#[expect(dead_code, reason = "it is only counted")] Rc<()>);

impl Tally {
    pub fn mark(&self) -> Mark {
        Mark(self.0.clone())
    }

    pub fn is_zero(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }
}
