//! Relays Remoting clients. Each has connections of its own to the brokers, and its frames pass unchanged. So the
//! brokers keep its groups, locks and transactions as if it were connected to them, and the proxy keeps nothing.

mod client;
mod header;
mod logged;
mod requests;

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::io;
use std::net::TcpStream;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use client::Client;
use futures_lite::FutureExt;
use rmq_guard::access::Gate;

use super::directory::Directory;
use super::line::Lines;
use super::pipe::{Frames, Socket, invalid, shut_down};
use super::voucher::{Voucher, introduction};
use super::{Commons, RelaySettings};
use crate::in_flight::InFlight;
use crate::memory::Latch;
use crate::meters::Meters;

/// What a request costs beside its bytes: its place on a line, and the future that waits for its reply.
const REQUEST_BYTES: usize = 1 << 10;
/// How long a connection that is ending may take over its last requests and their replies.
const LINGER: Duration = Duration::from_secs(3);

/// The Remoting side of one core.
struct Relay {
    commons: Rc<Commons>,
    meters: Rc<Meters>,
    directory: Rc<Directory>,
    voucher: Option<Rc<Voucher>>,
    settings: RelaySettings,
    stopping: Latch,
}

struct Session<'a> {
    relay: &'a Relay,
    client: Rc<Client>,
    gate: Gate,
    lines: Lines,
    /// Where routes tell this client that every broker is.
    address: String,
}

/// Serves the sockets that arrive until their channel closes, then ends every connection.
pub(super) async fn serve(
    (commons, meters): (Rc<Commons>, Rc<Meters>),
    directory: Rc<Directory>,
    voucher: Option<Rc<Voucher>>,
    settings: RelaySettings,
    accepted: async_channel::Receiver<crate::site::Accepted>,
) {
    let relay = Rc::new(Relay { commons, meters, directory, voucher, settings, stopping: Latch::default() });
    let (alive, all_ended) = async_channel::bounded::<Infallible>(1);
    while let Ok((socket, seat, _)) = accepted.recv().await {
        let (relay, alive) = (relay.clone(), alive.clone());
        rmq_runtime::spawn(async move {
            relay.converse(socket).await;
            drop((seat, alive));
        });
    }
    relay.stopping.set();
    drop(alive);
    let _ = all_ended.recv().await;
}

impl Relay {
    async fn converse(&self, socket: TcpStream) {
        // These fail only if the client has already gone.
        let (Ok(()), Ok(peer), Ok(mut local)) =
            (socket.set_nodelay(true), socket.peer_addr(), socket.local_addr())
        else {
            return;
        };
        local.set_ip(local.ip().to_canonical());
        let socket = Socket::new(self.commons.perimeter.tls.accept(socket.into()));
        let client = Client::new(&self.commons.pools);
        let session = Session {
            relay: self,
            gate: Gate::new((peer.ip().to_canonical(), peer.port()).into()),
            lines: client.lines(&self.commons),
            address: self.settings.access_address.clone().unwrap_or_else(|| local.to_string()),
            client,
        };
        if let Err(fault) = session.serve(&socket).await
            && fault.kind() == io::ErrorKind::InvalidData
            && self.commons.warnings.allows()
        {
            tracing::warn!("closing the Remoting connection from {peer}: {fault}");
        }
        session.client.pipe.flow.closing.set();
        session.client.pipe.clear();
    }
}

impl Session<'_> {
    /// A fault of the client's is `InvalidData`.
    async fn serve(&self, socket: &Socket) -> io::Result<()> {
        let (pipe, in_flight) = (&self.client.pipe, InFlight::default());
        let ended = async {
            pipe.flow.closing.wait().or(self.relay.stopping.wait()).await;
            pipe.flow.closing.set();
            io::Result::Ok(())
        };
        let read = async { match self.read(socket, &in_flight).await? {} };
        let answer = poll_fn(|context| {
            let _ = in_flight.poll(context);
            Poll::Pending
        });
        let write = async { match pipe.pump(socket).await? {} };
        ended.or(read).or(answer).or(write).or(self.watch()).await?;

        let last_replies = async {
            in_flight.finished().or(async { _ = pipe.pump(socket).await }).await;
            pipe.flush(socket).await?;
            shut_down(socket).await?;
            // Closing a socket that has unread bytes resets it, and takes the last replies with it.
            Frames::new(&self.relay.commons, &pipe.flow, socket).discard().await
        };
        let given_up = async {
            rmq_runtime::sleep(LINGER).await;
            Ok(())
        };
        last_replies.or(given_up).await
    }

    /// It stops reading while the connection or its core holds too much, which pushes back on the client through TCP.
    async fn read<'a>(&'a self, socket: &Socket, in_flight: &InFlight<'a>) -> io::Result<Infallible> {
        let flow = &self.client.pipe.flow;
        let mut frames = Frames::new(&self.relay.commons, flow, socket);
        loop {
            let length = frames.length().await?;
            self.lines.introduce(|| {
                self.gate.certify(socket.borrow().certified_name().as_deref());
                introduction(
                    &self.relay.commons,
                    &self.gate,
                    self.relay.voucher.as_ref().map(|it| it.checks()),
                )
            });
            flow.replies.room_for(0).await;
            flow.requests.room_for(length + REQUEST_BYTES).await;
            let charge = flow.requests.charge(length + REQUEST_BYTES);
            self.start(frames.take(length).await?, charge, in_flight).await.map_err(invalid)?;
        }
    }

    /// Ends when the connection must be given up.
    async fn watch(&self) -> io::Result<()> {
        let flow = &self.client.pipe.flow;
        let idle = async {
            match self.relay.settings.idle_timeout {
                Some(timeout) => flow.idle(timeout).await,
                None => pending().await,
            }
            io::ErrorKind::TimedOut.into()
        };
        let stalled = async {
            io::Error::new(io::ErrorKind::InvalidData, flow.stalled(&self.relay.commons.pools).await)
        };
        Err(idle.or(stalled).await)
    }
}
