//! Names the master of each broker group, through Raft. No message passes through here.
//!
//! A [`Server`] is one member of the Raft group, and an [`Agent`] is a broker's side. Both run on tokio, whose
//! thread must never block: to a controller, a silent broker is a dead one. The rules themselves are
//! [`rmq_engine::election`].

mod agent;
mod caller;
mod link;
mod protocol;
mod raft;
mod server;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use agent::Agent;
pub use link::Link;
pub use rmq_engine::election::{Assignment, Decision, Report, Seat};
pub use server::Server;
pub use settings::{Keeper, ServerSettings, StartError, parse_peers};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Another program's text, made fit for a log.
fn printable(text: &str) -> String {
    text.chars().take(400).map(|it| if it.is_control() { '?' } else { it }).collect()
}
