//! Which master wrote which part of a log. An epoch has one writer, so two logs agree for as long as both are in the same one.

use serde::{Deserialize, Serialize};

use crate::{Epoch, Position};

/// A follower that has missed more epochs than this shares nothing with its master.
const REIGNS_MAX: usize = 1024;
const REIGN_BYTES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reign {
    pub id: u64,
    pub counter: u32,
    /// Of its first batch.
    pub start: Position,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct History(Vec<Reign>);

impl History {
    pub fn reigns(&self) -> &[Reign] {
        &self.0
    }

    /// Call for each batch that may be its epoch's first.
    #[inline]
    pub fn note(&mut self, Epoch { counter, id }: Epoch, start: Position) {
        if self.0.last().is_none_or(|last| (last.counter, last.id) != (counter, id)) {
            self.0.drain(..(self.0.len() + 1).saturating_sub(REIGNS_MAX));
            self.0.push(Reign { id, counter, start });
        }
    }

    /// `None` if the two have no epoch in common.
    pub fn shared_end(&self, end: Position, other: &[Reign], other_end: Position) -> Option<Position> {
        let end_of =
            |reigns: &[Reign], index: usize, end| reigns.get(index + 1).map_or(end, |next| next.start);
        other.iter().enumerate().rev().take(REIGNS_MAX).find_map(|(theirs, reign)| {
            let ours = self.0.iter().rposition(|own| (own.counter, own.id) == (reign.counter, reign.id))?;
            Some(end_of(&self.0, ours, end).min(end_of(other, theirs, other_end)))
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let encode = |reign: &Reign| {
            [&reign.id.to_le_bytes()[..], &reign.start.to_le_bytes(), &reign.counter.to_le_bytes()].concat()
        };
        self.0.iter().flat_map(encode).collect()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let decode = |item: &[u8]| {
            let (id, rest) = item.split_first_chunk()?;
            let (start, counter) = rest.split_first_chunk()?;
            Some(Reign {
                id: u64::from_le_bytes(*id),
                start: u64::from_le_bytes(*start),
                counter: u32::from_le_bytes(*counter.first_chunk()?),
            })
        };
        bytes.chunks(REIGN_BYTES).map(decode).collect::<Option<_>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(reigns: &[(u32, u64, Position)]) -> History {
        let mut history = History::default();
        reigns.iter().for_each(|&(counter, id, start)| history.note(Epoch { counter, id }, start));
        history
    }

    #[test]
    fn two_logs_share_all_up_to_the_earlier_end_of_their_last_common_epoch() {
        let master = history(&[(1, 11, 0), (1, 11, 50), (2, 22, 100), (3, 33, 200)]);
        let shared = |reigns: &[_], end| master.shared_end(300, history(reigns).reigns(), end);
        assert_eq!(shared(&[(1, 11, 0)], 60), Some(60));
        assert_eq!(shared(&[(1, 11, 0)], 150), Some(100));
        assert_eq!(shared(&[(1, 11, 0), (2, 22, 100), (3, 33, 200)], 250), Some(250));
        // Another master took the same counter.
        assert_eq!(shared(&[(1, 11, 0), (2, 99, 80)], 500), Some(80));
        assert_eq!(shared(&[(1, 99, 0)], 60), None);
    }

    #[test]
    fn a_history_keeps_its_newest_epochs_through_a_snapshot() {
        let long = history(&Vec::from_iter((1..2000).map(|counter| (counter, 7, counter.into()))));
        assert_eq!((long.reigns().len(), long.reigns()[REIGNS_MAX - 1].counter), (REIGNS_MAX, 1999));
        assert_eq!(History::decode(&long.encode()[1..]), None);
        assert_eq!(History::decode(&long.encode()), Some(long));
    }
}
