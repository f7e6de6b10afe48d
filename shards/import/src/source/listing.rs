//! RocketMQ's ConsumeQueues. They say which records of the log it serves, and how far an expired queue had got.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Piece;
use crate::{Result, unreadable};

const ENTRY_BYTES: usize = 20;
const SCAN_ENTRIES: usize = 4096;
/// Every queue keeps this many in memory.
const CACHED_ENTRIES: usize = 128;

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub position: u64,
    pub length: u32,
    /// A tag's hash, but for a delayed message its due time.
    pub tag: i64,
}

impl Entry {
    /// What pads a queue that begins in the middle of a file.
    const PADDING_LENGTH: u32 = i32::MAX as u32;

    /// `None` past the queue's end.
    fn decode(bytes: &[u8; ENTRY_BYTES]) -> Option<Self> {
        let position = i64::from_be_bytes(*bytes.first_chunk()?).try_into().ok()?;
        let length = i32::from_be_bytes(*bytes[8..].first_chunk()?).try_into().ok()?;
        (length > 0).then_some(Self { position, length, tag: i64::from_be_bytes(*bytes.last_chunk()?) })
    }
}

/// One queue's entries.
pub(crate) struct Listing {
    pieces: Vec<Piece>,
    /// Of the messages that have not expired.
    pub offsets: Range<u64>,
    /// Of the first of those.
    pub first_position: Option<u64>,
    /// The end of its last message in the log.
    pub end_position: u64,
    cached_from: u64,
    cached: Vec<[u8; ENTRY_BYTES]>,
}

impl Listing {
    /// `None` if it has never had an entry.
    pub fn open(folder: &Path, log_start: u64) -> Result<Option<Self>> {
        let pieces = Piece::all_in(&[PathBuf::from(folder)])?;
        let (mut first, mut last, mut entries) = (None, None, Vec::new());
        for piece in &pieces {
            let mut offset = piece.start.div_ceil(ENTRY_BYTES as u64);
            'piece: while read(piece, offset, SCAN_ENTRIES, &mut entries)? {
                for bytes in &entries {
                    let Some(entry) = Entry::decode(bytes) else { break 'piece };
                    if entry.length != Entry::PADDING_LENGTH {
                        first = first.or((entry.position >= log_start).then_some((offset, entry.position)));
                        last = Some((offset, entry));
                    }
                    offset += 1;
                }
            }
        }
        Ok(last.map(|(last_offset, last)| Self {
            pieces,
            offsets: first.map_or(last_offset + 1, |(offset, _)| offset)..last_offset + 1,
            first_position: first.map(|(_, position)| position),
            end_position: last.position + u64::from(last.length),
            cached_from: 0,
            cached: Vec::new(),
        }))
    }

    /// Quickest in the order of the offsets.
    pub fn entry(&mut self, offset: u64) -> Result<Option<Entry>> {
        if offset >= self.offsets.end {
            return Ok(None);
        }
        if !(self.cached_from..self.cached_from + self.cached.len() as u64).contains(&offset) {
            let Some(piece) = Piece::around(&self.pieces, offset * ENTRY_BYTES as u64) else {
                return Ok(None);
            };
            let count = CACHED_ENTRIES.min((self.offsets.end - offset) as usize);
            read(piece, offset, count, &mut self.cached)?;
            self.cached_from = offset;
        }
        let entry = self.cached.get((offset - self.cached_from) as usize).and_then(Entry::decode);
        Ok(entry.filter(|entry| entry.length != Entry::PADDING_LENGTH))
    }
}

/// Reads up to `count` entries from `offset`, which is not before the piece. False if it has none there.
fn read(piece: &Piece, offset: u64, count: usize, entries: &mut Vec<[u8; ENTRY_BYTES]>) -> Result<bool> {
    let byte = offset * ENTRY_BYTES as u64 - piece.start;
    let left = piece.length.saturating_sub(byte) / ENTRY_BYTES as u64;
    entries.resize(left.min(count as u64) as usize, [0; ENTRY_BYTES]);
    let read = File::open(&piece.path).and_then(|file| file.read_exact_at(entries.as_flattened_mut(), byte));
    read.map_err(unreadable(&piece.path)).map(|()| !entries.is_empty())
}
