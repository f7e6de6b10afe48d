//! Ports that no other test, in this process or another, is given at the same time.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::{Range, RangeInclusive};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// As many as `rmq-shard cluster` takes.
const BLOCK_LEN: u16 = 16;
const CANDIDATES: Range<u16> = 12_000..65_000;

/// A block of free loopback ports, reserved until it is dropped.
///
/// The block lies outside the ephemeral range, so no outgoing connection takes a port while its
/// server restarts.
pub struct Ports {
    first: u16,
    /// An abstract socket name is a lock that spans processes and that no crash leaves behind.
    _reservation: UnixDatagram,
}

impl Ports {
    pub fn reserve() -> Self {
        let ephemeral = ephemeral_range();
        let mut blocks: Vec<u16> = CANDIDATES
            .step_by(BLOCK_LEN.into())
            .filter(|&first| block(first).all(|port| !ephemeral.contains(&port)))
            .collect();
        // A client of a finished test may still dial its old ports, so avoid reusing them soon.
        fastrand::shuffle(&mut blocks);
        blocks
            .into_iter()
            .find_map(Self::try_reserve)
            .expect("no free ports outside net.ipv4.ip_local_port_range; narrow that range")
    }

    fn try_reserve(first: u16) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("rmq-shard-test-ports-{first}")).ok()?;
        let reservation = UnixDatagram::bind_addr(&name).ok()?;
        block(first).all(is_free).then_some(Self { first, _reservation: reservation })
    }

    pub fn vip(&self) -> u16 {
        self.first
    }

    pub fn name_server(&self) -> u16 {
        self.first + 1
    }

    pub fn broker(&self) -> u16 {
        self.first + 2
    }

    pub fn grpc(&self) -> u16 {
        self.first + 3
    }

    pub fn replication(&self) -> u16 {
        self.first + 4
    }

    pub fn raft(&self) -> u16 {
        self.first + 5
    }

    pub fn http(&self) -> u16 {
        self.first + 6
    }

    /// TCP, TLS and WebSocket.
    pub fn mqtt(&self) -> [u16; 3] {
        [7, 8, 9].map(|place| self.first + place)
    }

    pub fn first(&self) -> u16 {
        self.first
    }
}

fn block(first: u16) -> Range<u16> {
    first..first + BLOCK_LEN
}

/// Probes by binding without listening. A child that another test forks at this moment shares the
/// socket until it execs, and a listening one would keep the port from the broker.
fn is_free(port: u16) -> bool {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};
    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)).is_ok()
}

fn ephemeral_range() -> RangeInclusive<u16> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap();
    let mut bounds = text.split_whitespace().map(|bound| bound.parse().unwrap());
    bounds.next().unwrap()..=bounds.next().unwrap()
}
