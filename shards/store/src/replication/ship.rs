//! Reading a log as whole batches, for a follower: from the tail, before they reach the disk, or from the disk once they have left it.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};

use event_listener::Event;
use zerocopy::FromBytes;

use crate::disk::{Access, BLOCK_BYTES};
use crate::file::Kind;
use crate::log::format::{BATCH_HEADER_BYTES, BatchHeader};
use crate::log::scan::Scanner;
use crate::{Disk, Machine, Position, Store, StoreError};

/// One read ends with the batch that takes it past these.
const TAIL_READ_BYTES: usize = 512 << 10;
const DISK_READ_BYTES: usize = 3 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ShipError {
    #[error("retention has removed what the follower needs next")]
    Gone,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Retention spares the segments from each pin on.
#[derive(Default)]
pub(crate) struct Pins {
    all: RefCell<Vec<Weak<Cell<Position>>>>,
    added: Event,
}

impl Pins {
    /// It holds until it is dropped, or lifted.
    pub fn add(&self, segment: Position) -> Rc<Cell<Position>> {
        let (pin, pins) = (Rc::new(Cell::new(segment)), &mut *self.all.borrow_mut());
        pins.retain(|pin| pin.strong_count() > 0);
        pins.push(Rc::downgrade(&pin));
        self.added.notify(usize::MAX);
        pin
    }

    pub fn first(&self) -> Position {
        self.all.borrow().iter().filter_map(Weak::upgrade).map(|pin| pin.get()).min().unwrap_or(Position::MAX)
    }

    /// Ends when `segment` is pinned.
    pub async fn reach(&self, segment: Position) {
        while self.first() > segment {
            self.added.listen().await;
        }
    }
}

/// A follower's place in the log.
pub struct Cursor {
    position: Position,
    segment: Range<Position>,
    pin: Rc<Cell<Position>>,
}

impl Cursor {
    /// Of the next batch.
    pub fn position(&self) -> Position {
        self.position
    }

    pub fn segment(&self) -> &Range<Position> {
        &self.segment
    }
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// Lets retention have what followers still need, when space matters more. They must then copy the log anew.
    pub fn lift_pins(&self) {
        self.pins.all.take();
    }

    /// `position` should start a batch; reading from one that does not fails.
    pub async fn cursor(&self, position: Position) -> Result<Cursor, ShipError> {
        let open = self.log.appender.borrow().end().segment.start;
        let start = if position > open { Some(open) } else { self.derived.sealed.segment_before(position) };
        let start = start.ok_or(ShipError::Gone)?;
        let pin = self.pins.add(start);
        let segment = self.whole_segment(start).await?;
        if !(start + BLOCK_BYTES..segment.end).contains(&position) || position > self.log.closed.get() {
            return Err(ShipError::Gone);
        }
        Ok(Cursor { position, segment, pin })
    }

    /// Ends when [`Store::read_batches`] has something to give.
    pub async fn closed_past(&self, cursor: &Cursor) {
        self.log.closed.reached(cursor.position + 1).await;
    }

    /// Adds the next batches of one segment to `out`, if there are any. If the last ends it, gives the next one's capacity.
    pub async fn read_batches(
        &self,
        cursor: &mut Cursor,
        out: &mut Vec<u8>,
    ) -> Result<Option<u64>, ShipError> {
        let is_in_memory = self.log.appender.borrow().tail.holds(cursor.position);
        let has_ended =
            if is_in_memory { self.read_tail(cursor, out)? } else { self.read_disk(cursor, out).await? };
        if !has_ended {
            return Ok(None);
        }
        cursor.segment = self.whole_segment(cursor.segment.end).await?;
        cursor.position = cursor.segment.start + BLOCK_BYTES;
        cursor.pin.set(cursor.segment.start);
        Ok(Some(cursor.segment.end - cursor.segment.start))
    }

    fn read_tail(&self, cursor: &mut Cursor, out: &mut Vec<u8>) -> Result<bool, ShipError> {
        let (tail, closed) = (&self.log.appender.borrow().tail, self.log.closed.get());
        let full = out.len() + TAIL_READ_BYTES;
        while cursor.position < closed && out.len() < full {
            let (start, at) = (cursor.position, out.len());
            let mut copy = |range: Range<Position>| {
                if !tail.covers(range.clone()) {
                    return Err(ShipError::Gone);
                }
                tail.visit(range.start, (range.end - range.start) as usize, |piece| {
                    out.extend_from_slice(piece)
                });
                BatchHeader::read_from_prefix(&out[at..])
                    .map_err(|_| ShipError::Gone)
                    .map(|(header, _)| header)
            };
            // A follower names its own position, which may be any byte.
            let header = copy(start..(start + BATCH_HEADER_BYTES).min(cursor.segment.end).min(closed))?;
            if header.position != start || header.checksum != header.expected_checksum(self.options.store) {
                return Err(ShipError::Gone);
            }
            copy(start + BATCH_HEADER_BYTES..header.end())?;
            cursor.position = header.end();
            if header.is_last() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Every batch is checked, so that damage does not spread.
    async fn read_disk(&self, cursor: &mut Cursor, out: &mut Vec<u8>) -> Result<bool, ShipError> {
        let (folder, segment, written) = (&self.derived.folder, cursor.segment.start, self.written());
        let full = out.len() + DISK_READ_BYTES;
        let read = async {
            let file = folder.open(&Kind::Segment.name(segment), Access::Read).await?;
            let mut scanner = Scanner::new(folder, &file, segment).await?;
            scanner.position = cursor.position;
            while cursor.position < written && out.len() < full {
                let start = cursor.position;
                let header = scanner.next().await?.map(|batch| batch.header);
                let header = header.ok_or_else(|| folder.damaged_log(segment, start, "a bad batch"))?;
                let padded = out.len() + (header.end() - start) as usize;
                out.extend_from_slice(scanner.loaded(start..start + u64::from(header.length.get())));
                out.resize(padded, 0);
                cursor.position = header.end();
                if header.is_last() {
                    return Ok(true);
                }
            }
            Ok::<_, StoreError>(false)
        };
        let outcome = read.await;
        self.check_untouched(segment)?;
        Ok(outcome?)
    }

    /// The positions of a segment that is still as it was written.
    pub(super) async fn whole_segment(&self, start: Position) -> Result<Range<Position>, ShipError> {
        self.check_untouched(start)?;
        let open = self.log.appender.borrow().end().segment.clone();
        if start == open.start {
            return Ok(open);
        } else if start >= self.first_spare {
            return Ok(start..start + self.options.segment_bytes);
        }
        let folder = &self.derived.folder;
        let read = async {
            let file = folder.open(&Kind::Segment.name(start), Access::Read).await?;
            Ok::<_, StoreError>(Scanner::new(folder, &file, start).await?.segment)
        };
        let segment = read.await;
        self.check_untouched(start)?;
        Ok(segment?)
    }

    fn check_untouched(&self, segment: Position) -> Result<(), ShipError> {
        if segment < self.derived.sealed.retired_end.get() { Err(ShipError::Gone) } else { Ok(()) }
    }
}
