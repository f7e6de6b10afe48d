//! The calling end of a connection to a controller. It connects, and connects again, as calls need it.

use std::io;
use std::time::Duration;

use rmq_guard::Perimeter;
use rmq_wire::code::response::{REQUEST_CODE_NOT_SUPPORTED, SUCCESS};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use crate::link::Link;
use crate::printable;
use crate::protocol::{self, FRAME_BYTES_MAX, Identity, Reply, Request};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
const HELLO_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Caller {
    address: String,
    callee: Option<Identity>,
    perimeter: Perimeter,
    /// A connection that leaves calls unanswered for this long is replaced.
    patience: Duration,
    link: Option<Link>,
    /// A stalled connection stays open until its successor is answered. A controller that was only paused
    /// would take its closing for the caller's death.
    stalled: Option<Link>,
    /// A task, so that it outlives calls that give up sooner than a name resolves.
    connecting: JoinSet<io::Result<Link>>,
    opaque: i32,
    unanswered_since: Option<Instant>,
    /// What was last logged, so that a lasting fault is logged once.
    complaint: Option<io::ErrorKind>,
}

impl Caller {
    pub fn new(address: String, callee: Option<Identity>, perimeter: Perimeter, patience: Duration) -> Self {
        Self {
            address,
            callee,
            perimeter,
            patience,
            link: None,
            stalled: None,
            connecting: JoinSet::new(),
            opaque: 0,
            unanswered_since: None,
            complaint: None,
        }
    }

    /// May be cancelled: the connection stays, and the late reply is skipped.
    pub async fn call(&mut self, request: &Request) -> io::Result<Reply> {
        let result = self.exchange(request).await;
        let complaint = result.as_ref().err().map(io::Error::kind);
        match &result {
            _ if complaint == self.complaint => {}
            Ok(_) => tracing::info!("the controller at {} answers again", self.address),
            Err(error) => tracing::warn!("cannot use the controller at {}: {error}", self.address),
        }
        self.complaint = complaint;
        result
    }

    async fn exchange(&mut self, request: &Request) -> io::Result<Reply> {
        let link = match &mut self.link {
            Some(link) => link,
            vacant => {
                if self.connecting.is_empty() {
                    self.connecting.spawn(connect(
                        self.address.clone(),
                        self.callee.clone(),
                        self.perimeter.clone(),
                    ));
                }
                let link = self.connecting.join_next().await.ok_or(io::ErrorKind::NotConnected)???;
                self.unanswered_since = None;
                vacant.insert(link)
            }
        };
        self.opaque = self.opaque.wrapping_add(1);
        let deadline = *self.unanswered_since.get_or_insert_with(Instant::now) + self.patience;
        protocol::write_request(&mut link.output, self.opaque, request);
        let answer = async {
            link.flush().await?;
            loop {
                let frame = link.read().await?;
                self.unanswered_since = None;
                if frame.opaque == self.opaque {
                    return io::Result::Ok(frame);
                }
            }
        };
        match timeout_at(deadline, answer).await {
            Ok(Ok(frame)) => {
                self.stalled = None;
                decode(&frame)
            }
            Ok(Err(error)) => {
                self.link = None;
                Err(error)
            }
            Err(_) => {
                self.stalled = self.link.take();
                Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer"))
            }
        }
    }
}

/// Looks the name up each time, since it may have come into being or moved.
async fn connect(address: String, callee: Option<Identity>, perimeter: Perimeter) -> io::Result<Link> {
    let mut stream = Err(io::Error::new(io::ErrorKind::NotFound, "its name has no address"));
    for candidate in timeout(LOOKUP_TIMEOUT, lookup_host(&address)).await?? {
        stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(candidate))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        if stream.is_ok() {
            break;
        }
    }
    let greeting = async {
        let mut link = Link::dial(stream?, &perimeter.tls, FRAME_BYTES_MAX).await?;
        link.prove(&perimeter).await?;
        protocol::write_request(&mut link.output, 0, &Request::Hello(callee));
        link.flush().await?;
        decode(&link.read().await?).map(|_| link)
    };
    let silence =
        "it does not answer; if it is a Java controller or DLedger broker, replace it with rmq-shard";
    timeout(HELLO_TIMEOUT, greeting).await.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, silence))?
}

fn decode(frame: &rmq_wire::frame::Frame) -> io::Result<Reply> {
    match frame.code {
        SUCCESS => Ok(serde_json::from_slice(&frame.body)?),
        REQUEST_CODE_NOT_SUPPORTED => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "it is not an rmq-shard controller. Correct the address; Java controllers and DLedger brokers \
             cannot serve rmq-shard, so replace them",
        )),
        _ => Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            printable(frame.remark.as_deref().unwrap_or("")),
        )),
    }
}
