//! Runs one broker as the whole process, until a signal tells it to stop. The other servers run and stop in the same way.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::listeners;
use crate::node::{self, Host};

pub fn run(config: Config) -> Result<()> {
    let host = Host { file_limit: listeners::raise_file_limit(), started: None };
    block_on(async { node::run(config, host, stop_signal()?).await })
}

/// Runs `work` on this thread, with a runtime of its own.
pub fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name may still be resolving, or a disk hanging, and the end need not wait for that.
    runtime.shutdown_background();
    outcome
}

/// Ends at SIGTERM or SIGINT, which are caught from this call on.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
