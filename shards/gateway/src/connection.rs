//! One client's socket, the requests that it has in flight, and how it ends. One task drives it all.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncWrite, FutureExt};
use rmq_guard::tls::{Secured, Tls};
use rmq_runtime::TcpStream;

use crate::in_flight::InFlight;
use crate::memory::{Account, Latch};
use crate::outbox::Outbox;
use crate::site::{READ_BUFFER_BYTES, Site};
use crate::stall::{self, Stall};
use crate::warden::Passport;

/// How long a connection that is ending may take to accept its last replies.
const LINGER: Duration = Duration::from_secs(3);
const SILENCE: Duration = Duration::from_millis(50);

pub(crate) struct Connection {
    pub site: Rc<Site>,
    pub peer: SocketAddr,
    pub passport: Passport,
    /// How long the socket is not to be read, for a quota's sake.
    pub pause: Cell<Duration>,
    /// Its protocol has a keep-alive of its own.
    pub may_idle: Cell<bool>,
    pub introduction: Cell<rmq_broker::Introduction>,
    pub questions: crate::remoting::Questions,
    pub requests: Rc<Account>,
    pub replies: Rc<Account>,
    pub parked: Rc<Account>,
    pub receiving: Stall,
    sending: Stall,
    /// `None` once aborted.
    socket: RefCell<Option<Secured<TcpStream>>>,
    has_heard: Cell<bool>,
    /// A write has failed. What the client sent before it went is still read and served.
    is_deaf: Cell<bool>,
    outbox: RefCell<Outbox>,
    last_active: Cell<Instant>,
    bytes_since_wait: Cell<usize>,
    finishing: Latch,
    task: RefCell<Waker>,
}

impl Connection {
    pub fn new(site: &Rc<Site>, socket: std::net::TcpStream, tls: &Tls) -> io::Result<Rc<Self>> {
        socket.set_nodelay(true)?;
        let peer = socket.peer_addr()?;
        let (peer, replies) =
            (SocketAddr::new(peer.ip().to_canonical(), peer.port()), Account::new(&site.replies));
        Ok(Rc::new(Self {
            site: site.clone(),
            peer,
            passport: Passport::new(peer),
            pause: Cell::default(),
            may_idle: Cell::default(),
            introduction: Cell::default(),
            questions: Default::default(),
            requests: Account::new(&site.requests),
            parked: Account::new(&site.parked),
            receiving: Stall::default(),
            sending: Stall::default(),
            socket: RefCell::new(Some(tls.accept(socket.into()))),
            has_heard: Cell::new(false),
            is_deaf: Cell::new(false),
            outbox: RefCell::new(Outbox::new(replies.charge(0))),
            replies,
            last_active: Cell::new(Instant::now()),
            bytes_since_wait: Cell::new(0),
            finishing: Latch::default(),
            task: RefCell::new(Waker::noop().clone()),
        }))
    }

    /// Runs `reader`, the requests that it starts, and the writing of their replies. A request that has
    /// arrived is served to its end even if the client has gone, as a one-way request expects.
    pub async fn drive(&self, in_flight: &InFlight<'_>, reader: impl Future<Output = ()>) {
        let serve = |context: &mut Context| (in_flight.poll(context), self.poll_send(context));
        {
            let mut reader = pin!(reader);
            poll_fn(|context| {
                self.task.borrow_mut().clone_from(context.waker());
                if self.finishing.is_set() || reader.as_mut().poll(context).is_ready() {
                    return Poll::Ready(());
                }
                let _ = serve(context);
                Poll::Pending
            })
            .await;
        }
        self.finish();
        let give_up = async {
            rmq_runtime::sleep(LINGER).await;
            self.abort();
            std::future::pending().await
        };
        let close = async {
            poll_fn(|context| {
                if serve(context) == (Poll::Ready(()), Poll::Ready(())) {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
            self.shut_down().await;
        };
        close.or(give_up).await;
        self.abort();
    }

    /// Closing a socket that has unread bytes resets it, and takes the last replies with it.
    /// So say goodbye first, and read until the client falls silent.
    async fn shut_down(&self) {
        poll_fn(|context| match &mut *self.socket.borrow_mut() {
            Some(socket) => {
                let _ = ready!(socket.poll_goodbye(context));
                let _ = socket.socket().shut_down();
                Poll::Ready(())
            }
            None => Poll::Ready(()),
        })
        .await;
        let silence = async || {
            rmq_runtime::sleep(SILENCE).await;
            None
        };
        while self.receive(READ_BUFFER_BYTES, |_| ()).or(silence()).await.is_some() {}
    }

    /// Reads up to `limit` bytes and shows them to `take`. `None` when there will be no more.
    pub async fn receive<T>(&self, limit: usize, mut take: impl FnMut(&[u8]) -> T) -> Option<T> {
        // A client that never lets its socket run dry must not keep the core to itself.
        if self.bytes_since_wait.get() >= READ_BUFFER_BYTES {
            self.bytes_since_wait.set(0);
            rmq_runtime::yield_now().await;
        }
        poll_fn(|context| {
            let bytes_since_wait = self.bytes_since_wait.take();
            let mut buffer = self.site.read_buffer.borrow_mut();
            let limit = limit.min(buffer.len());
            let read = match &mut *self.socket.borrow_mut() {
                Some(socket) => ready!(Pin::new(socket).poll_read(context, &mut buffer[..limit])),
                None => Ok(0),
            };
            let count = read.unwrap_or_else(|error| self.note_fault(&error));
            if count > 0 && !self.has_heard.replace(true) {
                self.passport
                    .gate
                    .certify(self.socket.borrow().as_ref().and_then(Secured::certified_name).as_deref());
            }
            self.bytes_since_wait.set(bytes_since_wait + count);
            self.last_active.set(Instant::now());
            Poll::Ready((count > 0).then(|| take(&buffer[..count])))
        })
        .await
    }

    /// Gives the count of a read at the end.
    #[cold]
    fn note_fault(&self, error: &io::Error) -> usize {
        if error.kind() == io::ErrorKind::InvalidData && !self.is_finishing() {
            self.site.warden.scribe.note_failed_handshake(self.peer);
            if self.site.warnings.allows() {
                tracing::warn!("closing the connection from {}: {error}", self.peer);
            }
        }
        0
    }

    /// For this connection's own task, which writes before it next waits.
    pub fn outbox(&self) -> std::cell::RefMut<'_, Outbox> {
        self.outbox.borrow_mut()
    }

    /// For other tasks, after they have added to the outbox.
    pub fn wake(&self) {
        self.task.borrow().wake_by_ref();
    }

    /// Reads no more requests, and closes once those in flight are answered.
    pub fn finish(&self) {
        if !self.is_finishing() {
            self.finishing.set();
            self.wake();
        }
    }

    /// Closes the socket at once.
    pub fn abort(&self) {
        self.socket.take();
        self.outbox().clear();
        self.finishing.set();
        self.wake();
    }

    /// Ends when the connection starts to finish, so that long polls do not hold it open.
    pub async fn finishing(&self) {
        self.finishing.wait().await;
    }

    pub fn is_finishing(&self) -> bool {
        self.finishing.is_set()
    }

    /// Since when the client has taken next to nothing of what waits for it.
    pub fn unread_since(&self) -> Option<Instant> {
        self.sending.since()
    }

    pub fn is_aborted(&self) -> bool {
        self.socket.borrow().is_none()
    }

    /// Whether a reply can still reach the client.
    pub fn can_answer(&self) -> bool {
        !self.is_deaf.get() && !self.is_aborted()
    }

    pub fn last_active(&self) -> Instant {
        self.last_active.get()
    }

    /// How the client is keeping others waiting, if it is.
    pub fn stalled(&self, now: Instant) -> Option<&'static str> {
        stall::fault(now, (&self.requests, &self.receiving), (&self.replies, &self.sending))
            .filter(|_| !self.is_aborted())
    }

    /// Ready when the outbox is empty.
    fn poll_send(&self, context: &mut Context) -> Poll<()> {
        if self.is_deaf.get() {
            self.outbox().clear();
            return Poll::Ready(());
        }
        while !self.outbox().is_empty() {
            let sent = match &mut *self.socket.borrow_mut() {
                Some(socket) => self.outbox().poll_send(socket, context),
                None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
            };
            match sent {
                Poll::Ready(Ok(bytes)) => {
                    self.sending.moved(bytes);
                    self.last_active.set(Instant::now());
                }
                Poll::Ready(Err(_)) => self.turn_deaf(),
                Poll::Pending => {
                    self.sending.begin();
                    return Poll::Pending;
                }
            }
        }
        let flushed = self.socket.borrow_mut().as_mut().map(|socket| Pin::new(socket).poll_flush(context));
        match flushed {
            Some(Poll::Pending) => {
                self.sending.begin();
                return Poll::Pending;
            }
            Some(Poll::Ready(Err(_))) => self.turn_deaf(),
            _ => {}
        }
        self.sending.end();
        Poll::Ready(())
    }

    #[cold]
    fn turn_deaf(&self) {
        self.is_deaf.set(true);
        self.outbox().clear();
        self.socket.borrow().iter().for_each(|socket| socket.socket().hang_up());
    }
}
