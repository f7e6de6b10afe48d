//! One client's connection. One task reads it, runs its calls, and writes their replies.

use std::future::{pending, poll_fn};
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_lite::{FutureExt, StreamExt};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

use super::backend::Backend;
use super::call::Reply;
use super::clients::Clients;
use super::flow::Flow;
use super::inbound::STREAM_WINDOW_BYTES;
use super::permit::Vouches;
use super::renew::Renewals;
use super::transport::Transport;
use super::{Accepted, Front, dispatch};
use crate::memory::ALLOWANCE_BYTES;
use crate::site::READ_BUFFER_BYTES;
use crate::warden::Passport;

/// A push consumer of an ordered group keeps a call open for each queue.
const CALLS_MAX: u32 = 4096;
const HEADER_BYTES_MAX: u32 = 16 << 10;
/// So that calls which wait for memory can never use up the window of those that have it.
const CONNECTION_WINDOW_BYTES: u32 = 2 * CALLS_MAX * STREAM_WINDOW_BYTES as u32;
/// What is read at a time while memory is short.
const SMALL_READ_BYTES: usize = ALLOWANCE_BYTES / 4;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection that is ending may take over its last calls, and then over their replies.
const LINGER: Duration = Duration::from_secs(2);

pub(super) struct Link<B> {
    pub front: Rc<Front<B>>,
    pub peer: SocketAddr,
    pub passport: Passport,
    pub vouches: Vouches,
    pub flow: Flow,
    pub clients: Clients,
    pub renewals: Renewals,
}

type Calls<'a> = FuturesUnordered<LocalBoxFuture<'a, ()>>;
type Http<'a, 'b> = h2::server::Connection<&'a Transport<'b>, Reply>;

pub(super) async fn converse<B: Backend>(front: &Rc<Front<B>>, accepted: Accepted) {
    let Accepted { socket, tls, seat } = accepted;
    // This fails only if the client has already gone.
    let Ok(peer) = socket.set_nodelay(true).and_then(|()| socket.peer_addr()) else { return };
    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
    let link = Link {
        front: front.clone(),
        peer,
        passport: Passport::new(peer),
        vouches: Vouches::default(),
        flow: Flow::new(&front.pools),
        clients: Clients::default(),
        renewals: Renewals::default(),
    };
    let (transport, mut calls) =
        (Transport::new(&link.flow, &link.passport.gate, socket, &tls), Calls::new());
    let served = link.serve(&transport, &mut calls).or(link.read(&transport));
    if let Err(fault) = served.or(link.watch()).await {
        if let (Some(warden), io::ErrorKind::InvalidData) = (front.checker.warden(), fault.kind()) {
            warden.scribe.note_failed_handshake(peer);
        }
        if front.warnings.allows() {
            tracing::warn!("closing the gRPC connection from {peer}: {fault}");
        }
    }

    link.flow.closing.set();
    let close = async move { transport.shut_down().or(rmq_runtime::sleep(LINGER)).await };
    // Calls run to their end, since a receive must give back what it has taken.
    futures_lite::future::zip(close, calls.count()).await;
    drop(seat);
    if !link.passport.is_revoked() {
        link.outlive().or(link.revoked()).await;
    }
}

impl<B: Backend> Link<B> {
    async fn serve<'a>(&'a self, transport: &Transport<'_>, calls: &mut Calls<'a>) -> io::Result<()> {
        let mut handshake = pin!(
            h2::server::Builder::new()
                .max_concurrent_streams(CALLS_MAX)
                .max_pending_accept_reset_streams(CALLS_MAX as usize)
                .max_header_list_size(HEADER_BYTES_MAX)
                .initial_window_size(STREAM_WINDOW_BYTES as u32)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .handshake(transport)
        );
        let greeted = poll_fn(|context| {
            // h2 speaks first, and must not before it is known whether there is TLS.
            let http = if transport.has_heard() { handshake.as_mut().poll(context) } else { Poll::Pending };
            if matches!(transport.poll_send(context), Poll::Ready(Err(_))) {
                return Poll::Ready(Ok(None));
            }
            Poll::Ready(ready!(http).map(Some).map_err(|_| io::Error::other("it does not speak HTTP/2")))
        });
        let given_up = async {
            rmq_runtime::sleep(HANDSHAKE_TIMEOUT).or(self.front.stopping.wait()).await;
            Ok(None)
        };
        let Some(mut http) = greeted.or(given_up).await? else { return Ok(()) };

        let mut stopping = pin!(self.front.stopping.wait());
        poll_fn(|context| {
            if !self.flow.closing.is_set() && stopping.as_mut().poll(context).is_ready() {
                self.flow.closing.set();
                http.graceful_shutdown();
            }
            self.turn(context, &mut http, transport, calls)
        })
        .await
    }

    /// Starts the calls that were read, runs those that can go on, and sends what they said. Ready at the end.
    fn turn<'a>(
        &'a self,
        context: &mut Context,
        http: &mut Http,
        transport: &Transport,
        calls: &mut Calls<'a>,
    ) -> Poll<io::Result<()>> {
        for round in 0.. {
            let count_before = calls.len();
            while let Poll::Ready(next) = http.poll_accept(context) {
                match next {
                    Some(Ok((request, respond))) => calls.push(dispatch::start(self, request, respond)),
                    Some(Err(error)) if error.is_library() => {
                        return Poll::Ready(Err(io::Error::other(format!("HTTP/2: {error}"))));
                    }
                    _ => return Poll::Ready(Ok(())),
                }
            }
            if round > 0 && calls.len() == count_before {
                break;
            }
            while let Poll::Ready(Some(())) = calls.poll_next(context) {}
        }
        let sent = transport.poll_send(context);
        // h2 may be waiting for the socket, which now has nothing to wake it for.
        if sent.is_ready() && transport.take_refusal() {
            context.waker().wake_by_ref();
        }
        let Flow { sending, receiving, unsent, arriving, .. } = &self.flow;
        for (stall, is_clear) in
            [(sending, sent.is_ready() && unsent.is_zero()), (receiving, arriving.is_zero())]
        {
            if is_clear { stall.end() } else { stall.begin() }
        }
        if matches!(sent, Poll::Ready(Err(_))) { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Polled after [`Self::serve`], which takes what was read. It stops reading while the connection or its core
    /// holds too much, unless a request that has been given its room is still to arrive.
    async fn read(&self, transport: &Transport<'_>) -> io::Result<()> {
        let (requests, mut bytes_since_wait) = (&self.flow.requests, 0);
        let until = |holds: fn(&Transport, &Flow) -> bool| {
            poll_fn(move |_| if holds(transport, &self.flow) { Poll::Ready(()) } else { Poll::Pending })
        };
        loop {
            until(|transport, _| transport.is_drained() && !transport.is_backed_up()).await;
            until(|_, flow| !flow.arriving.is_zero()).or(requests.room_for(SMALL_READ_BYTES)).await;
            let read = poll_fn(|context| {
                let is_roomy = requests.has_room(READ_BUFFER_BYTES);
                let limit = if is_roomy { READ_BUFFER_BYTES } else { SMALL_READ_BYTES };
                let read = transport.poll_receive(context, &mut self.front.read_buffer.borrow_mut()[..limit]);
                bytes_since_wait =
                    if let Poll::Ready(Ok(count)) = read { bytes_since_wait + count } else { 0 };
                read
            });
            if read.await? == 0 {
                return Ok(());
            }
            futures_lite::future::yield_now().await;
            // A client that never lets its socket run dry must not keep the core to itself.
            if bytes_since_wait >= READ_BUFFER_BYTES {
                bytes_since_wait = 0;
                rmq_runtime::yield_now().await;
            }
        }
    }

    /// Renews leases, and ends when the connection must be given up.
    async fn watch(&self) -> io::Result<()> {
        let idle = async {
            match self.front.rules.idle_timeout {
                Some(timeout) => self.flow.idle(timeout).await,
                None => pending().await,
            }
        };
        let stopped = async {
            self.front.stopping.wait().await;
            rmq_runtime::sleep(LINGER).await;
        };
        let stalled = async { Err(io::Error::other(self.flow.stalled(&self.front.pools).await)) };
        let over = async {
            idle.or(stopped).or(self.revoked()).or(self.renew_always()).await;
            Ok(())
        };
        // On its own waker, so that it costs nothing on the connection's every turn.
        FuturesUnordered::from_iter([stalled.or(over)]).next().await.unwrap_or(Ok(()))
    }
}
