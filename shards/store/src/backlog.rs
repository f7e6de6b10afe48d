//! Reads of messages that have left the log's tail. Every record is checked before it is served.
//!
//! A log interleaves its queues, so consumers that work through a backlog together want the same bytes.
//! Where a queue is dense they share large blocks, in a cache apart from the tail, read a little ahead.
//! Where it is sparse, only its own records are read.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;

use async_lock::OnceCell;
use event_listener::Event;
use futures_util::future::{select_all, try_join_all};

use crate::cache::Cache;
use crate::disk::{BLOCK_BYTES, DiskFile, IN_FLIGHT_BYTES_BESIDE_APPENDS, block_end, block_start};
use crate::error::IoContext;
use crate::file::Kind;
use crate::log::format::Record;
use crate::log::segment::SegmentFile;
use crate::queue::index::Entry;

use crate::{CacheGauges, Disk, Machine, Position, QueueKey, Store, StoreError};

const OPEN_SEGMENTS_MAX: usize = 32;
const CACHED_BLOCK_BYTES_MAX: u64 = 256 << 10;
/// A queue is dense if it has one in this many of the bytes that a read spans.
const DENSE_ONE_IN: u64 = 64;
const BLOCKS_AHEAD: u64 = 16;
const READERS_AHEAD: usize = 6;
/// Beyond this the oldest wish is dropped: its reader has got there by itself.
const WISHES_MAX: usize = 64;

/// Empty while it is being read, so that those who want it meanwhile wait for the same read.
type Block = Rc<OnceCell<Vec<u8>>>;

/// Ranges here are of [places](SegmentFile::place_of), which differ from positions in a packed segment.
pub(crate) struct Backlog<F> {
    open_segments: RefCell<Cache<Position, Rc<SegmentFile<F>>>>,
    /// What an open segment weighs at least. A position map may weigh more.
    segment_weight_min: usize,
    /// Grows whenever a segment's file is replaced or removed.
    forgotten_count: Cell<u64>,
    block_bytes: u64,
    /// By place, and the segment's revision.
    blocks: RefCell<Cache<(Position, u64), Block>>,
    /// Blocks to read ahead.
    wishes: RefCell<VecDeque<(Rc<SegmentFile<F>>, Position)>>,
    wished: Event,
}

impl<F> Backlog<F> {
    pub fn new(cache_bytes: usize) -> Self {
        let segment_weight_min = (cache_bytes / 8 / OPEN_SEGMENTS_MAX).max(1);
        Self {
            open_segments: RefCell::new(Cache::new(segment_weight_min * OPEN_SEGMENTS_MAX)),
            segment_weight_min,
            forgotten_count: Cell::new(0),
            block_bytes: block_start(cache_bytes as u64 / BLOCKS_AHEAD / 4)
                .clamp(BLOCK_BYTES, CACHED_BLOCK_BYTES_MAX),
            blocks: RefCell::new(Cache::new(cache_bytes - cache_bytes / 8)),
            wishes: RefCell::default(),
            wished: Event::new(),
        }
    }

    /// Closes a file that retention has replaced or removed, whose space is free only then.
    pub fn forget(&self, segment: Position) {
        self.open_segments.borrow_mut().remove(&segment);
        self.wishes.borrow_mut().retain(|(file, _)| file.start != segment);
        self.forgotten_count.update(|count| count + 1);
    }

    pub fn cache_gauges(&self) -> CacheGauges {
        self.blocks.borrow().gauges()
    }

    fn block_of(&self, segment: Position, place: Position) -> Position {
        place - (place - segment) % self.block_bytes
    }
}

/// The first offset that could not be read, and why.
type Fault = (u64, StoreError);

struct Wanted<'a> {
    entry: &'a Entry,
    places: Range<Position>,
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// Appends the messages of `entries`, which are all in `segment`, and not none.
    pub(crate) async fn read_backlog(
        &self,
        queue: QueueKey,
        segment: Position,
        entries: &[Entry],
        messages: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let first_offset = entries[0].offset.get();
        let file = self.open_segment(segment).await.map_err(|error| (first_offset, error))?;
        let locate = |entry| {
            let start = file.place_of(Entry::start(entry))?;
            Some(Wanted { entry, places: start..start + u64::from(entry.length.get()) })
        };
        let wanted: Vec<_> = entries.iter().map(locate).collect::<Option<_>>().ok_or_else(|| {
            (first_offset, self.derived.folder.damaged_log(segment, segment, "a message that is missing"))
        })?;

        let span = wanted[0].places.start..wanted[wanted.len() - 1].places.end;
        let bytes: u64 = entries.iter().map(|entry| u64::from(entry.length.get())).sum();
        // A span much shorter than a block says nothing of what follows it.
        let dense = bytes * DENSE_ONE_IN >= (span.end - span.start).max(self.backlog.block_bytes);
        if dense && self.is_settled(self.backlog.block_of(segment, span.end - 1)) {
            self.read_through_blocks(queue, &file, &wanted, messages).await
        } else {
            self.read_each(queue, &file, &wanted, messages).await
        }
    }

    pub(crate) async fn read_ahead(&self) -> Result<Infallible, StoreError> {
        let reader = async |number| -> Infallible {
            loop {
                // Beside appends, reads go one at a time anyway, and more readers would only crowd retention out.
                let is_wanted = number == 0 || !self.derived.folder.disk.is_appending();
                let wish = is_wanted.then(|| self.backlog.wishes.borrow_mut().pop_front()).flatten();
                match wish {
                    // A reader that needs the block will meet the fault again, and report it.
                    Some((file, start)) => drop(self.block(&file, start).await),
                    None => self.backlog.wished.listen().await,
                }
            }
        };
        Ok(select_all((0..READERS_AHEAD).map(|number| Box::pin(reader(number)))).await.0)
    }

    async fn read_each(
        &self,
        queue: QueueKey,
        file: &SegmentFile<D::File>,
        wanted: &[Wanted<'_>],
        messages: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let extent =
            |near: &[Wanted]| block_start(near[0].places.start)..block_end(near[near.len() - 1].places.end);
        let groups =
            || wanted.chunk_by(|left, right| block_start(right.places.start) <= block_end(left.places.end));
        let reads = try_join_all(groups().map(|near| self.read_places(file, extent(near)))).await;
        for (near, bytes) in groups().zip(reads.map_err(|error| (wanted[0].entry.offset.get(), error))?) {
            for wanted in near {
                let record =
                    bytes.get((wanted.places.start - extent(near).start) as usize..).unwrap_or_default();
                self.check_and_append(queue, file, wanted, record, messages)?;
            }
        }
        Ok(())
    }

    async fn read_through_blocks(
        &self,
        queue: QueueKey,
        file: &Rc<SegmentFile<D::File>>,
        wanted: &[Wanted<'_>],
        messages: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let mut current: Option<(Position, Block)> = None;
        // The earlier pieces of a record that lies in several blocks.
        let mut joined = Vec::new();
        for wanted in wanted {
            let mut rest = wanted.places.clone();
            joined.clear();
            while !rest.is_empty() {
                let start = self.backlog.block_of(file.start, rest.start);
                if current.as_ref().is_none_or(|&(current, _)| current != start) {
                    self.wish_for_blocks_after(file, start);
                    let block = self.block(file, start).await;

                    current = Some((start, block.map_err(|error| (wanted.entry.offset.get(), error))?));
                }
                let bytes =
                    current.as_ref().and_then(|(_, block)| block.get()).expect("a block that was read");
                let end = rest.end.min(start + self.backlog.block_bytes);
                let piece =
                    bytes.get((rest.start - start) as usize..(end - start) as usize).unwrap_or_default();
                let is_whole = rest == wanted.places && end == rest.end;
                if !is_whole {
                    joined.extend_from_slice(piece);
                }
                if end == rest.end {
                    self.check_and_append(
                        queue,
                        file,
                        wanted,
                        if is_whole { piece } else { &joined },
                        messages,
                    )?;
                }
                rest.start = end;
            }
        }
        Ok(())
    }

    fn check_and_append(
        &self,
        queue: QueueKey,
        file: &SegmentFile<D::File>,
        Wanted { entry, places }: &Wanted,
        record: &[u8],
        messages: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let folder = &self.derived.folder;
        match Record::decode(folder.store, entry.start(), record).map(|checked| checked.record) {
            Some(Record::Message { queue: found, message })
                if found == if queue.is_light() { QueueKey::POINTERS } else { queue } =>
            {
                messages.extend_from_slice(message);
                Ok(())
            }
            _ => Err((entry.offset.get(), folder.damaged_log(file.start, places.start, "bad checksum"))),
        }
    }

    /// Only a block that will never be written again may be cached.
    fn is_settled(&self, start: Position) -> bool {
        self.is_committed(start + self.backlog.block_bytes)
    }

    fn wish_for_blocks_after(&self, file: &Rc<SegmentFile<D::File>>, start: Position) {
        let backlog = &self.backlog;
        let mut wishes = backlog.wishes.borrow_mut();
        for start in (1..=BLOCKS_AHEAD).map(|ahead| start + ahead * backlog.block_bytes) {
            let worthwhile = self.is_settled(start)
                && self.segment_of(start) == Some(file.start)
                && !self.log.appender.borrow().tail.holds(start);
            if worthwhile
                && backlog.blocks.borrow_mut().get(&(start, file.revision)).is_none()
                && !wishes.iter().any(|(_, wished)| *wished == start)
            {
                if wishes.len() == WISHES_MAX {
                    wishes.pop_front();
                }
                wishes.push_back((file.clone(), start));
                backlog.wished.notify(usize::MAX);
            }
        }
    }

    async fn block(&self, file: &SegmentFile<D::File>, start: Position) -> Result<Block, StoreError> {
        let Backlog { blocks, block_bytes, .. } = &self.backlog;
        let cached = blocks.borrow_mut().get(&(start, file.revision));
        let block = cached.unwrap_or_else(|| {
            let block = Block::default();
            blocks.borrow_mut().insert((start, file.revision), block.clone(), *block_bytes as usize);
            block
        });
        // A copy, since the disk's own buffers are few and the log's writer needs them.
        let read = async || {
            let is_appending = self.derived.folder.disk.is_appending();
            let step = if is_appending { IN_FLIGHT_BYTES_BESIDE_APPENDS } else { *block_bytes as usize };
            let (end, mut bytes) = (start + block_bytes, Vec::with_capacity(*block_bytes as usize));
            for start in (start..end).step_by(step) {
                bytes.extend_from_slice(&self.read_places(file, start..end.min(start + step as u64)).await?);
            }
            Ok::<_, StoreError>(bytes)
        };
        block.get_or_try_init(read).await?;
        Ok(block)
    }

    /// `places` starts and ends on a disk block. It comes back short only at the end of the file.
    pub(crate) async fn read_places(
        &self,
        SegmentFile { file, start, .. }: &SegmentFile<D::File>,
        places: Range<Position>,
    ) -> Result<<D::File as DiskFile>::Data, StoreError> {
        let read = file.read(places.start - start, (places.end - places.start) as usize).await;
        read.context("read", &self.derived.folder.disk, &Kind::Segment.name(*start))
    }

    pub(crate) async fn open_segment(
        &self,
        segment: Position,
    ) -> Result<Rc<SegmentFile<D::File>>, StoreError> {
        let backlog = &self.backlog;
        if let Some(file) = backlog.open_segments.borrow_mut().get(&segment) {
            return Ok(file);
        }
        let forgotten_count = backlog.forgotten_count.get();
        let file = Rc::new(SegmentFile::open(&self.derived.folder, segment).await?);
        if backlog.forgotten_count.get() == forgotten_count {
            let weight = file.map.as_ref().map_or(0, |map| map.byte_count()).max(backlog.segment_weight_min);
            backlog.open_segments.borrow_mut().insert(segment, file.clone(), weight);
        }
        Ok(file)
    }
}
