//! The limit's log: a zeroed file that is written round and round, and the batches on their way to it.

use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use io_uring::{IoUring, opcode, squeue, types};

use crate::harness::disk::BLOCK_BYTES;

/// What a broker stores around a body: a fixed part, the topic and the properties.
pub const AROUND_BYTES: usize = 200;
pub const BATCH_BYTES_MAX: usize = PAGE_BYTES / BATCHES / BLOCK_BYTES * BLOCK_BYTES;
const PAGE_BYTES: usize = 2 << 20;
/// Two on the disk, and one that fills.
const BATCHES: usize = 3;

pub struct Batch {
    number: usize,
    memory: &'static mut [u8],
    filled: usize,
    is_written: bool,
    replies: Vec<u8>,
    /// Which connection is owed which part of `replies`.
    owed: Vec<(usize, Range<usize>)>,
}

impl Batch {
    /// Copies and checksums a body; false if there is no room for it.
    pub fn try_append(&mut self, body: &[u8]) -> bool {
        let record_bytes = AROUND_BYTES + body.len();
        let Some(record) = self.memory[self.filled..].get_mut(..record_bytes) else { return false };
        record[..4].copy_from_slice(&(record_bytes as u32).to_be_bytes());
        record[4..8].copy_from_slice(&crc32fast::hash(body).to_be_bytes());
        record[8..AROUND_BYTES].fill(0);
        record[AROUND_BYTES..].copy_from_slice(body);
        self.filled += record_bytes;
        true
    }

    /// What `write` appends goes to the connection once the batch is durable.
    pub fn owe(&mut self, connection: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.replies.len();
        write(&mut self.replies);
        match self.owed.last_mut() {
            Some((last, range)) if *last == connection => range.end = self.replies.len(),
            _ => self.owed.push((connection, start..self.replies.len())),
        }
    }

    fn write_bytes(&self) -> usize {
        self.filled.next_multiple_of(BLOCK_BYTES)
    }
}

pub struct Log {
    file: File,
    file_bytes: u64,
    position: u64,
    /// Those on the disk, oldest first, then the one that fills, then the empty ones.
    batches: VecDeque<Batch>,
    in_flight: usize,
}

impl Log {
    /// Writes zeros over the whole of a new file, so that no later write has to change its metadata.
    pub fn create(path: &Path, file_bytes: u64, ring: &IoUring) -> Result<Self> {
        let flags = libc::O_DIRECT | libc::O_DSYNC;
        let file = OpenOptions::new().write(true).create_new(true).custom_flags(flags).open(path);
        let file = file.with_context(|| format!("cannot create {path:?}; name a new file on a real disk"))?;
        let page = huge_page();
        for position in (0..file_bytes).step_by(PAGE_BYTES) {
            file.write_all_at(page, position).with_context(|| format!("cannot fill {path:?} with zeros"))?;
        }
        let whole = libc::iovec { iov_base: page.as_mut_ptr().cast(), iov_len: PAGE_BYTES };
        // SAFETY: the page is never freed.
        unsafe { ring.submitter().register_buffers(&[whole]) }
            .context("cannot lock 2 MiB of memory; raise `ulimit -l`")?;
        let batch = |(number, memory)| Batch {
            number,
            memory,
            filled: 0,
            is_written: false,
            replies: Vec::new(),
            owed: Vec::new(),
        };
        let batches = page.chunks_exact_mut(BATCH_BYTES_MAX).enumerate().map(batch).collect();
        Ok(Self { file, file_bytes, position: 0, batches, in_flight: 0 })
    }

    pub fn filling(&mut self) -> &mut Batch {
        &mut self.batches[self.in_flight]
    }

    /// The next write and its batch's number, if there is anything to write and the disk has under two.
    /// Every write begins a new block, so none is written twice.
    pub fn start_write(&mut self) -> Option<(squeue::Entry, usize)> {
        let batch = &self.batches[self.in_flight];
        if self.in_flight == BATCHES - 1 || batch.filled == 0 {
            return None;
        }
        let bytes = batch.write_bytes() as u64;
        let start = if self.position + bytes > self.file_bytes { 0 } else { self.position };
        (self.position, self.in_flight) = (start + bytes, self.in_flight + 1);
        let file = types::Fd(self.file.as_raw_fd());
        let write = opcode::WriteFixed::new(file, batch.memory.as_ptr(), bytes as u32, 0).offset(start);
        Some((write.build(), batch.number))
    }

    /// Hands over the replies of the batches that are now durable, with all before them.
    pub fn end_write(
        &mut self,
        number: usize,
        bytes: usize,
        mut pay: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let batch = self.batches.iter_mut().find(|batch| batch.number == number).expect("a batch's number");
        ensure!(bytes == batch.write_bytes(), "the disk took only part of a write");
        batch.is_written = true;
        while let Some(batch) = self.batches.front_mut().filter(|batch| batch.is_written) {
            batch.owed.drain(..).for_each(|(connection, range)| pay(connection, &batch.replies[range]));
            batch.replies.clear();
            (batch.filled, batch.is_written) = (0, false);
            self.batches.rotate_left(1);
            self.in_flight -= 1;
        }
        Ok(())
    }
}

/// Zeroed. The broker's larger writes leave from one too. A kernel that has none to give uses ordinary pages.
fn huge_page() -> &'static mut [u8] {
    let memory = vec![0u8; 2 * PAGE_BYTES].leak();
    let start = memory.as_ptr().align_offset(PAGE_BYTES);
    let page = &mut memory[start..][..PAGE_BYTES];
    // SAFETY: the range is ours, and the advice does not change what it holds.
    unsafe { libc::madvise(page.as_mut_ptr().cast(), PAGE_BYTES, libc::MADV_HUGEPAGE) };
    page.fill(0);
    page
}
