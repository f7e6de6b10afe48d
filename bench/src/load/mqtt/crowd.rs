//! Subscribed connections that do nothing.

use anyhow::{Result, bail, ensure};

use super::Site;
use super::fleet::{Fleet, packet_id};
use super::packet::{self, Packet};

const WINDOW: u16 = 64;
const INPUT_BYTES: usize = 512;

pub struct Crowd<'a> {
    site: &'a Site,
    fleet: Fleet,
    count: usize,
}

impl<'a> Crowd<'a> {
    /// Each subscribes to a topic of its own. One more connection publishes.
    pub fn gather(site: &'a Site, count: usize) -> Result<Self> {
        Ok(Self { site, fleet: Fleet::join(site, count, 1, INPUT_BYTES)?, count })
    }

    /// Proves that they are alive: each must get the one message that is published to its topic.
    pub fn call_the_roll(&mut self) -> Result<()> {
        let Self { site, fleet, count } = self;
        let (publisher, window) = (*count, usize::from(WINDOW.min(fleet.server_window)));
        let (mut sent, mut acknowledged, mut delivered, mut has_answered) = (0, 0, 0, vec![false; *count]);
        while acknowledged.min(delivered) < *count {
            while sent < *count && sent < acknowledged + window {
                let out = &mut fleet.connections[publisher].output;
                packet::publish(out, &site.topic(sent), packet_id(sent as u64), &sent.to_be_bytes());
                sent += 1;
            }
            fleet.flush(publisher)?;
            fleet.turn(|token, packet, _| {
                match packet {
                    Packet::Acknowledged { .. } => acknowledged += 1,
                    Packet::Message { payload, .. } => {
                        ensure!(payload == token.to_be_bytes(), "subscriber {token} got another's message");
                        ensure!(!std::mem::replace(&mut has_answered[token], true), "a message came twice");
                        delivered += 1;
                    }
                    _ => bail!("the server answered a request that was not made"),
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
