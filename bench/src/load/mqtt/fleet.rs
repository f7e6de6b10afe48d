//! Many MQTT connections on one poller.

use anyhow::{Result, bail};

use super::Site;
use super::packet::{self, Packet};
use crate::load::net::{Clock, Connection, Poller, Ready};

/// So many connect at once, which fits any server's backlog.
const WAVE: usize = 64;
/// Each client's Receive Maximum.
pub const SUBSCRIBER_WINDOW: u16 = 100;

pub struct Fleet {
    /// Subscriber `n` has device `n`'s topic. The publishers come after the subscribers.
    pub connections: Vec<Connection>,
    /// The server's Receive Maximum.
    pub server_window: u16,
    pub clock: Clock,
    poller: Poller,
    ready: Ready,
    acks: Vec<u8>,
}

impl Fleet {
    /// Returns once all are connected and subscribed.
    pub fn join(site: &Site, subscribers: usize, publishers: usize, input_bytes: usize) -> Result<Self> {
        let mut fleet = Self {
            connections: Vec::new(),
            server_window: u16::MAX,
            clock: Clock::start(),
            poller: Poller::new()?,
            ready: Ready::new(),
            acks: Vec::new(),
        };
        let (count, mut owed) = (subscribers + publishers, 0);
        for token in 0..count {
            let mut connection = Connection::open(site.address, &fleet.poller, token, input_bytes)?;
            packet::connect(&mut connection.output, &format!("rmq-bench-{token}"), SUBSCRIBER_WINDOW);
            owed += 1;
            if token < subscribers {
                packet::subscribe(&mut connection.output, &site.topic(token));
                owed += 1;
            }
            fleet.connections.push(connection);
            fleet.flush(token)?;
            if (token + 1) % WAVE == 0 || token + 1 == count {
                fleet.await_greetings(std::mem::take(&mut owed))?;
            }
        }
        Ok(fleet)
    }

    fn await_greetings(&mut self, mut owed: usize) -> Result<()> {
        let mut window = self.server_window;
        while owed > 0 {
            self.turn(|_, packet, _| {
                match packet {
                    Packet::Connected { receive_maximum } => window = window.min(receive_maximum),
                    Packet::Subscribed => {}
                    _ => {
                        bail!("the server sent a message or an acknowledgement before anything was published")
                    }
                }
                owed = owed.saturating_sub(1);
                Ok(())
            })?;
        }
        self.server_window = window;
        Ok(())
    }

    pub fn flush(&mut self, token: usize) -> Result<()> {
        self.connections[token].flush(&self.poller)
    }

    /// Sleeps, then hands each packet that has come to `handle`, with its connection and its time of arrival.
    /// Messages are acknowledged here.
    pub fn turn(&mut self, mut handle: impl FnMut(usize, Packet, u64) -> Result<()>) -> Result<()> {
        self.poller.wait(&mut self.ready, u64::MAX)?;
        for token in self.ready.tokens() {
            let connection = &mut self.connections[token];
            connection.receive_frames(self.clock, packet::frame_bytes, |frame, now_ns| {
                let packet = Packet::parse(frame)?;
                if let Packet::Message { id, .. } = packet {
                    packet::acknowledge(&mut self.acks, id);
                }
                handle(token, packet, now_ns)
            })?;
            connection.output.append(&mut self.acks);
            connection.flush(&self.poller)?;
        }
        Ok(())
    }
}

/// For a connection's message number `count`, from 0.
pub fn packet_id(count: u64) -> u16 {
    (count % u64::from(u16::MAX)) as u16 + 1
}
