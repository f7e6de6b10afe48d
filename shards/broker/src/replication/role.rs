use std::net::SocketAddr;
use std::time::Duration;

use rmq_engine::member::Member;

#[derive(Clone, Debug)]
pub enum Role {
    Master(MasterRole),
    Follower(FollowerRole),
}

impl Role {
    /// A master that waits for nobody.
    pub(crate) fn lone() -> Self {
        let (lag_max, slave_timeout) = (Duration::MAX, Duration::MAX);
        Self::Master(MasterRole {
            term: 0,
            me: Member::default(),
            commit: CommitRule::Alone,
            lag_max,
            slave_timeout,
        })
    }

    pub fn member(&self) -> Member {
        match self {
            Self::Master(MasterRole { me, .. }) | Self::Follower(FollowerRole { me, .. }) => *me,
        }
    }
}

#[derive(Clone, Debug)]
pub struct MasterRole {
    /// The election's, which must be new for each launch; 0 where the configuration names the master.
    pub term: u64,
    pub me: Member,
    pub commit: CommitRule,
    /// A follower that is this far behind leaves the in-sync set.
    pub lag_max: Duration,
    /// After this long, a send that waits for followers is told that its outcome is unknown.
    pub slave_timeout: Duration,
}

#[derive(Clone, Debug)]
pub enum CommitRule {
    /// Followers are served, and never waited for.
    Alone,
    /// The master keeps the set itself, and may be left alone in it. A send that commits with fewer copies is told so.
    Fixed { copies: usize },
    /// The sets include the master. Nothing commits while the set is smaller than `copies_min`, and it never shrinks below that.
    Elected { in_sync: Vec<Member>, copies_min: usize, proposals: async_channel::Sender<Proposal> },
}

/// A new in-sync set, the master included. There is one at a time.
#[derive(Debug)]
pub struct Proposal {
    pub in_sync: Vec<Member>,
    /// Takes true once the controller has it, and false only if it certainly never will.
    pub decided: async_channel::Sender<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct FollowerRole {
    pub term: u64,
    pub me: Member,
    /// Its replication port. With none, the follower only opens what is on its disk.
    pub master: Option<SocketAddr>,
    /// Whether damage that the start finds is fetched from the master, or is an error.
    pub may_repair: bool,
    /// It never joins the in-sync set.
    pub is_learner: bool,
}

#[derive(Clone, Debug)]
pub struct ReplicationStatus {
    pub me: Member,
    /// Those that are linked on every log.
    pub followers: Vec<FollowerStatus>,
    /// The lengths of the shards' logs, added up.
    pub bytes: u64,
    /// The counter and first position of the epochs of shard 0.
    pub epochs: Vec<(u32, u64)>,
    /// Whether a follower hears from its master.
    pub is_linked: bool,
    /// Whether a master refuses sends on some shard, as its disk or its followers have not taken earlier ones.
    pub is_stalled: bool,
    /// For each shard that has one, a segment in which damage was met.
    pub damaged_segments: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct FollowerStatus {
    pub member: Member,
    /// Where it calls from.
    pub address: SocketAddr,
    pub is_in_sync: bool,
    pub lag_bytes: u64,
}
