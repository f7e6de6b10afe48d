//! One connection to the controller's port, from a peer, a broker or mqadmin.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rmq_engine::election::{Command, MEMBERS_MAX, Outcome, Report, TEXT_BYTES_MAX};
use rmq_wire::frame::{Frame, FrameError};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::{Shared, admin};
use crate::link::Link;
use crate::protocol::{self, FRAME_BYTES_MAX, PEER_FRAME_BYTES_MAX, Reply, Request, Status, VERSION};
use crate::{lock, printable};

/// Whatever the settings allow. Each may buffer a frame.
const CONNECTIONS_MAX: usize = 8192;
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A broker reports many times a second, so the connection of a silent one is a leftover.
const BROKER_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const COMPLAINT_PERIOD: Duration = Duration::from_secs(30);

pub async fn accept(shared: Arc<Shared>, listener: TcpListener) {
    let connections_max = shared.settings.connections_max.clamp(1, CONNECTIONS_MAX);
    let mut connections = JoinSet::new();
    for id in 0.. {
        let accepted = tokio::select! {
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if connections.len() < connections_max => accepted,
        };
        let tls = &shared.settings.perimeter.tls;
        match accepted.and_then(|(stream, from)| Ok((Link::accept(stream, tls, FRAME_BYTES_MAX)?, from))) {
            Ok((link, from)) => {
                let shared = shared.clone();
                connections.spawn(Connection { shared, id, from, link, is_peer: false, last: None }.serve());
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("the controller cannot accept a connection: {error}; check ulimit -n");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

struct Connection {
    shared: Arc<Shared>,
    id: u64,
    from: SocketAddr,
    link: Link,
    is_peer: bool,
    /// A broker's last report, and the answer to it.
    last: Option<(Report, Status)>,
}

impl Connection {
    async fn serve(mut self) {
        let Err(cause) = self.converse().await;
        if cause.get_ref().is_some_and(|cause| cause.is::<FrameError>()) {
            self.complain(&format!("{cause}. If it is a jRaft controller, replace it with rmq-shard"));
        } else if matches!(cause.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData) {
            self.complain(&cause.to_string());
        }
        self.shared.node.connection_closed(self.id);
        if let Some((report, _)) = &self.last {
            self.shared.detach(report, cause.kind() != io::ErrorKind::TimedOut);
        }
    }

    async fn converse(&mut self) -> io::Result<Infallible> {
        let is_node = timeout(IDLE_TIMEOUT, self.link.challenge(&self.shared.settings.perimeter)).await??;
        let mut next = None;
        loop {
            let idle = if self.last.is_some() { BROKER_IDLE_TIMEOUT } else { IDLE_TIMEOUT };
            let frame = match next.take() {
                Some(frame) => frame,
                None => timeout(idle, self.link.read()).await??,
            };
            if frame.is_response() {
                continue;
            }
            let refusal = if frame.code == protocol::CODE {
                let reply = match self.decode(&frame) {
                    _ if !is_node => {
                        Err("only a node may ask this; give every node the same innerClientAuthenticationCredentials".into())
                    }
                    Ok(Request::Report(report)) => {
                        Ok(Reply::Status(self.take_report(report, &mut next).await?))
                    }
                    Ok(request) => self.answer(request).await,
                    Err(refusal) => Err(refusal),
                };
                protocol::write_reply(&mut self.link.output, frame.opaque, &reply);
                reply.err()
            } else {
                admin::answer(&self.shared, &frame, self.from, &mut self.link.output).await;
                admin::refusal_of_java(frame.code).map(str::to_owned)
            };
            refusal.inspect(|refusal| self.complain(refusal));
            timeout(WRITE_TIMEOUT, self.link.flush()).await??;
        }
    }

    fn decode(&self, frame: &Frame) -> Result<Request, String> {
        match frame.number::<u32>(protocol::VERSION_FIELD).map_err(|error| error.to_string())? {
            VERSION => {
                serde_json::from_slice(&frame.body).map_err(|error| format!("a malformed request: {error}"))
            }
            other => Err(format!(
                "this controller speaks version {VERSION} of the link, and its caller version {other}; \
                 upgrade the older of the two"
            )),
        }
    }

    async fn answer(&mut self, request: Request) -> Result<Reply, String> {
        let node = &self.shared.node;
        match request {
            Request::Hello(None) => Ok(Reply::Welcome),
            Request::Hello(Some(wanted)) if wanted == node.identity => {
                (self.is_peer, self.link.frame_bytes_max) = (true, PEER_FRAME_BYTES_MAX);
                Ok(Reply::Welcome)
            }
            Request::Hello(Some(wanted)) => Err(format!(
                "this is {}, not {}; give every member the same group and the same peers",
                node.identity,
                printable(&wanted.to_string())
            )),
            Request::Peer { lineage, call } if self.is_peer => node.answer(self.id, lineage, call).await,
            Request::Propose { group, term, version, in_sync }
                if group.len() <= TEXT_BYTES_MAX && in_sync.len() <= 2 * MEMBERS_MAX =>
            {
                if !*self.shared.is_active.borrow() {
                    return Ok(Reply::Unavailable);
                }
                Ok(match self.shared.commit(Command::Propose { group, term, version, in_sync }).await {
                    Some(Outcome::Decided { decision, version }) => Reply::Decided { decision, version },
                    _ => Reply::Unavailable,
                })
            }
            _ => Err("the request is out of turn or past a limit; run rmq-shard on both ends".to_owned()),
        }
    }

    /// Holds the answer back until there is news or the next report is due. That paces the broker's reports, and
    /// lets an election reach it at once. A frame that arrives meanwhile goes to `next`.
    async fn take_report(&mut self, report: Report, next: &mut Option<Frame<'static>>) -> io::Result<Status> {
        let shared = &*self.shared;
        let (mut state, mut is_active) = (shared.node.state.clone(), shared.is_active.subscribe());
        state.mark_unchanged();
        let refusal = shared.hear(&report);
        match &self.last {
            Some((last, told)) if *last == report => {
                let period =
                    (report.inactive_after / 8).clamp(Duration::from_millis(10), Duration::from_millis(500));
                let due = Instant::now() + period;
                let notifies = shared.notifies_brokers.load(Ordering::Relaxed);
                while next.is_none() && shared.status(&report, &refusal) == *told {
                    tokio::select! {
                        frame = self.link.read() => *next = Some(frame?),
                        Ok(()) = state.changed(), if notifies => {}
                        Ok(()) = is_active.changed() => {}
                        () = tokio::time::sleep_until(due) => break,
                    }
                }
            }
            last => {
                shared.attach(&report);
                last.iter().for_each(|(last, _)| shared.detach(last, false));
                shared.news.notify_one();
            }
        }
        let status = shared.status(&report, &refusal);
        self.last = Some((report, status.clone()));
        Ok(status)
    }

    fn complain(&self, refusal: &str) {
        let mut complained_at = lock(&self.shared.complained_at);
        if complained_at.is_none_or(|at| at.elapsed() >= COMPLAINT_PERIOD) {
            *complained_at = Some(Instant::now());
            tracing::warn!("the controller refused {}: {}", self.from, printable(refusal));
        }
    }
}
