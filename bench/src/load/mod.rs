//! The load generator: one thread, non-blocking sockets, no allocation per message.
//!
//! It shares no code with the broker, so a codec fault cannot cancel itself out in the read-back check.

pub mod admin;
mod body;
mod consumer;
mod drain;
mod ledger;
mod net;
mod producer;
mod reply;
mod request;
mod run;
mod schedule;
mod send;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;

pub use body::BODY_BYTES_MIN;
pub use drain::{DrainPlan, drain};
pub use request::record_bytes;
pub use run::Run;
pub use send::{SendPlan, send};

/// Where the load goes.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Target {
    pub address: SocketAddr,
    pub topic: String,
    pub queues: usize,
    /// The broker's process, if it is on this machine and its CPU time is wanted.
    #[serde(skip)]
    pub pid: Option<u32>,
}
