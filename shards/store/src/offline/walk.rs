//! Goes through a segment record by record, and on past damage.

use std::ops::Range;

use zerocopy::FromBytes;

use super::Result;
use super::source::{Source, Whole, is_zero};
use crate::disk::{BLOCK_BYTES, block_end};
use crate::file::HEADER_BYTES;
use crate::log::format::{BATCH_HEADER_BYTES, BatchHeader, PADDED, Record, fold_digest};
use crate::lookup::RECORD_BYTES_MAX;
use crate::{Epoch, Position};

pub(super) enum Step<'a> {
    Record { positions: Range<Position>, byte: u64, bytes: &'a [u8], record: Record<'a> },
    Hole(Hole<'a>),
}

pub(super) struct Hole<'a> {
    pub byte: u64,
    pub what: &'static str,
    /// Where records may have been; empty if only the frame around them is damaged. In a packed segment only
    /// the start is a position.
    pub positions: Range<Position>,
    /// What the file has there, up to the size of one record.
    pub remains: &'a [u8],
}

impl Hole<'_> {
    pub fn describe(&self) -> String {
        match self.positions.end - self.positions.start {
            0 => self.what.into(),
            count => format!("{}; up to {count} bytes cannot be read", self.what),
        }
    }
}

/// What the next batch must continue.
#[derive(Clone, Copy, Default)]
pub(super) struct Trail {
    /// `None` accepts any.
    pub chain: Option<u32>,
    pub epoch: Epoch,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Sealed,
    /// The log ends here, past all that is known to be synced, and a crash may have left `torn` bytes.
    Open {
        torn: Option<Range<u64>>,
    },
    /// In a hole.
    Cut,
}

pub(super) struct Walked {
    pub ending: Ending,
    pub used_bytes: u64,
    pub last_header: Option<BatchHeader>,
}

type Visit<'a> = dyn FnMut(Step) -> Result<()> + 'a;

/// A fault in a batch that starts before `synced` is a hole. A later one ends the log, as it does at a start.
pub(super) fn walk(
    source: &mut Source,
    trail: &mut Trail,
    synced: Position,
    visit: &mut Visit,
) -> Result<Walked> {
    let position = source.start;
    let mut walker = Walker { source, trail, visit, byte: BLOCK_BYTES, position, last_header: None };
    if !walker.source.has_header {
        walker.flaw(0, "a bad file header")?;
    }
    let ending = if walker.source.is_packed { walker.packed()? } else { walker.batches(synced)? };
    Ok(Walked { ending, used_bytes: walker.byte, last_header: walker.last_header })
}

/// The last whole batch header of a segment, wherever it is, and how the segment ends.
pub(super) fn look_ahead(source: &mut Source) -> Result<Walked> {
    walk(source, &mut Trail::default(), Position::MAX, &mut |_| Ok(()))
}

struct Walker<'a, 'v> {
    source: &'a mut Source,
    trail: &'a mut Trail,
    visit: &'a mut Visit<'v>,
    byte: u64,
    /// The end of the last record.
    position: Position,
    last_header: Option<BatchHeader>,
}

impl Walker<'_, '_> {
    fn batches(&mut self, synced: Position) -> Result<Ending> {
        loop {
            let is_synced = self.source.start + self.byte < synced;
            let ending = match self.source.header_at(self.byte)? {
                Some(header) => self.batch(header, is_synced)?,
                None if is_synced => self.headless_batches()?,
                None => Some(self.tail()?),
            };
            if let Some(ending) = ending {
                return Ok(ending);
            }
        }
    }

    fn tail(&mut self) -> Result<Ending> {
        Ok(Ending::Open { torn: self.source.data_end(self.byte)?.map(|end| self.byte..end) })
    }

    fn batch(&mut self, header: BatchHeader, is_synced: bool) -> Result<Option<Ending>> {
        let (start, end) = (self.byte, self.byte + u64::from(header.length.get()));
        let is_stale = header.epoch().counter < self.trail.epoch.counter;
        let follows = !is_stale && self.trail.chain.is_none_or(|chain| header.chain == chain);
        let belongs = is_synced || (follows && self.is_whole(&header, start..end)?);
        if !belongs {
            return self.tail().map(Some);
        }
        if is_stale {
            self.hole(start, end, "a batch that an earlier start had trimmed")?;
            self.trail.chain = None;
            return Ok(None);
        }
        if !follows {
            self.flaw(start, "a batch that does not follow the one before it")?;
        }

        let mut digest = Some(0);
        self.byte += BATCH_HEADER_BYTES;
        while self.byte < end {
            if let Some(whole) = self.source.record_at(self.byte, end)? {
                digest = digest.map(|digest| fold_digest(digest, whole.checksum));
                self.record(whole)?;
            } else {
                let next = self.source.find(self.byte + 1..end)?;
                self.hole(self.byte, next.unwrap_or(end), "a bad record")?;
                digest = None;
            }
        }
        if digest.is_some_and(|digest| header.digest != digest) {
            self.flaw(start, "a batch whose records are not those that were written with it")?;
        }
        *self.trail = Trail { chain: Some(header.checksum.get()), epoch: header.epoch() };
        (self.byte, self.last_header) = (header.end() - self.source.start, Some(header));
        Ok(header.is_last().then_some(Ending::Sealed))
    }

    fn is_whole(&mut self, header: &BatchHeader, batch: Range<u64>) -> Result<bool> {
        let (mut byte, mut digest) = (batch.start + BATCH_HEADER_BYTES, 0);
        while let Some(whole) = self.source.record_at(byte, batch.end)? {
            (byte, digest) = (byte + whole.length, fold_digest(digest, whole.checksum));
        }
        Ok(byte == batch.end && header.digest == digest)
    }

    /// From a bad batch header, takes records on their own checksums until the batches go on.
    fn headless_batches(&mut self) -> Result<Option<Ending>> {
        const WHAT: &str = "a bad batch header";
        let start = self.byte;
        let remains =
            BatchHeader::read_from_bytes(self.source.bytes(start..start + BATCH_HEADER_BYTES)?).ok();
        let (mut digest, mut is_reported) = (0, false);
        self.trail.chain = None;
        self.byte += BATCH_HEADER_BYTES;
        loop {
            let whole = self.source.record_at(self.byte, self.source.length)?;
            let has_next = self.source.header_at(self.byte)?.is_some();
            // Either of two fields that survived shows that no record of this batch is left.
            let finished = remains.filter(|header| {
                u64::from(header.length.get()) == self.byte - start
                    || (digest != 0 && header.digest == digest)
            });
            let is_first = !std::mem::replace(&mut is_reported, true);
            if whole.is_none() && !has_next && finished.is_none() {
                let next = self.source.find(self.byte + 1..self.source.length)?;
                let end = next.unwrap_or(self.source.end() - self.source.start).max(self.byte);
                let (byte, what) = if is_first { (start, WHAT) } else { (self.byte, "a bad record") };
                self.hole(byte, end, what)?;
                if next.is_none() {
                    return Ok(Some(Ending::Cut));
                }
                continue;
            }
            if is_first {
                self.flaw(start, WHAT)?;
            }
            if let Some(whole) = whole {
                digest = fold_digest(digest, whole.checksum);
                self.record(whole)?;
            } else {
                return finished.filter(|_| !has_next).map_or(Ok(None), |header| self.pass_padding(header));
            }
        }
    }

    /// `remains` is a damaged header, whose flags count only as far as the bytes bear them out.
    fn pass_padding(&mut self, remains: BatchHeader) -> Result<Option<Ending>> {
        let padding = self.byte..block_end(self.byte);
        if remains.flags.get() & PADDED == 0 || !is_zero(self.source.bytes(padding.clone())?) {
            return Ok(None);
        }
        self.byte = padding.end;
        Ok((remains.is_last() && self.source.data_end(self.byte)?.is_none()).then_some(Ending::Sealed))
    }

    /// A message names its position, so the map is only checked, and not needed.
    fn packed(&mut self) -> Result<Ending> {
        let last_extent = self.source.map.as_ref().map(|map| map.extents().last());
        let end = last_extent.map(|last| last.map_or(0, |(range, byte)| byte + (range.end - range.start)));
        if end.is_none() {
            self.flaw(HEADER_BYTES as u64, "a bad position map")?;
        }
        let end = end.unwrap_or(self.source.length);
        while self.byte < end {
            let whole = self.source.record_at(self.byte, end)?;
            let Some(whole) = whole.filter(|whole| whole.position >= self.position) else {
                let next = self.source.find(self.byte + 1..end)?;
                let is_sure = next.is_some() || self.source.map.is_some();
                let what = if is_sure { "a bad record" } else { "the remains of the map, or bad records" };
                self.hole(self.byte, next.unwrap_or(end), what)?;
                continue;
            };
            if self.source.map.as_ref().is_some_and(|map| map.locate(whole.position) != Some(self.byte)) {
                self.flaw(self.byte, "a message that the position map does not list")?;
            }
            self.record(whole)?;
        }
        self.trail.chain = None;
        Ok(Ending::Sealed)
    }

    fn record(&mut self, Whole { position, length, .. }: Whole) -> Result<()> {
        let (store, byte) = (self.source.store, self.byte);
        let bytes = self.source.bytes(byte..byte + length)?;
        (self.byte, self.position) = (byte + length, position + length);
        // The window may have been read again since the check, and a failing disk need not repeat itself.
        let (positions, what) = (position..position + length, "a record that changed while it was read");
        (self.visit)(match Record::decode(store, position, bytes) {
            Some(checked) => Step::Record { positions, byte, bytes, record: checked.record },
            None => Step::Hole(Hole { byte, what, positions, remains: bytes }),
        })
    }

    /// Gives up the bytes from here to `end`, and reports them at `byte`.
    fn hole(&mut self, byte: u64, end: u64, what: &'static str) -> Result<()> {
        let (start, length) = (self.byte, self.source.length);
        let position = if self.source.is_packed { self.position } else { self.source.start + start };
        let (byte, what) =
            if end > length { (byte.min(length), "the file ends early") } else { (byte, what) };
        let remains = self.source.bytes(start..end.min(start + RECORD_BYTES_MAX as u64))?;
        self.byte = end;
        (self.visit)(Step::Hole(Hole { byte, what, positions: position..position + (end - start), remains }))
    }

    fn flaw(&mut self, byte: u64, what: &'static str) -> Result<()> {
        (self.visit)(Step::Hole(Hole { byte, what, positions: self.position..self.position, remains: &[] }))
    }
}
