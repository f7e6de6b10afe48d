//! Histograms that belong to one core. They only grow: a reader takes copies, and subtracts them for a rate.

use std::ops::AddAssign;
use std::time::Duration;

/// Whoever keeps one knows its bounds. Each is the largest value of its bucket, and the last is `u64::MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Histogram<const BUCKETS: usize> {
    /// Of each bucket alone.
    pub counts: [u64; BUCKETS],
    pub sum: u64,
}

/// In microseconds, over [`Latencies::BOUNDS_US`].
pub type Latencies = Histogram<25>;

impl<const BUCKETS: usize> Default for Histogram<BUCKETS> {
    fn default() -> Self {
        Self { counts: [0; BUCKETS], sum: 0 }
    }
}

impl<const BUCKETS: usize> Histogram<BUCKETS> {
    /// Adds `count` values that come to `sum`, all in the bucket of their mean.
    #[inline]
    pub fn add(&mut self, bounds: &[u64; BUCKETS], sum: u64, count: u64) {
        let bucket = bounds.iter().position(|bound| sum <= bound.saturating_mul(count));
        self.counts[bucket.unwrap_or(BUCKETS - 1)] += count;
        self.sum = self.sum.wrapping_add(sum);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

impl Latencies {
    /// RocketMQ's bounds are among them.
    pub const BOUNDS_US: [u64; 25] = [
        50,
        100,
        150,
        200,
        300,
        500,
        700,
        1_000,
        2_000,
        3_000,
        5_000,
        7_000,
        10_000,
        20_000,
        50_000,
        100_000,
        200_000,
        500_000,
        1_000_000,
        2_000_000,
        3_000_000,
        4_000_000,
        5_000_000,
        10_000_000,
        u64::MAX,
    ];

    /// `count` things took `time` each.
    #[inline]
    pub fn note(&mut self, time: Duration, count: u64) {
        let time_us = time.as_secs().saturating_mul(1_000_000).saturating_add(time.subsec_micros().into());
        self.counts[Self::BOUNDS_US.partition_point(|&bound| bound < time_us)] += count;
        self.sum = self.sum.wrapping_add(time_us.wrapping_mul(count));
    }
}

impl<const BUCKETS: usize> AddAssign<&Self> for Histogram<BUCKETS> {
    fn add_assign(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

#[test]
fn a_bound_belongs_to_its_bucket_and_a_batch_to_that_of_its_mean() {
    let (mut histogram, bounds) = (Histogram::default(), [10, 20, u64::MAX]);
    for (sum, count) in [(10, 1), (11, 1), (60, 3), (61, 3), (0, 0)] {
        histogram.add(&bounds, sum, count);
    }
    assert_eq!(histogram, Histogram { counts: [1, 4, 3], sum: 142 });
}

#[test]
fn a_time_falls_in_the_first_bucket_that_reaches_it() {
    let mut latencies = Latencies::default();
    [50, 51].into_iter().for_each(|time_us| latencies.note(Duration::from_micros(time_us), 2));
    assert_eq!((&latencies.counts[..3], latencies.sum), (&[2, 2, 0][..], 202));
    latencies.note(Duration::MAX, 1);
    assert_eq!(latencies.counts[24], 1);
}
