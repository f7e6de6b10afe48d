//! A round's work on one sealed segment: what its index says is due, and dropping or rewriting it.

use super::plan::{Outlook, Plan, Sweep};
use bytes::Bytes;

use super::{Policy, Retention, Round};
use crate::file::Folder;
use crate::log::segment::SegmentFile;
use crate::queue::index::{Run, Section};
use crate::queue::sealed::SegmentInfo;
use crate::wait::Slices;
use crate::{Disk, Machine, Position, Store, StoreError};

impl<D: Disk, M: Machine> Store<D, M> {
    /// From the runs alone, which are small. It may be due too early, as a run does not say when it begins.
    pub(super) async fn rough_outlook(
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

    pub(super) async fn clean_segment(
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

    pub(super) fn must_thin(&self, segment: Position, policy: &Policy<'_>, sweep: Sweep) -> bool {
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
}
