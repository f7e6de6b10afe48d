//! The segments behind the open one, and the search through their indexes.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use bytes::Bytes;
use zerocopy::little_endian::{I64, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::index::{IndexBuilder, Run, Section};
use super::{Contents, Queues, Target, keys};
use crate::cache::Cache;
use crate::disk::Access;
use crate::file::{Folder, Kind};
use crate::log::format::Record;
use crate::log::scan::Scanner;
use crate::wait::Slices;
use crate::{Disk, Position, QueueKey, StoreError};

/// Weighing a small section at this keeps the count of mappings far below the kernel's limit.
const MAPPING_WEIGHT_MIN: usize = 64 << 10;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(crate) struct SegmentInfo {
    pub start: U64,
    /// When its newest message was stored.
    pub newest_ms: I64,
}

pub(crate) struct Sealed<D> {
    folder: Rc<Folder<D>>,
    /// Every segment that has rolled, oldest first. The newest may still wait for their indexes.
    pub segments: RefCell<VecDeque<SegmentInfo>>,
    /// Segments that start before this have their indexes.
    pub indexed_end: Cell<Position>,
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
            sections: RefCell::new(Cache::new(cache_bytes)),
            loading: ().into(),
        }
    }

    /// Builds and writes the index of `segment`, whose entries are in `queues`.
    pub async fn write_index(
        &self,
        segment: &Range<Position>,
        contents: &Contents,
        queues: &RefCell<Queues>,
    ) -> Result<(), StoreError> {
        let (mut queue_keys, key_items) = (contents.queues.clone(), contents.keys.clone());
        let sort = move || {
            queue_keys.sort_unstable();
            (queue_keys, keys::build_tree(key_items))
        };
        let (queue_keys, key_tree) = self.folder.disk.offload(sort).await;
        let mut index = IndexBuilder::new(contents.queues.len(), contents.entry_count);
        let mut slices = Slices::default();
        for key in queue_keys {
            let count = queues.borrow().add_run(key, segment, &mut index);
            slices.spend(Slices::QUEUE_STEPS + count, &self.folder.disk).await;
        }
        let sections = index.finish(key_tree);
        self.folder.write_sections(Kind::Index, segment.start, &sections).await?;
        // Consumers just behind the head need it next, and should not go to the disk for it.
        for (section, bytes) in [Section::Runs, Section::Entries].into_iter().zip(sections) {
            self.remember(segment.start, section, bytes);
        }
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
            if let Some(run) = Run::find(&self.section(segment, Section::Runs).await?, queue) {
                return Ok(Some((segment, run)));
            }
            among.start = segment + 1;
        }
        Ok(None)
    }

    fn segment_from(&self, position: Position) -> Option<Position> {
        let segments = self.segments.borrow();
        segments
            .get(segments.partition_point(|segment| segment.start < position))
            .map(|segment| segment.start.get())
    }

    pub fn segment_before(&self, position: Position) -> Option<Position> {
        let segments = self.segments.borrow();
        let index = segments.partition_point(|segment| segment.start < position).checked_sub(1)?;
        Some(segments[index].start.get())
    }

    /// When the newest message of a segment that has rolled was stored.
    pub fn newest_ms(&self, segment: Position) -> Option<i64> {
        let segments = self.segments.borrow();
        let index = segments.binary_search_by_key(&segment, |info| info.start.get()).ok()?;
        Some(segments[index].newest_ms.get())
    }

    /// An index that is lost or damaged is rebuilt from its segment.
    pub async fn section(&self, segment: Position, section: Section) -> Result<Bytes, StoreError> {
        let cached = || self.sections.borrow_mut().get(&(segment, section));
        if let Some(bytes) = cached() {
            return Ok(bytes);
        }
        let _loading = self.loading.lock().await;
        if let Some(bytes) = cached() {
            return Ok(bytes);
        }
        let map = || self.folder.map_section(Kind::Index, segment, section as usize);
        let bytes = match map().await {
            Err(error)
                if matches!(error, StoreError::Damaged { .. })
                    || error.io_kind() == Some(ErrorKind::NotFound) =>
            {
                let path = self.folder.disk.path(&Kind::Index.name(segment));
                tracing::warn!("{} is missing or damaged; rebuilding it from the log", path.display());
                self.rebuild_index(segment).await?;
                map().await?
            }
            mapped => mapped?,
        };
        self.remember(segment, section, bytes.clone());
        Ok(bytes)
    }

    fn remember(&self, segment: Position, section: Section, bytes: Bytes) {
        let weight = bytes.len().max(MAPPING_WEIGHT_MIN);
        self.sections.borrow_mut().insert((segment, section), bytes, weight);
    }

    async fn rebuild_index(&self, segment: Position) -> Result<(), StoreError> {
        let file = self.folder.open(&Kind::Segment.name(segment), Access::Read).await?;
        let mut scanner = Scanner::new(&self.folder, &file, segment).await?;
        let queues = RefCell::new(Queues::default());
        loop {
            let position = scanner.position;
            let batch = scanner
                .next()
                .await?
                .ok_or_else(|| self.folder.damaged_log(segment, position, "bad checksum"))?;
            for (range, record) in batch.records {
                if let Record::Message { queue, message } = record {
                    let replayed = queues.borrow_mut().replay(queue, segment, range.clone(), message);
                    replayed.map_err(|what| self.folder.damaged_log(segment, range.start, what))?;
                }
            }
            if batch.header.is_last() {
                break;
            }
        }
        let contents = std::mem::take(&mut queues.borrow_mut().contents);
        self.write_index(&scanner.segment, &contents, &queues).await
    }
}
