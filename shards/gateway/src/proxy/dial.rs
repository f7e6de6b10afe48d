//! Opens a connection to a broker or a name server.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::{AsyncReadExt, AsyncWriteExt, FutureExt};
use rmq_guard::tls::{Secured, Tls};
use rmq_runtime::TcpStream;
use rmq_wire::frame::{self, Frame};

use super::line::successful;
use super::pipe::invalid;

const TIMEOUT: Duration = Duration::from_secs(3);
const PREFIX_BYTES: usize = 8;
const WELCOME_BYTES_MAX: usize = 16 << 10;

/// `introduction` is a request that the server must accept.
pub(super) async fn dial(
    address: &str,
    tls: &Tls,
    introduction: Option<&[u8]>,
) -> io::Result<Secured<TcpStream>> {
    let opened = async {
        let mut stream = tls.dial(connect(address).await?).await?;
        if let Some(request) = introduction {
            introduce(&mut stream, request).await?;
        }
        Ok(stream)
    };
    let timed_out = async {
        rmq_runtime::sleep(TIMEOUT).await;
        Err(io::Error::other(format!("no connection in {TIMEOUT:?}")))
    };
    opened.or(timed_out).await
}

/// Tries each address that the name has.
async fn connect(address: &str) -> io::Result<TcpStream> {
    let candidates = match address.parse::<SocketAddr>() {
        Ok(address) => vec![address],
        Err(_) => look_up(address.to_owned()).await?,
    };
    let mut failure = io::Error::other("the name has no address");
    for candidate in candidates {
        match TcpStream::connect(candidate).await {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// A look-up cannot be cancelled, and takes long while DNS is down. So it gets only one of the helper threads, which the disk needs too.
async fn look_up(name: String) -> io::Result<Vec<SocketAddr>> {
    thread_local! {
        static TURN: Arc<async_lock::Mutex<()>> = Arc::default();
    }
    let turn = TURN.with(async_lock::Mutex::lock_arc).await;
    rmq_runtime::offload(move || {
        let _turn = turn;
        name.to_socket_addrs().map(Vec::from_iter)
    })
    .await
}

async fn introduce(stream: &mut Secured<TcpStream>, request: &[u8]) -> io::Result<()> {
    stream.write_all(request).await?;
    stream.flush().await?;
    let mut reply = vec![0; PREFIX_BYTES];
    stream.read_exact(&mut reply).await?;
    reply.resize(frame::length(&reply, WELCOME_BYTES_MAX).map_err(invalid)?.unwrap_or(PREFIX_BYTES), 0);
    stream.read_exact(&mut reply[PREFIX_BYTES..]).await?;
    let welcome = successful(Frame::decode(&reply).map_err(invalid)?.into_owned());
    welcome
        .map(drop)
        .map_err(|trouble| io::Error::other(format!("it will not check this node's clients: {trouble}")))
}
