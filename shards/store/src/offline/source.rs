//! A segment's file, of which any part may be damaged, and the search for what is still whole in it.
//!
//! Places here are bytes of the file.

use std::ops::Range;
use std::path::PathBuf;

use futures_lite::future::block_on;
use rmq_wire::message::Stamp;

use super::{Result, if_whole};
use crate::disk::plain::{PlainDisk, PlainFile};
use crate::disk::{Access, BLOCK_BYTES, DiskFile, block_end};
use crate::error::IoContext;
use crate::file::{Folder, HEADER_BYTES, Kind};
use crate::log::format::{
    BATCH_HEADER_BYTES, BatchHeader, KIND_MESSAGE, KIND_REMOVAL, KIND_STATE, MESSAGE_PREFIX_BYTES,
    RECORD_HEADER_BYTES, Record,
};
use crate::log::packed::PositionMap;
use crate::lookup::RECORD_BYTES_MAX;
use crate::{Disk, Position, StoreError, StoreId};

const WINDOW_BYTES: u64 = 1 << 20;
/// Enough of a record for a message's stamp.
const HEAD_BYTES: u64 = 128;
/// A search takes no longer run of bytes for a state record. The largest is a topic with the most queues.
const STATE_BYTES_MAX: usize = 1 << 20;

pub(super) struct Source {
    pub path: PathBuf,
    pub store: StoreId,
    pub start: Position,
    pub length: u64,
    pub has_header: bool,
    /// From the header of a segment that is as it was written.
    pub capacity: Option<u64>,
    pub is_packed: bool,
    pub revision: u64,
    /// Present if it is packed and the map is whole.
    pub map: Option<PositionMap>,
    file: PlainFile,
    window: Vec<u8>,
    window_start: u64,
}

/// A record whose checksum is right.
#[derive(Clone, Copy)]
pub(super) struct Whole {
    pub position: Position,
    pub length: u64,
    pub checksum: u32,
}

impl Source {
    pub fn open(folder: &Folder<PlainDisk>, name: &str, start: Position) -> Result<Self> {
        let file = block_on(folder.open(name, Access::Read))?;
        let block = block_on(file.read(0, BLOCK_BYTES as usize)).context("read", &folder.disk, name)?;
        let kind = if Kind::Packed.starts(&block) { Kind::Packed } else { Kind::Segment };
        let value = if_whole(folder.read_header(&block, kind, start))?;
        let mut source = Self {
            path: folder.disk.path(name),
            store: folder.store,
            start,
            length: file.length().context("read", &folder.disk, name)?,
            has_header: value.is_some(),
            capacity: value.filter(|_| kind == Kind::Segment),
            is_packed: kind == Kind::Packed || value.is_none(),
            revision: value.filter(|_| kind == Kind::Packed).unwrap_or(0),
            map: None,
            file,
            window: Vec::new(),
            window_start: 0,
        };
        if !source.has_header {
            // Packing moves every message towards the start of the file, so the first one tells.
            let first = source.find(BLOCK_BYTES..source.length)?.unwrap_or(source.length);
            let whole = source.record_at(first, source.length)?;
            source.is_packed = whole.is_some_and(|whole| whole.position != start + first);
        }
        if source.is_packed && block.len() > HEADER_BYTES {
            source.map = if_whole(block_on(PositionMap::read(folder, &source.file, start, &block)))?;
        }
        Ok(source)
    }

    /// Where the next segment starts, or the least that this can be.
    pub fn end(&self) -> Position {
        self.start + self.capacity.unwrap_or(block_end(self.length).max(BLOCK_BYTES))
    }

    /// As much of `range` as the file has.
    pub fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let (start, end) = (range.start.min(self.length), range.end.min(self.length));
        if start < self.window_start || end > self.window_start + self.window.len() as u64 {
            let read = block_on(self.file.read(start, (end - start).max(WINDOW_BYTES) as usize));
            self.window =
                read.map_err(|cause| StoreError::Io { action: "read", path: self.path.clone(), cause })?;
            self.window_start = start;
        }
        let index = |byte: u64| ((byte - self.window_start) as usize).min(self.window.len());
        Ok(&self.window[index(start)..index(end)])
    }

    pub(crate) fn header_at(&mut self, byte: u64) -> Result<Option<BatchHeader>> {
        let (store, position) = (self.store, self.start + byte);
        let header = BatchHeader::decode(store, position, self.bytes(byte..byte + BATCH_HEADER_BYTES)?);
        Ok(header.filter(|header| u64::from(header.length.get()) >= BATCH_HEADER_BYTES))
    }

    /// The record that starts at `byte`, if it is whole and ends by `end`.
    pub(crate) fn record_at(&mut self, byte: u64, end: u64) -> Result<Option<Whole>> {
        let (store, place, is_packed) = (self.store, self.start + byte, self.is_packed);
        let head = self.bytes(byte..byte + HEAD_BYTES)?;
        // The header of an empty batch has the shape of a record, and its checksum.
        if BatchHeader::decode(store, place, head).is_some() {
            return Ok(None);
        }
        let position = if is_packed { claimed_position(head, place, true) } else { Some(place) };
        let length = Record::length(head).filter(|&length| length <= RECORD_BYTES_MAX);
        let (Some(position), Some(length)) = (position, length.map(|length| length as u64)) else {
            return Ok(None);
        };
        if byte + length > end {
            return Ok(None);
        }
        let checked = Record::decode(store, position, self.bytes(byte..byte + length)?);
        Ok(checked.map(|checked| Whole { position, length, checksum: checked.checksum }))
    }

    /// The first byte in `range` at which a whole batch header or record starts.
    pub fn find(&mut self, range: Range<u64>) -> Result<Option<u64>> {
        let (start, is_packed, end) = (self.start, self.is_packed, range.end.min(self.length));
        for first in (range.start..end).step_by(BLOCK_BYTES as usize) {
            let bytes = self.bytes(first..first + BLOCK_BYTES + HEAD_BYTES)?;
            if is_zero(bytes) {
                continue;
            }
            let is_likely = |&byte: &u64| {
                let head = bytes.get((byte - first) as usize..).unwrap_or_default();
                may_start_something(head, start + byte, is_packed)
            };
            for byte in Vec::from_iter((first..end.min(first + BLOCK_BYTES)).filter(is_likely)) {
                if self.header_at(byte)?.is_some() || self.record_at(byte, end)?.is_some() {
                    return Ok(Some(byte));
                }
            }
        }
        Ok(None)
    }

    /// The end of the last byte from `from` on that is not zero.
    pub(crate) fn data_end(&mut self, from: u64) -> Result<Option<u64>> {
        let mut last = None;
        for first in (from..self.length).step_by(BLOCK_BYTES as usize) {
            let bytes = self.bytes(first..first + BLOCK_BYTES)?;
            if !is_zero(bytes) {
                last = bytes.iter().rposition(|&byte| byte != 0).map(|at| first + at as u64 + 1);
            }
        }
        Ok(last)
    }
}

/// The position that a message gives for itself, if it can have that one at `place`.
fn claimed_position(head: &[u8], place: Position, is_packed: bool) -> Option<Position> {
    let position = Stamp::read(head.get(MESSAGE_PREFIX_BYTES..)?)?.position;
    let reach = if is_packed { u32::MAX.into() } else { 0 };
    (position.checked_sub(place)? <= reach).then_some(position)
}

/// Spares the checksum at nearly every byte of a search.
fn may_start_something(head: &[u8], place: Position, is_packed: bool) -> bool {
    let may_be_record = match head.get(RECORD_HEADER_BYTES - 1) {
        Some(&KIND_MESSAGE) => claimed_position(head, place, is_packed).is_some(),
        Some(&(KIND_STATE | KIND_REMOVAL)) => {
            Record::length(head).is_some_and(|length| length <= STATE_BYTES_MAX)
        }
        _ => false,
    };
    may_be_record || head.get(8..16) == Some(&place.to_le_bytes())
}

pub(super) fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; BLOCK_BYTES as usize] = [0; _];
    bytes.chunks(ZEROS.len()).all(|chunk| *chunk == ZEROS[..chunk.len()])
}
