//! One rate, which all cores share through one atomic word. It is told the time, in nanoseconds.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const SECOND_NS: u64 = 1_000_000_000;
/// What a tenant that has been quiet may use at once.
const BURST_NS: u64 = SECOND_NS;
/// A smaller cost is rounded at random to this or to nothing. So however high the rate is, the cores write its word
/// about 10,000 times a second, and a second's use is counted to about 1%.
const GRAIN_NS: u64 = 100_000;

/// Use is charged afterwards and may go into debt, so no message is too large for a rate.
#[derive(Debug)]
#[repr(align(64))]
pub(super) struct Bucket {
    pub per_second: u64,
    /// When all that has been used is paid for.
    paid_at_ns: AtomicU64,
}

impl Bucket {
    /// `per_second` is above zero.
    pub fn new(per_second: u64) -> Self {
        Self { per_second, paid_at_ns: AtomicU64::new(0) }
    }

    /// How long the tenant is ahead of its rate and burst.
    pub fn debt_ns(&self, now_ns: u64) -> u64 {
        self.paid_at_ns.load(Relaxed).saturating_sub(now_ns + BURST_NS)
    }

    pub fn charge(&self, amount: u64, now_ns: u64) {
        let cost_ns = amount.saturating_mul(SECOND_NS).div_ceil(self.per_second);
        if cost_ns < GRAIN_NS && fastrand::u64(..GRAIN_NS) >= cost_ns {
            return;
        }
        let cost_ns = cost_ns.max(GRAIN_NS);
        self.paid_at_ns.update(Relaxed, Relaxed, |paid_at_ns| paid_at_ns.max(now_ns).saturating_add(cost_ns));
    }
}

#[test]
fn a_high_rate_is_kept_with_few_writes() {
    let (bucket, mut write_count) = (Bucket::new(1_000_000), 0);
    for _ in 0..1_000_000 {
        let before = bucket.paid_at_ns.load(Relaxed);
        bucket.charge(1, 0);
        write_count += usize::from(bucket.paid_at_ns.load(Relaxed) != before);
    }
    assert!(write_count < 11_000 && bucket.paid_at_ns.load(Relaxed).abs_diff(SECOND_NS) < SECOND_NS / 10);
}
