//! The loads that both brokers are given, and the targets of each.

use anyhow::Result;

use crate::harness::broker::Broker;
use crate::harness::duel::Contest;
use crate::harness::workload::{CONNECTIONS, IN_FLIGHT, TOPIC};
use crate::load::grpc::{self, Endpoint, INVISIBLE_TIME, POLL_TIME, Plan};
use crate::load::{Run, Target};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Measurement, figure};

const PLAN: Plan = Plan { body_bytes: 1024, producers: CONNECTIONS, in_flight: IN_FLIGHT, consumers: 8 };
const LATENCY_RATE: u64 = 2000;
const BACKLOG_MIN: f64 = 100.0;
/// RocketMQ matches acks with receives when their invisible time is over. This allows for that and for one round.
const AFTERMATH_SECONDS: f64 = INVISIBLE_TIME.as_secs_f64() + 20.0;

/// In the order of their rows: one that leaves the peer more acks to match comes later.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Load {
    Send,
    Latency,
    Receive,
    WakeUp,
}

impl Contest for Load {
    fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::Send => ("send", "1 KiB sends"),
            Self::WakeUp => ("wake-up", "Waking an idle consumer"),
            Self::Latency => ("latency", "1 KiB at 2,000/s"),
            Self::Receive => ("receive", "1 KiB receives and acks"),
        }
    }

    fn runs(self) -> (usize, f64) {
        match self {
            Self::Send | Self::Receive => (3, 3.0),
            Self::WakeUp => (1, 4.0),
            Self::Latency => (1, 12.0),
        }
    }

    fn shards(self) -> usize {
        if self == Self::WakeUp { 2 } else { 1 }
    }

    fn needs_peer(self) -> bool {
        self != Self::WakeUp
    }

    fn shares_peer_with(self, _: Self) -> bool {
        true
    }

    /// A cold peer cannot keep a schedule, so that load comes late. The end is left to sends, so that no acks
    /// remain to be matched during the first row.
    fn warm_up(self, round: usize, seconds_left: f64) -> Self {
        match round % 3 {
            _ if seconds_left < AFTERMATH_SECONDS => Self::Send,
            0 => Self::Send,
            2 if round > 6 => Self::Latency,
            _ => Self::Receive,
        }
    }

    /// Only receives need `expected_per_second`, to store a backlog that lasts about `seconds`.
    fn run(self, broker: &Broker, seconds: f64, expected_per_second: f64, label: &str) -> Result<Run> {
        let target = Target { topic: format!("{TOPIC}{:08X}", fastrand::u32(..)), ..broker.target.clone() };
        let endpoint = &Endpoint { address: broker.grpc_address(), target };
        match self {
            Self::Send => grpc::send(endpoint, &PLAN, seconds, label),
            Self::WakeUp => grpc::wake(endpoint, &PLAN, seconds, label),
            Self::Latency => grpc::follow(endpoint, &PLAN, LATENCY_RATE, seconds, label),
            Self::Receive => {
                grpc::receive(endpoint, &PLAN, (expected_per_second * seconds).max(BACKLOG_MIN) as u64, label)
            }
        }
    }

    fn verdicts(self, sides: [Option<&Measurement>; 2]) -> Vec<Verdict> {
        let rate = |label| {
            let rates = sides.map(|side| Some(side?.per_second));
            Verdict::new(label, rates, Goal::AtLeastTimes(8.0), figure::number)
        };
        let times = |quantile| sides.map(|side| side?.end_to_end.as_ref()?.micros_at(quantile));
        let latency =
            |label, quantile| Verdict::new(label, times(quantile), Goal::AtMostOneIn(1.0), figure::time);
        match self {
            Self::Send => vec![rate(("sends-per-second", "1 KiB sends a second"))],
            Self::Receive => {
                vec![rate(("receives-per-second", "1 KiB messages received and acknowledged, a second"))]
            }
            Self::Latency => vec![
                latency(("end-to-end-p50-us", "Send to receive at 2,000 a second, p50"), 0.5),
                latency(("end-to-end-p99-us", "Send to receive at 2,000 a second, p99"), 0.99),
            ],
            Self::WakeUp => vec![Verdict::new(
                ("wake-up-max-us", "Longest wait of an idle consumer, on two shards, against its poll"),
                [times(1.0)[0], Some(POLL_TIME.as_micros() as f64)],
                Goal::AtMostOneIn(10.0),
                figure::time,
            )],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_has_every_timed_load_and_ends_with_sends() {
        let round = |round: usize| Load::Send.warm_up(round, 170.0 - 10.0 * round as f64);
        let rounds: Vec<Load> = (0..17).map(round).collect();
        assert!(rounds.contains(&Load::Receive) && rounds.contains(&Load::Latency));
        assert_eq!(rounds[15..], [Load::Send; 2]);
    }
}
