//! Reads a segment from its start, batch by batch, trusting nothing that it has not checked.

use std::ops::Range;

use super::format::{BATCH_HEADER_BYTES, BatchHeader, Record, fold_digest};
use super::window::Window;
use crate::disk::{BLOCK_BYTES, DiskFile, block_start};
use crate::error::IoContext;
use crate::file::{Folder, Kind};
use crate::{Disk, Position, StoreError, StoreId};

const WINDOW_BYTES: u64 = 1 << 20;

/// A batch whose header, chain and records are all good.
pub(crate) struct ScannedBatch<'a> {
    pub header: BatchHeader,
    /// Each with the positions that it occupies.
    pub records: Vec<(Range<Position>, Record<'a>)>,
}

impl<'a> ScannedBatch<'a> {
    /// `bytes` start with the header, which has been checked.
    pub fn check(store: StoreId, header: BatchHeader, bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes.get(BATCH_HEADER_BYTES as usize..header.length.get() as usize)?;
        let (mut records, mut digest) = (Vec::new(), 0);
        let mut position = header.position.get() + BATCH_HEADER_BYTES;
        while !rest.is_empty() {
            let checked = Record::decode(store, position, rest)?;
            digest = fold_digest(digest, checked.checksum);
            records.push((position..position + checked.length as u64, checked.record));
            position += checked.length as u64;
            rest = &rest[checked.length..];
        }
        (header.digest == digest).then_some(Self { header, records })
    }
}

/// What lies past the last good batch.
#[derive(Debug, Default)]
pub(crate) struct Remains {
    /// The end of the last bytes found that are not zero.
    pub end: Option<Position>,
    /// The furthest that any batch among them says the log was synced.
    pub synced: Position,
}

pub(crate) struct Scanner<'a, D: Disk> {
    folder: &'a Folder<D>,
    pub segment: Range<Position>,
    /// Where the next batch must start.
    pub position: Position,
    /// What the next batch must chain from; `None` accepts any.
    pub chain: Option<u32>,
    window: Window<'a, D>,
}

impl<'a, D: Disk> Scanner<'a, D> {
    pub async fn new(folder: &'a Folder<D>, file: &'a D::File, start: Position) -> Result<Self, StoreError> {
        let header = file.read(0, BLOCK_BYTES as usize).await.context(
            "read",
            &folder.disk,
            &Kind::Segment.name(start),
        )?;
        let segment = start..start + folder.read_header(&header, Kind::Segment, start)?;
        let position = start + BLOCK_BYTES;
        Ok(Self {
            folder,
            segment,
            position,
            chain: None,
            window: Window::new(folder, file, start, WINDOW_BYTES),
        })
    }

    /// `None` where the good batches end.
    pub async fn next(&mut self) -> Result<Option<ScannedBatch<'_>>, StoreError> {
        let (store, start) = (self.folder.store, self.position);
        self.window.load(start..start + BATCH_HEADER_BYTES).await?;
        let Some(header) =
            BatchHeader::decode(store, start, self.window.get(start..start + BATCH_HEADER_BYTES))
        else {
            return Ok(None);
        };
        #[cfg(test)]
        if crate::sim::Bug::TrustStaleTail.is_planted() {
            self.chain = None;
        }
        if self.chain.is_some_and(|chain| header.chain != chain) || !header.fits_before(self.segment.end) {
            return Ok(None);
        }
        let end = start + u64::from(header.length.get());
        self.window.load(start..end).await?;

        let batch = ScannedBatch::check(store, header, self.window.get(start..end));
        if batch.is_some() {
            self.position = header.end();
            self.chain = Some(header.checksum.get());
        }
        Ok(batch)
    }

    /// Bytes of the batch that was scanned last.
    pub fn loaded(&self, range: Range<Position>) -> &[u8] {
        self.window.get(range)
    }

    /// The bytes from the start of the block that holds `self.position` up to it.
    pub async fn last_block(&mut self) -> Result<Vec<u8>, StoreError> {
        let range = block_start(self.position)..self.position;
        self.window.load(range.clone()).await?;
        Ok(self.window.get(range).to_vec())
    }

    /// Looks past the last good batch, up to the first long run of zeros. Writes overlap,
    /// so a crash can leave whole batches behind a torn one.
    pub async fn remains(&mut self) -> Result<Remains, StoreError> {
        let mut remains = Remains::default();
        for start in (self.position..self.segment.end).step_by(WINDOW_BYTES as usize) {
            let range = start..start + WINDOW_BYTES + BATCH_HEADER_BYTES;
            self.window.load(range.clone()).await?;
            let bytes = self.window.get(range);
            let Some(last) = last_nonzero(bytes) else { break };
            remains.end = Some(start + last as u64 + 1);
            let headers = (0..last)
                .filter_map(|at| BatchHeader::decode(self.folder.store, start + at as u64, &bytes[at..]));
            remains.synced = headers.map(|header| header.synced.get()).fold(remains.synced, u64::max);
        }
        Ok(remains)
    }
}

fn last_nonzero(bytes: &[u8]) -> Option<usize> {
    const ZEROS: [u8; BLOCK_BYTES as usize] = [0; _];
    let (index, block) =
        bytes.chunks(ZEROS.len()).enumerate().rfind(|(_, block)| **block != ZEROS[..block.len()])?;
    Some(index * ZEROS.len() + block.iter().rposition(|&byte| byte != 0)?)
}
