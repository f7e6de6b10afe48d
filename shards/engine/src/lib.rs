//! The broker's rules, as state machines. They are told the time, and do no I/O.
//!
//! A machine whose state must last decides on a record, and changes only when that record is applied,
//! so that a replay of the log takes the very path that the request took.

pub mod catalog;
pub mod conflicts;
pub mod election;
pub mod filter;
pub mod laggards;
pub mod lite;
pub mod locks;
pub mod member;
pub mod membership;
pub mod mqtt;
pub mod pop;
pub mod producers;
pub mod shard_state;
pub mod standby;
pub mod traffic;
pub mod waits;
