//! The CommitLog's I/O: writing batches and syncing them.
//!
//! Any failure here ends the log. After a failed write or sync the kernel may have dropped the
//! bytes, so a retry that succeeds would prove nothing.

use std::convert::Infallible;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use futures_lite::{FutureExt, StreamExt};
use futures_util::stream::FuturesOrdered;

use super::appender::Batch;
use super::mark::Marked;
use super::pacing::Pacer;
use super::{CommitLog, WritableSegment, tail};
use crate::disk::{BLOCK_BYTES, DiskFile, block_end, block_start};
use crate::error::IoContext;
use crate::file::Kind;
use crate::{Disk, Flush, Position, StoreError};

/// One on the disk and one behind it. More only splits the same messages over more syncs.
const WRITES_IN_FLIGHT_MAX: usize = 2;
const MARK_INTERVAL: Duration = Duration::from_secs(1);

impl<D: Disk> CommitLog<D> {
    /// Group commit: a batch is whatever was appended while the disk was busy.
    pub async fn write_batches(&self) -> Result<Infallible, StoreError> {
        let mut in_flight = FuturesOrdered::new();
        let (mut held, mut pacer) = (None, Pacer::default());
        poll_fn(|context| {
            loop {
                while !pacer.holds_back(self, !in_flight.is_empty(), context)
                    && in_flight.len() < WRITES_IN_FLIGHT_MAX
                    && let Some(batch) =
                        held.take().or_else(|| self.appender.borrow_mut().take_batch(!in_flight.is_empty()))
                {
                    let Some(file) = self.file_if_ready(&batch) else {
                        held = Some(batch);
                        break;
                    };
                    pacer.note_batch(self);
                    in_flight.push_back(self.write(file, batch));
                }
                self.closed.advance(self.appender.borrow().closed_end());
                self.writer_bell.listen(context.waker());
                // Writes finish in any order, but are seen here in the log's.
                match ready!(in_flight.poll_next(context)) {
                    Some(outcome) => self.note_written(outcome?),
                    None => return Poll::Pending,
                }
            }
        })
        .await
    }

    /// A segment does not end before the next one exists, so a start never has to make one, nor wonder why one is missing.
    fn file_if_ready(&self, batch: &Batch) -> Option<Rc<D::File>> {
        let has_successor = batch.next_segment.is_none_or(|next| self.writable_file(next).is_some());
        // An ended segment is cut to size, and zeros that landed after that would grow it again.
        let range = batch.range.start..batch.next_segment.unwrap_or(batch.range.end);
        self.writable_file(batch.segment).filter(|_| has_successor && !self.is_zeroing(&range))
    }

    pub(super) fn writable_file(&self, start: Position) -> Option<Rc<D::File>> {
        self.writable
            .borrow()
            .iter()
            .find(|segment| segment.start == start)
            .map(|segment| segment.file.clone())
    }

    /// Writes whole blocks, so the first may repeat the end of the batch before. Gives the start of the batch after.
    async fn write(
        &self,
        file: Rc<D::File>,
        Batch { segment, range, next_segment }: Batch,
    ) -> Result<Position, StoreError> {
        let start = block_start(range.start);
        let fill = |mut buffer: &mut [u8]| {
            self.appender.borrow().tail.visit(start, (range.end - start) as usize, |piece| {
                buffer.split_off_mut(..piece.len()).expect("room for the batch").copy_from_slice(piece);
            });
            buffer.fill(0);
        };
        let (length, began) = (block_end(range.end) - start, Instant::now());
        if let Err(cause) = file.write(start - segment, length as usize, fill).await {
            return Err(cause).context("write", &self.folder.disk, &Kind::Segment.name(segment));
        }
        let counts = &mut *self.meter.counts.borrow_mut();
        counts.writes += 1;
        counts.bytes_written += length;
        if self.flush == Flush::Sync {
            counts.sync_latency.note(began.elapsed(), 1);
        }
        Ok(next_segment.map_or(range.end, |next| next + BLOCK_BYTES))
    }

    fn note_written(&self, end: Position) {
        self.appender.borrow_mut().tail.unpin_before(block_start(end));
        if self.spare_memory_wanted().is_some() {
            self.memory_bell.ring();
        }
        self.note_batch_for_zeroing(end - self.written.get());
        self.written.advance(end);
        if self.flush == Flush::Sync {
            self.note_synced(end);
        }
        self.limit_commit(self.commit_limit.get());
    }

    fn note_synced(&self, end: Position) {
        self.appender.borrow_mut().synced = end;
        let mut writable = self.writable.borrow_mut();
        while writable.get(1).is_some_and(|next| next.start < end) {
            writable.pop_front();
        }
        self.synced.advance(end);
    }

    /// Under [`Flush::Async`], syncs what has been written, once an interval or on demand.
    pub async fn sync_periodically(&self) -> Result<Infallible, StoreError> {
        let Flush::Async { interval } = self.flush else { return std::future::pending().await };
        loop {
            self.written.reached(self.synced.get() + 1).await;
            let wanted = self.syncer_bell.until(|| self.sync_wanted.take().then_some(()));
            wanted.or(self.folder.disk.sleep(interval)).await;

            let end = self.written.get();
            let unsynced = |segment: &WritableSegment<D::File>| {
                (segment.start < end).then(|| (segment.start, segment.file.clone()))
            };
            let files: Vec<(Position, Rc<D::File>)> =
                self.writable.borrow().iter().filter_map(unsynced).collect();
            for (start, file) in files {
                let began = Instant::now();
                file.sync().await.context("sync", &self.folder.disk, &Kind::Segment.name(start))?;
                self.meter.counts.borrow_mut().sync_latency.note(began.elapsed(), 1);
            }
            self.note_synced(end);
        }
    }

    /// Keeps memory ready for the tail for as long as it grows.
    pub async fn prepare_memory(&self) -> Result<Infallible, StoreError> {
        loop {
            let bytes = self.memory_bell.until(|| self.spare_memory_wanted()).await;
            let spare = self.folder.disk.offload(move || tail::make_spare(bytes)).await;
            self.appender.borrow_mut().tail.give_spare(spare);
        }
    }

    fn spare_memory_wanted(&self) -> Option<usize> {
        let appender = self.appender.borrow();
        appender.tail.spare_wanted(appender.end().position)
    }

    /// Trails the synced position and the commit point with the mark, and sleeps once it has caught up.
    pub async fn mark_periodically(&self) -> Result<Infallible, StoreError> {
        loop {
            self.synced.reached(self.mark.get().committed + 1).await;
            self.folder.disk.sleep(MARK_INTERVAL).await;
            self.mark_now().await?;
        }
    }

    pub async fn mark_now(&self) -> Result<(), StoreError> {
        let (synced, committed) = (self.synced.get(), self.durable());
        self.mark.write(Marked { synced, committed, is_copy: self.is_copy.get() }).await
    }
}
