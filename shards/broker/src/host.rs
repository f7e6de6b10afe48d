//! All that the broker asks of its machine: tasks, clocks, chance, disks, the network and the way between cores.
//!
//! Unit tests compile `sim/host.rs` in its place, so the same code runs in the simulation and the product pays
//! nothing for that. `clippy.toml` keeps the rest of the crate from going around it.

#![expect(clippy::disallowed_methods, reason = "this is where they are called")]

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

pub(crate) use rmq_runtime::{TcpStream as Stream, offload};
pub(crate) use rmq_store::disk::HostDisk as Disk;

pub(crate) use crate::runtime::mesh::{Port, connect};
pub(crate) use crate::storage::Storage;

/// Starts a task on this core. It runs until it or the core ends.
#[inline]
pub(crate) fn spawn(task: impl Future<Output = ()> + 'static) {
    rmq_runtime::spawn(task);
}

#[inline]
pub(crate) fn sleep(duration: Duration) -> impl Future<Output = ()> {
    rmq_runtime::sleep(duration)
}

#[inline]
pub(crate) fn sleep_until(deadline: Instant) -> impl Future<Output = ()> {
    rmq_runtime::sleep_until(deadline)
}

#[inline]
pub(crate) fn yield_now() -> impl Future<Output = ()> {
    rmq_runtime::yield_now()
}

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

/// Since 1970. It may step in either direction.
#[inline]
pub(crate) fn wall_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn random_id() -> u64 {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()).expect("eight random bytes");
    u64::from_ne_bytes(bytes)
}

/// A connection that may move between cores.
pub(crate) type Socket = std::net::TcpStream;

/// The connection ends once the socket and all its streams are dropped.
pub(crate) fn stream(socket: &Socket) -> io::Result<Stream> {
    socket.set_nodelay(true)?;
    socket.try_clone().map(Stream::from)
}

pub(crate) fn peer(socket: &Socket) -> io::Result<SocketAddr> {
    socket.peer_addr()
}

pub(crate) async fn dial(address: SocketAddr) -> io::Result<Stream> {
    Stream::connect(address).await
}
