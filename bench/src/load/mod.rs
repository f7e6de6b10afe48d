//! The load generator: one thread, non-blocking sockets, no allocation per message.
//!
//! It shares no code with the broker, so a codec fault cannot cancel itself out in the read-back check.

pub mod admin;
mod body;
mod census;
mod consumer;
mod drain;
mod follower;
pub mod grpc;
mod idle;
mod kind;
mod ledger;
mod light;
pub mod mqtt;
mod net;
mod pop;
mod producer;
mod receipt;
mod reply;
mod request;
mod run;
mod schedule;
mod send;
pub mod shield;
#[cfg(test)]
mod tests;
mod waiting;

use std::net::SocketAddr;

pub use body::BODY_BYTES_MIN;
pub use drain::{DrainPlan, drain, drain_until};
pub use idle::beside_idle_consumers;
pub use kind::{Due, Kind};
pub use light::{Fan, LightQueues};
pub use pop::{PopPlan, pop};
pub use producer::Lane;
pub use request::{MESSAGE_MARK, batched_bytes, record_bytes};
pub use run::Run;
pub use send::{End, SendPlan, Sent, send, send_on, send_until};

/// Where the load goes.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Target {
    pub address: SocketAddr,
    pub topic: String,
    /// Spreads the load over this many topics, each named `topic` and a number.
    #[serde(skip)]
    pub topics: Option<usize>,
    /// In each topic.
    pub queues: usize,
    /// The broker's process, if it is on this machine and its CPU time is wanted.
    #[serde(skip)]
    pub pid: Option<u32>,
    #[serde(skip)]
    pub security: shield::Security,
}

/// Of the number that ends a topic's name.
const TOPIC_DIGITS: usize = 5;

impl Target {
    /// One topic, without security.
    pub fn new(address: SocketAddr, topic: &str, queues: usize, pid: Option<u32>) -> Self {
        Self { address, topic: topic.into(), topics: None, queues, pid, security: Default::default() }
    }

    /// The queues of all topics are numbered together, and neighbours lie in different topics.
    pub fn all_queues(&self) -> usize {
        self.topic_count() * self.queues
    }

    /// One of the topics, alone.
    pub fn part(&self, number: usize) -> Self {
        Self { topic: self.topic_name(number), topics: None, ..self.clone() }
    }

    fn topic_count(&self) -> usize {
        self.topics.unwrap_or(1)
    }

    fn topic_names(&self) -> Vec<String> {
        (0..self.topic_count()).map(|number| self.topic_name(number)).collect()
    }

    fn topic_name(&self, number: usize) -> String {
        match self.topics {
            Some(_) => format!("{}{number:0TOPIC_DIGITS$}", self.topic),
            None => self.topic.clone(),
        }
    }

    /// A queue's topic number, and its id in that topic.
    fn locate(&self, queue: usize) -> (usize, usize) {
        (queue % self.topic_count(), queue / self.topic_count())
    }
}
