//! The segments behind the open one, and the search through their indexes.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::index::{IndexBuilder, Run, Section};
use super::{Contents, Queues, Target, WARMED_QUEUES, check, keys};
use crate::cache::Cache;
use crate::file::{Folder, Kind};
use crate::log::segment::SegmentFile;
use crate::wait::Slices;
use crate::{CacheGauges, Disk, Position, QueueKey, StoreError};

/// Weighing a small section at this keeps the count of mappings far below the kernel's limit.
const MAPPING_WEIGHT_MIN: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SegmentInfo {
    pub start: Position,
    /// When its newest message was stored; 0 if it never had one.
    pub newest_ms: i64,
    /// [`Sealed::logged`] when it began.
    pub logged_before: u64,
}

pub(crate) struct Sealed<D> {
    folder: Rc<Folder<D>>,
    /// Every segment that has rolled, oldest first. The newest may still wait for their indexes.
    pub segments: RefCell<VecDeque<SegmentInfo>>,
    /// Segments that start before this have their indexes.
    pub indexed_end: Cell<Position>,
    /// The bytes of all segments that have ever rolled. Positions run ahead of it, since segments may end early.
    pub logged: Cell<u64>,
    /// Retention has touched no segment that starts at or after this.
    pub retired_end: Cell<Position>,
    /// Grows with each record that trims or drops a segment.
    pub removal_count: Cell<u64>,
    /// Segments that a record has trimmed and none has dropped. A follower rewrites them.
    pub trimmed: RefCell<BTreeSet<Position>>,
    /// Grows whenever an index is replaced or removed. Runs and entries belong together only if it stood still.
    pub revision: Cell<u64>,
    sections: RefCell<Cache<(Position, Section), Bytes>>,
    /// Readers of one segment tend to miss together; the first loads for all.
    loading: async_lock::Mutex<()>,
}

impl<D: Disk> Sealed<D> {
    pub fn new(folder: Rc<Folder<D>>, cache_bytes: usize) -> Self {
        Self {
            folder,
            segments: RefCell::default(),
            indexed_end: Cell::new(0),
            logged: Cell::new(0),
            retired_end: Cell::new(0),
            removal_count: Cell::new(0),
            trimmed: RefCell::default(),
            revision: Cell::new(0),
            sections: RefCell::new(Cache::new(cache_bytes)),
            loading: ().into(),
        }
    }

    /// Builds and writes the index of `segment`, whose entries are in `queues`.
    async fn write_index(
        &self,
        segment: &Range<Position>,
        contents: &Arc<Contents>,
        queues: &RefCell<Queues>,
    ) -> Result<[Bytes; Section::ALL.len()], StoreError> {
        let shared = contents.clone();
        let sort = move || {
            let mut queue_keys = shared.queues.clone();
            queue_keys.sort_unstable();
            (queue_keys, keys::build_tree(&shared.keys))
        };
        let (queue_keys, key_tree) = self.folder.disk.offload(sort).await;
        let mut index = IndexBuilder::new(contents.queues.len(), contents.entry_count);
        let mut slices = Slices::default();
        for keys in queue_keys.chunks(WARMED_QUEUES) {
            queues.borrow().warm(keys.iter().copied());
            for &key in keys {
                let count = queues.borrow().add_run(key, segment, &mut index);
                slices.spend(Slices::QUEUE_STEPS + count, &self.folder.disk).await;
            }
        }
        let sections = index.finish(key_tree);
        self.folder.write_sections(Kind::Index, segment.start, &sections).await?;
        Ok(sections)
    }

    /// Writes the index of a segment that has just rolled, and turns readers to it.
    pub async fn seal(
        &self,
        segment: &Range<Position>,
        contents: &Arc<Contents>,
        queues: &RefCell<Queues>,
    ) -> Result<(), StoreError> {
        let sections = self.write_index(segment, contents, queues).await?;
        // Consumers just behind the head need it next, and should not go to the disk for it.
        for (section, bytes) in [Section::Runs, Section::Entries].into_iter().zip(sections) {
            self.remember(segment.start, section, bytes);
        }
        self.indexed_end.set(segment.end);
        Ok(())
    }

    /// The first segment in `span`, and before `end`, that has a message of `queue` that reaches `target`.
    /// The search starts at `hint`, and at the segment after it, before it resorts to halving.
    pub async fn find_run(
        &self,
        queue: QueueKey,
        target: Target,
        span: RangeInclusive<Position>,
        end: Position,
        hint: Position,
    ) -> Result<Option<(Position, Run)>, StoreError> {
        let mut unknown = *span.start()..end.min(span.end() + 1);
        let mut hinted_probes = if unknown.contains(&hint) { 2 } else { 0 };
        let mut best = None;
        while !unknown.is_empty() {
            let probe = match hinted_probes {
                2 => hint,
                1 if unknown.start > hint => unknown.start,
                _ => unknown.start.midpoint(unknown.end - 1),
            };
            hinted_probes -= 1;
            match self.first_run(queue, probe..unknown.end).await? {
                Some((segment, run))
                    if !target.reached_by(run.last_offset.get(), run.last_stored_at_ms.get()) =>
                {
                    unknown.start = segment + 1;
                }
                Some((segment, run)) if matches!(target, Target::Offset(wanted) if run.first_offset <= wanted) =>
                {
                    return Ok(Some((segment, run)));
                }
                found => {
                    best = found.or(best);
                    // Closing in on the segment before spares the steps through its empty positions.
                    unknown.end = self.segment_before(probe).map_or(0, |before| before + 1);
                }
            }
        }
        Ok(best)
    }

    async fn first_run(
        &self,
        queue: QueueKey,
        mut among: Range<Position>,
    ) -> Result<Option<(Position, Run)>, StoreError> {
        while let Some(segment) = self.segment_from(among.start).filter(|&segment| segment < among.end) {
            if let Some(run) =
                self.section(segment, Section::Runs).await?.and_then(|runs| Run::find(&runs, queue))
            {
                return Ok(Some((segment, run)));
            }
            among.start = segment + 1;
        }
        Ok(None)
    }

    pub fn cache_gauges(&self) -> CacheGauges {
        self.sections.borrow().gauges()
    }

    fn segment_from(&self, position: Position) -> Option<Position> {
        self.info_from(position).map(|info| info.start)
    }

    /// The first segment that starts at or after `position`.
    pub fn info_from(&self, position: Position) -> Option<SegmentInfo> {
        let segments = self.segments.borrow();
        segments.get(segments.partition_point(|segment| segment.start < position)).copied()
    }

    pub fn segment_before(&self, position: Position) -> Option<Position> {
        let segments = self.segments.borrow();
        let index = segments.partition_point(|segment| segment.start < position).checked_sub(1)?;
        Some(segments[index].start)
    }

    /// `None` unless the segment has rolled, and is still there.
    pub fn info(&self, segment: Position) -> Option<SegmentInfo> {
        self.info_from(segment).filter(|info| info.start == segment)
    }

    /// `None` if retention has dropped the segment. An index that is lost or damaged is rebuilt from its segment.
    pub async fn section(&self, segment: Position, section: Section) -> Result<Option<Bytes>, StoreError> {
        let cached = || self.sections.borrow_mut().get(&(segment, section));
        if let Some(bytes) = cached() {
            return Ok(Some(bytes));
        }
        let _loading = self.loading.lock().await;
        if self.info(segment).is_none() {
            return Ok(None);
        }
        if let Some(bytes) = cached() {
            return Ok(Some(bytes));
        }
        let bytes = self.load(segment, section).await?;
        self.remember(segment, section, bytes.clone());
        Ok(Some(bytes))
    }

    /// For retention, whose one look at each index should not push the readers' out of the cache.
    pub async fn section_uncached(&self, segment: Position, section: Section) -> Result<Bytes, StoreError> {
        match self.map(segment, section).await {
            Err(error) if error.is_lost_or_damaged() => {
                let _loading = self.loading.lock().await;
                self.load(segment, section).await
            }
            mapped => mapped,
        }
    }

    /// Replaces or removes a segment's index through `change`, while no reader loads one.
    pub async fn change_index(
        &self,
        segment: Position,
        change: impl Future<Output = Result<(), StoreError>>,
    ) -> Result<(), StoreError> {
        let _loading = self.loading.lock().await;
        let outcome = change.await;
        self.forget(segment);
        outcome
    }

    fn forget(&self, segment: Position) {
        Section::ALL.iter().for_each(|&section| self.sections.borrow_mut().remove(&(segment, section)));
        self.revision.update(|revision| revision + 1);
    }

    async fn load(&self, segment: Position, section: Section) -> Result<Bytes, StoreError> {
        match self.map(segment, section).await {
            Err(error) if error.is_lost_or_damaged() => {
                let path = self.folder.disk.path(&Kind::Index.name(segment));
                tracing::warn!("{} is missing or damaged; rebuilding it from the log", path.display());
                let rebuilt = self.rebuild_index(segment).await;
                // The old index may have listed messages that a rewrite had already removed.
                self.forget(segment);
                rebuilt?;
                self.map(segment, section).await
            }
            mapped => mapped,
        }
    }

    async fn map(&self, segment: Position, section: Section) -> Result<Bytes, StoreError> {
        let map = |section| self.folder.map_section(Kind::Index, segment, section as usize);
        let bytes = map(section).await?;
        let runs = if section == Section::Entries { map(Section::Runs).await? } else { Bytes::new() };
        let positions = segment..self.segment_from(segment + 1).unwrap_or(self.indexed_end.get());
        let check = move || check::is_sound(section, &bytes, &runs, &positions).then_some(bytes);
        let sound = self.folder.disk.offload(check).await;
        sound.ok_or_else(|| self.folder.damaged(&Kind::Index.name(segment), 0, "a malformed index"))
    }

    fn remember(&self, segment: Position, section: Section, bytes: Bytes) {
        let weight = bytes.len().max(MAPPING_WEIGHT_MIN);
        self.sections.borrow_mut().insert((segment, section), bytes, weight);
    }

    pub async fn rebuild_index(&self, segment: Position) -> Result<(), StoreError> {
        let mut queues = Queues::default();
        let file = SegmentFile::open(&self.folder, segment).await?;
        file.visit_messages(&self.folder, |queue, range, message| {
            queues.replay(queue, segment, range, message)
        })
        .await?;
        let contents = std::mem::take(&mut queues.contents).into();
        self.write_index(&(segment..Position::MAX), &contents, &queues.into()).await.map(drop)
    }
}
