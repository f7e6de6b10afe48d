//! What the disk does with no broker in the way: direct I/O, one operation at a time.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{FallocateFlags, OFlags, fallocate};
use serde::Serialize;

use super::process::Scratch;
use super::rig::Rig;
use super::workload::{CONNECTIONS, IN_FLIGHT, TOPIC};
use crate::interrupt;
use crate::latency::Latency;
use crate::load::record_bytes;

pub const BLOCK_BYTES: usize = 4096;
pub const STREAM_BYTES: usize = 4 << 20;
pub const GROUP_MESSAGES: usize = CONNECTIONS * IN_FLIGHT;
const FILE_BYTES: u64 = 512 << 20;
const PROBE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    Write,
    SyncedWrite,
    Read,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Space {
    /// Allocated with `fallocate` and never written.
    Fresh,
    Written,
}

#[derive(Serialize)]
pub struct Probe {
    pub operation: Operation,
    pub bytes: usize,
    pub space: Space,
    pub per_second: f64,
    pub latency: Latency,
}

impl Probe {
    pub fn megabytes_per_second(&self) -> f64 {
        self.per_second * self.bytes as f64 / 1e6
    }
}

/// The write that stores all the sends in flight at once.
pub fn group_bytes(body_bytes: usize) -> usize {
    (GROUP_MESSAGES * record_bytes(TOPIC, body_bytes)).next_multiple_of(BLOCK_BYTES)
}

struct Memory(Vec<u8>);

impl Memory {
    fn random() -> Self {
        let mut memory = vec![0; STREAM_BYTES + BLOCK_BYTES];
        fastrand::fill(&mut memory);
        Self(memory)
    }

    fn aligned(&mut self, bytes: usize) -> &mut [u8] {
        let start = self.0.as_ptr().align_offset(BLOCK_BYTES);
        &mut self.0[start..start + bytes]
    }
}

/// A file that is written once, so that the disk's sequential read rate can be taken again and again.
pub struct ReadProbe {
    file: File,
    written_bytes: u64,
    memory: Memory,
    _folder: Scratch,
}

impl ReadProbe {
    pub fn create(rig: &Rig) -> Result<Self> {
        let (folder, mut memory) = (Scratch::create(&rig.data)?, Memory::random());
        let file = create(&folder.path().join("probe"), Operation::Write)?;
        let writes = probe(&file, Operation::Write, Space::Fresh, memory.aligned(STREAM_BYTES), FILE_BYTES)?;
        file.sync_all()?;
        Ok(Self {
            file,
            written_bytes: writes.latency.count() * STREAM_BYTES as u64,
            memory,
            _folder: folder,
        })
    }

    pub fn read(&mut self) -> Result<Probe> {
        let buffer = self.memory.aligned(STREAM_BYTES);
        probe(&self.file, Operation::Read, Space::Written, buffer, self.written_bytes)
    }
}

/// One pass of large synced writes into space that was only reserved, as a log's is.
pub fn synced_stream(rig: &Rig) -> Result<Probe> {
    let (folder, mut memory) = (Scratch::create(&rig.data)?, Memory::random());
    let file = create(&folder.path().join("probe"), Operation::SyncedWrite)?;
    probe(&file, Operation::SyncedWrite, Space::Fresh, memory.aligned(STREAM_BYTES), FILE_BYTES)
}

pub fn measure(folder: &Path) -> Result<Vec<Probe>> {
    let mut memory = Memory::random();
    let synced =
        [BLOCK_BYTES, group_bytes(128), group_bytes(1024)].map(|bytes| (Operation::SyncedWrite, bytes));
    let mut probes = Vec::new();
    for (operation, bytes) in [(Operation::Write, STREAM_BYTES)].into_iter().chain(synced) {
        let (path, buffer) = (folder.join("probe"), memory.aligned(bytes));
        let file = create(&path, operation)?;
        let fresh = probe(&file, operation, Space::Fresh, buffer, FILE_BYTES)?;
        let written_bytes = fresh.latency.count() * bytes as u64;
        file.sync_all()?;
        probes.extend([fresh, probe(&file, operation, Space::Written, buffer, written_bytes)?]);
        if operation == Operation::Write {
            probes.push(probe(&file, Operation::Read, Space::Written, buffer, written_bytes)?);
        }
        std::fs::remove_file(path)?;
    }
    Ok(probes)
}

fn create(path: &Path, operation: Operation) -> Result<File> {
    let sync = if operation == Operation::SyncedWrite { OFlags::DSYNC } else { OFlags::empty() };
    let flags = (OFlags::DIRECT | sync).bits() as i32;
    let file = OpenOptions::new().read(true).write(true).create_new(true).custom_flags(flags).open(path);
    let file = file.context("cannot open a file for direct I/O; name a real disk with --data")?;
    fallocate(&file, FallocateFlags::empty(), 0, FILE_BYTES)
        .context("cannot allocate 512 MiB under --data")?;
    file.sync_all()?;
    Ok(file)
}

/// Goes once through the first `extent_bytes` of the file, or for as long as a probe may take.
fn probe(
    file: &File,
    operation: Operation,
    space: Space,
    buffer: &mut [u8],
    extent_bytes: u64,
) -> Result<Probe> {
    let (bytes, mut latency, started) = (buffer.len(), Latency::new(), Instant::now());
    for position in (0..=extent_bytes - bytes as u64).step_by(bytes) {
        let before = Instant::now();
        match operation {
            Operation::Read => file.read_exact_at(buffer, position)?,
            Operation::Write | Operation::SyncedWrite => file.write_all_at(buffer, position)?,
        }
        latency.record(before.elapsed().as_nanos() as u64);
        interrupt::check()?;
        if started.elapsed() >= PROBE_TIME {
            break;
        }
    }
    let per_second = latency.count() as f64 / started.elapsed().as_secs_f64();
    Ok(Probe { operation, bytes, space, per_second, latency })
}
