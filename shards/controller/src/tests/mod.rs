//! Controllers and agents in one process, over loopback.

mod admin;
mod chaos;
mod failover;
pub mod stage;
