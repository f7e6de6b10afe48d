//! Sends to a group whose replication goes through a relay, with and without a delay.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{BODY_BYTES, RUN_MESSAGES_MAX};
use crate::harness::group::{Addresses, Group, MEMBERS, Side};
use crate::harness::process::loopback;
use crate::harness::relay::Relay;
use crate::harness::rounds::measure_in_turns;
use crate::harness::terms::Terms;
use crate::harness::workload::flat_out;
use crate::load::{Run, SendPlan};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, figure};

const ROUNDS: usize = 4;
const RUN_SECONDS: f64 = 2.5;
/// On each connection. Enough to cover the delayed round trip at a million sends a second.
const IN_FLIGHT: usize = 1024;
const RELAY_HOST: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const WORKLOAD: (&str, &str) = ("link", "1 KiB, 4,096 in flight");
/// The delay in each direction, and the side's name and title.
const SIDES: [(Duration, (&str, &str)); 2] = [
    (Duration::from_millis(2), ("ours-2ms", "rmq-shard, relay with 2 ms")),
    (Duration::ZERO, ("ours-0ms", "rmq-shard, relay with 0 ms")),
];

pub fn measure(terms: &Terms) -> Result<Findings> {
    let labels = SIDES.map(|side| side.1);
    let measurements =
        measure_in_turns(WORKLOAD, &labels, terms.runs_or(ROUNDS), |side| run(terms, SIDES[side].0))?;
    Ok(Findings {
        verdicts: vec![Verdict::new(
            ("link-per-second", "1 KiB sends a second with 2 ms on the link, against none"),
            [0, 1].map(|side| measurements[side].sound_rate()),
            Goal::AtLeastPercent(80.0),
            figure::number,
        )],
        measurements,
        ..Findings::default()
    })
}

/// Any member may be elected, so each has a relay.
fn run(terms: &Terms, delay: Duration) -> Result<Run> {
    let mut relays = Vec::new();
    let mut group = Group::launch_at(&terms.rig, Side::Ours, || {
        let mut addresses = Addresses::pick()?;
        addresses.ha_host = RELAY_HOST;
        for port in addresses.ha_ports() {
            relays.push(Relay::start((RELAY_HOST, port).into(), loopback(port), delay)?);
        }
        Ok(addresses)
    })?;
    let plan = SendPlan {
        in_flight: IN_FLIGHT,
        seconds: Some(RUN_SECONDS * terms.scale),
        read_back: true,
        ..flat_out(BODY_BYTES, RUN_MESSAGES_MAX)
    };
    let run = group.send(&plan, WORKLOAD.1)?;
    let (carried, owed) =
        (relays.iter().map(Relay::carried_bytes).sum::<u64>(), run.body_bytes * (MEMBERS as u64 - 1));
    ensure!(carried >= owed, "replication went around the relay, which carried {carried} of {owed} bytes");
    Ok(run)
}
