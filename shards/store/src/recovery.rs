//! Opening a log after a stop of any kind: load a snapshot, replay what follows, and decide what the
//! first bad byte means. Before the synced position it is damage, and the start is refused.
//! After it, it is a write that was never acknowledged as durable, and is trimmed.

use crate::checkpoint::{Derived, Resume};
use crate::disk::{Access, BLOCK_BYTES, DiskFile, block_end, block_start};
use crate::error::IoContext;
use crate::file::Kind;
use crate::log::CommitLog;
use crate::log::appender::{Appender, LogEnd};
use crate::log::mark::{Mark, Marked};
use crate::log::scan::Scanner;
use crate::log::space::Space;
use crate::replication::{cut, intake};
use crate::{Disk, Epoch, LogId, Machine, Options, Position, StoreError};

/// A long replay saves its checkpoints as it goes, to bound the entries in memory.
const PENDING_CHECKPOINTS_MAX: usize = 2;
const ERASE_BYTES: u64 = 1 << 20;

/// A replicated log's checkpoints also wait for their commit, up to this many.
const DOUBTED_CHECKPOINTS_MAX: usize = 64;

/// Unless it `commits_alone`, the log is in doubt after the last commit point that it recorded.
pub(crate) async fn recover<D: Disk, M: Machine>(
    derived: &Derived<D, M>,
    options: &Options,
    commits_alone: bool,
) -> Result<CommitLog<D>, StoreError> {
    let folder = &derived.folder;
    let mut names = folder.settle().await?;
    if !Kind::Intake.positions(&names).is_empty() {
        if !options.create || options.log == LogId::CATALOG {
            return Err(StoreError::Incomplete { path: folder.disk.path("") });
        }
        // A shard that the catalog does not name yet has no messages.
        intake::abandon(folder, options.log, &std::mem::take(&mut names)).await?;
    }
    if cut::carry_out(folder, options.log, &names).await? {
        names = folder.list().await?;
    }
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
    let committed =
        if commits_alone { Position::MAX } else { mark.get().committed.max(resume.segment + BLOCK_BYTES) };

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
            let is_oldest_committed = derived.pending.borrow()[0].segment.end <= committed;
            let pending_max =
                if is_oldest_committed { PENDING_CHECKPOINTS_MAX } else { DOUBTED_CHECKPOINTS_MAX };
            if derived.pending.borrow().len() > pending_max {
                derived
                    .save_checkpoint()
                    .await
                    .or_else(|error| if error.is_no_space() { Ok(()) } else { Err(error) })?;
            }
            continue;
        }

        let last_block = trim(derived, &mut scanner, &file, &segments, mark.get()).await?;
        let end = LogEnd {
            segment: scanner.segment,
            position: scanner.position,
            chain: resume.chain,
            epoch: resume.epoch,
        };
        let appender = Appender::new(folder.store, end, &last_block, options.log_cache_bytes);
        let mut log =
            CommitLog::new(folder.clone(), options.flush, options.segment_bytes, appender, file, mark, space);
        if !commits_alone {
            log.doubt_after(committed);
        }
        return Ok(log);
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
        derived.replay(segment, &batch)?;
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
    mark: Marked,
) -> Result<Vec<u8>, StoreError> {
    let folder = &derived.folder;
    let (segment, end) = (scanner.segment.start, scanner.position);
    let name = Kind::Segment.name(segment);
    let later_segments = &segments[segments.partition_point(|&other| other <= segment)..];
    let last_block = scanner.last_block().await?;
    let remains = scanner.remains().await?;
    let mut synced = if mark.is_copy { mark.synced } else { mark.synced.max(remains.synced) };
    for &later in later_segments.iter().filter(|_| !mark.is_copy) {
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
