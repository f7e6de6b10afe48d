//! Claims disk space ahead of its use, so that a full disk is known early and never fails a write.
//!
//! A spare segment waits past the open one. A log that has rolled also holds a reserve of the same size,
//! which retention may spend: rewriting a segment takes room before it frees any.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use super::{CommitLog, WritableSegment};
use crate::file::{Folder, Kind};
use crate::wait::Bell;
use crate::{Disk, LogId, Position, StoreError};

const SPACE_RETRY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Space {
    /// The spare or the reserve could not be made.
    is_short: Cell<bool>,
    has_reserve: Cell<bool>,
    reserve_bytes: u64,
    /// Where the first segment that does not exist yet begins.
    next: Cell<Position>,
    /// The reserve's room is retention's for now.
    is_lent: Cell<bool>,
    /// Held while the reserve is made or removed, and while a spare is made, which must not take its room.
    changing: async_lock::Mutex<()>,
    pub(super) bell: Bell,
}

impl Space {
    /// Keeps the reserve among `names` if it has the right size.
    pub async fn open<D: Disk>(folder: &Folder<D>, names: &[String], bytes: u64) -> Result<Self, StoreError> {
        let sizes = Kind::Reserve.positions(names);
        for &other in sizes.iter().filter(|&&size| size != bytes) {
            folder.remove(&Kind::Reserve.name(other)).await?;
        }
        Ok(Self { has_reserve: sizes.contains(&bytes).into(), reserve_bytes: bytes, ..Self::default() })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    /// Appends have reached a segment that does not exist yet.
    Overdue,
    Reserve,
    Spare,
}

impl<D: Disk> CommitLog<D> {
    /// While it is, sends are refused, and what is left of the open segment is kept for state records.
    pub fn is_out_of_space(&self) -> bool {
        self.space.is_short.get()
    }

    /// Whether a roll would find its segment, if need be in the reserve's room.
    pub fn can_afford_roll(&self) -> bool {
        let next = self.appender.borrow().end().segment.end;
        !self.is_out_of_space() || self.space.has_reserve.get() || self.writable_file(next).is_some()
    }

    /// Does `work`, and if that finds no space, does it again in the reserve's room.
    pub async fn with_room<T>(&self, work: impl AsyncFn() -> Result<T, StoreError>) -> Result<T, StoreError> {
        match work().await {
            Err(error) if error.is_no_space() => {
                self.note_short(&error);
                self.lend_reserve(work()).await
            }
            outcome => outcome,
        }
    }

    /// Frees the reserve's room until `work` ends.
    pub async fn lend_reserve<T>(
        &self,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.space.is_lent.set(true);
        let outcome = async {
            self.spend_reserve().await?;
            work.await
        };
        let outcome = outcome.await;
        self.space.is_lent.set(false);
        self.space.bell.ring();
        outcome
    }

    /// Makes the next segment, and those after it, this large. Nothing may be appended meanwhile.
    pub async fn resize_spare(&self, bytes: u64) {
        if bytes == self.segment_bytes.get() {
            return;
        }
        // The open segment exists once all is written.
        let end = self.appender.borrow().end().clone();
        self.written.reached(end.position).await;
        let _changing = self.space.changing.lock().await;
        self.writable.borrow_mut().retain(|segment| segment.start < end.segment.end);
        self.segment_bytes.set(bytes);
        self.space.next.set(end.segment.end);
        self.space.bell.ring();
    }

    /// `first_spare` is where the first segment that does not exist yet begins.
    pub async fn prepare_space(&self, first_spare: Position) -> Result<Infallible, StoreError> {
        self.space.next.set(first_spare);
        loop {
            let need = self.space.bell.until(|| self.need(self.space.next.get())).await;
            let made = match need {
                Need::Reserve => self.make_reserve().await,
                Need::Overdue | Need::Spare => {
                    let _changing = self.space.changing.lock().await;
                    self.make_segment().await
                }
            };
            match made {
                Err(error) if error.is_no_space() => {
                    self.note_short(&error);
                    if need == Need::Overdue && self.space.has_reserve.get() {
                        self.spend_reserve().await?;
                    } else {
                        self.folder.disk.sleep(SPACE_RETRY).await;
                    }
                }
                made => made?,
            }
        }
    }

    fn need(&self, next: Position) -> Option<Need> {
        let open = self.appender.borrow().end().segment.clone();
        let has_rolled = LogId::of(open.start).is_some_and(|log| open.start > log.first_position());
        if open.start >= next {
            Some(Need::Overdue)
        } else if self.space.is_lent.get() {
            None
        } else if has_rolled && !self.space.has_reserve.get() {
            Some(Need::Reserve)
        } else if open.end >= next {
            Some(Need::Spare)
        } else {
            if self.space.is_short.replace(false) {
                tracing::info!("{} has space again", self.folder.disk.path("").display());
            }
            None
        }
    }

    fn note_short(&self, error: &StoreError) {
        if !self.space.is_short.replace(true) {
            tracing::error!("{error}. Sends are refused until there is space");
        }
    }

    async fn make_segment(&self) -> Result<(), StoreError> {
        let (start, bytes) = (self.space.next.get(), self.segment_bytes.get());
        self.folder.publish_empty(Kind::Segment, start, bytes, bytes).await?;
        let file = self.folder.open(&Kind::Segment.name(start), self.flush.access()).await?;
        self.writable.borrow_mut().push_back(WritableSegment { start, file: Rc::new(file) });
        self.space.next.set(start + bytes);
        self.wake_writer();
        Ok(())
    }

    async fn make_reserve(&self) -> Result<(), StoreError> {
        let _changing = self.space.changing.lock().await;
        self.folder
            .publish_empty(Kind::Reserve, self.space.reserve_bytes, 0, self.space.reserve_bytes)
            .await?;
        self.space.has_reserve.set(true);
        Ok(())
    }

    async fn spend_reserve(&self) -> Result<(), StoreError> {
        #[cfg(test)]
        if crate::sim::Bug::HoardReserve.is_planted() {
            return Ok(());
        }
        let _changing = self.space.changing.lock().await;
        if self.space.has_reserve.replace(false) {
            self.folder.remove(&Kind::Reserve.name(self.space.reserve_bytes)).await?;
            // A journalling file system hands freed blocks out again only after a commit.
            self.folder.sync().await?;
        }
        Ok(())
    }
}
