//! Reads of messages that have left the log's tail. Every record is checked before it is served.
//!
//! A log interleaves its queues, so consumers that work through a backlog together want the same bytes.
//! Where a queue is dense they share large blocks, in a cache apart from the tail, read a little ahead.
//! Where it is sparse, only its own records are read.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;

use async_lock::OnceCell;
use futures_util::future::try_join_all;

use crate::cache::Cache;
use crate::disk::{Access, BLOCK_BYTES, DiskFile, block_end, block_start};
use crate::error::IoContext;
use crate::file::Kind;
use crate::log::format::Record;
use crate::queue::index::Entry;
use crate::wait::Bell;
use crate::{Disk, Machine, Position, QueueKey, Store, StoreError};

const OPEN_SEGMENTS_MAX: usize = 32;
const CACHED_BLOCK_BYTES_MAX: u64 = 512 << 10;
/// A queue is dense if it has one in this many of the bytes that a read spans.
const DENSE_ONE_IN: u64 = 64;
const BLOCKS_AHEAD: u64 = 4;
/// Beyond this the oldest wish is dropped: its reader has got there by itself.
const WISHES_MAX: usize = 32;

/// Empty while it is being read, so that those who want it meanwhile wait for the same read.
type Block = Rc<OnceCell<Vec<u8>>>;

pub(crate) struct Backlog<F> {
    open_segments: RefCell<Cache<Position, Rc<F>>>,
    block_bytes: u64,
    blocks: RefCell<Cache<Position, Block>>,
    /// Blocks to read ahead, each with its segment.
    wishes: RefCell<VecDeque<(Position, Position)>>,
    wish_bell: Bell,
}

impl<F> Backlog<F> {
    pub fn new(cache_bytes: usize) -> Self {
        Self {
            open_segments: RefCell::new(Cache::new(OPEN_SEGMENTS_MAX)),
            block_bytes: block_start(cache_bytes as u64 / 16).clamp(BLOCK_BYTES, CACHED_BLOCK_BYTES_MAX),
            blocks: RefCell::new(Cache::new(cache_bytes)),
            wishes: RefCell::default(),
            wish_bell: Bell::default(),
        }
    }

    fn block_of(&self, segment: Position, position: Position) -> Position {
        position - (position - segment) % self.block_bytes
    }
}

/// The first offset that could not be read, and why.
type Fault = (u64, StoreError);

impl<D: Disk, M: Machine> Store<D, M> {
    /// Appends the messages of `entries`, which are all in `segment`, and not none.
    pub(crate) async fn read_backlog(
        &self,
        queue: QueueKey,
        segment: Position,
        entries: &[Entry],
        messages: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let span = entries[0].position.get()..entries[entries.len() - 1].end();
        let wanted: u64 = entries.iter().map(|entry| u64::from(entry.length.get())).sum();
        // A span much shorter than a block says nothing of what follows it.
        let dense = wanted * DENSE_ONE_IN >= (span.end - span.start).max(self.backlog.block_bytes);
        if dense && self.is_settled(self.backlog.block_of(segment, span.end - 1)) {
            self.read_through_blocks(queue, segment, entries, messages).await
        } else {
            self.read_each(queue, segment, entries, messages).await
        }
    }

    /// Reads one wished-for block at a time, which is all the room that read-ahead takes on the disk.
    pub(crate) async fn read_ahead(&self) -> Result<Infallible, StoreError> {
        loop {
            let (segment, start) =
                self.backlog.wish_bell.until(|| self.backlog.wishes.borrow_mut().pop_front()).await;
            // A reader that needs the block will meet the fault again, and report it.
            let _ = self.block(segment, start).await;
        }
    }

    async fn read_each(
        &self,
        queue: QueueKey,
        segment: Position,
        entries: &[Entry],
        messages: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let extent =
            |near: &[Entry]| block_start(near[0].position.get())..block_end(near[near.len() - 1].end());
        let groups =
            || entries.chunk_by(|left, right| block_start(right.position.get()) <= block_end(left.end()));
        // Opened first, so that the reads do not each open it.
        let reads = async {
            self.open_segment(segment).await?;
            try_join_all(groups().map(|near| self.read_range(segment, extent(near)))).await
        };
        for (near, bytes) in groups().zip(reads.await.map_err(|error| (entries[0].offset.get(), error))?) {
            for entry in near {
                let record =
                    bytes.get((entry.position.get() - extent(near).start) as usize..).unwrap_or_default();
                self.check_and_append(queue, segment, entry, record, messages)?;
            }
        }
        Ok(())
    }

    async fn read_through_blocks(
        &self,
        queue: QueueKey,
        segment: Position,
        entries: &[Entry],
        messages: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let mut current: Option<(Position, Block)> = None;
        let mut record = Vec::new();
        for entry in entries {
            record.clear();
            let mut position = entry.position.get();
            while position < entry.end() {
                let start = self.backlog.block_of(segment, position);
                if current.as_ref().is_none_or(|&(current, _)| current != start) {
                    self.wish_for_blocks_after(segment, start);
                    current = Some((
                        start,
                        self.block(segment, start).await.map_err(|error| (entry.offset.get(), error))?,
                    ));
                }
                let bytes =
                    current.as_ref().and_then(|(_, block)| block.get()).expect("a block that was read");
                let end = entry.end().min(start + self.backlog.block_bytes);
                record.extend_from_slice(
                    bytes.get((position - start) as usize..(end - start) as usize).unwrap_or_default(),
                );
                position = end;
            }
            self.check_and_append(queue, segment, entry, &record, messages)?;
        }
        Ok(())
    }

    fn check_and_append(
        &self,
        queue: QueueKey,
        segment: Position,
        entry: &Entry,
        record: &[u8],
        messages: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let (folder, position) = (&self.derived.folder, entry.position.get());
        match Record::decode(folder.store, position, record).map(|checked| checked.record) {
            Some(Record::Message { queue: found, message }) if found == queue => {
                messages.extend_from_slice(message)
            }
            _ => {
                return Err((entry.offset.get(), folder.damaged_log(segment, position, "bad checksum")));
            }
        }
        Ok(())
    }

    /// Only a block that will never be written again may be cached.
    fn is_settled(&self, start: Position) -> bool {
        self.is_committed(start + self.backlog.block_bytes)
    }

    fn wish_for_blocks_after(&self, segment: Position, start: Position) {
        let backlog = &self.backlog;
        let mut wishes = backlog.wishes.borrow_mut();
        for start in (1..=BLOCKS_AHEAD).map(|ahead| start + ahead * backlog.block_bytes) {
            let worthwhile = self.is_settled(start)
                && self.segment_of(start) == Some(segment)
                && !self.log.appender.borrow().tail.holds(start);
            if worthwhile
                && backlog.blocks.borrow_mut().get(&start).is_none()
                && !wishes.contains(&(segment, start))
            {
                if wishes.len() == WISHES_MAX {
                    wishes.pop_front();
                }
                wishes.push_back((segment, start));
                backlog.wish_bell.ring();
            }
        }
    }

    async fn block(&self, segment: Position, start: Position) -> Result<Block, StoreError> {
        let Backlog { blocks, block_bytes, .. } = &self.backlog;
        let cached = blocks.borrow_mut().get(&start);
        let block = cached.unwrap_or_else(|| {
            let block = Block::default();
            blocks.borrow_mut().insert(start, block.clone(), *block_bytes as usize);
            block
        });
        // A copy, since the disk's own buffers are few and the log's writer needs them.
        block
            .get_or_try_init(async || {
                Ok::<_, StoreError>(self.read_range(segment, start..start + block_bytes).await?.to_vec())
            })
            .await?;
        Ok(block)
    }

    /// `range` starts and ends on a disk block. It comes back short only at the end of the segment's file.
    pub(crate) async fn read_range(
        &self,
        segment: Position,
        range: Range<Position>,
    ) -> Result<<D::File as DiskFile>::Data, StoreError> {
        let read = self
            .open_segment(segment)
            .await?
            .read(range.start - segment, (range.end - range.start) as usize)
            .await;
        read.context("read", &self.derived.folder.disk, &Kind::Segment.name(segment))
    }

    async fn open_segment(&self, segment: Position) -> Result<Rc<D::File>, StoreError> {
        if let Some(file) = self.backlog.open_segments.borrow_mut().get(&segment) {
            return Ok(file);
        }
        let file = Rc::new(self.derived.folder.open(&Kind::Segment.name(segment), Access::Read).await?);
        self.backlog.open_segments.borrow_mut().insert(segment, file.clone(), 1);
        Ok(file)
    }
}
