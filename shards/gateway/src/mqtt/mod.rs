//! MQTT 3.1, 3.1.1 and 5, over TCP, TLS and WebSocket. The sessions' rules are the broker's.

mod access;
mod connect;
mod inbox;
mod outlet;
mod packet;
mod pipe;
mod properties;
mod publish;
mod reader;
mod subscribe;
#[cfg(test)]
mod tests;
mod websocket;
mod will;

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::time::{Duration, Instant};

use access::Access;
use futures_lite::FutureExt;
use inbox::Inbox;
use mqtt_proto::v5::{Disconnect, DisconnectReasonCode as Reason, Packet};
use packet::Version;
use pipe::Pipe;
use rmq_broker::BrokerError;
use rmq_broker::mqtt::{Farewell, Link, topic};
use rmq_guard::tls::Tls;

use crate::connection::Connection;
use crate::in_flight::InFlight;
use crate::memory::Signal;

/// What one of the listeners takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transport {
    pub tls: Tls,
    pub is_websocket: bool,
}

/// Why a conversation ends.
#[derive(Debug)]
enum End {
    /// The socket has closed.
    Closed,
    Left(Farewell),
    /// We end it. The text is for the log, and for a client of MQTT 5.
    Fault(Reason, String),
}

impl End {
    fn malformed(cause: impl ToString) -> Self {
        Self::Fault(Reason::MalformedPacket, cause.to_string())
    }

    fn violation(cause: impl ToString) -> Self {
        Self::Fault(Reason::ProtocolError, cause.to_string())
    }
}

impl From<BrokerError> for End {
    fn from(error: BrokerError) -> Self {
        Self::Fault(Reason::UnspecifiedError, error.to_string())
    }
}

/// A client that has been let in.
struct Client<'a> {
    connection: &'a Connection,
    pipe: &'a Pipe<'a>,
    link: Rc<Link>,
    access: Access<'a>,
    version: Version,
    /// Of what we send.
    packet_bytes_max: usize,
    wants_reasons: bool,
    /// It asked for its session to outlast the connection.
    is_lasting: bool,
    /// One and a half times its keep-alive.
    silence_max: Option<Duration>,
    /// The topics that it has given aliases, from 1.
    aliases: RefCell<Vec<Box<str>>>,
    /// For a quota's sake, nothing is delivered before this.
    resume_at: Cell<Option<Instant>>,
    /// What its quotas allowed at a time, at the last delivery.
    paced_count_max: Cell<usize>,
    turns: Turns,
    fault: RefCell<Option<End>>,
    has_failed: Cell<bool>,
    failed: Signal,
}

/// Answers leave in the order of their requests, whichever shard finishes first.
#[derive(Default)]
struct Turns {
    taken: Cell<u64>,
    ended: Cell<u64>,
    changed: Signal,
}

impl Turns {
    fn take(&self) -> u64 {
        self.taken.replace(self.taken.get() + 1)
    }

    async fn reach(&self, turn: u64) {
        while self.ended.get() < turn {
            self.changed.listen().await;
        }
    }

    fn end(&self) {
        self.ended.update(|ended| ended + 1);
        self.changed.raise();
    }
}

pub(crate) async fn converse(connection: &Connection, is_websocket: bool) {
    let pipe = Pipe::new(connection);
    // A broker that is stopping keeps the socket open for the last answers.
    let last_words = InFlight::default();
    last_words.add(pipe.closed());
    let talk = async {
        let mut inbox = Inbox::default();
        match Box::pin(connect::greet(&pipe, &mut inbox, is_websocket)).await {
            Ok(client) => client.serve(inbox).await,
            Err(end) => {
                report(connection, &end);
                pipe.close();
            }
        }
    };
    // The talk is never dropped, so that it always gives its session back. It comes first, and what it writes leaves in the same poll.
    futures_lite::future::zip(talk, connection.drive(&last_words, pending())).await;
}

fn report(connection: &Connection, end: &End) {
    if let End::Fault(reason, cause) = end {
        use Reason::*;
        let is_usual =
            matches!(reason, SessionTakenOver | KeepAliveTimeout | UserAnotherServer | ServerShuttingDown);
        if !is_usual && connection.site.warnings.allows() {
            tracing::warn!(
                "closing the MQTT connection from {}: {}",
                connection.peer,
                cause.replace(topic::is_forbidden, "?")
            );
        }
    }
}

impl Client<'_> {
    async fn serve(&self, inbox: Inbox) {
        let in_flight = InFlight::default();
        let work = async {
            let (reading, delivering) = (self.read_packets(inbox, &in_flight), self.link.deliver(self));
            let answering = std::future::poll_fn(|context| {
                let _ = in_flight.poll(context);
                std::task::Poll::Pending
            });
            reading.or(answering).or(async { delivering.await.into() }).await
        };
        let end = self.interruption().or(work).await;
        report(self.connection, &end);
        in_flight.finished().await;
        let farewell = match end {
            End::Left(farewell) => farewell,
            End::Closed => Farewell::default(),
            End::Fault(reason, cause) => {
                let mut disconnect = Disconnect::new(reason);
                disconnect.properties.reason_string = self.reason_text(&cause);
                self.send(&Packet::Disconnect(disconnect));
                Farewell::default()
            }
        };
        self.pipe.close();
        Box::pin(self.link.end(farewell)).await;
    }

    async fn interruption(&self) -> End {
        let stopped = async {
            self.connection.finishing().await;
            match self.connection.is_aborted() {
                true => End::Closed,
                false => End::Fault(Reason::ServerShuttingDown, "the broker is stopping".into()),
            }
        };
        let evicted = async {
            self.link.evicted().await;
            End::Fault(Reason::SessionTakenOver, "another connection has taken this client id".into())
        };
        let revoked = async {
            self.connection.site.warden.revoked(&self.connection.passport).await;
            End::Fault(Reason::NotAuthorized, "the user or one of its permissions has gone".into())
        };
        let failed = async {
            while !self.has_failed.get() {
                self.failed.listen().await;
            }
            self.fault.take().expect("the fault of a failure")
        };
        stopped.or(evicted).or(revoked).or(failed).or(self.silence()).await
    }

    async fn silence(&self) -> End {
        let Some(limit) = self.silence_max else { return pending().await };
        loop {
            let now = Instant::now();
            match self.pipe.awaited_since.get().unwrap_or(now) + limit {
                deadline if deadline > now => rmq_runtime::sleep_until(deadline).await,
                _ => {
                    return End::Fault(
                        Reason::KeepAliveTimeout,
                        "it has been silent past its keep-alive".into(),
                    );
                }
            }
        }
    }

    /// For work that goes on beside the reader. The first fault ends the conversation.
    fn fail(&self, end: End) {
        if !self.has_failed.replace(true) {
            self.fault.replace(Some(end));
            self.failed.raise();
        }
    }

    fn send(&self, packet: &Packet) {
        let mut bytes = Vec::new();
        self.version.write(&mut bytes, packet);
        self.pipe.send(bytes);
    }

    /// If the client takes one.
    fn reason_text(&self, text: &str) -> Option<std::sync::Arc<str>> {
        self.wants_reasons.then(|| packet::reason_text(text, self.packet_bytes_max)).flatten()
    }
}
