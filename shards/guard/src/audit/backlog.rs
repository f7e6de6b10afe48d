//! The records that one core has not yet seen stored.

use std::collections::VecDeque;

use super::{Kind, Outcome, Record, Subject, Trail};

/// Past this, sums are dropped. It is more than the most that one period gives for legal names of usual length.
pub(super) const SUMS_BYTES_MAX: usize = 8 << 20;
/// Past this, every record is.
const BYTES_MAX: usize = SUMS_BYTES_MAX + (1 << 20);
/// With its escapes, a batch still fits the smallest segment.
const BATCH_BYTES_MAX: usize = 48 << 10;

/// When it is dropped, what is left goes back to the trail, for the broker's next role.
pub struct Backlog {
    trail: Trail,
    records: VecDeque<Record>,
    bytes: usize,
    /// Since the last gap record.
    lost_count: u64,
}

impl Backlog {
    pub fn new(trail: Trail) -> Self {
        Self { trail, records: VecDeque::new(), bytes: 0, lost_count: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Takes records that the trail has stamped.
    pub fn extend(&mut self, records: impl IntoIterator<Item = Record>) {
        let (count_before, lost_before) = (self.records.len(), self.lost_count);
        for record in records {
            let bytes = self.bytes + record.weight();
            if bytes > if record.kind.is_summed() { SUMS_BYTES_MAX } else { BYTES_MAX } {
                self.lost_count += 1;
            } else {
                self.bytes = bytes;
                self.records.push_back(record);
            }
        }
        self.trail.count_queued((self.records.len() - count_before) as u64, self.lost_count - lost_before);
    }

    /// The oldest records. They stay until they are [confirmed](Self::confirm).
    pub fn next_batch(&self) -> Vec<Record> {
        let mut bytes = 0;
        let fits = |record: &&Record| {
            let has_room = bytes < BATCH_BYTES_MAX;
            bytes += record.weight();
            has_room
        };
        self.records.iter().take_while(fits).cloned().collect()
    }

    /// The oldest `count` are stored.
    pub fn confirm(&mut self, count: usize) {
        self.bytes -= self.records.drain(..count).map(|record| record.weight()).sum::<usize>();
        self.trail.count_unqueued(count as u64);
        let gap = self.gap();
        self.extend(gap);
    }

    fn gap(&mut self) -> Option<Record> {
        let count = Some(std::mem::take(&mut self.lost_count)).filter(|&count| count > 0)?;
        Some(self.trail.stamp(gap(count)))
    }
}

pub(super) fn gap(count: u64) -> Record {
    let reason = "the trail could not be written, and no more records could wait in memory";
    let subject = Subject { kind: Kind::Gap, action: "LoseRecords", reason, ..Subject::default() };
    Record { count, ..Record::new(subject, Outcome::Failed) }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.trail.count_unqueued(self.records.len() as u64);
        let gap = self.gap();
        self.trail.leave(self.records.drain(..).chain(gap).collect());
    }
}
