//! The record by which retention says what is gone. It is synced before any file is touched, so a start
//! can tell a segment that was dropped from one that is lost.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::checkpoint::Derived;
use crate::compaction::gaps::Gaps;
use crate::ids::NUMBER_END;
use crate::log::format::{RECORD_HEADER_BYTES, removal_record};
use crate::queue::Queues;
use crate::{Disk, Machine, NoSpace, Options, Position, QueueKey, Store};

const FLOORS_PER_RECORD_MAX: usize = 4096;

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(crate) struct Floor {
    queue: U64,
    min_offset: U64,
}

impl Floor {
    pub fn new(queue: QueueKey, min_offset: u64) -> Self {
        Self { queue: queue.to_bits().into(), min_offset: min_offset.into() }
    }

    fn queue(&self) -> QueueKey {
        QueueKey::from_bits(self.queue.get())
    }

    pub fn apply(&self, queues: &mut Queues) {
        if self.queue() == QueueKey::OWED {
            queues.light.release(self.min_offset.get());
        } else if self.queue().is_light() {
            queues.raise_light_floor(self.queue(), self.min_offset.get());
        } else if let Some(queue) = queues.by_key.get_mut(&self.queue()) {
            queue.raise_floor(self.min_offset.get());
            if queue.min_offset == queue.next_offset {
                queues.note_released(self.queue());
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, TryFromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(u8)]
pub(crate) enum Action {
    /// The floors rise, and the segment may be rewritten.
    Trim = 1,
    /// The floors rise, and the segment is no longer part of the log.
    Drop = 2,
    /// The topics of the floors are forgotten, with all their queues.
    Forget = 3,
    /// The floors of held queues rise.
    Release = 4,
}

/// The floors follow.
#[derive(TryFromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(crate) struct Removal {
    action: Action,
    segment: U64,
}

/// The floors that a removal record raises.
pub(crate) fn raised_floors(record: &[u8]) -> impl Iterator<Item = (QueueKey, u64)> {
    let floors =
        Removal::try_ref_from_prefix(record).ok().filter(|(removal, _)| removal.action != Action::Forget);
    let floors = floors.and_then(|(_, floors)| <[Floor]>::ref_from_bytes(floors).ok()).unwrap_or_default();
    floors
        .iter()
        .map(|floor| (floor.queue(), floor.min_offset.get()))
        .filter(|&(_, offset)| offset < NUMBER_END)
}

impl<D: Disk, M: Machine> Derived<D, M> {
    pub fn apply_removal(&self, record: &[u8]) -> Result<(), String> {
        const MALFORMED: &str = "a malformed removal";
        if Gaps::takes(record) {
            return Ok(self.gaps.borrow_mut().apply(record)?);
        }
        let (removal, floors) = Removal::try_ref_from_prefix(record).map_err(|_| MALFORMED)?;
        let floors = <[Floor]>::ref_from_bytes(floors).map_err(|_| MALFORMED)?;
        if removal.segment >= NUMBER_END {
            return Err(MALFORMED.into());
        }
        let (queues, segment) = (&mut *self.queues.borrow_mut(), removal.segment.get());
        if removal.action == Action::Forget {
            for floor in floors {
                queues.topics.remove(&floor.queue().topic);
                queues.held_topics.remove(&floor.queue().topic);
            }
            // A queue that never had a message may have a reader waiting for one.
            queues.by_key.retain(|key, queue| {
                queue.next_offset == 0 || key.is_light() || queues.topics.contains(&key.topic)
            });
            return Ok(());
        }
        floors.iter().for_each(|floor| floor.apply(queues));
        if removal.action == Action::Release {
            return Ok(());
        }
        self.sealed.retired_end.update(|end| end.max(segment + 1));
        self.sealed.removal_count.update(|count| count + 1);
        self.sealed.trimmed.borrow_mut().insert(segment);
        if removal.action == Action::Drop {
            self.sealed.trimmed.borrow_mut().remove(&segment);
            // Entries that are still in memory stay hidden until they have left it.
            if self.pending.borrow().iter().all(|pending| pending.segment.start != segment) {
                self.gaps.borrow_mut().forget(segment);
            }
            let mut segments = self.sealed.segments.borrow_mut();
            if let Ok(index) = segments.binary_search_by_key(&segment, |info| info.start) {
                segments.remove(index);
            }
        }
        Ok(())
    }
}

impl<D: Disk, M: Machine> Store<D, M> {
    pub(crate) fn floors_per_record(&self) -> usize {
        let room = Options::append_bytes_max(self.options.segment_bytes)
            - RECORD_HEADER_BYTES
            - size_of::<Removal>();
        (room / size_of::<Floor>()).min(FLOORS_PER_RECORD_MAX)
    }

    /// Logs and applies one record. Unlike other appends, it may spend the reserve on a new segment.
    pub(crate) fn append_removal(
        &self,
        action: Action,
        segment: Position,
        floors: &[Floor],
    ) -> Result<Position, NoSpace> {
        let payload = [Removal { action, segment: segment.into() }.as_bytes(), floors.as_bytes()].concat();
        self.append_removal_payload(&payload)
    }

    pub(crate) fn append_removal_payload(&self, payload: &[u8]) -> Result<Position, NoSpace> {
        let mut record = removal_record(payload);
        if self.must_roll(record.len()) && !self.log.can_afford_roll() {
            return Err(NoSpace);
        }
        Ok(self.append_record(&mut record, || self.derived.apply_removal(payload)))
    }
}
