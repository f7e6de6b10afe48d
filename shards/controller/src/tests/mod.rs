//! Controllers and agents in one process, over loopback.

mod admin;
mod failover;
mod stage;
