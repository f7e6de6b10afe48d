//! A view that slides forward over a segment's file.

use std::ops::Range;

use crate::disk::{DiskFile, block_end, block_start};
use crate::error::IoContext;
use crate::file::{Folder, Kind};
use crate::{Disk, Position, StoreError};

/// Its ranges count from the segment's start, so in a segment as it was written they are positions.
pub(crate) struct Window<'a, D: Disk> {
    folder: &'a Folder<D>,
    file: &'a D::File,
    segment: Position,
    read_bytes: u64,
    start: Position,
    bytes: Vec<u8>,
}

impl<'a, D: Disk> Window<'a, D> {
    /// It reads at least `read_bytes` at a time.
    pub fn new(folder: &'a Folder<D>, file: &'a D::File, segment: Position, read_bytes: u64) -> Self {
        Self { folder, file, segment, read_bytes, start: segment, bytes: Vec::new() }
    }

    /// Makes the window cover `range`, as far as the file goes.
    pub async fn load(&mut self, range: Range<Position>) -> Result<(), StoreError> {
        let mut end = self.start + self.bytes.len() as u64;
        if self.start <= range.start && range.end <= end {
            return Ok(());
        }
        let start = block_start(range.start);
        if (self.start..=end).contains(&start) && end == block_start(end) {
            self.bytes.drain(..(start - self.start) as usize);
        } else {
            self.bytes.clear();
            end = start;
        }
        self.start = start;
        let length = (block_end(range.end) - end).max(self.read_bytes) as usize;
        let read = self.file.read(end - self.segment, length).await;
        self.bytes.extend_from_slice(&read.context(
            "read",
            &self.folder.disk,
            &Kind::Segment.name(self.segment),
        )?);
        Ok(())
    }

    /// As much of `range` as was loaded.
    pub fn get(&self, range: Range<Position>) -> &[u8] {
        let index = |position: Position| ((position - self.start) as usize).min(self.bytes.len());
        &self.bytes[index(range.start)..index(range.end)]
    }
}
