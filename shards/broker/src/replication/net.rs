//! The link's clock and network, with TLS and the nodes' proof before anything else is said.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_lite::{AsyncReadExt, FutureExt};
use rmq_guard::tls::Secured;
use rmq_guard::{NODE_MAGIC, Perimeter};
use rmq_replica::Host;

use crate::host;

const PROOF_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Net;

impl Net {
    /// The master's side.
    pub async fn answer(perimeter: &Perimeter, stream: host::Stream) -> io::Result<Secured<host::Stream>> {
        let mut stream = perimeter.tls.accept(stream);
        if perimeter.node.is_some() {
            let mut magic = [0; NODE_MAGIC.len()];
            in_time(async {
                stream.read_exact(&mut magic).await?;
                perimeter.challenge(&magic, &mut stream).await
            })
            .await?;
        }
        Ok(stream)
    }
}

impl Host for Net {
    type Stream = Secured<host::Stream>;

    fn now() -> Instant {
        host::now()
    }

    async fn sleep(duration: Duration) {
        host::sleep(duration).await;
    }

    async fn yield_now() {
        host::yield_now().await;
    }

    async fn dial(address: SocketAddr, perimeter: &Perimeter) -> io::Result<Self::Stream> {
        // A lost SYN is sent again only after a second, and then after more.
        let socket = host::dial(address).or(late(PROOF_TIMEOUT / 3)).await?;
        in_time(async {
            let mut stream = perimeter.tls.dial(socket).await?;
            perimeter.prove(&mut stream).await.map(|()| stream)
        })
        .await
    }
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    work.or(late(PROOF_TIMEOUT)).await
}

async fn late<T>(limit: Duration) -> io::Result<T> {
    host::sleep(limit).await;
    Err(io::Error::new(io::ErrorKind::TimedOut, format!("nothing has moved for {limit:?}")))
}
