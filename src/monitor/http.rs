//! The HTTP port. Every route says what its caller must be allowed.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_lite::{AsyncReadExt, StreamExt};
use futures_util::stream::FuturesUnordered;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rmq_guard::access::{Action, Authority, Denial, Gate, Resource};
use rmq_guard::audit::Subject;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

use super::{Monitor, metrics};

/// Further connections wait in the kernel's backlog.
const CONNECTIONS_MAX: usize = 32;
/// For a connection's one request, from its first byte to its reply's last.
const TIMEOUT: Duration = Duration::from_secs(10);
const HEAD_BYTES_MAX: usize = 16 << 10;

struct Route {
    path: &'static str,
    /// On the cluster.
    action: Action,
    content_type: &'static str,
    page: fn(&Monitor) -> String,
}

const ROUTES: &[Route] = &[Route {
    path: "/metrics",
    action: Action::Get,
    content_type: "text/plain; version=0.0.4; charset=utf-8",
    page: metrics::page,
}];

/// One connection's client.
struct Client {
    gate: Gate,
    /// Whether a password can have come unseen.
    is_private: bool,
}

pub(super) async fn serve(monitor: &Monitor, listener: Option<TcpListener>) -> Infallible {
    let Some(listener) = listener else { return pending().await };
    let mut connections = FuturesUnordered::new();
    loop {
        let has_room = connections.len() < CONNECTIONS_MAX;
        tokio::select! {
            Some(_) = connections.next() => {}
            accepted = listener.accept(), if has_room => match accepted {
                Ok((socket, peer)) => connections.push(timeout(TIMEOUT, converse(monitor, socket, peer))),
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn converse(monitor: &Monitor, socket: TcpStream, peer: SocketAddr) {
    let (mut stream, peer) =
        (monitor.config.perimeter.tls.accept(socket.compat()), (peer.ip().to_canonical(), peer.port()));
    // The handshake is over once a byte has come.
    let mut first = [0];
    if let Err(cause) = stream.read_exact(&mut first).await {
        return tracing::debug!("an HTTP connection from {} ended: {cause}", peer.0);
    }
    let client =
        Client { gate: Gate::new(peer.into()), is_private: stream.is_encrypted() || peer.0.is_loopback() };
    client.gate.certify(stream.certified_name().as_deref());
    let (reader, writer) = tokio::io::split(stream.compat());
    let stream = tokio::io::join(tokio::io::AsyncReadExt::chain(&first[..], reader), writer);
    let service =
        hyper::service::service_fn(|request| ready(Ok::<_, Infallible>(answer(monitor, &client, &request))));
    let mut server = hyper::server::conn::http1::Builder::new();
    server.keep_alive(false).max_buf_size(HEAD_BYTES_MAX).timer(TokioTimer::new());
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

fn answer(monitor: &Monitor, client: &Client, request: &Request<Incoming>) -> Response<String> {
    let Some(route) = ROUTES.iter().find(|route| route.path == request.uri().path()) else {
        return refusal(StatusCode::NOT_FOUND, "there is no such page; try /metrics");
    };
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return refusal(StatusCode::METHOD_NOT_ALLOWED, "use GET");
    }
    if monitor.config.access.authenticates && !client.is_private {
        return refusal(StatusCode::FORBIDDEN, "a password would travel in the clear; use https");
    }
    match check(monitor, client, request, route.action) {
        Ok(()) => text(StatusCode::OK, route.content_type, (route.page)(monitor)),
        Err(denial) => {
            monitor.sums.borrow_mut().refuse(Subject::denial(&denial), 1, 0);
            let status =
                if denial.is_of_identity() { StatusCode::UNAUTHORIZED } else { StatusCode::FORBIDDEN };
            let mut response = refusal(status, &denial.to_string());
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"rmq-shard\""));
            response
        }
    }
}

fn check(
    monitor: &Monitor,
    client: &Client,
    request: &Request<Incoming>,
    action: Action,
) -> Result<(), Denial> {
    let settings = &monitor.config.access;
    if !settings.authenticates {
        return Ok(());
    }
    let subjects = monitor.broker.borrow().upgrade().map(|broker| broker.catalog().subjects().clone());
    let (authority, basic) =
        (Authority::new(settings, subjects.unwrap_or_default()), basic(request).unwrap_or_default());
    let (name, password) = basic.split_once(':').unwrap_or_default();
    let caller = authority.identify_password(&client.gate, name, password)?;
    if settings.authorizes { authority.allow(&caller, action.on(Resource::Cluster)) } else { Ok(()) }
}

/// `NAME:PASSWORD`.
fn basic(request: &Request<Incoming>) -> Option<String> {
    let (scheme, encoded) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?)
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

fn refusal(status: StatusCode, cause: &str) -> Response<String> {
    text(status, "text/plain; charset=utf-8", format!("{cause}\n"))
}

fn text(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert("x-content-type-options", HeaderValue::from_static("nosniff"));
    response
}
