//! What a master and a follower say, in postcard. Any change here but a new last variant needs a new link version.

use std::net::SocketAddr;

use rmq_engine::member::Member;
use rmq_store::Position;
use rmq_store::replication::{Holdings, Part};
use serde::{Deserialize, Serialize};

/// So many fit in a message. Any further ones are copied again.
pub(crate) const SEGMENTS_LISTED_MAX: usize = 100_000;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Up {
    Hello(Hello),
    /// Accepts [`Plan::Copy`]. The follower has these sealed segments.
    Kept(Vec<Position>),
    /// The follower has all before this. The first one accepts [`Plan::Stream`].
    Holds(Position),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub group: String,
    pub term: u64,
    pub member: Member,
    pub is_learner: bool,
    /// `None` while it is empty.
    pub store: Option<u64>,
    pub wish: Wish,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Wish {
    /// With what it has of the log, if it can open it.
    Follow(Option<Holdings>),
    Segment(Position),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Down {
    Refused(String),
    Welcome(Welcome),
    /// The payload is whole batches of one segment, or nothing.
    Batches(Batches),
    /// Ends the file before.
    File(Part),
    /// The payload continues the file.
    Bytes,
    /// The files were read before the log reached `logged`, and depend on the catalog up to `catalog`.
    Done {
        logged: Position,
        catalog: Position,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub store: u64,
    /// The id of the master's epoch.
    pub reign: u64,
    pub shard_count: u8,
    /// Where it serves clients.
    pub address: SocketAddr,
    /// The follower may say that it holds only what it has synced.
    pub wants_sync: bool,
    pub shared_end: Position,
    pub plan: Plan,
    /// With [`Plan::Copy`], the sealed segments that the master has, and has not compacted. The follower keeps no others.
    pub segments: Vec<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Plan {
    Stream,
    /// The follower cuts its log back to the shared end, and calls again.
    Cut,
    Copy,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Batches {
    /// The follower's catalog must be synced this far before it takes them.
    pub catalog: Position,
    pub committed: Position,
    pub durable: Position,
    /// If the last of them ends its segment.
    pub next_capacity: Option<u64>,
}
