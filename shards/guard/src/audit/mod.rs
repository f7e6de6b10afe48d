//! The audit trail: what a record says, how traffic is summed, and what waits to be stored.
//!
//! Each core keeps its own [`Sums`] and [`Backlog`]. They share only the [`Trail`], and touch that once a period.

mod backlog;
mod record;
mod sums;
#[cfg(test)]
mod tests;
mod trail;

pub use backlog::Backlog;
pub use record::{FORMAT_VERSION, Kind, MANY, Outcome, Record, RecordError, Subject, resource_type};
pub use sums::{Meter, Sums};
pub use trail::{Figures, Settings, Trail};
