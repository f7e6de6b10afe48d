//! The HTTP port of a broker or a proxy. Every route says what its caller must be allowed.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_lite::{AsyncReadExt, StreamExt};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, AsHeaderName, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rmq_guard::access::{Action, Denial, Gate};
use rmq_guard::tls::Tls;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

/// Further connections wait in the kernel's backlog.
const CONNECTIONS_MAX: usize = 32;
/// For a connection's first byte, and then again for its one request and reply.
const TIMEOUT: Duration = Duration::from_secs(10);
const HEAD_BYTES_MAX: usize = 16 << 10;
const BODY_BYTES_MAX: usize = 64 << 10;

pub const IN_THE_CLEAR: &str = "a password would travel in the clear; use https";

pub type Reply = Response<String>;

#[derive(Clone, Copy)]
pub enum Access {
    /// For a page that tells nothing but what a health probe needs.
    Open,
    OnCluster(Action),
}

/// A page that is read with GET.
pub struct Route<S> {
    pub path: &'static str,
    pub access: Access,
    pub page: for<'a> fn(&'a S, &'a Call<'a>) -> LocalBoxFuture<'a, Reply>,
}

/// What a port serves. Its futures run on the thread that serves, and may be dropped at any wait.
pub trait Site: Sized + 'static {
    const ROUTES: &[Route<Self>];

    /// Whether callers are asked for a user.
    fn authenticates(&self) -> bool;

    /// Asked only if they are. A refusal has its status and its reason.
    async fn check(&self, call: &Call<'_>, action: Action) -> Result<(), (StatusCode, String)>;

    /// For a path that no route has. It makes its own checks.
    async fn otherwise(&self, _: &Call<'_>) -> Reply {
        refusal(StatusCode::NOT_FOUND, "there is no such page; try /metrics")
    }
}

/// One whole request.
pub struct Call<'a> {
    pub head: Parts,
    pub body: Vec<u8>,
    pub gate: &'a Gate,
    pub is_encrypted: bool,
}

impl Call<'_> {
    /// Whether a password can have come unseen.
    pub fn is_private(&self) -> bool {
        self.is_encrypted || self.gate.address().ip().is_loopback()
    }

    /// Empty if it is there, and is not text.
    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap_or_default())
    }

    /// What `Authorization` gives, if it has this scheme.
    pub fn proof(&self, scheme: &str) -> Option<&str> {
        let (given, proof) = self.header(AUTHORIZATION)?.split_once(' ')?;
        given.eq_ignore_ascii_case(scheme).then_some(proof.trim())
    }

    /// The name and password of Basic authentication, or two empty texts.
    pub fn login(&self) -> (String, String) {
        let pair =
            self.proof("basic").and_then(|it| String::from_utf8(BASE64_STANDARD.decode(it).ok()?).ok());
        let (name, password) = pair.as_deref().and_then(|pair| pair.split_once(':')).unwrap_or_default();
        (name.into(), password.into())
    }
}

pub async fn serve(site: &impl Site, tls: &Tls, listener: Option<TcpListener>) -> Infallible {
    let Some(listener) = listener else { return pending().await };
    let mut connections = FuturesUnordered::new();
    loop {
        let has_room = connections.len() < CONNECTIONS_MAX;
        tokio::select! {
            Some(()) = connections.next() => {}
            accepted = listener.accept(), if has_room => match accepted {
                Ok((socket, peer)) => connections.push(converse(site, tls, socket, peer)),
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn converse(site: &impl Site, tls: &Tls, socket: TcpStream, peer: SocketAddr) {
    // A handshake and a reply are several small writes.
    let _ = socket.set_nodelay(true);
    let (mut stream, peer) = (tls.accept(socket.compat()), (peer.ip().to_canonical(), peer.port()));
    // The handshake is over once a byte has come.
    let mut first = [0];
    if let Err(cause) = timeout(TIMEOUT, stream.read_exact(&mut first)).await.map_err(Into::into).flatten() {
        return tracing::debug!("an HTTP connection from {} ended: {cause}", peer.0);
    }
    let (gate, is_encrypted) = (&Gate::new(peer.into()), stream.is_encrypted());
    gate.certify(stream.certified_name().as_deref());
    let (reader, writer) = tokio::io::split(stream.compat());
    let stream = tokio::io::join(tokio::io::AsyncReadExt::chain(&first[..], reader), writer);
    let service = hyper::service::service_fn(|request: Request<Incoming>| async move {
        let (head, body) = request.into_parts();
        Ok::<_, hyper::Error>(match read_body(body).await? {
            Some(body) => answer(site, &Call { head, body, gate, is_encrypted }).await,
            None => {
                refusal(StatusCode::PAYLOAD_TOO_LARGE, &format!("a body has at most {BODY_BYTES_MAX} bytes"))
            }
        })
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.keep_alive(false).half_close(true).max_buf_size(HEAD_BYTES_MAX).timer(TokioTimer::new());
    let _ = timeout(TIMEOUT, server.serve_connection(TokioIo::new(stream), service)).await;
}

/// `None` as soon as it is known to be too long.
async fn read_body(mut body: Incoming) -> hyper::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    while body.size_hint().lower().saturating_add(bytes.len() as u64) <= BODY_BYTES_MAX as u64 {
        let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await else {
            return Ok(Some(bytes));
        };
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(None)
}

async fn answer<S: Site>(site: &S, call: &Call<'_>) -> Reply {
    let Some(route) = S::ROUTES.iter().find(|route| route.path == call.head.uri.path()) else {
        return site.otherwise(call).await;
    };
    if ![Method::GET, Method::HEAD].contains(&call.head.method) {
        return with_header(refusal(StatusCode::METHOD_NOT_ALLOWED, "use GET"), "allow", "GET, HEAD");
    }
    if let (Access::OnCluster(action), true) = (route.access, site.authenticates()) {
        if !call.is_private() {
            return refusal(StatusCode::FORBIDDEN, IN_THE_CLEAR);
        }
        if let Err((status, reason)) = site.check(call, action).await {
            let reply = refusal(status, &reason);
            return with_header(reply, "www-authenticate", "Basic realm=\"rmq-shard\"");
        }
    }
    (route.page)(site, call).await
}

pub fn status_of(denial: &Denial) -> StatusCode {
    if denial.is_of_identity() { StatusCode::UNAUTHORIZED } else { StatusCode::FORBIDDEN }
}

/// One line of plain text.
pub fn refusal(status: StatusCode, cause: &str) -> Reply {
    text(status, "text/plain; charset=utf-8", format!("{cause}\n"))
}

pub fn text(status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    with_header(reply, "x-content-type-options", "nosniff")
}

/// `name` is in lower case.
pub fn with_header(mut reply: Reply, name: &'static str, value: &'static str) -> Reply {
    reply.headers_mut().insert(name, HeaderValue::from_static(value));
    reply
}
