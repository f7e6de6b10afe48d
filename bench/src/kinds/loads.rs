//! The loads that both brokers are given, and the target of each.

use anyhow::Result;

use super::BODY_BYTES;
use crate::harness::broker::Broker;
use crate::harness::duel::Contest;
use crate::harness::workload::flat_out;
use crate::load::{self, Due, Kind, PopPlan, Run, SendPlan};
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Measurement, figure};

const POP_CONSUMERS: usize = 8;
/// The least that takes every timer through RocketMQ's wheel, which rounds down to a whole second.
const SOON: Due = Due::After { delay_ms: 1000, spread_ms: 0 };
/// Leaves RocketMQ a second to spare, and takes in every millisecond.
const SCATTERED: Due = Due::After { delay_ms: 2000, spread_ms: 1000 };
const ERROR_RATE: u64 = 2000;

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    Transactions,
    Pop,
    Timers,
    TimerError,
}

impl Contest for Load {
    fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::Transactions => ("transactions", "Transactions"),
            Self::Pop => ("pop", "POP and ack"),
            Self::Timers => ("timers", "Timers"),
            Self::TimerError => ("timer-error", "Timers at 2,000/s"),
        }
    }

    fn runs(self) -> (usize, f64) {
        match self {
            Self::Transactions | Self::Pop => (3, 3.0),
            // The last timer's wait is on the clock, so a short run would mostly measure that.
            Self::Timers => (3, 8.0),
            Self::TimerError => (1, 12.0),
        }
    }

    /// Its background work outlasts a load, so each rate gets a fresh peer.
    fn shares_peer_with(self, other: Self) -> bool {
        self.warm_up(0, 0.0) == other.warm_up(0, 0.0)
    }

    fn warm_up(self, _: usize, _: f64) -> Self {
        if self == Self::TimerError { Self::Timers } else { self }
    }

    /// Only POP needs `expected_per_second`, to store a backlog that lasts about `seconds`.
    fn run(self, broker: &Broker, seconds: f64, expected_per_second: f64, label: &str) -> Result<Run> {
        let target = &broker.target;
        let sends = |kind| SendPlan {
            kind,
            seconds: Some(seconds),
            count: None,
            read_back: true,
            ..flat_out(BODY_BYTES, 0)
        };
        match self {
            Self::Transactions => load::send(target, &sends(Kind::Transaction), label),
            Self::Timers => load::send(target, &sends(Kind::Timer(SOON)), label),
            Self::TimerError => {
                let plan =
                    SendPlan { rate: Some(ERROR_RATE), end_to_end: true, ..sends(Kind::Timer(SCATTERED)) };
                load::send(target, &plan, label)
            }
            Self::Pop => {
                let count = (expected_per_second * seconds).ceil() as u64;
                let backlog = SendPlan { batch: 32, in_flight: 8, ..flat_out(BODY_BYTES, count) };
                load::pop(target, &PopPlan { backlog, consumers: POP_CONSUMERS }, label)
            }
        }
    }

    fn verdicts(self, sides: [Option<&Measurement>; 2]) -> Vec<Verdict> {
        let rate = |label| {
            Verdict::new(
                label,
                sides.map(|side| Some(side?.per_second)),
                Goal::AtLeastTimes(5.0),
                figure::number,
            )
        };
        vec![match self {
            Self::Transactions => rate(("transactions-per-second", "Committed transactions a second")),
            Self::Pop => rate(("pop-per-second", "Messages received by POP and acknowledged, a second")),
            Self::Timers => rate(("timers-per-second", "Timers accepted and fired a second")),
            Self::TimerError => Verdict::new(
                ("timer-error-p99-us", "Timer error at 2,000 a second, p99"),
                sides.map(|side| side?.timer_error.as_ref()?.micros_at(0.99)),
                Goal::AtMostOneIn(25.0),
                figure::time,
            ),
        }]
    }
}
