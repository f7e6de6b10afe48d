//! Cutting a log back. The order is written down first and carried out by the next start, so that a crash in the middle
//! leaves neither a hole nor a tail that still looks valid.

use crate::disk::{Access, BLOCK_BYTES, DiskFile, block_end, block_start};
use crate::error::IoContext;
use crate::file::{Folder, Kind};
use crate::{Disk, LogId, Position, StoreError, StoreId};

/// Makes the next start of a closed log drop all from `position` on, which starts a batch and is not
/// before [`Holdings::cut_min`](super::Holdings::cut_min).
pub async fn order_cut<D: Disk>(disk: D, store: StoreId, position: Position) -> Result<(), StoreError> {
    Folder::new(disk, store).publish_empty(Kind::Cut, position, 0, BLOCK_BYTES).await
}

/// Says whether `names` held an order.
pub(crate) async fn carry_out<D: Disk>(
    folder: &Folder<D>,
    log: LogId,
    names: &[String],
) -> Result<bool, StoreError> {
    let orders = Kind::Cut.positions(names);
    let Some(&end) = orders.first() else { return Ok(false) };
    let outcome = cut(folder, log, names, end).await;
    // An order that meets damage would only meet it again. What is left is refused or repaired like any other.
    if outcome.as_ref().err().is_none_or(StoreError::is_damage) {
        for order in orders {
            folder.remove(&Kind::Cut.name(order)).await?;
        }
        folder.sync().await?;
    }
    outcome.map(|()| true)
}

async fn cut<D: Disk>(
    folder: &Folder<D>,
    log: LogId,
    names: &[String],
    end: Position,
) -> Result<(), StoreError> {
    let start = Kind::Segment.positions(names).into_iter().rfind(|&start| start + BLOCK_BYTES <= end);
    let start = start.unwrap_or(log.first_position());
    let name = Kind::Segment.name(start);
    if !names.contains(&name) {
        return Err(StoreError::Missing { path: folder.disk.path(&name) });
    }
    let (capacity, last_block) = {
        let file = folder.open(&name, Access::Read).await?;
        let read =
            async |offset| file.read(offset, BLOCK_BYTES as usize).await.context("read", &folder.disk, &name);
        let capacity = folder.read_header(&read(0).await?, Kind::Segment, start)?;
        (capacity, read(block_start(end - start)).await?.to_vec())
    };
    let kept = last_block.get(..(end - block_start(end)) as usize).filter(|_| end < start + capacity);
    let kept = kept.ok_or_else(|| folder.damaged_log(start, end, "a segment that ends early"))?;

    folder.remove(&Kind::Mark.name(log.first_position())).await?;
    for (kind, first) in [(Kind::Snapshot, start + 1), (Kind::Index, start), (Kind::Segment, start + 1)] {
        for position in kind.positions(names).into_iter().filter(|&position| position >= first) {
            folder.remove(&kind.name(position)).await?;
        }
    }
    let file = folder.open(&name, Access::WriteSynced).await?;
    let erase = async {
        file.truncate(block_end(end - start)).await?;
        if !kept.is_empty() {
            let fill = |block: &mut [u8]| {
                block.fill(0);
                block[..kept.len()].copy_from_slice(kept);
            };
            file.write(block_start(end - start), BLOCK_BYTES as usize, fill).await?;
        }
        file.sync().await?;
        file.allocate(capacity).await?;
        file.sync().await
    };
    erase.await.context("cut", &folder.disk, &name)?;
    folder.sync().await
}
