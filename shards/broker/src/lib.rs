//! Runs shards on cores, routes between them, and offers one API that knows no protocol.
//!
//! [`Broker`] is the handle for other threads. [`Core`] is the API, for tasks that run on a core.

mod api;
mod batches;
mod broker;
mod catalog;
mod cleanup;
mod clients;
mod core;
mod error;
mod filters;
mod gauges;
mod guests;
#[cfg_attr(test, path = "sim/host.rs")]
mod host;
#[cfg(not(test))]
pub mod import;
mod light;
mod logical;
mod members;
pub mod mqtt;
pub mod offline;
mod producers;
mod quotas;
mod read;
mod readings;
mod replication;
mod replies;
mod runtime;
mod security;
mod sensitive;
mod settings;
mod shard;
#[cfg(test)]
mod sim;
mod standby;
#[cfg(not(test))]
mod storage;
mod traffic;
mod tuning;
mod waits;

pub use api::browse::{Backlog, Bookmark};
pub use api::consume::{Consumer, Pull, PullStatus, Pulled, Queue};
pub use api::dead_letters::{Letter, RedriveTurn, Redriven};
pub use api::offsets::Boundary;
pub use api::pop::lite::{
    LiteClient, LiteClientReport, LiteGroupReport, LiteLag, LiteTopicReport, LiteTotals,
};
pub use api::pop::{
    AssignmentRequest, Batch, Handle, Order, Receive, Received, RouteQueries, RouteQuery, Source, Start,
    Woken,
};
pub use api::progress::QueueProgress;
pub use api::redrive::Destination;
pub use api::retry::{Diverted, SendBack};
pub use api::send::{Delivery, Payload, SendRequest};
pub use api::story::{Examined, Reception, Standing};
pub use api::submit::{Durability, Outgoing, Sends, Stored};
pub use broker::Broker;
pub use cleanup::compaction::CompactionSettings;
pub use clients::{Introduction, Question};
pub use error::{BrokerError, StartError};
pub use gauges::{
    Connections, CoreGauges, Counted, DiskGauges, Gauges, GroupLag, MessageKind, ShardGauges, Spread, Status,
    WaitGauges,
};
pub use logical::{Inquiry, LogicalQueue, Part, Peers};
pub use replication::{
    CommitRule, FollowerRole, FollowerStatus, MasterRole, Proposal, ReplicationStatus, Role,
};
pub use replies::{Handover, ReplyError};
pub use rmq_engine::catalog::{Catalog, CatalogError, LiteRules};
pub use rmq_engine::filter::{Filter, FilterError, SQL92};
pub use rmq_engine::lite::LiteError;
pub use rmq_engine::membership::{ConnectionId, Heartbeat, Style, Subscription};
pub use rmq_engine::pop::Renewal;
pub use rmq_engine::pop::assignment::RequestMode;
pub use rmq_engine::traffic::{Amount, Figures, Flow, Window};
pub use rmq_engine::waits::delay::Delays;
pub use rmq_runtime::Latencies;
pub use rmq_store::{CacheGauges, Counts, Flush, Limit, Receipt, StoreError, StoreGauges, apache_store_file};
pub use runtime::executor::{probe_io_uring, start_bare_core};
pub use security::SecuritySettings;
pub use sensitive::{HollowCopy, SensitiveSettings};
pub use settings::{RetentionSettings, Settings};
pub use standby::{Envoy, StandbySettings};
pub use traffic::Totals;
pub use tuning::{Expiry, Tunables, Tuning, WaitSettings};
pub use waits::checks::TransactionCheck;
pub use waits::transactions::Verdict;

pub use crate::core::{Client, Core};
