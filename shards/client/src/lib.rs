//! A small blocking Remoting client, for tools and tests. It works with any RocketMQ server.
//!
//! ```no_run
//! use std::time::Duration;
//! use rmq_client::{Connection, NewMessage, Pull};
//!
//! let mut broker = Connection::connect("127.0.0.1:10911", Duration::from_secs(3))?;
//! let sent = broker.send(&NewMessage::new("orders", 0, b"hello"))?;
//! let pulled = broker.pull(&Pull::new("billing", "orders", 0, sent.queue_offset))?;
//! assert_eq!(pulled.messages()?[0].body, b"hello");
//! # Ok::<(), rmq_client::Error>(())
//! ```

mod address;
mod admin;
mod by_queue;
mod connection;
mod consume;
mod error;
mod inspect;
mod produce;
mod request;
#[cfg(test)]
mod tests;

pub use address::{AddressError, is_host_name, parse_addresses};
pub use admin::{Redriven, ResetTo};
pub use connection::{Access, Connection, Reply, Ticket};
pub use consume::{Pull, PullStatus, Pulled};
pub use error::{Error, Result, successful};
pub use inspect::{Consumers, Follower, GroupOffsets, MasterLink, Member, QueueOffsets, Replicas};
pub use produce::{AUTO_CREATE_QUEUES, NewMessage, Sent};
pub use request::Request;
