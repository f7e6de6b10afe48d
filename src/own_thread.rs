//! Work on a thread and a runtime of its own, so that its stalls and its neighbours' stay apart.

use std::pin::Pin;
use std::task::{Context, Poll};

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;
use tracing::Span;

/// Gives the work's outcome, once its tasks and their sockets are gone. Dropping it does not stop the work.
pub struct OwnThread(oneshot::Receiver<Result<()>>);

impl OwnThread {
    /// The thread logs in the caller's span.
    pub fn spawn(name: &str, work: impl AsyncFnOnce() -> Result<()> + Send + 'static) -> Result<Self> {
        let ((report, outcome), span) = (oneshot::channel(), Span::current());
        let run = move || crate::serve::block_on(work());
        std::thread::Builder::new().name(name.into()).spawn(move || drop(report.send(span.in_scope(run))))?;
        Ok(Self(outcome))
    }
}

impl Future for OwnThread {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0)
            .poll(context)
            .map(|sent| sent.unwrap_or_else(|_| Err(anyhow!("its thread panicked"))))
    }
}
