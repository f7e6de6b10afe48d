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

pub(crate) struct Mark<D: Disk> {
    folder: Rc<Folder<D>>,
    log_start: Position,
    file: D::File,
    position: Cell<Position>,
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
            match folder.read_header(block, Kind::Mark, log_start) {
                Ok(position) => newest = newest.max(Some((position, slot))),
                Err(StoreError::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let (position, slot) = newest.unwrap_or_else(|| {
            tracing::warn!("{} is damaged, and will be written again", folder.disk.path(&name).display());
            (log_start, 0)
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
            position: Cell::new(position),
            next_slot: ((slot + 1) % SLOT_COUNT).into(),
        })
    }

    pub fn position(&self) -> Position {
        self.position.get()
    }

    pub async fn write(&self, synced: Position) -> Result<(), StoreError> {
        let mut slot = self.next_slot.lock().await;
        if synced > self.position() {
            let fill = |block: &mut [u8]| self.folder.write_header(block, Kind::Mark, self.log_start, synced);
            let written = self.file.write(*slot * BLOCK_BYTES, BLOCK_BYTES as usize, fill).await;
            written.context("write", &self.folder.disk, &Kind::Mark.name(self.log_start))?;
            *slot = (*slot + 1) % SLOT_COUNT;
            self.position.set(synced);
        }
        Ok(())
    }
}
