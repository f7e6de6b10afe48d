//! What replication asks of one log. A follower's log has its master's bytes at the same positions.

mod copy;
pub(crate) mod cut;
pub(crate) mod history;
mod image;
pub(crate) mod intake;
mod ship;

use std::ops::Range;

use history::Reign;
pub use image::{Image, Part, Source};
pub use intake::{Arrival, Intake};
use serde::{Deserialize, Serialize};
pub(crate) use ship::Pins;
pub use ship::{Cursor, ShipError};

pub use self::copy::CopyError;
pub use self::cut::order_cut;
use crate::disk::BLOCK_BYTES;
use crate::{Disk, LogId, Machine, Position, Store, StoreId};

/// What a follower has of a log, from which its master works out where to go on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdings {
    reigns: Vec<Reign>,
    /// The open one.
    pub segment: Range<Position>,
    pub end: Position,
    /// The log cannot be cut before this, since retention has been there.
    pub cut_min: Position,
}

impl<D: Disk, M: Machine> Store<D, M> {
    pub fn id(&self) -> StoreId {
        self.options.store
    }

    pub fn log_id(&self) -> LogId {
        self.options.log
    }

    /// The kernel holds every byte before this. It is the start of a batch.
    pub fn written(&self) -> Position {
        self.log.written.get()
    }

    pub async fn written_past(&self, position: Position) {
        self.log.written.reached(position + 1).await;
    }

    /// Ends when all before `position` is durable, whatever the flush mode.
    pub async fn sync_to(&self, position: Position) {
        self.log.sync_to(position).await;
    }

    pub fn commit_point(&self) -> Position {
        self.log.committed.get()
    }

    /// All before this is committed, and synced here and on the master.
    pub fn durable_point(&self) -> Position {
        self.log.durable().max(self.log.marked().committed)
    }

    /// On a master: from now on nothing past `limit` commits. What has committed stays so.
    pub fn limit_commit(&self, limit: Position) {
        self.log.durable_limit.set(Position::MAX);
        self.log.limit_commit(limit);
    }

    pub async fn holdings(&self) -> Holdings {
        let cut_min = self.derived.newest_base().await.max(self.derived.sealed.retired_end.get());
        let end = self.log.appender.borrow().end().clone();
        let reigns = self.derived.history.borrow().reigns().to_vec();
        Holdings { reigns, segment: end.segment, end: end.position, cut_min }
    }

    /// Whether appended batches, or the checkpoints that further ones wait for, lack disk space.
    pub fn is_held_up_by_space(&self) -> bool {
        self.is_out_of_space() && (self.written() < self.appended() || self.derived.is_starved.get())
    }

    /// What it would hold after a restart, without the batches that are only in memory.
    pub async fn written_holdings(&self) -> Holdings {
        let all = self.holdings().await;
        let end = self.written().min(all.end);
        let start = self.segment_of(end).unwrap_or(all.segment.start);
        let next = self.derived.sealed.info_from(start + 1).map_or(all.segment.start, |info| info.start);
        Holdings {
            segment: if start < all.segment.start { start..next } else { all.segment.clone() },
            end,
            ..all
        }
    }

    /// The end of what this log and the other have in common.
    pub fn shared_end(&self, other: &Holdings) -> Position {
        let shared = self.derived.history.borrow().shared_end(self.appended(), &other.reigns, other.end);
        shared.unwrap_or(self.options.log.first_position() + BLOCK_BYTES)
    }

    /// The id of the epoch that wrote the last byte before `end`, if it is remembered.
    pub fn author_before(&self, end: Position) -> Option<u64> {
        let history = self.derived.history.borrow();
        let reign = history.reigns().iter().rfind(|reign| reign.start < end);
        reign.filter(|_| end <= self.appended()).map(|reign| reign.id)
    }

    /// The counter and first position of each epoch that is remembered, oldest first.
    pub fn epochs(&self) -> Vec<(u32, Position)> {
        self.derived.history.borrow().reigns().iter().map(|reign| (reign.counter, reign.start)).collect()
    }
}
