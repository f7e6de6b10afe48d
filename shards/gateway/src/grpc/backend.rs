//! What the gRPC rules need of the brokers behind them.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rmq_broker::{Filter, LiteClient, LiteRules, Payload, TransactionCheck, Verdict};
use rmq_wire::body::{GroupRetryPolicy, PERM_READ, PERM_WRITE, SubscriptionGroupConfig, TopicConfig};
use rmq_wire::grpc::{Lease, MessageType, ReceiptHandle, Status, TransactionId};
use rmq_wire::lite::LiteSync;

use crate::warden::Visitor;

pub(super) type Answer<T> = Result<T, Status>;

/// Names have been checked. A future is polled to its end, unless it is said that it may be dropped.
pub(super) trait Backend: 'static {
    /// What a wait has learned, for the take that follows it.
    type Woken;
    /// A client's place on the broker's rosters, until it is dropped.
    type Seat;

    async fn route(&self, topic: &str) -> Answer<Route>;
    /// Creates the group, if groups are made on first use.
    async fn group(&self, name: &str) -> Answer<Group>;
    fn filter(&self, expression: Expression) -> Answer<Filter>;

    /// A refusal means "not stored", unless it is one of the timeouts.
    async fn send(&self, send: Outbound<'_>) -> Answer<Sent>;
    /// Gives the message's id.
    async fn recall(&self, topic: &str, handle: &str) -> Answer<String>;
    async fn end_transaction(
        &self,
        topic: &str,
        id: TransactionId<'_>,
        message_id: &str,
        verdict: Verdict,
        was_asked: bool,
    ) -> Answer<()>;
    fn producer(&self, peer: SocketAddr, on_check: Box<dyn Fn(Check)>) -> Self::Seat;
    /// Says which topics' transactions the producer knows. It must be said again within the heartbeat timeout.
    async fn announce(&self, producer: &Self::Seat, client_id: &str, topics: &[&str]) -> Answer<()>;

    /// Shows a consumer to administrators, for as long as the result is kept. A proxy shows nothing.
    async fn show_consumer(&self, _: Shown<'_>) -> Option<Self::Seat> {
        None
    }

    /// Gives the lite topics that the client has listed as its own, and that another has taken over.
    async fn sync_lite(&self, client: LiteClient<'_>, sync: &LiteSync) -> Answer<Vec<String>>;

    /// Leases what there is now, and about `bytes_granted` at most.
    async fn take(&self, take: &Take<'_>, woken: Option<Self::Woken>, bytes_granted: usize) -> Answer<Taken>;
    /// Ends when a take may find something. It leases nothing, and may be dropped.
    async fn await_offer(&self, take: &Take<'_>, until: Instant) -> Answer<Option<Self::Woken>>;
    /// The ack may be on its way when this returns.
    fn ack(&self, receipt: Receipt<'_>) -> impl Future<Output = Answer<()>>;
    /// Hides the message for `invisible` from now. With `excused`, this delivery does not count as a failure.
    async fn hide(&self, receipt: Receipt<'_>, invisible: Duration, excused: bool) -> Answer<Lease>;
    /// False if it is known that the message has been acknowledged, delivered again or hidden for another time.
    async fn is_unchanged(&self, receipt: Receipt<'_>) -> Answer<bool>;
    /// Stores the message among the group's dead letters, and then acknowledges it.
    async fn bury(&self, receipt: Receipt<'_>) -> Answer<()>;

    async fn pull(&self, pull: &Pull<'_>, bytes_granted: usize) -> Answer<Pulled>;
    /// Ends when the queue may have a message at the pull's offset. It may be dropped.
    async fn await_message(&self, pull: &Pull<'_>, until: Instant) -> Answer<()>;
    async fn group_offset(&self, group: &str, queue: Queue<'_>) -> Answer<Option<u64>>;
    async fn commit_offset(&self, group: &str, queue: Queue<'_>, offset: u64) -> Answer<()>;
    async fn offset(&self, queue: Queue<'_>, place: Place) -> Answer<u64>;
}

#[derive(Clone)]
pub(super) struct Route {
    pub accepted_types: &'static [MessageType],
    /// Then an empty body deletes its key.
    pub is_compacted: bool,
    /// Masters, in the order of their names.
    pub brokers: Vec<Queues>,
}

impl Route {
    pub fn accepted_types(topic: &TopicConfig) -> &'static [MessageType] {
        use MessageType::*;
        match topic.attributes.get("message.type").map_or("NORMAL", String::as_str) {
            "NORMAL" => &[Normal],
            "FIFO" => &[Fifo],
            "DELAY" => &[Delay],
            "TRANSACTION" => &[Transaction],
            "PRIORITY" => &[Priority],
            "LITE" => &[Lite],
            "MIXED" => &[Normal, Fifo, Delay, Transaction],
            _ => &[Unspecified],
        }
    }
}

/// How many of a broker's queues may be read, and how many written.
#[derive(Clone)]
pub(super) struct Queues {
    pub broker: Rc<str>,
    pub readable: u32,
    pub writable: u32,
}

impl Queues {
    pub fn new(broker: Rc<str>, permission: u32, read_count: u32, write_count: u32) -> Self {
        let count_if = |bit, count| if permission & bit == 0 { 0 } else { count };
        Self {
            broker,
            readable: count_if(PERM_READ, read_count),
            writable: count_if(PERM_WRITE, write_count),
        }
    }
}

#[derive(Clone)]
pub(super) struct Group {
    pub is_ordered: bool,
    pub attempts_max: i32,
    pub retry_policy: GroupRetryPolicy,
    pub lite: Option<LiteRules>,
}

impl From<&SubscriptionGroupConfig> for Group {
    fn from(config: &SubscriptionGroupConfig) -> Self {
        Self {
            is_ordered: config.consume_message_orderly,
            attempts_max: config.retry_max_times.max(0).saturating_add(1),
            retry_policy: config.group_retry_policy.clone(),
            lite: LiteRules::of(config),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Expression<'a> {
    /// `TAG` or `SQL92`.
    pub kind: &'static str,
    pub text: &'a str,
}

#[derive(Clone, Copy)]
pub(super) struct Queue<'a> {
    pub topic: &'a str,
    pub broker: &'a str,
    /// In a take, -1 is all of the broker's.
    pub id: i32,
}

/// Messages that get consecutive offsets in one queue, or are all refused.
pub(super) struct Outbound<'a> {
    pub queue: Queue<'a>,
    pub sys_flag: i32,
    pub born_at_ms: i64,
    pub visitor: &'a Visitor,
    pub payloads: &'a [Payload<'a>],
}

/// Of the first message.
pub(super) struct Sent {
    pub offset: u64,
    pub position: u64,
    pub recall_handle: Option<String>,
}

pub(super) struct Check {
    pub broker: Rc<str>,
    /// In a Java broker's queue of half messages.
    pub offset: u64,
    pub half: TransactionCheck,
}

pub(super) struct Take<'a> {
    pub visitor: &'a Visitor,
    pub group: &'a str,
    pub queue: Queue<'a>,
    /// The receive's attempt id, if the group consumes in order.
    pub ordered: Option<&'a str>,
    /// The client's id, if it receives from its lite topics in place of the queue. That is always in order.
    pub lite_client: Option<&'a str>,
    pub expression: Expression<'a>,
    pub count_max: usize,
    pub invisible: Duration,
}

#[derive(Default)]
pub(super) struct Taken {
    /// Each holds records end to end.
    pub records: Vec<Vec<u8>>,
    /// One for each record.
    pub leases: Vec<Lease>,
    /// One for each record, if they are of lite topics.
    pub light_queues: Vec<Arc<str>>,
    /// Nothing was taken: take again with a grant of this many bytes.
    pub bytes_needed: Option<usize>,
    /// What a wait for these queues would hold.
    pub watch_bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Receipt<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub handle: ReceiptHandle<'a>,
}

pub(super) struct Pull<'a> {
    pub visitor: &'a Visitor,
    pub group: &'a str,
    pub queue: Queue<'a>,
    pub offset: u64,
    pub expression: Expression<'a>,
    pub count_max: usize,
}

pub(super) enum Pulled {
    /// Perhaps none, and perhaps some whose tag only has a wanted hash.
    Records {
        records: Vec<u8>,
        next_offset: u64,
    },
    /// The offset is outside the queue.
    Moved {
        nearest: u64,
    },
    NeedsGrant(usize),
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    First,
    End,
    /// The first message stored at or after this time, or the end.
    Time(i64),
}

/// What a consumer has said of itself.
pub(super) struct Shown<'a> {
    pub peer: SocketAddr,
    pub client_id: &'a str,
    pub language: &'static str,
    pub group: &'a str,
    pub is_push: bool,
    /// Each with its topic.
    pub filters: Vec<(&'a str, Expression<'a>)>,
    /// Is told of each lite topic that another client takes over.
    pub on_loss: Box<dyn Fn(&str)>,
}
