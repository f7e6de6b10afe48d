//! The kinds of message that a run can send.

use super::Fan;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// A half message, which is committed as soon as it is acknowledged.
    Transaction,
    Timer(Due),
    /// A plain message that also goes to light queues.
    Light(Fan),
}

/// When the timers of a run are due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Due {
    /// From `delay_ms` after each send, over `spread_ms`.
    After { delay_ms: u64, spread_ms: u64 },
    /// From a time of the wall clock, over `spread_ms`.
    From { time_ms: u64, spread_ms: u64 },
}

impl Due {
    /// Neighbours in the sequence are scattered over the whole spread, so timers do not arrive in order.
    pub fn time_ms(self, sequence: u64, born_ms: u64) -> u64 {
        let (first_ms, spread_ms) = match self {
            Self::After { delay_ms, spread_ms } => (born_ms + delay_ms, spread_ms),
            Self::From { time_ms, spread_ms } => (time_ms, spread_ms),
        };
        let fraction = sequence.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        first_ms + ((u128::from(fraction) * u128::from(spread_ms)) >> 64) as u64
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn due_times_take_every_millisecond_of_the_spread_and_no_other() {
        let times = |due: Due| (0..5000).map(|sequence| due.time_ms(sequence, 70)).collect::<BTreeSet<_>>();
        assert_eq!(times(Due::After { delay_ms: 30, spread_ms: 1000 }), (100..1100).collect());
        assert_eq!(times(Due::From { time_ms: 500, spread_ms: 10 }), (500..510).collect());
        assert_eq!(times(Due::After { delay_ms: 30, spread_ms: 0 }), [100].into());
    }
}
