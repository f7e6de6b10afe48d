//! POP: a group takes messages on lease, and each comes back until it is acknowledged.
//!
//! A message never leaves its queue. For each group, a queue has a **cursor**, from which nothing has been handed
//! out, and a [`Lease`] for each message before the cursor that is not done with. The group's ordinary offset is the
//! first of those, so a pull that starts there misses nothing. Without leases, that offset is all that is kept.
//!
//! Times are milliseconds of the wall clock, since they must outlast a restart.

pub mod assignment;
mod leases;
#[cfg(test)]
mod model;
mod rules;
mod stretch;
#[cfg(test)]
mod tests;

pub use leases::Leases;
pub use rules::{AckVerdict, Ask, Offer, Prospect, Renewal};
use serde::{Deserialize, Serialize};
pub use stretch::Stretch;

/// Keeps a record under 4 KiB.
pub const OFFSETS_PER_RECORD_MAX: usize = 256;
/// The offsets that one receive takes from one queue lie this close together, because the Java client
/// acknowledges them as a bit set that starts at the lowest.
pub const OFFSET_SPAN_MAX: u64 = 1 << 16;

/// A message that has been handed out, and not acknowledged. It is stored: never change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub first_popped_at_ms: i64,
    /// When its latest delivery began. Each delivery begins later than any receipt of the one before.
    pub popped_at_ms: i64,
    pub hidden_until_ms: i64,
    /// How many of its deliveries have counted as failures.
    pub failures: u32,
    /// The latest delivery will not count.
    pub excused: bool,
}

/// What a consumer shows to prove that it was given a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub offset: u64,
    pub popped_at_ms: i64,
    pub ordered: bool,
}

/// A change to one group's leases in one queue.
/// Stored as postcard, by position: add variants at the end, and never change one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PopChange<'a> {
    /// Whatever else the cursor has passed was filtered out, or is gone.
    Leased {
        cursor: u64,
        offsets: Vec<u64>,
        popped_at_ms: i64,
        hidden_until_ms: i64,
        attempt: &'a str,
    },
    /// Acknowledged, or gone.
    Done {
        offsets: Vec<u64>,
    },
    Hidden {
        offset: u64,
        until_ms: i64,
        excused: bool,
    },
    /// Part of a snapshot.
    Kept {
        cursor: u64,
        attempt: &'a str,
        attempt_began_ms: i64,
        leases: Vec<(u64, Lease)>,
    },
}
