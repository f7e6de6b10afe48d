//! Retention on a follower. The master decides what goes, and logs it; this takes the same off the follower's own disk.

use super::plan::{Cut, Plan};
use super::{Retention, Round};
use crate::queue::index::{Run, Section};
use crate::wait::Slices;
use crate::{Disk, Machine, Position, QueueKey, Store, StoreError};

impl<D: Disk, M: Machine> Store<D, M> {
    /// One round, in place of [`Store::clean`] and on the same terms. Nothing is archived.
    pub async fn clean_copy(&self) -> Round {
        let memory = &mut *self.retention.lock().await;
        let mut round = Round::default();
        if let Err(error) = self.follow_removals(memory, &mut round).await {
            round.error.get_or_insert(error);
        }
        round
    }

    /// A removal is applied as it is appended, and may yet be cut off. False if it is still in doubt.
    pub(super) async fn are_removals_final(&self) -> bool {
        let end = self.derived.removals_end.get();
        let is_committed = self.is_committed(end) && self.log.durable_limit.get() >= end;
        if is_committed {
            self.log.sync_to(end).await;
        }
        is_committed
    }

    async fn follow_removals(&self, memory: &mut Retention, round: &mut Round) -> Result<(), StoreError> {
        let sealed = &self.derived.sealed;
        let removal_count = sealed.removal_count.get();
        if memory.followed_count.is_none() {
            // What was left to do before this start is not on record.
            let segments = sealed.segments.borrow();
            let touched =
                segments.iter().map(|info| info.start).filter(|&start| start < sealed.retired_end.get());
            sealed.trimmed.borrow_mut().extend(touched);
        }
        if memory.followed_count.replace(removal_count) != Some(removal_count) {
            memory.is_tidy = false;
        }
        if !memory.is_tidy {
            memory.is_tidy = self.tidy().await?;
        }
        for segment in sealed.trimmed.take() {
            let outcome = self.trim_to_floors(segment, false, round).await;
            if !matches!(outcome, Ok(true)) {
                sealed.trimmed.borrow_mut().insert(segment);
            }
            round.error = round.error.take().or(outcome.err());
        }
        round.is_waiting = !memory.is_tidy || !sealed.trimmed.borrow().is_empty();
        if round.is_waiting {
            self.derived.hasten_snapshot();
        }
        Ok(())
    }

    /// False if it must wait. With `is_foreign`, the file may hold more than the index lists.
    pub(crate) async fn trim_to_floors(
        &self,
        segment: Position,
        is_foreign: bool,
        round: &mut Round,
    ) -> Result<bool, StoreError> {
        let (derived, sealed) = (&self.derived, &self.derived.sealed);
        let floor = |queue: QueueKey| {
            let queues = derived.queues.borrow();
            if queue.is_light() || queues.topics.contains(&queue.topic) {
                queues.floor(queue)
            } else {
                u64::MAX
            }
        };
        if sealed.info(segment).is_none() {
            return Ok(true);
        } else if segment >= sealed.indexed_end.get() {
            return Ok(false);
        }
        self.close_gaps(segment).await?;
        let runs = self.index_section(segment, Section::Runs).await?;
        let has_more = is_foreign || derived.gaps.borrow().of(segment).is_some();
        if !has_more && Run::all(&runs).iter().all(|run| run.first_offset >= floor(run.queue())) {
            return Ok(true);
        }
        drop(runs);

        let (runs, entries) = self.runs_and_entries(segment).await?;
        let (mut plan, mut slices) = (Plan::default(), Slices::default());
        for &run in Run::all(&runs) {
            let (entries, floor) = (run.entries(&entries), floor(run.queue()));
            let gone = entries.partition_point(|entry| entry.offset < floor);
            plan.cuts.push(Cut { run, archived: 0..0, kept: gone..entries.len() });
            slices.spend(4 * Slices::QUEUE_STEPS, &derived.folder.disk).await;
        }
        drop(runs);
        if !self.are_removals_final().await || !self.cover(segment + 1).await? {
            return Ok(false);
        }
        // Even if nothing is left: the master may keep released copies of timers, and only its record drops a segment.
        round.bytes_copied += self.pack(segment, &plan, entries).await?;
        round.cleaned.segments_rewritten += 1;
        Ok(true)
    }
}
