//! The snapshots on disk: which one a start loads, and the **base**.
//!
//! Retention touches only segments before the base, so the base and the segments after it always add up to
//! the state. Snapshots proper stay what they are without retention: a short cut that a replay can make again.

use bytes::Bytes;

use super::{Derived, Resume};
use crate::error::IoContext;
use crate::file::Kind;
use crate::{Disk, Machine, Position, StoreError};

/// Both lists are oldest first.
#[derive(Default)]
pub(super) struct Saved {
    pub snapshots: Vec<Position>,
    /// A crash can leave more than one.
    bases: Vec<Position>,
    /// The base that this process has read or written.
    checked_base: Option<Position>,
}

impl<D: Disk, M: Machine> Derived<D, M> {
    /// Loads the newest snapshot or base that is whole. Damaged snapshots are removed, since a replay makes them again.
    pub async fn restore(&self, names: &[String]) -> Result<Option<Resume>, StoreError> {
        let saved = &mut *self.saved.lock().await;
        (saved.snapshots, saved.bases) = (Kind::Snapshot.positions(names), Kind::Base.positions(names));
        let base = saved.bases.last().copied();
        let load = |kind: Kind, position, sections: Vec<Bytes>| {
            self.note_snapshot(sections.iter().map(Bytes::len).sum());
            let loaded = self.load(position, &sections);
            loaded.map(Some).map_err(|what| self.folder.damaged(&kind.name(position), 0, what))
        };
        while let Some(&position) = saved.snapshots.last().filter(|&&newest| Some(newest) >= base) {
            if let Some(sections) = self.read_snapshot(saved, position).await? {
                return load(Kind::Snapshot, position, sections);
            }
        }
        match base {
            Some(base) => load(Kind::Base, base, self.folder.map_sections(Kind::Base, base).await?),
            None => Ok(None),
        }
    }

    /// 0 if there is none.
    pub async fn newest_base(&self) -> Position {
        self.saved.lock().await.bases.last().copied().unwrap_or(0)
    }

    pub async fn has_base(&self) -> bool {
        !self.saved.lock().await.bases.is_empty()
    }

    /// Moves the base to `end` or beyond, if need be. False if no snapshot has got that far yet.
    pub async fn cover(&self, end: Position) -> Result<bool, StoreError> {
        let saved = &mut *self.saved.lock().await;
        if saved.checked_base >= Some(end) {
            return Ok(true);
        }
        let Some(base) = self.find_or_make_base(saved, end).await? else { return Ok(false) };
        for (kind, positions) in [(Kind::Base, &mut saved.bases), (Kind::Snapshot, &mut saved.snapshots)] {
            while let Some(&outdated) = positions.first().filter(|&&oldest| oldest < base) {
                self.folder.remove(&kind.name(outdated)).await?;
                positions.remove(0);
            }
        }
        saved.checked_base = Some(base);
        Ok(true)
    }

    /// Copies the base if it has become the only snapshot, and no roll is about to bring another.
    pub async fn back_up_base(&self) -> Result<(), StoreError> {
        let saved = &mut *self.saved.lock().await;
        if let Some(base) =
            saved.checked_base.filter(|_| saved.snapshots.is_empty() && self.pending.borrow().is_empty())
        {
            let sections = self.folder.map_sections(Kind::Base, base).await?;
            self.folder.write_sections(Kind::Snapshot, base, &sections).await?;
            saved.snapshots.push(base);
        }
        Ok(())
    }

    async fn find_or_make_base(
        &self,
        saved: &mut Saved,
        end: Position,
    ) -> Result<Option<Position>, StoreError> {
        let folder = &self.folder;
        while let Some(&base) = saved.bases.last().filter(|&&base| base >= end) {
            match folder.map_sections(Kind::Base, base).await {
                Ok(_) => return folder.sync().await.map(|()| Some(base)),
                Err(error) if error.is_lost_or_damaged() => {
                    let path = folder.disk.path(&Kind::Base.name(base));
                    tracing::warn!("{} is missing or damaged; a snapshot takes its place", path.display());
                    folder.remove(&Kind::Base.name(base)).await?;
                    saved.bases.pop();
                }
                Err(error) => return Err(error),
            }
        }
        while let Some(&base) = saved.snapshots.iter().find(|&&snapshot| snapshot >= end) {
            let Some(sections) = self.read_snapshot(saved, base).await? else { continue };
            // A rename takes no space, but the newest snapshot must stay one.
            if saved.snapshots.last() == Some(&base) {
                folder.write_sections(Kind::Base, base, &sections).await?;
                saved.bases.push(base);
            } else {
                let name = Kind::Base.name(base);
                folder.disk.rename(&Kind::Snapshot.name(base), &name).await.context(
                    "write",
                    &folder.disk,
                    &name,
                )?;
                saved.snapshots.retain(|&snapshot| snapshot != base);
                saved.bases.push(base);
                folder.sync().await?;
            }
            return Ok(Some(base));
        }
        Ok(None)
    }

    /// `None` if it is lost or damaged, and then it is given up.
    async fn read_snapshot(
        &self,
        saved: &mut Saved,
        position: Position,
    ) -> Result<Option<Vec<Bytes>>, StoreError> {
        match self.folder.map_sections(Kind::Snapshot, position).await {
            Err(error) if error.is_lost_or_damaged() => {
                let name = Kind::Snapshot.name(position);
                tracing::warn!(
                    "{} is missing or damaged; replaying the log in its place",
                    self.folder.disk.path(&name).display()
                );
                self.folder.remove(&name).await?;
                saved.snapshots.retain(|&snapshot| snapshot != position);
                Ok(None)
            }
            mapped => mapped.map(Some),
        }
    }
}
