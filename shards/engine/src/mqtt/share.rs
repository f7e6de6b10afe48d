//! A shared subscription: one cursor in a light queue, whose messages are lent to one member each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// One member's part in one connection.
pub type Holder = u64;

/// Only its [floor](Share::floor) is stored, so what was lent at a crash is lent again.
#[derive(Debug)]
pub struct Share {
    next: u64,
    lent: BTreeMap<u64, Holder>,
    returned: BTreeSet<u64>,
}

impl Share {
    pub fn new(floor: u64) -> Self {
        Self { next: floor, lent: BTreeMap::new(), returned: BTreeSet::new() }
    }

    /// The first offset that was never lent.
    pub fn next(&self) -> u64 {
        self.next
    }

    /// All before it is settled.
    pub fn floor(&self) -> u64 {
        self.lent
            .keys()
            .take(1)
            .chain(self.returned.first())
            .fold(self.next, |floor, &offset| floor.min(offset))
    }

    /// How many can be lent, of a queue that has the offsets `stored`.
    pub fn available(&self, stored: &Range<u64>) -> u64 {
        self.returned.len() as u64 + stored.end.saturating_sub(self.next.max(stored.start))
    }

    /// Up to `count_max` offsets, of which those that came back go first.
    pub fn lend(&mut self, holder: Holder, count_max: u64, stored: &Range<u64>) -> Range<u64> {
        let offsets = match self.returned.first() {
            Some(&first) => {
                let count =
                    (first..first + count_max).take_while(|offset| self.returned.remove(offset)).count();
                first..first + count as u64
            }
            None => {
                let first = self.next.max(stored.start);
                self.next = stored.end.clamp(first, first + count_max);
                first..self.next
            }
        };
        self.lent.extend(offsets.clone().map(|offset| (offset, holder)));
        offsets
    }

    pub fn settle(&mut self, holder: Holder, offset: u64) {
        if self.lent.get(&offset) == Some(&holder) {
            self.lent.remove(&offset);
        }
    }

    /// Takes back all that the holder has, but for `kept`.
    pub fn recall(&mut self, holder: Holder, kept: &[u64]) {
        let recalled =
            self.lent.extract_if(.., |offset, lent_to| *lent_to == holder && !kept.contains(offset));
        self.returned.extend(recalled.map(|(offset, _)| offset));
    }
}
