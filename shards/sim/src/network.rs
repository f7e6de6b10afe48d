//! Byte streams that behave as TCP's do, and lone messages that may be lost, repeated or overtaken.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::{pending, poll_fn};
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::{AsyncRead, AsyncWrite};

use crate::{Party, World};

/// A machine. It has one port.
pub type Host = u8;

/// The longest stall of a packet, in latencies.
const STALL_LATENCIES_MAX: u32 = 30;

pub struct Network {
    world: Rc<World>,
    latency: Duration,
    /// Nothing stalls, and no message is lost or repeated.
    is_calm: Cell<bool>,
    /// Nothing passes from the first to the second.
    severed: RefCell<BTreeSet<(Host, Host)>>,
    unplugged: RefCell<BTreeSet<Host>>,
    listeners: RefCell<BTreeMap<Host, Listener>>,
    connections: RefCell<Vec<Weak<Mutex<Connection>>>>,
}

#[derive(Default)]
struct Listener {
    backlog: VecDeque<Socket>,
    waker: Option<Waker>,
}

struct Connection {
    sides: [Side; 2],
    latency: Duration,
    /// Of each direction's buffers, in bytes.
    capacity: usize,
    is_reset: bool,
}

#[derive(Default)]
struct Side {
    host: Host,
    /// What it has written and the other has not read, and when each piece arrives.
    sent: VecDeque<(Duration, Vec<u8>)>,
    is_closed: bool,
    /// Its machine lost power, so the other side is not told.
    has_vanished: bool,
    /// Names its reader's timer.
    timer: u64,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Connection {
    fn wake(&mut self) {
        let wakers = self.sides.iter_mut().flat_map(|side| [side.reader.take(), side.writer.take()]);
        wakers.flatten().for_each(Waker::wake);
    }
}

impl Network {
    pub fn new(world: Rc<World>, latency: Duration) -> Rc<Self> {
        let (is_calm, severed, unplugged, listeners, connections) = Default::default();
        Rc::new(Self { world, latency, is_calm, severed, unplugged, listeners, connections })
    }

    fn delay(&self, latency: Duration) -> Duration {
        let stalls = !self.is_calm.get() && self.world.one_in(64);
        let longest = latency * if stalls { STALL_LATENCIES_MAX } else { 1 };
        Duration::from_nanos(self.world.number(1..=longest.as_nanos() as u64))
    }

    fn passes(&self, from: Host, to: Host) -> bool {
        !self.severed.borrow().contains(&(from, to)) && !self.unplugged.borrow().contains(&to)
    }

    fn passes_both_ways(&self, one: Host, other: Host) -> bool {
        self.passes(one, other) && self.passes(other, one)
    }

    fn connections(&self) -> Vec<Arc<Mutex<Connection>>> {
        self.connections.borrow_mut().retain(|connection| connection.strong_count() > 0);
        self.connections.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    /// In one direction. Streams keep what is held up, and messages are lost.
    pub fn sever(&self, from: Host, to: Host) {
        self.severed.borrow_mut().insert((from, to));
    }

    pub fn heal(&self) {
        self.severed.take();
        self.connections().iter().for_each(|connection| connection.lock().unwrap().wake());
    }

    pub fn end_faults(&self) {
        self.is_calm.set(true);
        self.heal();
    }

    /// Each connection is hit at these odds, and loses what is under way.
    pub fn reset_one_in(&self, odds: u64) {
        for connection in self.connections().iter().filter(|_| self.world.one_in(odds)) {
            let connection = &mut *connection.lock().unwrap();
            connection.is_reset = true;
            connection.wake();
            self.world.count("connections reset");
        }
    }

    /// Calls wait in a backlog until they are accepted.
    pub fn listen(&self, host: Host) {
        self.unplugged.borrow_mut().remove(&host);
        self.listeners.borrow_mut().insert(host, Listener::default());
    }

    /// Calls are refused from now on.
    pub fn stop_listening(&self, host: Host) {
        self.listeners.borrow_mut().remove(&host);
    }

    /// Until it listens again, the host answers nothing. Its connections stay half open.
    pub fn cut_power(&self, host: Host) {
        for connection in self.connections() {
            for side in connection.lock().unwrap().sides.iter_mut().filter(|side| side.host == host) {
                side.has_vanished = true;
                side.sent.truncate(self.world.below(side.sent.len() + 1));
            }
        }
        self.unplugged.borrow_mut().insert(host);
        self.stop_listening(host);
    }

    pub async fn accept(&self, host: Host) -> Socket {
        poll_fn(|context| {
            let listeners = &mut *self.listeners.borrow_mut();
            let listener = listeners.get_mut(&host).expect("a host that listens");
            listener.waker = Some(context.waker().clone());
            listener.backlog.pop_front().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// It never ends if the call or its answer is lost.
    pub async fn dial(&self, from: Host, to: Host) -> io::Result<Socket> {
        let latency = self.latency * self.world.pick(&[1, 1, 4]);
        self.world.sleep(self.delay(2 * latency)).await;
        if !self.passes_both_ways(from, to) {
            return pending().await;
        }
        let listeners = &mut *self.listeners.borrow_mut();
        let listener = listeners.get_mut(&to).ok_or(ErrorKind::ConnectionRefused)?;
        let sides = [from, to].map(|host| Side { host, timer: self.world.number(..), ..Side::default() });
        let capacity = self.world.pick(&[3, 16, 256]) << 10;
        let connection = Arc::new(Mutex::new(Connection { sides, latency, capacity, is_reset: false }));
        self.connections.borrow_mut().push(Arc::downgrade(&connection));
        let [near, far] = [0, 1].map(|side| Socket(End { connection: connection.clone(), side }.into()));
        listener.backlog.push_back(far);
        listener.waker.take().into_iter().for_each(Waker::wake);
        Ok(near)
    }

    pub fn stream(self: &Rc<Self>, socket: &Socket) -> Stream {
        Stream { network: self.clone(), end: socket.0.clone() }
    }

    /// Sends a message. `arrive` is called once for each copy that does, whatever has become of its sender.
    pub fn post(self: &Rc<Self>, from: Host, to: Host, arrive: impl Fn() + 'static) {
        let (arrive, world) = (Rc::new(arrive), &self.world);
        let is_odd = !self.is_calm.get() && world.one_in(10);
        for copy in 0..if is_odd { world.pick(&[0, 2]) } else { 1 } {
            let late = Duration::from_millis(if copy > 0 { world.skewed(3000) } else { 0 });
            let (network, arrive, delay) = (self.clone(), arrive.clone(), self.delay(self.latency) + late);
            world.spawn_in(Party::ROOT, async move {
                network.world.sleep(delay).await;
                if network.passes(from, to) {
                    arrive();
                }
            });
        }
    }
}

struct End {
    connection: Arc<Mutex<Connection>>,
    side: usize,
}

impl End {
    fn lock(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap()
    }
}

impl Drop for End {
    fn drop(&mut self) {
        if let Ok(mut connection) = self.connection.lock() {
            connection.sides[self.side].is_closed = true;
            connection.wake();
        }
    }
}

/// One end of a connection, which may move between cores. It closes once it and all its streams are dropped.
pub struct Socket(Arc<End>);

impl Socket {
    pub fn peer(&self) -> Host {
        self.0.lock().sides[1 - self.0.side].host
    }
}

pub struct Stream {
    network: Rc<Network>,
    end: Arc<End>,
}

impl Stream {
    /// Mostly all of `count`, and never nothing.
    fn portion(&self, count: usize) -> usize {
        let world = &self.network.world;
        if world.one_in(8) { 1 + world.skewed(count as u64 - 1) as usize } else { count }
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let (network, connection) = (&self.network, &mut *self.end.lock());
        if connection.is_reset {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        let [near, far] = connection.sides.get_disjoint_mut([self.end.side, 1 - self.end.side]).unwrap();
        match far.sent.front_mut() {
            _ if !network.passes(far.host, near.host) => {}
            Some((at, _)) if *at > network.world.now() => {
                network.world.wake_at(*at, near.timer, context.waker().clone())
            }
            Some((_, piece)) => {
                let count = self.portion(piece.len().min(buffer.len()));
                buffer[..count].copy_from_slice(&piece[..count]);
                piece.drain(..count);
                far.sent.pop_front_if(|(_, piece)| piece.is_empty());
                far.writer.take().into_iter().for_each(Waker::wake);
                return Poll::Ready(Ok(count));
            }
            None if far.is_closed && !far.has_vanished => return Poll::Ready(Ok(0)),
            None => {}
        }
        near.reader = Some(context.waker().clone());
        Poll::Pending
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (network, connection) = (&self.network, &mut *self.end.lock());
        let [near, far] = connection.sides.get_disjoint_mut([self.end.side, 1 - self.end.side]).unwrap();
        let room = connection.capacity - near.sent.iter().map(|(_, piece)| piece.len()).sum::<usize>();
        // The first bytes to a closed socket are taken, and bring back a reset.
        let is_rejected =
            far.is_closed && !near.sent.is_empty() && network.passes_both_ways(near.host, far.host);
        if connection.is_reset || is_rejected {
            if is_rejected && far.has_vanished {
                network.world.count("half-open connections found");
            }
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        } else if room == 0 {
            near.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        if near.sent.is_empty() {
            far.reader.take().into_iter().for_each(Waker::wake);
        }
        let count = self.portion(bytes.len().min(room));
        near.sent.push_back((network.world.now() + network.delay(connection.latency), bytes[..count].into()));
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
