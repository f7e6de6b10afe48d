//! Mends an audited log. The state that the survey found becomes a new base, at the start of a fresh segment,
//! so that no start replays the damage again. Behind it, damaged segments are packed down to their whole messages.
//!
//! The base is the point of no return, and it has the skipped offsets. A crash before it changes nothing that
//! counts. After it, what is left to do is damage in sealed segments, which the next repair finds like any other.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use futures_lite::future::block_on;

use super::walk::{Step, Trail, walk};
use super::{Finding, Log, Observer, OfflineError, Result, clock_seconds, tell};
use crate::checkpoint::Resume;
use crate::disk::plain::PlainFile;
use crate::error::IoContext;
use crate::file::Kind;
use crate::log::format::Record;
use crate::log::packed::Packer;
use crate::queue::Queues;
use crate::{Disk, Machine, Position, StoreError};

/// The broker's own size takes over at the first roll.
const FRESH_SEGMENT_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fix {
    Index,
    Pack,
    Remove,
}

impl<M: Machine> Log<M> {
    /// Says what [`Log::repair`] would do.
    pub fn plan(&self, observer: &mut dyn Observer) -> Result<()> {
        let folder = self.folder_path();
        // It may only be unmounted, or somewhere else.
        if !folder.is_dir() {
            return Err(OfflineError::NoFolder(folder));
        }
        let mut step = |path, what: &str| tell(observer, Finding::Step { path, what: what.into() });
        step(self.originals_folder(), "keep the original of each file that is replaced or removed here")?;
        step(self.path(Kind::Base, self.fresh_segment()), "save the state, and continue the log from here")?;
        let present = self.positions(Kind::Segment);
        for (&start, fix) in &self.fixes {
            let segment = self.path(Kind::Segment, start);
            match fix {
                Fix::Index => step(self.path(Kind::Index, start), "build it again")?,
                Fix::Pack => step(segment, "rewrite it with every message that is whole, and index it")?,
                Fix::Remove if present.contains(&start) => {
                    step(segment, "remove it; it holds no whole message")?
                }
                Fix::Remove => step(segment, "do without it")?,
            }
        }
        Ok(())
    }

    /// Call it after [`Log::audit`]. Gives the folder that holds the originals.
    pub fn repair(&mut self) -> Result<PathBuf> {
        let (folder, sealed, fresh) = (&self.derived.folder, &self.derived.sealed, self.fresh_segment());
        let of_kind = |kind: Kind| self.positions(kind).into_iter().map(move |position| kind.name(position));
        let snapshots = Vec::from_iter(of_kind(Kind::Snapshot).chain(of_kind(Kind::Base)));
        let mut replaced = snapshots.clone();
        for (&start, &fix) in &self.fixes {
            replaced.push(Kind::Index.name(start));
            replaced.extend((fix != Fix::Index).then(|| Kind::Segment.name(start)));
        }
        let originals = self.originals_folder();
        keep(&folder.disk.path(""), &replaced, &originals).map_err(|cause| StoreError::Io {
            action: "fill",
            path: originals.clone(),
            cause,
        })?;

        // What a killed broker wrote may not be durable yet, and the base will rest on it.
        for start in self.positions(Kind::Segment).into_iter().filter(|&start| start >= self.resume.segment) {
            let name = Kind::Segment.name(start);
            let synced = File::open(folder.disk.path(&name)).and_then(|file| file.sync_data());
            synced.context("sync", &folder.disk, &name)?;
        }
        sealed.segments.borrow_mut().retain(|info| self.fixes.get(&info.start) != Some(&Fix::Remove));
        sealed.retired_end.set(fresh);
        // The log no longer has what its epochs wrote, so it shares none with a follower.
        self.derived.history.take();
        let capture = self.derived.capture(Resume { segment: fresh, chain: 0, epoch: self.epoch });
        block_on(async {
            let sections = self.derived.finish(&capture).await;
            folder.publish_empty(Kind::Segment, fresh, FRESH_SEGMENT_BYTES, FRESH_SEGMENT_BYTES).await?;
            folder.write_sections(Kind::Base, fresh, &sections).await?;
            folder.write_sections(Kind::Snapshot, fresh, &sections).await
        })?;

        snapshots.iter().try_for_each(|name| block_on(folder.remove(name)))?;
        for (&start, &fix) in &self.fixes {
            if fix == Fix::Remove {
                block_on(folder.remove(&Kind::Index.name(start)))?;
                block_on(folder.remove(&Kind::Segment.name(start)))?;
                continue;
            }
            if fix == Fix::Pack {
                self.pack(start)?;
            }
            block_on(sealed.rebuild_index(start))?;
        }
        block_on(folder.sync())?;
        Ok(originals)
    }

    /// Past every position that has been used, or that any file is named after.
    fn fresh_segment(&self) -> Position {
        let kinds = [Kind::Segment, Kind::Index, Kind::Snapshot, Kind::Base];
        let named = kinds.into_iter().flat_map(|kind| self.positions(kind)).map(|position| position + 1);
        named.fold(self.reach, u64::max).next_multiple_of(FRESH_SEGMENT_BYTES)
    }

    /// In the log's own folder, so on its file system, under a name that the broker does not look at.
    fn originals_folder(&self) -> PathBuf {
        let mut names = (1..).map(|number| format!("originals-{number}"));
        self.derived.folder.disk.path(&names.find(|name| !self.names.contains(name)).expect("a free number"))
    }

    fn pack(&self, start: Position) -> Result<()> {
        let (folder, name) = (&*self.derived.folder, Kind::Segment.name(start));
        let mut source = self.source(start)?;
        let (mut trail, synced) = if Some(start) == self.open {
            (self.open_trail, self.synced)
        } else {
            (Trail::default(), Position::MAX)
        };
        // An archive's files are named by revision, so one that is lost must not be counted again from 0.
        let revision = if source.is_packed && !source.has_header { clock_seconds() } else { source.revision };
        let write = async |file: &PlainFile| {
            let (mut packer, mut queues) = (Packer::new(folder, file, start), Queues::default());
            let walked = walk(&mut source, &mut trail, synced, &mut |step| {
                if let Step::Record { record: Record::Message { queue, message }, positions, bytes, .. } =
                    step
                    && !self.rejected.contains(&positions.start)
                    && queues.replay(queue, start, positions.clone(), message).is_ok()
                {
                    block_on(packer.push(positions.start, bytes)).context("write", &folder.disk, &name)?;
                }
                Ok(())
            });
            match walked {
                Err(OfflineError::Store(error)) => Err(error),
                _ => packer.finish(revision + 1).await.context("write", &folder.disk, &name),
            }
        };
        Ok(block_on(folder.publish(&name, write))?)
    }
}

/// Links take no space, and files are replaced by renaming, which leaves the linked bytes alone.
fn keep(folder: &Path, names: &[String], originals: &Path) -> io::Result<()> {
    fs::create_dir(originals)?;
    for name in names {
        let (file, kept) = (folder.join(name), originals.join(name));
        if file.try_exists()? {
            fs::hard_link(&file, &kept).or_else(|_| fs::copy(&file, &kept).map(drop))?;
            File::open(kept)?.sync_all()?;
        }
    }
    File::open(originals)?.sync_all()?;
    File::open(folder)?.sync_all()
}
