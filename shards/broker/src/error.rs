use rmq_engine::catalog::CatalogError;
use rmq_engine::filter::FilterError;
use rmq_engine::membership::RosterFull;
use rmq_engine::producers::TooManyProducers;
use rmq_engine::shard_state::StateFull;
use rmq_store::{NoSpace, RootError, StoreError};
use rmq_wire::name::NameError;

/// Why a request was refused. A refused send stored nothing.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BrokerError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("the topic {0} does not exist; create it first")]
    NoTopic(String),
    #[error("the consumer group {0} does not exist; create it first")]
    NoGroup(String),
    #[error("the topic {topic} has no queue {queue}; it has {count}, so refresh the route")]
    NoQueue { topic: String, queue: i32, count: u32 },
    #[error(
        "this broker does not lead the logical queue {queue} of the static topic {topic}; refresh the route"
    )]
    NotLeader { topic: String, queue: i32 },
    #[error("the logical queue {0} is in the middle of its move to this broker; try again in a moment")]
    Moving(u32),
    #[error("this static topic needs an answer from {broker}, and has none: {cause}")]
    PeerFailed { broker: String, cause: String },
    #[error("the group {group} has no subscription to {topic}; send a heartbeat first")]
    NoSubscription { group: String, topic: String },
    #[error("the pull's subscription is newer than the broker's; send a heartbeat first")]
    StaleSubscription,
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    IllegalMessage(String),
    #[error(
        "the inner-batch flags are the broker's own; send an ordinary batch to a topic with queue.type=BatchCQ"
    )]
    InnerBatchFlags,
    #[error("the message cannot be masked as the topic {topic} requires, and is not stored: {cause}")]
    Unmaskable { topic: String, cause: rmq_guard::mask::MaskError },
    #[error("a retry of a sensitive message is kept only by the broker that has the message; send it there")]
    SensitiveElsewhere,
    #[error(transparent)]
    Delay(#[from] rmq_engine::waits::delay::DelayError),
    #[error(transparent)]
    Lite(#[from] rmq_engine::lite::LiteError),
    /// A verdict or a recall has nothing left to act on.
    #[error("{0}")]
    TooLate(&'static str),
    #[error("there is no message at the position {0}; it may have expired")]
    NoMessage(u64),
    #[error("{0}")]
    OutOfRange(String),
    #[error("the receipt handle no longer holds its message, which was acknowledged or is delivered again")]
    StaleHandle,
    #[error("{0} are not supported")]
    Unsupported(&'static str),
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error(transparent)]
    RosterFull(#[from] RosterFull),
    #[error(transparent)]
    TooManyProducers(#[from] TooManyProducers),
    #[error(transparent)]
    Reply(#[from] crate::ReplyError),
    #[error(transparent)]
    NoSpace(#[from] NoSpace),
    #[error("the broker's disk {0}; free some space, and writes resume by themselves")]
    DiskLimit(std::sync::Arc<str>),
    #[error(transparent)]
    StateFull(#[from] StateFull),
    #[error(transparent)]
    LedgerFull(#[from] rmq_engine::standby::LedgerFull),
    #[error("the broker's disk has not finished a write for longer than syncFlushTimeout; try again later")]
    DiskStalled,
    #[error("too few of this broker's replicas are in sync; try again later, or on another broker")]
    ReplicasStalled,
    #[error("this broker is a slave, and takes no writes; refresh the route, and use its master")]
    NotMaster,
    /// The broker's log has the details, which name its files.
    #[error("the broker cannot read this queue from its disk; see the broker's log")]
    Unreadable,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "io_uring is not available: {0}. rmq-shard needs Linux 5.11 or later with io_uring allowed: set the sysctl \
         kernel.io_uring_disabled=0 and, in a container, use a seccomp profile that allows io_uring_setup, \
         io_uring_enter and io_uring_register (in Docker: --security-opt seccomp=unconfined)"
    )]
    IoUring(std::io::Error),
    #[error(
        "cannot start on core {cpu}: {cause}. Check that --cores names only cores that this process may use, \
         and that its limit on locked memory (ulimit -l) is at least 8 MiB"
    )]
    Core { cpu: usize, cause: String },
    #[error(transparent)]
    Root(#[from] RootError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot set up the catalog: {0}")]
    Catalog(#[from] BrokerError),
}

impl StartError {
    /// Whether the store has lost data, which another replica may still have.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Store(error) | Self::Root(RootError::Store(error)) if error.is_damage())
    }
}
