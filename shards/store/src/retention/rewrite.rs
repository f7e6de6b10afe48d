//! Carries a plan out on one segment: archives what is to be archived, logs what goes, and only then
//! drops the segment or swaps in a packed one. After a crash at any point, the next round does the rest.

use bytes::Bytes;
use futures_lite::FutureExt;

use super::plan::{Cut, Plan};
use super::removal::Action;
use crate::disk::{BLOCK_BYTES, DiskFile, block_end};
use crate::error::IoContext;
use crate::file::{Folder, Kind, SLICE_BYTES};
use crate::log::format::Record;
use crate::log::packed::Packer;
use crate::log::segment::SegmentFile;
use crate::log::window::Window;
use crate::queue::index::{IndexBuilder, Section};
use crate::queue::keys;
use crate::wait::Slices;
use crate::{Disk, Machine, Position, Store, StoreError};

/// The position and length of each record to copy, in order.
type Records = Vec<(Position, u32)>;

fn byte_count(records: &Records) -> u64 {
    records.iter().map(|&(_, length)| u64::from(length)).sum()
}

/// A segment can be archived in several parts, each from another revision.
pub(crate) fn archive_name(segment: Position, revision: u64) -> String {
    format!("{segment:016x}-{revision}.log")
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// Archives and logs what goes. `entries` is the section that the plan's runs refer to.
    /// Gives the bytes that were copied.
    pub(super) async fn give_up(
        &self,
        segment: Position,
        plan: &Plan,
        entries: &Bytes,
        archive: Option<&Folder<D>>,
    ) -> Result<u64, StoreError> {
        let mut copied = 0;
        if let Some(archive) = archive {
            let archived = self.choose(plan, entries, |cut| cut.archived.clone()).await;
            copied += byte_count(&archived);
            self.archive(archive, segment, archived).await?;
        }
        self.log_floors(if plan.keeps_any() { Action::Trim } else { Action::Drop }, segment, plan).await?;
        Ok(copied)
    }

    /// Takes off the disk what has been [given up](Self::give_up). Gives the bytes that were copied.
    pub(super) async fn carry_out(
        &self,
        segment: Position,
        plan: &Plan,
        entries: Bytes,
    ) -> Result<u64, StoreError> {
        if plan.keeps_any() {
            return self.pack(segment, plan, entries).await;
        }
        drop(entries);
        self.remove_segment(segment).await.map(|()| 0)
    }

    /// Swaps in a segment with only what the plan keeps, which may be nothing. Gives the bytes that were copied.
    pub(super) async fn pack(
        &self,
        segment: Position,
        plan: &Plan,
        entries: Bytes,
    ) -> Result<u64, StoreError> {
        let (folder, sealed) = (&self.derived.folder, &self.derived.sealed);
        let kept = self.choose(plan, &entries, |cut| cut.kept.clone()).await;
        let kept_bytes = byte_count(&kept);
        let key_tree = self.index_section(segment, Section::Keys).await?;
        let name = Kind::Segment.name(segment);
        let swap = async || {
            let source = SegmentFile::open(folder, segment).await?;
            let bytes = BLOCK_BYTES + block_end(kept_bytes);
            let write = async |file: &D::File| {
                file.allocate(bytes).await.context("write", &folder.disk, &name)?;
                self.copy(&source, &kept, folder, file, &name).await
            };
            let swapped = folder.publish(&name, write).await;
            self.backlog.forget(segment);
            swapped
        };
        self.log.with_room(async || folder.disposing(&name, swap()).await).await?;

        // Until this lands the old index serves: all that it lists in excess is below the floors.
        let index = self.index_of_kept(segment, plan, entries, kept, key_tree).await;
        let write = async || {
            let replace = sealed.change_index(segment, folder.write_sections(Kind::Index, segment, &index));
            folder.disposing(&Kind::Index.name(segment), replace).await
        };
        self.log.with_room(write).await?;
        self.close_gaps(segment).await.map(|()| kept_bytes)
    }

    /// Removes the files of a segment that is no longer part of the log.
    pub(super) async fn remove_segment(&self, segment: Position) -> Result<(), StoreError> {
        let folder = &self.derived.folder;
        let (index, log) = (Kind::Index.name(segment), Kind::Segment.name(segment));
        let remove = async {
            folder.remove(&index).await?;
            folder.remove(&log).await?;
            folder.sync().await
        };
        let remove = async {
            let removed = self.derived.sealed.change_index(segment, remove).await;
            self.backlog.forget(segment);
            removed
        };
        folder.disposing(&log, folder.disposing(&index, remove)).await
    }

    async fn log_floors(&self, action: Action, segment: Position, plan: &Plan) -> Result<(), StoreError> {
        let mut floors = &plan.floors[..];
        loop {
            let these =
                floors.split_off(..floors.len().min(self.floors_per_record())).expect("within the slice");
            let action = if floors.is_empty() { action } else { Action::Trim };
            let end = self.append_removal(action, segment, these).map_err(|_| self.no_space())?;
            self.derived.removals_end.set(end);
            if floors.is_empty() {
                #[cfg(test)]
                if crate::sim::Bug::RemoveBeforeSync.is_planted() {
                    return Ok(());
                }
                self.log.sync_to(end).await;
                self.committed(end).or(self.pins.reach(segment)).await;
                return Ok(());
            }
            self.derived.folder.disk.yield_now().await;
        }
    }

    pub(crate) fn no_space(&self) -> StoreError {
        let path = self.derived.folder.disk.path("");
        StoreError::Io { action: "write to", path, cause: std::io::ErrorKind::StorageFull.into() }
    }

    async fn choose(
        &self,
        plan: &Plan,
        entries: &Bytes,
        part: impl Fn(&Cut) -> std::ops::Range<usize>,
    ) -> Records {
        let disk = &self.derived.folder.disk;
        let (mut records, mut slices) =
            (Records::with_capacity(plan.cuts.iter().map(|cut| part(cut).len()).sum()), Slices::default());
        for cut in &plan.cuts {
            let chosen = &cut.run.entries(entries)[part(cut)];
            records.extend(chosen.iter().map(|entry| (entry.position.get(), entry.length.get())));
            slices.spend(1 + chosen.len(), disk).await;
        }
        let sort = move || {
            records.sort_unstable();
            // A pointer record has an entry in each of its light queues.
            records.dedup();
            records
        };
        disk.offload(sort).await
    }

    async fn archive(
        &self,
        archive: &Folder<D>,
        segment: Position,
        records: Records,
    ) -> Result<(), StoreError> {
        if records.is_empty() {
            return Ok(());
        }
        let source = SegmentFile::open(&self.derived.folder, segment).await?;
        let name = archive_name(segment, source.revision);
        #[cfg(test)]
        if crate::sim::Bug::IgnoreArchiveFailure.is_planted() {
            return archive
                .publish(&name, async |file| self.copy(&source, &records, archive, file, &name).await)
                .await
                .or(Ok(()));
        }
        archive.publish(&name, async |file| self.copy(&source, &records, archive, file, &name).await).await
    }

    /// Packs `records` into `file`, which is `name` in `target`. Each is checked on its way.
    async fn copy(
        &self,
        source: &SegmentFile<D::File>,
        records: &Records,
        target: &Folder<D>,
        file: &D::File,
        name: &str,
    ) -> Result<(), StoreError> {
        let folder = &self.derived.folder;
        let mut window = Window::new(folder, &source.file, source.start, SLICE_BYTES as u64);
        let mut packer = Packer::new(target, file, source.start);
        for &(position, length) in records {
            let lost = || folder.damaged(&Kind::Segment.name(source.start), 0, "a message that is missing");
            let start = source.place_of(position).ok_or_else(lost)?;
            let place = start..start + u64::from(length);
            window.load(place.clone()).await?;
            let record = window.get(place);
            if Record::decode(folder.store, position, record).is_none_or(|it| it.length != length as usize) {
                #[cfg(test)]
                if crate::sim::Bug::SkipDamagedRecord.is_planted() {
                    continue;
                }
                return Err(folder.damaged_log(source.start, start, "bad checksum"));
            }
            packer.push(position, record).await.context("write", &target.disk, name)?;
        }
        packer.finish(source.revision + 1).await.context("write", &target.disk, name)
    }

    async fn index_of_kept(
        &self,
        segment: Position,
        plan: &Plan,
        entries: Bytes,
        kept: Records,
        key_tree: Bytes,
    ) -> [Bytes; Section::ALL.len()] {
        let disk = &self.derived.folder.disk;
        let (mut index, mut slices) = (IndexBuilder::new(plan.cuts.len(), kept.len()), Slices::default());
        for cut in &plan.cuts {
            index.add_run(cut.run.queue(), &cut.run.entries(&entries)[cut.kept.clone()]);
            slices.spend(1 + cut.kept.len(), disk).await;
        }
        let is_kept = move |offset| kept.binary_search_by_key(&(segment + offset), |record| record.0).is_ok();
        index.finish(disk.offload(move || keys::filter_tree(&key_tree, is_kept)).await)
    }
}
