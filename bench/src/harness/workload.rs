//! The standard loads.

use crate::load::{DrainPlan, Kind, SendPlan, record_bytes};

pub const BROKER_NAME: &str = "broker-a";
pub const TOPIC: &str = "Bench";
pub const QUEUES: usize = 16;
pub const CONNECTIONS: usize = 4;
pub const IN_FLIGHT: usize = 64;
/// A run ends early rather than store more than this.
const RUN_BYTES_MAX: usize = 2 << 30;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord, clap::ValueEnum)]
pub enum Workload {
    Disk,
    Launch,
    #[value(name = "send-128")]
    Send128,
    #[value(name = "send-1k")]
    Send1k,
    Drain,
    Connections,
    OneInFlight,
    FixedRate,
    Crossing,
    IdleConsumers,
}

impl Workload {
    /// A name and a title.
    pub fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::Disk => ("disk", "The disk alone"),
            Self::Launch => ("launch", "Launch"),
            Self::Send128 => ("send-128", "128 B, 256 in flight"),
            Self::Send1k => ("send-1k", "1 KiB, 256 in flight"),
            Self::OneInFlight => ("one-in-flight", "1 KiB, one in flight"),
            Self::Drain => ("drain", "Draining 1 KiB, 32 a pull"),
            Self::FixedRate => ("fixed-rate", "1 KiB at 10,000/s"),
            Self::Connections => ("connections", "128 B, 1,000 connections"),
            Self::Crossing => ("crossing", "128 B, on 2 cores"),
            Self::IdleConsumers => ("idle-consumers", "128 B, beside consumers"),
        }
    }

    /// For a drain, the sends that come before it.
    pub fn sends(self, seconds: f64) -> SendPlan {
        let body_bytes = match self {
            Self::Send128 | Self::Connections | Self::Crossing | Self::IdleConsumers => 128,
            _ => 1024,
        };
        let (connections, in_flight) = match self {
            Self::OneInFlight => (1, 1),
            Self::Connections => (1000, 1),
            _ => (CONNECTIONS, IN_FLIGHT),
        };
        SendPlan {
            connections,
            in_flight,
            seconds: Some(seconds),
            rate: (self == Self::FixedRate).then_some(10_000),
            end_to_end: self == Self::FixedRate,
            read_back: true,
            ..flat_out(body_bytes, (RUN_BYTES_MAX / record_bytes(TOPIC, body_bytes)) as u64)
        }
    }
}

/// The standard load, for `count` messages that are not read back.
pub fn flat_out(body_bytes: usize, count: u64) -> SendPlan {
    SendPlan {
        body_bytes,
        connections: CONNECTIONS,
        in_flight: IN_FLIGHT,
        batch: 1,
        seconds: None,
        count: Some(count),
        count_min: 0,
        rate: None,
        end_to_end: false,
        read_back: false,
        kind: Kind::Plain,
    }
}

pub fn drain_plan(messages: u64, seconds: f64) -> DrainPlan {
    DrainPlan {
        connections: CONNECTIONS,
        messages_per_pull: 32,
        last: Some(messages),
        seconds: Some(seconds),
    }
}
