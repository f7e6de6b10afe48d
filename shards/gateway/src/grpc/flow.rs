//! What one connection holds of its core's memory, and whether it is moving.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;

use crate::connection::Stall;
use crate::memory::{Account, Pool, Signal};

const POOL_BYTES_MIN: usize = 2 << 20;
/// Enough in flight for one connection to keep a disk or a network busy.
const CONNECTION_BYTES_MAX: usize = 8 << 20;
/// While others wait for memory, a client that holds some and stands still for this long is closed.
const STALL_MAX: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Pools {
    pub requests: Rc<Pool>,
    pub replies: Rc<Pool>,
    pub parked: Rc<Pool>,
}

impl Pools {
    /// For a core that may hold `bytes` in all.
    pub fn sharing(bytes: usize) -> Self {
        let share = (bytes / 3).max(POOL_BYTES_MIN);
        let traffic = || Pool::new(share, (share / 4).min(CONNECTION_BYTES_MAX));
        Self { requests: traffic(), replies: traffic(), parked: Pool::new(share, share / 2) }
    }
}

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
            rmq_clock::sleep(left).await;
        }
    }

    /// Ends when the client keeps others waiting, and says how.
    pub async fn stalled(&self, pools: &Pools) -> &'static str {
        loop {
            pools.requests.pressure.listen().or(pools.replies.pressure.listen()).await;
            while pools.requests.is_full() || pools.replies.is_full() {
                let now = Instant::now();
                if self.replies.crowds_pool() && self.sending.longer_than(now, STALL_MAX) {
                    return "it does not read its replies, while others wait for its memory";
                }
                if self.requests.crowds_pool() && self.receiving.longer_than(now, STALL_MAX) {
                    return "it has stopped in the middle of a request, while others wait for its memory";
                }
                rmq_clock::sleep(STALL_MAX / 4).await;
            }
        }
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

/// Once set, it stays so.
#[derive(Default)]
pub(crate) struct Latch(Cell<bool>, Signal);

impl Latch {
    pub fn set(&self) {
        self.0.set(true);
        self.1.raise();
    }

    pub fn is_set(&self) -> bool {
        self.0.get()
    }

    pub async fn wait(&self) {
        if !self.is_set() {
            self.1.listen().await;
        }
    }
}
