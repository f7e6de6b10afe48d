//! What controllers and brokers say to each other: JSON, in Remoting frames of one code of our own, so that
//! one port serves them and mqadmin. A connection begins with a [`Request::Hello`].

use std::fmt;

use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use openraft::{LogId, Vote};
use rmq_engine::election::{Assignment, Decision, Refusal, Report};
use rmq_engine::member::Member;
use rmq_wire::frame::{Encoding, FrameWriter};
use serde::{Deserialize, Serialize};

use crate::raft::{NodeId, Types};

/// No RocketMQ program uses it.
pub const CODE: i32 = 30_001;
/// Every request carries it in [`VERSION_FIELD`].
pub const VERSION: u32 = 1;
pub(crate) const VERSION_FIELD: &str = "linkVersion";
/// Room for a batch of the largest entries, or a chunk of a snapshot.
pub(crate) const PEER_FRAME_BYTES_MAX: usize = 1 << 20;
/// For brokers and mqadmin.
pub const FRAME_BYTES_MAX: usize = 64 << 10;

/// A place in a Raft group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub group: String,
    /// Sorted. A member's Raft id is its index here.
    pub members: Vec<String>,
    pub name: String,
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "member {} of group {} ({})", self.name, self.group, self.members.join(", "))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// A controller names the member that it means to reach. A broker names none.
    Hello(Option<Identity>),
    /// Answered when the status changes, when the next request comes, or when the next report is due.
    Report(Report),
    Propose {
        group: String,
        term: u64,
        version: u64,
        in_sync: Vec<Member>,
    },
    /// Logs of different lineages must never mix, though their terms and indexes may agree.
    Peer {
        lineage: Option<u64>,
        call: PeerCall,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum PeerCall {
    Standing,
    Vote(VoteRequest<NodeId>),
    Append(AppendEntriesRequest<Types>),
    Snapshot(InstallSnapshotRequest<Types>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Welcome,
    Status(Status),
    Decided {
        decision: Decision,
        version: u64,
    },
    Standing(Standing),
    Vote(VoteResponse<NodeId>),
    Append(AppendEntriesResponse<NodeId>),
    Snapshot(InstallSnapshotResponse<NodeId>),
    /// The chunk does not continue what this member has; the snapshot must be sent from its start.
    SnapshotMismatch(openraft::error::SnapshotMismatch),
    /// Ask again later, or ask another.
    Unavailable,
}

/// Only the active controller fills it in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub is_active: bool,
    pub assignment: Option<Assignment>,
    pub refusal: Option<Refusal>,
    /// Whether another member could take over from the master now.
    pub has_successor: bool,
}

/// A member's answer to one that thinks of campaigning.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub vote: Vote<NodeId>,
    pub last_log_id: Option<LogId<NodeId>>,
    /// It may vote, and knows of no working leader.
    pub would_vote: bool,
}

pub fn write_request(out: &mut Vec<u8>, opaque: i32, request: &Request) {
    let frame = FrameWriter::request(out, Encoding::Json, CODE, opaque).number(VERSION_FIELD, VERSION);
    frame.finish(&rmq_wire::body::encode(request));
}

/// An error is a refusal that will last until an operator acts, and names the remedy.
pub fn write_reply(out: &mut Vec<u8>, opaque: i32, reply: &Result<Reply, String>) {
    use rmq_wire::code::response::{SUCCESS, SYSTEM_ERROR};
    match reply {
        Ok(reply) => {
            FrameWriter::response(out, Encoding::Json, SUCCESS, opaque, None)
                .finish(&rmq_wire::body::encode(reply));
        }
        Err(remark) => {
            FrameWriter::response(out, Encoding::Json, SYSTEM_ERROR, opaque, Some(remark)).finish(&[])
        }
    }
}
