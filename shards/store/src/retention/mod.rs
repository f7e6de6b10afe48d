//! Retention. A round goes through the sealed segments, oldest first, and drops or rewrites those that are due.
//! Rounds keep nothing that matters between them, so one may end anywhere.

mod copy;
mod plan;
mod policy;
pub(crate) mod removal;
pub(crate) mod rewrite;

use std::collections::BTreeSet;

use bytes::Bytes;
use futures_lite::FutureExt;
use plan::{Outlook, Plan, Sweep, held_from};
pub use policy::{Cleaned, Policy, Rule};
use removal::{Action, Floor};
use rustc_hash::FxHashMap;

use crate::file::{Folder, Kind};
use crate::log::segment::SegmentFile;
use crate::queue::Queue;
use crate::queue::index::{Run, Section};
use crate::queue::sealed::SegmentInfo;
use crate::store::CHECKPOINT_RETRY;
use crate::wait::Slices;
use crate::{Disk, Machine, Position, QueueKey, Store, StoreError};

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

    /// Whether any topic here has a rule of its own, and those that are deleted.
    async fn survey_topics(&self, policy: &Policy<'_>) -> (bool, BTreeSet<u32>) {
        let (mut has_exceptions, mut deleted, mut slices) = (false, BTreeSet::new(), Slices::default());
        let topics = Vec::from_iter(self.derived.queues.borrow().topics.iter().copied());
        for topic in topics {
            let rule = (policy.rule)(topic);
            has_exceptions |= rule != Rule::Default;
            deleted.extend((rule == Rule::Deleted).then_some(topic));
            slices.spend(Slices::QUEUE_STEPS, &self.derived.folder.disk).await;
        }
        (has_exceptions, deleted)
    }

    /// From the runs alone, which are small. It may be due too early, as a run does not say when it begins.
    async fn rough_outlook(
        &self,
        info: SegmentInfo,
        oldest_ms: i64,
        policy: &Policy<'_>,
    ) -> Result<Outlook, StoreError> {
        let (mut outlook, mut slices) = (Outlook::EMPTY, Slices::default());
        for run in Run::all(&self.index_section(info.start, Section::Runs).await?) {
            outlook.add(run, oldest_ms, self.derived.queues.borrow().floor(run.queue()), policy);
            slices.spend(Slices::QUEUE_STEPS, &self.derived.folder.disk).await;
        }
        Ok(outlook)
    }

    async fn clean_segment(
        &self,
        memory: &mut Retention,
        segment: Position,
        policy: &Policy<'_>,
        sweep: Sweep,
        archive: Option<&Folder<D>>,
        round: &mut Round,
    ) -> Result<(), StoreError> {
        let (runs, entries) = self.runs_and_entries(segment).await?;
        let (mut outlook, mut plan, mut slices) = (Outlook::EMPTY, Plan::default(), Slices::default());
        // A crash can leave a rewritten segment with its old index. Damage here stops only what needs the file.
        let map = match SegmentFile::open(&self.derived.folder, segment).await {
            Err(error) if error.is_lost_or_damaged() => None,
            file => file?.map,
        };
        for &run in Run::all(&runs) {
            let (queue, entries) = (run.queue(), run.entries(&entries));
            let floor = self.derived.queues.borrow().floor(queue);
            outlook.add(&run, entries[0].stored_at_ms.get(), floor, policy);
            let absent = entries.partition_point(|entry| {
                entry.offset < floor && map.as_ref().is_some_and(|map| map.locate(entry.start()).is_none())
            });
            plan.add(run, entries, absent, floor, policy, sweep);
            slices.spend(4 * Slices::QUEUE_STEPS, &self.derived.folder.disk).await;
        }
        memory.outlooks.insert(segment, outlook);
        let has_work = outlook.is_due(policy, sweep) && !(plan.floors.is_empty() && plan.keeps_any());
        if !has_work && !self.must_thin(segment, policy, sweep) {
            return Ok(());
        }
        if !self.cover(segment + 1).await? {
            // Only erasure is worth ending the open segment early, and a sweep waits for the next roll.
            self.derived.hasten_snapshot();
            round.is_waiting |= !plan.cuts.is_empty() && outlook.is_due(policy, Sweep::default());
            return Ok(());
        }

        memory.outlooks.remove(&segment);
        round.bytes_copied += self.give_up(segment, &plan, &entries, archive).await?;
        let is_final = self.is_committed(self.derived.removals_end.get());
        #[cfg(test)]
        let is_final = is_final || crate::sim::Bug::RemoveBeforeSync.is_planted();
        if !is_final {
            memory.is_tidy = false;
            return Ok(());
        }
        // The old index can be disposed of only once it is no longer mapped.
        drop(runs);
        match self.carry_out(segment, &plan, entries).await {
            Ok(copied) => round.bytes_copied += copied,
            // Nothing is owed to the archive any more, so the sweep goes on: later segments may free room for this.
            Err(error) => {
                round.error.get_or_insert(error);
                return Ok(());
            }
        }
        round.cleaned += plan.cleaned;
        *(if plan.keeps_any() {
            &mut round.cleaned.segments_rewritten
        } else {
            &mut round.cleaned.segments_dropped
        }) += 1;
        Ok(())
    }

    fn must_thin(&self, segment: Position, policy: &Policy<'_>, sweep: Sweep) -> bool {
        self.is_thinning_due(segment, policy.now_ms, sweep.forced || self.log.is_out_of_space())
    }

    /// An index that is lost takes room to make again.
    pub(crate) async fn index_section(
        &self,
        segment: Position,
        section: Section,
    ) -> Result<Bytes, StoreError> {
        self.log.with_room(async || self.derived.sealed.section_uncached(segment, section).await).await
    }

    /// Without what compaction has hidden.
    pub(crate) async fn runs_and_entries(&self, segment: Position) -> Result<(Bytes, Bytes), StoreError> {
        let sealed = &self.derived.sealed;
        loop {
            let revision = sealed.revision.get();
            let runs = self.index_section(segment, Section::Runs).await?;
            let entries = self.index_section(segment, Section::Entries).await?;
            if sealed.revision.get() == revision {
                return Ok(self.without_hidden(segment, runs, entries).await);
            }
        }
    }

    /// Whether a segment that has no index yet holds a message that must be erased by now.
    async fn has_unsealed_work(&self, policy: &Policy<'_>) -> bool {
        let mut slices = Slices::default();
        let mut keys = self.derived.queues.borrow().contents.queues.clone();
        self.derived.pending.borrow().iter().for_each(|pending| keys.extend(&pending.contents.queues));
        for key in keys {
            let rule = (policy.rule)(key.topic);
            let first_expiry = |queue: &Queue| {
                let first = queue
                    .recent
                    .first()
                    .filter(|first| first.offset < held_from(key, rule, queue.min_offset))?;
                Some(rule.expiry_ms(first.stored_at_ms.get()))
            };
            let expiry_ms =
                self.derived.queues.borrow().by_key.get(&key).and_then(first_expiry).unwrap_or(i64::MAX);
            if policy.erasure_ms(expiry_ms) <= policy.now_ms {
                return true;
            }
            slices.spend(Slices::QUEUE_STEPS, &self.derived.folder.disk).await;
        }
        false
    }

    /// Ends the open segment with a snapshot, unless earlier checkpoints are still on their way.
    async fn bring_on_snapshot(&self) -> Result<(), StoreError> {
        let derived = &self.derived;
        if derived.is_starved.get() {
            let wait = async {
                self.checkpoints_saved().or(derived.folder.disk.sleep(2 * CHECKPOINT_RETRY)).await;
                Ok(())
            };
            self.log.lend_reserve(wait).await?;
        } else if derived.pending.borrow().is_empty() {
            if !self.log.can_afford_roll() {
                return Err(self.no_space());
            }
            derived.hasten_snapshot();
            self.roll();
        }
        Ok(())
    }

    /// Frees the memory of the deleted topics that have no message left in any file.
    fn forget(&self, mut topics: BTreeSet<u32>) -> Result<(), StoreError> {
        for (key, queue) in &self.derived.queues.borrow().by_key {
            if !queue.recent.is_empty() {
                topics.remove(&key.topic);
            }
        }
        let floors =
            Vec::from_iter(topics.into_iter().map(|topic| Floor::new(QueueKey { topic, queue: 0 }, 0)));
        for floors in floors.chunks(self.floors_per_record()) {
            self.append_removal(Action::Forget, 0, floors).map_err(|_| self.no_space())?;
        }
        Ok(())
    }
}
