//! Opening a log after a stop of any kind: load a snapshot, replay what follows, and decide what the
//! first bad byte means. Before the synced position it is damage, and the start is refused.
//! After it, it is a write that was never acknowledged as durable, and is trimmed.

use crate::checkpoint::{Derived, Resume};
use crate::disk::{Access, DiskFile, block_end, block_start};
use crate::error::IoContext;
use crate::file::Kind;
use crate::log::CommitLog;
use crate::log::appender::{Appender, LogEnd};
use crate::log::format::Record;
use crate::log::mark::Mark;
use crate::log::scan::Scanner;
use crate::log::space::Space;
use crate::{Disk, Epoch, Machine, Options, Position, StoreError};

/// A long replay saves its checkpoints as it goes, to bound the entries in memory.
const PENDING_CHECKPOINTS_MAX: usize = 2;
const ERASE_BYTES: u64 = 1 << 20;

pub(crate) async fn recover<D: Disk, M: Machine>(
    derived: &Derived<D, M>,
    options: &Options,
) -> Result<CommitLog<D>, StoreError> {
    let folder = &derived.folder;
    let names = folder.settle().await?;
    let mut segments = Kind::Segment.positions(&names);
    let first = Resume { segment: options.log.first_position(), chain: 0, epoch: Epoch::default() };
    // A snapshot knows which segment is missing, where the first may have been dropped long ago.
    let has_history = [Kind::Snapshot, Kind::Base].iter().any(|kind| !kind.positions(&names).is_empty());
    if segments.is_empty() && !has_history {
        if !options.create {
            return Err(missing(derived, first.segment));
        }
        folder
            .publish_empty(Kind::Segment, first.segment, options.segment_bytes, options.segment_bytes)
            .await?;
        segments.push(first.segment);
    }
    let mark = Mark::open(folder.clone(), options.log, &names).await?;
    let space = Space::open(folder, &names, options.segment_bytes).await?;
    let mut resume = derived.restore(&names).await?.unwrap_or(first);

    loop {
        let (start, name) = (resume.segment, Kind::Segment.name(resume.segment));
        // A segment ends only once the next one exists.
        if segments.binary_search(&start).is_err() {
            return Err(missing(derived, start));
        }
        let file = folder.open(&name, options.flush.access()).await?;
        // What a killed process wrote may be readable and yet not durable.
        file.sync().await.context("sync", &folder.disk, &name)?;
        // After a failed sync the page cache may hold bytes that the disk never got, so read past it.
        let direct = folder.open(&name, Access::Read).await?;
        let mut scanner = Scanner::new(folder, &direct, start).await?;
        scanner.chain = Some(resume.chain);

        let ended = replay(derived, &mut scanner, &mut resume).await?;
        if ended {
            resume.segment = scanner.segment.end;
            derived.end_segment(start..scanner.position, resume);
            if derived.pending.borrow().len() > PENDING_CHECKPOINTS_MAX {
                derived
                    .save_checkpoint()
                    .await
                    .or_else(|error| if error.is_no_space() { Ok(()) } else { Err(error) })?;
            }
            continue;
        }

        let last_block = trim(derived, &mut scanner, &file, &segments, mark.position()).await?;
        let end = LogEnd {
            segment: scanner.segment,
            position: scanner.position,
            chain: resume.chain,
            epoch: resume.epoch,
        };
        let appender = Appender::new(folder.store, end, &last_block, options.log_cache_bytes);
        return Ok(CommitLog::new(
            folder.clone(),
            options.flush,
            options.segment_bytes,
            appender,
            file,
            mark,
            space,
        ));
    }
}

/// Applies a segment's good batches, and says whether the last of them ended the segment.
async fn replay<D: Disk, M: Machine>(
    derived: &Derived<D, M>,
    scanner: &mut Scanner<'_, D>,
    resume: &mut Resume,
) -> Result<bool, StoreError> {
    let segment = scanner.segment.start;
    while let Some(batch) = scanner.next().await? {
        for (range, record) in batch.records {
            let position = range.start;
            let applied = match record {
                Record::Message { queue, message } => {
                    derived.queues.borrow_mut().replay(queue, segment, range, message).map_err(String::from)
                }
                Record::State(record) => derived.machine.borrow_mut().apply(record),
                Record::Removal(record) => derived.apply_removal(record),
                Record::Unknown(kind) => Err(format!("a record of kind {kind}, from a later release")),
            };
            applied.map_err(|what| derived.folder.damaged_log(segment, position, what))?;
        }
        resume.chain = batch.header.checksum.get();
        resume.epoch = batch.header.epoch();
        if batch.header.is_last() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Erases what follows the scanner's last good batch, unless any of it had been synced, or a segment is lost.
/// Gives the log's last, partial block.
async fn trim<D: Disk, M>(
    derived: &Derived<D, M>,
    scanner: &mut Scanner<'_, D>,
    file: &D::File,
    segments: &[Position],
    mark: Position,
) -> Result<Vec<u8>, StoreError> {
    let folder = &derived.folder;
    let (segment, end) = (scanner.segment.start, scanner.position);
    let name = Kind::Segment.name(segment);
    let later_segments = &segments[segments.partition_point(|&other| other <= segment)..];
    let last_block = scanner.last_block().await?;
    let remains = scanner.remains().await?;
    let mut synced = mark.max(remains.synced);
    for &later in later_segments {
        let file = folder.open(&Kind::Segment.name(later), Access::Read).await?;
        synced = synced.max(Scanner::new(folder, &file, later).await?.remains().await?.synced);
    }
    #[cfg(test)]
    if crate::sim::Bug::TrimDamage.is_planted() {
        synced = end;
    }
    if synced > end {
        return Err(folder.damaged_log(segment, end, "a bad batch"));
    }
    // Only a replay that damage did not cut short knows which segments retention has dropped.
    let is_lost = |start: &Position| segments.binary_search(start).is_err();
    if let Some(lost) = derived.sealed.segments.borrow().iter().map(|info| info.start).find(is_lost) {
        return Err(missing(derived, lost));
    }

    // Newest first, so that a crash in between leaves no hole among the segments.
    for &later in later_segments.iter().rev() {
        folder.remove(&Kind::Segment.name(later)).await?;
        folder.sync().await?;
    }
    #[cfg(test)]
    if crate::sim::Bug::TrustStaleTail.is_planted() {
        return Ok(last_block);
    }
    if let Some(remains_end) = remains.end {
        tracing::warn!(
            "{}: trimmed {} bytes at byte {}, left by writes that a crash cut short",
            folder.disk.path(&name).display(),
            remains_end - end,
            end - segment,
        );
        let erased = async {
            let mut kept = &last_block[..];
            for start in (block_start(end)..remains_end).step_by(ERASE_BYTES as usize) {
                let length = (block_end(remains_end) - start).min(ERASE_BYTES) as usize;
                let kept = std::mem::take(&mut kept);
                file.write(start - segment, length, |buffer| {
                    buffer.fill(0);
                    buffer[..kept.len()].copy_from_slice(kept);
                })
                .await?;
            }
            file.sync().await
        };
        erased.await.context("trim", &folder.disk, &name)?;
    }
    Ok(last_block)
}

fn missing<D: Disk, M>(derived: &Derived<D, M>, segment: Position) -> StoreError {
    StoreError::Missing { path: derived.folder.disk.path(&Kind::Segment.name(segment)) }
}
