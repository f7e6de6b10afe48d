//! Bounds what connections make a core hold. One that is over a bound waits; nothing is dropped.

use std::cell::Cell;
use std::rc::Rc;

use event_listener::{Event, EventListener};
use futures_lite::FutureExt;
use rmq_wire::frame::FRAME_BYTES_MAX;

/// Every connection may hold this much whatever the others do, so that small requests always go on.
pub(crate) const ALLOWANCE_BYTES: usize = 32 << 10;
/// What is left of that for requests, once thousands of connections have used theirs.
const ALLOWANCE_BYTES_MIN: usize = ALLOWANCE_BYTES / 4;
const POOL_BYTES_MIN: usize = 2 << 20;
/// Enough in flight for one connection to keep a disk or a network busy.
const CONNECTION_BYTES_MAX: usize = 8 << 20;

/// An event that costs nothing to raise while nobody listens.
#[derive(Default)]
pub(crate) struct Signal(Cell<Option<Event>>);

impl Signal {
    pub fn listen(&self) -> EventListener {
        let event = self.0.take().unwrap_or_default();
        let listener = event.listen();
        self.0.set(Some(event));
        listener
    }

    pub fn raise(&self) {
        if let Some(event) = self.0.take() {
            event.notify(usize::MAX);
        }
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
        let connection_bytes = (share / 4).min(CONNECTION_BYTES_MAX);
        Self {
            requests: Pool::of_requests(share, connection_bytes),
            replies: Pool::new(share, connection_bytes),
            parked: Pool::new(share, share / 2),
        }
    }
}

/// One kind of memory on one core. A charge is admitted while the pool is under its limit, whatever
/// its size, so a large request cannot starve and the pool overshoots by one request at most.
pub(crate) struct Pool {
    used: Cell<usize>,
    limit: usize,
    connection_limit: usize,
    /// From here on, a connection has only the least allowance.
    ceiling: usize,
    has_room: Signal,
    /// Raised when a connection has to wait for others.
    pub pressure: Signal,
}

impl Pool {
    pub fn new(limit: usize, connection_limit: usize) -> Rc<Self> {
        Self::with_ceiling(limit, connection_limit, usize::MAX)
    }

    /// Its ceiling leaves room for the one frame by which it may overshoot.
    pub fn of_requests(limit: usize, connection_limit: usize) -> Rc<Self> {
        Self::with_ceiling(limit, connection_limit, 2 * limit + FRAME_BYTES_MAX)
    }

    fn with_ceiling(limit: usize, connection_limit: usize, ceiling: usize) -> Rc<Self> {
        Rc::new(Self {
            used: Cell::new(0),
            limit,
            connection_limit,
            ceiling,
            has_room: Signal::default(),
            pressure: Signal::default(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.used.get() >= self.limit
    }

    /// The bytes in use, and their bound.
    pub fn gauges(&self) -> [usize; 2] {
        [self.used.get(), self.limit]
    }

    /// More than charges that asked for room can come to.
    pub fn is_overdrawn(&self) -> bool {
        self.used.get() >= 2 * self.limit
    }
}

/// One connection's share of a pool.
pub(crate) struct Account {
    pool: Rc<Pool>,
    held: Cell<usize>,
    released: Signal,
}

impl Account {
    pub fn new(pool: &Rc<Pool>) -> Rc<Self> {
        Rc::new(Self { pool: pool.clone(), held: Cell::new(0), released: Signal::default() })
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        let is_flooded = self.pool.used.get() >= self.pool.ceiling;
        self.held.get() + bytes <= if is_flooded { ALLOWANCE_BYTES_MIN } else { ALLOWANCE_BYTES }
            || (self.held.get() < self.pool.connection_limit && !self.pool.is_full())
    }

    /// Whether this connection is among those that keep others waiting.
    pub fn crowds_pool(&self) -> bool {
        self.pool.is_full() && self.held.get() > 0
    }

    pub async fn room_for(&self, bytes: usize) {
        while !self.has_room(bytes) {
            if self.pool.is_full() {
                self.pool.pressure.raise();
                self.released.listen().or(self.pool.has_room.listen()).await;
            } else {
                self.released.listen().await;
            }
        }
    }

    pub async fn drained_to(&self, bytes: usize) {
        while self.held.get() > bytes {
            self.released.listen().await;
        }
    }

    /// Always succeeds: ask for room first.
    pub fn charge(self: &Rc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { account: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }
}

/// Memory that is in use until this is dropped.
pub(crate) struct Charge {
    account: Rc<Account>,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        let (account, pool) = (&self.account, &self.account.pool);
        account.held.update(|held| held - self.bytes + bytes);
        pool.used.update(|used| used - self.bytes + bytes);
        if bytes < self.bytes {
            account.released.raise();
            if !pool.is_full() {
                pool.has_room.raise();
            }
        }
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[test]
fn a_full_pool_holds_up_large_requests_but_not_small_ones() {
    use futures_lite::future::{block_on, poll_once};

    let pool = Pool::new(1 << 20, 1 << 20);
    let (greedy, modest) = (Account::new(&pool), Account::new(&pool));
    assert!(greedy.has_room(16 << 20));
    let charge = greedy.charge(16 << 20);
    assert!(greedy.crowds_pool() && !greedy.has_room(1));
    assert!(modest.has_room(ALLOWANCE_BYTES));

    let mut large = std::pin::pin!(modest.room_for(ALLOWANCE_BYTES + 1));
    assert_eq!(block_on(poll_once(&mut large)), None);
    drop(charge);
    assert_eq!(block_on(poll_once(&mut large)), Some(()));
}

#[test]
fn the_allowances_of_many_connections_do_not_add_up_without_end() {
    let pool = Pool::of_requests(1 << 20, 1 << 20);
    let admit =
        |account: Rc<Account>| account.has_room(ALLOWANCE_BYTES).then(|| account.charge(ALLOWANCE_BYTES));
    let charges = Vec::from_iter((0..10_000).filter_map(|_| admit(Account::new(&pool))));
    assert_eq!(charges.len() * ALLOWANCE_BYTES, 18 << 20);
    assert!(Account::new(&pool).has_room(ALLOWANCE_BYTES_MIN));
}
