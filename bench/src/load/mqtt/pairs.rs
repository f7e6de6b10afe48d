//! Publishers flat out, each with one subscriber that checks every message.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};

use super::Site;
use super::fleet::{Fleet, SUBSCRIBER_WINDOW, packet_id};
use super::packet::{self, Packet};
use crate::latency::Latency;
use crate::load::Run;
use crate::load::body::Bodies;
use crate::load::ledger::ReadBack;
use crate::load::run::Meter;
use crate::progress::Progress;

const INPUT_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, serde::Serialize)]
pub struct PairsPlan {
    pub pairs: usize,
    pub body_bytes: usize,
    /// Unacknowledged messages of each publisher. The server must allow as many.
    pub in_flight: u16,
    pub seconds: f64,
}

struct Pair {
    topic: String,
    /// Tells its messages from those of other pairs.
    bodies: Bodies,
    sent: u64,
    delivered: u64,
    /// When each unacknowledged message was published.
    started_ns: VecDeque<u64>,
}

impl Pair {
    /// It never gets further ahead of its subscriber than that one's window, so no server has cause to drop.
    fn refill(&mut self, out: &mut Vec<u8>, in_flight: u16, body: &mut [u8], now_ns: u64) {
        while self.started_ns.len() < in_flight.into()
            && self.sent - self.delivered < SUBSCRIBER_WINDOW.into()
        {
            self.bodies.fill(body, self.sent, now_ns);
            packet::publish(out, &self.topic, packet_id(self.sent), body);
            self.started_ns.push_back(now_ns);
            self.sent += 1;
        }
    }

    /// Gives the time at which the message was published.
    fn acknowledge(&mut self, id: u16) -> Result<u64> {
        let oldest = packet_id(self.sent - self.started_ns.len() as u64);
        self.started_ns.pop_front().filter(|_| id == oldest).context("an acknowledgement came out of order")
    }

    /// The same.
    fn deliver(&mut self, payload: &[u8], scratch: &mut Vec<u8>) -> Result<u64> {
        let stamp =
            self.bodies.stamp(payload).filter(|_| self.bodies.matches(payload, self.delivered, scratch));
        let (_, started_ns) = stamp.with_context(|| {
            format!(
                "message {} of {} was lost or altered, or an earlier one came twice",
                self.delivered, self.topic
            )
        })?;
        self.delivered += 1;
        Ok(started_ns)
    }

    fn is_idle(&self) -> bool {
        self.started_ns.is_empty() && self.delivered == self.sent
    }
}

/// The clock stops when all that was published is acknowledged and delivered. A lost message is an error.
pub fn pairs(site: &Site, plan: &PairsPlan, label: &str) -> Result<Run> {
    let mut fleet = Fleet::join(site, plan.pairs, plan.pairs, INPUT_BYTES)?;
    let allowed = fleet.server_window;
    ensure!(plan.in_flight <= allowed, "the server's Receive Maximum is {allowed}, below {}", plan.in_flight);
    let pair = |number| Pair {
        topic: site.topic(number),
        bodies: Bodies { seed: fastrand::u64(..), size: plan.body_bytes },
        sent: 0,
        delivered: 0,
        started_ns: VecDeque::new(),
    };
    let mut pairs = Vec::from_iter((0..plan.pairs).map(pair));
    let (mut latency, mut end_to_end, mut scratch) =
        (Latency::new(), Latency::new(), vec![0; plan.body_bytes]);
    let mut progress = Progress::new(label, Some(plan.seconds), None);

    let (meter, first_ns) = (Meter::start(Some(site.pid))?, fleet.clock.now_ns());
    loop {
        let now_ns = fleet.clock.now_ns();
        if now_ns - first_ns < (plan.seconds * 1e9) as u64 {
            for (pair, publisher) in pairs.iter_mut().zip(plan.pairs..) {
                pair.refill(&mut fleet.connections[publisher].output, plan.in_flight, &mut scratch, now_ns);
                fleet.flush(publisher)?;
            }
        } else if pairs.iter().all(Pair::is_idle) {
            break;
        }
        progress.update(now_ns - first_ns, end_to_end.count());
        fleet.turn(|token, packet, now_ns| {
            let pair = &mut pairs[token % plan.pairs];
            match packet {
                Packet::Acknowledged { id } => latency.record(now_ns - pair.acknowledge(id)?),
                Packet::Message { payload, .. } => {
                    end_to_end.record(now_ns - pair.deliver(payload, &mut scratch)?)
                }
                _ => bail!("the server answered a request that was not made"),
            }
            Ok(())
        })?;
    }
    let (times, messages) = (meter.stop()?, end_to_end.count());
    Ok(Run {
        messages,
        body_bytes: messages * plan.body_bytes as u64,
        latency,
        end_to_end: Some(end_to_end),
        read_back: Some(ReadBack { intact: messages, altered: 0, missing: 0 }),
        ..times
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscriber_takes_only_its_own_next_message() {
        let bodies = Bodies { seed: 1, size: 32 };
        let mut pair = Pair { topic: "t".into(), bodies, sent: 3, delivered: 1, started_ns: VecDeque::new() };
        let mut deliver = |bodies: Bodies, sequence| {
            let mut payload = [0; 32];
            bodies.fill(&mut payload, sequence, 70);
            pair.deliver(&payload, &mut Vec::new()).ok()
        };
        let stranger = Bodies { seed: 9, ..bodies };
        assert_eq!([deliver(bodies, 0), deliver(bodies, 2), deliver(stranger, 1)], [None; 3]);
        assert_eq!([deliver(bodies, 1), deliver(bodies, 2)], [Some(70); 2]);
    }
}
