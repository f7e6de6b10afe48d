//! The embedded name server. It keeps no table of its own but asks the broker each time, so a new
//! topic has a route at once.

mod answer;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::link::Link;
use crate::routes::Routes;

/// Further connections wait in the kernel's backlog.
const CONNECTIONS_MAX: usize = 8192;
/// A request here is a few header fields.
const FRAME_BYTES_MAX: usize = 8 << 10;
/// Lists of all topics are the only large replies. Further ones wait until these have been written.
const LISTINGS_MAX: usize = 4;
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A client that takes longer to accept a reply is dropped.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_secs(1);

/// Accepts clients until it is dropped. Their connections end with the runtime.
pub async fn serve(listener: TcpListener, routes: Arc<dyn Routes>, connections_max: usize) -> Infallible {
    let connections = Arc::new(Semaphore::new(connections_max.min(CONNECTIONS_MAX)));
    let listings = Arc::new(Semaphore::new(LISTINGS_MAX));
    loop {
        let place = connections.clone().acquire_owned().await;
        match listener.accept().await {
            Ok((stream, peer)) => {
                let (routes, listings) = (routes.clone(), listings.clone());
                tokio::spawn(async move {
                    let Err(cause) = converse(stream, &*routes, &listings).await;
                    tracing::debug!("the name server's connection from {peer} ended: {cause}");
                    drop(place);
                });
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("the name server cannot accept a connection: {error}; check ulimit -n");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

async fn converse(stream: TcpStream, routes: &dyn Routes, listings: &Semaphore) -> io::Result<Infallible> {
    let mut link = Link::new(stream, FRAME_BYTES_MAX)?;
    loop {
        let request = timeout(IDLE_TIMEOUT, link.read()).await??;
        if request.is_response() || request.is_one_way() {
            continue;
        }
        let _turn = if answer::lists_topics(&request) { Some(listings.acquire().await) } else { None };
        answer::write(&mut link.output, &request, routes);
        timeout(WRITE_TIMEOUT, link.flush()).await??;
    }
}
