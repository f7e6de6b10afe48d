//! A file that records how far the log was synced. A bad byte before the mark is damage; one after it
//! may be a torn write. It is a file of its own so that it outlives the loss of a whole segment.

use std::cell::Cell;
use std::rc::Rc;

use crate::disk::{Access, BLOCK_BYTES, DiskFile};
use crate::error::IoContext;
use crate::file::{Folder, Kind};
use crate::{Disk, LogId, Position, StoreError};

/// Written in turn, so that the one not being written is always whole.
const SLOT_COUNT: u64 = 2;
/// A second header, in the first one's sector, has the commit point. Releases without replication wrote none.
const COMMIT_AT: usize = 64;
const IS_COPY: u64 = 1 << 63;
/// A log that reaches its mark can still grow by this much.
const ROOM_BYTES: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Marked {
    pub synced: Position,
    /// All before this was committed, and synced here and on the master.
    pub committed: Position,
    /// The newest batches are a master's, so their headers say how far that one's disk had got, not this one's.
    pub is_copy: bool,
}

impl Marked {
    pub fn read<D: Disk>(folder: &Folder<D>, slot: &[u8], log_start: Position) -> Result<Self, StoreError> {
        let synced = folder.read_header(slot, Kind::Mark, log_start)?;
        if LogId::of(synced.saturating_add(ROOM_BYTES)) != LogId::of(log_start) {
            return Err(folder.damaged(&Kind::Mark.name(log_start), 0, "a mark in another log"));
        }
        let second = slot.get(COMMIT_AT..).unwrap_or_default();
        let value = folder.read_header(second, Kind::Mark, log_start).unwrap_or(synced);
        Ok(Self { synced, committed: value & !IS_COPY, is_copy: value & IS_COPY != 0 })
    }
}

pub(crate) struct Mark<D: Disk> {
    folder: Rc<Folder<D>>,
    log_start: Position,
    file: D::File,
    marked: Cell<Marked>,
    next_slot: async_lock::Mutex<u64>,
}

impl<D: Disk> Mark<D> {
    /// A mark that is lost starts again from nothing: it only ever adds to what batches themselves prove.
    pub async fn open(folder: Rc<Folder<D>>, log: LogId, names: &[String]) -> Result<Self, StoreError> {
        let log_start = log.first_position();
        let name = Kind::Mark.name(log_start);
        if !names.contains(&name) {
            folder.publish_empty(Kind::Mark, log_start, log_start, SLOT_COUNT * BLOCK_BYTES).await?;
        }
        let file = folder.open(&name, Access::WriteSynced).await?;
        let slots =
            file.read(0, (SLOT_COUNT * BLOCK_BYTES) as usize).await.context("read", &folder.disk, &name)?;
        let mut newest = None;
        for (slot, block) in (0..).zip(slots.chunks(BLOCK_BYTES as usize)) {
            match Marked::read(&folder, block, log_start) {
                Ok(marked) => newest = newest.max(Some((marked, slot))),
                Err(StoreError::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let (marked, slot) = newest.unwrap_or_else(|| {
            tracing::warn!("{} is damaged, and will be written again", folder.disk.path(&name).display());
            (Marked { synced: log_start, committed: log_start, is_copy: false }, 0)
        });
        // A file that was cut short gets its space back now, so that a full disk cannot fail a later write.
        if (slots.len() as u64) < SLOT_COUNT * BLOCK_BYTES {
            file.allocate(SLOT_COUNT * BLOCK_BYTES).await.context("write", &folder.disk, &name)?;
        }
        drop(slots);
        Ok(Self {
            folder,
            log_start,
            file,
            marked: Cell::new(marked),
            next_slot: ((slot + 1) % SLOT_COUNT).into(),
        })
    }

    pub fn get(&self) -> Marked {
        self.marked.get()
    }

    /// Neither position goes back. Where the slots differ only in `is_copy`, it counts as set.
    pub async fn write(&self, next: Marked) -> Result<(), StoreError> {
        let mut slot = self.next_slot.lock().await;
        let last = self.get();
        let next = Marked {
            synced: next.synced.max(last.synced),
            committed: next.committed.max(last.committed),
            ..next
        };
        if next != last {
            let fill = |block: &mut [u8]| {
                let second = next.committed | if next.is_copy { IS_COPY } else { 0 };
                self.folder.write_header(block, Kind::Mark, self.log_start, next.synced);
                self.folder.write_header(&mut block[COMMIT_AT..], Kind::Mark, self.log_start, second);
            };
            let written = self.file.write(*slot * BLOCK_BYTES, BLOCK_BYTES as usize, fill).await;
            written.context("write", &self.folder.disk, &Kind::Mark.name(self.log_start))?;
            *slot = (*slot + 1) % SLOT_COUNT;
            self.marked.set(next);
        }
        Ok(())
    }
}
