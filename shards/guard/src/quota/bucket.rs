//! One rate, which all cores share through one atomic word. It is told the time, in nanoseconds.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const SECOND_NS: u64 = 1_000_000_000;
/// What a tenant that has been quiet may use at once.
const BURST_NS: u64 = SECOND_NS;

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
        self.paid_at_ns.update(Relaxed, Relaxed, |paid_at_ns| paid_at_ns.max(now_ns).saturating_add(cost_ns));
    }
}
