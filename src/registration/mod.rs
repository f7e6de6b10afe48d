//! Keeps the broker registered with external name servers.

mod requests;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rmq_client::{Request, successful};
use rmq_wire::frame::{Encoding, FRAME_BYTES_MAX, FrameWriter};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::link::Link;
use crate::routes::Routes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(24);
/// A name server also forgets a broker whose connection closes, so the stop need not wait long.
const UNREGISTER_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_FIRST: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(3);

/// One task and one connection for each name server, so that none waits for another.
pub struct Registration {
    stop: watch::Sender<()>,
    tasks: JoinSet<()>,
}

impl Registration {
    /// Registers now, every `period`, and whenever `topics_changed` is signalled. It must be called
    /// inside a tokio runtime, and returns at once.
    pub fn start(
        addresses: &[String],
        period: Duration,
        routes: &Arc<dyn Routes>,
        topics_changed: &watch::Receiver<()>,
    ) -> Self {
        let (stop, stopped) = watch::channel(());
        let mut tasks = JoinSet::new();
        for address in addresses {
            let registrar = Registrar {
                address: address.clone(),
                period,
                routes: routes.clone(),
                topics_changed: topics_changed.clone(),
                link: None,
                last_opaque: 0,
            };
            tasks.spawn(registrar.run(stopped.clone()));
        }
        Self { stop, tasks }
    }

    /// Unregisters, taking at most a second.
    pub async fn stop(self) {
        drop(self.stop);
        self.tasks.join_all().await;
    }
}

struct Registrar {
    address: String,
    period: Duration,
    routes: Arc<dyn Routes>,
    topics_changed: watch::Receiver<()>,
    link: Option<Link>,
    last_opaque: i32,
}

impl Registrar {
    async fn run(mut self, mut stopped: watch::Receiver<()>) {
        tokio::select! {
            never = self.keep_registered() => match never {},
            _ = stopped.changed() => {}
        }
        if self.link.is_some() {
            let request = requests::unregister(self.routes.identity());
            if let Err(cause) = self.call(&request, UNREGISTER_TIMEOUT).await {
                tracing::warn!(
                    "cannot unregister from the name server {}: {:?}",
                    self.address,
                    cause.to_string()
                );
            }
        }
    }

    /// Logs each outage once, and each recovery.
    async fn keep_registered(&mut self) -> Infallible {
        let mut retry = RETRY_FIRST;
        loop {
            let outcome = self.connect().await;
            let Err(cause) = match outcome {
                Ok(()) => {
                    tracing::info!("registered with the name server {}", self.address);
                    retry = RETRY_FIRST;
                    self.renew().await
                }
                Err(cause) => Err(cause),
            };
            self.link = None;
            if retry == RETRY_FIRST {
                tracing::warn!(
                    "not registered with the name server {}: {:?}; retrying. Start that name server, or pass \
                     --set namesrvAddr= (without -n) to use the embedded one",
                    self.address,
                    cause.to_string()
                );
            }
            sleep(retry).await;
            retry = RETRY_MAX.min(retry * 2);
        }
    }

    async fn connect(&mut self) -> Result<()> {
        let stream =
            timeout(CONNECT_TIMEOUT, TcpStream::connect(&self.address)).await.context("no answer")??;
        self.link = Some(Link::new(stream, FRAME_BYTES_MAX)?);
        self.register(true).await
    }

    async fn renew(&mut self) -> Result<Infallible> {
        loop {
            let link = self.link.as_mut().context("not connected")?;
            // Reading notices at once that the name server went away, and with it our routes.
            let closed = async {
                loop {
                    if let Err(cause) = link.read().await {
                        return cause;
                    }
                }
            };
            tokio::select! {
                cause = closed => return Err(cause.into()),
                () = sleep(self.period) => {}
                Ok(()) = self.topics_changed.changed() => {}
            }
            self.register(false).await?;
        }
    }

    async fn register(&mut self, first: bool) -> Result<()> {
        self.topics_changed.mark_unchanged();
        for request in requests::register(self.routes.identity(), self.routes.topics(), first) {
            self.call(&request, CALL_TIMEOUT).await?;
        }
        Ok(())
    }

    async fn call(&mut self, request: &Request, patience: Duration) -> Result<()> {
        let link = self.link.as_mut().context("not connected")?;
        let opaque = self.last_opaque.wrapping_add(1);
        self.last_opaque = opaque;
        request.write(FrameWriter::request(&mut link.output, Encoding::Json, request.code, opaque));
        let exchange = async {
            link.flush().await?;
            loop {
                let frame = link.read().await?;
                if frame.is_response() && frame.opaque == opaque {
                    return anyhow::Ok(successful(frame)?);
                }
            }
        };
        timeout(patience, exchange).await.context("no answer")?.map(drop)
    }
}
