//! Ranks a device's background work below its appends: reads of backlogs, index files, and retention.
//!
//! Each log keeps a bounded number of background bytes in flight. While any log on the device takes appends,
//! background operations go one at a time, and each is followed by a rest as long as itself.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use event_listener::Event;

const IN_FLIGHT_BYTES_MAX: usize = 2 << 20;
pub(crate) const IN_FLIGHT_BYTES_BESIDE_APPENDS: usize = 128 << 10;
/// A smaller operation counts as this, which bounds their number.
const OPERATION_BYTES_MIN: usize = 16 << 10;
/// Appends count as going on for this long after each.
const APPENDING_NS: u64 = 20_000_000;
/// Unless syncs are spaced, the time of the last append may be this stale, so that cores seldom write to its cache line.
const STALE_NS_MAX: u64 = 1_000_000;
const REST_NS_MAX: u64 = 20_000_000;
/// In a stream of large appends, each byte lets this many background bytes go without a rest, so that readers and
/// retention can gain on the writers. Beside small ones they do so anyway.
const CREDIT_PER_BYTE: u64 = 3;
const LARGE_APPEND_BYTES_MIN: u64 = 16 << 10;
const CREDIT_BYTES_MAX: u64 = 8 << 20;

/// What the logs on one device share, whichever cores they are on. Times are nanoseconds since `origin`.
pub struct Device {
    origin: Instant,
    sync_spacing: Duration,
    pub(super) uses_huge_pages: bool,
    /// 0 before the first.
    last_append: AtomicU64,
    resting_until: AtomicU64,
    credit_bytes: AtomicU64,
}

impl Device {
    /// `sync_spacing` is the least time between small synced writes for which several sends wait.
    pub fn new(sync_spacing: Duration) -> Self {
        let zero = AtomicU64::default;
        Self {
            origin: Instant::now(),
            sync_spacing,
            uses_huge_pages: false,
            last_append: zero(),
            resting_until: zero(),
            credit_bytes: zero(),
        }
    }

    /// Lets large reads and writes go through [huge pages](super::HUGE_PAGE_BYTES_PER_CORE).
    pub fn with_huge_pages(self, uses_huge_pages: bool) -> Self {
        Self { uses_huge_pages, ..self }
    }

    pub(super) fn is_appending(&self) -> bool {
        let last = self.last_append.load(Relaxed);
        last > 0 && self.now() < last + APPENDING_NS
    }

    pub(super) fn next_sync_in(&self) -> Duration {
        if self.sync_spacing.is_zero() {
            return Duration::ZERO;
        }
        (Duration::from_nanos(self.last_append.load(Relaxed)) + self.sync_spacing)
            .saturating_sub(self.origin.elapsed())
    }

    fn spend_credit(&self, bytes: usize) -> bool {
        self.credit_bytes.fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(bytes as u64)).is_ok()
    }

    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }
}

/// One log's way to its device.
pub(super) struct Lane {
    pub device: Arc<Device>,
    /// Held by the operation that is next.
    head: async_lock::Mutex<()>,
    bytes_in_flight: Cell<usize>,
    last_append_bytes: Cell<u64>,
    finished: Event,
}

impl Lane {
    pub fn new(device: Arc<Device>) -> Self {
        let (bytes_in_flight, last_append_bytes) = Default::default();
        Self { device, head: ().into(), bytes_in_flight, last_append_bytes, finished: Event::new() }
    }

    pub fn note_append(&self, bytes: usize) {
        let (device, now) = (&self.device, self.device.now());
        let last = device.last_append.load(Relaxed);
        if last == 0 || now >= last + STALE_NS_MAX || !device.sync_spacing.is_zero() {
            device.last_append.store(now, Relaxed);
        }
        let bytes = self.last_append_bytes.replace(bytes as u64).min(bytes as u64);
        if bytes > LARGE_APPEND_BYTES_MIN && device.credit_bytes.load(Relaxed) < CREDIT_BYTES_MAX {
            device.credit_bytes.fetch_add(CREDIT_PER_BYTE * bytes, Relaxed);
        }
    }

    pub async fn background<T>(&self, bytes: usize, operation: impl Future<Output = T>) -> T {
        let _turn = self.admit(bytes.max(OPERATION_BYTES_MIN)).await;
        operation.await
    }

    async fn admit(&self, bytes: usize) -> Turn<'_> {
        let (device, _head) = (&self.device, self.head.lock().await);
        let has_credit = device.spend_credit(bytes);
        loop {
            let gives_way = !has_credit && device.is_appending();
            let limit = if gives_way { IN_FLIGHT_BYTES_BESIDE_APPENDS } else { IN_FLIGHT_BYTES_MAX };
            let rest = device.resting_until.load(Relaxed).saturating_sub(device.now());
            if self.bytes_in_flight.get() > 0 && self.bytes_in_flight.get() + bytes > limit {
                self.finished.listen().await;
            } else if gives_way && rest > 0 {
                rmq_runtime::sleep(Duration::from_nanos(rest)).await;
            } else {
                self.bytes_in_flight.update(|in_flight| in_flight + bytes);
                return Turn { lane: self, bytes, began: gives_way.then(|| device.now()) };
            }
        }
    }
}

struct Turn<'a> {
    lane: &'a Lane,
    bytes: usize,
    /// If a rest is to follow.
    began: Option<u64>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Lane { device, bytes_in_flight, finished, .. } = self.lane;
        if let Some(began) = self.began {
            let now = device.now();
            device.resting_until.fetch_max(now + (now - began).min(REST_NS_MAX), Relaxed);
        }
        bytes_in_flight.update(|in_flight| in_flight - self.bytes);
        finished.notify(1);
    }
}

#[test]
fn background_bytes_in_flight_are_bounded_and_a_large_operation_goes_alone() {
    let lane = Lane::new(Arc::new(Device::new(Duration::ZERO)));
    let (running, most) = (Cell::new(0), Cell::new(0));
    let operate = async |bytes| {
        let operation = async {
            running.update(|total| total + bytes);
            assert!(running.get() <= IN_FLIGHT_BYTES_MAX.max(bytes));
            most.update(|most: usize| most.max(running.get()));
            futures_lite::future::yield_now().await;
            running.update(|total| total - bytes);
        };
        lane.background(bytes, operation).await;
    };
    let sizes = [vec![512 << 10; 9], vec![3 << 20], vec![512 << 10; 9]].concat();
    futures_lite::future::block_on(futures_util::future::join_all(sizes.into_iter().map(&operate)));
    assert_eq!((most.get(), lane.bytes_in_flight.get()), (3 << 20, 0));
}
