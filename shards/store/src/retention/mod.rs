//! Retention. A round goes through the sealed segments, oldest first, and drops or rewrites those that are due.
//! Rounds keep nothing that matters between them, so one may end anywhere.

mod copy;
mod erasure;
mod plan;
mod policy;
pub(crate) mod removal;
pub(crate) mod rewrite;
mod segment;

use std::collections::BTreeSet;

use plan::{Outlook, Sweep};
pub use policy::{Cleaned, Policy, Rule};
use rustc_hash::FxHashMap;

use crate::file::{Folder, Kind};
use crate::queue::sealed::SegmentInfo;
use crate::wait::Slices;
use crate::{Disk, Machine, Position, Store, StoreError};

/// A round ends once it has copied this much, so that its orders never grow stale.
const ROUND_COPY_BYTES: u64 = 512 << 20;

/// What one round spares the next.
#[derive(Default)]
pub(crate) struct Retention {
    rules_version: u64,
    outlooks: FxHashMap<Position, Outlook>,
    /// No file of a dropped segment is left.
    is_tidy: bool,
    /// On a follower, how many removals the last round knew of.
    followed_count: Option<u64>,
}

/// What one round did.
#[derive(Debug, Default)]
pub struct Round {
    pub cleaned: Cleaned,
    /// Work is waiting for a snapshot. Another round can do it after [`Store::checkpoints_saved`].
    pub is_waiting: bool,
    /// It stopped early, and the next should follow at once.
    pub has_more: bool,
    pub bytes_copied: u64,
    /// The first failure. The segment that it concerns stays, and the others went on.
    pub error: Option<StoreError>,
}

/// What a sealed segment takes on the disk, with its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentSize {
    pub start: Position,
    /// The newest store time in it or before it.
    pub newest_ms: i64,
    pub bytes: u64,
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// Oldest first, without those that are known to hold only compacted topics, which force cannot free.
    /// `files` has the length of each file in the log's folder.
    pub async fn segment_sizes(&self, files: Vec<(String, u64)>) -> Vec<SegmentSize> {
        let sealed = &self.derived.sealed;
        let mut segments = sealed.segments.borrow().clone();
        let memory = self.retention.lock().await;
        let is_lasting =
            |info: &SegmentInfo| memory.outlooks.get(&info.start).is_some_and(Outlook::has_only_compacted);
        segments.retain(|info| info.start < sealed.indexed_end.get() && !is_lasting(info));
        drop(memory);
        let add_up = move || {
            let (files, mut newest_ms) = (FxHashMap::from_iter(files), 0);
            let size = |info: SegmentInfo| {
                newest_ms = info.newest_ms.max(newest_ms);
                let bytes = [Kind::Segment, Kind::Index]
                    .iter()
                    .filter_map(|kind| files.get(&kind.name(info.start)))
                    .sum();
                SegmentSize { start: info.start, newest_ms, bytes }
            };
            segments.into_iter().map(size).collect()
        };
        self.derived.folder.disk.offload(add_up).await
    }

    /// Whether sends are refused for lack of space.
    pub fn is_out_of_space(&self) -> bool {
        self.log.is_out_of_space()
    }

    /// Ends at the first attempt, after this call, to save a segment's index and snapshot.
    pub fn segment_sealed(&self) -> impl Future<Output = ()> + use<D, M> {
        self.derived.checkpoint_saved.listen()
    }

    /// One round. [`Store::run`] must be running, and the future must not be dropped before it ends.
    /// Messages that the broker-wide rules remove go to `archive` first.
    pub async fn clean(&self, policy: &Policy<'_>, archive: Option<D>) -> Round {
        let memory = &mut *self.retention.lock().await;
        let archive = archive.map(|disk| Folder::new(disk, self.derived.folder.store));
        if std::mem::replace(&mut memory.rules_version, policy.rules_version) != policy.rules_version {
            memory.outlooks.clear();
        }
        let mut round = Round::default();
        if let Err(error) = self.run_round(memory, policy, archive.as_ref(), &mut round).await {
            round.error.get_or_insert(error);
        }
        memory.is_tidy &= round.error.is_none();
        round
    }

    /// Ends when every segment that has rolled has its index and snapshot.
    pub async fn checkpoints_saved(&self) {
        while !self.derived.pending.borrow().is_empty() {
            self.derived.checkpoint_saved.listen().await;
        }
    }

    async fn run_round(
        &self,
        memory: &mut Retention,
        policy: &Policy<'_>,
        archive: Option<&Folder<D>>,
        round: &mut Round,
    ) -> Result<(), StoreError> {
        let (derived, sealed) = (&self.derived, &self.derived.sealed);
        if !memory.is_tidy {
            memory.is_tidy = self.tidy().await?;
            round.is_waiting = !memory.is_tidy;
        }
        let (has_exceptions, deleted) = self.survey_topics(policy).await;
        let (mut is_sweeping, mut is_aged, mut oldest_ms, mut next) = (true, true, i64::MIN, 0);
        let (end, mut slices) = (sealed.indexed_end.get(), Slices::default());
        while let Some(info) = sealed.info_from(next).filter(|info| info.start < end) {
            // The next round takes over what a pin has cut short.
            if info.start >= self.pins.first() || !self.is_committed(derived.removals_end.get()) {
                return Ok(());
            }
            if round.bytes_copied >= ROUND_COPY_BYTES {
                round.has_more = true;
                return Ok(());
            }
            is_aged &= info.newest_ms < policy.aged_before_ms || info.newest_ms == 0;
            let sweep = Sweep {
                aged: is_sweeping && is_aged,
                forced: is_sweeping && info.start < policy.forced_before,
            };
            let outlook =
                match memory.outlooks.get(&info.start).filter(|outlook| outlook.is_current(policy, sweep)) {
                    Some(&outlook) => Ok(outlook),
                    None if has_exceptions || info.newest_ms == 0 || sweep != Sweep::default() => {
                        let outlook = self.rough_outlook(info, oldest_ms, policy).await;
                        outlook.inspect(|&outlook| _ = memory.outlooks.insert(info.start, outlook))
                    }
                    None => Ok(Outlook::PLAIN),
                };
            let outcome = match outlook {
                Ok(outlook) if outlook.is_due(policy, sweep) || self.must_thin(info.start, policy, sweep) => {
                    self.clean_segment(memory, info.start, policy, sweep, archive, round).await
                }
                other => other.map(drop),
            };
            if let Err(error) = outcome {
                // Later segments would lift the floors past this one, whose messages may be owed to the archive.
                let stops_sweep = is_sweeping && sweep != Sweep::default() && !error.is_lost_or_damaged();
                round.error.get_or_insert(error);
                if stops_sweep {
                    is_sweeping = false;
                    continue;
                }
            }
            (oldest_ms, next) =
                (if info.newest_ms == 0 { oldest_ms } else { info.newest_ms }, info.start + 1);
            slices.spend(Slices::QUEUE_STEPS, &derived.folder.disk).await;
        }

        if has_exceptions {
            round.is_waiting |= self.has_unsealed_work(policy).await;
        }
        // Those that are left lie in the open segment, or past the last snapshot.
        round.is_waiting |= round.error.is_none() && self.has_too_many_gaps();
        if round.is_waiting {
            self.bring_on_snapshot().await?;
        }
        let saw_everything =
            round.error.is_none() && memory.is_tidy && !round.is_waiting && sealed.indexed_end.get() == end;
        if saw_everything && !deleted.is_empty() {
            self.forget(deleted)?;
        }
        Ok(())
    }

    /// Makes sure of the base, and finishes what a crash or a failure cut short. False if there is no snapshot to be the base.
    async fn tidy(&self) -> Result<bool, StoreError> {
        let (derived, sealed) = (&self.derived, &self.derived.sealed);
        let end = sealed.retired_end.get();
        if end == 0 && !derived.has_base().await {
            return Ok(true);
        }
        if !self.cover(end).await? {
            return Ok(false);
        }
        #[cfg(test)]
        if crate::sim::Bug::LeaveOrphans.is_planted() {
            return Ok(true);
        }
        let names = derived.folder.list().await?;
        let files = Kind::Segment.positions(&names).into_iter().chain(Kind::Index.positions(&names));
        let orphans =
            BTreeSet::from_iter(files.filter(|&segment| segment < end && sealed.info(segment).is_none()));
        if !self.are_removals_final().await {
            return Ok(false);
        }
        for segment in orphans {
            self.remove_segment(segment).await?;
        }
        derived
            .back_up_base()
            .await
            .or_else(|error| if error.is_no_space() { Ok(()) } else { Err(error) })?;
        Ok(true)
    }

    async fn cover(&self, end: Position) -> Result<bool, StoreError> {
        #[cfg(test)]
        if crate::sim::Bug::OutrunBase.is_planted() {
            return Ok(true);
        }
        let end = end.max(self.derived.sealed.retired_end.get());
        self.log.with_room(async || self.derived.cover(end).await).await
    }
}
