//! Follows transactions and timers from their acknowledgement into their queues.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::admin::Admin;
use super::body::Bodies;
use super::census::Census;
use super::consumer::read_ranges;
use super::net::PATIENCE;
use super::{Kind, Run, Target};
use crate::interrupt;

/// Short beside a run, and long enough that asking costs the broker nothing to speak of.
pub const POLL: Duration = Duration::from_millis(5);

pub struct Waiting {
    pub census: Census,
    kind: Kind,
    bodies: Bodies,
    /// Where each queue ended before the run.
    starts: Vec<u64>,
}

impl Waiting {
    pub fn begin(admin: &mut Admin, target: &Target, kind: Kind, bodies: Bodies) -> Result<Self> {
        let starts = admin.stored_ranges(target)?.iter().map(|stored| stored.end).collect();
        Ok(Self { census: Census::new(bodies, target.all_queues()), kind, bodies, starts })
    }

    /// Returns once every queue has grown by what it accepted, or has stopped short of that for
    /// `PATIENCE`. The read-back then tells what is missing.
    pub fn await_readable(&self, target: &Target) -> Result<()> {
        let (mut admin, mut last_growth) = (Admin::of(target)?, Instant::now());
        for (queue, (&start, accepted)) in self.starts.iter().zip(self.census.accepted()).enumerate() {
            let mut reached = start;
            while reached < start + accepted {
                let end = admin.max_offset(target, queue)?;
                if end > reached {
                    (reached, last_growth) = (end, Instant::now());
                }
                if last_growth.elapsed() > PATIENCE {
                    return Ok(());
                }
                if reached < start + accepted {
                    interrupt::check()?;
                    std::thread::sleep(POLL);
                }
            }
        }
        Ok(())
    }

    /// Reads all that the queues have gained, and adds the findings to `run`.
    pub fn read_back(mut self, target: &Target, run: Run) -> Result<Run> {
        let stored = Admin::of(target)?.stored_ranges(target)?;
        let ranges = self.starts.iter().zip(stored).map(|(&start, stored)| start..stored.end).collect();
        let mut stored_early = 0;
        read_ranges(target, ranges, |_, record| {
            self.census.see(record);
            let due_ms = self.bodies.stamp(record.body).map_or(0, |stamp| stamp.1);
            stored_early += u64::from(record.stored_ms < due_ms);
        })?;
        // What a consumer saw for itself counts for more than the broker's timestamps.
        let early = run.early.or(matches!(self.kind, Kind::Timer(_)).then_some(stored_early));
        Ok(Run { read_back: Some(self.census.outcome), doubled: self.census.doubled, early, ..run })
    }
}
